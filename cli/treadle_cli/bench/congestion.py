"""The benchmarks of congestion control: `treadle bench ici`, `hpcc`, `ns3` and `spray`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.progress import Progress

from treadle_cli.bench.report import report
from treadle_cli.output import JsonFlag, errors

QuickFlag = Annotated[bool, typer.Option("--quick", help="Run few cases, with one seed.")]


def ici(
    quick: QuickFlag = False,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each case, with seeds from 1.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Compare ICI with PFC and DCQCN, on both programs, in virtual time. It takes 35 CPU-minutes.

    Example: treadle bench ici --quick
    """
    from treadle_lab.bench.ici import run

    with _progress() as on_progress:
        result = run(quick=quick, seeds=seeds, on_progress=on_progress)
    report(result, as_json)


def hpcc(quick: QuickFlag = False, as_json: JsonFlag = False) -> None:
    """Compare HPCC with DCQCN on 320 hosts, in virtual time. It takes 2 CPU-minutes.

    Example: treadle bench hpcc --quick
    """
    from treadle_lab.bench.hpcc import run

    with _progress() as on_progress:
        result = run(quick=quick, on_progress=on_progress)
    report(result, as_json)


def ns3(quick: QuickFlag = False, as_json: JsonFlag = False) -> None:
    """Check DCQCN and HPCC against ns3-datacenter's recorded results. It takes 2 CPU-minutes.

    Example: treadle bench ns3 --quick
    """
    from treadle_lab.bench.ns3 import run

    with _progress() as on_progress:
        result = run(quick=quick, on_progress=on_progress)
    report(result, as_json)


def spray(quick: QuickFlag = False, as_json: JsonFlag = False) -> None:
    """Measure spraying on 1,024 hosts, and compare it with uet-htsim. It takes 5 CPU-minutes.

    Example: treadle bench spray --quick
    """
    from treadle_lab.bench.spray import run

    with _progress() as on_progress:
        result = run(quick=quick, on_progress=on_progress)
    report(result, as_json)


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    # The runs fork, so the progress bar must not have a refresh thread.
    shown = Progress(
        console=errors, transient=True, auto_refresh=False, disable=not errors.is_terminal
    )
    with shown:
        task = shown.add_task("runs", total=None)
        yield lambda done, total: shown.update(task, completed=done, total=total, refresh=True)
