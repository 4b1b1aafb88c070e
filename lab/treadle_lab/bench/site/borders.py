"""How soon BGP's changes reach the switches, and what a controller's restart drops."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from ipaddress import IPv4Network
from statistics import median
from typing import Any

from treadle_controller.fabric.bgp import BGP_PORT
from treadle_core.errors import TreadleError
from treadle_lab.bench import Result, at_most
from treadle_lab.bench.site.flows import Flows, running
from treadle_lab.bench.site.labs import site_lab, wait_until, wait_until_whole
from treadle_lab.live import bird
from treadle_lab.live.lab import Lab
from treadle_lab.live.losses import NFT
from treadle_lab.live.namespaces import run

ROUTES = 10_000

ROUTERS = "edge1", "edge2"
_LENGTHS = {24: 60, 23: 10, 22: 12, 21: 5, 20: 5, 19: 4, 18: 2, 17: 1, 16: 1}
"""Each length's share of the table, in percent: mostly /24, as in the Internet's."""

_LOAD = f"{ROUTES:,} routes from one router, until the switches have them"
_WITHDRAWAL = "one withdrawal, until its traffic has moved"
_SESSION = "an equal router's session ends, until its traffic has moved"
_BEST = "the best router's session ends, until its traffic has moved"
_TARGETS_MS = {_LOAD: 5000, _WITHDRAWAL: 1000, _SESSION: 1000, _BEST: 1000}


def changes(runs: int) -> Result:
    """Load a table from two routers, withdraw from it, and lose a session and a link."""
    times_ms: dict[str, list[float]] = defaultdict(list)
    for seed in range(runs):  # a new lab, so that nothing is cached
        with bgp_lab() as lab:
            for name, time_ms in _changes_ms(lab, _table(seed)):
                times_ms[name].append(time_ms)
    rows = [
        {"change": name, "median (ms)": round(median(ms)), "longest (ms)": round(max(ms))}
        for name, ms in times_ms.items()
    ]
    targets = [at_most(name, max(times_ms[name]), ms, "ms") for name, ms in _TARGETS_MS.items()]
    return Result(targets, {"BGP, with 3 leaves and 2 routers": rows})


def restarts(runs: int, *, standby: bool, is_silent: bool = False) -> Result:
    """Kill the leading controller under traffic both ways, with a full table loaded."""
    what = "silent " * is_silent + ("takeover" if standby else "restart")
    table, rows = _table(0), []
    with bgp_lab(standby=standby) as lab:
        for router in ROUTERS:
            lab.announce(router, [*table, "::/0"])
        for _ in range(runs):
            _wait_for(lab, ROUTES, ROUTES)
            outward = [Flows("far", each, ROUTERS) for each in (_address(table[0]), "2001:db8::9")]
            inward = [
                Flows("edge1", str(a), ["far"]) for a in lab.fabric.endpoints["far"].addresses
            ]
            for each in (*outward, *inward):
                each.count, each.period_s = 8, 0.01
            with running(lab, *outward, *inward):
                killed_s = time.time()
                if is_silent:
                    silence_sessions(lab)
                lab.kill_leader()
                _wait_for(lab, ROUTES, ROUTES, since_s=killed_s)
                seconds = time.time() - killed_s
            lost = {"lost, out": sum(f.lost for f in outward), "in": sum(f.lost for f in inward)}
            sent = sum(each.sent for each in (*outward, *inward))
            rows.append({"until relearned (s)": round(seconds, 1), "packets": sent, **lost})
    total = sum(row["lost, out"] + row["in"] for row in rows)
    return Result([at_most(f"packets lost in a {what}", total, 0)], {f"Each {what}": rows})


def silence_sessions(lab: Lab) -> None:
    """Drop every packet of the present BGP connections, as when their machine has lost power."""
    listed = run(*lab.command(None, ["ss", "-Htn", "state", "established", f"dport = {BGP_PORT}"]))
    ports = ", ".join(line.split()[2].rpartition(":")[2] for line in listed.splitlines())
    chains = (
        f"chain {hook} {{ type filter hook {hook} priority 0; "
        f"tcp {own} {{ {ports} }} tcp {theirs} {BGP_PORT} drop; }}"
        for hook, own, theirs in (("input", "dport", "sport"), ("output", "sport", "dport"))
    )
    run(*lab.command(None, NFT), text="\n".join(["table inet dead_leader {", *chains, "}\n"]))


def silent_next_hop(runs: int) -> Result:
    """Have one of a static route's two routers lose every frame, but not its carrier."""
    outages_ms = []
    with _lab(routes=[{"prefix": "0.0.0.0/0", "via": ROUTERS}]) as lab:

        def is_silent() -> bool:
            return any(each.get("silent") for each in lab.client.get("documents").values())

        for _ in range(runs):
            with running(lab, flows := Flows("far", "203.0.113.9", ROUTERS, period_s=0.005)):
                time.sleep(random.uniform(0.3, 0.6))
                lab.set_loss("edge1", "leaf1", 100)
                wait_until(is_silent, "edge1 to be given up")
                time.sleep(0.5)
                lab.set_loss("edge1", "leaf1", 0)
                wait_until(lambda: not is_silent(), "edge1 to be back")
            outages_ms.append(flows.outage_ms)
    name = "a static route's router falls silent: a flow's longest outage"
    row = {"median (ms)": round(median(outages_ms)), "longest (ms)": round(max(outages_ms))}
    return Result([at_most(name, max(outages_ms), 1000, "ms")], {"A silent next hop": [row]})


