"""A job and RoCE flows on one bottleneck, in virtual time.

Four ranks under two leaves all-reduce or multicast without a pause. The RoCE flows meet them on the
way up, on the first leaf's uplink, or on the way down, on the link to the first rank. All other
links have room for what they carry.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_core.profiles import VIRTUAL, Profile
from treadle_host import Job
from treadle_host.roce import NicSettings
from treadle_lab.sim import Network
from treadle_lab.sim.settings import LINE_OVERHEAD_BYTES
from treadle_lab.sim.traffic import FlowResult, Traffic

_HOSTS_PER_LEAF = 34
_ARRAY_BYTES = 16 * 2**20
_MEMBERS = 0, 2, 3

Load = Callable[[Sequence[Job]], Callable[[], bool]]
"""Starts one operation on a job's ranks, and returns a function that says whether it has ended."""


def all_reduce(jobs: Sequence[Job]) -> Callable[[], bool]:
    """The usual `Load`."""
    array = np.ones(_ARRAY_BYTES // 4, np.float32)
    started = [job.aggregation.start(array, copy=False) for job in jobs]
    return lambda: all(each.ended_ns is not None for each in started)


def multicast(jobs: Sequence[Job]) -> Callable[[], bool]:
    """A `Load` whose one message crosses both bottlenecks."""
    for rank in _MEMBERS:
        with suppress(TimeoutError):
            jobs[rank].receive(0)
    return jobs[1].multicast(bytes(_ARRAY_BYTES), _MEMBERS).done


@dataclass(frozen=True)
class Case:
    """Where the traffic meets, and under which congestion control."""

    way: Literal["up", "down"]
    mode: str = "ici"
    window: int | None = None
    """The RoCE NICs' setting."""
    profile: Profile = VIRTUAL
    seed: int = 1
    load: Load = all_reduce
    slots: int | None = None


class Shares(NamedTuple):
    """Fractions of the bottleneck's rate, counting headers."""

    job: float
    roce: float

    def unfairness(self, flows: int) -> float:
        """Return the largest factor by which a side is above or below its fair share."""
        ratios = self.job * (flows + 1), self.roce * (flows + 1) / flows
        return max(max(ratio, 1 / max(ratio, 1e-3)) for ratio in ratios)


class Bottleneck:
    """A job that keeps a link busy, and the means to send RoCE flows over that link."""

    def __init__(self, case: Case) -> None:
        uplink = "100G" if case.way == "up" else "400G"
        self._per_leaf = min(_HOSTS_PER_LEAF, case.profile.multicast_children)
        shape = {"spines": 1, "leaves": 4, "hosts_per_leaf": self._per_leaf, "uplink_rate": uplink}
        spec = FabricSpec.model_validate({"generate": shape, "congestion": {"mode": case.mode}})
        self._case = case
        self.network = Network(build_fabric(spec), seed=case.seed, profile=case.profile)
        self._nic = NicSettings(window=case.window)
        self.traffic = Traffic(self.network, self._nic, case.seed)
        options = {} if case.slots is None else {"aggregation_slots": case.slots}
        ranks = [self._host(leaf, index) for leaf in (1, 2) for index in (0, 1)]
        self.jobs = self.network.join("bench", ranks, **options)
        ends = ("leaf1", "spine1") if case.way == "up" else ("leaf1", ranks[0])
        (self.wire,) = self.network.between(*ends)
        self._has_ended: Callable[[], bool] = lambda: True

    def send(self, number: int, size_bytes: int) -> FlowResult:
        """Start a flow over the bottleneck. Its number picks its source."""
        if self._case.way == "up":
            ends = self._host(1, 2 + number % (self._per_leaf - 2)), self._host(3, number)
        else:
            ends = self._host(3 + number % 2, number // 2), self._host(1, 0)
        return self.traffic.send("bench", *ends, size_bytes)

    def run(self, duration_ns: int, until: Callable[[], bool] = lambda: False) -> Shares:
        """Keep the job busy for a time, or until a condition holds. Return who had the link."""
        clock, before = self.network.clock, self._bytes_sent()
        started_ns, is_over = clock.now_ns, list[bool]()
        clock.after(duration_ns, lambda: is_over.append(True))
        while not (is_over or until()):
            if self._has_ended():
                self._has_ended = self._case.load(self.jobs)
            clock.run_until(lambda: is_over or until() or self._has_ended())
        capacity_bytes = self.wire.link.rate_bps * max(clock.now_ns - started_ns, 1) / 8e9
        total, roce = ((self._bytes_sent() - before) / capacity_bytes).tolist()
        return Shares(max(total - roce, 0), roce)

    def wire_bytes(self, payload_bytes: int) -> float:
        """Return what RoCE takes of a link to send so much."""
        overhead_bytes = self._nic.framing.header_bytes + LINE_OVERHEAD_BYTES
        return payload_bytes * (1 + overhead_bytes / self._nic.payload)

    def _bytes_sent(self) -> np.ndarray[Any, Any]:
        sent = self.wire.counters
        total = sent.bytes + LINE_OVERHEAD_BYTES * sent.packets
        return np.array([total, self.wire_bytes(self.traffic.acknowledged_bytes)])

    def _host(self, leaf: int, index: int) -> str:
        return f"h{(leaf - 1) * self._per_leaf + index + 1}"
