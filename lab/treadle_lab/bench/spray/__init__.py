"""The spraying transport in virtual time: against an idle fabric, and against uet-htsim."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from treadle_lab.bench import Result, at_most
from treadle_lab.bench.congestion_runs import OnProgress
from treadle_lab.bench.spray import htsim, permutation
from treadle_lab.sim.sweep import on_every_core


def run(*, quick: bool, on_progress: OnProgress = lambda *_: None) -> Result:
    """Run both parts. `quick` takes NSCC's two targets, and the peer's cases of 16 hosts."""
    permutations = [case for case in permutation.CASES if case.is_quick or not quick]
    peer_cases = [
        (case, algorithm, list(htsim.peer_outcomes(case, algorithm)))
        for case in htsim.CASES
        for algorithm in htsim.ALGORITHMS
        if case.is_small or not quick
    ]
    runs: list[Callable[[], Any]] = [partial(permutation.measure, case) for case in permutations]
    for case, algorithm, seeds in peer_cases:
        runs += [partial(htsim.measure, case, algorithm, seed) for seed in seeds]
    outcomes = _outcomes_of(runs, on_progress)

    slowdowns = [next(outcomes) for _ in permutations]
    gaps = [
        htsim.comparison(case, algorithm, {seed: next(outcomes) for seed in seeds})
        for case, algorithm, seeds in peer_cases
    ]
    targets = [
        at_most(f"slowest flow: {case.name}", row[permutation.SLOWEST], case.target, "times idle")
        for case, row in zip(permutations, slowdowns, strict=True)
        if case.target
    ]
    for row in gaps:
        name = f"gap to uet-htsim: {row['case']}, {row['algorithm']}"
        targets.append(at_most(name, abs(row[htsim.GAP]), htsim.TOLERANCE_PERCENT, "%"))
    tables = {
        "A permutation of 2 MB flows on 1,024 hosts": slowdowns,
        f"Last completion, beside uet-htsim {htsim.peer_version()}": gaps,
    }
    return Result(targets, tables)


def _outcomes_of(runs: list[Callable[[], Any]], on_progress: OnProgress) -> Iterator[Any]:
    outcomes = []
    for outcome in on_every_core(lambda each: each(), runs):
        outcomes.append(outcome)
        on_progress(len(outcomes), len(runs))
    return iter(outcomes)
