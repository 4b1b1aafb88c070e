"""The routes beyond the fabric's own addresses: static ones, and those that BGP learns.

The learned ones may be tens of thousands, and change all the time. They are kept in *shards*, and a
shard that has not changed stays the same object, so a new plan costs only what has changed.
"""

import socket
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from treadle_controller.entries import Prefix
from treadle_controller.fabric import Endpoint, Fabric, Link
from treadle_controller.fabric.tenants import digest_of, next_hops
from treadle_controller.fabric.values import Address, Network
from treadle_controller.mechanisms.vrfs.borders import is_last_resort
from treadle_controller.state import Document, State
from treadle_core.wire.locators import EXIT_LOCATORS

BGP_DOCUMENT = "bgp"
"""Its key `routes` lists paths, the better first, as `{"via": [ROUTER, ...], "prefixes": [...]}`.
A path may name `spares`, the routers with the next best one. `lost` lists as `[ROUTER, IP_VERSION]`
the routers that should get no more traffic, while their routes are still being changed.
`retired` lists as `[VIA, SPARES, IP_VERSION]` the exits that packets on their way may still need.
`sessions` has the settings of those that run, which after an `apply` may be the old ones."""
TRACKING_DOCUMENT = "next_hop_tracking"
"""Its key `silent` lists the next hops that do not answer."""

ADDRESS_BITS = {4: 32, 6: 128}

_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_SHARDS_PER_LENGTH = 32
_NO_DOCUMENT: Document = {}


