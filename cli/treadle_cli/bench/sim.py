"""`treadle bench sim`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report
from treadle_cli.output import JsonFlag


def command(
    scale: Annotated[float, typer.Option(min=0.01, max=100, help="Multiplies the traffic.")] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Measure the speed and memory of virtual time, and how they grow with the traffic.

    Example: treadle bench sim
    """
    from treadle_lab.bench.sim import run

    report(run(scale), as_json)
