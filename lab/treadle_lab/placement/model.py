"""Sites, datasets and jobs, and what a policy sees of them and answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from treadle_controller.fabric import Fabric
from treadle_lab.placement.routes import Routes, wan_routes

HOUR_S = 3600


@dataclass(frozen=True)
class Site:
    """A site's GPUs, which are all alike."""

    name: str
    gpus: int
    speed: float = 1
    watts_per_gpu: float = 0
    price_per_kwh: float = 0
    carbon_g_per_kwh: float = 0

    def kwh(self, gpus: int, time_s: float) -> float:
        """Return the energy that some of its GPUs use in a time."""
        return gpus * self.watts_per_gpu / 1000 * time_s / HOUR_S


@dataclass(frozen=True)
class Dataset:
    """What a job reads. `sites` are the numbers of those that have it at first."""

    name: str
    size_bytes: int
    sites: frozenset[int]


@dataclass(frozen=True, eq=False)
class Job:
    """A job as it is submitted. It runs in one site, and holds its GPUs until it ends."""

    name: str
    arrival_s: float
    gpus: int
    duration_s: float
    """Its owner's estimate, at a site of speed 1."""
    dataset: int | None = None

    @property
    def gpu_seconds(self) -> float:
        """Its estimated work."""
        return self.gpus * self.duration_s


@dataclass(frozen=True)
class Cluster:
    """All that is known before any job comes. Sites and datasets are numbered by their place."""

    fabric: Fabric
    sites: tuple[Site, ...]
    datasets: tuple[Dataset, ...]
    cost_per_job_hour: float | None = None
    """What it is worth to end a job an hour sooner. With None, only time counts."""
    cost_per_carbon_tonne: float = 0

    @cached_property
    def routes(self) -> Routes:
        """The WAN's routes between the sites."""
        return wan_routes(self.fabric, [site.name for site in self.sites])

    def energy_as_delay_s(self, site: Site, gpus: int, time_s: float) -> float:
        """Return the delay that costs as much as a run's energy and carbon."""
        if self.cost_per_job_hour is None:
            return 0
        per_kwh = site.price_per_kwh + site.carbon_g_per_kwh / 1e6 * self.cost_per_carbon_tonne
        return site.kwh(gpus, time_s) * per_kwh / self.cost_per_job_hour * HOUR_S


@dataclass(frozen=True)
class Queue:
    """A cluster and its jobs. No policy is shown this, since it holds the future."""

    cluster: Cluster
    actual_s: Mapping[Job, float]
    """Every job, with the time that it really takes at speed 1."""


class Replica(NamedTuple):
    """A dataset at a site."""

    dataset: int
    site: int


class Start(NamedTuple):
    """Where and when a job began to run."""

    site: int
    time_s: float


@dataclass(frozen=True)
class State:
    """What a policy knows at one moment."""

    cluster: Cluster
    now_s: float
    waiting: Sequence[Job]
    """In order of arrival."""
    running: Mapping[Job, Start]
    holders: Sequence[frozenset[int]]
    """For each dataset, the sites that have all of it."""
    copying: Mapping[Replica, int]
    """The copies under way, with their sources."""
    copied_bytes: Mapping[Replica, float]
    """How far each copy has come, paused ones included."""

    def missing_bytes(self, replica: Replica) -> float:
        """Return what a site still lacks of a dataset that it does not hold."""
        size_bytes = self.cluster.datasets[replica.dataset].size_bytes
        return max(size_bytes - self.copied_bytes.get(replica, 0), 1)


@dataclass(frozen=True)
class Decision:
    """What to do until the next arrival, or the next end of a job or of a copy."""

    starts: Mapping[Job, int]
    """The jobs to start now, with their sites."""
    copies: Mapping[Replica, int]
    """The copies to run, with their sources. Any other is paused, and keeps its bytes."""


Policy = Callable[[State], Decision]
