"""BGP's live task: keeps the sessions as the fabric has them, and delivers what they learn."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from treadle_controller.fabric.tenants import tenancy_of
from treadle_controller.mechanisms.bgp import views
from treadle_controller.mechanisms.bgp.peer import Peer, Shared
from treadle_controller.mechanisms.bgp.peers import Peers
from treadle_controller.mechanisms.bgp.policy import announcements, policy_for
from treadle_controller.mechanisms.bgp.retired import RetiredExits
from treadle_controller.mechanisms.bgp.rib import Feed, Rib
from treadle_controller.mechanisms.bgp.sessions import STORED_SESSIONS
from treadle_controller.mechanisms.vrfs.borders import is_last_resort
from treadle_controller.mechanisms.vrfs.destinations import own_tables
from treadle_controller.mechanisms.vrfs.routes import BGP_DOCUMENT, silent_next_hops
from treadle_controller.state import Document, Live, State

_TICK_S = 0.5
_GATHER_S = 0.02
"""Updates come in bursts. After a quiet time, a step waits this long for the rest of one."""
_USABLE_SHARE = 0.9
"""Of a switch's table. The rest is for a step's new rows, which go in before the old ones go."""
_UNKNOWN_CAPACITY = 1 << 16


class Task:
    """Runs until it is cancelled. It starts from the stored document, whose routes are stale."""

    def __init__(self, live: Live) -> None:
        self._live, self._news = live, asyncio.Event()
        stored = live.state.documents.get(BGP_DOCUMENT, {})
        self._rib, self._tasks = Rib(stored), asyncio.TaskGroup()
        self._shared = Shared(live, self._rib, asyncio.Lock(), self._news.set)
        self._retired = RetiredExits(stored)
        self._sessions = stored.get("sessions", [])
        self._peers = Peers(
            self._shared, self._tasks, STORED_SESSIONS.validate_python(self._sessions)
        )
        self._is_delivering = False
        self._followed: object = None

    async def run(self) -> None:
        """Serve the sessions."""
        async with self._tasks:
            self._live.view = self._describe
            await self._follow(is_first=True)
            self._live.handover = self
            self._tasks.create_task(self._deliver())
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_S if self._peers.all else None):
                        await self._live.changed()
                await self._live.pause()
                await self._follow()

    @property
    def waiting(self) -> Mapping[str, str]:
        return self._peers.waiting

    def cut_off(self, after: State) -> Mapping[str, str]:
        harms = self._peers.harms(self._live.state, after)
        return {p.session.router: harms[p] for p in reversed(self._peers.all) if p in harms}

    @asynccontextmanager
    async def making_way(self, after: State) -> AsyncIterator[None]:
        try:
            await self._peers.make_way(self._live.state, after)
            yield
        finally:
            with suppress(RuntimeError):  # the task has ended, and its next run starts afresh
                await self._tasks.create_task(self._follow())
            self._peers.resume()

    def _describe(self, router: str | None, limit: int) -> list[views.SessionView]:
        is_written = not (self._is_delivering or self._rib.has_news)
        return views.describe(self._peers.all, self.waiting, router, limit, is_written=is_written)

    async def _deliver(self) -> None:
        rib = self._rib
        while True:
            self._is_delivering = True
            while (is_behind := self._are_sessions_unsaved()) or rib.has_news:
                if document := rib.document() if is_behind else rib.next_document():
                    await self._write(document)
                else:
                    await self._live.pause()
            self._is_delivering = False
            self._news.clear()
            try:
                async with asyncio.timeout_at(self._retired.deadline_s):
                    await self._news.wait()
                await asyncio.sleep(_GATHER_S)
            except TimeoutError:
                await self._write(rib.document())

    async def _write(self, routes: Document) -> None:
        retired = self._retired.follow(routes, asyncio.get_running_loop().time())
        await self._live.deliver({**routes, "retired": retired, "sessions": self._sessions})

    def _are_sessions_unsaved(self) -> bool:
        stored = self._live.state.documents.get(BGP_DOCUMENT, {})
        return bool(stored.get("sessions", []) != self._sessions)

    async def _follow(self, *, is_first: bool = False) -> None:
        """Catch up with the state and the clock."""
        rib, work, peers = self._rib, self._shared.work, self._peers
        async with self._shared.lock:
            state, now_s = self._live.state, asyncio.get_running_loop().time()
            room = _room(state, self._live)
            inputs = state.topology, room, _ranked_as_silent(state)
            if await peers.follow(state) or self._followed != inputs:
                self._followed = inputs
                sessions = [each.session for each in peers.all]
                self._sessions = STORED_SESSIONS.dump_python(sessions, mode="json")
                self._news.set()
                has_other_room, rib.room = room != rib.room, room
                await self._follow_feeds(state, has_other_room=has_other_room)
                for peer in peers.all:
                    peer.announce(announcements(state, peer.session.router))
                    for feed in peer.feeds if is_first else ():
                        await work(rib.restore(feed, now_s + peer.session.restart_s))
                await peers.connect(state)
            for feed in rib.feeds.values():
                if feed.stale and feed.stale_until_s <= now_s:
                    await work(rib.sweep(feed))
            for peer in peers.all:
                self._follow_rank(state, peer)
            peers.retire_next(state)
            self._live.troubles = list(views.troubles(state, peers.all, peers.waiting))

    async def _follow_feeds(self, state: State, *, has_other_room: bool) -> None:
        rib, work = self._rib, self._shared.work
        wanted = {(p.session.router, v): p for p in self._peers.all for v in p.session.versions}
        for key in rib.feeds.keys() - wanted.keys():
            await work(rib.flush(rib.feeds[key]))
            del rib.feeds[key]
        for (name, version), peer in wanted.items():
            own, theirs = peer.session.local_asn, peer.session.peer_asn  # it may be an old one
            policy = replace(policy_for(state, name), own_asn=own, peer_asn=theirs)
            vrf = tenancy_of(state.fabric).vrf_of[name]
            feed = rib.feeds.setdefault((name, version), Feed(name, version, vrf, policy))
            self._rank(state, feed)
            if feed.policy != policy or has_other_room:
                feed.policy = policy
                await work(rib.reconsider(feed))
                if feed.has_forgotten and peer.speaker:
                    feed.has_forgotten = False
                    peer.speaker.refresh(version)

    def _follow_rank(self, state: State, peer: Peer) -> None:
        for feed in peer.feeds:
            if feed.is_handed_over and not (peer.problem or peer.is_leaving or feed.stale):
                feed.is_handed_over = False
                self._rank(state, feed)
                self._rib.rerank(feed)  # it may be a spare again
                self._news.set()

    def _rank(self, state: State, feed: Feed) -> None:
        vrf = tenancy_of(state.fabric).vrf_of[feed.router]
        is_last = feed.is_handed_over or is_last_resort(state, feed.router)
        standing = is_last, feed.router in _ranked_as_silent(state)
        if (feed.vrf, feed.standing) != (vrf, standing):
            feed.vrf, (feed.is_last_resort, feed.is_silent) = vrf, standing
            self._rib.rerank(feed)
            self._news.set()


def _ranked_as_silent(state: State) -> frozenset[str]:
    """An exit's spares stand in for one silent router, and no route need be written for that.

    If several are silent, the spares may be among them, and only a new ranking finds the next.
    """
    bgp = state.fabric.spec.bgp
    silent = silent_next_hops(state).intersection(bgp.neighbours if bgp else ())
    return silent if len(silent) > 1 else frozenset()


def _room(state: State, live: Live) -> dict[int, int]:
    """Return how many learned prefixes fit in every leaf, which holds them once for each VRF."""
    return {version: min(_rooms(state, live, version), default=0) for version in (4, 6)}


def _rooms(state: State, live: Live, version: int) -> Iterator[int]:
    fabric, bgp = state.fabric, state.fabric.spec.bgp
    if not (bgp and bgp.neighbours):
        return
    tenancy, tables = tenancy_of(fabric), own_tables(state)
    for leaf in fabric.leaves:
        here = {tenancy.vrf_of[p.endpoint.name]: p.endpoint for p in leaf.ports if p.endpoint}
        routers = [fabric.routers[name] for name in bgp.neighbours]
        if users := sum(any(tenancy.may_reach(e, r) for r in routers) for e in here.values()):
            capacity = live.capacity(leaf.name, f"ipv{version}_destinations") or _UNKNOWN_CAPACITY
            own_rows = sum(tables[vrf].sizes[version] for vrf in here)
            # Rounded, so that a link's failure does not have every route judged again.
            yield max(0, int(_USABLE_SHARE * capacity) - own_rows) // users // 16 * 16
