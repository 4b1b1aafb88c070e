"""The Tofino programs beside the v1model program, each on the embedded switch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from treadle_core.profiles import (
    EMBEDDED,
    TOFINO_PROFILES,
    VIRTUAL,
    Feature,
    Profile,
    profile_named,
)
from treadle_lab.bench import Result, at_least, combined
from treadle_lab.bench.allreduce import virtual
from treadle_lab.bench.allreduce.sweep import Sweep
from treadle_lab.bench.multicast import faults
from treadle_lab.bench.switch import memory

_SECONDS, _TURNS = 0.2, 5


def speed() -> Result:
    """Time every profile in memory, in turns with v1model on the same packets. Each counts its
    best turn, since another user of the machine can only slow it."""
    rows, targets = [], []
    for profile in TOFINO_PROFILES:
        pair = EMBEDDED, profile
        cases = {"plain": [memory.plain_traffic(each) for each in pair]}
        if Feature.AGGREGATION in profile.features:
            cases["sums"] = [memory.aggregation(each, profile.aggregation_lanes) for each in pair]
        for traffic, both in cases.items():
            turns = [[memory.measure(case, _SECONDS)[0] for case in both] for _ in range(_TURNS)]
            v1model, tna = (round(max(rates)) for rates in zip(*turns, strict=True))
            rows.append(
                {"profile": profile.name, "traffic": traffic, "v1model": v1model, "TNA": tna}
            )
            name = f"{profile.name}, {traffic}: share of v1model's rate"
            targets.append(at_least(name, 100 * tna / v1model, 50, "%"))
    return Result(targets, {"In memory on one core, packets/s": rows})


def all_reduce() -> Result:
    """Sum 4 MiB among 128 workers, with and without loss."""
    sweep = Sweep(sizes=(4 * 2**20,), iterations=1)
    return _beside_v1model(partial(virtual.run, sweep), "tofino2-aggregation", "tofino2-full")


def multicast() -> Result:
    """Stream to 9 receivers under loss, and across a link that dies."""
    return _beside_v1model(partial(faults.run, 1), "tofino2-multicast")


def _beside_v1model(run: Callable[[Profile], Result], *names: str) -> Result:
    profiles = VIRTUAL, *map(profile_named, names)
    return combined(_titled(_title(each), run(each)) for each in profiles)


def _title(profile: Profile) -> str:
    return profile.name if profile.chip else "v1model"


def _titled(title: str, result: Result) -> Result:
    return Result(
        [replace(each, name=f"{title}: {each.name}") for each in result.targets],
        {f"{title}: {name}": rows for name, rows in result.tables.items()},
        [f"{title}: {note}" for note in result.notes],
    )


PARTS = {"speed": speed, "allreduce": all_reduce, "multicast": multicast}
