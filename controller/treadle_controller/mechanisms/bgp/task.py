"""BGP's live task: keeps the sessions as the fabric has them, and delivers what they learn."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from treadle_controller.fabric import Fabric
from treadle_controller.fabric.tenants import tenancy_of
from treadle_controller.mechanisms.bgp import views
from treadle_controller.mechanisms.bgp.peer import CONNECTING, Peer, Shared
from treadle_controller.mechanisms.bgp.policy import announcements, policy_for
from treadle_controller.mechanisms.bgp.rib import Feed, Rib
from treadle_controller.mechanisms.bgp.sessions import Session, read_password, sessions_of
from treadle_controller.mechanisms.vrfs.borders import is_last_resort
from treadle_controller.mechanisms.vrfs.destinations import own_tables
from treadle_controller.mechanisms.vrfs.routes import BGP_DOCUMENT
from treadle_controller.state import Live, State
from treadle_core.errors import TreadleError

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
        self._rib = Rib(live.state.documents.get(BGP_DOCUMENT, {}))
        self._shared = Shared(live, self._rib, asyncio.Lock(), self._news.set)
        self._peers: dict[Session, Peer] = {}
        self._running: dict[Session, asyncio.Task[None]] = {}
        self._password_problems: dict[Session, str] = {}
        self._fabric: Fabric | None = None
        self._is_delivering = False
        self._followed: object = None
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        """Serve the sessions."""
        self._live.view = self._describe
        async with self._tasks:
            await self._follow(is_first=True)
            self._tasks.create_task(self._deliver())
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_S if self._peers else None):
                        await self._live.changed()
                await self._live.pause()
                await self._follow()

    def _describe(self, router: str | None, limit: int) -> list[views.SessionView]:
        is_written = not (self._is_delivering or self._rib.has_news)
        return views.describe(self._peers.values(), router, limit, is_written=is_written)

    async def _deliver(self) -> None:
        while True:
            self._is_delivering = True
            while self._rib.has_news:
                if document := self._rib.next_document():
                    await self._live.deliver(document)
                else:
                    await self._live.pause()
            self._is_delivering = False
            self._news.clear()
            await self._news.wait()
            await asyncio.sleep(_GATHER_S)

    async def _follow(self, *, is_first: bool = False) -> None:
        """Catch up with the state and the clock."""
        rib, work = self._rib, self._shared.work
        async with self._shared.lock:
            state, now_s = self._live.state, asyncio.get_running_loop().time()
            room = _room(state, self._live)
            if self._followed != (state.topology, room):
                self._followed = state.topology, room
                if state.fabric is not self._fabric:
                    await self._follow_sessions(state)
                has_other_room, rib.room = room != rib.room, room
                await self._follow_feeds(state, has_other_room=has_other_room)
                for peer in self._peers.values() if is_first else ():
                    for feed in peer.feeds:
                        await work(rib.restore(feed, now_s + peer.session.restart_s))
                for peer in self._peers.values():
                    await self._follow_link(state, peer)
            for feed in rib.feeds.values():
                if feed.stale and feed.stale_until_s <= now_s:
                    await work(rib.sweep(feed))
            self._live.troubles = list(views.troubles(state, self._peers.values()))

    async def _follow_sessions(self, state: State) -> None:
        """Replace the sessions whose settings or passwords have changed, and leave the others."""
        self._fabric, self._password_problems = state.fabric, {}
        passwords = {}
        for session in sessions_of(state.fabric):
            try:
                passwords[session] = read_password(session.password_file)
            except TreadleError as error:
                passwords[session], self._password_problems[session] = b"", str(error)
        staying = {(each.router, each.local, each.peer) for each in passwords}
        for session, peer in list(self._peers.items()):
            if passwords.get(session) != peer.password:
                if peer.speaker and (session.router, session.local, session.peer) not in staying:
                    await peer.withdraw_all()
                await self._stop(session)
                peer.keep_routes()
                del self._peers[session]
        for session, password in passwords.items():
            self._peers.setdefault(session, Peer(session, password, self._shared))

    async def _follow_feeds(self, state: State, *, has_other_room: bool) -> None:
        rib, work = self._rib, self._shared.work
        wanted = {(s.router, v): peer for s, peer in self._peers.items() for v in s.versions}
        for key in rib.feeds.keys() - wanted.keys():
            await work(rib.flush(rib.feeds[key]))
            del rib.feeds[key]
        for (name, version), peer in wanted.items():
            vrf, policy = tenancy_of(state.fabric).vrf_of[name], policy_for(state, name)
            feed = rib.feeds.setdefault((name, version), Feed(name, version, vrf, policy))
            if (feed.vrf, feed.is_last_resort) != (standing := (vrf, is_last_resort(state, name))):
                feed.vrf, feed.is_last_resort = standing
                rib.rerank(feed)
                self._news.set()
            if feed.policy != policy or has_other_room:
                feed.policy = policy
                await work(rib.reconsider(feed))
                if feed.has_forgotten and peer.speaker:
                    feed.has_forgotten = False
                    peer.speaker.refresh(version)

    async def _follow_link(self, state: State, peer: Peer) -> None:
        """A dead link ends a session and its routes at once, with no wait for the hold time."""
        session = peer.session
        peer.announce(announcements(state, session.router))
        if state.fabric.routers[session.router].link in state.down:
            await self._stop(session)
            peer.set_problem(views.LINK_DOWN)
            for feed in peer.feeds:
                await self._shared.work(self._rib.flush(feed))
        elif problem := self._password_problems.get(session):
            await self._stop(session)
            peer.set_problem(problem)
        elif session not in self._running:
            peer.set_problem(CONNECTING)
            self._running[session] = self._tasks.create_task(peer.run())

    async def _stop(self, session: Session) -> None:
        if task := self._running.pop(session, None):
            task.cancel()
            await asyncio.wait([task])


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