def bgp_lab(*, standby: bool = False) -> AbstractContextManager[Lab]:
    """Run a lab whose two routers speak BGP."""
    neighbours = {name: {"asn": 64501 + n, **_ends(n, 2)} for n, name in enumerate(ROUTERS)}
    return _lab(standby=standby, bgp={"asn": 65000, "neighbours": neighbours})


def _ends(number: int, end: int) -> dict[str, Any]:
    return {"ip": f"192.0.2.{4 * number + end}", "ipv6": f"2001:db8:ff:{number}::{end}"}


def _lab(**settings: Any) -> AbstractContextManager[Lab]:
    return site_lab(
        [["edge1", "leaf1"], ["edge2", "leaf2"], ["h1", "leaf1"], ["h2", "leaf2"]],
        hosts={"h1": {}, "h2": {}},
        routers={name: _ends(n, 1) for n, name in enumerate(ROUTERS)},
        **settings,
    )


def _table(seed: int) -> list[str]:
    """Return prefixes of which none is within another."""
    chance = random.Random(seed)
    blocks = chance.sample(range(11 << 8, 100 << 8), ROUTES)
    lengths = chance.choices(list(_LENGTHS), list(_LENGTHS.values()), k=ROUTES)
    return [f"{b >> 8}.{b & 255}.0.0/{n}" for b, n in zip(blocks, lengths, strict=True)]


def _address(prefix: str) -> str:
    return str(IPv4Network(prefix)[1])


