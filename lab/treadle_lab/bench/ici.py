"""ICI against PFC, DCQCN and isolation, on the same traffic and seeds, in virtual time."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from treadle_lab.bench import Result, Target, at_least, at_most
from treadle_lab.bench.congestion_runs import (
    PAPER,
    SCENARIOS,
    VENDOR,
    Estimate,
    ParameterSet,
    completed,
    percentile,
    sized,
)
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import load_scenario
from treadle_lab.sim.sweep import on_every_core
from treadle_lab.sim.traffic import FlowResult
from treadle_lab.sim.workloads import Poisson


class Case(NamedTuple):
    """A scenario, and what to change in it."""

    name: str
    file: str
    changes: Mapping[str, Any]


@dataclass(frozen=True)
class Setup:
    """A mode of the switches, and DCQCN's parameters if the NICs run it."""

    title: str
    mode: str
    parameters: ParameterSet | None = None

    def __str__(self) -> str:
        return f"{self.title}, {self.parameters.name}" if self.parameters else self.title

    @property
    def changes(self) -> dict[str, Any]:
        """What it changes in a scenario."""
        if not self.parameters:
            return {"fabric.congestion.mode": self.mode, "nic.algorithm": "none"}
        return {"fabric.congestion.mode": self.mode, **self.parameters.changes}


def measure(case: Case, setup: Setup, seed: int) -> dict[str, float]:
    """Run one case once, and return each metric."""
    scenario = load_scenario(SCENARIOS / case.file, {**setup.changes, **case.changes, "seed": seed})
    simulation = Simulation(scenario)
    arrivals, _ = scenario.workloads["victims"]
    assert isinstance(arrivals, Poisson)
    nics, delivered = simulation.traffic.nics.values(), []
    simulation.traffic.at(
        arrivals.duration, lambda: delivered.append(sum(n.totals.received_bytes for n in nics))
    )
    result = completed(simulation.run())
    victims, congesting = (result.by_workload()[name] for name in ("victims", "congesting"))
    rounds: dict[tuple[int, str], list[FlowResult]] = {}
    for flow in congesting:
        rounds.setdefault((flow.start_ns, flow.destination), []).append(flow)
    totals = result.totals
    return {
        FALSE_MARKS: sum(flow.false_marks for flow in result.flows),
        "marks on victims": sum(flow.marks for flow in victims),
        "CNPs to victims": sum(flow.cnps for flow in victims),
        "all CNPs": sum(nic.totals.cnps for nic in nics),
        "pauses": totals.pauses,
        SHORT_P99: percentile(_times_us(sized(victims, 0, 1e5)), 99),
        "p99 to 1 MB, us": percentile(_times_us(sized(victims, 1e5, 1e6)), 99),
        "p99 beyond, us": percentile(_times_us(sized(victims, 1e6, math.inf)), 99),
        THROUGHPUT: 8 * delivered[0] / arrivals.duration,
        MEAN_FLOW: statistics.fmean(_times_us(congesting)),
        LAST_FLOW: statistics.fmean(max(_times_us(flows)) for flows in rounds.values()),
        LOST: totals.queue_drops + totals.lost + sum(result.pipeline_drops.values()),
        REORDERED: sum(nic.totals.reordered_packets for nic in nics),
    }


def _times_us(flows: Sequence[FlowResult]) -> list[float]:
    return [flow.completion_ns / 1000 for flow in flows if flow.completion_ns is not None]


FALSE_MARKS, SHORT_P99, THROUGHPUT = "false marks", "p99 under 100 kB, us", "throughput, Gb/s"
MEAN_FLOW, LAST_FLOW, LOST, REORDERED = "incast mean, us", "incast last, us", "lost", "reordered"
