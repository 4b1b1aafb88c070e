"""`treadle bench controller`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report_parts
from treadle_cli.output import JsonFlag


def command(
    parts: Annotated[
        list[str] | None, typer.Option("--part", help="Only decide, confirm, plan or takeover.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time the controller's reaction to dead links, and a plan for 50,000 endpoints.

    Example: treadle bench controller --part decide
    """
    from treadle_lab.bench.controller import PARTS

    report_parts(PARTS, parts, as_json)
