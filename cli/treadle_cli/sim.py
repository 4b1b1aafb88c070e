"""`treadle sim`: its arguments. `sim_runs` does the work, and is slow to import."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from treadle_cli.options import ForceFlag, PluginOption, ProgramOption
from treadle_cli.output import JsonFlag, console, print_json
from treadle_core.errors import TreadleError
from treadle_core.memory import gc_relaxed
from treadle_core.outputs import Outputs
from treadle_core.units import format_count, format_size


class _RunsByDefault(TyperGroup):
    """Lets `treadle sim FILE` stand for `treadle sim run FILE`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = bool(args) and args[0] in self.commands
        return super().parse_args(ctx, args if named else ["run", *(args or ["--help"])])


app = typer.Typer(
    cls=_RunsByDefault,
    help="Run a scenario in virtual time.\n\nExample: treadle sim examples/scenarios/incast.yaml",
)

_Scenario = Annotated[Path, typer.Argument(metavar="SCENARIO", help="A scenario file.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a value, such as nic.algorithm=hpcc."),
]
_Seed = Annotated[int | None, typer.Option(min=0, help="Replace the scenario's seed.")]
SeedsOption = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=1, help="Repeat each case with N seeds, and give means and intervals."
    ),
]
FiguresOption = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Write each plot as SVG, PDF and CSV.")
]
ReportOption = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a page of plots.")
]
ClusterOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
ClusterPlaintextFlag = Annotated[
    bool,
    typer.Option("--cluster-plaintext", help="Reach the scheduler over a network with no TLS."),
]
FreshFlag = Annotated[bool, typer.Option("--fresh", help="Run every case, and reuse no kept run.")]
_Csv = Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write a line for each flow.")]
_Switch = Annotated[str, typer.Option(help="embedded, or a Tofino profile to emulate.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, help="How many runs at once. By default, one for each core.")
]


@app.command()
def run(
    scenario: _Scenario,
    settings: SetOption = None,
    seed: _Seed = None,
    seeds: SeedsOption = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Run every combination of these values."),
    ] = None,
    report: ReportOption = None,
    figures: FiguresOption = None,
    csv: _Csv = None,
    pcap: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE[:PORT][=FILE]", help="Capture a link, or all of a node's."),
    ] = None,
    trace: Annotated[
        int | None,
        typer.Option(metavar="FLOW", min=1, help="Show the table hits and queues of this flow."),
    ] = None,
    switch: _Switch = "embedded",
    program: ProgramOption = None,
    plugins: PluginOption = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="How many runs at once: by default, one for each core. Of a single run, how many "
            "threads, up to 16: by default, one.",
        ),
    ] = None,
    cluster: ClusterOption = None,
    plaintext: ClusterPlaintextFlag = False,
    fresh: FreshFlag = False,
    as_json: JsonFlag = False,
    replay: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the run for `treadle ui --replay`.")
    ] = None,
    fct: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write completion times for HPCC's analysis scripts."),
    ] = None,
    timeline: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", help="Write the jobs' iterations for Perfetto."),
    ] = None,
    force: ForceFlag = False,
) -> None:
    """Run a scenario in virtual time. See also `treadle sim compare --help`.

    Example: treadle sim examples/scenarios/incast.yaml --report incast.html
    """
    with gc_relaxed():
        from treadle_cli.sim_runs import Request

    with Outputs(force=force) as outputs:
        given = scenario, settings, seed, switch, program, plugins, outputs, report, csv, as_json
        request = Request(
            *given, seeds=seeds, figures=figures, cluster=cluster, plaintext=plaintext, fresh=fresh
        )
        request.run(sweep or [], pcap or [], trace, workers, replay, fct, timeline)


@app.command()
def compare(
    scenario: _Scenario,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="By default, the scenario's `compare` section."),
    ] = None,
    settings: SetOption = None,
    seed: _Seed = None,
    seeds: SeedsOption = None,
    report: ReportOption = None,
    figures: FiguresOption = None,
    csv: _Csv = None,
    switch: _Switch = "embedded",
    program: ProgramOption = None,
    plugins: PluginOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    plaintext: ClusterPlaintextFlag = False,
    fresh: FreshFlag = False,
    as_json: JsonFlag = False,
    force: ForceFlag = False,
) -> None:
    """Run a scenario as written, and then with one thing changed at a time.

    Example: treadle sim compare examples/scenarios/incast.yaml --vary switch.buffer=6MB,32MB
    """
    from treadle_cli.sim_runs import Request

    with Outputs(force=force) as outputs:
        given = scenario, settings, seed, switch, program, plugins, outputs, report, csv, as_json
        request = Request(
            *given, seeds=seeds, figures=figures, cluster=cluster, plaintext=plaintext, fresh=fresh
        )
        request.compare(vary or [], workers)


@app.command()
def kept(
    clear: Annotated[bool, typer.Option("--clear", help="Delete them all.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show where sweeps keep their finished runs, and how much room those take.

    Example: treadle sim kept --clear
    """
    from treadle_lab.sim.batch.kept import KeptRuns

    runs = KeptRuns()
    try:
        if clear:
            runs.trim(0)
        sizes = runs.sizes()
    except OSError as error:
        raise TreadleError(f"cannot use {runs.folder}: {error.strerror}") from None
    if as_json:
        room = {"bytes": sum(sizes), "most_bytes": runs.most_bytes}
        print_json({"folder": runs.folder, "runs": len(sizes), **room})
    else:
        used = f"{format_size(sum(sizes))} of at most {format_size(runs.most_bytes)}"
        console.print(f"{format_count(len(sizes), 'run')}, {used}, in {runs.folder}")
