"""What a bonded host's flows lose with a link or a leaf, and how soon it uses them again."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from treadle_core.bonds.links import ROUND_S
from treadle_core.errors import TreadleError
from treadle_lab.bench import Result, at_most
from treadle_lab.bench.site.flows import Flows, running
from treadle_lab.bench.site.labs import site_lab, wait_until_whole
from treadle_lab.live.lab import Lab

_TARGET_MS = 50
_LEAVES, _SPINES = ("leaf1", "leaf2"), ("spine1", "spine2")
_DIRECTIONS = {"from the server": ("db", "far"), "to the server": ("far", "db")}
_BEFORE_S, _AFTER_S = 0.5, 0.3
_FAULT_S = 1.0  # the controller has acted on a silence by then, except on BMv2
_ATTEMPTS = 10


def _cut_link(lab: Lab, leaf: str, works: bool) -> None:
    lab.set_link("db", leaf, up=works)


def _silence_link(lab: Lab, leaf: str, works: bool) -> None:
    lab.set_silent([("db", leaf), (leaf, "db")], silent=not works)


def _silence_inbound(lab: Lab, leaf: str, works: bool) -> None:
    lab.set_silent([(leaf, "db")], silent=not works)


def _silence_outbound(lab: Lab, leaf: str, works: bool) -> None:
    lab.set_silent([("db", leaf)], silent=not works)


def _turn_off(lab: Lab, leaf: str, works: bool) -> None:
    lab.set_power(leaf, on=works)


def _hang(lab: Lab, leaf: str, works: bool) -> None:
    """It comes back with its carriers still up, and at first with no tables."""
    (lab.restart_switch if works else lab.hang_switch)(leaf)


def _cut_uplinks(lab: Lab, leaf: str, works: bool) -> None:
    for spine in _SPINES:
        lab.set_link(leaf, spine, up=works)


def _silence_uplinks(lab: Lab, leaf: str, works: bool) -> None:
    ways = [way for spine in _SPINES for way in ((leaf, spine), (spine, leaf))]
    lab.set_silent(ways, silent=not works)


_Fault = Callable[[Lab, str, bool], None]
_CARRIER_FAULTS: Mapping[str, _Fault] = {
    "a link loses its carrier": _cut_link,
    "a leaf is turned off": _turn_off,
    "a leaf's uplinks lose their carriers": _cut_uplinks,
}
_SILENT_FAULTS: Mapping[str, _Fault] = {
    "a link falls silent": _silence_link,
    "a link falls silent towards the server": _silence_inbound,
    "a link falls silent from the server": _silence_outbound,
    "a leaf hangs, and restarts": _hang,
    "a leaf's uplinks fall silent": _silence_uplinks,
}


class _Trial(NamedTuple):
    outages_ms: dict[str, float]
    """By direction, over both the fault and its mending."""
    return_ms: float


def run(runs: int, switch: str = "embedded") -> Result:
    """Give each of the host's two leaves each fault, `runs` times."""
    faults = _SILENT_FAULTS if switch == "bmv2" else {**_CARRIER_FAULTS, **_SILENT_FAULTS}
    rows: list[dict[str, Any]] = []
    targets = []
    for name, fault in faults.items():
        trials = [trial for _ in range(runs) for trial in _trials(switch, fault)]
        worst = {way: max(each.outages_ms[way] for each in trials) for way in _DIRECTIONS}
        back = {"used again after": max(each.return_ms for each in trials)}
        rows.append({"fault": name, "trials": len(trials), **worst, **back})
        targets += [at_most(f"{name}: {way}", ms, _TARGET_MS, "ms") for way, ms in worst.items()]
    return Result(targets, {"A bond's worst flow, in IPv4 or IPv6, in ms": rows})


def _trials(switch: str, fault: _Fault) -> list[_Trial]:
    """Each fault has a new lab, since links that keep failing are held down ever longer."""
    hosts = {"db": {"bond": True, "ipv6": "fd00::1"}}
    with site_lab([["db", leaf] for leaf in _LEAVES], switch=switch, hosts=hosts) as lab:
        return [_trial(lab, fault, leaf) for leaf in _LEAVES]


def _trial(lab: Lab, fault: _Fault, leaf: str) -> _Trial:
    wait_until_whole(lab)
    lab.wait_for_bonds()
    for _ in range(_ATTEMPTS):  # new flows have new ports, and so may take other links
        flows = {way: _flows(lab, *ends) for way, ends in _DIRECTIONS.items()}
        every = [each for both in flows.values() for each in both]
        with running(lab, *every):
            if not _every_link_has_a_flow(lab, every[0].period_s):
                continue
            fault(lab, leaf, False)
            time.sleep(_FAULT_S)
            mended_s = time.monotonic()
            fault(lab, leaf, True)
            lab.wait_for_bonds()
            return_ms = 1e3 * (time.monotonic() - mended_s)
            time.sleep(_AFTER_S)
        return _Trial({way: max(f.outage_ms for f in flows[way]) for way in flows}, return_ms)
    raise TreadleError("a link of the bond carries no flow, so its loss would show nothing")


def _flows(lab: Lab, sender: str, receiver: str) -> list[Flows]:
    addresses = [str(each) for each in lab.fabric.endpoints[receiver].addresses]
    if (
        lab.profile.name == "bmv2"
    ):  # on two cores, five of them lose packets at three times this rate
        return [Flows(sender, addresses[0], [receiver], count=4, period_s=0.008)]
    return [Flows(sender, each, [receiver]) for each in addresses]


def _every_link_has_a_flow(lab: Lab, period_s: float) -> bool:
    before, began_s = _packets(lab), time.monotonic()
    time.sleep(_BEFORE_S)
    fewest = min(now - was for was, now in zip(before, _packets(lab), strict=True))
    probes_and_half_a_flow = (time.monotonic() - began_s) * (1 / ROUND_S + 0.5 / period_s)
    return fewest > probes_and_half_a_flow


def _packets(lab: Lab) -> list[int]:
    """Return what each of the bond's NICs has sent, and received."""
    links = json.loads(lab.run("db", "ip", "-json", "-stats", "link").stdout)
    nics = (each["stats64"] for each in links if each["ifname"] != "lo")
    return [counts[way]["packets"] for counts in nics for way in ("tx", "rx")]
