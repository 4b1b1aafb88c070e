"""A permutation on a 1:1 fabric, with default settings, and with a link that dies on the way."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from treadle_lab.bench.congestion_runs import SCENARIOS, completed
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import load_scenario

SLOWEST = "slowest, times idle"
HEALTHY_TARGET, FAULT_TARGET = 1.15, 1.3


@dataclass(frozen=True)
class Case:
    """Changes to `permutation.yaml`, and the slowdown that its slowest flow should keep within."""

    name: str
    changes: Mapping[str, Any]
    target: float | None = FAULT_TARGET
    is_quick: bool = False


def _dies(how: str, at: str) -> dict[str, Any]:
    return {"faults": [{"at": at, "link": ["leaf1", "spine1"], how: True}]}


_RCCC = {"nic.algorithm": "rccc"}
_FAST = {"fabric.link.rate": "400G"}

# A flow takes 172 us on an idle fabric, or 49 us at 400 Gb/s. Loss costs most near its end.
CASES = (
    Case("RoCE on one path", {"nic.transport": "roce", "nic.payload": 4096}, None),
    Case("NSCC", {}, HEALTHY_TARGET, is_quick=True),
    Case("NSCC, a link cut at 80 us", _dies("down", "80 us"), is_quick=True),
    Case("NSCC, a link silent from 80 us", _dies("silent", "80 us")),
    Case("NSCC, a link silent from 160 us", _dies("silent", "160 us")),
    Case("RCCC", _RCCC, HEALTHY_TARGET),
    Case("RCCC, a link cut at 80 us", _RCCC | _dies("down", "80 us")),
    Case("RCCC, a link silent from 80 us", _RCCC | _dies("silent", "80 us")),
    Case("NSCC at 400 Gb/s", _FAST, HEALTHY_TARGET),
    Case("NSCC at 400 Gb/s, a link cut at 20 us", _FAST | _dies("down", "20 us")),
    Case("NSCC at 400 Gb/s, a link silent from 20 us", _FAST | _dies("silent", "20 us")),
    Case("NSCC at 400 Gb/s, a link silent from 40 us", _FAST | _dies("silent", "40 us")),
)


def measure(case: Case) -> dict[str, Any]:
    """Run a case, and return its row."""
    scenario = load_scenario(SCENARIOS / "permutation.yaml", case.changes)
    result = completed(Simulation(scenario, sampled=False).run())
    total = result.summary()["total"]
    return {
        "case": case.name,
        "median, times idle": total["slowdown"]["p50"],
        SLOWEST: total["slowdown"]["max"],
        "lost on links": result.totals.lost,
        "trimmed": total["trimmed_packets"],
        "resent": total["resent_packets"],
        "timeouts": total["timeouts"],
    }
