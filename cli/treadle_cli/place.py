"""`treadle place`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from treadle_cli.options import print_notes
from treadle_cli.output import JsonFlag, console, print_json, print_table
from treadle_core.errors import TreadleError

if TYPE_CHECKING:
    from treadle_core.documents import Document


def place(
    scenario: Annotated[
        Path, typer.Argument(metavar="FILE", help="A scenario with a job, or a queue of jobs.")
    ],
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            metavar="NAME",
            help="For a queue: solver (the default), shortest-first, greedy, ppo, td3 or ippo. "
            "Repeat it to compare.",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**7, help="The arrivals that a learner trains on; by default 50,000."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Map a scenario's ranks to hosts, or a queue's jobs to sites.

    Example: treadle place examples/scenarios/experts.yaml

    Example: treadle place examples/queue.yaml --policy solver --policy greedy
    """
    from treadle_lab.placement.queue_file import is_queue, read_queue, read_queue_file

    if is_queue(document := read_queue_file(scenario), if_unclear=bool(policies or steps)):
        from treadle_cli.place_queue import place_queue

        queue = read_queue(document)
        print_notes(queue.cluster.fabric, f"{scenario}: fabric")
        place_queue(queue, policies or [], steps, as_json)
    elif policies or steps:
        raise TreadleError(
            f"--policy and --steps are for a queue of `jobs`, and {scenario} is a scenario"
        )
    else:
        _place_ranks(document, as_json)


def _place_ranks(document: "Document", as_json: bool) -> None:
    """Map each job's ranks to hosts, so that the least traffic crosses the spines."""
    from treadle_core.units import format_size
    from treadle_lab.sim.scenario import read_scenario
    from treadle_lab.sim.training.job_workload import JobWorkload

    scenario, loaded = document.path, read_scenario(document)
    print_notes(loaded.fabric, f"{scenario}: fabric")
    jobs: dict[str, Any] = {}
    for name, (job, site) in loaded.workloads.items():
        if isinstance(job, JobWorkload):
            placements, gpus = job.placements(site), job.gpus_per_server
            jobs[name] = {
                "hosts": [
                    {"first_rank": index * gpus, "last_rank": index * gpus + gpus - 1, "host": host}
                    for index, host in enumerate(placements["partitioned"][0])
                ],
                "bytes": {
                    how: {"leaving_pods": round(pods), "leaving_leaves": round(leaves)}
                    for how, (_, pods, leaves) in placements.items()
                },
            }
    if not jobs:
        raise TreadleError(f"{scenario} has no `training` or `collective` in its traffic")
    if as_json:
        print_json(jobs)
        return
    for name, found in jobs.items():
        print_table(found["hosts"], f"{name}, with `placement: partitioned`")
        console.print()
        best = found["bytes"]["partitioned"]["leaving_leaves"]
        rows = [
            {
                "placement": how,
                "leaves its leaf": format_size(sent["leaving_leaves"]),
                "leaves its pod": format_size(sent["leaving_pods"]),
                "partitioning saves": f"{1 - best / sent['leaving_leaves']:.0%}"
                if sent["leaving_leaves"] and how != "partitioned"
                else "-",
            }
            for how, sent in found["bytes"].items()
        ]
        print_table(rows, "Traffic in an iteration", figures=list(rows[0])[1:])
