"""Who has joined which job. Every function here returns a new value and changes nothing."""

import hashlib
import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from treadle_controller.fabric import Endpoint, Fabric
from treadle_controller.fabric.tenants import first_apart
from treadle_controller.fabric.wan import site_numbers
from treadle_controller.state import Mechanism, State
from treadle_core.documents import suggestion
from treadle_core.errors import TreadleError
from treadle_core.jobs import MAX_RANKS_PER_NIC, REPLACEMENT_OPTION, Departure, Ending, Grant, Job

MAX_JOBS = 4095
MAX_WORLD_SIZE = 65_535


class NotFoundError(TreadleError):
    """There is no such job, or that process no longer has a rank in it."""


class NameInUseError(TreadleError):
    """The job of that name has no place for this process."""


class NameNotFreeYetError(NameInUseError):
    """The job of that name may be about to end, so it is worth asking again."""


@dataclass(frozen=True)
class Seat:
    """The process that holds one rank of a job. `joined` is the epoch in which it came."""

    endpoint: str
    ticket: str
    """Chosen by the process. It tells a repeated request from that of a replacement."""
    joined: int
    present: bool = True


@dataclass(frozen=True)
class Roster:
    """A job's membership list, from its first rank's arrival until its last rank has gone."""

    name: str
    world_size: int
    options: Mapping[str, int]
    seats: Mapping[int, Seat] = field(default_factory=dict)
    job: Job | None = None
    """None until every rank has joined."""
    run_digest: str | None = None
    """A hash of `RankRequest.run`, if the ranks gave one."""
    departures: tuple[Departure, ...] = ()
    """The ranks that have gone and have not been replaced, the earliest first."""

    @property
    def awaits_replacements(self) -> bool:
        """Whether the job asked to wait for a replacement when a rank goes."""
        return bool(self.options.get(REPLACEMENT_OPTION))

    @property
    def is_open(self) -> bool:
        """Whether a process may take a vacant rank. If not, the job never has that rank again."""
        has_failed = any(each.is_death for each in self.departures)
        return self.awaits_replacements or not (self.job or has_failed)

    @property
    def final_departures(self) -> tuple[Departure, ...]:
        """The departures that no replacement can make good, so the other ranks should fail."""
        return () if self.is_open else self.departures

    def is_of_run(self, run: str | None) -> bool:
        """Tell whether a process with this identity, or with none, belongs here."""
        return self.run_digest == _digest(self.name, run)

    @property
    def missing(self) -> list[int]:
        """The ranks that have not joined, or have gone."""
        present = {rank for rank, seat in self.seats.items() if seat.present}
        return [rank for rank in range(self.world_size) if rank not in present]

    def is_held_by(self, rank: int, ticket: str) -> bool:
        """Tell whether the process with this ticket holds the rank."""
        seat = self.seats.get(rank)
        return bool(seat and seat.present and seat.ticket == ticket)

    def seat(self, rank: int, ticket: str) -> Seat:
        """Return a rank's seat, if that process still holds it."""
        seat = self.seats.get(rank)
        if not seat or not seat.present:
            raise NotFoundError(f"rank {rank} of job {self.name} has left, or was taken for dead")
        if seat.ticket != ticket:
            raise NotFoundError(f"another process has joined job {self.name} as rank {rank}")
        return seat

    def departure(self, rank: int, ending: Ending) -> Departure:
        """Return the record that a rank has left or died."""
        return Departure(rank, self.seats[rank].endpoint, ending)

    def without(self, rank: int, ending: Ending) -> "Roster":
        """Return the roster after a rank has gone. A formed job keeps its seat, for its plan."""
        seats = dict(self.seats)
        gone = seats.pop(rank)
        return replace(
            self,
            seats=seats | {rank: replace(gone, present=False)} if self.job else seats,
            departures=(*self.departures, self.departure(rank, ending)),
        )


@dataclass(frozen=True)
class RankRequest:
    """A process's request for a rank."""

    name: str
    rank: int
    world_size: int
    endpoint: Endpoint
    ticket: str = ""
    options: Mapping[str, int] = field(default_factory=dict)
    run: str | None = None
    """A secret that tells the ranks of this run from another run with the same job name."""


