"""`treadle bench jobs`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report
from treadle_cli.output import JsonFlag


def command(
    kills: Annotated[int, typer.Option(min=1, help="Trials for each kind of call.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Time how soon a call fails after another rank is killed or falls out of step.

    Example: treadle bench jobs --kills 3
    """
    from treadle_lab.bench.jobs import run

    report(run(kills), as_json)
