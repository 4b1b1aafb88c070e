"""Queue files: a fabric of sites, each site's GPUs, the datasets and the jobs."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from treadle_controller.fabric import Fabric, FabricSpec
from treadle_controller.fabric.load import FabricSource, read_fabric
from treadle_controller.fabric.spec import LONGEST_LISTS
from treadle_controller.fabric.values import Name, one_or_more
from treadle_core.documents import AnyPath, Document, FieldError, Section, read_document, suggestion
from treadle_core.errors import TreadleError
from treadle_core.units import DurationNs, SizeBytes
from treadle_lab.placement.model import HOUR_S, Cluster, Dataset, Job, Queue, Site

FORMAT_VERSION = 1
MAX_SITES, MAX_JOBS = 16, 2000
_LONGEST_H = 10_000


def _version(version: int) -> int:
    if version != FORMAT_VERSION:
        raise ValueError(f"this Treadle reads version {FORMAT_VERSION}, not {version}: upgrade it")
    return version


def _not_too_long(time_ns: int) -> int:
    if time_ns > _LONGEST_H * HOUR_S * 10**9:
        raise ValueError(f"this is more than {_LONGEST_H:,} h, the limit")
    return time_ns


def _not_too_short(time_ns: int) -> int:
    if time_ns < 10**9:
        raise ValueError("a job takes at least 1 s")
    return time_ns


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, but found {str(value).lower()}")
    return value


_Number = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False), BeforeValidator(_not_boolean)]
_Gpus = Annotated[int, Field(ge=1, le=10**6), BeforeValidator(_not_boolean)]
_Time = Annotated[DurationNs, AfterValidator(_not_too_long)]
_RunTime = Annotated[_Time, AfterValidator(_not_too_short)]


class SiteSpec(Section):
    """One of the fabric's sites. One that only stores data has no GPUs."""

    gpus: Annotated[int, Field(ge=0, le=10**6), BeforeValidator(_not_boolean)]
    speed: Annotated[float, Field(ge=0.01, le=100), BeforeValidator(_not_boolean)] = 1
    watts_per_gpu: _Number = 0
    price_per_kwh: _Number = 0
    carbon_g_per_kwh: _Number = 0


class DatasetSpec(Section):
    """A dataset, and the sites that have it at first."""

    size: Annotated[SizeBytes, Field(ge=1, le=10**18)]
    at: Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(one_or_more)]


class JobSpec(Section):
    """A job. Policies see its `duration`, and never `actual`."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    gpus: _Gpus
    duration: _RunTime
    actual: _RunTime | None = None
    arrival: _Time = 0
    data: str | None = None


class Costs(Section):
    """What time and carbon are worth, in the currency of `price_per_kwh`."""

    job_hour: Annotated[float, Field(ge=1e-3, le=1e9), BeforeValidator(_not_boolean)]
    carbon_tonne: _Number = 0


class QueueSpec(Section):
    """All of a queue file but its fabric."""

    version: Annotated[int, AfterValidator(_version)] = FORMAT_VERSION
    sites: Mapping[Name, SiteSpec]
    datasets: Mapping[str, DatasetSpec] = {}
    jobs: tuple[JobSpec, ...]
    costs: Costs | None = None


def read_queue_file(path: AnyPath) -> Document:
    """Read a queue's text into plain data."""
    return read_document(path, {**LONGEST_LISTS, "jobs": MAX_JOBS})


def is_queue(document: Document, if_unclear: bool) -> bool:
    """Return whether a file is meant as a queue, and not as a scenario."""
    keys = document.data.keys() if isinstance(document.data, dict) else set()
    return "traffic" not in keys and (if_unclear or bool(keys & {"sites", "datasets", "jobs"}))


def load_queue(path: AnyPath) -> Queue:
    """Read a queue file, or raise an error that gives the line and a likely fix."""
    return read_queue(read_queue_file(path))


