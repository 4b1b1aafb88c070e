"""`treadle bench site`."""

from functools import partial
from typing import Annotated

import typer

from treadle_cli.bench.report import report_parts
from treadle_cli.output import JsonFlag


def command(
    parts: Annotated[
        list[str] | None,
        typer.Option(
            "--part",
            help="Only bonds, bgp, next-hop, sessions, restart, takeover or silent-takeover.",
        ),
    ] = None,
    runs: Annotated[int, typer.Option(min=1)] = 3,
    switch: Annotated[str, typer.Option(help="The switch of the bonds' labs.")] = "embedded",
    as_json: JsonFlag = False,
) -> None:
    """Time a bond's failover and BGP's changes, and count what a controller's restart drops.

    Example: treadle bench site --part bonds
    """
    from treadle_lab.bench.site import bonds, borders, sessions

    known = {
        "bonds": partial(bonds.run, runs, switch),
        "bgp": partial(borders.changes, runs),
        "next-hop": partial(borders.silent_next_hop, runs),
        "sessions": partial(sessions.live_changes),
        "restart": partial(borders.restarts, runs, standby=False),
        "takeover": partial(borders.restarts, runs, standby=True),
        "silent-takeover": partial(borders.restarts, runs, standby=True, is_silent=True),
    }
    report_parts(known, parts, as_json)
