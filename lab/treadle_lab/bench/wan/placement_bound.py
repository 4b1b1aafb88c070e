"""A mean completion time that no placement of a queue can beat."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from treadle_lab.placement.model import Queue

_INTERVALS = 48


def least_mean_completion_s(queue: Queue) -> float:
    """Solve an easier problem, in which the future is known and all data is everywhere.

    A job may be split into shares that start at different sites and times, and a site's GPUs limit
    only each interval's mean use. That use is linear in a start, except where the job's start or
    end crosses an edge of an interval, so those starts stand for all others.
    """
    sites = queue.cluster.sites
    work = sum(job.gpus * time_s for job, time_s in queue.actual_s.items())
    busy_s = work / sum(site.gpus * site.speed for site in sites)
    horizon_s = 1.25 * max(busy_s, *(job.arrival_s for job in queue.actual_s))
    edges_s, length_s = np.linspace(0, horizon_s, _INTERVALS + 1, retstep=True)
    columns = []
    for number, (job, actual_s) in enumerate(queue.actual_s.items()):
        for place, site in enumerate(sites):
            if site.gpus >= job.gpus:
                time_s = actual_s / site.speed
                starts_s = np.unique(np.append(edges_s, edges_s - time_s).clip(job.arrival_s))
                facts = number, place, job.gpus / site.gpus, job.arrival_s
                columns += [(*facts, start_s, start_s + time_s) for start_s in starts_s]
    numbers, places, shares, arrivals_s, starts_s, ends_s = np.array(columns).T
    overlaps_s = np.minimum(edges_s[1:, None], ends_s) - np.maximum(edges_s[:-1, None], starts_s)
    used = overlaps_s.clip(0) / length_s * shares
    result = linprog(
        ends_s - arrivals_s,
        A_ub=sparse.vstack([sparse.csr_array(used * (places == n)) for n in range(len(sites))]),
        b_ub=np.ones(len(sites) * _INTERVALS),
        A_eq=sparse.csr_array((np.ones(len(columns)), (numbers.astype(int), range(len(columns))))),
        b_eq=np.ones(len(queue.actual_s)),
        options={"presolve": False},
    )
    return float(result.fun) / len(queue.actual_s)
