"""Which next hops are tracked, and the frames that ask them for a sign of life."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from treadle_controller.fabric import Endpoint, Fabric
from treadle_controller.fabric.tenants import next_hops, tenancy_of
from treadle_controller.mechanisms.next_hop_tracking.frames import (
    arp_request,
    echo,
    neighbour_solicitation,
)
from treadle_controller.mechanisms.next_hop_tracking.tracker import Requests
from treadle_controller.mechanisms.vrfs.routes import BGP_DOCUMENT
from treadle_controller.state import State

_LINK_LOCAL = IPv6Address("fe80::7472:6561:646c:65")
"""A router may well have fe80::1 itself."""


class _Session(NamedTuple):
    """The addresses of a running BGP session. After an `apply`, its router may have only these."""

    router: str
    border: tuple[str, ...]
    peer: str | None
    """The router's own on its link. A multihop session does not say."""


def requests_by_leaf(state: State) -> Mapping[str, Mapping[Endpoint, Requests]]:
    """Return the frames for each router that may have routes, and each host that shares a `via`.

    Every server of a cluster may have a prefix to itself, and its traffic could go nowhere else.
    """
    sessions = (
        _Session(s["router"], tuple(s["next_hops"]), None if s["is_multihop"] else s["peer"])
        for s in state.documents.get(BGP_DOCUMENT, {}).get("sessions", ())
    )
    return _by_leaf(state.fabric, tuple(sessions))


@lru_cache(maxsize=2)
def _by_leaf(
    fabric: Fabric, sessions: tuple[_Session, ...]
) -> Mapping[str, Mapping[Endpoint, Requests]]:
    neighbours = fabric.spec.bgp.neighbours if fabric.spec.bgp else {}
    tracked = [fabric.routers[name] for name in neighbours]
    for via in dict.fromkeys(route.via for route in fabric.spec.routes):
        hops = list(next_hops(fabric, via))
        if hops[0].is_router or len({each.host for each in hops}) > 1:
            tracked += hops
    found: dict[str, dict[Endpoint, Requests]] = {}
    for hop in dict.fromkeys(tracked):
        usual = list(_requests(fabric, hop))
        more = dict.fromkeys(_second_tries(hop, sessions))
        found.setdefault(hop.switch, {})[hop] = Requests(usual, [f for f in more if f not in usual])
    return found


def _second_tries(hop: Endpoint, sessions: Sequence[_Session]) -> Iterator[bytes]:
    """A router in a graceful restart may answer nothing, and yet forward."""
    for session in (each for each in sessions if each.router == hop.name):
        for border in map(ip_address, session.border):
            yield echo(hop.mac, border)
            if session.peer and isinstance(border, IPv4Address):
                yield arp_request(hop.mac, border, IPv4Address(session.peer))
            elif session.peer:
                yield neighbour_solicitation(hop.mac, _LINK_LOCAL, IPv6Address(session.peer))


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
