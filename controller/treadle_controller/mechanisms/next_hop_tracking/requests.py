"""Which next hops are tracked, and the ARP requests and neighbour solicitations that they get."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address

from treadle_controller.fabric import Endpoint, Fabric
from treadle_controller.fabric.tenants import next_hops, tenancy_of
from treadle_controller.mechanisms.next_hop_tracking.frames import (
    arp_request,
    neighbour_solicitation,
)

_LINK_LOCAL = IPv6Address("fe80::7472:6561:646c:65")
"""A router may well have fe80::1 itself."""


@lru_cache(maxsize=2)
def requests_by_leaf(fabric: Fabric) -> Mapping[str, Mapping[Endpoint, Sequence[bytes]]]:
    """Return the frames for each router in a `via`, and each host that shares one with another.

    Every server of a cluster may have a prefix to itself, and its traffic could go nowhere else.
    """
    found: dict[str, dict[Endpoint, Sequence[bytes]]] = {}
    for via in dict.fromkeys(route.via for route in fabric.spec.routes):
        hops = list(next_hops(fabric, via))
        if hops[0].is_router or len({each.host for each in hops}) > 1:
            for hop in hops:
                found.setdefault(hop.switch, {})[hop] = list(_requests(fabric, hop))
    return found


def _requests(fabric: Fabric, hop: Endpoint) -> Iterator[bytes]:
    """They go to the MAC address that its traffic goes to, so a wrong one is noticed too."""
    for sender in dict.fromkeys(_senders(fabric, hop)):
        yield arp_request(hop.mac, sender, hop.ip)
    if hop.ipv6:
        yield neighbour_solicitation(hop.mac, _LINK_LOCAL, hop.ipv6)


def _senders(fabric: Fabric, hop: Endpoint) -> Iterator[IPv4Address]:
    """Yield addresses to ask from. The leaf answers for all, so none misleads the next hop's cache.

    A host may ignore a sender that it has no route to, and a router one outside its link's subnet,
    which the fabric file does not give. 0.0.0.0 would do for both, but a device that is starting
    takes that for a rival's claim to its own address (RFC 5227).
    """
    neighbour = fabric.spec.bgp and fabric.spec.bgp.neighbours.get(hop.name)
    if neighbour and neighbour.ip:
        yield neighbour.ip
        return
    tenancy = tenancy_of(fabric)
    others = (e for e in tenancy.reachable_from(tenancy.vrf_of[hop.name]) if e.host != hop.host)
    if other := next(others, None):
        yield other.ip
    if hop.is_router:  # the other end of a /30, and of a /31
        yield from (IPv4Address(int(hop.ip) ^ bits) for bits in (3, 1))
