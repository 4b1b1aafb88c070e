"""`treadle bench wan`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report_parts
from treadle_cli.output import JsonFlag


def command(
    parts: Annotated[
        list[str] | None,
        typer.Option(
            "--part",
            help="Only goodput, schemes, example, connections, sharing, paths, placement, "
            "learning or lab; repeatable.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the transport between sites, on long and lossy links.

    Example: treadle bench wan --part example
    """
    from treadle_lab.bench.wan import PARTS

    report_parts(PARTS, parts, as_json)
