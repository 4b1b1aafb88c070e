"""What a learner sees of a job that arrives, and how its action steers that job.

An action has two numbers from -1 to 1 for each site. The first scales the job's estimated time at
that site. The mean of the second scales its GPU time, which sets its place in the queue. Both last
until the job starts. All zeros is the shortest-first policy, so a learner has only to correct it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from treadle_core.errors import TreadleError
from treadle_lab.placement.model import HOUR_S, Decision, Job, State
from treadle_lab.placement.schedule import Option, Schedule

Array = NDArray[np.float32]

FEATURES, ACTIONS = 14, 2
"""For each site."""
FEATURE_LIMIT = 5.0


class Steering:
    """A policy that follows the action given for each job."""

    def __init__(self) -> None:
        self._site_factors: dict[Job, list[float]] = {}
        self._ranks: dict[Job, float] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._ranks

    def __call__(self, state: State) -> Decision:
        return self._schedule(state, math.inf).decision

    def steer(self, job: Job, action: Array) -> None:
        """Take the action for a job, as a row for each site."""
        if len(places := np.flatnonzero(np.isnan(action))):
            raise TreadleError(
                f"action[{places[0]}] is NaN, for the job {job.name}: give numbers from -1 to 1"
            )
        action = action.clip(-1, 1)
        self._site_factors[job] = np.exp(action[:, 0] / 2).tolist()
        self._ranks[job] = job.gpu_seconds * math.exp(2 * float(action[:, 1].mean()))

    def observe(self, state: State, job: Job) -> Array:
        """Return a row for each site: the job's prospects there, behind the shorter jobs."""
        sites = state.cluster.sites
        schedule = self._schedule(state, job.gpu_seconds)
        options = {option.site: option for option in schedule.options(job)}
        least_s = min(options.values()).cost_s
        fastest, all_gpus = max(each.speed for each in sites), sum(each.gpus for each in sites)
        others = [each for each in state.waiting if each in self]
        shared = [
            math.log(job.duration_s / HOUR_S),
            math.log(job.gpus / all_gpus) + 3,
            math.log1p(len(others)),
            math.log1p(sum(each.gpu_seconds for each in others) / all_gpus / HOUR_S),
            sum(schedule.idle_gpus) / all_gpus,
        ]
        rows = np.zeros((len(sites), FEATURES), np.float32)
        for number, option in options.items():
            site = sites[number]
            rows[number] = [
                1,  # the site is large enough
                math.log(option.cost_s / least_s),
                math.log1p(option.ready_s / job.duration_s),
                math.log1p(option.start_s / job.duration_s),
                (option.cost_s - option.end_s) / option.cost_s,
                site.speed / fastest,
                site.gpus / all_gpus,
                schedule.idle_gpus[number] / site.gpus,
                job.gpus / site.gpus,
                *shared,
            ]
        return rows.clip(-FEATURE_LIMIT, FEATURE_LIMIT)

    def _schedule(self, state: State, last_rank: float) -> Schedule:
        jobs = [job for job in state.waiting if job in self and self._ranks[job] <= last_rank]
        schedule = Schedule(state)
        schedule.book_in_order(sorted(jobs, key=self._ranks.__getitem__), self._cost_s)
        return schedule

    def _cost_s(self, job: Job, option: Option) -> float:
        return option.cost_s * self._site_factors[job][option.site]


class Learned:
    """A policy for one run, which asks a trained network about each job that arrives."""

    def __init__(self, act: Callable[[Array], Array]) -> None:
        self._act, self._steering = act, Steering()

    def __call__(self, state: State) -> Decision:
        for job in state.waiting:
            if job not in self._steering:
                self._steering.steer(job, self._act(self._steering.observe(state, job)))
        return self._steering(state)
