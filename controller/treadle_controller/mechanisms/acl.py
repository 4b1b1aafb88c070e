"""Access control lists (ACLs): the fabric file's rules, as each port needs them.

See `p4src/v1model/acl.p4`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, collapse_addresses, ip_address, summarize_address_range
from itertools import islice, product
from typing import NamedTuple

from treadle_controller.entries import Masked
from treadle_controller.fabric import End, Endpoint, Fabric
from treadle_controller.fabric.bgp import BGP_PORT, FIRST_CLIENT_PORT
from treadle_controller.fabric.site import PROTOCOLS, AclRule, PortRange
from treadle_controller.fabric.site_checks import is_prefix
from treadle_controller.fabric.tenants import Vrf, digest_of, tenancy_of
from treadle_controller.fabric.values import Address, Network, parse_prefix
from treadle_controller.mechanisms.vrfs.routes import BGP_DOCUMENT
from treadle_controller.state import Listener, Mechanism, Planned, State, ignores_jobs
from treadle_core.errors import TreadleError
from treadle_core.wire.ipv6 import EXTENSION_HEADERS
from treadle_core.wire.locators import ACL_COUNTERS

MAX_ROWS = 4096

_Match = dict[str, Masked]


class AclRow(NamedTuple):
    """One ternary row, for IP version 4 or 6. Its action is permit, deny or redirect."""

    version: int
    match: tuple[tuple[str, Masked], ...]
    action: str
    params: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class AccessList:
    """Intent: rows, of which the first that matches applies. Ports with the same rows share one."""

    rows: tuple[AclRow, ...]

    @cached_property
    def id(self) -> int:
        """A digest of its rows, so no plan ever changes a list that is in use."""
        return digest_of(self.rows)


class Acls(Mechanism):
    """Gives each leaf the lists of its hosts and routers."""

    name = "acls"

    @ignores_jobs
    def plan(self, state: State) -> Planned:
        by_leaf: dict[str, dict[int, AccessList]] = {}
        for end, rules in lists_by_port(state.fabric, state.listener, bridged(state)).items():
            by_leaf.setdefault(end.node, {})[rules.id] = rules
        return [(leaf, lists.values()) for leaf, lists in by_leaf.items()]


Bridged = tuple[tuple[str, str, str], ...]
"""BGP sessions, each as a router's name, the border's address and the router's."""


def bridged(state: State) -> Bridged:
    """Return the running sessions that cross a border. Some may be of an earlier fabric."""
    sessions = state.documents.get(BGP_DOCUMENT, {}).get("sessions", ())
    return tuple((s["router"], s["local"], s["peer"]) for s in sessions if not s["is_multihop"])


@lru_cache(maxsize=2)
def lists_by_port(
    fabric: Fabric, listener: Listener | None, running: Bridged
) -> Mapping[End, AccessList]:
    """Return each port's list: the file's rules, after any rows that carry a BGP session.

    A border bridges a session between the router's port and its own cable to the controller. That
    cable's port then has a list too, which denies all else.
    """
    found = {fabric.attached[name].link.b: rules for name, rules in lists_of(fabric).items()}
    if not ((fabric.spec.bgp or running) and listener and listener.port):
        return found
    unused = min(set(range(ACL_COUNTERS)).difference(counters_of(fabric).values()))
    denial = AccessList(tuple(AclRow(v, (), "deny", (("counter_index", unused),)) for v in (4, 6)))
    denial = denial if fabric.has_ipv6 else AccessList(denial.rows[:1])
    for router, own, theirs in dict.fromkeys(_sessions(fabric, running)):
        cable = End(router.switch, listener.port)
        inward = _session_row(theirs, own, "source", listener.port, listener.mac)
        outward = _session_row(own, theirs, "destination", router.port, router.mac)
        rows = found[router.link.b].rows if router.link.b in found else ()
        found[router.link.b] = AccessList((inward, *rows))
        found[cable] = AccessList((outward, *found.get(cable, denial).rows))
    return found


def _sessions(fabric: Fabric, running: Bridged) -> Iterator[tuple[Endpoint, Address, Address]]:
    for name, neighbour in fabric.spec.bgp.neighbours.items() if fabric.spec.bgp else ():
        for theirs in () if neighbour.multihop else fabric.routers[name].addresses:
            if own := neighbour.addresses.get(theirs.version):
                yield fabric.routers[name], own, theirs
    for name, local, peer in running:
        if name in fabric.routers and (fabric.has_ipv6 or ":" not in local):
            yield fabric.routers[name], ip_address(local), ip_address(peer)


def _session_row(source: Address, destination: Address, router: str, port: int, mac: int) -> AclRow:
    """`router` is the end with BGP's port. The other end's is one that no server listens on."""
    whole, other = 2**source.max_prefixlen - 1, "destination" if router == "source" else "source"
    match = {
        "source": Masked(int(source), whole),
        "destination": Masked(int(destination), whole),
        "protocol": Masked(PROTOCOLS["tcp"], 0xFF),
        "has_ports": Masked(1, 1),
        f"{router}_port": Masked(BGP_PORT, 0xFFFF),
        f"{other}_port": Masked(FIRST_CLIENT_PORT, FIRST_CLIENT_PORT),
    }
    params = ("mac", mac), ("port", port)
    return AclRow(source.version, tuple(sorted(match.items())), "redirect", params)


