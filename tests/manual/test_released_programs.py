"""The released manual's programs that need no lab, beside those that test_examples.py runs."""

import csv
import json
import math
import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import treadle_host
from tests.manual.pages import (
    RELEASED,
    RELEASED_PAGES,
    blocks,
    copy_released_files,
    released_block,
    with_exact_units,
)
from treadle_cli.main import app
from treadle_controller.fabric import build_fabric, leaf_spine
from treadle_controller.state import State
from treadle_controller.ui.recording import Recording
from treadle_core.errors import TreadleError
from treadle_core.p4build import COMPILER
from treadle_core.profiles import EMBEDDED
from treadle_host import aggregation
from treadle_lab.sim import Network
from treadle_lab.sim.run import simulate
from treadle_lab.sim.scenario import load_scenario

WRITTEN = RELEASED / "written"
CHECKS = json.loads((WRITTEN / "checks.json").read_text())
SIM_LINES = [
    line
    for _, script in blocks("sh", RELEASED_PAGES)
    for line in script.splitlines()
    if line.startswith("treadle sim") and "examples/scenarios" in line
]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    copy_released_files(tmp_path)
    monkeypatch.chdir(tmp_path)


def run(line):
    done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def json_of(line):
    return json.loads(run(f"{line} --json"))


def key_paths(data, path=()):
    if not isinstance(data, dict) or path == ("busiest_links",):  # its keys are results
        return {path}
    return {path}.union(*(key_paths(value, (*path, key)) for key, value in data.items()))


@pytest.mark.parametrize("name", CHECKS)
def test_a_released_topology_has_the_shape_and_capacity_that_it_had(name):
    """Only the tables may differ, since they follow the P4."""
    released, today = CHECKS[name], json_of(f"treadle topo check topologies/{name}.yaml")
    assert today["tables"][0].keys() >= released["tables"][0].keys()
    assert {key: today[key] for key in released} == released | {"tables": today["tables"]}


def test_a_released_job_is_placed_on_the_hosts_that_it_had():
    released = json.loads((WRITTEN / "place.json").read_text())
    today = json_of("treadle place examples/scenarios/experts.yaml")
    assert key_paths(released) - key_paths(today) == set()
    old, new = ({each["host"] for each in run["moe"]["hosts"]} for run in (released, today))
    assert new == old


def test_the_released_inventory_gives_each_switch_its_settings():
    shutil.copy("examples/hardware/fabric.yaml", ".")
    line = released_block("sh", "--settings").splitlines()[1].partition("#")[0]
    run(line)
    assert len(list(Path("settings").iterdir())) == 4  # the PFC scripts are gone: see the changelog
    assert "132" in Path("settings/leaf1.chassis.pb.txt").read_text()
    with pytest.raises(TreadleError, match="--force"):
        run(line)
    run(f"{line} --force")  # the upgrade step


def test_a_simulation_keeps_its_json_keys_its_csv_columns_and_its_flows():
    with pytest.raises(TreadleError, match="is in bits"):
        run(f"treadle sim {WRITTEN}/scenario.yaml")
    Path("scenario.yaml").write_text(with_exact_units((WRITTEN / "scenario.yaml").read_text()))
    summary = json_of("treadle sim scenario.yaml --csv flows.csv")
    released = json.loads((WRITTEN / "summary.json").read_text())
    assert key_paths(released) - key_paths(summary) == set()
    assert (summary["ending"], summary["total"]["bytes"]) == ("complete", 4 * 640_000)
    old, new = (
        list(csv.reader(path.read_text().splitlines()))
        for path in (WRITTEN / "flows.csv", Path("flows.csv"))
    )
    assert new[0][: len(old[0])] == old[0]
    inputs = old[0].index("ideal_ns") + 1
    assert [row[:inputs] for row in new] == [row[:inputs] for row in old]
    assert len(simulate(load_scenario(Path("scenario.yaml"))).flows) == 4


@pytest.mark.parametrize(
    ("name", "limit", "cases"),
    [
        ("algorithms", "100us", 3),
        ("incast", "300us", 1),
        ("link-failure", "600us", 1),
        pytest.param("experts", "100us", 1, marks=pytest.mark.slow),
    ],
)
def test_a_released_scenario_carries_traffic(name, limit, cases):
    """The others are in the manual's command lines."""
    summary = json_of(f"treadle sim examples/scenarios/{name}.yaml --set limit={limit}")
    runs = summary.get("runs", [summary])
    assert [each["ending"] for each in runs] == ["limit"] * cases
    assert all(each["links"]["leaf-host"]["bytes"] > 1_000_000 for each in runs)


