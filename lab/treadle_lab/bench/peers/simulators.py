"""What the same flows cost in virtual time and in two other simulators.

Each side is a whole process, from its start to its results, measured in processor time.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from treadle_controller.fabric.exporters import WRITERS
from treadle_core.errors import TreadleError
from treadle_core.units import parse_rate_bps
from treadle_lab.bench import Result, at_least, at_most, ns3
from treadle_lab.bench.congestion_runs import completed
from treadle_lab.bench.peers import timed
from treadle_lab.bench.spray import htsim
from treadle_lab.sim.flow_files.nodes import hpcc_nodes
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import Scenario

HTSIM = "htsim_uec"
NS3 = "ns3.39-powertcp-evaluation-burst-optimized"

_SEED = 1
_PERMUTATION = next(each for each in htsim.CASES if each.name == "permutation of 1,024")
_WEBSEARCH = ns3.Case("WebSearch", "DCQCN")


def permutation() -> Scenario:
    """Return the case that uet-htsim runs too."""
    return htsim.scenario_of(_PERMUTATION, "nscc", _SEED)


_SCENARIOS: Mapping[str, Callable[[], Scenario]] = {
    HTSIM: permutation,
    NS3: lambda: _WEBSEARCH.scenario(_SEED),
}


class Cost(NamedTuple):
    """What one process took."""

    seconds: float
    peak_mib: float


def beside_htsim() -> Result:
    """Run a sprayed permutation of 1,024 hosts, with NSCC."""
    title = "A sprayed permutation of 1,024 hosts"
    with tempfile.TemporaryDirectory(prefix="treadle-") as name:
        folder = Path(name)
        ours, _ = _run_treadle(HTSIM, folder)
        if not shutil.which(HTSIM):
            return _alone(title, ours, f"uet-htsim's {HTSIM}")
        scenario = _SCENARIOS[HTSIM]()
        lines = [f"{a}->{b} start {ns / 1000:g} size {size}" for a, b, size, ns in _flows(scenario)]
        heading = [f"Nodes {len(scenario.fabric.endpoints)}", f"Connections {len(lines)}"]
        (folder / "flows.cm").write_text("\n".join([*heading, *lines, ""]))
        options = htsim.peer_options(_PERMUTATION, "nscc", _SEED, "flows.cm")
        theirs, output = _run([HTSIM, *options], folder)
        _require_every_flow(HTSIM, output.count(" finished at "), len(lines))
    targets = [
        at_least("speed against uet-htsim", theirs.seconds / ours.seconds, 3, "times"),
        at_most("memory against uet-htsim", ours.peak_mib / theirs.peak_mib, 2, "times"),
    ]
    return Result(targets, {title: [_row("Treadle", ours), _row("uet-htsim", theirs)]})


def beside_ns3() -> Result:
    """Run WebSearch flows among 32 hosts, with DCQCN."""
    title = "DCQCN with WebSearch traffic"
    with tempfile.TemporaryDirectory(prefix="treadle-") as name:
        folder = Path(name)
        ours, duration_ns = _run_treadle(NS3, folder)
        if not shutil.which(NS3):
            return _alone(title, ours, f"ns3-datacenter's {NS3}")
        scenario = _SCENARIOS[NS3]()
        lines = [f"{a} {b} 3 100 {size} {ns / 1e9:.9f}" for a, b, size, ns in _flows(scenario)]
        (folder / "flows.txt").write_text("\n".join([str(len(lines)), *lines, ""]))
        (folder / "topology.txt").write_text(WRITERS["ns3-datacenter"](scenario.fabric).text)
        (folder / "settings.txt").write_text(_ns3_settings(scenario, duration_ns))
        options = ["--conf=settings.txt", "--wien=false", "--algorithm=1", "--windowCheck=1"]
        theirs, _ = _run([NS3, *options], folder)
        _require_every_flow(NS3, (folder / "fct.txt").read_text().count("\n"), len(lines))
    target = at_least("speed against ns3-datacenter", theirs.seconds / ours.seconds, 10, "times")
    return Result([target], {title: [_row("Treadle", ours), _row("ns3-datacenter", theirs)]})


def run_scenario_of(peer: str) -> int:
    """Run Treadle's side of a comparison, and return how much virtual time passed."""
    return completed(Simulation(_SCENARIOS[peer](), sampled=False).run()).duration_ns


def _ns3_settings(scenario: Scenario, duration_ns: int) -> str:
    """Return the settings of its recorded runs, as its configuration file has them."""
    settings = {
        **{key: value for key, value in _WEBSEARCH.peer_settings().items() if key.isupper()},
        "TOPOLOGY_FILE": "topology.txt",
        "FLOW_FILE": "flows.txt",
        "BUFFER_SIZE": scenario.setup.switch.buffer // 10**6,
        # It runs until it is told to stop, which costs next to nothing once its flows have ended.
        "SIMULATOR_STOP_TIME": 2 * duration_ns / 1e9,
    }
    lines = []
    for key, value in settings.items():
        if isinstance(value, dict):  # by the rate of the link
            pairs = (f"{parse_rate_bps(rate)} {each}" for rate, each in value.items())
            lines.append(f"{key} {len(value)} {' '.join(pairs)}\n")
        else:
            lines.append(f"{key} {value}\n")
    return "".join(lines)


def _flows(scenario: Scenario) -> list[tuple[int, int, int, int]]:
    """Return each flow's source and destination by number, its bytes, and its start."""
    numbers = {name: number for number, name in hpcc_nodes(scenario.fabric).items()}
    flows = (flow for _, flow in scenario.schedule)
    return [(numbers[source], numbers[to], size, start_ns) for source, to, size, start_ns in flows]


def _run_treadle(peer: str, folder: Path) -> tuple[Cost, int]:
    """Also return how much virtual time passed."""
    Simulation(htsim.scenario_of(htsim.CASES[0], "nscc", _SEED)).run()  # so that its C is compiled
    cost, output = _run([sys.executable, "-m", f"{__package__}.one_run", peer], folder)
    return cost, int(output)


def _run(command: Sequence[str], folder: Path) -> tuple[Cost, str]:
    timing = [sys.executable, "-I", timed.__file__, *command]
    done = subprocess.run(timing, cwd=folder, stdout=subprocess.PIPE, text=True)
    output, _, cost = done.stdout.rpartition("\n")
    if done.returncode:
        raise TreadleError(f"{Path(command[0]).name} failed: {output.strip()[-300:]}")
    return Cost(*map(float, cost.split())), output


def _require_every_flow(peer: str, finished: int, flows: int) -> None:
    if finished != flows:
        raise TreadleError(f"{peer} finished {finished:,} of the {flows:,} flows")


def _alone(title: str, ours: Cost, peer: str) -> Result:
    note = f"{peer} is not on the PATH, so it was not compared."
    return Result([], {title: [_row("Treadle", ours)]}, [note])


def _row(simulator: str, cost: Cost) -> dict[str, Any]:
    return {"simulator": simulator, "seconds": cost.seconds, "peak MiB": round(cost.peak_mib)}
