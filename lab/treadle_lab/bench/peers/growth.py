"""How time and memory grow with the fabric, on fat-trees of about 1,000 to 100,000 endpoints.

Each piece of work has an output: the entries of a plan, the updates of a change, or the entries
and traversals of a simulation. Its cost for each unit of that output must not grow.
"""

import gc
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treadle_controller.changes.waves import Rollout, updates_by_switch
from treadle_controller.controller import Controller
from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_controller.jobs import RankRequest
from treadle_controller.state import State
from treadle_controller.targets import software_target
from treadle_core.ids import Position
from treadle_core.memory import YOUNG_OBJECTS, long_lived
from treadle_core.profiles import EMBEDDED
from treadle_core.wire.link_reports import carrier_report_frame
from treadle_lab.bench import Result, at_most
from treadle_lab.bench.congestion_runs import completed
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import load_scenario

RADIXES = 16, 34, 74
"""A fat-tree of switches with k ports has k^3 / 4 endpoints."""
_SCENARIO = Path(__file__).parents[1] / "scenarios/permutation.yaml"
_FLOW_BYTES = 32_000
_JOB_PODS, _JOB_LEAVES = 16, 4
_SECOND_NS = 10**9


@dataclass
class Cost:
    """What one piece of work took, and how much it put out."""

    work: str
    output: int = 0
    seconds: float = 0
    added_mib: float = 0
    """By which the process's memory rose at its peak."""


def run(radixes: Sequence[int] = RADIXES) -> Result:
    """Measure each size in processes of its own."""
    costs: dict[str, dict[int, Cost]] = {}
    for radix in radixes:
        for cost in (*_apart(_control, radix), *_apart(_simulate, radix)):
            costs.setdefault(cost.work, {})[radix**3 // 4] = cost
    targets = []
    for work, by_size in costs.items():
        first, *_, last = by_size.values()
        outputs = last.output / first.output
        growths = {"time": last.seconds / first.seconds}
        growths["memory"] = max(last.added_mib, 1) / max(first.added_mib, 1)
        targets += [
            at_most(f"{work}: growth of its {what}, over its output's", each / outputs, 1, "times")
            for what, each in growths.items()
        ]
    rows = [_row(size, cost) for by_size in costs.values() for size, cost in by_size.items()]
    return Result(targets, {"Fat-trees, in processor time": rows})


def _row(endpoints: int, cost: Cost) -> dict[str, Any]:
    measured = {"output": cost.output, "seconds": cost.seconds, "added MiB": round(cost.added_mib)}
    return {"work": cost.work, "endpoints": endpoints, **measured}


def _apart(measure: Callable[[int], list[Cost]], radix: int) -> list[Cost]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, radix).result()


def _shape(radix: int) -> dict[str, Any]:
    halves = dict.fromkeys(("hosts_per_leaf", "leaves", "spines", "cores_per_spine"), radix // 2)
    return {"kind": "fat-tree", "pods": radix, **halves}


def _control(radix: int) -> list[Cost]:
    target = software_target()
    with _measuring("planning") as planning, long_lived():  # as a leader starts
        fabric = build_fabric(FabricSpec.model_validate({"generate": _shape(radix)}))
        controller = Controller(State(fabric, EMBEDDED), target)
        items = (item for name in fabric.switches for item in controller.plan.items(name))
        planning.output = sum(len(target.program.lower(item)) for item in items)
    gc.set_threshold(YOUNG_OBJECTS)  # as the service does

    with _measuring("a link's failure") as failure:
        leaf = fabric.leaves[0]
        report = carrier_report_frame(1 << leaf.fabric_ports[0].number)
        failure.output = _updates(controller.on_packet(leaf.name, 0, report, _SECOND_NS))

    _join(controller, "first", slot=0)  # which also writes the multicast's groups
    with _measuring("a job's join") as join:
        join.output = _join(controller, "second", slot=1)
    return [planning, failure, join]


def _join(controller: Controller, name: str, slot: int) -> int:
    """Form a job with a rank on some leaves of some pods. Return how many updates that takes."""
    fabric, ranks, updates = controller.state.fabric, _JOB_PODS * _JOB_LEAVES, 0
    for rank in range(ranks):
        host = fabric.layout.id_at(Position(*divmod(rank, _JOB_LEAVES), slot))
        request = RankRequest(name, rank, ranks, fabric.endpoint_by_id[host])
        updates += _updates(controller.join(request))
    job = controller.roster(name).job
    assert job
    for rank in range(ranks):
        controller.membership(job, rank)
    return updates


def _simulate(radix: int) -> list[Cost]:
    def simulation_of(radix: int) -> Simulation:
        changes = {"fabric.generate": _shape(radix), "traffic.0.permutation.size": _FLOW_BYTES}
        return Simulation(load_scenario(_SCENARIO, changes), sampled=False)

    simulation_of(4).run()  # so that its C is compiled and loaded
    with _measuring("a simulation") as cost:
        simulation = simulation_of(radix)
        cost.output = completed(simulation.run()).traversals
    plan = simulation.network.control.controller.plan
    lower = software_target().program.lower
    items = (item for name in simulation.network.fabric.switches for item in plan.items(name))
    cost.output += sum(len(lower(item)) for item in items)
    return [cost]


def _updates(writes: Rollout) -> int:
    return updates_by_switch(writes).total()


@contextmanager
def _measuring(work: str) -> Iterator[Cost]:
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from now
    before_mib, started_s = _peak_mib(), time.process_time()
    yield (cost := Cost(work))
    cost.seconds, cost.added_mib = time.process_time() - started_s, _peak_mib() - before_mib


def _peak_mib() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
