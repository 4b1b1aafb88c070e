"""Turns the shortest paths of a class of equivalent switches into one switch's ECMP groups.

The controller does this for every possible link failure, and most failures leave most switches
with inputs that they have had before. So the inputs are small hashable values, and cached.
"""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from treadle_controller.fabric import Fabric, Switch
from treadle_controller.mechanisms.routing.ecmp import UNREACHABLE, EcmpGroup, NextHop, ecmp_group
from treadle_controller.mechanisms.routing.shortest_paths import (
    Destinations,
    Path,
    Paths,
    SwitchClass,
    SwitchSet,
    bits_of,
    members_by_pod,
    split,
)

GroupTo = tuple[EcmpGroup, list[Switch]]
"""An ECMP group, and one pod's destination leaves that are routed through it."""
_Through = tuple[tuple[SwitchSet, float], ...] | None


@dataclass(frozen=True, eq=False)
class LivePorts:
    """A switch's usable ports, as next hops weighted by rate, each with its neighbour."""

    fabric: Fabric
    hops: list[tuple[NextHop, SwitchSet]]
    wan_ports: frozenset[int]

    def detours(self, neighbours: SwitchSet) -> list[NextHop]:
        """Return the ports to these. Another site is a last resort."""
        found = [hop for hop, peer in self.hops if peer & neighbours]
        return [hop for hop in found if hop.port not in self.wan_ports] or found


class NextSwitches(NamedTuple):
    """The neighbours through which a switch reaches some destinations."""

    destinations: Destinations
    through: _Through
    """Sets of neighbours, each with the factor from a link's rate to its weight. Empty if the
    destinations are themselves neighbours, and None if there is no path."""
    detours: SwitchSet = 0
    """The neighbours that have a path which avoids this switch (loop-free alternates)."""


@lru_cache(maxsize=1 << 13)
def live_ports(
    fabric: Fabric, switch: Switch, dead: frozenset[int], drained: frozenset[str]
) -> LivePorts:
    """Return a switch's ports to other switches, except dead ports and drained neighbours."""
    bits = bits_of(fabric)
    hops = [
        (NextHop(number, fabric.switches[peer].id, link.rate_bps), bits[peer])
        for number, link, (peer, _), _ in switch.fabric_ports
        if number not in dead and peer not in drained
    ]
    return LivePorts(fabric, hops, frozenset(port.number for port in switch.wan_ports))


class NextSwitchFinder:
    """Reads the result of a search for the paths to `destinations`."""

    def __init__(self, paths: Paths, destinations: Destinations) -> None:
        self._paths, self._destinations = paths, destinations
        self._loop_free: dict[tuple[SwitchClass, int], Destinations] = {}

    def of(self, source: SwitchClass, but: Destinations = 0) -> tuple[NextSwitches, ...]:
        """Return the neighbours that a member of `source` uses. Ignore any path to `but`.

        The result names no class, and is in a fixed order. So it is equal before and after a
        failure that does not concern `source`.
        """
        paths = self._paths.get(source, {})
        detours = self._detours(source, paths)
        found: dict[tuple[_Through, SwitchSet], Destinations] = {}
        for path, destinations in paths.items():
            rates_bps = source.rates_bps
            through = tuple(sorted([(c.bits, weight / rates_bps[c]) for c, weight in path.weights]))
            for others, among in detours[path.hops] if path.choices == 1 else [(0, destinations)]:
                if served := among & destinations & ~but:
                    found[through, others] = found.get((through, others), 0) | served
        if unreachable := self._destinations ^ sum(paths.values()):
            found[None, 0] = unreachable
        return tuple(sorted([NextSwitches(served, *way) for way, served in found.items()]))

    def _detours(
        self, source: SwitchClass, paths: Mapping[Path, Destinations]
    ) -> dict[int, list[tuple[SwitchSet, Destinations]]]:
        """By distance, divide the destinations with one next switch by their alternates."""
        by_hops: dict[int, Destinations] = {}
        for path, destinations in paths.items():
            if path.choices == 1:
                by_hops[path.hops] = by_hops.get(path.hops, 0) | destinations
        found = {}
        for hops, whole in by_hops.items():
            offers = ((each.bits, self._not_back(each, hops)) for each in source.rates_bps)
            found[hops] = [(sum(others), part) for others, part in split(whole, offers)]
        return found

    def _not_back(self, neighbour: SwitchClass, hops: int) -> Destinations:
        """Return what a neighbour reaches without going back to a switch that needs `hops`."""
        if (neighbour, hops) not in self._loop_free:
            paths = self._paths.get(neighbour, {}).items()
            self._loop_free[neighbour, hops] = sum(
                [each for path, each in paths if path.hops <= hops or path.choices > 1]
            )
        return self._loop_free[neighbour, hops]


def groups_to_leaves(ports: LivePorts, nexts: NextSwitches) -> list[GroupTo]:
    """Return the groups that lead to each of the destinations, which are leaves."""
    pods = members_by_pod(ports.fabric, nexts.destinations)
    if nexts.through is None:
        return [(UNREACHABLE, [leaf]) for leaves in pods for leaf in leaves]
    if nexts.through:
        group = group_through(ports, nexts.through, nexts.detours)
        return [(group, leaves) for leaves in pods]
    direct: dict[int, tuple[NextHop, ...]] = {}
    for hop, peer in ports.hops:
        if peer & nexts.destinations:
            direct[hop.node] = (*direct.get(hop.node, ()), hop)
    detours = ports.detours(nexts.detours)
    return [(_group(direct[leaf.id], detours), [leaf]) for leaves in pods for leaf in leaves]


@lru_cache(maxsize=1 << 13)
def group_through(ports: LivePorts, through: _Through, detours: SwitchSet) -> EcmpGroup:
    """Return the group of all ports to the next switches."""
    if not through:
        return UNREACHABLE
    hops = sorted(
        NextHop(hop.port, hop.node, hop.weight * scale)
        for switches, scale in through
        for hop, peer in ports.hops
        if peer & switches
    )
    return _group(tuple(hops), ports.detours(detours))


def _group(hops: tuple[NextHop, ...], detours: list[NextHop]) -> EcmpGroup:
    """Make a group. A single port gets the next detour in port order as backup, to spread load."""
    if len(hops) == 1:
        start = bisect(detours, hops[0])
        for step in range(len(detours)):
            if (detour := detours[(start + step) % len(detours)]).node != hops[0].node:
                return ecmp_group(hops, detour.port)
    return ecmp_group(hops, 0)
