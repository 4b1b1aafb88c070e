"""The routing information base (RIB): what each router has sent, and the best of it. No I/O.

It becomes the document that `../vrfs/routes.py` reads, a few shards at a time, so that no step of
a large change keeps a link's repair waiting. Work that grows with the table is a generator, which
yields wherever its caller may pause.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from treadle_controller.fabric.tenants import Vrf
from treadle_controller.mechanisms.bgp.policy import Path, Policy
from treadle_controller.mechanisms.vrfs.routes import IpPrefix, ShardKey, shard_of
from treadle_controller.state import Document

OVER_LIMIT = "over `max_prefixes`"
NO_ROOM = "the switches have no room"

MAX_REFUSED = 100_000
"""Of the refused routes from one router, only so many are remembered."""

_STEP_PREFIXES = 256


@dataclass(eq=False)
class Feed:
    """One router's routes of one IP version."""

    router: str
    version: int
    vrf: Vrf
    policy: Policy
    is_last_resort: bool = False
    is_silent: bool = False
    """Whether it ranks below the routers that answer."""
    is_handed_over: bool = False
    """Its session is being replaced, so it is a last resort until the new one has its table."""
    accepted: dict[ShardKey, dict[IpPrefix, Path]] = field(default_factory=dict)
    count: int = 0
    """How many are accepted."""
    refused: dict[IpPrefix, tuple[Path, str]] = field(default_factory=dict)
    waiting: dict[IpPrefix, None] = field(default_factory=dict)
    """The refused ones that lack only room, the oldest first."""
    has_forgotten: bool = False
    stale: set[IpPrefix] = field(default_factory=set)
    """The accepted ones that are from before a restart, and have not been sent again."""
    stale_until_s: float = 0
    is_ending: bool = False
    """Whether all of its routes are being removed."""

    @property
    def standing(self) -> tuple[bool, bool]:
        """What counts before any path's own attributes. Lower is better."""
        return self.is_last_resort, self.is_silent

    def paths(self) -> Iterator[tuple[IpPrefix, Path]]:
        """Yield the accepted routes."""
        return (route for routes in self.accepted.values() for route in routes.items())


