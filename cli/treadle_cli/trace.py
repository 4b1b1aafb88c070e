"""`treadle trace`."""

import os
from typing import Annotated, Any

import typer

from treadle_cli.fabric import api
from treadle_cli.output import JsonFlag, print_json, print_table
from treadle_core.api_urls import job_url
from treadle_core.errors import TreadleError


def trace(
    source: Annotated[str | None, typer.Argument(metavar="SOURCE")] = None,
    destination: Annotated[str | None, typer.Argument(metavar="DESTINATION")] = None,
    packets: Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")] = 1,
    passive: Annotated[
        bool, typer.Option("--passive", help="Send nothing, and watch the hosts' own traffic.")
    ] = False,
    as_json: JsonFlag = False,
    job: Annotated[
        str | None,
        typer.Option(help="Show this job's multicast and aggregation. The hosts are optional."),
    ] = None,
) -> None:
    """Show a flow's path, with each hop's latency and queue. Outside a lab, it is always passive.

    Example: treadle trace h1 h8
    """
    if job is not None:
        found = _trees(job, source, destination)
        titles = [each["flow"]["label"] for each in found]
    elif source and destination:
        found = _paths(source, destination, packets, passive)
        ends = "{source}:{source_port} to {destination}:{destination_port}"
        titles = [ends.format_map(each) for each in found]
    else:
        raise typer.BadParameter("name two hosts, as in `treadle trace h1 h8`, or give --job")
    if as_json:
        print_json(found)
        return
    for title, each in zip(titles, found, strict=True):
        missing = " (some hops are missing)" * (not each["complete"])
        print_table(map(_row, each["hops"]), title + missing)


def _paths(source: str, destination: str, packets: int, passive: bool) -> Any:
    from treadle_lab.live import trace as in_lab
    from treadle_lab.live.lab import Lab, NoLabError

    try:
        lab = None if passive or os.environ.get("TREADLE_CONTROLLER") else Lab()
    except NoLabError:
        lab = None
    if lab:
        paths = in_lab.trace(lab, source, destination, packets)
    else:
        paths = api("POST", "traces", source=source, destination=destination, packets=packets)
    if not paths:
        raise TreadleError(f"no TCP or UDP packet from {source} reached {destination} within 10 s")
    return paths


def _trees(job: str, source: str | None, destination: str | None) -> Any:
    route = f"{job_url(job)}/traces"
    if not (trees := api("POST", route, source=source, destination=destination)):
        ends = f" from {source}" * bool(source) + f" to {destination}" * bool(destination)
        raise TreadleError(f"job {job} sent no multicast or aggregation packet{ends} within 10 s")
    return trees


def _row(hop: dict[str, Any]) -> dict[str, Any]:
    from treadle_core.units import format_duration

    latency_ns, queue, depth = hop["latency_ns"], hop["queue"], hop["queue_depth"]
    return {
        "from": hop["came_from"],
        "switch": hop["switch"],
        "to": hop["went_to"] or "(the sum)",
        "latency": "?" if latency_ns is None else format_duration(latency_ns),
        "queue": "?" if queue is None else queue,
        f"depth in {hop['queue_unit']}": "?" if depth is None else depth,
    }