@pytest.mark.slow
@pytest.mark.parametrize("line", SIM_LINES)
def test_a_released_line_simulates_and_writes_what_it_names(line):
    """Each run is cut short."""
    if "training.yaml" in line:
        cut, cases = "traffic.0.training.scale=0.0001 --set limit=250us", 12
    else:
        swept = re.findall(r"--sweep \S+=(\S+)", line)
        cut = "limit=30us" if "cluster.yaml" in line else "limit=300us"
        cases = math.prod(len(values.split(",")) for values in swept)
    summary = json_of(f"{line} --set {cut}")
    runs = summary.get("runs", [summary])
    assert len(runs) == cases
    assert all(each["links"]["leaf-host"]["bytes"] > 0 for each in runs)
    output = Path(line.split()[-1])
    if "--report" in line:
        assert "<svg" in output.read_text()
    if "--replay" in line:
        with closing(Recording(output)) as recording:
            assert len(recording.contents.topology.endpoints) == 1024


def test_the_released_plugins_workload_and_algorithm_run(monkeypatch):
    monkeypatch.chdir("examples/plugin")
    Path("hosts_only.py").write_text(Path("plugin.py").read_text() + "del MECHANISMS\n")
    summary = json_of("treadle sim scenario.yaml --plugin hosts_only.py")
    assert (summary["workloads"]["gather"]["completed"], summary["total"]["bytes"]) == (7, 28e6)


def test_the_released_plugins_mechanism_plans_an_entry_for_each_port():
    [sojourn] = runpy.run_path("examples/plugin/plugin.py")["MECHANISMS"]
    planned = dict(sojourn.plan(State(build_fabric(leaf_spine()), EMBEDDED)))
    assert [len(entries) for entries in planned.values()] == [4] * 6
    assert {each.table for each in planned["leaf1"]} == {"sojourn_limits"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(COMPILER), reason=f"{COMPILER} is not installed")
def test_the_released_plugins_p4_compiles_against_todays_and_marks(monkeypatch):
    enter, compile_it, simulate_it = released_block("sh", "sojourn.p4").splitlines()
    monkeypatch.chdir(enter.removeprefix("cd "))
    subprocess.run(compile_it.split(), check=True)
    total = json_of(simulate_it)["total"]
    assert (total["completed"], total["marks"] > 0) == (7, True)


def test_the_released_algorithm_in_c_slows_a_marked_flow():
    Path("backoff.c").write_text(released_block("c", "roce_algorithm_backoff"))
    Path("incast.yaml").write_text(released_block("yaml", "senders: 8, size: 500 kB"))
    Path("backoff.py").write_text(
        "from pathlib import Path\n"
        "from treadle_host.roce import Algorithm\n"
        'ALGORITHMS = [Algorithm(name="backoff", source=Path("backoff.c"), '
        'parameters={"keep": 0.8})]\n'
    )
    line = "treadle sim incast.yaml --plugin backoff.py --set nic.algorithm=backoff"
    line += " --set nic.window=0"  # the upgrade step: with a window, this incast needs no marks
    slowed, unslowed = (
        json_of(f"{line} --set nic.parameters.keep={keep}") for keep in ("0.1", "1")
    )
    assert slowed["duration_ns"] > 2 * unslowed["duration_ns"]


def test_what_the_released_pages_name_between_their_examples_still_works():
    network = Network(build_fabric(leaf_spine()))
    jobs = one, other = network.join("train", ["h1", "h3"], aggregation_slots=64)
    gather, array = network.clock.gather, np.full(300, 0.1, np.float32)
    assert (one.aggregation.grant.slots, one.aggregation.grant.stripes) == (64, 2)
    assert one.aggregation.grant.fallback is None

    started = [job.aggregation.start(array, "sum") for job in jobs]
    total, _ = gather(each.wait for each in started)
    exact = 2 * array.astype(float)
    assert (np.abs(total - exact) <= aggregation.error_bound(exact, array.max(), 2)).all()
    assert one.aggregation.counters.sent_bytes > array.nbytes

    halves = np.full(4, 0x3F00, np.uint16).view(aggregation.BFLOAT16_BITS)
    ones, _ = gather(partial(job.all_reduce, halves) for job in jobs)
    assert ones.view(np.uint16).tolist() == [0x3F80] * 4
    with pytest.raises(aggregation.MismatchError):
        gather(partial(job.all_reduce, array[job.rank :]) for job in jobs)

    one.multicast(array, ranks=[1]).wait()
    assert tuple(other.receive(timeout=1)) == (0, array.tobytes())
    assert one.multicaster.counters.copies > 0
    with pytest.raises(TimeoutError):
        other.receive(timeout=0.001)
    with pytest.raises(aggregation.AllReduceTimeoutError, match="rank 1"):
        one.all_reduce(array, timeout=0.01)

    other.close()
    with pytest.raises(treadle_host.DeliveryError) as failed:
        one.multicast(b"token", ranks=[1]).wait()
    assert list(failed.value.ranks) == list(failed.value.failures) == [1]
    with pytest.warns(aggregation.FallbackWarning):
        network.join("alone", ["h5"], aggregation_slots=0)[0].all_reduce(array)
