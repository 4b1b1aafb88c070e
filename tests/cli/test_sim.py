"""`treadle sim` and what it writes."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap
from typer.testing import CliRunner

from tests.support.checkout import ROOT
from treadle_cli.main import app
from treadle_core.errors import TreadleError
from treadle_core.p4build import COMPILER
from treadle_lab.sim import Network
from treadle_lab.sim.scenario import load_scenario

EXAMPLES = ROOT / "examples"
PLUGIN = EXAMPLES / "plugin"
SCENARIO = """
name: <b>bold</b>
fabric:
  generate: {leaves: 2, spines: 2}
  congestion: {mode: ecn, ecn: {low: 5 kB, high: 30 kB, chance: 0.2}}
switch: {buffer: 700 kB}
traffic:
  - incast: {name: =$x^$<script>, to: h1, senders: 3, size: 100001}
  - poisson: {sizes: hadoop, load: 20%, duration: 100 us, start: 1 us}
"""


@pytest.fixture
def sim(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scenario.yaml").write_text(SCENARIO)

    def run(*arguments):
        command = ["sim", *map(str, arguments or ["scenario.yaml"])]
        done = CliRunner().invoke(app, command, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_the_terminal_json_and_csv_agree(sim):
    summary = json.loads(sim("scenario.yaml", "--json", "--csv", "flows.csv", "--fct", "fct"))
    rows = rows_of("flows.csv")
    assert summary["total"]["completed"] == len(rows) > 3
    times = [line.split()[6] for line in Path("fct").read_text().splitlines()]
    assert sorted(times) == sorted(row["completion_ns"] for row in rows)
    assert summary["total"]["marks"] == sum(int(row["marks"]) for row in rows) > 0
    assert summary["total"]["marks"] == sum(each["marks"] for each in summary["links"].values())
    assert summary["total"]["completion_ns"]["max"] == max(int(r["completion_ns"]) for r in rows)
    assert f"{summary['workloads']['poisson']['slowdown']['max']:.2f}" in sim()


def test_the_same_seed_gives_the_same_bytes_and_another_does_not(sim):
    def outputs(name, seed):
        files = [Path(f"{name}.{kind}") for kind in ("csv", "html", "pcap")]
        options = "--csv", files[0], "--report", files[1], "--pcap", f"h1={files[2]}"
        shown = sim("scenario.yaml", "--json", "--seed", seed, *options)
        return [shown, *(file.read_bytes() for file in files)]

    first = outputs("a", 7)
    assert outputs("b", 7) == first
    assert sim("scenario.yaml", "--json", "--seed", 7) == first[0]
    assert (
        json.loads(sim("scenario.yaml", "--json", "--seed", 8))["total"]
        != json.loads(first[0])["total"]
    )


def test_the_report_stands_alone_and_users_names_stay_text(sim):
    sim("scenario.yaml", "--report", "report.html", "--csv", "flows.csv")
    page = Path("report.html").read_text()
    for plot in ("Slowdown by flow size", "Deepest queue", "Rate that", "Marks", "links paused"):
        assert plot in page
    assert "=$x^$&lt;script&gt;" in page.partition("<svg")[2].partition("</svg>")[0]
    assert not any(text in page for text in ("<script", "<b>", " src=", 'href="http'))
    assert rows_of("flows.csv")[0]["workload"].startswith("'=")


@pytest.mark.parametrize("recovery", ["go-back-n", "selective-repeat"])
def test_scapy_confirms_the_icrc_of_every_kind_of_roce_frame_in_a_pcap(sim, recovery):
    lossy = "faults=[{link: [leaf1, h1], one_way: true, loss: 2%}]"
    nic = f"nic={{recovery: {recovery}, timeout: 100 us}}"
    sim("scenario.yaml", "--pcap", "leaf1:1", "--set", lossy, "--set", nic, "--set", "limit=30us")
    frames = rdpcap("leaf1-1.pcap")
    assert [frame.time for frame in frames] == sorted(frame.time for frame in frames)
    kinds = set()
    for frame in (frame for frame in frames if BTH in frame):
        kinds.add(
            "NAK" if (frame[BTH].opcode, frame.original[54]) == (0x11, 0x60) else frame[BTH].opcode
        )
        again = Ether(frame.original)
        again[BTH].icrc = None
        assert bytes(again) == frame.original
    assert kinds >= {0x00, 0x01, 0x11, "NAK", 0x81}  # first, middle, ACK, NAK and CNP


def test_a_pcap_has_the_pfc_frames_that_the_counters_report(sim):
    summary = json.loads(
        sim("scenario.yaml", "--json", "--pcap", "h2", "--set", "switch.buffer=450kB")
    )
    pfc = [frame.original for frame in rdpcap("h2.pcap") if frame.type == 0x8808]
    assert {frame[:6].hex() + frame[14:22].hex() for frame in pfc} == {
        "0180c2000001" + "0101" + "0002" + "0000" + quanta for quanta in ("ffff", "0000")
    }
    assert 0 < len(pfc) // 2 <= summary["links"]["host-leaf"]["pauses"]


@pytest.mark.slow  # it compiles the pipeline again, with tracing
def test_a_trace_shows_each_switchs_tables_and_queues_and_changes_nothing(sim):
    plain = json.loads(sim("scenario.yaml", "--json", "--csv", "flows.csv"))
    flow = next(row for row in rows_of("flows.csv") if row["source"] == "h3")
    traced = json.loads(sim("scenario.yaml", "--json", "--trace", flow["number"]))
    trace = traced.pop("trace")
    assert traced == plain
    assert [switch.rstrip("12") for switch in trace] == ["leaf", "spine", "leaf"]
    for visit, action in zip(trace.values(), ("to_group", "to_group", "to_host"), strict=True):
        (routes,) = [each for each in visit["tables"] if each["table"] == "routes"]
        assert (routes["outcome"], routes["action"], routes["count"]) == ("hit", action, 98)
    queues = [queue for visit in trace.values() for queue in visit["queues"]]
    assert sum(queue["marked"] for queue in queues) == int(flow["marks"]) > 0
    text = sim("scenario.yaml", "--trace", flow["number"])
    assert "98 x data queue of leaf1:1 -> h1:0" in text
    assert "98 x routes (destination=10.0.1.1): hit, to_host (port=h1 (port 1)," in text


@pytest.mark.slow
def test_a_tofino_profile_runs_the_same_scenario_and_can_be_traced(sim):
    on_chip = "scenario.yaml", "--switch", "tofino2-aggregation"
    assert json.loads(sim(*on_chip, "--json", "--csv", "flows.csv"))["ending"] == "complete"
    flow = next(row for row in rows_of("flows.csv") if row["source"] == "h3")
    text = sim(*on_chip, "--trace", flow["number"])
    assert "98 x data queue of leaf1:1 -> h1:0" in text
    assert "to_device_port (port=port 8)" in text


def test_a_sweep_on_several_cores_gives_what_single_runs_give(sim):
    options = "--sweep", "nic.algorithm=hpcc,swift", "--csv", "flows.csv", "--report", "sweep.html"
    runs = json.loads(sim("scenario.yaml", "--json", "--workers", 2, *options))["runs"]
    assert [run.pop("case") for run in runs] == [{"nic.algorithm": a} for a in ("hpcc", "swift")]
    assert runs[1] == json.loads(sim("scenario.yaml", "--json", "--set", "nic.algorithm=swift"))
    assert {row["nic.algorithm"] for row in rows_of("flows.csv")} == {"hpcc", "swift"}
    assert "max completion time" in Path("sweep.html").read_text()


def test_a_single_run_asks_for_at_most_16_threads(sim, monkeypatch):
    asked = []
    monkeypatch.setattr(Network, "use_threads", lambda _, threads: asked.append(threads))
    for workers in 15, 17:
        sim("scenario.yaml", "--workers", workers)
    assert asked == [15, 16]


def test_compare_has_a_row_for_the_scenario_and_for_each_change(sim):
    seeds = "--vary", "seed=2", "--vary", "seed=3"
    shown = sim("compare", "scenario.yaml", "--vary", "fabric.link.rate=50G", *seeds)
    heading, written, slower = shown.partition("\npoisson\n")[2].splitlines()[:3]
    assert heading.split()[:3] == ["factor", "value", "seeds"]
    assert (written.split()[:3], "±" in written) == (["as", "written", "3"], True)
    assert (slower.split()[:3], "±" in slower) == (["fabric.link.rate", "50G", "1"], False)


def test_another_projects_fabric_can_be_varied_and_what_was_assumed_is_said(sim):
    links = [["h1", "s1-p1"], ["h2", "s1-p2"]]
    Path("star.json").write_text(
        json.dumps(
            {
                "hosts": {"h1": {"commands": ["true"]}, "h2": {}},
                "switches": {"s1": {"runtime_json": "s1.json"}},
                "links": links,
            }
        )
    )
    Path("star.yaml").write_text("{fabric: star.json, traffic: [permutation: {size: 1 MB}]}")
    command = "sim star.yaml --sweep fabric.link.rate=100G,25G --workers 1 --json"
    done = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    fast, slow = (run["duration_ns"] for run in json.loads(done.stdout)["runs"])
    assert slow / fast == pytest.approx(4, rel=0.1)
    assert "star.yaml: fabric: ignored" in done.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--csv", "missing/flows.csv"], "cannot write missing/flows.csv"),
        (["--report", "scenario.yaml"], "is one of this command's inputs"),
        (["--pcap", "leaf9"], "no link is at 'leaf9'; did you mean"),
        (["--trace", "9999"], "flows go from 1 to"),
        (["--trace", "1", "--sweep", "seed=1,2"], "need a single run"),
        (["--set", "seed"], "takes KEY=VALUE"),
        (["--seed", "3", "--sweep", "seed=1,2"], "seed is both set and swept"),
        (["--seeds", "3", "--sweep", "seed=1,2"], "both choose the seeds"),
        (["--seeds", "10001"], "10,001 cases, and the limit"),
        (["--seeds", "2", "--set", "seed=x"], "seed: expected a valid integer"),
        (["--seeds", "2", "--trace", "1"], "need a single run: drop --seeds"),
        (["--figures", "scenario.yaml"], "cannot use scenario.yaml as a folder"),
        (["--sweep", "nic.payload=1000,3"], r"nic.payload: .*\(with nic.payload=3\)"),
        (["--plugin", "scenario.yaml"], "is not a Python file"),
        (["--program", "none.json"], "cannot read none"),
        (["--set", "faults=[{link: [h1, leaf1], silent: true}]"], "ran out of retries"),
    ],
)
def test_a_request_that_cannot_be_met_fails_with_its_cause(sim, options, complaint):
    with pytest.raises(TreadleError, match=complaint):
        sim("scenario.yaml", *options)
    assert Path("scenario.yaml").read_text() == SCENARIO


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("scenarios/*.yaml")), ids=lambda p: p.stem)
def test_the_example_scenarios_load(path):
    assert load_scenario(path).workloads


def plugin_run(sim, *options):
    return json.loads(sim(PLUGIN / "scenario.yaml", "--json", "--plugin", *options))


def test_the_example_plugins_workload_and_algorithm_run_on_treadles_own_program(sim):
    shutil.copy(PLUGIN / "aimd.c", ".")
    Path("hosts_only.py").write_text((PLUGIN / "plugin.py").read_text() + "del MECHANISMS\n")
    marking = "fabric.congestion={mode: ecn, ecn: {low: 50 kB, high: 50 kB, chance: 1}}"
    summary = plugin_run(sim, "hosts_only.py", "--set", marking)
    assert summary["workloads"]["gather"]["completed"] == 7
    assert summary["total"]["cnps"] > 0
    assert summary["links"]["leaf-host"]["peak_bytes"] < 7 * 125_000  # one window each


def test_the_example_that_needs_no_compiler_slows_down_with_a_smaller_window(sim):
    def goodput(*options):
        files = EXAMPLES / "workload/scenario.yaml", "--plugin", EXAMPLES / "workload/plugin.py"
        shift = json.loads(sim(*files, "--json", *options))["workloads"]["shift"]
        assert shift["completed"] == 8
        return shift["goodput_bps"]

    a_quarter = goodput("--set", "nic.parameters.round_trips=0.25")
    assert a_quarter == pytest.approx(8 * 100e9 / 4, rel=0.05)
    assert goodput() > 1.5 * a_quarter


def test_a_planning_step_for_a_table_that_the_program_lacks_is_refused(sim):
    with pytest.raises(TreadleError, match="sojourn_limits"):
        plugin_run(sim, PLUGIN / "plugin.py")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(COMPILER), reason=f"{COMPILER} is not installed")
def test_the_example_plugins_table_marks_packets_that_wait(sim):
    outputs = "-o", "sojourn.json", "--p4runtime-files", "sojourn.p4info.txtpb"
    subprocess.run([COMPILER, "--Werror", PLUGIN / "sojourn.p4", *outputs], check=True)
    summary = plugin_run(sim, PLUGIN / "plugin.py", "--program", "sojourn.json")
    assert summary["total"]["marks"] > 0
    assert summary["total"]["goodput_bps"] > 80e9
    assert summary["links"]["leaf-host"]["peak_bytes"] < 7 * 125_000


def test_the_examples_in_the_manual_run(sim):
    manual = (EXAMPLES.parent / "docs/simulation.md").read_text()
    sweeps = (EXAMPLES.parent / "docs/sweeps.md").read_text()
    scenario, sweep = re.findall(r"(?s)```yaml\n(.*?)```", manual + sweeps)
    Path("manual.yaml").write_text(scenario + sweep)
    assert len(json.loads(sim("manual.yaml", "--json", "--set", "limit=20us"))["runs"]) == 6
    exec(re.findall(r"(?s)```python\n(.*?)```", manual)[0], {})
