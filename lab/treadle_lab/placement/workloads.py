"""Synthetic queues, for training and for judging policies. docs/benchmarks.md gives the reasons."""

import zlib
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np

from treadle_controller.fabric import Fabric, FabricSpec, build_fabric
from treadle_lab.placement.model import HOUR_S, Cluster, Dataset, Job, Queue, Site

LOADS = 0.6, 0.9, 1.2
"""The work that arrives, over what the GPUs can do: quiet, busy, and a rush with a backlog."""
FIRST_TEST_SEED = 2**32
"""Training and tuning use only seeds below this."""

_JOBS, _DATASETS = 150, 50
_SITE_GPUS = {"a": 128, "b": 64, "c": 64, "d": 32}
_JOB_GPUS = {4: 0.3, 8: 0.3, 16: 0.2, 32: 0.15, 64: 0.05}
_MEDIAN_DURATION_S, _LONGEST_S = HOUR_S / 2, 24 * HOUR_S
_ESTIMATE_SIGMA = 0.3


@dataclass(frozen=True)
class Family:
    """A kind of workload. Durations and sizes are log-normal."""

    median_bytes: float = 200e9
    duration_sigma: float = 1
    largest_burst: int = 1
    """Jobs of one burst arrive together, and share a dataset and a number of GPUs."""
    is_ring: bool = False


TRAINING_FAMILIES = {
    "compute": Family(),
    "data": Family(median_bytes=2e12),
    "sweeps": Family(median_bytes=1e12, largest_burst=10),
}
FAMILIES = {
    **TRAINING_FAMILIES,
    "long-tail": Family(median_bytes=1e12, duration_sigma=1.6, is_ring=True),
}


def generate(family: str, load: float, seed: int) -> Queue:
    """Return a queue, with sites and datasets of its own."""
    kind = FAMILIES[family]
    random = np.random.default_rng([seed, zlib.crc32(f"{family} {load}".encode())])
    sites = tuple(
        Site(
            name,
            int(gpus),
            speed=random.uniform(0.5, 1.5),
            watts_per_gpu=random.uniform(400, 700),
            price_per_kwh=random.uniform(0.05, 0.25),
            carbon_g_per_kwh=random.uniform(50, 700),
        )
        for name, gpus in zip(_SITE_GPUS, random.permutation([*_SITE_GPUS.values()]), strict=True)
    )
    datasets = tuple(
        Dataset(
            f"data{n}",
            round(kind.median_bytes * random.lognormal()),
            frozenset([int(random.integers(len(sites)))]),
        )
        for n in range(_DATASETS)
    )
    popularity = 1 / np.arange(1, _DATASETS + 1)
    actual_s: dict[Job, float] = {}
    arrival = 0.0
    while len(actual_s) < _JOBS:
        arrival += random.exponential()
        gpus = int(random.choice([*_JOB_GPUS], p=[*_JOB_GPUS.values()]))
        dataset = int(random.choice(_DATASETS, p=popularity / popularity.sum()))
        for _ in range(min(int(random.integers(kind.largest_burst)) + 1, _JOBS - len(actual_s))):
            time_s = min(_MEDIAN_DURATION_S * random.lognormal(0, kind.duration_sigma), _LONGEST_S)
            estimate_s = time_s * random.lognormal(0, _ESTIMATE_SIGMA)
            actual_s[Job(f"job{len(actual_s)}", arrival, gpus, estimate_s, dataset)] = time_s
    work = sum(job.gpus * time_s for job, time_s in actual_s.items())
    stretch = work / sum(site.gpus * site.speed for site in sites) / load / arrival
    return Queue(
        Cluster(_fabric(kind.is_ring), sites, datasets),
        {replace(job, arrival_s=job.arrival_s * stretch): s for job, s in actual_s.items()},
    )


def training_queue(seed: int) -> Queue:
    """Return a queue of any load, and of any family but the one that is kept for judging."""
    random = np.random.default_rng(seed)
    family, load = str(random.choice([*TRAINING_FAMILIES])), float(random.choice(LOADS))
    return generate(family, load, seed % FIRST_TEST_SEED)


def resampled(queue: Queue, seed: int) -> Queue:
    """Return a queue like another: its arrival times, with jobs drawn from it at random."""
    random = np.random.default_rng(seed)
    jobs = list(queue.actual_s)
    drawn = [jobs[index] for index in random.integers(len(jobs), size=len(jobs))]
    actual_s = {
        replace(job, name=slot.name, arrival_s=slot.arrival_s): queue.actual_s[job]
        for slot, job in zip(jobs, drawn, strict=True)
    }
    return Queue(queue.cluster, actual_s)


@cache
def _fabric(is_ring: bool) -> Fabric:
    names = list(_SITE_GPUS)
    ring = zip(names, [*names[1:], names[0]], strict=True)
    wan = [
        {"ends": list(ends), "rate": "10G", "delay": "12.5 ms", "loss": "0.1%"}
        for ends in (ring if is_ring else combinations(names, 2))
    ]
    spec = {
        "mtu": 4200,
        "switches": names,
        "hosts": [f"{name}-store" for name in names],
        "sites": {name: [name] for name in names},
        "links": [*([f"{name}-store", name] for name in names), *wan],
    }
    return build_fabric(FabricSpec.model_validate(spec))