def check_request(state: State, mechanisms: Sequence[Mechanism], request: RankRequest) -> None:
    """Raise an error if no job could ever be as `request` asks."""
    name, rank, world_size = request.name, request.rank, request.world_size
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}", name):
        raise TreadleError(f"{name!r} is not a job name: use letters, digits, '.', '-' and '_'")
    most = min(len(state.fabric.endpoints) * MAX_RANKS_PER_NIC, MAX_WORLD_SIZE)
    if not 1 <= world_size <= most:
        raise TreadleError(
            f"world_size must be from 1 to {most:,}, not {world_size:,}: "
            f"a NIC can have up to {MAX_RANKS_PER_NIC} ranks of a job"
        )
    if not 0 <= rank < world_size:
        raise TreadleError(f"rank must be from 0 to {world_size - 1}, not {rank}")
    known = [REPLACEMENT_OPTION, *(option for each in mechanisms for option in each.job_options)]
    for option in request.options:
        if option not in known:
            raise TreadleError(f"a job has no option {option!r}{suggestion(option, known)}")
    if request.options.get(REPLACEMENT_OPTION) and not request.run:
        raise TreadleError(
            f"{REPLACEMENT_OPTION} needs the run's identity, to tell a replacement from another "
            "run: pass every rank the same `run=`, or set TREADLE_RUN"
        )
    for mechanism in mechanisms:
        mechanism.check_options(state, request.options)


def check_tenant(fabric: Fabric, roster: Roster | None, request: RankRequest) -> None:
    """Refuse a rank that may not reach the job's others. The error says nothing of those."""
    if (
        roster
        and fabric.has_vrfs
        and first_apart(fabric, [request.endpoint, *_nics(fabric, roster)])
    ):
        raise NameInUseError(
            f"job {request.name} has hosts of a tenant that {request.endpoint.name} may not reach: "
            "choose another name or, if this is the same job, hosts of one tenant"
        )


def check_sites(fabric: Fabric, roster: Roster | None, request: RankRequest) -> None:
    """Refuse a job in several sites that would wait for replacements, which lack its messages."""
    if fabric.wan_links and roster and roster.awaits_replacements:
        sites = sorted(
            {fabric.site_of(each) for each in (request.endpoint, *_nics(fabric, roster))}
        )
        if len(sites) > 1:
            raise TreadleError(
                f"with {REPLACEMENT_OPTION}, a job must be in one site, and not in "
                f"{' and '.join(sites)}"
            )


def _nics(fabric: Fabric, roster: Roster) -> list[Endpoint]:
    return [fabric.endpoints[seat.endpoint] for seat in roster.seats.values()]


def admit(roster: Roster | None, request: RankRequest, epoch: int) -> Roster:
    """Return the roster with the requested rank filled, or raise an error that says why not."""
    name, rank = request.name, request.rank
    if roster:
        _check_rank_is_free(roster, request)
    else:
        run_digest = _digest(name, request.run)
        roster = Roster(name, request.world_size, request.options, run_digest=run_digest)
    return replace(
        roster,
        seats={**roster.seats, rank: Seat(request.endpoint.name, request.ticket, epoch)},
        departures=tuple(each for each in roster.departures if each.rank != rank),
    )


def withdraw(roster: Roster, rank: int, before: Roster | None) -> Roster:
    """Return the roster as if `rank` had not been admitted to `before`. Later events still hold."""
    departures = roster.departures
    seats = {other: seat for other, seat in roster.seats.items() if other != rank}
    if before:
        departures = (*(each for each in before.departures if each.rank == rank), *departures)
    if before and before.job and roster.job:
        return replace(roster, seats=seats | {rank: before.seats[rank]}, departures=departures)
    present = {other: seat for other, seat in seats.items() if seat.present}
    return replace(roster, seats=present, job=None, departures=departures)


