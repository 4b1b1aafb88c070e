"""Queue files, and `treadle place` on them."""

import json
import subprocess
import sys
from pathlib import PurePath

import pytest
from typer.testing import CliRunner

from tests.support.checkout import ROOT
from tests.support.queues import job, queue_of, written
from treadle_cli.main import app
from treadle_core.errors import TreadleError
from treadle_lab.placement.queue_file import load_queue
from treadle_lab.sim.scenario import load_scenario

EXAMPLE = ROOT / "examples/queue.yaml"
POWERED = {"gpus": 8, "watts_per_gpu": 700}


def place(*arguments):
    return CliRunner().invoke(app, ["place", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"jobs": []}, "jobs: there are 0"),
        ({"jobs": [job(f"j{n}") for n in range(2001)]}, "more than 2,000 jobs"),
        ({"jobs": [job("x"), job("x")]}, r"jobs\[1\].name: an earlier job is named 'x'"),
        ({"jobs": [job("x", 9)]}, r"queue.yaml:\d+: jobs\[0\].gpus: .* largest has 8 GPUs"),
        ({"jobs": [job("x", True)]}, "expected a number"),
        ({"jobs": [job("x", duration=60)]}, "has no unit"),
        *(
            ({"jobs": [job("x", duration=text)]}, r"in one unit \(ns, us, ms, s, min or h\)")
            for text in ("2 d", "1h30m", "2:00:00")
        ),
        ({"datasets": {"d": {"size": "8 Pb", "at": "a"}}}, "is in bits.* 1 PB if you meant bits"),
        ({"jobs": [job("x", duration="0 s")]}, "at least 1 s"),
        ({"jobs": [job("x", arrival="1e9 h")]}, "more than 10,000 h"),
        ({"jobs": [job("x", gpu=1)]}, "did you mean 'gpus'"),
        ({"jobs": [job("x", data="web")]}, "no dataset is named 'web'"),
        ({"datasets": {"d": {"size": "1 TB", "at": "b"}}}, "'b' is not under `sites`"),
        ({"sites": {"z": {"gpus": 8}}}, "sites.z: the fabric has no such site"),
        ({"sites": {"a": {"gpus": 8, "speed": "nan"}}}, "sites.a.speed"),
        ({"sites": {f"s{n}": {"gpus": 8} for n in range(17)}}, "must be from 1 to 16"),
        ({"sites": {"a": POWERED, "b": {"gpus": 8}}}, "sites.b: add watts_per_gpu"),
        ({"sites": {"a": POWERED}, "costs": {"job_hour": 1}}, "add price_per_kwh"),
        ({"fabric": {"generate": {}}}, "fabric: it has no `sites`"),
        ({"fabric": "none.yaml"}, "fabric: cannot read"),
        ({"version": 2}, "reads version 1"),
    ],
)
def test_a_fault_in_a_queue_is_named(keys, error, tmp_path):
    with pytest.raises(TreadleError, match=error):
        queue_of(tmp_path, **keys)


@pytest.mark.parametrize(("size", "size_bytes"), [("1.5 PB", 15 * 10**14), ("2PiB", 2**51)])
def test_a_dataset_may_have_petabytes(size, size_bytes, tmp_path):
    queue = queue_of(tmp_path, datasets={"d": {"size": size, "at": "a"}})
    assert queue.cluster.datasets[0].size_bytes == size_bytes


@pytest.mark.parametrize("kind", [str, PurePath])
def test_the_loaders_take_any_path_like(kind):
    assert len(load_queue(kind(EXAMPLE)).actual_s) == 8
    path = ROOT / "examples/scenarios/incast.yaml"
    assert len(load_scenario(kind(path)).schedule) == len(load_scenario(path).schedule) > 0
    for load in load_queue, load_scenario:
        with pytest.raises(TreadleError, match=r"cannot read none\.yaml"):
            load(kind("none.yaml"))


def test_every_byte_of_the_total_is_listed_and_an_unfinished_copy_says_so():
    found = json.loads(place(EXAMPLE, "--json"))["solver"]
    web, speech = found["copies"]
    assert (web["dataset"], web["end_s"], web["state"]) == ("web", 600, "unfinished")
    assert web["wan_bytes"] == pytest.approx(600 * 40e9 / 8, rel=0.1)
    assert (speech["wan_bytes"], speech["state"]) == (2 * 10**12, "finished")
    assert found["totals"]["wan_bytes"] == web["wan_bytes"] + speech["wan_bytes"]
    assert "unfinished" in place(EXAMPLE)


def test_the_command_prints_each_policys_schedule(tmp_path):
    jobs = [job("long", duration="2 h"), job("short", duration="30 min")]
    path = written(tmp_path, jobs=jobs)
    found = json.loads(place(path, "--policy", "greedy", "--policy", "solver", "--json"))
    assert [each["totals"]["mean_completion_s"] for each in found.values()] == [8100, 5400]
    assert "kwh" not in found["solver"]["totals"]
    lines = [line.split() for line in place(path).splitlines()]
    assert ["long", "a", "8", "0:00:00", "0:30:00", "2:30:00"] in lines


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([EXAMPLE, "--policy", "ppo", "--policy", "gredy"], "did you mean 'greedy'"),
        ([EXAMPLE, "--steps", 5], "for a policy that learns"),
        ([ROOT / "examples/scenarios/experts.yaml", "--policy", "greedy"], "are for a queue"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(arguments, error):
    with pytest.raises(TreadleError, match=error):
        place(*arguments)


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        ("shortest-first", "Totals"),
        ("solver", "pip install 'treadle[solver]'"),
        ("ppo", "pip install 'treadle[learning]'"),
    ],
)
def test_without_the_extras_a_policy_works_or_says_what_to_install(policy, said):
    absent = ["scipy", "gymnasium", "stable_baselines3", "torch"]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}));"
        "from treadle_cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "place", EXAMPLE, "--policy", policy]
    done = subprocess.run(command, capture_output=True, text=True)
    assert said in done.stdout + done.stderr