def read_queue(document: Document) -> Queue:
    """Like `load_queue`, for a document that has been read."""
    is_named = isinstance(document.data, dict) and isinstance(document.data.get("fabric"), str)
    spec: Any = document.validate(_file_model(is_named))
    try:
        for fault in _faults(spec):
            raise fault
        return _queue(spec, _fabric(spec.fabric, document.path.parent))
    except FieldError as error:
        raise document.locate(error) from None


@cache
def _file_model(fabric_is_named: bool) -> type[QueueSpec]:
    fabric = str if fabric_is_named else FabricSpec
    return create_model("QueueFile", __base__=QueueSpec, fabric=(fabric, ...))


def _fabric(given: str | FabricSpec, folder: Path) -> Fabric:
    try:
        source = read_fabric(folder / given) if isinstance(given, str) else FabricSource(given)
        if not source.spec.sites:
            raise TreadleError("it has no `sites`: list each site's switches there")
        return source.fabric
    except FieldError as error:
        raise FieldError(("fabric", *error.location), error.problem) from None
    except TreadleError as error:
        raise FieldError(("fabric",), str(error)) from None


def _faults(spec: QueueSpec) -> Iterator[FieldError]:
    for key, count, limit in (
        ("sites", len(spec.sites), MAX_SITES),
        ("jobs", len(spec.jobs), MAX_JOBS),
    ):
        if not 1 <= count <= limit:
            yield FieldError((key,), f"there are {count:,}, and must be from 1 to {limit:,}")
    yield from _energy_faults(spec)
    for name, dataset in spec.datasets.items():
        for site in (each for each in dataset.at if each not in spec.sites):
            problem = f"{site!r} is not under `sites`{suggestion(site, spec.sites)}"
            yield FieldError(("datasets", name, "at"), problem)
    most_gpus = max(site.gpus for site in spec.sites.values())
    names = set()
    for index, job in enumerate(spec.jobs):
        if job.name in names:
            yield FieldError(("jobs", index, "name"), f"an earlier job is named {job.name!r}")
        names.add(job.name)
        if job.gpus > most_gpus:
            problem = f"a job runs in one site, and the largest has {most_gpus:,} GPUs"
            yield FieldError(("jobs", index, "gpus"), problem)
        if job.data is not None and job.data not in spec.datasets:
            problem = f"no dataset is named {job.data!r}{suggestion(job.data, spec.datasets)}"
            yield FieldError(("jobs", index, "data"), problem)


def _energy_faults(spec: QueueSpec) -> Iterator[FieldError]:
    """A site that left a figure out would look free of charge, and draw every job."""
    given = {name: site.model_fields_set for name, site in spec.sites.items() if site.gpus}
    wanted = set[str]().union(*given.values()) - {"gpus", "speed"}
    if spec.costs:
        wanted.add("carbon_g_per_kwh" if spec.costs.carbon_tonne else "price_per_kwh")
    if wanted:
        wanted.add("watts_per_gpu")
    for name, keys in given.items():
        for key in sorted(wanted - keys):
            yield FieldError(("sites", name), f"add {key}: energy is counted for all sites or none")


def _queue(spec: QueueSpec, fabric: Fabric) -> Queue:
    for name in (each for each in spec.sites if each not in fabric.spec.sites):
        problem = f"the fabric has no such site{suggestion(name, fabric.spec.sites)}"
        raise FieldError(("sites", name), problem)
    site_numbers = {name: number for number, name in enumerate(spec.sites)}
    data_numbers = {name: number for number, name in enumerate(spec.datasets)}
    cluster = Cluster(
        fabric,
        tuple(Site(name, **site.model_dump()) for name, site in spec.sites.items()),
        tuple(
            Dataset(name, each.size, frozenset(site_numbers[site] for site in each.at))
            for name, each in spec.datasets.items()
        ),
        spec.costs.job_hour if spec.costs else None,
        spec.costs.carbon_tonne if spec.costs else 0,
    )
    actual_s = {}
    for each in spec.jobs:
        dataset = None if each.data is None else data_numbers[each.data]
        job = Job(each.name, each.arrival / 1e9, each.gpus, each.duration / 1e9, dataset)
        actual_s[job] = (each.actual or each.duration) / 1e9
    return Queue(cluster, actual_s)
