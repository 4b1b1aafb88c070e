"""`treadle trace`."""

import os
from typing import Annotated

import typer

from treadle_cli.fabric import api
from treadle_cli.output import JsonFlag, print_json, print_table
from treadle_core.errors import TreadleError


def trace(
    source: str,
    destination: str,
    packets: Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")] = 1,
    passive: Annotated[
        bool, typer.Option("--passive", help="Send nothing, and watch the hosts' own traffic.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a flow's path, with each hop's latency and queue. Outside a lab, it is always passive.

    Example: treadle trace h1 h8
    """
    from treadle_core.units import format_duration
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
    if as_json:
        print_json(paths)
    for path in () if as_json else paths:
        title = "{source}:{source_port} to {destination}:{destination_port}".format_map(path)
        rows = (
            {
                "from": hop["came_from"],
                "switch": hop["switch"],
                "to": hop["went_to"],
                "latency": format_duration(hop["latency_ns"]),
                "queue": hop["queue"],
                f"depth in {hop['queue_unit']}": hop["queue_depth"],
            }
            for hop in path["hops"]
        )
        print_table(rows, title + " (some hops are missing)" * (not path["complete"]))
