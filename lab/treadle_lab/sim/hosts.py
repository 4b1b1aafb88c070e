"""The hosts' `Driver` and `Session` in virtual time, on which their Python runs unchanged."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from treadle_controller.changes.waves import Rollout
from treadle_controller.controller import Controller
from treadle_controller.fabric import Endpoint
from treadle_controller.jobs import NotFoundError, RankRequest, Roster
from treadle_core.errors import TreadleError
from treadle_core.jobs import REPLACEMENT_OPTION, Membership
from treadle_core.profiles import VIRTUAL
from treadle_lab.sim.clock import Action, Clock, Signal
from treadle_lab.sim.control import ControlPlane
from treadle_lab.sim.library import library

_Result = TypeVar("_Result")


class VirtualDriver:
    """Runs the `struct engine` at `engine_address` on a host's port. Waiting runs the clock."""

    def __init__(self, sim: Any, clock: Clock, port: int, engine_address: int) -> None:
        ffi, self._lib = library()
        self._sim, self._clock = sim, clock
        self._news = Signal()
        self._listeners: list[Callable[[], None]] = []
        self._closed = False
        self._attachment = self._lib.sim_attach(sim, port, ffi.cast("void *", engine_address))
        if self._attachment < 0:
            raise MemoryError
        clock.on_news[self._attachment] = self.notify

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._closed:
            raise TreadleError("this job is closed")
        try:
            yield
        finally:
            self._lib.sim_poke(self._sim, self._attachment)

    def wait(self, ready: Callable[[], _Result], timeout_s: float | None) -> _Result:
        deadline_ns = None if timeout_s is None else self.now_ns() + round(timeout_s * 1e9)
        while True:
            with self.locked():
                result = ready()
            if result or (deadline_ns is not None and self.now_ns() >= deadline_ns):
                return result
            left_ns = None if deadline_ns is None else deadline_ns - self.now_ns()
            self._clock.wait(self._news, left_ns)

    def now_ns(self) -> int:
        return self._clock.now_ns

    def notify(self) -> None:
        self._news.fire()
        for listener in list(self._listeners):
            listener()

    def listen(self, listener: Callable[[], None]) -> Callable[[], None]:
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._lib.sim_detach(self._sim, self._attachment)
            del self._clock.on_news[self._attachment]
            self.notify()


class VirtualSession:
    """One rank's session with the controller. Made by `Network.sessions`."""

    def __init__(
        self,
        control: ControlPlane,
        application: RankRequest,
        attach: Callable[[str, int], VirtualDriver],
    ) -> None:
        self.application = application
        self.closed = False
        self._control, self._attach = control, attach
        self._membership: Membership | None = None
        self._failure: TreadleError | None = None
        self.drivers: list[VirtualDriver] = []
        self._listeners: list[Callable[[Membership], None]] = []

    @property
    def membership(self) -> Membership:
        if self._failure:
            raise self._failure
        if not self._membership:
            raise TreadleError(f"job {self.application.name} still waits for other ranks")
        return self._membership

    def open_driver(self, engine_address: int) -> VirtualDriver:
        self.drivers.append(self._attach(self.application.endpoint.name, engine_address))
        return self.drivers[-1]

    def listen(self, listener: Callable[[Membership], None]) -> None:
        self._listeners.append(listener)

    def renew(self, epoch: int) -> None:
        with suppress(TreadleError):  # whoever needs the epoch times out, and asks again
            self._control.submit(lambda controller: controller.renew(self.application.name, epoch))

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        for driver in self.drivers:
            driver.close()
        name, rank = self.application.name, self.application.rank
        with suppress(TreadleError):  # the controller is stopped, or the rank is another's now
            self._control.controller.roster(name).seat(rank, self.application.ticket)
            self._control.submit(lambda controller: controller.leave(name, rank))

    def on_roster(self, roster: Roster | None) -> None:
        """Take the job's roster, as of the writes that the switches have confirmed."""
        request = self.application
        try:
            if not roster:
                raise NotFoundError(f"job {request.name} has ended")
            roster.seat(request.rank, request.ticket)
        except NotFoundError as error:
            self._failure = error
        else:
            known, departures = self._membership, roster.final_departures
            if not roster.job or (
                known and (known.job, known.departures) == (roster.job, departures)
            ):
                return
            if not known or known.job != roster.job:
                # An emulated chip is as quick as any switch here, and RoCE's windows assume so too.
                switch_ns = VIRTUAL.hop_latency_ns
                known = self._control.controller.membership(roster.job, request.rank, switch_ns)
            self._membership = replace(known, departures=departures)
            for listener in self._listeners:
                listener(self._membership)
        for driver in self.drivers:
            driver.notify()


class Sessions:
    """Joins ranks to jobs, and tells them of a job's changes once the switches have those."""

    def __init__(self, control: ControlPlane, attach: Callable[[str, int], VirtualDriver]) -> None:
        self._control, self._attach = control, attach
        self._open: list[VirtualSession] = []
        self._tickets = itertools.count()
        self._version = 0, 0, 0
        control.settled_listeners.append(self._prepare_announcement)

    def open(
        self, name: str, ranks: Mapping[int, Endpoint], world_size: int, options: Mapping[str, int]
    ) -> list[VirtualSession]:
        """Join as each of `ranks`, and run until the switches have the job."""
        opened, run = [], "virtual time" if options.get(REPLACEMENT_OPTION) else None
        try:
            for rank, endpoint in ranks.items():
                ticket = f"ticket{next(self._tickets)}"
                request = RankRequest(name, rank, world_size, endpoint, ticket, options, run)
                session = VirtualSession(self._control, request, self._attach)
                self._control.submit(partial(self._seat, session))
                opened.append(session)
        except TreadleError:
            for session in opened:
                session.close()
            raise
        self._control.change(lambda _: [])
        return opened

    def _seat(self, session: VirtualSession, controller: Controller) -> Rollout:
        writes = controller.join(session.application)
        self._open.append(session)
        return writes

    def _prepare_announcement(self, controller: Controller) -> Action:
        rosters = controller.rosters
        version = controller.epoch, len(rosters), sum(len(r.departures) for r in rosters.values())
        if version == self._version:
            return lambda: None
        self._version = version
        self._open = [session for session in self._open if not session.closed]
        sessions = list(self._open)

        def tell() -> None:
            for session in sessions:
                if not session.closed:
                    session.on_roster(rosters.get(session.application.name))

        return tell
