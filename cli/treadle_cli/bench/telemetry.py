"""`treadle bench telemetry`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report_parts
from treadle_cli.output import JsonFlag


def command(
    parts: Annotated[
        list[str] | None, typer.Option("--part", help="Only reports, grey, healthy or lab.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the collector's speed, and how soon a lossy link is found.

    Example: treadle bench telemetry --part reports
    """
    from treadle_lab.bench.telemetry import PARTS

    report_parts(PARTS, parts, as_json)
