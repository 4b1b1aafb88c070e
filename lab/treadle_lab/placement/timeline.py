"""Plays a queue through time, and asks a policy what to do at every event."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from treadle_core.errors import TreadleError
from treadle_lab.placement.model import Cluster, Job, Policy, Queue, Replica, Site, Start, State
from treadle_lab.placement.routes import fair_rates


class Transport(Protocol):
    """What moves datasets between sites."""

    copied_bytes: dict[Replica, float]

    def advance(
        self, copies: Mapping[Replica, int], now_s: float, until_s: float
    ) -> tuple[float, list[Replica]]:
        """Run the copies until a time, or until some end. Return the time, and those."""


class FluidTransport:
    """Copies share the WAN's links max-min fairly, with no packets and no delay."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.copied_bytes: dict[Replica, float] = {}

    def advance(
        self, copies: Mapping[Replica, int], now_s: float, until_s: float
    ) -> tuple[float, list[Replica]]:
        """See `Transport`."""
        cluster, copied = self._cluster, self.copied_bytes
        routes = [cluster.routes[source, replica.site] for replica, source in copies.items()]
        rates = dict(zip(copies, fair_rates(routes), strict=True))
        ends_s = {
            each: now_s + (cluster.datasets[each.dataset].size_bytes - copied.get(each, 0)) / rate
            for each, rate in rates.items()
        }
        until_s = max(now_s, min([until_s, *ends_s.values()]))
        for each, rate in rates.items():
            copied[each] = copied.get(each, 0) + rate * (until_s - now_s)
        return until_s, [each for each, end_s in ends_s.items() if end_s <= until_s]


@dataclass(frozen=True)
class Placed:
    """Where and when a job ran."""

    job: Job
    site: Site
    start_s: float
    end_s: float

    @property
    def completion_s(self) -> float:
        """From its arrival to its end."""
        return self.end_s - self.job.arrival_s

    @property
    def kwh(self) -> float:
        """The energy that its GPUs used."""
        return self.site.kwh(self.job.gpus, self.end_s - self.start_s)


@dataclass(frozen=True)
class Copied:
    """A copy, from its first bytes to its last. `source` is where the last came from."""

    replica: Replica
    source: int
    start_s: float
    end_s: float
    moved_bytes: float
    is_finished: bool


@dataclass(frozen=True)
class Outcome:
    """What became of a queue."""

    jobs: list[Placed]
    """In order of start."""
    copies: list[Copied]
    """In order of start, unfinished ones included."""

    @property
    def wan_bytes(self) -> float:
        """What the copies moved. A byte counts once, however many links it crossed."""
        return sum(each.moved_bytes for each in self.copies)

    @property
    def mean_completion_s(self) -> float:
        """The mean time from arrival to end."""
        return fmean(each.completion_s for each in self.jobs)

    @property
    def longest_completion_s(self) -> float:
        """The longest time from arrival to end."""
        return max(each.completion_s for each in self.jobs)

    @property
    def kwh(self) -> float:
        """The energy that the jobs' GPUs used."""
        return sum(each.kwh for each in self.jobs)

    @property
    def energy_cost(self) -> float:
        """That energy at the sites' prices."""
        return sum(each.kwh * each.site.price_per_kwh for each in self.jobs)

    @property
    def carbon_kg(self) -> float:
        """The carbon dioxide emitted for that energy."""
        return sum(each.kwh * each.site.carbon_g_per_kwh for each in self.jobs) / 1000


