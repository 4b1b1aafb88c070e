"""Gives processes their ranks, and frees the ranks of those that `Presence` finds gone."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping

from treadle_controller.changes.waves import Rollout
from treadle_controller.controller import Controller
from treadle_controller.jobs import NameInUseError, NameNotFreeYetError, RankRequest, Roster
from treadle_controller.service.deadlocks import Deadlocks
from treadle_controller.service.presence import GRACE_S, Presence, Process
from treadle_core.jobs import Departure, Ending

log = logging.getLogger(__name__)

_TICK_S = 0.1
_TICKS_PER_LEASE_CHECK = 10
_TICKS_OF_GRACE = round(GRACE_S / _TICK_S) + 2
_DEATH_KEPT_S = 60.0


class Ranks:
    """Tracks who holds each rank. `start_writes` sends switch writes that no request awaits."""

    def __init__(self, controller: Controller, start_writes: Callable[[Rollout], object]) -> None:
        self.presence, self.deadlocks = Presence(), Deadlocks()
        self._controller, self._start_writes = controller, start_writes
        self._recent_deaths: dict[str, tuple[Departure, float]] = {}

    async def run(self) -> None:
        """Watch for deaths and lapsed leases, until cancelled."""
        while True:
            for _ in range(_TICKS_PER_LEASE_CHECK):
                await asyncio.sleep(_TICK_S)
                for process in filter(self.holds_rank, self.presence.advance(_TICK_S)):
                    self._start_writes(self._free_rank(process, "died"))
            self.check_leases()
            self.deadlocks.forget_all_but(self._controller.rosters)

    def join(self, request: RankRequest) -> Rollout:
        """Admit a process, or raise an error that says why not, and whether to ask again."""
        if roster := self._controller.rosters.get(request.name):
            self._evict_if_lapsed(roster, request)
        try:
            writes = self._controller.join(request)
        except NameInUseError as error:
            if roster and not all(map(self.presence.is_alive, _processes(roster))):
                raise NameNotFreeYetError(str(error)) from None
            raise
        self.presence.on_request(Process(request.name, request.rank, request.ticket))
        if self._controller.roster(request.name).job:
            self._recent_deaths.pop(request.name, None)
        return writes

    async def leave(self, process: Process, ending: Ending) -> Rollout:
        """Free a rank. If another has just died, record that first, as it is the likely cause."""
        for _ in range(_TICKS_OF_GRACE):
            if not any(map(self.holds_rank, self.presence.hung_up(process.job) - {process})):
                break
            await asyncio.sleep(_TICK_S)
        return self._free_rank(process, ending) if self.holds_rank(process) else []

    def deadlock_in(self, roster: Roster) -> dict[str, list[int]]:
        """Return a job's deadlock, unless it has a death to tell of, which ends every wait."""
        is_dying = any(map(self.holds_rank, self.presence.hung_up(roster.name)))
        has_death = any(each.is_death for each in roster.departures)
        return {} if is_dying or has_death else self.deadlocks.of(roster)

    def check_leases(self) -> None:
        """End each job whose ranks have all been silent for a whole lease period."""
        rosters = self._controller.rosters
        lease_s = self._controller.state.fabric.spec.controller.lease / 1e9
        members = (process for roster in rosters.values() for process in _processes(roster))
        for name, rank, _ in self.presence.check_leases(members, lease_s):
            log.warning("the lease of rank %d of job %s ran out", rank, name)
        for name, roster in rosters.items():
            if all(map(self.presence.has_lapsed, _processes(roster))):
                self._start_writes(self._controller.lapse(name))

    def silent_jobs(self) -> list[Roster]:
        """Return the jobs whose ranks have all been silent for over a third of the lease period."""
        early_s = self._controller.state.fabric.spec.controller.lease / 1e9 / 3
        return [
            roster
            for roster in self._controller.rosters.values()
            if all(self.presence.silence_s(each) > early_s for each in _processes(roster))
        ]

    def renew_leases(self, name: str) -> None:
        """Restart a job's leases: switches see its traffic, or the controller can reach none."""
        if roster := self._controller.rosters.get(name):
            for process in _processes(roster):
                self.presence.on_traffic(process)

    def resume_if_lapsed(self, process: Process) -> None:
        """Resume the process's job, if it was ended only because its leases ran out."""
        roster = self._controller.lapsed.get(process.job)
        if roster and roster.is_held_by(process.rank, process.ticket):
            self._start_writes(self._controller.resume(process.job))
            self.presence.on_request(process)
            log.warning("job %s is back, after its leases ran out", process.job)

    def advance_stale_epoch(self, name: str, known_epoch: int) -> None:
        """Advance a job's epoch if a rank has a later one, from a repair that was never saved."""
        job = self._controller.roster(name).job
        if job and job.epoch < known_epoch <= self._controller.epoch:
            self._start_writes(self._controller.renew(name, known_epoch))

    def recent_deaths(self) -> Mapping[str, Departure]:
        """Return, by job, the deaths of the last minute. The jobs may have ended since."""
        since_s = self.presence.now_s - _DEATH_KEPT_S
        self._recent_deaths = {
            job: (death, at_s)
            for job, (death, at_s) in self._recent_deaths.items()
            if at_s > since_s
        }
        return {job: death for job, (death, _) in self._recent_deaths.items()}

    def holds_rank(self, process: Process) -> bool:
        """Tell whether the process holds its rank."""
        roster = self._controller.rosters.get(process.job)
        return bool(roster and roster.is_held_by(process.rank, process.ticket))

    def _free_rank(self, process: Process, ending: Ending) -> Rollout:
        name, rank, _ = process
        departure = self._controller.roster(name).departure(rank, ending)
        writes = self._controller.leave(name, rank, ending)
        if departure.is_death:
            log.warning("in job %s, %s", name, departure)
            roster = self._controller.rosters.get(name)
            # A job that is killed as a whole leaves nobody waiting.
            if roster and any(map(self.presence.is_alive, _processes(roster))):
                self._recent_deaths.setdefault(name, (departure, self.presence.now_s))
        return writes

    def _evict_if_lapsed(self, roster: Roster, request: RankRequest) -> None:
        """Evict a process whose lease has lapsed, if one of the same run asks for its rank."""
        seat = roster.seats.get(request.rank)
        if not (seat and roster.is_open and roster.is_of_run(request.run)):
            return
        holder = Process(roster.name, request.rank, seat.ticket)
        if seat.present and seat.ticket != request.ticket and self.presence.has_lapsed(holder):
            self._start_writes(self._free_rank(holder, "left"))


def _processes(roster: Roster) -> Iterator[Process]:
    seats = roster.seats.items()
    return (Process(roster.name, rank, seat.ticket) for rank, seat in seats if seat.present)
