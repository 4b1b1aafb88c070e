"""`treadle bench multicast`."""

from typing import Annotated

import typer

from treadle_cli.bench.report import report
from treadle_cli.output import JsonFlag


def command(
    virtual: Annotated[bool, typer.Option(help="The parts in virtual time.")] = True,
    live: Annotated[bool, typer.Option(help="The parts in Mininet, on the wall clock.")] = True,
    seed: int = 1,
    as_json: JsonFlag = False,
) -> None:
    """Compare sparse multicast with unicast, BIER and stateful groups; then loss, repair and push.

    Example: treadle bench multicast --no-live
    """
    from treadle_lab.bench.multicast import run

    report(run(virtual=virtual, live=live, seed=seed), as_json)
