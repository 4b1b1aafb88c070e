"""Unicast routes. See `p4src/v1model/routing.p4`."""

from bisect import bisect
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache

from treadle_controller.entries import Entry, Prefix, entry
from treadle_controller.fabric import Endpoint, Fabric, Link, Switch
from treadle_controller.next_hops import NextHop, NextHops, next_hops, route
from treadle_controller.paths import Paths, Twins, Way, find_paths
from treadle_controller.prefixes import EVERYTHING, prefixes_of
from treadle_controller.state import Mechanism, Planned, State

_UNREACHABLE = NextHops(0, ())


class HostRoutes(Mechanism):
    """Gives each leaf a route to each of its hosts."""

    name = "hosts"

    def plan(self, state: State) -> Planned:
        return _host_routes(state.fabric)


class Routing(Mechanism):
    """Gives each switch weighted shortest paths to the leaves, and a backup for each port."""

    name = "routing"

    def plan(self, state: State) -> Planned:
        return routes(*state.topology).items()


@lru_cache(maxsize=2)
def _host_routes(fabric: Fabric) -> Planned:
    def to_host(host: Endpoint) -> Entry:
        match = {"destination": Prefix(int(host.ip), 32)}
        return entry("routes", match, "to_host", port=host.port, mac=host.mac)

    return [
        (leaf.name, tuple(to_host(port.endpoint) for port in leaf.ports if port.endpoint))
        for leaf in fabric.leaves
    ]


@lru_cache(maxsize=4)
def routes(
    fabric: Fabric, down: frozenset[Link], drained: frozenset[str]
) -> Mapping[str, tuple[Entry, ...]]:
    """Return every switch's routes. Twins that are cabled alike share one tuple."""
    paths = find_paths(fabric, down, drained)
    wiring = _wiring(fabric)
    damaged = {end.node for link in down for end in (link.a, link.b)}
    shared: dict[Hashable, tuple[Entry, ...]] = {}
    found = {}
    for name, switch in fabric.switches.items():
        kind = name if name in damaged else (paths.class_of[name], wiring[name])
        if kind not in shared:
            shared[kind] = _Router(fabric, paths, switch, down, drained).entries()
        found[name] = shared[kind]
    return found


@lru_cache(maxsize=2)
def _wiring(fabric: Fabric) -> Mapping[str, int]:
    """Number the switches so that two are alike only if their routes may be."""
    of_leaf = prefixes_of(fabric).of_leaf
    kinds: dict[Hashable, int] = {}
    found = {}
    for name, switch in fabric.switches.items():
        ports = tuple((p.number, p.peer.node, p.link.rate_bps) for p in switch.fabric_ports)
        # A twin's route to this leaf's /24 does no harm here. One to a /32 would clash.
        clashes = any(prefix.length == 32 for prefix in of_leaf.get(name, ()))
        found[name] = kinds.setdefault(name if clashes else (ports, switch.tier), len(kinds))
    return found


@lru_cache(maxsize=1 << 13)
def _cables(fabric: Fabric, switch: Switch) -> list[tuple[NextHop, str, Link]]:
    """Return each port to a switch as a next hop that weighs its rate, with its peer and link."""
    return [
        (NextHop(number, fabric.switches[peer].id, link.rate_bps), peer, link)
        for number, link, (peer, _), _ in switch.fabric_ports
    ]


