"""The traffic that `treadle bench ici` runs, and the switches and NICs that it compares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle_core.profiles import VIRTUAL, Profile, profile_named
from treadle_lab.bench.congestion_runs import PAPER, VENDOR, ParameterSet

_HOSTS_PER_LEAF, _LEAST_LEAVES = 16, 8
_SCENARIO_GBPS = 100
_SCENARIO_TIMES_US = {
    "traffic.0.incast.start": 500,
    "traffic.0.incast.period": 2000,
    "traffic.1.poisson.duration": 6000,
}


class Case(NamedTuple):
    """A scenario, and what to change in it."""

    name: str
    file: str
    changes: Mapping[str, Any]


def _fan_in(senders: int, gbps: int) -> Case:
    """Faster links run for less time, so that every rate carries the same bytes."""
    leaves = _LEAST_LEAVES * (1 + senders // (_LEAST_LEAVES * _HOSTS_PER_LEAF))
    changes = {
        "fabric.link.rate": f"{gbps}G",
        "fabric.generate.leaves": leaves,
        "traffic.0.incast.senders": senders,
        **{key: f"{us * _SCENARIO_GBPS // gbps} us" for key, us in _SCENARIO_TIMES_US.items()},
    }
    return Case(f"{senders}-to-1, {gbps}G", "incast.yaml", changes)


FAN_INS = (
    *(_fan_in(senders, 100) for senders in (8, 32, 64, 255)),
    _fan_in(128, 200),
    *(_fan_in(senders, 400) for senders in (8, 32, 64, 255)),
)
CASES = (
    *FAN_INS,
    Case("microbursts", "microbursts.yaml", {}),
    Case("10,000 flows", "many-flows.yaml", {}),
)


@dataclass(frozen=True)
class Setup:
    """A mode of the switches, their program, and DCQCN's parameters if the NICs run it."""

    name: str
    mode: str
    parameters: ParameterSet | None = None
    profile: Profile = VIRTUAL

    @property
    def changes(self) -> dict[str, Any]:
        """What it changes in a scenario."""
        nic = self.parameters.changes if self.parameters else {"nic.algorithm": "none"}
        return {"fabric.congestion.mode": self.mode, **nic}


DCQCNS = Setup("DCQCN, paper", "ecn", PAPER), Setup("DCQCN, vendor", "ecn", VENDOR)
BASELINES = Setup("PFC", "off"), *DCQCNS, Setup("uncoordinated", "uncoordinated", PAPER)
ICIS = (
    Setup("ICI, v1model", "ici", PAPER),
    Setup("ICI, TNA", "ici", PAPER, profile_named("tofino2-routing")),
)
SETUPS = *BASELINES, *ICIS


@dataclass(frozen=True)
class Window:
    """How the NICs bound their bytes in flight, and the short victims' slowdown to stay within."""

    name: str
    size: int | None
    most_slowdown: float


DEFAULT_WINDOW = Window("default window", None, 2)
NO_WINDOW = Window("no window", 0, 10)
