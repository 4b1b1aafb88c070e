"""`treadle bench controller`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report
from treadle_cli.output import JsonFlag
from treadle_core.documents import suggestion
from treadle_core.errors import TreadleError


def command(
    parts: Annotated[
        list[str] | None, typer.Option("--part", help="Only decide, confirm, plan or takeover.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time the controller's reaction to dead links, and a plan for 50,000 endpoints.

    Example: treadle bench controller --part decide
    """
    from treadle_lab.bench import combined
    from treadle_lab.bench.controller import PARTS

    for part in (part for part in parts or () if part not in PARTS):
        raise TreadleError(f"there is no part {part!r}{suggestion(part, PARTS)}")
    report(combined(PARTS[part]() for part in parts or PARTS), as_json)
