"""How an all-reduce shares a link with RoCE: with long flows, short ones and an incast."""

import warnings
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from treadle_core.profiles import VIRTUAL, Profile
from treadle_host.aggregation import FallbackWarning
from treadle_lab.bench import Result, at_least, at_most, combined
from treadle_lab.bench.allreduce.bottleneck import Bottleneck, Case, Shares, multicast

_MS = 10**6
_ENDLESS_BYTES = 2 * 10**9
_FLOWS = 1, 4
_VICTIM_GAP_NS = 40_000
_INCAST_FLOWS, _INCAST_BYTES = 32, 2 * 10**6
_RECOVERY_STEP_NS = 250_000


class Incast(NamedTuple):
    """What an incast and a job did to each other."""

    slowdown: float
    """The time of the incast's last flow, over what its bytes take on the bottleneck."""
    during: Shares
    recovery_ns: int
    """From the incast's end until the job again had 90% of the link."""
    drops: int


def run(profile: Profile = VIRTUAL) -> Result:
    """Measure each case on the way up and on the way down. Targets are for the default settings."""
    ways = Case("up", profile=profile), Case("down", profile=profile)
    cases = [
        replace(way, mode=mode, window=window)
        for mode, window, way in product(("ici", "ecn"), (None, 0), ways)
    ]
    on_hosts = [replace(case, slots=0) for case in cases if case.window is None]
    streams = [replace(case, load=multicast) for case in cases if case.window is None]
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        return combined(
            [
                _long_flows("All-reduce", cases),
                _long_flows("All-reduce on the hosts", on_hosts),
                _long_flows("Multicast", streams),
                _short_flows(cases),
            ]
        )


def _long_flows(job: str, cases: list[Case]) -> Result:
    rows, judged = [], []
    for case, flows in product(cases, _FLOWS):
        shares = beside_long_flows(case, flows)
        figures = {"job, %": 100 * shares.job, "fair, %": 100 / (flows + 1)}
        figures |= {"RoCE, %": 100 * shares.roce, "RoCE's fair, %": 100 * flows / (flows + 1)}
        rows.append(_columns(case) | {"flows": flows} | figures)
        if _is_default(case):
            judged.append((shares.unfairness(flows), 100 * sum(shares)))
    factors, used = zip(*judged, strict=True)
    targets = [
        at_most(f"{job}: largest factor from a fair share", max(factors), 1.5),
        at_least(f"{job}: least use of the shared link", min(used), 90, "%"),
    ]
    return Result(targets, {f"{job}, beside long RoCE flows": rows})


def _short_flows(cases: list[Case]) -> Result:
    rows, judged = [], []
    for case in cases:
        slowdown, incast = victims_p99(case), through_an_incast(case)
        figures = {
            "short flows' p99 slowdown": slowdown,
            "incast's slowdown": incast.slowdown,
            "job during it, %": 100 * incast.during.job,
            "job recovers in, ms": incast.recovery_ns / _MS,
            "drops": incast.drops,
        }
        rows.append(_columns(case) | figures)
        if _is_default(case):
            judged.append(slowdown)
    target = at_most("short RoCE flows beside an all-reduce: p99 slowdown", max(judged), 2)
    return Result([target], {"All-reduce, beside short RoCE flows and an incast": rows})


def _is_default(case: Case) -> bool:
    return case.mode == "ici" and case.window is None


def _columns(case: Case) -> dict[str, Any]:
    window = "default" if case.window is None else "none"
    return {"mode": case.mode, "NIC's window": window, "way": case.way}


def beside_long_flows(case: Case, flows: int, duration_ns: int = 10 * _MS) -> Shares:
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