class _Router:
    """Works out one switch's routes."""

    def __init__(
        self,
        fabric: Fabric,
        paths: Paths,
        switch: Switch,
        down: frozenset[Link],
        drained: frozenset[str],
    ) -> None:
        self._fabric, self._paths, self._switch = fabric, paths, switch
        self._twins = paths.class_of[switch.name]
        self._exits = [
            (hop, paths.class_of[peer])
            for hop, peer, link in _cables(fabric, switch)
            if peer not in drained and link not in down
        ]
        self._groups: dict[Hashable, NextHops] = {}

    def entries(self) -> tuple[Entry, ...]:
        table = dict(self._table())
        groups = {group.id: group.buckets for group in table.values()}
        buckets = [bucket for group in groups.values() for bucket in group]
        return (*buckets, *(route(to, group.id, len(group.buckets)) for to, group in table.items()))

    def _table(self) -> Iterator[tuple[Prefix, NextHops]]:
        """Yield the routes, leaving out each that a shorter prefix already gives."""
        prefixes = prefixes_of(self._fabric)
        by_pod: dict[int | None, list[tuple[NextHops, list[Switch]]]] = {}
        for group, leaves in self._destinations():
            by_pod.setdefault(leaves[0].pod, []).append((group, leaves))

        # A default route must lead up, to where an unknown address is dropped, or it could loop.
        outer = _UNREACHABLE
        if self._switch.uplinks and not self._fabric.irregularity:
            far = [pod for pod in by_pod if self._switch.tier == 1 or pod != self._switch.pod]
            outer = _commonest([each for pod in far for each in by_pod[pod]])
            if outer.buckets:
                yield EVERYTHING, outer
        for pod, destinations in by_pod.items():
            inner = outer
            if pod in prefixes.of_pod and pod != self._switch.pod:
                inner = _commonest(destinations)
                if inner.id != outer.id:
                    yield prefixes.of_pod[pod], inner
            for group, leaves in destinations:
                for leaf in leaves if group.id != inner.id else ():
                    for prefix in prefixes.of_leaf[leaf.name]:
                        if leaf is not self._switch or prefix.length < 32:
                            yield prefix, group

    def _destinations(self) -> Iterator[tuple[NextHops, list[Switch]]]:
        """Yield each group with leaves, all of one pod, that it leads to."""
        for target, ways in self._paths.ways.items():
            way = ways.get(self._twins)
            if way is None:
                yield from ((_UNREACHABLE, [leaf]) for leaf in target.members)
            elif way.hops == 1:
                yield from self._neighbours(target, ways, way)
            elif target.members != [self._switch]:
                yield self._group_for(ways, way), target.members

    def _neighbours(
        self, target: Twins, ways: Mapping[Twins, Way], way: Way
    ) -> Iterator[tuple[NextHops, list[Switch]]]:
        hops: dict[int, tuple[NextHop, ...]] = {}
        for hop, twins in self._exits:
            if twins is target:
                hops[hop.node] = (*hops.get(hop.node, ()), hop)
        detours = self._detours(ways, way)
        for leaf in target.members:
            yield _group(hops[leaf.id], detours), [leaf]

    def _group_for(self, ways: Mapping[Twins, Way], way: Way) -> NextHops:
        if way.choices > 1 and way.shares in self._groups:
            return self._groups[way.shares]
        scales = {twins: share / self._twins.rates_bps[twins] for twins, share in way.shares}
        hops = tuple(
            NextHop(hop.port, hop.node, hop.weight * scales[twins])
            for hop, twins in self._exits
            if twins in scales
        )
        self._groups[way.shares] = _group(hops, self._detours(ways, way) if len(hops) == 1 else [])
        return self._groups[way.shares]

    def _detours(self, ways: Mapping[Twins, Way], way: Way) -> list[NextHop]:
        """Return the exits to switches that have a way which avoids this one."""
        able = {
            twins
            for twins in self._twins.rates_bps
            if twins in ways and (ways[twins].hops <= way.hops or ways[twins].choices > 1)
        }
        return [hop for hop, twins in self._exits if twins in able]


def _group(hops: tuple[NextHop, ...], detours: list[NextHop]) -> NextHops:
    """Give a lone port the next detour in port order, which spreads detours over the neighbours."""
    if len(hops) == 1:
        start = bisect(detours, hops[0])
        for step in range(len(detours)):
            if (detour := detours[(start + step) % len(detours)]).node != hops[0].node:
                return next_hops(hops, detour.port)
    return next_hops(hops, 0)


def _commonest(destinations: list[tuple[NextHops, list[Switch]]]) -> NextHops:
    votes: Counter[int] = Counter()
    for group, leaves in destinations:
        votes[group.id] += len(leaves)
    groups = (group for group, _ in destinations)
    return max(groups, key=lambda group: votes[group.id], default=_UNREACHABLE)
