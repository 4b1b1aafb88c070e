"""What outside traffic loses while `apply` changes or removes BGP sessions."""

import shlex
import tempfile
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from treadle_lab.bench import Result, at_most
from treadle_lab.bench.site.borders import ROUTERS, bgp_lab
from treadle_lab.bench.site.flows import Flows, running
from treadle_lab.bench.site.labs import wait_until
from treadle_lab.live.lab import Lab
from treadle_lab.live.namespaces import run

_OUTSIDE = "203.0.113.9", "2001:db8::9"

# Both ends have one MAC address, so neither needs to ask for the other's.
_CROSS_LINK = """
ip link set dev across address 02:00:00:00:00:01 arp off
echo 0 >/proc/sys/net/ipv6/conf/across/disable_ipv6
ip link set dev across up
echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
echo 0 | tee /proc/sys/net/ipv4/conf/all/rp_filter /proc/sys/net/ipv4/conf/across/rp_filter
ip route add 10.0.0.0/8 dev across
ip route add fd00::/8 dev across
"""


def join_routers(lab: Lab) -> None:
    """Have a router with no route to a host pass its packets to the other, as a real pair would."""
    one, other = (Path(lab.network_namespace(each)).parts[2] for each in ROUTERS)
    cable = f"ip link add across netns {one} type veth peer name across netns {other}"
    run(*lab.command(None, shlex.split(cable)))
    for router in ROUTERS:
        run(*lab.command(router, ["sh", "-ec", _CROSS_LINK]))


def outside_flows(lab: Lab, host: str, period_s: float) -> tuple[list[Flows], list[Flows]]:
    """Return a host's flows to the outside, and those to it from each router, in both versions."""
    addresses = map(str, lab.fabric.endpoints[host].addresses)
    return (
        [Flows(host, each, ROUTERS, 8, period_s) for each in _OUTSIDE],
        [Flows(router, each, [host], 4, period_s) for each in addresses for router in ROUTERS],
    )


def live_changes() -> Result:
    """Apply one change after another. The lab gives the routers their side of each."""
    rows: list[dict[str, Any]] = []
    with bgp_lab() as lab, tempfile.TemporaryDirectory(prefix="treadle-") as folder:
        join_routers(lab)
        spec = lab.fabric.spec.model_dump(mode="json", exclude_unset=True)
        for what in _edits(spec["bgp"], Path(folder) / "password"):
            wait_until(lambda: _is_up(lab), "the sessions")
            outward, inward = outside_flows(lab, "far", 0.01)
            with running(lab, *outward, *inward):
                lab.client.request("PUT", "fabric", deepcopy(spec))
                wait_until(lambda: _is_up(lab), "the new sessions")
            lost = {"lost, out": sum(f.lost for f in outward), "in": sum(f.lost for f in inward)}
            rows.append({"change": what, "packets": sum(f.sent for f in outward + inward), **lost})
    total = sum(row["lost, out"] + row["in"] for row in rows)
    target = at_most("packets lost while sessions change", total, 0)
    return Result([target], {"Live changes to BGP": rows})


def _edits(bgp: dict[str, Any], password: Path) -> Iterator[str]:
    """Make each edit in place, and then yield its name."""
    neighbours = bgp["neighbours"]
    neighbours["edge1"]["asn"] = 64600
    yield "one neighbour's AS"
    bgp["asn"] = 65001
    yield "the fabric's AS"
    for number, each in enumerate(neighbours.values()):
        each |= {"ip": f"192.0.2.{100 + number}", "ipv6": f"2001:db8:ff:{number}::100"}
    yield "both borders' addresses"
    for each in neighbours.values():
        each["password_file"] = str(password)
    password.write_text("first")
    yield "a password for both"
    password.write_text("second")
    yield "another password in that file"
    del neighbours["edge1"]
    yield "a neighbour is removed"


def _is_up(lab: Lab) -> bool:
    return all(
        s["accepted"] and s["is_written"] and not (s["problem"] or s["stale"])
        for s in lab.client.get("bgp")
    )