def _changes_ms(lab: Lab, table: list[str]) -> Iterator[tuple[str, float]]:
    def tell(router: str, *words: str) -> Callable[[], object]:
        return lambda: lab.run(router, *lab.birdc(router, *words))

    def announce(router: str, prefixes: Sequence[str], *path: int) -> Callable[[], object]:
        bird.set_routes(lab.files.run, router, prefixes, path)
        return tell(router, "configure")

    _wait_for(lab, 1, 1)
    for router in ROUTERS:
        lab.announce(router, [])
    _wait_for(lab, 0, 0)
    yield _LOAD, _until_written_ms(lab, announce("edge1", table), ROUTES, 0)
    for leaf in lab.fabric.leaves:
        rows = lab.client.get(f"switches/{leaf.name}/tables", table="ipv4_destinations")
        if len(rows) < ROUTES:
            raise TreadleError(f"{leaf.name} holds only {len(rows):,} destinations")
    second = _until_written_ms(lab, announce("edge2", table), ROUTES, ROUTES)
    yield "the same from a second router, for ECMP", second
    yield _WITHDRAWAL, _until_moved_ms(lab, table[0], announce("edge1", table[1:]))
    yield _SESSION, _until_moved_ms(lab, table[1], tell("edge1", "disable", "fabric4"))
    _wait_for(lab, 0, ROUTES, down=1)

    yield "a spine link's repair, while idle", _repair_ms(lab, "leaf3", "spine1")
    announce("edge2", table, 64510)()
    tell("edge1", "enable", "fabric4")()
    wait_until(lambda: _counts(lab)[0] > ROUTES // 2, "the table to be on its way")
    yield "a spine link's repair, during a load", _repair_ms(lab, "leaf3", "spine2")
    _wait_for(lab, ROUTES - 1, ROUTES)
    yield _BEST, _until_moved_ms(lab, table[1], tell("edge1", "disable", "fabric4"))

    tell("edge1", "enable", "fabric4")()
    _wait_for(lab, ROUTES - 1, ROUTES)
    with running(lab, flows := Flows("far", _address(table[1]), ROUTERS)):
        time.sleep(0.3)
        lab.set_link("edge1", "leaf1", up=False)
        _wait_for(lab, 0, ROUTES, down=2)
    yield "the best router's link is lost: a flow's longest outage", flows.outage_ms


def _until_written_ms(lab: Lab, change: Callable[[], object], *counts: int, down: int = 0) -> float:
    began_s = time.monotonic()
    change()
    _wait_for(lab, *counts, down=down)
    return 1000 * (time.monotonic() - began_s)


def _until_moved_ms(lab: Lab, prefix: str, change: Callable[[], object]) -> float:
    """Return the time from the command to edge1 until the last packet that still went there."""
    with running(lab, flows := Flows("far", _address(prefix), ROUTERS, period_s=0.005)):
        time.sleep(0.3)
        began_ns = time.monotonic_ns()
        change()
        time.sleep(2)
        wait_until(lambda: lab.client.get("bgp")[0]["is_written"], "the switches")
        time.sleep(0.3)
    if not all(flows.shares):
        raise TreadleError(f"the flows to {prefix} did not take both routers: {flows.shares}")
    return (flows.last_ns[0] - began_ns) / 1e6


def _repair_ms(lab: Lab, one: str, other: str) -> float:
    """Return the controller's own time, from the link's report until every switch has confirmed."""
    lab.set_link(one, other, up=False)
    [link] = lab.fabric.links_between(one, other)

    def reactions() -> list[dict[str, Any]]:
        return [r for r in lab.client.get("status")["reactions"] if f"{link} down" in r["cause"]]

    wait_until(reactions, "a repair")
    reaction = reactions()[-1]
    lab.set_link(one, other, up=True)
    wait_until_whole(lab)
    return float(reaction["decide_ns"] + reaction["write_ns"]) / 1e6


def _counts(lab: Lab) -> list[int]:
    return [each["accepted"] for each in lab.client.get("bgp") if "." in each["address"]]


def _wait_for(lab: Lab, *counts: int, down: int = 0, since_s: float = 0) -> None:
    """Wait until the switches hold so many IPv4 routes from each router, and none is stale."""

    def is_there() -> bool:
        sessions = lab.client.get("bgp")
        return (
            [each["accepted"] for each in sessions if "." in each["address"]] == list(counts)
            and sum(bool(each["problem"]) for each in sessions) == down
            and all(s["is_written"] and not s["stale"] and s["since_s"] > since_s for s in sessions)
            and lab.client.get("status")["ready"]
        )

    wait_until(is_there, f"{counts} routes")