class IpPrefix(NamedTuple):
    """A prefix of IP version 4 or 6. It is much quicker to hash and compare than a `Network`."""

    version: int
    match: Prefix

    @classmethod
    def of(cls, network: Network) -> "IpPrefix":
        """Return the same prefix."""
        return cls(network.version, Prefix(int(network.network_address), network.prefixlen))

    @classmethod
    def of_address(cls, address: Address) -> "IpPrefix":
        """Return the prefix that has only this address."""
        return cls(address.version, Prefix(int(address), address.max_prefixlen))

    @classmethod
    def parse(cls, text: str) -> "IpPrefix":
        """Read `ADDRESS/LENGTH`. Bits beyond the length do not count, as in BGP."""
        address, _, length = text.partition("/")
        version = 6 if ":" in address else 4
        value = int.from_bytes(socket.inet_pton(_FAMILIES[version], address))
        return cls(version, Prefix(value, 0)).cut_to(int(length or ADDRESS_BITS[version]))

    def cut_to(self, length: int) -> "IpPrefix":
        """Return the prefix of its first `length` bits."""
        rest = ADDRESS_BITS[self.version] - length
        return IpPrefix(self.version, Prefix(self.match.value >> rest << rest, length))

    def is_within(self, other: "IpPrefix") -> bool:
        """Tell whether it is `other`, or a part of it."""
        is_comparable = self.version == other.version and self.match.length >= other.match.length
        return is_comparable and self.cut_to(other.match.length) == other

    def __str__(self) -> str:
        packed = self.match.value.to_bytes(ADDRESS_BITS[self.version] // 8)
        return f"{socket.inet_ntop(_FAMILIES[self.version], packed)}/{self.match.length}"


class ShardKey(NamedTuple):
    """A shard's prefixes all have one length, so a switch takes them in one Write."""

    version: int
    length: int
    part: int


def shard_of(prefix: IpPrefix) -> ShardKey:
    """Return the shard that a learned prefix is in."""
    return ShardKey(prefix.version, prefix.match.length, _spread(prefix) % _SHARDS_PER_LENGTH)


class Exit(NamedTuple):
    """The next hops of some routes. With several, a packet goes to whichever is nearest.

    A leaf sends a locator to only one port. So where a leaf has several of the next hops, the
    prefixes are spread over as many exits, and each exit's `turn` says which port it takes.
    """

    locator: int
    next_hops: tuple[Endpoint, ...]
    turn: int
    lost: frozenset[Link] = frozenset()
    """The links of the members that are silent, or whose sessions have ended. They count as down
    for this exit, unless it has no other."""
    spares: tuple[Endpoint, ...] = ()
    """They serve while no next hop does, so that one write moves any number of prefixes."""

    @property
    def members(self) -> tuple[Endpoint, ...]:
        """The next hops, and then the spares."""
        return self.next_hops + self.spares

    def serving(self, down: frozenset[Link]) -> tuple[Endpoint, ...]:
        """Return the members that packets should go to."""
        for out, hops in product((down | self.lost, down), (self.next_hops, self.spares)):
            if live := tuple(each for each in hops if each.link not in out):
                return live
        return self.next_hops


@dataclass(frozen=True, eq=False)
class Shard:
    """Prefixes by the locator of their exit. Of two with the same prefix, the earlier is better."""

    by_locator: tuple[tuple[int, Sequence[IpPrefix]], ...]
    tables: dict[int, Any] = field(default_factory=dict)
    """What `destinations.py` last made of it, by VRF."""


@dataclass(frozen=True, eq=False)
class _Group:
    """One of the document's lists of prefixes, by shard."""

    parts: Mapping[ShardKey, Sequence[IpPrefix]]


@dataclass(frozen=True, eq=False)
class Routes:
    """The exits by their locators, and the prefixes that take them. Longer ones come first."""

    exits: Mapping[int, Exit]
    learned: Mapping[ShardKey, Shard]


def has_routes(fabric: Fabric) -> bool:
    """Tell whether it has static routes, or may learn some."""
    return bool(fabric.spec.routes or fabric.spec.bgp)


@lru_cache(maxsize=2)
def static_routes(fabric: Fabric) -> tuple[Mapping[int, Exit], Shard]:
    """Return the static routes' exits, and their prefixes."""
    by_via: dict[tuple[str, ...], list[IpPrefix]] = defaultdict(list)
    for route in fabric.spec.routes:
        by_via[route.via].append(IpPrefix.of(route.prefix))
    exits: dict[int, Exit] = {}
    owners: dict[int, object] = {}
    found = [(_add_exits(exits, owners, fabric, via), each) for via, each in by_via.items()]
    return exits, _shard(found)


def routes_of(state: State) -> Routes:
    """Return every exit, and the learned routes."""
    routes = _routes(state.fabric, _ByIdentity(state.documents.get(BGP_DOCUMENT, _NO_DOCUMENT)))
    if not (silent := silent_next_hops(state)):
        return routes
    members = {each for way in routes.exits.values() for each in way.members}
    unfit = (e for e in members if e.link in state.down or is_last_resort(state, e.name))
    return _avoiding(routes, silent, frozenset(each.name for each in unfit))


def silent_next_hops(state: State) -> frozenset[str]:
    """Return the names of the next hops that do not answer."""
    return frozenset(state.documents.get(TRACKING_DOCUMENT, _NO_DOCUMENT).get("silent", ()))


def by_leaf(endpoints: tuple[Endpoint, ...]) -> Mapping[str, list[Endpoint]]:
    """Group endpoints by their leaves."""
    found: dict[str, list[Endpoint]] = {}
    for each in endpoints:
        found.setdefault(each.switch, []).append(each)
    return found


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    document: Document

    def __hash__(self) -> int:
        return id(self.document)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.document is self.document


# These hold whatever the latest `Routes` were made of.
_groups: WeakValueDictionary[tuple[str, ...], _Group] = WeakValueDictionary()
_shards: WeakValueDictionary[object, Shard] = WeakValueDictionary()


@lru_cache(maxsize=2)
def _routes(fabric: Fabric, held: _ByIdentity) -> Routes:
    exits = dict(static_routes(fabric)[0])
    owners: dict[int, object] = dict.fromkeys(exits)
    lost = {(router, version) for router, version in held.document.get("lost", ())}
    locators: dict[object, tuple[int, ...]] = {}
    members: dict[ShardKey, list[tuple[tuple[int, ...], _Group]]] = defaultdict(list)

    def locators_of(via: Sequence[str], spares: Sequence[str], version: int) -> tuple[int, ...]:
        if (key := (tuple(via), tuple(spares), version)) not in locators:
            # A change of the fabric may have removed a router that the document still has.
            best, rest = (tuple(n for n in each if n in fabric.routers) for each in (via, spares))
            ended = [fabric.routers[n].link for n in best + rest if (n, version) in lost]
            locators[key] = _add_exits(exits, owners, fabric, best, version, ended, rest)
        return locators[key]

    for path in held.document.get("routes", ()):
        group = _group(tuple(path["prefixes"]))
        for key in group.parts:
            found = locators_of(path["via"], path.get("spares", ()), key.version)
            members[key].append((found, group))
    for retired in held.document.get("retired", ()):
        locators_of(*retired)
    learned = {}
    for key in sorted(members, key=lambda each: (each.version, -each.length)):
        if not (shard := _shards.get(identity := (key, *members[key]))):
            shard = _shards[identity] = _shard((at, each.parts[key]) for at, each in members[key])
        learned[key] = shard
    return Routes(exits, learned)


@lru_cache(maxsize=2)
def _avoiding(routes: Routes, silent: frozenset[str], unfit: frozenset[str]) -> Routes:
    """A silent next hop may still forward, so its traffic moves only to one that can take it."""
    exits = dict(routes.exits)
    for locator, way in routes.exits.items():
        if any(e.name not in silent | unfit and e.link not in way.lost for e in way.members):
            links = {each.link for each in way.members if each.name in silent}
            exits[locator] = way._replace(lost=way.lost | links)
    return Routes(exits, routes.learned)


def _group(texts: tuple[str, ...]) -> _Group:
    if not (group := _groups.get(texts)):
        parts = defaultdict(list)
        for prefix in map(_parsed, texts):
            parts[shard_of(prefix)].append(prefix)
        group = _groups[texts] = _Group(parts)
    return group


def _shard(paths: Iterable[tuple[Sequence[int], Sequence[IpPrefix]]]) -> Shard:
    """Spread each path's prefixes over its locators."""
    found = []
    for locators, prefixes in paths:
        for turn, locator in enumerate(locators):
            turns = len(locators)
            own = (p for p in prefixes if _spread(p) // _SHARDS_PER_LENGTH % turns == turn)
            found.append((locator, prefixes if turns == 1 else list(own)))
    return Shard(tuple(found))


def _add_exits(
    exits: dict[int, Exit],
    owners: dict[int, object],
    fabric: Fabric,
    via: tuple[str, ...],
    version: int = 0,
    lost: Iterable[Link] = (),
    spares: tuple[str, ...] = (),
) -> tuple[int, ...]:
    """Add the exits of these next hops, and return their locators.

    One IP version's session may end alone, so learned routes have exits for each `version`.
    """
    hops, others = (tuple(sorted(set(next_hops(fabric, names)))) for names in (via, spares))
    found = []
    for turn in range(max(map(len, by_leaf(hops).values()), default=0)):
        identity = *(each.name for each in hops), turn, *(version,) * bool(version), *spares
        if len(hops + others) == 1:
            locator = hops[0].locator
            exits[locator] = Exit(locator, hops, turn)
        else:
            locator = _exit_locator(identity, owners)
            exits[locator] = Exit(locator, hops, turn, frozenset(lost), others)
        found.append(locator)
    return tuple(found)


def _exit_locator(identity: tuple[object, ...], owners: dict[int, object]) -> int:
    """Derive it from the next hops' names, so that it stays the same as other exits come and go."""
    index = digest_of(identity) % len(EXIT_LOCATORS)
    while owners.setdefault(EXIT_LOCATORS[index], identity) != identity:
        index = (index + 1) % len(EXIT_LOCATORS)
    return EXIT_LOCATORS[index]


def _spread(prefix: IpPrefix) -> int:
    return zlib.crc32(prefix.match.value.to_bytes(16))


_parsed = lru_cache(maxsize=1 << 17)(IpPrefix.parse)
