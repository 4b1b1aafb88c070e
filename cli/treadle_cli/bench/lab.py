"""`treadle bench lab`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report
from treadle_cli.output import JsonFlag


def command(runs: Annotated[int, typer.Option(min=1)] = 5, as_json: JsonFlag = False) -> None:
    """Time `treadle lab up` until the first ping crosses the fabric.

    Example: treadle bench lab --runs 3
    """
    from treadle_lab.bench.lab import run

    report(run(runs), as_json)
