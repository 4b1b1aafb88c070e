"""The sessions that run, and how they become those of a new fabric with no loss of traffic.

new timers                   The session restarts gracefully, at once.
a new AS, address, password  The router must change too, and then drops our routes. So the old
                             session stays until other routers can carry its traffic, and is
                             emptied before it is replaced. One router goes at a time.
no session, another link,    It is emptied before the switches get the change.
or a drain of its border
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from treadle_controller.fabric import Fabric
from treadle_controller.mechanisms.bgp import stand_ins
from treadle_controller.mechanisms.bgp.peer import CONNECTING, CONNECTING_S, Peer, Shared
from treadle_controller.mechanisms.bgp.sessions import Session, read_password, sessions_of
from treadle_controller.mechanisms.bgp.views import LINK_DOWN
from treadle_controller.state import State
from treadle_core.errors import TreadleError

_SETTLING_S = 1.0
"""How long a new session must have been up, for the outside to have learned of it."""


class Secret(NamedTuple):
    """A session's password, or why it cannot be read."""

    password: bytes
    problem: str | None = None


class Peers:
    """`stored` are the sessions that the last controller ran. Call `follow` with the RIB's lock."""

    def __init__(self, shared: Shared, tasks: asyncio.TaskGroup, stored: Iterable[Session]) -> None:
        self.all = [Peer(each, _secret(each).password, shared) for each in stored]
        self.waiting: dict[str, str] = {}
        """The routers that still have an old session, and why."""
        self._shared, self._tasks = shared, tasks
        self._secrets: WeakKeyDictionary[Fabric, Mapping[Session, Secret]] = WeakKeyDictionary()
        self._running: dict[Peer, asyncio.Task[None]] = {}
        self._restored = set(self.all)
        self._leaving: dict[Peer, asyncio.Task[None]] = {}
        self._forced: set[Peer] = set()
        """The operator has accepted the loss of what only these carry."""
        self._returning: set[str] = set()
        """The routers whose new sessions the next one waits for."""

    # Before a change.

    def harms(self, state: State, after: State) -> dict[Peer, str]:
        """Return the sessions whose traffic a change would interrupt, whatever its order."""
        ending = self.ending(state, after)
        changing = [p for p in self.all if not p.problem and self._is_outdated(p, after.fabric)]
        found = {}
        for peer in {*ending, *(each for each in changing if not each.is_outdated)}:
            router = peer.session.router
            staying = (p for p in self.all if p.session.router != router and p not in ending)
            others = [each.service for each in staying if not (each.problem or each.is_leaving)]
            if duty := stand_ins.sole_duty(state, after, peer.service, others):
                why = "stops serving" if peer in ending else "must restart on the router too"
                found[peer] = f"the BGP session with {peer.session} {why}, and {duty}"
        return found

    def ending(self, state: State, after: State) -> list[Peer]:
        """Return the sessions that cannot serve for a while longer after a change."""

        def loses_its_way(name: str) -> bool:
            old, new = state.fabric.routers[name], after.fabric.routers[name]
            is_recabled = (old.link[:2], old.mac) != (new.link[:2], new.mac)
            return is_recabled or new.switch in after.drained - state.drained

        return [
            peer
            for peer in self.all
            if peer.session.router in state.fabric.routers
            and (not self._successors(peer, after.fabric) or loses_its_way(peer.session.router))
        ]

    async def make_way(self, state: State, after: State) -> None:
        """Empty the sessions that will end. Call `resume` once the change is made or undone."""
        self._forced |= self.harms(state, after).keys()
        await asyncio.gather(*(each.leave(frozenset()) for each in self.ending(state, after)))

    def resume(self) -> None:
        """Put back into use what `make_way` emptied, if it is still wanted."""
        self._forced = {peer for peer in self._forced if peer.is_outdated and peer in self.all}
        for peer in (each for each in self.all if each.is_leaving and not each.is_outdated):
            peer.stay()

    # After it.

    async def follow(self, state: State) -> bool:
        """Take the next steps towards the fabric's sessions. Return whether any came or went."""
        fabric, before = state.fabric, list(self.all)
        for peer in before:
            is_wanted = self._wanted(fabric).get(peer.session, (None,))[0] == peer.password
            peer.is_outdated = self._is_outdated(peer, fabric)
            if not peer.is_outdated and (leaving := self._leaving.pop(peer, None)):
                leaving.cancel()
                peer.stay()
            if not (is_wanted or (peer.is_outdated and self._is_of_use(peer))):
                await self._remove(peer)
        for session, secret in self._wanted(fabric).items():
            if not any(each.session.overlaps(session) for each in self.all):
                self.all.append(Peer(session, secret.password, self._shared))
        order = {name: index for index, name in enumerate(fabric.routers)}
        self.all.sort(key=lambda each: (order[each.session.router], each.session.versions))
        return self.all != before

    async def connect(self, state: State) -> None:
        """Start the sessions. A dead link ends one and its routes, whatever the hold time."""
        for peer in self.all:
            secret = self._wanted(state.fabric).get(peer.session)
            if state.fabric.routers[peer.session.router].link in state.down:
                await self._stop(peer)
                peer.set_problem(LINK_DOWN)
                for feed in peer.feeds:
                    await self._shared.work(self._shared.rib.flush(feed))
            elif secret and secret.problem and not peer.is_outdated:
                await self._stop(peer)
                peer.set_problem(secret.problem)
            elif peer not in self._running:
                peer.set_problem(CONNECTING)
                self._running[peer] = self._tasks.create_task(peer.run())

    def retire_next(self, state: State) -> None:
        """Start emptying a router's old sessions, if it is their turn."""
        outdated: dict[str, list[Peer]] = {}
        for peer in (each for each in self.all if each.is_outdated):
            outdated.setdefault(peer.session.router, []).append(peer)
        unsettled = {p.session.router for p in self.all if p.is_outdated or not _is_settled(p)}
        self._returning &= unsettled if outdated else set()
        self.waiting = {}
        for router, peers in outdated.items():
            if not any(each in self._leaving for each in peers):
                if obstacle := next(self._obstacles(state, router, peers), None):
                    self.waiting[router] = f"{router} keeps its old BGP session while {obstacle}"
                    continue
                self._returning.add(router)
                others = self._others(router)
                for peer in peers:
                    kept = stand_ins.unreached(state, state, peer.service, others)
                    self._leaving[peer] = self._tasks.create_task(peer.leave(kept))
            self.waiting[router] = f"traffic is leaving the old BGP session with {router}"

    def _obstacles(self, state: State, router: str, peers: list[Peer]) -> Iterator[str]:
        served = stand_ins.hosts_by_router(state.fabric)
        for other in sorted(self._returning - {router}):
            if served[other] & served[router]:
                yield f"the new one with {other} is not up: give {other} its new settings"
        for peer in (each for each in peers if each not in self._forced):
            if peer.problem:
                yield "that is connecting"
            elif duty := stand_ins.sole_duty(state, state, peer.service, self._others(router)):
                yield duty

    def _others(self, router: str) -> list[stand_ins.Service]:
        return [p.service for p in self.all if p.session.router != router and _is_settled(p)]

    def _wanted(self, fabric: Fabric) -> Mapping[Session, Secret]:
        """Return a fabric's sessions. Each `apply` reads the passwords once."""
        if fabric not in self._secrets:
            self._secrets[fabric] = {each: _secret(each) for each in sessions_of(fabric)}
        return self._secrets[fabric]

    def _successors(self, peer: Peer, fabric: Fabric) -> list[Session]:
        return [each for each in self._wanted(fabric) if each.overlaps(peer.session)]

    def _is_outdated(self, peer: Peer, fabric: Fabric) -> bool:
        """Tell whether `fabric` has a session in its place for which the router must change."""
        secrets, successors = self._wanted(fabric), self._successors(peer, fabric)
        return bool(successors) and not any(
            (each.agreed, secrets[each].password) == (peer.session.agreed, peer.password)
            for each in successors
        )

    def _is_of_use(self, peer: Peer) -> bool:
        """An old session that is down may be so because its router has the new settings."""
        if not peer.problem:
            self._restored.discard(peer)
            return not peer.has_left
        is_first_try = peer.problem == CONNECTING and peer.age_s < CONNECTING_S
        return is_first_try and peer in self._restored

    async def _remove(self, peer: Peer) -> None:
        await self._stop(peer)
        if leaving := self._leaving.pop(peer, None):
            leaving.cancel()
        if peer.has_feeds:
            peer.keep_routes()
            for feed in peer.feeds if peer.is_outdated else ():
                self._shared.rib.hand_over(feed)
        self.all.remove(peer)
        self._restored.discard(peer)

    async def _stop(self, peer: Peer) -> None:
        if task := self._running.pop(peer, None):
            task.cancel()
            await asyncio.wait([task])


def _is_settled(peer: Peer) -> bool:
    return (
        not (peer.problem or peer.is_leaving or any(feed.is_handed_over for feed in peer.feeds))
        and peer.age_s >= _SETTLING_S
    )


def _secret(session: Session) -> Secret:
    try:
        return Secret(read_password(session.password_file))
    except TreadleError as error:
        return Secret(b"", str(error))
