"""Who has joined which job. Every function here returns a new value and changes nothing."""

import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from treadle_controller.fabric import Endpoint, Fabric
from treadle_controller.state import Mechanism, State
from treadle_core.errors import TreadleError
from treadle_core.jobs import Grant, Job

MAX_JOBS = 4095
MAX_WORLD_SIZE = 65_535


class NotFoundError(TreadleError):
    """There is no such job, or that process no longer has a rank in it."""


@dataclass(frozen=True)
class Seat:
    """One process's hold on a rank."""

    endpoint: str
    ticket: str
    """Chosen by the process, so that it may repeat a request, and no successor passes for it."""
    joined: int
    present: bool = True


@dataclass(frozen=True)
class Roster:
    """A job, from its first rank's arrival until its last rank has gone."""

    name: str
    world_size: int
    options: Mapping[str, int]
    seats: Mapping[int, Seat] = field(default_factory=dict)
    job: Job | None = None
    """Once every rank has joined."""

    @property
    def missing(self) -> list[int]:
        """The ranks that have not joined, or have gone."""
        present = {rank for rank, seat in self.seats.items() if seat.present}
        return [rank for rank in range(self.world_size) if rank not in present]

    def seat(self, rank: int, ticket: str) -> Seat:
        """Return a rank's seat, if that process still holds it."""
        seat = self.seats.get(rank)
        if not seat or not seat.present:
            raise NotFoundError(f"rank {rank} of job {self.name} has left, or its lease ran out")
        if seat.ticket != ticket:
            raise NotFoundError(f"another process has joined job {self.name} as rank {rank}")
        return seat

    def without(self, rank: int) -> "Roster":
        """Return the roster after a rank has gone. A formed job keeps its place for a successor."""
        seats = dict(self.seats)
        gone = seats.pop(rank)
        return replace(
            self, seats=seats | {rank: replace(gone, present=False)} if self.job else seats
        )


@dataclass(frozen=True)
class Application:
    """A process's request for a rank."""

    name: str
    rank: int
    world_size: int
    endpoint: Endpoint
    ticket: str = ""
    options: Mapping[str, int] = field(default_factory=dict)


def admit(roster: Roster | None, request: Application, epoch: int) -> Roster:
    """Return the roster with the applicant seated, or raise an error that says why not."""
    name, rank, world_size = request.name, request.rank, request.world_size
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}", name):
        raise TreadleError(f"{name!r} is not a job name: use letters, digits, '.', '-' and '_'")
    if not 1 <= world_size <= MAX_WORLD_SIZE:
        raise TreadleError(f"world_size must be from 1 to {MAX_WORLD_SIZE:,}, not {world_size}")
    if not 0 <= rank < world_size:
        raise TreadleError(f"rank must be from 0 to {world_size - 1}, not {rank}")
    roster = roster or Roster(name, world_size, request.options)
    for what, theirs, ours in (
        ("world_size", roster.world_size, world_size),
        ("options", dict(roster.options), dict(request.options)),
    ):
        if theirs != ours:
            raise TreadleError(
                f"job {name} has {what} {theirs}, but rank {rank} asks for {ours}; "
                f"if that job is over, `treadle jobs --end {name}` frees its name"
            )
    for other, seat in roster.seats.items():
        if other != rank and seat.endpoint == request.endpoint.name:
            raise TreadleError(
                f"{seat.endpoint} is already rank {other} of job {name}, so it cannot be rank "
                f"{rank}: each rank of a job needs a NIC of its own"
            )
    seat = Seat(request.endpoint.name, request.ticket, epoch)
    return replace(roster, seats={**roster.seats, rank: seat})


def full_roster(name: str, endpoints: Iterable[Endpoint]) -> Roster:
    """Return a roster with these endpoints as its ranks, for planning with no live hosts."""
    seats = {rank: Seat(endpoint.name, "", 1) for rank, endpoint in enumerate(endpoints)}
    return Roster(name, len(seats), {}, seats)


def grant(
    state: State,
    mechanisms: Sequence[Mechanism],
    rosters: Mapping[str, Roster],
    epoch: int,
    renewed: Container[str] = (),
) -> tuple[Mapping[str, Roster], int]:
    """Ask the mechanisms about each full roster in turn. Return the rosters and the last epoch."""
    result = dict(rosters)
    for name, roster in rosters.items():
        if len(roster.seats) < roster.world_size:
            continue
        seats = [roster.seats[rank] for rank in range(roster.world_size)]
        job = replace(
            roster.job or Job(name, _free_id(result, epoch + 1), 0, (), (), roster.options),
            members=tuple(state.fabric.endpoints[seat.endpoint].id for seat in seats),
            joined=tuple(seat.joined for seat in seats),
        )
        others = replace(state, jobs=tuple(each for each in jobs_of(result) if each.name != name))
        job = replace(job, grants=_grants(others, mechanisms, job))
        if name in renewed or job != roster.job:
            epoch += 1
            result[name] = replace(roster, job=replace(job, epoch=epoch))
    return result, epoch


def jobs_of(rosters: Mapping[str, Roster]) -> tuple[Job, ...]:
    """Return the jobs that have formed."""
    return tuple(roster.job for roster in rosters.values() if roster.job)


def surviving(rosters: Mapping[str, Roster], fabric: Fabric) -> Mapping[str, Roster]:
    """Return the rosters whose every endpoint is in `fabric`."""
    return {
        name: roster
        for name, roster in rosters.items()
        if all(seat.endpoint in fabric.endpoints for seat in roster.seats.values())
    }


def _grants(state: State, mechanisms: Sequence[Mechanism], job: Job) -> Mapping[str, Grant]:
    grants = {}
    for mechanism in mechanisms:
        try:
            granted = mechanism.grant(state, job)
        except TreadleError:
            if not job.epoch:
                raise
            granted = job.grants.get(mechanism.name)  # a running job must not hold up a reroute
        if granted is not None:
            grants[mechanism.name] = json.loads(json.dumps(granted))  # as hosts will read it
    return grants


def _free_id(rosters: Mapping[str, Roster], epoch: int) -> int:
    """Return an unused id. Starting from the epoch keeps a job's id from being reused soon."""
    used = {roster.job.id for roster in rosters.values() if roster.job}
    for step in range(MAX_JOBS):
        if (job_id := (epoch + step - 1) % MAX_JOBS + 1) not in used:
            return job_id
    raise TreadleError(f"the fabric already runs {MAX_JOBS:,} jobs, the limit")
