"""HPCC against DCQCN, on the 320-host fabric of HPCC's paper, in virtual time."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

from treadle_lab.bench import Result, at_least
from treadle_lab.bench.congestion_runs import (
    PAPER,
    SCENARIOS,
    VENDOR,
    OnProgress,
    completed,
    percentile,
    sized,
)
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import load_scenario
from treadle_lab.sim.sweep import on_every_core

SHORT_P99 = "p99 under 3 kB"

_WINDOWS = {"no window": 0, "default window": None}

SETUPS: Mapping[str, Mapping[str, Any]] = {
    **{
        f"DCQCN, {each.name}, {name}": {
            "fabric.congestion.mode": "ecn",
            **each.changes,
            "nic.window": window,
        }
        for each in (PAPER, VENDOR)
        for name, window in _WINDOWS.items()
    },
    "HPCC": {"nic.algorithm": "hpcc"},
}

# Li et al., SIGCOMM 2019, on their 32-server testbed: SHORT_P99 by load.
_PUBLISHED = {30: {"DCQCN": 11.2, "HPCC": 2.38}, 50: {"DCQCN": 53.9, "HPCC": 2.70}}


def run(*, quick: bool, on_progress: OnProgress = lambda *_: None) -> Result:
    """Run each algorithm on the same flows, at 30% and 50% load. `quick` takes 30% only."""
    loads = [30] if quick else list(_PUBLISHED)
    runs = list(product(loads, SETUPS))
    rows = []
    for row in on_every_core(lambda each: measure(each[0], each[1], {}), runs):
        rows.append(row)
        on_progress(len(rows), len(runs))

    targets, published = [], []
    for load in loads:
        ours = {row["algorithm"]: row[SHORT_P99] for row in rows if row["load, %"] == load}
        gain = min(value for name, value in ours.items() if "DCQCN" in name) / ours["HPCC"]
        name = f"{load}% load: the best DCQCN's {SHORT_P99} over HPCC's"
        targets.append(at_least(name, gain, 1, "times"))
        published.append({"load, %": load, **_PUBLISHED[load]})
    return Result(targets, {"Slowdown": rows, f"The paper's testbed: {SHORT_P99}": published})


def measure(load: int, setup: str, more: Mapping[str, Any]) -> dict[str, Any]:
    """Run one algorithm at one load, and return its row."""
    changes = {**SETUPS[setup], "traffic.0.poisson.load": f"{load}%", **more}
    scenario = load_scenario(SCENARIOS / "hpcc.yaml", changes)
    result = completed(Simulation(scenario, sampled=False).run())

    def slowdown(low: float, high: float, percent: int) -> float:
        return percentile((flow.slowdown for flow in sized(result.flows, low, high)), percent)

    return {
        "load, %": load,
        "algorithm": setup,
        "flows under 3 kB": len(sized(result.flows, 0, 3000)),
        SHORT_P99: slowdown(0, 3000, 99),
        "p99 under 100 kB": slowdown(0, 1e5, 99),
        "median from 1 MB": slowdown(1e6, math.inf, 50),
        "flows from 1 MB": len(sized(result.flows, 1e6, math.inf)),
        "p99 from 1 MB": slowdown(1e6, math.inf, 99),
        "pauses": result.totals.pauses,
    }
