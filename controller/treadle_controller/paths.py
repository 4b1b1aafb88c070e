"""Shortest paths to the leaves, computed on classes of twin switches.

Twins have the same neighbours at the same rates, and so the same paths. A healthy leaf-spine
fabric of any size has two classes, and a dead link adds two more. That is why the controller can
work out its answer to every possible link failure beforehand.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from treadle_controller.fabric import Fabric, Link, Switch

Peers = frozenset[tuple[str, int]]
"""A switch's neighbours over live links, each with the total rate to it."""


@dataclass(eq=False)
class Twins:
    """A class of twins. If one is cabled to a switch, all are, and to all of its twins too."""

    members: list[Switch]
    rates_bps: dict["Twins", int] = field(default_factory=dict)
    """From one member to one member of each neighbouring class that is not drained."""


@dataclass(frozen=True, slots=True)
class Way:
    """How a class of switches reaches any one leaf of a class of leaves."""

    hops: int
    shares: tuple[tuple[Twins, float], ...]
    """The next classes, each member's weight with it. Nothing at one hop: that is the leaf."""
    capacity_bps: float
    choices: int
    """How many different switches can be next."""


@dataclass(frozen=True)
class Paths:
    """The classes, and `ways[destination][source]` wherever there is a way."""

    classes: list[Twins]
    class_of: Mapping[str, Twins]
    ways: Mapping[Twins, Mapping[Twins, Way]]


def find_paths(fabric: Fabric, down: frozenset[Link], drained: frozenset[str]) -> Paths:
    """Return the paths that avoid the dead links, and enter no drained switch."""
    peers = dict(_healthy_peers(fabric))
    touched = {end.node for link in down for end in (link.a, link.b) if end.node in peers}
    for name in touched:
        peers[name] = _peers(fabric.switches[name], down)

    found: dict[tuple[Peers, bool, bool], Twins] = {}
    class_of = {}
    for name, switch in fabric.switches.items():
        key = peers[name], switch.tier == 1, name in drained
        if key not in found:
            found[key] = Twins([])
        class_of[name] = found[key]
        found[key].members.append(switch)
    senders: dict[Twins, list[Twins]] = {twins: [] for twins in found.values()}
    for (neighbours, _, _), twins in found.items():
        twins.rates_bps = {
            class_of[name]: rate_bps for name, rate_bps in sorted(neighbours) if name not in drained
        }
        for peer in twins.rates_bps:
            senders[peer].append(twins)
    leaves = [twins for twins in senders if twins.members[0].tier == 1]
    return Paths(list(senders), class_of, {leaf: _ways_to(leaf, senders) for leaf in leaves})


def _ways_to(target: Twins, senders: Mapping[Twins, list[Twins]]) -> dict[Twins, Way]:
    """Search outwards from one leaf of `target`. Its twins are found like any other switch."""
    level = {each: Way(1, (), each.rates_bps[target], 1) for each in senders[target]}
    ways = dict(level)
    while level:
        nexts: dict[Twins, list[Twins]] = {}
        for nearer in level:
            for source in senders[nearer]:
                if source not in ways:
                    nexts.setdefault(source, []).append(nearer)
        level = {source: _way(source, nearer, ways) for source, nearer in nexts.items()}
        ways |= level
    return ways


def _way(source: Twins, nearer: list[Twins], ways: Mapping[Twins, Way]) -> Way:
    """Weigh each next switch by its link or by what lies beyond it, whichever is the poorer."""
    options = [(each, source.rates_bps[each], ways[each].capacity_bps) for each in nearer]
    best_rate = max(rate for _, rate, _ in options)
    best_beyond = max(beyond for _, _, beyond in options)
    return Way(
        ways[nearer[0]].hops + 1,
        tuple(
            (each, min(rate / best_rate, beyond / best_beyond)) for each, rate, beyond in options
        ),
        sum(len(each.members) * min(rate, beyond) for each, rate, beyond in options),
        sum(len(each.members) for each in nearer),
    )


@lru_cache(maxsize=2)
def _healthy_peers(fabric: Fabric) -> Mapping[str, Peers]:
    shared: dict[Peers, Peers] = {}  # one object for equal sets makes comparing them instant
    found = ((name, _peers(switch, ())) for name, switch in fabric.switches.items())
    return {name: shared.setdefault(peers, peers) for name, peers in found}


def _peers(switch: Switch, down: Container[Link]) -> Peers:
    rates: dict[str, int] = {}
    for _, link, (peer, _), _ in switch.fabric_ports:
        if link not in down:
            rates[peer] = rates.get(peer, 0) + link.rate_bps
    return frozenset(rates.items())