class Timeline:
    """One run of a queue. It alone knows the jobs to come, and how long each really takes."""

    def __init__(self, queue: Queue, transport: Transport | None = None) -> None:
        self._queue, self._cluster = queue, queue.cluster
        self._transport = transport or FluidTransport(queue.cluster)
        self._coming = deque(sorted(queue.actual_s, key=lambda job: job.arrival_s))
        self._now_s = 0.0
        self._waiting: dict[Job, None] = {}
        self._running: dict[Job, Start] = {}
        self._ends_s: dict[Job, float] = {}
        self._free_gpus = [site.gpus for site in queue.cluster.sites]
        self._holders = [each.sites for each in queue.cluster.datasets]
        self._copying: dict[Replica, int] = {}
        self._copy_starts_s: dict[Replica, float] = {}
        self._copy_ends: dict[Replica, tuple[int, float]] = {}  # the latest source and time
        self._placed: list[Placed] = []
        self.cost_s = 0.0
        """The time that jobs have spent since their arrivals, plus their energy as a delay."""

    @property
    def state(self) -> State:
        """What a policy may know now. It is valid until the timeline moves on."""
        return State(
            self._cluster,
            self._now_s,
            list(self._waiting),
            self._running,
            self._holders,
            self._copying,
            self._transport.copied_bytes,
        )

    @property
    def outcome(self) -> Outcome:
        """What has happened so far."""
        copies = [
            Copied(
                replica,
                source,
                self._copy_starts_s[replica],
                end_s,
                self._transport.copied_bytes.get(replica, 0),
                is_finished=replica.site in self._holders[replica.dataset],
            )
            for replica, (source, end_s) in self._copy_ends.items()
        ]
        return Outcome(self._placed, copies)

    def next_arrival(self, policy: Policy) -> Job | None:
        """Run until one more job waits, and return it. With none to come, run to the end.

        Jobs that arrive together all wait before the policy is asked about any.
        """
        while not (self._coming and self._coming[0].arrival_s <= self._now_s):
            if not (self._coming or self._waiting or self._running):
                return None
            self._decide(policy)
            self._advance()
        self._waiting[job := self._coming.popleft()] = None
        return job

    def _decide(self, policy: Policy) -> None:
        if not self._waiting:
            self._copying = {}
            return
        decision = policy(self.state)
        for job, site in decision.starts.items():
            self._start(job, site)
        for replica, source in decision.copies.items():
            holders = self._holders[replica.dataset]
            if source not in holders or replica.site in holders:
                name = self._cluster.datasets[replica.dataset].name
                raise TreadleError(
                    f"the policy must copy {name} from where it is to where it is not"
                )
            self._copy_starts_s.setdefault(replica, self._now_s)
        self._copying = dict(decision.copies)

    def _start(self, job: Job, number: int) -> None:
        site = self._cluster.sites[number]
        has_data = job.dataset is None or number in self._holders[job.dataset]
        if job not in self._waiting or job.gpus > self._free_gpus[number] or not has_data:
            raise TreadleError(
                f"the policy cannot start {job.name} in {site.name}: "
                "a job must be waiting, and have its data and enough free GPUs there"
            )
        time_s = self._queue.actual_s[job] / site.speed
        del self._waiting[job]
        self._free_gpus[number] -= job.gpus
        self._running[job], self._ends_s[job] = Start(number, self._now_s), self._now_s + time_s
        self._placed.append(Placed(job, site, self._now_s, self._ends_s[job]))
        self.cost_s += self._cluster.energy_as_delay_s(site, job.gpus, time_s)

    def _advance(self) -> None:
        arrival_s = self._coming[0].arrival_s if self._coming else math.inf
        until_s = min([arrival_s, *self._ends_s.values()])
        if until_s == math.inf and not self._copying:
            raise TreadleError("the policy starts no job and no copy, though nothing else runs")
        now_s, whole = self._transport.advance(self._copying, self._now_s, until_s)
        self.cost_s += (now_s - self._now_s) * (len(self._waiting) + len(self._running))
        self._now_s = now_s
        self._copy_ends |= {replica: (source, now_s) for replica, source in self._copying.items()}
        for replica in whole:
            self._holders[replica.dataset] |= {replica.site}
            del self._copying[replica]
        for job in [job for job, end_s in self._ends_s.items() if end_s <= now_s]:
            del self._ends_s[job]
            self._free_gpus[self._running.pop(job).site] += job.gpus


def run(queue: Queue, policy: Policy, transport: Transport | None = None) -> Outcome:
    """Play a whole queue under a policy."""
    timeline = Timeline(queue, transport)
    while timeline.next_arrival(policy):
        pass
    return timeline.outcome
