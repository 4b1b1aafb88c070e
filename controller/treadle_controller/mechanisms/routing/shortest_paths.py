"""Shortest paths on any graph, computed between equivalence classes of switches.

Switches that have the same neighbours at the same rates have the same paths, and form one class.
A healthy leaf-spine fabric of any size has two classes, and a dead link adds two more. That is why
the controller can plan for every possible link failure beforehand.

One search serves all destinations. It carries them as sets, and splits a set only where their
paths differ. A spine of a fat-tree then has two paths to work out, however many pods there are.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import compress
from operator import or_
from typing import NamedTuple, TypeVar

from treadle_controller.fabric import Fabric, Link, Switch

Peers = frozenset[tuple[str, int]]
"""A switch's neighbours over live links, each with the total rate to it."""

SwitchSet = int
"""Bit n stands for the fabric's nth switch. Unlike a class, it means the same after a failure."""

Destinations = int
"""A bit for each destination of a search."""

_Label = TypeVar("_Label")
_UNLIMITED_BPS = 1e30


@dataclass(eq=False)
class SwitchClass:
    """Equivalent switches. Between two classes, either every pair is cabled or none is."""

    members: list[Switch]
    rates_bps: dict["SwitchClass", int] = field(default_factory=dict)
    """From one member to one member of each neighbouring class that is not drained."""
    senders: list["SwitchClass"] = field(default_factory=list)
    """The classes that may send to this one."""
    bits: SwitchSet = 0


class Path(NamedTuple):
    """The shortest paths from any member of a class to a destination."""

    hops: int
    weights: tuple[tuple[SwitchClass, float], ...]
    """The next classes, with each member's weight. Empty if the next switch is the destination."""
    capacity_bps: float
    choices: int
    """How many different switches can be next."""


Paths = dict[SwitchClass, dict[Path, Destinations]]
"""Each class's paths, and the destinations of each."""


def classes_of(
    fabric: Fabric, down: frozenset[Link], drained: frozenset[str], groups: Iterable[frozenset[str]]
) -> dict[str, SwitchClass]:
    """Return each switch's class. A class is wholly inside each of `groups`, or outside it."""
    dead, healthy_peers = dead_ports(down), _healthy_peers(fabric)
    groups_of: dict[str, list[frozenset[str]]] = {}
    for group in (drained, *groups):
        for name in group:
            groups_of.setdefault(name, []).append(group)
    special = groups_of.keys() | dead.keys()
    found: dict[tuple[Peers, bool, Hashable], SwitchClass] = {}
    class_of = {}
    for (name, switch), bit in zip(fabric.switches.items(), bits_of(fabric).values(), strict=True):
        key: tuple[Peers, bool, Hashable] = healthy_peers[name], switch.has_hosts, ()
        if name in special:
            peers = _peers(switch, dead.get(name, frozenset()))
            key = peers, key[1], tuple(groups_of.get(name, ()))
        alike = class_of[name] = found.get(key) or found.setdefault(key, SwitchClass([]))
        alike.members.append(switch)
        alike.bits |= bit
    for (peers, _, _), alike in found.items():
        alike.rates_bps = {class_of[n]: bps for n, bps in _in_order(peers) if n not in drained}
        for neighbour in alike.rates_bps:
            neighbour.senders.append(alike)
    return class_of


def paths_to_members(targets: Iterable[SwitchClass]) -> Paths:
    """Return the paths to each member of `targets`, from its class's other members too.

    The destinations are `SwitchSet`s.
    """
    direct: Paths = {}
    for target in targets:
        for source in target.senders:
            path, own = Path(1, (), source.rates_bps[target], 1), direct.setdefault(source, {})
            own[path] = own.get(path, 0) | target.bits
    return _search(direct, hops=1)


def paths_to_nearest(groups: Iterable[Iterable[SwitchClass]]) -> Paths:
    """Return the paths to whichever switch of each group is nearest. Bit n is the nth group."""
    arrived, within = Path(0, (), _UNLIMITED_BPS, 0), Paths()
    for index, group in enumerate(groups):
        for each in group:
            own = within.setdefault(each, {arrived: 0})
            own[arrived] |= 1 << index
    return _search(within, hops=0)


def split(
    whole: Destinations, subsets: Iterable[tuple[_Label, Destinations]]
) -> list[tuple[tuple[_Label, ...], Destinations]]:
    """Split `whole` into the parts that lie in the same `subsets`. Give each those sets' labels."""
    parts: list[tuple[tuple[_Label, ...], Destinations]] = [((), whole)] if whole else []
    for label, subset in subsets:
        for index, (labels, part) in enumerate(parts[:]):
            if inside := part & subset:
                parts[index] = (*labels, label), inside
                if inside != part:
                    parts.append((labels, part ^ inside))
    return parts


