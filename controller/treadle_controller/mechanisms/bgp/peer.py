"""Keeps one session going, and passes what it learns to the RIB."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from treadle_controller.mechanisms.bgp import speaker
from treadle_controller.mechanisms.bgp.rib import Feed, Rib
from treadle_controller.mechanisms.bgp.sessions import Session, check_session, own_address
from treadle_controller.mechanisms.bgp.stand_ins import Service
from treadle_controller.mechanisms.vrfs.routes import IpPrefix
from treadle_controller.state import Live
from treadle_core.errors import TreadleError

log = logging.getLogger(__name__)

CONNECTING = "the router does not answer: check the addresses, and any password"

_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 8.0
CONNECTING_S = 15.0
"""After so long an attempt is given up, since TCP's own retries come ever further apart."""
_DISFAVOURED_S, _WITHDRAWN_S = 2.0, 1.0
"""How long the outside gets to find other paths, and then to act on the withdrawal."""
_STEPS_PER_TURN = 100


@dataclass(frozen=True)
class Shared:
    """What the sessions share. Whoever changes the RIB holds `lock`, and then calls `on_news`."""

    live: Live
    rib: Rib
    lock: asyncio.Lock
    on_news: Callable[[], None]

    async def work(self, steps: Iterable[object]) -> None:
        """Run the RIB's work to its end, a little at a time."""
        left = iter(steps)
        while list(islice(left, _STEPS_PER_TURN)):
            self.on_news()
            await self.live.pause()
        self.on_news()


