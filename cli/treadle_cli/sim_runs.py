"""Carries out `treadle sim`: prints the results, and writes the files asked for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from treadle_cli.options import print_notes
from treadle_cli.output import console, errors, print_json
from treadle_cli.progress import metered
from treadle_cli.sim_outputs import ResultFiles, print_tables
from treadle_core.documents import Document, parse_document
from treadle_core.errors import TreadleError
from treadle_core.memory import gc_relaxed
from treadle_core.outputs import Outputs
from treadle_core.strict_yaml import MAX_DEPTH
from treadle_core.units import format_duration
from treadle_lab.sim import tables
from treadle_lab.sim.batch.runner import Batch
from treadle_lab.sim.batch.study import Study
from treadle_lab.sim.charts.of_run import run_charts
from treadle_lab.sim.charts.of_sweep import sweep_charts
from treadle_lab.sim.extensions import load_extensions
from treadle_lab.sim.fct import write_completion_times
from treadle_lab.sim.network import MAX_THREADS
from treadle_lab.sim.pcap import pcap_of
from treadle_lab.sim.recorder import Recorder
from treadle_lab.sim.repeats import as_repeats
from treadle_lab.sim.results import Result
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import Scenario, read_scenario, read_scenario_file
from treadle_lab.sim.sweep import Case, comparison_cases, sweep_cases
from treadle_lab.sim.sweep_tables import sweep_headline, sweep_tables
from treadle_lab.sim.trace import FlowTrace
from treadle_lab.sim.training.graph.accounts import write_timeline
from treadle_lab.sim.training.graph.workload import GraphWorkload


class Request:
    """What `treadle sim` and `treadle sim compare` have in common."""

    def __init__(
        self,
        scenario: Path | Document,
        settings: Sequence[str] | None,
        seed: int | None,
        switch: str,
        program: Path | None,
        plugins: Sequence[Path] | None,
        outputs: Outputs,
        report: Path | None,
        csv: Path | None,
        as_json: bool,
        *,
        seeds: int | None = None,
        figures: Path | None = None,
        cluster: str | None = None,
        plaintext: bool = False,
        fresh: bool = False,
    ) -> None:
        self._document = read_scenario_file(scenario) if isinstance(scenario, Path) else scenario
        self._fixed = dict(_assignments(settings or (), "--set", "{}"))
        self._fixed |= {} if seed is None else {"seed": seed}
        self._study = Study(self._document, program, plugins or (), switch)
        self._cluster, self._plaintext, self._fresh = cluster, plaintext, fresh
        self._outputs, self._as_json, self._seeds = outputs, as_json, seeds
        self._files = ResultFiles(outputs, self._document, csv, report, figures)

    def run(
        self,
        sweep: Sequence[str],
        pcaps: Sequence[str],
        trace: int | None,
        workers: int | None,
        replay: Path | None = None,
        fct: Path | None = None,
        timeline: Path | None = None,
    ) -> None:
        """Run the scenario once, or once for each case of its sweep."""
        swept = self._varied(sweep, "--sweep")
        if both := [key for key in swept if key in self._fixed]:
            raise TreadleError(f"{both[0]} is both set and swept: keep one")
        cases = sweep_cases(self._document, swept, self._fixed, self._seeds)
        if len(cases) == 1:
            if self._cluster:
                raise TreadleError("--cluster needs several runs: add --sweep or --seeds")
            self._run_one(cases[0].changes, workers or 1, pcaps, trace, replay, fct, timeline)
        elif pcaps or trace or replay or fct or timeline:
            who = "--replay needs" if replay else "--pcap, --trace, --fct and --timeline need"
            fix = f"fix {', '.join(cases[0].labels)} with --set"
            raise TreadleError(f"{who} a single run: {'drop --seeds' if self._seeds else fix}")
        else:
            self._run_many(cases, workers)

    def compare(self, vary: Sequence[str], workers: int | None) -> None:
        """Run the scenario, and each change to it."""
        varied = self._varied(vary, "--vary")
        self._run_many(comparison_cases(self._document, varied, self._fixed, self._seeds), workers)

    def _varied(self, texts: Sequence[str], option: str) -> dict[str, list[Any]]:
        varied = _lists(texts, option)
        if self._seeds and "seed" in varied:
            raise TreadleError(f"--seeds and {option} seed= both choose the seeds: keep one")
        return varied

    def _read(self, changes: Mapping[str, Any]) -> Scenario:
        document, program, plugins, switch = self._study
        scenario = read_scenario(document, changes, load_extensions(program, plugins, switch))
        self._print_notes(scenario)
        return scenario

    def _print_notes(self, scenario: Scenario) -> None:
        print_notes(scenario.fabric, f"{self._document.path}: fabric")
        for note in scenario.notes:
            _warn(note)

    @gc_relaxed()
    def _run_one(
        self,
        changes: Mapping[str, Any],
        threads: int,
        pcaps: Sequence[str],
        flow: int | None,
        replay: Path | None,
        fct: Path | None,
        timeline: Path | None,
    ) -> None:
        scenario = self._read(changes)
        if timeline and not any(
            isinstance(w, GraphWorkload) for w, _ in scenario.workloads.values()
        ):
            raise TreadleError("--timeline needs a `trace`, or a `training` job with a `model`")
        self._files.claim(replay, fct, timeline, *map(_pcap_path, pcaps))
        if flow and flow > len(scenario.schedule) and not scenario.has_more_flows:
            raise TreadleError(f"--trace {flow}: flows go from 1 to {len(scenario.schedule)}")
        with metered("building the network") as meter, ExitStack() as stack:
            simulation = Simulation(scenario, traceable=bool(flow))
            network, traffic = simulation.network, simulation.traffic
            network.use_threads(min(threads, MAX_THREADS))
            trace = FlowTrace(network, flow) if flow else None
            recorder = Recorder(simulation) if replay else None
            captures = [
                (network.wires_at(each.partition("=")[0]), _pcap_path(each)) for each in pcaps
            ]
            for wires, path in captures:
                file = stack.enter_context(self._outputs.open(path, "wb"))
                stack.enter_context(pcap_of(wires, network.clock, file))

            def show_progress() -> None:
                if meter.is_due():
                    text = (
                        f"{format_duration(network.clock.now_ns)}, {len(traffic.open):,} flows open"
                    )
                    meter.show(text, traffic.acknowledged_bytes, traffic.expected_bytes)

            result = simulation.run(show_progress)

        summary = result.summary()
        headline, shown = tables.headline(summary), tables.run_tables(summary)
        self._files.write([({}, result)], [headline], shown, lambda: run_charts(result), changes)
        if recorder and replay:
            with self._outputs.open(replay, "wb") as file:
                recorder.write(file, result)
        if fct:
            with self._outputs.open(fct) as file:
                write_completion_times(file, scenario, result)
        if timeline:
            with self._outputs.open(timeline) as file:
                write_timeline(file, traffic.job_timelines.values())
        self._outputs.commit()  # a run that failed has results too
        if self._as_json:
            print_json(summary | ({"trace": trace.summary()} if trace else {}))
        else:
            console.print(headline)
            print_tables(shown)
            if trace:
                _print_trace(trace, result)
        if not result.succeeded:
            raise TreadleError(result.cause)

    def _run_many(self, cases: Sequence[Case], workers: int | None) -> None:
        cluster = None
        if self._cluster:
            from treadle_lab.sim.batch.cluster import Cluster  # Dask is optional

            if workers:
                raise TreadleError("a cluster has its own workers: drop --workers")
            cluster = Cluster(self._cluster, _warn, plaintext=self._plaintext)
        batch = Batch(self._study, cases, _warn)
        self._print_notes(batch.first)
        self._files.claim()
        if not self._fresh:
            batch.reuse()
        if batch.results:
            reused = f"{len(batch.results):,} of {len(cases):,} runs"
            errors.print(f"reusing {reused}, kept in {batch.kept.folder}; --fresh runs them again")
        try:
            with metered(f"{len(batch.results)} of {len(cases)} runs") as meter:

                def show_progress() -> None:
                    done = len(batch.results)
                    meter.show(f"{done} of {len(cases)} runs", done, len(cases))

                results = batch.run(workers, cluster, show_progress)
        except BaseException:
            if batch.kept_count:
                kept = f"{batch.kept_count:,} of {len(cases):,} runs are kept"
                errors.print(f"{kept}: to resume, run this again{' without --fresh' * self._fresh}")
            raise
        self._show_many(cases, results)

    def _show_many(self, cases: Sequence[Case], results: Sequence[Result]) -> None:
        runs = [(case.labels, result) for case, result in zip(cases, results, strict=True)]
        summaries = [{"case": labels, **result.summary()} for labels, result in runs]
        repeats = as_repeats(cases, results, summaries)
        headline, shown = sweep_headline(repeats), sweep_tables(repeats)
        failures = [
            f"{each.name}, seed {result.seed}: {result.cause}"
            for each in repeats
            for result in each.results
            if not result.succeeded
        ]
        notes = [headline, *failures]
        self._files.write(runs, notes, shown, lambda: sweep_charts(repeats), self._fixed)
        self._outputs.commit()
        if self._as_json:
            print_json({"runs": summaries, "cases": [each.means for each in repeats]})
        else:
            console.print(headline)
            print_tables(shown, fold=True)
        if failures:
            raise TreadleError("\n".join(failures))


def _warn(text: str) -> None:
    errors.print(text, style="yellow")


def _assignments(texts: Iterable[str], option: str, form: str) -> Iterator[tuple[str, Any]]:
    for text in texts:
        key, _, value = text.partition("=")
        if not key.strip() or not value.strip():
            raise TreadleError(
                f"{option} takes KEY=VALUE, such as nic.algorithm=hpcc, not {text!r}"
            )
        if key.count(".") >= MAX_DEPTH:
            raise TreadleError(f"{option} has a key nested more than {MAX_DEPTH} deep, the limit")
        yield key.strip(), parse_document(form.format(value), Path(f"{option} {key}")).data


def _lists(texts: Iterable[str], option: str) -> dict[str, list[Any]]:
    """Parse `KEY=A,B` arguments. A repeated key adds its values to the earlier ones."""
    found: dict[str, list[Any]] = {}
    for key, values in _assignments(texts, option, "[{}]"):
        found.setdefault(key, []).extend(values)
    return found


def _pcap_path(text: str) -> Path:
    place, _, name = text.partition("=")
    return Path(name or f"{place.replace(':', '-')}.pcap")


def _print_trace(trace: FlowTrace, result: Result) -> None:
    if trace.flow > len(result.flows):
        raise TreadleError(f"flow {trace.flow} never started: this run had {len(result.flows):,}")
    flow = result.flows[trace.flow - 1]
    title = (
        f"Flow {flow.number}: {flow.size_bytes:,} bytes from {flow.source} to {flow.destination}"
    )
    console.print(f"\n{title}", style="bold")
    for line in trace.lines():
        console.print(line)
