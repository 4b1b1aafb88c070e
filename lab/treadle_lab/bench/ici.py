"""Improved Congestion Isolation (ICI) against the other modes of congestion control.

Each runs on the same traffic and seeds, in virtual time. docs/benchmarks.md explains the modes.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from treadle_core.profiles import VIRTUAL, Profile
from treadle_lab.bench import Result, TargetCheck, at_least, at_most
from treadle_lab.bench.congestion_runs import (
    PAPER,
    SCENARIOS,
    VENDOR,
    Estimate,
    OnProgress,
    ParameterSet,
    completed,
    percentile,
    require_scipy,
    sized,
)
from treadle_lab.sim.extensions import Extensions
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import load_scenario
from treadle_lab.sim.sweep import on_every_core
from treadle_lab.sim.traffic import FlowResult
from treadle_lab.sim.workloads import Poisson

FALSE_MARKS = "false marks"
SHORT_P99, MEDIUM_P95, LONG_P95 = "p99 under 100 kB", "p95 to 1 MB", "p95 beyond"
THROUGHPUT, MEAN_FLOW, LAST_FLOW = "Gb/s", "incast mean", "incast last"
LOST, REORDERED = "lost", "reordered"

_SIGNALS = FALSE_MARKS, "victims' marks", "victims' CNPs", "all CNPs", "pauses", LOST, REORDERED
_TIMES = SHORT_P99, MEDIUM_P95, LONG_P95, MEAN_FLOW, LAST_FLOW, THROUGHPUT
_FEWER_FALSE_MARKS = 32
"""The target ratio. It cannot be tested against a baseline that makes fewer marks than this."""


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


FAN_INS = tuple(
    Case(f"{senders}-to-1", "incast.yaml", {"traffic.0.incast.senders": senders})
    for senders in (8, 32, 64)
)
CASES = (
    *FAN_INS,
    Case("microbursts", "microbursts.yaml", {}),
    Case("10,000 flows", "many-flows.yaml", {}),
)

BASELINES = tuple(
    Setup(title, mode, parameters)
    for title, mode in (("DCQCN", "ecn"), ("both", "uncoordinated"))
    for parameters in (PAPER, VENDOR)
)
ICI = Setup("ICI", "ici", PAPER)
SETUPS = (
    Setup("PFC", "off"),
    Setup("isolation", "isolation"),
    *BASELINES,
    ICI,
    Setup("ICI", "ici", VENDOR),
)

Table = Mapping[Setup, Mapping[str, Estimate]]


def run(*, quick: bool, seeds: int = 5, on_progress: OnProgress = lambda *_: None) -> Result:
    """Run every case in every setup, with seeds from 1. `quick` takes one seed of wide incasts."""
    cases, seeds = (FAN_INS[1:], 1) if quick else (CASES, seeds)
    if seeds > 1:
        require_scipy()
    runs = list(product(cases, SETUPS, range(1, seeds + 1)))
    samples: dict[tuple[str, Setup], list[dict[str, float]]] = {}
    outcomes = zip(runs, on_every_core(lambda each: measure(*each), runs), strict=True)
    for done, ((case, setup, _), metrics) in enumerate(outcomes, 1):
        samples.setdefault((case.name, setup), []).append(metrics)
        on_progress(done, len(runs))
    return summarise(samples)


def summarise(samples: Mapping[tuple[str, Setup], Sequence[Mapping[str, float]]]) -> Result:
    """Turn each case's and setup's metrics, seed by seed, into tables and targets."""
    tables: dict[str, dict[Setup, dict[str, Estimate]]] = {}
    for (name, setup), found in samples.items():
        row = {metric: Estimate.of(each[metric] for each in found) for metric in found[0]}
        tables.setdefault(name, {})[setup] = row
    shown = {
        f"{name}: {title}": [
            {"mode": str(setup), **{metric: row[metric] for metric in metrics}}
            for setup, row in table.items()
        ]
        for name, table in tables.items()
        for title, metrics in (("counts", _SIGNALS), ("victims' tails and incasts, in us", _TIMES))
    }
    notes = [
        "`both` is isolation with uncoordinated DCQCN. A figure is a mean over the seeds, with its "
        "95% interval. A p99 leaves out any seed with fewer than 200 such flows.",
        f"Targets compare `{ICI}` with the best of the four DCQCN rows, metric by metric.",
    ]
    return Result(targets(tables), shown, notes)


def targets(tables: Mapping[str, Table]) -> list[TargetCheck]:
    """Judge ICI, with one set of parameters throughout, against each metric's best baseline."""
    found, short_ratios = [], []
    for name, table in tables.items():
        ours = {metric: estimate.mean for metric, estimate in table[ICI].items()}
        rivals = {metric: [table[setup][metric].mean for setup in BASELINES] for metric in ours}
        if (fewest := min(rivals[FALSE_MARKS])) >= _FEWER_FALSE_MARKS:
            fewer = fewest / max(ours[FALSE_MARKS], 1)
            found.append(at_least(f"{name}: fewer false marks", fewer, _FEWER_FALSE_MARKS, "times"))
        share = 100 * ours[THROUGHPUT] / max(rivals[THROUGHPUT])
        found.append(at_least(f"{name}: throughput", share, 99, "%"))
        for metric in (MEAN_FLOW, LAST_FLOW):
            later = 100 * (ours[metric] / min(rivals[metric]) - 1)
            found.append(at_most(f"{name}: {metric} later", later, 5, "%"))
        if name in (case.name for case in FAN_INS):
            short_ratios.append(ours[SHORT_P99] / min(rivals[SHORT_P99]))
    harmed = sum(table[ICI][each].mean for table in tables.values() for each in (LOST, REORDERED))
    return [
        *found,
        at_least("short victims' p99 lower, best fan-in", 100 - 100 * min(short_ratios), 31, "%"),
        at_least("short victims' p99 lower, worst fan-in", 100 - 100 * max(short_ratios), 0, "%"),
        at_most("packets lost or reordered", harmed, 0),
    ]


def measure(case: Case, setup: Setup, seed: int, profile: Profile = VIRTUAL) -> dict[str, float]:
    """Run one case once, and return each metric."""
    changes = {**setup.changes, **case.changes, "seed": seed}
    scenario = load_scenario(SCENARIOS / case.file, changes, Extensions(profile=profile))
    simulation = Simulation(scenario, sampled=False)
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
        "victims' marks": sum(flow.marks for flow in victims),
        "victims' CNPs": sum(flow.cnps for flow in victims),
        "all CNPs": sum(nic.totals.cnps for nic in nics),
        "pauses": totals.pauses,
        SHORT_P99: percentile(_times_us(sized(victims, 0, 1e5)), 99),
        MEDIUM_P95: percentile(_times_us(sized(victims, 1e5, 1e6)), 95),
        LONG_P95: percentile(_times_us(sized(victims, 1e6, math.inf)), 95),
        THROUGHPUT: 8 * delivered[0] / arrivals.duration,
        MEAN_FLOW: statistics.fmean(_times_us(congesting)),
        LAST_FLOW: statistics.fmean(max(_times_us(flows)) for flows in rounds.values()),
        LOST: totals.queue_drops + totals.lost + sum(result.pipeline_drops.values()),
        REORDERED: sum(nic.totals.reordered_packets for nic in nics),
    }


def _times_us(flows: Sequence[FlowResult]) -> list[float]:
    return [flow.completion_ns / 1000 for flow in flows if flow.completion_ns is not None]