class Peer:
    """One session. Its routes stay in the RIB when `run` is cancelled."""

    def __init__(self, session: Session, password: bytes, shared: Shared) -> None:
        self.session, self.password = session, password
        self.problem: str | None = CONNECTING
        """Why the session is not established."""
        self.since_s, self._changed_s = time.time(), _now_s()
        self.local = session.local
        """The address that it connects from."""
        self.speaker: speaker.Speaker | None = None
        self.is_outdated = False
        """Whether the fabric has other settings for it, which the router may take at any time."""
        self.is_leaving = self.has_left = False
        self._kept: frozenset[IpPrefix] = frozenset()
        """What it still announces once it has left."""
        self._is_withdrawn = False
        self._shared, self._retry_s = shared, _FIRST_RETRY_S
        self._wanted: frozenset[IpPrefix] = frozenset()
        self._graceful_s: Mapping[int, int] = {}
        """How long the router has asked us to keep its routes, by IP version."""

    @property
    def feeds(self) -> list[Feed]:
        """Its routes, for each IP version."""
        return [self._shared.rib.feeds[self.session.router, v] for v in self.session.versions]

    @property
    def has_feeds(self) -> bool:
        """False only while a change of the fabric is being followed."""
        feeds = self._shared.rib.feeds
        return all((self.session.router, version) in feeds for version in self.session.versions)

    @property
    def announced(self) -> frozenset[IpPrefix]:
        """What the router has been told on this session."""
        return self.speaker.announced if self.speaker and not self.problem else frozenset()

    @property
    def age_s(self) -> float:
        """How long it has been up, or down."""
        return _now_s() - self._changed_s

    @property
    def service(self) -> Service:
        """What would be missed without it."""
        return Service(self.session.router, self.announced, self.feeds if self.has_feeds else ())

    async def leave(self, kept: frozenset[IpPrefix]) -> None:
        """Move traffic off the session, both ways. It goes on announcing only the `kept` prefixes.

        A router that loses its only path drops packets until it learns another. So the prefixes are
        first made the least preferred (RFC 8326), and only then withdrawn.
        """
        self.is_leaving, self._kept = True, kept
        for feed in self.service.feeds:
            self._shared.rib.hand_over(feed)
        self._shared.on_news()
        if self.announced:
            self._tell()
            await asyncio.sleep(_DISFAVOURED_S)
        self._is_withdrawn = True
        if self.announced:
            self._tell()
            await asyncio.sleep(_WITHDRAWN_S)
        self.has_left = True

    def stay(self) -> None:
        """Undo `leave`."""
        self.is_leaving = self.has_left = self._is_withdrawn = False
        self._tell()

    def announce(self, prefixes: frozenset[IpPrefix]) -> None:
        """Announce these from now on."""
        if prefixes is not self._wanted:
            self._wanted = prefixes
            self._tell()

    def _tell(self) -> None:
        if self.speaker:
            prefixes = self._wanted & self._kept if self._is_withdrawn else self._wanted
            self.speaker.announce(prefixes, is_disfavoured=self.is_leaving)

    def set_problem(self, problem: str | None) -> None:
        """Note the session's state."""
        if bool(problem) != bool(self.problem):
            self.since_s, self._changed_s = time.time(), _now_s()
            level = logging.WARNING if problem else logging.INFO
            log.log(level, "BGP with %s: %s", self.session, problem or "established")
        self.problem = problem
        self._shared.on_news()

    async def run(self) -> None:
        """Serve until cancelled."""
        while True:
            try:
                check_session(self._shared.live.state, self.session)
                self.local = own_address(self.session)
                await self._run_speaker()
            except TimeoutError:
                self.set_problem(CONNECTING)
                continue
            except (TreadleError, OSError) as error:
                if not self.problem:
                    async with self._shared.lock:
                        self.keep_routes()
                self.set_problem(str(error))
            await asyncio.sleep(self._retry_s)
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

    def keep_routes(self) -> None:
        """This side restarts the session, so the routes stay until they have come again."""
        for feed in self.feeds:
            self._shared.rib.mark_stale(feed, _now_s() + self.session.restart_s)

    async def _run_speaker(self) -> None:
        async with speaker.running(
            replace(self.session, local=self.local), self.password
        ) as running:
            self.speaker, deadline_s = running, _now_s() + CONNECTING_S
            try:
                self._tell()
                while True:
                    async with asyncio.timeout_at(deadline_s if self.problem else None):
                        events = await running.next_events()
                    if events is None:
                        raise TreadleError("ExaBGP has ended")
                    async with self._shared.lock:
                        for event in events:
                            await self._take(running, event)
                    if any(isinstance(each, speaker.Ended) for each in events):
                        return
                    await self._shared.live.pause()
            finally:
                self.speaker = None

    async def _take(self, running: speaker.Speaker, event: speaker.Event) -> None:
        rib, work = self._shared.rib, self._shared.work
        feeds = {feed.version: feed for feed in self.feeds}
        match event:
            case speaker.Update(version, texts, path) if version in feeds:
                await work(rib.update(feeds[version], map(IpPrefix.parse, texts), path))
            case speaker.EndOfRib(version) if version in feeds:
                await work(rib.sweep(feeds[version]))
            case speaker.Opened(restart_s, is_forwarding):
                for version in self._graceful_s.keys() & feeds.keys():
                    if not is_forwarding.get(version):  # it restarted, and lost its own routes
                        await work(rib.sweep(feeds[version]))
                self._graceful_s = dict.fromkeys(is_forwarding, restart_s)
            case speaker.Established():
                running.end_of_rib()
                self._retry_s = _FIRST_RETRY_S
                self.set_problem(None)
            case speaker.Ended(reason, is_graceful):
                was_up = not self.problem
                self.set_problem(reason)
                for version, feed in feeds.items() if was_up else ():
                    if self.is_outdated:
                        rib.mark_stale(feed, _now_s() + self.session.restart_s)
                    elif is_graceful and (asked_s := self._graceful_s.get(version)):
                        rib.mark_stale(feed, _now_s() + min(asked_s, self.session.restart_s))
                    else:
                        await work(rib.flush(feed))


def _now_s() -> float:
    return asyncio.get_running_loop().time()