def _check_rank_is_free(roster: Roster, request: RankRequest) -> None:
    name, rank = request.name, request.rank
    advice = f"if that job is over, `treadle jobs --end {name}` frees its name"
    if not roster.is_open and roster.missing:
        raise NameNotFreeYetError(f"an earlier run of job {name} still has live ranks; {advice}")
    if not roster.is_of_run(request.run):
        raise NameInUseError(
            f"job {name} belongs to another run: choose another name or, if this is the same "
            f"run, give every rank the same `run=` or TREADLE_RUN; {advice}"
        )
    for what, theirs, ours in (
        ("world_size", roster.world_size, request.world_size),
        ("options", dict(roster.options), dict(request.options)),
    ):
        if theirs != ours:
            raise NameInUseError(
                f"job {name} has {what} {theirs}, but rank {rank} asks for {ours}; {advice}"
            )
    nic = request.endpoint.name
    sharing = [each for each, seat in roster.seats.items() if each != rank and seat.endpoint == nic]
    if sharing and roster.awaits_replacements:
        raise NameInUseError(
            f"{nic} is already rank {sharing[0]} of job {name}, so it cannot be rank {rank}: with "
            f"{REPLACEMENT_OPTION}, each rank needs a NIC of its own"
        )
    if len(sharing) >= MAX_RANKS_PER_NIC:
        raise NameInUseError(f"{nic} already has {len(sharing)} ranks of job {name}, the limit")
    if rank in roster.seats and roster.seats[rank].present:
        raise NameInUseError(
            f"another process is rank {rank} of job {name}: choose another name; {advice}"
        )


def _digest(name: str, run: str | None) -> str | None:
    """Whoever knows a run's identity can join its job, so only a hash is stored."""
    return hashlib.sha256(json.dumps([name, run]).encode()).hexdigest() if run else None


def full_roster(name: str, endpoints: Iterable[Endpoint]) -> Roster:
    """Return a roster with these endpoints as its ranks, for planning with no live hosts."""
    seats = {rank: Seat(endpoint.name, "", 1) for rank, endpoint in enumerate(endpoints)}
    return Roster(name, len(seats), {}, seats)


def roster_on_every_leaf(fabric: Fabric) -> Roster:
    """Return a job for checks: some mechanisms plan nothing for a leaf that has none."""
    by_tenant: dict[str, dict[str, Endpoint]] = {}
    for each in fabric.endpoints.values():
        by_tenant.setdefault(each.tenant, {})[each.switch] = each
    return full_roster("check", max(by_tenant.values(), key=len).values())


def grant(
    state: State,
    mechanisms: Sequence[Mechanism],
    rosters: Mapping[str, Roster],
    epoch: int,
    renewed: Container[str] = (),
    *,
    is_only_a_join: bool = False,
) -> tuple[Mapping[str, Roster], int]:
    """Have the mechanisms grant each full job its resources. Also return the latest epoch.

    `is_only_a_join` says that only the jobs in `renewed` have changed since the last call.
    """
    result = dict(rosters)
    granting = [each for each in mechanisms if type(each).grant is not Mechanism.grant]
    others_stay = is_only_a_join and all(each.keeps_grants for each in granting)
    for name, roster in rosters.items():
        if len(roster.seats) < roster.world_size or (others_stay and name not in renewed):
            continue
        seats = [roster.seats[rank] for rank in range(roster.world_size)]
        job = replace(
            roster.job or Job(name, _free_id(result, epoch + 1), 0, (), (), roster.options),
            members=tuple(state.fabric.endpoints[seat.endpoint].id for seat in seats),
            joined=tuple(seat.joined for seat in seats),
            sites=_sites(state.fabric, roster),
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
    """Return the rosters whose endpoints are all in `fabric`, and may all reach each other.

    Running ranks cannot regroup, so those that shared a site must still do so, and no others.
    """
    return {
        name: roster
        for name, roster in rosters.items()
        if all(seat.endpoint in fabric.endpoints for seat in roster.seats.values())
        and not first_apart(fabric, _nics(fabric, roster))
        and (not roster.job or roster.job.sites == _sites(fabric, roster))
    }


def _sites(fabric: Fabric, roster: Roster) -> tuple[int, ...]:
    seats = (roster.seats[rank] for rank in range(roster.world_size))
    return site_numbers(fabric, (fabric.endpoints[seat.endpoint] for seat in seats))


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
