"""The WAN as placement sees it: which links a copy between two sites loads, and by how much."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from treadle_controller.fabric import Fabric
from treadle_controller.fabric.tiers import hops_from
from treadle_host.roce import NicSettings

Trunk = tuple[str, str]
"""All the links from one site to a neighbouring one, in that direction."""
Route = Mapping[Trunk, float]
"""For each trunk, the seconds of its time that one byte of a copy takes."""
Routes = Mapping[tuple[int, int], Route]
"""By source and destination."""

_FRAMING_BYTES = 24  # Ethernet's checksum, preamble and gap


def wan_routes(fabric: Fabric, sites: Sequence[str]) -> Routes:
    """Follow the fabric's equal-cost paths between the first leaves of each pair of sites."""
    switches = fabric.switches
    peers = {name: [port.peer.node for port in s.fabric_ports] for name, s in switches.items()}
    leaf_of = {leaf.site: leaf.name for leaf in reversed(fabric.leaves)}
    goodputs = _goodputs_bytes_per_s(fabric)
    routes = {}
    for to, destination in enumerate(sites):
        hops = hops_from([leaf_of[destination]], peers)
        for start, source in enumerate(sites):
            route: dict[Trunk, float] = defaultdict(float)
            shares = {leaf_of[source]: 1.0}
            for left in reversed(range(hops[leaf_of[source]])):
                onward: dict[str, float] = defaultdict(float)
                for name, share in shares.items():
                    nearer = [peer for peer in peers[name] if hops[peer] == left]
                    for peer in nearer:
                        onward[peer] += share / len(nearer)
                        if (trunk := (switches[name].site, switches[peer].site)) in goodputs:
                            route[trunk] += share / len(nearer) / goodputs[trunk]
                shares = onward
            routes[start, to] = dict(route)
    return routes


def fair_rates(routes: Sequence[Route]) -> list[float]:
    """Return the max-min fair rate of a copy on each route, in bytes a second."""
    rates = [0.0] * len(routes)
    rising = set(range(len(routes)))
    used: dict[Trunk, float] = defaultdict(float)
    while rising:
        demand: dict[Trunk, float] = defaultdict(float)
        for index in rising:
            for trunk, cost in routes[index].items():
                demand[trunk] += cost
        rate, full = min(((1 - used[trunk]) / cost, trunk) for trunk, cost in demand.items())
        for index in [each for each in rising if full in routes[each]]:
            rising.remove(index)
            rates[index] = rate
            for trunk, cost in routes[index].items():
                used[trunk] += rate * cost
    return rates


def _goodputs_bytes_per_s(fabric: Fabric) -> dict[Trunk, float]:
    nic = NicSettings(transport="wan").for_mtu(fabric.mtu)
    efficiency = nic.payload / (nic.payload + nic.framing.header_bytes + _FRAMING_BYTES)
    goodputs: dict[Trunk, float] = defaultdict(float)
    for switch in fabric.switches.values():
        for port in switch.wan_ports:
            delivered = efficiency * (1 - fabric.losses.get(port.link, 0))
            trunk = switch.site, fabric.switches[port.peer.node].site
            goodputs[trunk] += port.link.rate_bps / 8 * delivered
    return dict(goodputs)
