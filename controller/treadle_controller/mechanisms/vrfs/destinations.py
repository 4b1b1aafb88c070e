"""What each VRF leads to: a locator and an MTU for each prefix."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, cast

from treadle_controller.entries import Prefix
from treadle_controller.fabric import Endpoint, Fabric, Link
from treadle_controller.fabric.site import DEFAULT_TENANT
from treadle_controller.fabric.site_checks import UNROUTABLE
from treadle_controller.fabric.tenants import Vrf, tenancy_of
from treadle_controller.fabric.values import Address
from treadle_controller.mechanisms.routing.prefixes import prefixes_of
from treadle_controller.mechanisms.vrfs.routes import (
    Exit,
    IpPrefix,
    Routes,
    Shard,
    routes_of,
    shard_of,
    static_routes,
)
from treadle_controller.state import Origin, State
from treadle_core.wire.locators import NIC_LOCATORS


class Destination(NamedTuple):
    """Where a prefix's packets go, and the largest that may."""

    locator: int
    mtu: int


SAME_ADDRESS = Destination(-1, 0)
"""For IPv4 addresses that are their own locators."""
NOWHERE = Destination(0, 0)


@dataclass(frozen=True, eq=False)
class VrfTable:
    """Intent: some of a VRF's prefixes, the longest first. An address in none is unreachable."""

    id: int
    destinations: Mapping[IpPrefix, Destination] = field(repr=False)

    @cached_property
    def sizes(self) -> Counter[int]:
        """How many prefixes it has, by IP version."""
        return Counter(prefix.version for prefix in self.destinations)


def tables_of(state: State) -> Mapping[Vrf, tuple[VrfTable, ...]]:
    """Return each VRF's own table, and then one for each shard of the learned routes."""
    return _tables(state.fabric, routes_of(state), *_circumstances(state))


def own_tables(state: State) -> Mapping[Vrf, VrfTable]:
    """Return what each VRF has without the learned routes."""
    return _own_tables(state.fabric, *_circumstances(state))


def lookup(state: State, vrf: Vrf, address: Address) -> Destination:
    """Return what the longest prefix that has `address` leads to."""
    own, *learned = tables_of(state).get(vrf) or [VrfTable(vrf.id, {})]
    by_shard = dict(zip(routes_of(state).learned, learned, strict=False))
    whole = IpPrefix.of_address(address)
    for prefix in map(whole.cut_to, range(address.max_prefixlen, -1, -1)):
        shard = by_shard.get(shard_of(prefix), own) if learned else own
        if found := own.destinations.get(prefix) or shard.destinations.get(prefix):
            return found
    return NOWHERE


def _circumstances(state: State) -> tuple[frozenset[Link], tuple[Origin, ...], bool]:
    down = frozenset(link for link in state.down if link.a.node not in state.fabric.switches)
    announced = tuple(each for each in state.origins if each.prefix.value < NIC_LOCATORS.start)
    return down, announced, bool(state.fabric.spec.bgp or routes_of(state).learned)


@lru_cache(maxsize=2)
def _tables(
    fabric: Fabric,
    routes: Routes,
    down: frozenset[Link],
    announced: tuple[Origin, ...],
    learns: bool,
) -> Mapping[Vrf, tuple[VrfTable, ...]]:
    tables = {}
    for vrf, own in _own_tables(fabric, down, announced, learns).items():
        choices = _choices(fabric, vrf, routes.exits, down) if routes.learned else {}
        shards = routes.learned.values() if choices else ()
        tables[vrf] = (own, *(_learned(shard, choices, own.id, _taken(own)) for shard in shards))
    return tables


@lru_cache(maxsize=2)
def _own_tables(
    fabric: Fabric, down: frozenset[Link], announced: tuple[Origin, ...], learns: bool
) -> Mapping[Vrf, VrfTable]:
    tenancy, tables = tenancy_of(fabric), {}
    exits, static = static_routes(fabric)
    for vrf in dict.fromkeys(tenancy.vrf_of.values()):
        reachable = tenancy.reachable_from(vrf)
        found = _beyond(static, _choices(fabric, vrf, exits, down))
        may_learn = learns and any(each.is_router for each in reachable)
        if may_learn or any(prefix.match.length < 16 for prefix in found):
            blocks = (each for each in UNROUTABLE if each.version == 4 or fabric.has_ipv6)
            found |= {IpPrefix.of(block): NOWHERE for block in blocks}
        found |= dict.fromkeys(_border_addresses(fabric, reachable), NOWHERE)
        reaches_plain_hosts = DEFAULT_TENANT in (vrf.tenant, *vrf.shared_with)
        if reaches_plain_hosts:
            found |= {IpPrefix(4, each.prefix): SAME_ADDRESS for each in announced}
        found |= _addresses(fabric, reachable, down, found, summarise=reaches_plain_hosts)
        longest_first = sorted(found.items(), key=lambda each: -each[0].match.length)
        tables[vrf] = VrfTable(vrf.id, dict(longest_first))
    return tables