class Rib:
    """`stored` is the document that the switches hold."""

    def __init__(self, stored: Document) -> None:
        self.feeds: dict[tuple[str, int], Feed] = {}
        self.room = {4: 0, 6: 0}
        """How many different prefixes the switches can hold, by IP version."""
        self._holders: dict[int, Counter[IpPrefix]] = {4: Counter(), 6: Counter()}
        self._groups: dict[ShardKey, list[Mapping[str, Any]]] = defaultdict(list)
        for group in stored.get("routes", ()):
            self._groups[shard_of(IpPrefix.parse(group["prefixes"][0]))].append(group)
        self._growth: dict[ShardKey, int] = dict.fromkeys(self._groups, 0)
        """For each shard that differs from the document, how many more routes it has."""
        self._lost = {(router, version) for router, version in stored.get("lost", ())}
        self._delivered_lost = set(self._lost)

    def restore(self, feed: Feed, until_s: float) -> Iterator[None]:
        """Take a feed's routes from the stored document, as stale ones."""
        if (feed.router, feed.version) in self._lost:
            return
        for key, groups in list(self._groups.items()):
            for group in groups if key.version == feed.version else ():
                if feed.router in group["via"]:
                    prefixes = map(IpPrefix.parse, group["prefixes"])
                    yield from self.update(feed, prefixes, Path(*group["rank"]))
        self.mark_stale(feed, until_s)

    def update(self, feed: Feed, prefixes: Iterable[IpPrefix], path: Path | None) -> Iterator[None]:
        """Take routes in place of any that the router had for these prefixes, or withdraw them."""
        for prefix in prefixes:
            if path:
                feed.stale.discard(prefix)
                self._consider(feed, prefix, path)
            else:
                self._withdraw(feed, prefix)
            yield

    def _withdraw(self, feed: Feed, prefix: IpPrefix) -> None:
        """Remove a route. One that waited for room may take its place."""
        feed.stale.discard(prefix)
        feed.refused.pop(prefix, None)
        feed.waiting.pop(prefix, None)
        if self._remove(feed, prefix):
            for each in self.feeds.values():
                if each.version == feed.version and (first := next(iter(each.waiting), None)):
                    self._consider(each, first, each.refused[first][0])

    def mark_stale(self, feed: Feed, until_s: float) -> None:
        """Keep a feed's routes through a restart, until `sweep` or that time."""
        if not feed.stale:  # a session that keeps failing must not keep them for ever
            feed.stale_until_s = until_s
        feed.stale = {prefix for routes in feed.accepted.values() for prefix in routes}
        feed.refused, feed.waiting, feed.has_forgotten = {}, {}, False

    def sweep(self, feed: Feed) -> Iterator[None]:
        """Remove the stale routes."""
        if len(feed.stale) == feed.count > 0:
            self._lost.add((feed.router, feed.version))
            feed.is_ending = True
        while feed.stale:
            self._withdraw(feed, feed.stale.pop())
            yield
        feed.is_ending = False

    def flush(self, feed: Feed) -> Iterator[None]:
        """Remove all of a feed's routes."""
        self.mark_stale(feed, 0)
        return self.sweep(feed)

    def reconsider(self, feed: Feed) -> Iterator[None]:
        """Judge every route again, since the feed's policy or the switches' room has changed."""
        refused = [(prefix, path) for prefix, (path, _) in feed.refused.items()]
        for prefix, path in [*feed.paths(), *refused]:
            if feed.count > feed.policy.max_prefixes or self._excess(feed.version) > 0:
                self._remove(feed, prefix)
            # A stale path was checked against the AS numbers of its own session.
            self._consider(feed, prefix, path._replace(asns=None) if prefix in feed.stale else path)
            yield

    def hand_over(self, feed: Feed) -> None:
        """Move a feed's traffic to any other router that has its routes."""
        feed.is_handed_over = feed.is_last_resort = True
        self.rerank(feed)

    def rerank(self, feed: Feed) -> None:
        """Choose the best paths again, since the feed's `vrf` or `standing` has changed."""
        if feed.is_last_resort and feed.count:
            self._lost.add((feed.router, feed.version))
        for key in feed.accepted:
            self._growth.setdefault(key, 0)

    @property
    def has_news(self) -> bool:
        """Whether the document may be out of date."""
        return bool(self._growth or self._lost or self._delivered_lost)

    def next_document(self) -> Document | None:
        """Bring the document one step nearer, and return it if that changed it.

        A lost router comes first, as that one step moves the traffic that it shared with others.
        Shards that shrink come before those that grow, so the switches' tables never overflow.
        """
        if self._lost != self._delivered_lost or not self._growth:
            if not self._growth:  # all is written, but a feed may still be being swept
                self._lost &= {key for key, feed in self.feeds.items() if feed.is_ending}
            has_changed, self._delivered_lost = self._lost != self._delivered_lost, set(self._lost)
            return self.document() if has_changed else None
        has_changed, size = False, 0
        for key in sorted(self._growth, key=self._growth.__getitem__):
            del self._growth[key]
            old, new = self._groups.pop(key, []), self._best_paths(key)
            self._groups |= {key: new} if new else {}
            has_changed |= new != old
            size += max(sum(len(group["prefixes"]) for group in each) for each in (old, new))
            if size >= _STEP_PREFIXES:
                break
        return self.document() if has_changed else None

    def document(self) -> Document:
        """Return the document as it stands."""
        routes = [group for key in sorted(self._groups) for group in self._groups[key]]
        return {"routes": routes, "lost": sorted(map(list, self._delivered_lost))}

    def _consider(self, feed: Feed, prefix: IpPrefix, path: Path) -> None:
        key, holders = shard_of(prefix), self._holders[feed.version]
        old = feed.accepted.get(key, {}).get(prefix)
        reason = feed.policy.refusal(prefix, path)
        if not (reason or old):
            if feed.count >= feed.policy.max_prefixes:
                reason = OVER_LIMIT
            elif prefix not in holders and self._excess(feed.version) >= 0:
                reason = NO_ROOM
        if reason:
            self._remove(feed, prefix)
            self._refuse(feed, prefix, path, reason)
            return
        feed.refused.pop(prefix, None)
        feed.waiting.pop(prefix, None)
        feed.accepted.setdefault(key, {})[prefix] = path
        if not old:
            feed.count += 1
            holders[prefix] += 1
        if not old or old[:3] != path[:3]:
            self._growth[key] = self._growth.get(key, 0) + (not old)

    def _refuse(self, feed: Feed, prefix: IpPrefix, path: Path, reason: str) -> None:
        if path.asns is None:  # a stale route, which the router sends again if it still has it
            feed.stale.discard(prefix)
        elif prefix not in feed.refused and len(feed.refused) >= MAX_REFUSED:
            feed.has_forgotten = True
        else:
            feed.refused[prefix] = path, reason
            if reason in (OVER_LIMIT, NO_ROOM):
                feed.waiting.setdefault(prefix)
            else:
                feed.waiting.pop(prefix, None)

    def _excess(self, version: int) -> int:
        return len(self._holders[version]) - self.room[version]

    def _remove(self, feed: Feed, prefix: IpPrefix) -> bool:
        key, holders = shard_of(prefix), self._holders[feed.version]
        if not feed.accepted.get(key, {}).pop(prefix, None):
            return False
        feed.count -= 1
        holders[prefix] -= 1
        if not holders[prefix]:
            del holders[prefix]
        self._growth[key] = self._growth.get(key, 0) - 1
        return True

    def _best_paths(self, key: ShardKey) -> list[Mapping[str, Any]]:
        """Return a shard's routes, the best first. A restart needs the worse ones too.

        Routers share a route only if the same hosts may reach them all.
        """
        offers: dict[IpPrefix, list[tuple[Feed, Path]]] = defaultdict(list)
        for _, feed in sorted(self.feeds.items()):
            for prefix, path in feed.accepted.get(key, {}).items():
                offers[prefix].append((feed, path))
        # These are no spares, or their exits would change once more if they leave the fabric.
        leaving = {r for (r, v), f in self.feeds.items() if f.is_handed_over and v == key.version}
        groups: dict[tuple[Any, ...], list[IpPrefix]] = defaultdict(list)
        for prefix, rivals in offers.items():
            equals: dict[tuple[Any, ...], list[str]] = defaultdict(list)
            for feed, path in rivals:
                is_beaten = any(_beats_by_med(rival, (feed, path)) for rival in rivals)
                rank = feed.standing, path.length, path.origin, int(is_beaten), feed.vrf
                equals[rank].append(feed.router)
            ranks = sorted(equals)
            for index, rank in enumerate(ranks):
                worse = (equals[each] for each in ranks[index + 1 :] if each[4] == rank[4])
                spares = tuple(name for name in next(worse, ()) if name not in leaving)
                groups[*rank[:4], tuple(equals[rank]), spares].append(prefix)
        return [
            {
                "via": list(via),
                "spares": list(spares),
                "rank": rank,
                "prefixes": list(map(str, sorted(prefixes))),
            }
            for (_, *rank, via, spares), prefixes in sorted(groups.items())
        ]


def _beats_by_med(one: tuple[Feed, Path], other: tuple[Feed, Path]) -> bool:
    def class_of(feed: Feed, path: Path) -> object:
        return feed.policy.peer_asn, feed.vrf, feed.standing, path.length, path.origin

    return one[1].med < other[1].med and class_of(*one) == class_of(*other)
