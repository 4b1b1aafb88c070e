"""An all-reduce and RoCE flows on one bottleneck, in virtual time.

Four ranks under two leaves all-reduce without a pause. The RoCE flows meet them on the way up, on
the first leaf's uplink, or on the way down, on the link to the first rank. All other links have
room for what they carry.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_core.profiles import VIRTUAL, Profile
from treadle_host import Job
from treadle_host.roce import NicSettings
from treadle_lab.bench import Result, at_least, at_most
from treadle_lab.sim import Network
from treadle_lab.sim.ideal import DATA_HEADER_BYTES
from treadle_lab.sim.settings import LINE_OVERHEAD_BYTES
from treadle_lab.sim.traffic import FlowResult, Traffic

_HOSTS_PER_LEAF = 34
_ARRAY_BYTES = 16 * 2**20
_ENDLESS_BYTES = 2 * 10**9
_MS = 10**6
_VICTIM_GAP_NS = 40_000
_INCAST_FLOWS, _INCAST_BYTES = 32, 2 * 10**6
_RECOVERY_STEP_NS = 250_000

Load = Callable[[Sequence[Job]], Callable[[], bool]]
"""Starts one operation on a job's ranks, and returns a function that says whether it has ended."""


def all_reduce(jobs: Sequence[Job]) -> Callable[[], bool]:
    """The usual `Load`."""
    array = np.ones(_ARRAY_BYTES // 4, np.float32)
    started = [job.aggregation.start(array, copy=False) for job in jobs]
    return lambda: all(each.ended_ns is not None for each in started)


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


class Incast(NamedTuple):
    """What an incast and a job did to each other."""

    slowdown: float
    """The time of the incast's last flow, over what its bytes take on the bottleneck."""
    during: Shares
    recovery_ns: int
    """From the incast's end until the job again had 90% of the link."""
    drops: int


class Bottleneck:
    """A job that keeps a link busy, and the means to send RoCE flows over that link."""

    def __init__(self, case: Case) -> None:
        shape = {"spines": 1, "leaves": 4, "hosts_per_leaf": _HOSTS_PER_LEAF}
        shape |= {"uplink_rate": "100G" if case.way == "up" else "400G"}
        fabric = build_fabric(FabricSpec(generate=shape, congestion={"mode": case.mode}))
        self._case = case
        self.network = Network(fabric, seed=case.seed, profile=case.profile)
        self._nic = NicSettings(window=case.window)
        self.traffic = Traffic(self.network, self._nic, case.seed)
        options = {} if case.slots is None else {"aggregation_slots": case.slots}
        ranks = [_host(leaf, index) for leaf in (1, 2) for index in (0, 1)]
        self.jobs = self.network.join("bench", ranks, **options)
        ends = ("leaf1", "spine1") if case.way == "up" else ("leaf1", ranks[0])
        (self.wire,) = self.network.between(*ends)
        self._has_ended: Callable[[], bool] = lambda: True

    def send(self, number: int, size_bytes: int) -> FlowResult:
        """Start a flow over the bottleneck. Flows with different numbers have different sources."""
        if self._case.way == "up":
            ends = _host(1, 2 + number), _host(3, number)
        else:
            ends = _host(3 + number % 2, number // 2), _host(1, 0)
        return self.traffic.send("bench", *ends, size_bytes)

    def run(self, duration_ns: int, until: Callable[[], bool] = lambda: False) -> Shares:
        """Keep the job busy for a time, or until a condition holds. Return who had the link."""
        clock, before = self.network.clock, self._bytes_sent()
        started_ns, is_over = clock.now_ns, []
        clock.after(duration_ns, lambda: is_over.append(True))
        while not (is_over or until()):
            if self._has_ended():
                self._has_ended = self._case.load(self.jobs)
            clock.run_until(lambda: is_over or until() or self._has_ended())
        capacity_bytes = self.wire.link.rate_bps * (clock.now_ns - started_ns) / 8e9
        total, roce = ((self._bytes_sent() - before) / capacity_bytes).tolist()
        return Shares(max(total - roce, 0), roce)

    def wire_bytes(self, payload_bytes: int) -> float:
        """Return what RoCE takes of a link to send so much."""
        return payload_bytes * (1 + (DATA_HEADER_BYTES + LINE_OVERHEAD_BYTES) / self._nic.payload)

    def _bytes_sent(self) -> np.ndarray[Any, Any]:
        sent = self.wire.counters
        total = sent.bytes + LINE_OVERHEAD_BYTES * sent.packets
        return np.array([total, self.wire_bytes(self.traffic.acknowledged_bytes)])


def _host(leaf: int, index: int) -> str:
    return f"h{(leaf - 1) * _HOSTS_PER_LEAF + index + 1}"


def beside_long_flows(case: Case, flows: int, duration_ns: int = 20 * _MS) -> Shares:
    """Start endless flows beside a running job, and measure from 1 ms later."""
    link = Bottleneck(case)
    link.run(_MS // 5)
    for number in range(flows):
        link.send(number, _ENDLESS_BYTES)
    link.run(_MS)
    return link.run(duration_ns)


def victims_p99(case: Case, victims: int = 300) -> float:
    """Return the 99th percentile of the slowdown of flows of 1 to 100 kB beside the job."""
    link = Bottleneck(case)
    link.run(_MS // 5)
    sizes = np.geomspace(1000, 100_000, victims).astype(int)
    for number, size in enumerate(np.random.default_rng(case.seed).permutation(sizes).tolist()):
        link.send(number % 8, size)
        link.run(_VICTIM_GAP_NS)
    link.run(100 * _MS, lambda: link.traffic.is_over)
    link.traffic.time_unfinished()
    return float(np.percentile([f.least_ns / f.ideal_ns for f in link.traffic.flows], 99))


def through_an_incast(case: Case) -> Incast:
    """Send an incast over the job's link, and watch the job yield and come back."""
    link = Bottleneck(case)
    clock = link.network.clock
    link.run(_MS // 5)
    started_ns = clock.now_ns
    for number in range(_INCAST_FLOWS):
        link.send(number, _INCAST_BYTES)
    during = link.run(50 * _MS, lambda: link.traffic.is_over)
    ended_ns = clock.now_ns
    while link.run(_RECOVERY_STEP_NS).job < 0.9 and clock.now_ns < ended_ns + 100 * _MS:
        pass
    ideal_ns = link.wire_bytes(_INCAST_FLOWS * _INCAST_BYTES) * 8e9 / link.wire.link.rate_bps
    recovery_ns = clock.now_ns - _RECOVERY_STEP_NS - ended_ns
    drops = link.network.totals().queue_drops
    return Incast((ended_ns - started_ns) / ideal_ns, during, recovery_ns, drops)