@lru_cache(maxsize=2)
def lists_of(fabric: Fabric) -> Mapping[str, AccessList]:
    """Return the list of each NIC and router that any rule applies to."""
    if not fabric.spec.acl:
        return {}
    shared: dict[tuple[Vrf, tuple[bool, ...]], AccessList] = {}
    found = {}
    for name, vrf in tenancy_of(fabric).vrf_of.items():
        named = tuple(_names(rule.source, fabric.attached[name]) for rule in fabric.spec.acl)
        if (vrf, named) not in shared:
            shared[vrf, named] = _list(fabric, vrf, named)
        if shared[vrf, named].rows:
            found[name] = shared[vrf, named]
    return found


@lru_cache(maxsize=2)
def counters_of(fabric: Fabric) -> Mapping[str, int]:
    """Return each rule's cell of the counter. It follows from the name, not from the position."""
    names: dict[int, str] = {}
    for rule in fabric.spec.acl:
        index = digest_of((rule.name,)) % ACL_COUNTERS
        while names.setdefault(index, rule.name) != rule.name:
            index = (index + 1) % ACL_COUNTERS
    return {name: index for index, name in names.items()}


def _names(ends: tuple[str, ...], endpoint: Endpoint) -> bool:
    """A tenant stands for its hosts, and not its routers."""
    return endpoint.host in ends or (endpoint.tenant in ends and not endpoint.is_router)


def _list(fabric: Fabric, vrf: Vrf, named: tuple[bool, ...]) -> AccessList:
    """`named` says, for each rule, whether its `source` has the sender by name."""
    rows: list[AclRow] = []
    versions = (4, 6) if fabric.has_ipv6 else (4,)
    for (index, rule), is_named in zip(enumerate(fabric.spec.acl), named, strict=True):
        params = (("counter_index", counters_of(fabric)[rule.name]),)
        for version in versions:
            matches = _matches(fabric, vrf, rule, version, is_named)
            for match in islice(matches, MAX_ROWS + 1):
                rows.append(AclRow(version, tuple(sorted(match.items())), rule.action, params))
        if len(rows) > MAX_ROWS:
            raise TreadleError(
                f"acl[{index}]: by {rule.name} the rules need more than {MAX_ROWS:,} entries in a "
                "switch: use prefixes in place of many hosts"
            )
    return AccessList(tuple(rows))


def _matches(
    fabric: Fabric, vrf: Vrf, rule: AclRule, version: int, is_named: bool
) -> Iterator[_Match]:
    sources = (
        [{}] if is_named or not rule.source else _masked("source", _given(rule.source), version)
    )
    if not sources:
        return
    destinations: list[_Match] = [{}]
    if rule.destination:
        tenancy = tenancy_of(fabric)
        targets = [each for each in tenancy.reachable_from(vrf) if _names(rule.destination, each)]
        networks = [network for each in targets for network in tenancy.networks_of(each)]
        destinations = _masked("destination", networks + _given(rule.destination), version)
    for source, destination, transport in product(
        sources, destinations, _transports(rule, version)
    ):
        yield source | destination | transport


def _given(ends: tuple[str, ...]) -> list[Network]:
    return [parse_prefix(end) for end in ends if is_prefix(end)]


def _masked(key: str, networks: list[Network], version: int) -> list[_Match]:
    fewest = collapse_addresses(each for each in networks if each.version == version)  # type: ignore[type-var]
    return [
        {key: Masked(int(each.network_address), int(each.netmask))} if each.prefixlen else {}
        for each in fewest
    ]


def _transports(rule: AclRule, version: int) -> Iterator[_Match]:
    """Yield matches on the protocol and the ports, which no fragment or header can slip past."""
    if rule.protocol_number is None:
        yield {}
        return
    protocol = {"protocol": Masked(rule.protocol_number, 0xFF)}
    if rule.source_port or rule.destination_port:
        sources = _blocks("source_port", rule.source_port)
        for source, destination in product(
            sources, _blocks("destination_port", rule.destination_port)
        ):
            yield protocol | {"has_ports": Masked(1, 1)} | source | destination
        if rule.action == "permit":  # later fragments, which are of no use without the first
            yield protocol | {"has_ports": Masked(0, 1)}
    else:
        yield protocol
    if version == 6 and rule.action == "deny":  # the switch cannot see what follows these
        yield from ({"protocol": Masked(each, 0xFF)} for each in EXTENSION_HEADERS)


def _blocks(key: str, ranges: tuple[PortRange, ...]) -> list[_Match]:
    """Cut ranges of ports into aligned blocks, as one would a range of addresses."""
    blocks = (summarize_address_range(*map(IPv4Address, each)) for each in ranges)
    return [
        {key: Masked(int(block.network_address), mask)}
        if (mask := int(block.netmask) & 0xFFFF)
        else {}
        for block in collapse_addresses(block for each in blocks for block in each)
    ] or [{}]
