"""`treadle place`, for a queue of jobs across sites."""

from functools import partial
from typing import Any

from treadle_cli.output import console, print_json, print_table
from treadle_core.errors import TreadleError
from treadle_core.units import format_size
from treadle_lab.placement import policies
from treadle_lab.placement.model import Cluster, Queue
from treadle_lab.placement.timeline import Outcome, run
from treadle_lab.placement.workloads import resampled

_DEFAULT_STEPS = 50_000


def place_queue(queue: Queue, names: list[str], steps: int | None, as_json: bool) -> None:
    """Print the first policy's schedule, and every policy's totals."""
    names = list(dict.fromkeys(names or [policies.DEFAULT]))
    if steps and not set(names) & set(policies.LEARNERS):
        raise TreadleError(f"--steps is for a policy that learns: {', '.join(policies.LEARNERS)}")
    # These come first, so that a misspelt name costs no training.
    fixed = {n: policies.policy_named(n) for n in names if n not in policies.LEARNERS}
    results = {}
    for name in names:
        train = partial(policies.trained, name, partial(resampled, queue), steps or _DEFAULT_STEPS)
        results[name] = _as_data(queue.cluster, run(queue, fixed.get(name) or train()()))
    if as_json:
        print_json(results)
        return
    first = results[names[0]]
    for title, rows in (
        (f"Jobs, by the policy {names[0]}", first["jobs"]),
        ("Copies", first["copies"]),
    ):
        if rows:
            _print(rows, title)
            console.print()
    _print([{"policy": name, **each["totals"]} for name, each in results.items()], "Totals")


def _as_data(cluster: Cluster, outcome: Outcome) -> dict[str, Any]:
    energy = {
        "watts_per_gpu": {"kwh": outcome.kwh},
        "price_per_kwh": {"energy_cost": outcome.energy_cost},
        "carbon_g_per_kwh": {"carbon_kg": outcome.carbon_kg},
    }
    totals = {
        "mean_completion_s": outcome.mean_completion_s,
        "longest_completion_s": outcome.longest_completion_s,
        "wan_bytes": sum(round(each.moved_bytes) for each in outcome.copies),
    }
    for key, figure in energy.items():
        totals |= figure if any(getattr(site, key) for site in cluster.sites) else {}
    jobs = [
        {
            "job": each.job.name,
            "site": each.site.name,
            "gpus": each.job.gpus,
            "arrival_s": each.job.arrival_s,
            "start_s": each.start_s,
            "end_s": each.end_s,
        }
        for each in outcome.jobs
    ]
    copies = [
        {
            "dataset": cluster.datasets[each.replica.dataset].name,
            "from": cluster.sites[each.source].name,
            "to": cluster.sites[each.replica.site].name,
            "start_s": each.start_s,
            "end_s": each.end_s,
            "wan_bytes": round(each.moved_bytes),
            "state": "finished" if each.is_finished else "unfinished",
        }
        for each in outcome.copies
    ]
    return {"jobs": jobs, "copies": copies, "totals": totals}


def _print(rows: list[dict[str, Any]], title: str) -> None:
    shown = [dict(_cell(key, value) for key, value in row.items()) for row in rows]
    figures = [_cell(key, value)[0] for key, value in rows[0].items() if not isinstance(value, str)]
    print_table(shown, title, figures)


def _cell(key: str, value: Any) -> tuple[str, Any]:
    if key.endswith("_s"):
        minutes, seconds = divmod(round(value), 60)
        value = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    elif key.endswith("_bytes"):
        value = format_size(value)
    return key.removesuffix("_s").replace("_", " "), value
