"""What a border accepts from a router, and what it announces to it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import ip_network
from typing import NamedTuple

from treadle_controller.fabric import Fabric
from treadle_controller.fabric.bgp import Neighbour, PrefixRule
from treadle_controller.fabric.site import DEFAULT_TENANT
from treadle_controller.fabric.site_checks import UNROUTABLE
from treadle_controller.fabric.tenants import tenancy_of
from treadle_controller.fabric.values import Address
from treadle_controller.mechanisms.routing.prefixes import prefixes_of
from treadle_controller.mechanisms.vrfs.borders import leaves_from
from treadle_controller.mechanisms.vrfs.routes import IpPrefix
from treadle_controller.mechanisms.vrfs.sources import inside
from treadle_controller.state import State
from treadle_core.wire.locators import NIC_LOCATORS

_ON_LINK_OR_SWITCHES = "fe80::/10", "ff00::/8", "198.18.0.0/15", "2001:2::/48"
_LINK_LENGTHS = {4: range(25, 33), 6: range(64, 129)}
"""A shorter prefix may be a summary, as a default route is. It takes no link's address with it,
since `../vrfs/destinations.py` gives each of those a row of its own."""


class Path(NamedTuple):
    """What a router says of its way to a prefix. The lower of each number is the better."""

    length: int
    origin: int
    med: int
    """The multi-exit discriminator, which compares only the paths of one neighbouring AS."""
    asns: tuple[int, ...] | None = None
    """None for a stored route, which was checked when it came."""


class PrefixSet:
    """Prefixes, of which one may cover another prefix."""

    def __init__(self, prefixes: Iterable[IpPrefix]) -> None:
        self._prefixes = frozenset(prefixes)
        self._lengths = sorted({each.match.length for each in self._prefixes})

    def covering(self, prefix: IpPrefix) -> IpPrefix | None:
        """Return the shortest that is `prefix`, or has it within."""
        shorter = (prefix.cut_to(n) for n in self._lengths if n <= prefix.match.length)
        return next((each for each in shorter if each in self._prefixes), None)


_MARTIANS = PrefixSet(map(IpPrefix.of, (*UNROUTABLE, *map(ip_network, _ON_LINK_OR_SWITCHES))))
_LOCATORS = IpPrefix.parse("240.0.0.0/4")


@dataclass(frozen=True)
class Policy:
    """What to accept from one router."""

    own_asn: int
    peer_asn: int
    own_prefixes: frozenset[IpPrefix]
    rules: tuple[PrefixRule, ...] | None
    max_prefixes: int
    other_ends: frozenset[IpPrefix] = frozenset()
    """The addresses on the borders' links, other than this router's own."""
    own_ends: frozenset[IpPrefix] = frozenset()

    def refusal(self, prefix: IpPrefix, path: Path) -> str | None:
        """Return why a route is refused, whatever room there is for it."""
        if _MARTIANS.covering(prefix):
            return "a martian"
        if self._own.covering(prefix):
            return "within the fabric's own prefixes"
        if prefix in self._other_links:
            return "has the address of a border or of another router"
        if path.asns is not None and self.own_asn in path.asns:
            return "its path has the fabric's AS"
        if path.asns is not None and path.asns[:1] != (self.peer_asn,):
            return "its path does not start with the router's AS"
        return None if _permits(self._rules, prefix) else "denied by `accept`"

    @cached_property
    def _own(self) -> PrefixSet:
        return PrefixSet(self.own_prefixes)

    @cached_property
    def _other_links(self) -> set[IpPrefix]:
        return _subnets(self.other_ends) - _subnets(self.own_ends)

    @cached_property
    def _rules(self) -> "_Rules | None":
        return _compiled(self.rules)


def policy_for(state: State, name: str) -> Policy:
    """Return what to accept from a router."""
    from_plugins = (each.prefix for each in state.origins if each.prefix.value < NIC_LOCATORS.start)
    return _policy(state.fabric, name, frozenset(IpPrefix(4, p) for p in from_plugins if p.length))


@lru_cache(maxsize=256)
def _policy(fabric: Fabric, name: str, from_plugins: frozenset[IpPrefix]) -> Policy:
    assert fabric.spec.bgp
    neighbour, tenancy = fabric.spec.bgp.neighbours[name], tenancy_of(fabric)
    own = {*inside(tenancy, fabric.routers[name]), *from_plugins}
    vrf = tenancy.vrf_of[name]
    served = set(tenancy.reachable_from(vrf))
    ends: set[Address] = set()
    for other, router in fabric.routers.items():
        if other == name or not served.isdisjoint(tenancy.reachable_from(tenancy.vrf_of[other])):
            ends.update(router.addresses)
            if settings := fabric.spec.bgp.neighbours.get(other):
                own |= {IpPrefix.of(each) for each in settings.aggregates if each.prefixlen}
                ends.update(settings.addresses.values())
    own_ends = frozenset(map(IpPrefix.of_address, fabric.routers[name].addresses))
    other_ends = frozenset(map(IpPrefix.of_address, ends)) - own_ends
    if DEFAULT_TENANT in (vrf.tenant, *vrf.shared_with):  # a leaf's plain hosts share one /24
        blocks = (each for of_leaf in prefixes_of(fabric).of_leaf.values() for each in of_leaf)
        own |= {IpPrefix(4, each) for each in blocks if each.length >= 24}
    asn, rules, most = fabric.spec.bgp.asn, neighbour.accept, neighbour.max_prefixes
    return Policy(asn, neighbour.asn, frozenset(own), rules, most, other_ends, own_ends)


def _subnets(addresses: Iterable[IpPrefix]) -> set[IpPrefix]:
    """Return every prefix that could be the subnet of a link with one of these addresses."""
    return {each.cut_to(length) for each in addresses for length in _LINK_LENGTHS[each.version]}


def announcements(state: State, name: str) -> frozenset[IpPrefix]:
    """Return the prefixes of the hosts that a router may reach, and that its border can."""
    border = state.fabric.routers[name].switch
    if border in state.drained:
        return frozenset()
    return _announcements(state.fabric, name, leaves_from(state.fabric, state.down, border))


@lru_cache(maxsize=128)
def _announcements(fabric: Fabric, name: str, leaves: Collection[str]) -> frozenset[IpPrefix]:
    assert fabric.spec.bgp
    neighbour: Neighbour = fabric.spec.bgp.neighbours[name]
    tenancy = tenancy_of(fabric)
    hosts = (each for each in tenancy.reachable_from(tenancy.vrf_of[name]) if each.switch in leaves)
    own = {IpPrefix.of(network) for each in hosts for network in tenancy.networks_of(each)}
    # A default route to a host, such as a firewall, says nothing of who owns the addresses.
    own = {each for each in own if each.match.length and not each.is_within(_LOCATORS)}
    aggregates = PrefixSet(map(IpPrefix.of, neighbour.aggregates))
    rules = _compiled(neighbour.announce)
    return frozenset(p for each in own if _permits(rules, p := aggregates.covering(each) or each))


_Rules = list[tuple[IpPrefix, range, bool]]


def _compiled(rules: Sequence[PrefixRule] | None) -> _Rules | None:
    return None if rules is None else [(IpPrefix.of(r.prefix), r.lengths, r.permits) for r in rules]


def _permits(rules: _Rules | None, prefix: IpPrefix) -> bool:
    if rules is None:
        return True
    length = prefix.match.length
    matches = (
        permits for p, lengths, permits in rules if length in lengths and prefix.is_within(p)
    )
    return next(matches, False)
