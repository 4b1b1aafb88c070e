"""The estimates that every policy shares: when a job could have its data and GPUs at a site.

A policy builds a new schedule at every event, and books the waiting jobs in an order of its own.
Only what the schedule starts now is acted on, so a job is tied to no site until it runs.

A booking informs the estimates of later jobs, but keeps no GPU idle: any job may start on GPUs that
are free now. Of the forms of backfilling, this one gives the greedy policy its lowest mean.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from treadle_lab.placement.model import Decision, Job, Replica, State
from treadle_lab.placement.routes import Trunk

MOST_BOOKED_AHEAD = 64
"""A schedule ends when this many of its jobs must wait, which bounds the cost of an event."""
_OVERRUN = 0.1
"""A job that has outrun its estimate is expected to need this share of it more."""


class FreeGpus:
    """A site's free GPUs from now on: `counts[i]` of them from `times_s[i]` to the next time."""

    def __init__(self, gpus: int, ends: Iterable[tuple[float, int]]) -> None:
        ends = sorted(ends)
        self.times_s, self.counts = [0.0], [gpus - sum(held for _, held in ends)]
        for end_s, held in ends:
            self.times_s.append(end_s)
            self.counts.append(self.counts[-1] + held)

    def earliest_s(self, gpus: int, ready_s: float, time_s: float) -> float:
        """Return the first time, from `ready_s` on, at which the GPUs are free for long enough."""
        times_s, counts, start_s = self.times_s, self.counts, ready_s
        for index in range(bisect_right(times_s, ready_s) - 1, len(times_s)):
            if times_s[index] >= start_s + time_s:
                break
            if counts[index] < gpus:
                start_s = times_s[index + 1]
        return start_s

    def take(self, gpus: int, start_s: float, end_s: float) -> None:
        """Book GPUs."""
        for index in range(self._split(start_s), self._split(end_s)):
            self.counts[index] -= gpus

    def _split(self, time_s: float) -> int:
        index = bisect_right(self.times_s, time_s)
        if self.times_s[index - 1] == time_s:
            return index - 1
        self.times_s.insert(index, time_s)
        self.counts.insert(index, self.counts[index - 1])
        return index


class Option(NamedTuple):
    """A job's prospects at one site. Times count from now."""

    cost_s: float
    """Its end, plus its energy as a delay."""
    site: int
    source: int | None
    """Where a new copy of its data would come from."""
    ready_s: float
    start_s: float
    end_s: float


class Schedule:
    """The running jobs and copies, and the jobs that have been booked after them."""

    def __init__(self, state: State) -> None:
        self._state, self._cluster = state, state.cluster
        sites = state.cluster.sites
        ends: list[list[tuple[float, int]]] = [[] for _ in sites]
        for job, (site, start_s) in state.running.items():
            time_s = job.duration_s / sites[site].speed
            left_s = start_s + time_s - state.now_s
            ends[site].append((left_s if left_s > 0 else _OVERRUN * time_s, job.gpus))
        self.free = [FreeGpus(site.gpus, each) for site, each in zip(sites, ends, strict=True)]
        self.idle_gpus = [each.counts[0] for each in self.free]
        self._loads_s: dict[Trunk, dict[Replica, float]] = defaultdict(dict)
        for replica, source in state.copying.items():
            self._load(replica, source)
        self._ready_s: dict[Replica, float] = {}
        self._starts: dict[Job, int] = {}
        self._copies: dict[Replica, int] = {}
        self._booked_ahead = 0

    @property
    def is_full(self) -> bool:
        """Whether no more jobs should be booked."""
        return self._booked_ahead >= MOST_BOOKED_AHEAD

    @property
    def decision(self) -> Decision:
        """What the bookings so far need done now."""
        return Decision(self._starts, self._copies)

    def options(self, job: Job) -> list[Option]:
        """Return a job's prospects at each site that is large enough."""
        sites = self._cluster.sites
        return [self.option(job, n) for n, site in enumerate(sites) if site.gpus >= job.gpus]

    def option(self, job: Job, number: int) -> Option:
        """Return a job's prospects at a site. It may queue for GPUs while its data is copied."""
        site = self._cluster.sites[number]
        ready_s, source = self._data_ready(job.dataset, number)
        time_s = job.duration_s / site.speed
        starts_now = not ready_s and job.gpus <= self.idle_gpus[number]
        start_s = 0 if starts_now else self.free[number].earliest_s(job.gpus, ready_s, time_s)
        energy_s = self._cluster.energy_as_delay_s(site, job.gpus, time_s)
        end_s = start_s + time_s
        return Option(end_s + energy_s, number, source, ready_s, start_s, end_s)

    def book_in_order(
        self, jobs: Iterable[Job], cost: Callable[[Job, Option], float] = lambda _, o: o.cost_s
    ) -> None:
        """Book each job where it costs least, until the schedule is full."""
        for job in jobs:
            if self.is_full:
                return
            self.book(job, min(self.options(job), key=partial(cost, job)))

    def book(self, job: Job, option: Option) -> None:
        """Give a job the GPUs, and the copy, of one of its options."""
        self.free[option.site].take(job.gpus, option.start_s, option.end_s)
        if option.start_s:
            self._booked_ahead += 1
        else:
            self._starts[job] = option.site
            self.idle_gpus[option.site] -= job.gpus
        if job.dataset is not None and option.source is not None:
            replica = Replica(job.dataset, option.site)
            self._ready_s[replica] = option.ready_s
            self._copies[replica] = option.source
            self._load(replica, option.source)

    def _data_ready(self, dataset: int | None, site: int) -> tuple[float, int | None]:
        if dataset is None or site in (holders := self._state.holders[dataset]):
            return 0, None
        if (replica := Replica(dataset, site)) in self._ready_s:
            return self._ready_s[replica], None
        if replica in self._state.copying:
            holders = frozenset([self._state.copying[replica]])
        return min((self._copy_s(replica, source), source) for source in holders)

    def _copy_s(self, replica: Replica, source: int) -> float:
        """On a shared trunk, each other copy takes as much time as this one, or all it needs."""
        size_bytes, longest_s = self._state.missing_bytes(replica), 0.0
        for trunk, cost in self._cluster.routes[source, replica.site].items():
            total_s = alone_s = size_bytes * cost
            for other, load_s in self._loads_s[trunk].items():
                total_s += min(load_s, alone_s) if other != replica else 0
            longest_s = max(longest_s, total_s)
        return longest_s

    def _load(self, replica: Replica, source: int) -> None:
        for trunk, cost in self._cluster.routes[source, replica.site].items():
            self._loads_s[trunk][replica] = self._state.missing_bytes(replica) * cost