def _border_addresses(fabric: Fabric, endpoints: list[Endpoint]) -> Iterator[IpPrefix]:
    """Yield the borders' own addresses towards these routers. No route may lead them outside."""
    neighbours = fabric.spec.bgp.neighbours if fabric.spec.bgp else {}
    for each in (neighbours[e.name] for e in endpoints if e.name in neighbours):
        yield from map(IpPrefix.of_address, each.addresses.values())


class _Choice(NamedTuple):
    """An exit that a VRF can use. Its own tenant's is preferred to a shared router's."""

    is_shared: bool
    destination: Destination


def _choices(
    fabric: Fabric, vrf: Vrf, exits: Mapping[int, Exit], down: frozenset[Link]
) -> dict[int, _Choice]:
    reachable, found = _names_reached(fabric, vrf), {}
    for locator, hops in ((locator, each.members) for locator, each in exits.items()):
        # A prefix behind a dead host keeps its route, or a default would send its packets outside.
        is_withdrawn = all(each.is_router and each.link in down for each in hops)
        if all(each.name in reachable for each in hops) and not is_withdrawn:
            mtu = min(fabric.mtu_of(each.link) for each in hops)
            found[locator] = _Choice(hops[0].tenant != vrf.tenant, Destination(locator, mtu))
    return found


@lru_cache(maxsize=1024)
def _names_reached(fabric: Fabric, vrf: Vrf) -> frozenset[str]:
    return frozenset(each.name for each in tenancy_of(fabric).reachable_from(vrf))


def _beyond(routes: Shard, choices: Mapping[int, _Choice]) -> dict[IpPrefix, Destination]:
    usable = [(choices[at], prefixes) for at, prefixes in routes.by_locator if at in choices]
    found: dict[IpPrefix, Destination] = {}
    for choice, prefixes in sorted(usable, key=lambda each: each[0].is_shared)[::-1]:
        found |= dict.fromkeys(prefixes, choice.destination)
    return found


def _learned(
    shard: Shard, choices: Mapping[int, _Choice], vrf: int, taken: frozenset[IpPrefix]
) -> VrfTable:
    """A prefix that the VRF has already, as by a static route, is preferred to a learned one."""
    inputs = taken, [choices.get(locator) for locator, _ in shard.by_locator]
    made_of, table = shard.tables.get(vrf, (None, None))
    if made_of != inputs:
        found = _beyond(shard, choices).items()
        table = VrfTable(vrf, {prefix: each for prefix, each in found if prefix not in taken})
        shard.tables[vrf] = inputs, table
    return cast(VrfTable, table)


@lru_cache(maxsize=1024)
def _taken(own: VrfTable) -> frozenset[IpPrefix]:
    return _interned(frozenset(own.destinations))


@lru_cache(maxsize=1024)
def _interned(prefixes: frozenset[IpPrefix]) -> frozenset[IpPrefix]:
    """Return the first equal set, which each shard can then compare by identity."""
    return prefixes


def _addresses(
    fabric: Fabric,
    endpoints: list[Endpoint],
    down: frozenset[Link],
    routes: Mapping[IpPrefix, Destination],
    *,
    summarise: bool,
) -> Iterator[tuple[IpPrefix, Destination]]:
    """Yield the endpoints' own addresses. One prefix stands for all the plain hosts of a leaf."""
    contested = {p.match.value >> 8 for p in routes if p.version == 4 and p.match.length >= 24}
    for each in endpoints:
        if each.bond:
            yield IpPrefix(4, Prefix(each.locator, 32)), Destination(each.locator, fabric.mtu)
        for address in each.addresses:
            block = Prefix(int(address) >> 8 << 8, 24)
            is_plain = summarise and int(address) == each.locator and address.version == 4
            if (
                is_plain
                and block.value >> 8 not in contested
                and block in prefixes_of(fabric).of_leaf[each.switch]
            ):
                yield IpPrefix(4, block), SAME_ADDRESS
            else:
                whole = IpPrefix.of_address(address)
                yield whole, Destination(_locator(fabric, each, down), fabric.mtu_of(each.link))


def _locator(fabric: Fabric, endpoint: Endpoint, down: frozenset[Link]) -> int:
    """A bond with a dead link is reached by a live NIC's locator, which needs no detour."""
    nics = fabric.hosts[endpoint.host] if endpoint.bond else ()
    live = [each for each in nics if each.link not in down]
    return live[0].locator if 0 < len(live) < len(nics) else endpoint.bond or endpoint.locator
