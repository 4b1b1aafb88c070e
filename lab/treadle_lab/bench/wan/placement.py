"""Placement policies against greedy, on queues that no training or tuning has seen."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from statistics import fmean, geometric_mean, stdev
from typing import Any

from treadle_lab.bench import Result, at_least
from treadle_lab.bench.wan.packet_copies import PacketTransport
from treadle_lab.placement.model import Policy, Queue
from treadle_lab.placement.policies import (
    DEFAULT,
    FIXED,
    LEARNERS,
    MissingExtraError,
    policy_named,
    trained,
)
from treadle_lab.placement.timeline import Outcome, run
from treadle_lab.placement.workloads import (
    FAMILIES,
    FIRST_TEST_SEED,
    LOADS,
    generate,
    training_queue,
)

_SEEDS = 20
_SAMPLE_SEEDS = range(FIRST_TEST_SEED, FIRST_TEST_SEED + 5)
_TRAINING_STEPS = 500_000
_SCALE, _DELAY_SCALE = 5000, 100
_GOAL_PERCENT = 30
_BUSY_LOAD = LOADS[1]
_CARBON_TONNE = 100

_Case = tuple[str, float, int]
"""A family, a load and a seed."""
_Means = Mapping[_Case, float]


def placement() -> Result:
    """Judge the policies that need no training, weigh energy, and check a sample with packets."""
    try:
        outcomes = {name: _fixed(name) for name in FIXED}
    except MissingExtraError as error:
        return Result([], notes=[f"Placement was not measured: {error}"])
    from treadle_lab.bench.wan.placement_bound import least_mean_completion_s

    means = {name: _means(each) for name, each in outcomes.items() if name != "greedy"}
    means["bound"] = {case: least_mean_completion_s(queue) for case, queue in _queues().items()}
    tables = {
        "Mean completion time below greedy's, %": _by_workload(means),
        "Policies over all queues": [_overall(name, each) for name, each in outcomes.items()],
        "Weighing energy": _energy(),
        "Mean completion time with packets, in virtual time": _with_packets(),
    }
    gain = _gain_percent(means[DEFAULT], _means(outcomes["greedy"]))[0]
    name = f"placement by {DEFAULT}: mean completion time below greedy's"
    return Result([at_least(name, gain, _GOAL_PERCENT, "%")], tables)


def learning() -> Result:
    """Train each learner once, and judge it on the same queues as the other policies."""
    means, rows = {}, []
    for name in LEARNERS:
        before_s = time.process_time()
        try:
            make_policy = trained(name, training_queue, _TRAINING_STEPS)
        except MissingExtraError as error:
            return Result([], notes=[f"Learning was not measured: {error}"])
        budget = {"steps": _TRAINING_STEPS, "training, CPU s": time.process_time() - before_s}
        means[name] = _means(outcomes := _judge(make_policy))
        rows.append(_overall(name, outcomes) | budget)
    best = max(row["below greedy, %"] for row in rows)
    name = "placement by the best learner: mean completion time below greedy's"
    tables = {
        "Learners' mean completion time below greedy's, %": _by_workload(means),
        "Learners over all queues": rows,
    }
    return Result([at_least(name, best, _GOAL_PERCENT, "%")], tables)


@cache
def _queues() -> dict[_Case, Queue]:
    seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + _SEEDS)
    return {case: generate(*case) for case in product(FAMILIES, LOADS, seeds)}


@cache
def _fixed(name: str) -> dict[_Case, Outcome]:
    return _judge(partial(policy_named, name))


def _judge(make_policy: Callable[[], Policy]) -> dict[_Case, Outcome]:
    return {case: run(queue, make_policy()) for case, queue in _queues().items()}


def _means(outcomes: Mapping[_Case, Outcome]) -> _Means:
    return {case: each.mean_completion_s for case, each in outcomes.items()}


def _gain_percent(means: _Means, baseline: _Means) -> tuple[float, float]:
    """Return the geometric mean of the gains, queue by queue, and its 95% interval's half width."""
    logs = [math.log(means[case] / each) for case, each in baseline.items()]
    ratio = math.exp(fmean(logs))
    return 100 * (1 - ratio), 100 * ratio * 1.96 * stdev(logs) / math.sqrt(len(logs))


def _by_workload(means: Mapping[str, _Means]) -> list[dict[str, Any]]:
    groups: list[tuple[str, Sequence[float]]] = [(f, [load]) for f in FAMILIES for load in LOADS]
    rows = []
    for family, loads in [*groups, ("all", LOADS)]:
        greedy = {
            case: mean_s
            for case, mean_s in _means(_fixed("greedy")).items()
            if family in (case[0], "all") and case[1] in loads
        }
        gains = {name: _gain_percent(each, greedy)[0] for name, each in means.items()}
        row = {"family": family, "load": None if family == "all" else loads[0]}
        rows.append({**row, "greedy, min": geometric_mean(greedy.values()) / 60, **gains})
    return rows


def _overall(name: str, outcomes: Mapping[_Case, Outcome]) -> dict[str, Any]:
    row: dict[str, Any] = {"policy": name}
    for other in "greedy", "shortest-first":
        gain, error = _gain_percent(_means(outcomes), _means(_fixed(other)))
        row |= {f"below {other}, %": gain, f"+- ({other})": error}
    return row | {
        "slowest job, h": fmean(each.longest_completion_s for each in outcomes.values()) / 3600,
        "WAN, TB": fmean(each.wan_bytes for each in outcomes.values()) / 1e12,
    }


def _energy() -> list[dict[str, Any]]:
    """Each family at the lowest load, where there is a choice of sites."""
    queues = [_queues()[case] for case in product(FAMILIES, LOADS[:1], _SAMPLE_SEEDS)]
    rows = []
    for job_hour in None, 10, 1:
        costs = partial(replace, cost_per_job_hour=job_hour, cost_per_carbon_tonne=_CARBON_TONNE)
        runs = [run(replace(q, cluster=costs(q.cluster)), policy_named(DEFAULT)) for q in queues]
        rows.append(
            {
                "job_hour": job_hour,
                "mean completion, min": fmean(each.mean_completion_s for each in runs) / 60,
                "energy cost": fmean(each.energy_cost for each in runs),
                "carbon, kg": fmean(each.carbon_kg for each in runs),
            }
        )
    return rows


def _with_packets() -> list[dict[str, Any]]:
    """Each family at the middle load, and then all together."""
    cases = list(product(FAMILIES, [_BUSY_LOAD], _SAMPLE_SEEDS))
    model = {name: _means(_fixed(name)) for name in ("greedy", DEFAULT)}
    real: dict[str, dict[_Case, float]] = {name: {} for name in model}
    for name, case in product(model, cases):
        transport = PacketTransport((queue := _queues()[case]).cluster, _SCALE, _DELAY_SCALE)
        real[name][case] = run(queue, policy_named(name), transport).mean_completion_s
    rows = []
    for family in *FAMILIES, "all":
        chosen = [case for case in cases if family in (case[0], "all")]
        row: dict[str, Any] = {"family": family}
        for name in model:
            row[f"{name}: model, min"] = geometric_mean(model[name][c] for c in chosen) / 60
            row[f"{name}: packets, min"] = geometric_mean(real[name][c] for c in chosen) / 60
        gaps = [abs(real[name][c] / model[name][c] - 1) for name, c in product(model, chosen)]
        rows.append(row | {"largest gap, %": 100 * max(gaps)})
    return rows
