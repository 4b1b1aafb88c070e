"""A policy that plans the waiting jobs together, as a linear program that HiGHS solves.

A variable is the share of a job that starts at one site at one time. The sum of the jobs' costs is
minimised, within each site's free GPU time in each interval and each trunk's time until each
interval's end. The solution gives the jobs' order, and its dual values give a price for a GPU at
each site and time: the delay that holding it causes to others. Jobs are then booked in that order,
each where its estimated time plus that price is least.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linprog

from treadle_core.errors import TreadleError
from treadle_lab.placement.model import Decision, Job, Replica, State
from treadle_lab.placement.routes import Trunk
from treadle_lab.placement.schedule import FreeGpus, Option, Schedule

MOST_PLANNED = 64
"""A program has only this many jobs, those of least GPU time. The others come after them."""
_INTERVALS = 10
"""They grow geometrically, since only the near future is acted on."""
_TIE_BREAK = 0.99
"""Dual prices leave a job indifferent between sites that the solution tells apart."""

_Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Plan:
    """A solution. Its times are on the queue's clock."""

    starts_s: dict[Job, float]
    sites: dict[Job, int]
    """Where most of each job went."""
    edges_s: _Floats
    prices_s: _Floats
    """For each site and each edge of an interval, the price of holding one GPU until then."""

    def cost_s(self, now_s: float, job: Job, option: Option) -> float:
        """Return an option's own cost, plus the price of its GPUs."""
        span_s = now_s + option.start_s, now_s + option.end_s
        before_s, after_s = np.interp(span_s, self.edges_s, self.prices_s[option.site])
        cost_s = option.cost_s + job.gpus * float(after_s - before_s)
        return cost_s * (_TIE_BREAK if self.sites.get(job) == option.site else 1)


class Solver:
    """The policy, for one run. It solves again for a new job, or when all that it planned began."""

    def __init__(self) -> None:
        self._plan: Plan | None = None
        self._known: set[Job] = set()

    def __call__(self, state: State) -> Decision:
        schedule = Schedule(state)
        jobs = sorted(state.waiting, key=lambda job: job.gpu_seconds)
        plan, first = self._plan, jobs[:MOST_PLANNED]
        if not plan or not self._known.issuperset(first) or plan.starts_s.keys().isdisjoint(jobs):
            plan = self._plan = solve(state, schedule, first)
            self._known = set(jobs)
        jobs.sort(key=lambda job: plan.starts_s.get(job, np.inf))
        schedule.book_in_order(jobs, partial(plan.cost_s, state.now_s))
        return schedule.decision


def solve(state: State, schedule: Schedule, jobs: Sequence[Job]) -> Plan:
    """Plan some waiting jobs around what a schedule holds."""
    choices = [(n, job, option) for n, job in enumerate(jobs) for option in schedule.options(job)]
    numbers, gpus, sites, earliest_s, times_s, costs_s = np.array(
        [(n, job.gpus, o.site, o.start_s, o.end_s - o.start_s, o.cost_s) for n, job, o in choices]
    ).T
    unit_s = float(np.median([job.duration_s for job in jobs]))
    capacity = sum(site.gpus * site.speed for site in state.cluster.sites)
    horizon_s = (
        max(each.times_s[-1] for each in schedule.free)
        + sum(job.gpu_seconds for job in jobs) / capacity
        + max(job.duration_s for job in jobs)
    )
    edges_s = np.concatenate([[0], np.geomspace(unit_s / 8, horizon_s, _INTERVALS)])
    lengths_s = np.diff(edges_s)

    # A choice starts at its earliest, or at a later edge. Past the last there is always room.
    choice, edge = np.nonzero(np.append(edges_s[1:], np.inf) > earliest_s[:, None])
    starts_s = np.maximum(edges_s[edge], earliest_s[choice])
    overlaps_s = np.minimum(edges_s[1:, None], starts_s + times_s[choice]) - np.maximum(
        edges_s[:-1, None], starts_s
    )
    held = overlaps_s.clip(0) / lengths_s[:, None] * gpus[choice]
    at_site = sites[choice] == np.arange(len(schedule.free))[:, None]
    trunks_s = _trunk_loads_s(state, choices)[:, choice]
    has_started = (starts_s < edges_s[1:, None]) / edges_s[1:, None]
    limits = [_mean_free(each, edges_s) for each in schedule.free]
    shares = sparse.csr_array(
        (np.ones(len(choice)), (numbers[choice].astype(int), np.arange(len(choice))))
    )
    result = linprog(
        (starts_s - earliest_s[choice] + costs_s[choice]) / unit_s,
        A_ub=sparse.vstack(
            [_for_each_interval(at_site, held), _for_each_interval(trunks_s, has_started)]
        ),
        b_ub=np.concatenate([*limits, np.ones(len(trunks_s) * _INTERVALS)]),
        A_eq=shares,
        b_eq=np.ones(len(jobs)),
        method="highs",
        options={"presolve": False},  # it takes longer than it saves
    )
    if not result.success:
        raise TreadleError(f"the solver failed ({result.message}): use --policy shortest-first")
    duals = -result.ineqlin.marginals.reshape(-1, _INTERVALS)[: len(schedule.free)]
    mean_starts_s = state.now_s + shares @ (result.x * starts_s)
    main_sites = (shares @ (result.x * at_site).T).argmax(axis=1)
    return Plan(
        dict(zip(jobs, mean_starts_s.tolist(), strict=True)),
        dict(zip(jobs, main_sites.tolist(), strict=True)),
        state.now_s + edges_s,
        np.pad(np.cumsum(duals * unit_s, axis=1), ((0, 0), (1, 0))),
    )


def _for_each_interval(resources: NDArray[Any], intervals: _Floats) -> sparse.coo_array:
    """Return a row for each resource and interval: the product of their two rows."""
    resource, column = np.nonzero(resources)
    values = resources[resource, column] * intervals[:, column]
    interval, entry = np.nonzero(values)
    places = resource[entry] * _INTERVALS + interval, column[entry]
    shape = len(resources) * _INTERVALS, intervals.shape[1]
    return sparse.coo_array((values[interval, entry], places), shape)


def _mean_free(free: FreeGpus, edges_s: _Floats) -> _Floats:
    times_s = np.append(free.times_s, 2 * edges_s[-1])
    gpu_seconds = np.append(0, np.cumsum(np.diff(times_s) * free.counts))
    return np.asarray(np.diff(np.interp(edges_s, times_s, gpu_seconds)) / np.diff(edges_s))


def _trunk_loads_s(state: State, choices: Sequence[tuple[int, Job, Option]]) -> _Floats:
    """For each trunk, the time that each choice's copy takes. A dataset's readers share that."""
    readers = Counter((job.dataset, option.site) for _, job, option in choices)
    loads_s: dict[Trunk, _Floats] = defaultdict(partial(np.zeros, len(choices)))
    for index, (_, job, option) in enumerate(choices):
        if job.dataset is not None and option.source is not None:
            replica = Replica(job.dataset, option.site)
            size_bytes = state.missing_bytes(replica) / readers[replica]
            for trunk, cost in state.cluster.routes[option.source, option.site].items():
                loads_s[trunk][index] = size_bytes * cost
    return np.array([*loads_s.values()]).reshape(-1, len(choices))
