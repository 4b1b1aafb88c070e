"""`treadle bench tofino`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report_parts
from treadle_cli.output import JsonFlag


def command(
    parts: Annotated[
        list[str] | None,
        typer.Option("--part", help="Only speed, allreduce or multicast; repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the Tofino programs with v1model's, on the embedded switch. It takes 3 CPU-minutes.

    Example: treadle bench tofino --part multicast
    """
    from treadle_lab.bench.tofino import PARTS

    report_parts(PARTS, parts, as_json)