@lru_cache(maxsize=2)
def dead_ports(down: frozenset[Link]) -> Mapping[str, frozenset[int]]:
    """Return the ports of the dead links, by node."""
    found: dict[str, frozenset[int]] = {}
    for link in down:
        for node, port in (link.a, link.b):
            found[node] = found.get(node, frozenset()) | {port}
    return found


@lru_cache(maxsize=2)
def bits_of(fabric: Fabric) -> Mapping[str, SwitchSet]:
    """Return each switch as a set of one."""
    return {name: 1 << index for index, name in enumerate(fabric.switches)}


@lru_cache(maxsize=1 << 12)
def members_by_pod(fabric: Fabric, bits: SwitchSet) -> list[list[Switch]]:
    """Return the switches of a set, in a list for each pod."""
    pods: dict[int | None, list[Switch]] = {}
    for switch in compress(fabric.switches.values(), map("1".__eq__, reversed(f"{bits:b}"))):
        pods.setdefault(switch.pod, []).append(switch)
    return list(pods.values())


class _Offer(NamedTuple):
    """A neighbouring class that is a hop nearer, and the capacity from each member onwards."""

    nearer: SwitchClass
    beyond_bps: float


def _search(level: Paths, hops: int) -> Paths:
    """Search breadth first, outwards from the classes whose paths of `hops` are known."""
    paths: Paths = {}
    reached: dict[SwitchClass, Destinations] = {}
    while level:
        for nearer, found in level.items():
            paths.setdefault(nearer, {}).update(found)
            reached[nearer] = reached.get(nearer, 0) | sum(found.values())
        offers: dict[SwitchClass, list[tuple[_Offer, Destinations]]] = {}
        for nearer, found in level.items():
            by_capacity: dict[float, Destinations] = {}
            for path, destinations in found.items():
                by_capacity[path.capacity_bps] = (
                    by_capacity.get(path.capacity_bps, 0) | destinations
                )
            for beyond_bps, destinations in by_capacity.items():
                offer = _Offer(nearer, beyond_bps)
                for source in nearer.senders:
                    if new := destinations ^ (destinations & reached.get(source, 0)):
                        offers.setdefault(source, []).append((offer, new))
        hops += 1
        level = {source: _paths_through(source, own, hops) for source, own in offers.items()}
    return paths


def _paths_through(
    source: SwitchClass, offers: list[tuple[_Offer, Destinations]], hops: int
) -> dict[Path, Destinations]:
    found: dict[Path, Destinations] = {}
    for taken, destinations in split(reduce(or_, (each for _, each in offers)), offers):
        path = _path(source, taken, hops)
        found[path] = found.get(path, 0) | destinations
    return found


def _path(source: SwitchClass, offers: tuple[_Offer, ...], hops: int) -> Path:
    """Weigh each next switch by its link or by the capacity beyond it, whichever is less."""
    if len(offers) == 1:
        [(each, beyond)] = offers
        choices = len(each.members)
        return Path(hops, ((each, 1.0),), choices * min(source.rates_bps[each], beyond), choices)
    rates = [source.rates_bps[each.nearer] for each in offers]
    best_rate, best_beyond = max(rates), max([each.beyond_bps for each in offers])
    weights, capacity_bps, choices = [], 0.0, 0
    for (each, beyond), rate in zip(offers, rates, strict=True):
        weights.append((each, min(rate / best_rate, beyond / best_beyond)))
        capacity_bps += len(each.members) * min(rate, beyond)
        choices += len(each.members)
    return Path(hops, tuple(weights), capacity_bps, choices)


@lru_cache(maxsize=2)
def _healthy_peers(fabric: Fabric) -> Mapping[str, Peers]:
    shared: dict[Peers, Peers] = {}  # one object for equal sets makes comparing them instant
    found = ((name, _peers(switch, frozenset())) for name, switch in fabric.switches.items())
    return {name: shared.setdefault(peers, peers) for name, peers in found}


@lru_cache(maxsize=1 << 13)
def _peers(switch: Switch, dead: frozenset[int]) -> Peers:
    rates: dict[str, int] = {}
    for number, link, (peer, _), _ in switch.fabric_ports:
        if number not in dead:
            rates[peer] = rates.get(peer, 0) + link.rate_bps
    return frozenset(rates.items())


@lru_cache(maxsize=1 << 13)
def _in_order(peers: Peers) -> list[tuple[str, int]]:
    return sorted(peers)
