"""One run of `treadle bench ici`, and what is measured in it."""

import math
import statistics
from collections.abc import Sequence

from treadle_lab.bench.congestion_runs import SCENARIOS, completed, percentile, sized
from treadle_lab.bench.ici.cases import Case, Setup, Window
from treadle_lab.sim.extensions import Extensions
from treadle_lab.sim.ideal import IdleFabric
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import load_scenario
from treadle_lab.sim.traffic import FlowResult
from treadle_lab.sim.workloads import Poisson

SHORT_SLOWDOWN, SHORT_DELAY = "short p99", "short p99 delay, us"
MEDIUM_SLOWDOWN, LONG_SLOWDOWN = "medium p95", "long p95"
LAST_FLOW, WORST_ROUND, THROUGHPUT = "incast", "worst round", "Gb/s"
FALSE_MARKS, NOTIFICATIONS, PAUSES = "false marks", "CNPs", "pauses"
LOST, RESENT = "lost", "resent, %"

Metrics = dict[str, float]


def measure(case: Case, setup: Setup, window: Window, seed: int) -> Metrics:
    """Run one case once, and return each metric."""
    changes = {**setup.changes, **case.changes, "seed": seed}
    if window.size is not None:
        changes["nic.window"] = window.size
    scenario = load_scenario(SCENARIOS / case.file, changes, Extensions(profile=setup.profile))
    simulation = Simulation(scenario, sampled=False)
    arrivals, _ = scenario.workloads["victims"]
    assert isinstance(arrivals, Poisson)
    traffic, delivered = simulation.traffic, []

    def total(counter: str) -> int:
        return sum(getattr(nic.totals, counter) for nic in traffic.nics.values())

    traffic.at(arrivals.duration, lambda: delivered.append(total("received_bytes")))
    result = completed(simulation.run())
    victims, congesting = (result.by_workload()[name] for name in ("victims", "congesting"))
    short, totals = sized(victims, 0, 1e5), result.totals
    rounds = last_flows(congesting, traffic.idle)
    return {
        SHORT_SLOWDOWN: percentile((flow.slowdown for flow in short), 99),
        SHORT_DELAY: percentile(((flow.least_ns - flow.ideal_ns) / 1000 for flow in short), 99),
        MEDIUM_SLOWDOWN: percentile((flow.slowdown for flow in sized(victims, 1e5, 1e6)), 95),
        LONG_SLOWDOWN: percentile((flow.slowdown for flow in sized(victims, 1e6, math.inf)), 95),
        LAST_FLOW: statistics.fmean(rounds),
        WORST_ROUND: max(rounds),
        THROUGHPUT: 8 * delivered[0] / arrivals.duration,
        FALSE_MARKS: sum(flow.false_marks for flow in result.flows),
        NOTIFICATIONS: total("cnps"),
        PAUSES: totals.pauses,
        LOST: totals.queue_drops + totals.lost + sum(result.pipeline_drops.values()),
        RESENT: 100 * total("resent_packets") / total("sent_packets"),
    }


def last_flows(flows: Sequence[FlowResult], idle: IdleFabric) -> list[float]:
    """Return for each round of an incast the time of its last flow over the ideal.

    Ideally the receiver's link is never idle while it has bytes to come. Rounds to one receiver
    that would then overlap count as one.
    """
    rounds: dict[str, list[list[FlowResult]]] = {}

    def ideal_ns(members: Sequence[FlowResult]) -> float:
        farthest = max(members, key=lambda flow: flow.ideal_ns)
        size_bytes = sum(flow.size_bytes for flow in members)
        return idle.completion_ns(farthest.source, farthest.destination, size_bytes)

    for flow in flows:
        earlier = rounds.setdefault(flow.destination, [])
        if earlier and flow.start_ns < earlier[-1][0].start_ns + ideal_ns(earlier[-1]):
            earlier[-1].append(flow)
        else:
            earlier.append([flow])
    return [
        (max(flow.start_ns + flow.least_ns for flow in members) - members[0].start_ns)
        / ideal_ns(members)
        for each in rounds.values()
        for members in each
    ]
