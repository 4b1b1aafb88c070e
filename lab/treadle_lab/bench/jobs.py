"""How soon a call fails after another rank is killed or falls out of step, in the default lab."""

import multiprocessing
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import treadle_host
from treadle_controller.fabric import load_fabric
from treadle_core.errors import TreadleError
from treadle_core.locations import TOPOLOGIES
from treadle_lab.bench import Result, at_most
from treadle_lab.live.lab import Lab
from treadle_lab.live.launch import start_lab

_JOIN_S = 60
_WAITING_S = 0.5


def _multicast_for_ever(job: treadle_host.Job) -> None:
    while True:
        job.multicast(bytes(1000), [1]).wait()


_CALLS: dict[str, Callable[[treadle_host.Job], object]] = {
    "all_reduce": lambda job: job.all_reduce(np.ones(1000, np.float32)),
    "dispatch": lambda job: job.dispatch(np.ones((2, 8)), [[0], [1]]),
    "multicast": _multicast_for_ever,
    "receive": lambda job: job.receive(),
}
_CALLS_OUT_OF_STEP: dict[str, Callable[[treadle_host.Job], object]] = {
    "barrier": lambda job: job.barrier(),
    "recv": lambda job: job.recv(1),
    "dispatch": _CALLS["dispatch"],
    "subgroup": lambda job: job.subgroup([0, 1]),
}


def run(kills: int) -> Result:
    """Kill a rank `kills` times under each call, and have one make each wrong call as often."""
    fabric = load_fabric(TOPOLOGIES / "leaf-spine.yaml")
    with (
        tempfile.TemporaryDirectory(prefix="treadle-") as scratch,
        start_lab(fabric, folder=Path(scratch)) as lab,
    ):
        seconds = {call: [_time_a_kill(lab, call) for _ in range(kills)] for call in _CALLS}
        mismatches = {
            call: [_time_a_mismatch(lab, call) for _ in range(kills)] for call in _CALLS_OUT_OF_STEP
        }
    targets = [
        at_most(f"from {event} to the error, the slowest", max(map(max, each.values())), 2, "s")
        for event, each in (("a rank's death", seconds), ("a mismatch", mismatches))
    ]
    tables = {
        f"{kills} kills under each call": _rows(seconds),
        "one rank's call, while the other seven are in all_reduce": _rows(mismatches),
    }
    return Result(targets, tables)


def _rows(seconds: dict[str, list[float]]) -> list[dict[str, object]]:
    return [{"call": c, "least s": min(each), "most s": max(each)} for c, each in seconds.items()]


def _time_a_mismatch(lab: Lab, call: str) -> float:
    hosts = lab.fabric.hosts
    calls = {host: {"rank": n, "ranks": len(hosts), "call": call} for n, host in enumerate(hosts)}
    return float(max(lab.call(fall_out_of_step, calls).values()))


def fall_out_of_step(rank: int, ranks: int, call: str) -> float:
    """On a host: return how long it took for this rank's call to fail. Only rank 0 makes `call`."""
    with treadle_host.join("bench", rank, ranks) as job:
        job.barrier()
        started_s = time.monotonic()
        try:
            (_CALLS["all_reduce"] if rank else _CALLS_OUT_OF_STEP[call])(job)
        except treadle_host.MismatchError:
            return time.monotonic() - started_s
    raise TreadleError(f"{call} ended although no other rank had called it")


def _time_a_kill(lab: Lab, call: str) -> float:
    times_s = lab.call(
        survive_or_die, {"h1": {"rank": 0, "call": call}, "h8": {"rank": 1, "call": call}}
    )
    return float(times_s["h1"] - times_s["h8"])


def survive_or_die(rank: int, call: str) -> float:
    """On a host: return when rank 0's call failed, or when rank 1's process was killed."""
    if rank == 1:
        return _join_and_be_killed()
    with treadle_host.join("bench", 0, 2) as job:
        try:
            _CALLS[call](job)
        except (treadle_host.RankLostError, treadle_host.DeliveryError):
            return time.monotonic()
    raise TreadleError(f"{call} ended although its other rank was dead")


def _join_and_be_killed() -> float:
    context = multiprocessing.get_context("fork")
    joined = context.Event()

    def stay() -> None:
        with treadle_host.join("bench", 1, 2):
            joined.set()
            signal.pause()

    victim = context.Process(target=stay, daemon=True)
    victim.start()
    if not joined.wait(_JOIN_S):
        raise TreadleError("rank 1 could not join")
    time.sleep(_WAITING_S)
    victim.kill()
    return time.monotonic()
