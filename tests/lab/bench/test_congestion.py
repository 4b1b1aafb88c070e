"""Congestion control end to end, in virtual time, and the benchmarks' arithmetic."""

import sys
from pathlib import Path

import pytest

from treadle_core.documents import parse_document
from treadle_core.errors import TreadleError
from treadle_lab.bench import hpcc, ici
from treadle_lab.bench.congestion_runs import SCENARIOS, Estimate
from treadle_lab.sim.run import simulate
from treadle_lab.sim.scenario import load_scenario, read_scenario

FABRIC = """
fabric:
  generate: {leaves: 3, hosts_per_leaf: 6, spines: 1, uplink_rate: 400G}
switch: {buffer: 8 MB}
"""

# Small messages cross the incast's last link between switches, to the receiver's neighbour.
INCAST = f"""{FABRIC}
traffic:
  - incast: {{name: congesting, senders: 8, size: 1 MB, from: [h1..h4, h7..h10], to: h18}}
  - incast:
      {{name: victims, senders: 1, size: 8 kB, from: h5, to: h17, repeat: 40, period: 10 us}}
"""


def run(text, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    result = simulate(read_scenario(parse_document(text, Path("test.yaml")), changes))
    assert result.succeeded
    return result


def total(flows, field):
    return sum(getattr(flow, field) for flow in flows)


def test_ici_spares_the_victims_that_plain_ecn_marks_and_pfc_delays():
    ecn, ours = (run(INCAST, fabric__congestion__mode=mode) for mode in ("ecn", "ici"))
    harmed, spared = ecn.by_workload()["victims"], ours.by_workload()["victims"]
    assert total(harmed, "marks") > 0 == total(spared, "marks")
    assert total(spared, "completion_ns") < total(harmed, "completion_ns") / 3
    assert all(flow.cnps for flow in ours.by_workload()["congesting"])
    assert (ours.totals.queue_drops, total(ours.flows, "reordered_packets")) == (0, 0)


@pytest.mark.parametrize("algorithm", ["hpcc", "swift"])
def test_a_window_algorithm_shares_a_link_with_a_short_queue(algorithm):
    text = f"{FABRIC}traffic: [incast: {{senders: 4, size: 3 MB, from: h1..h4, to: h18}}]"
    result = run(text, nic__algorithm=algorithm, fabric__congestion__mode="off")
    at_line_rate_ns = 4 * 3e6 * 1106 / 1024 * 8 / 100
    times_ns = [flow.completion_ns for flow in result.flows]
    assert 0.75 * at_line_rate_ns < min(times_ns) <= max(times_ns) < 1.25 * at_line_rate_ns
    assert (result.totals.pauses, result.totals.peak_bytes < 600_000) == (0, True)


def test_flowlets_with_too_short_a_gap_reorder_packets_and_ecmp_does_not():
    text = """
    fabric: {generate: {leaves: 2, hosts_per_leaf: 4, spines: 2}, congestion: {mode: "off"}}
    nic: {algorithm: none, recovery: selective-repeat}
    traffic: [incast: {senders: 3, receivers: 3, size: 200 kB, from: leaf1, to: leaf2}]
    """
    ecmp, flowlets = run(text), run(text, fabric__congestion__flowlet_gap="100ns")
    assert total(flowlets.flows, "reordered_packets") > 0 == total(ecmp.flows, "reordered_packets")


def test_without_scipy_several_seeds_are_refused_before_any_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    monkeypatch.setattr(ici, "on_every_core", None)
    with pytest.raises(TreadleError, match="pip install scipy"):
        ici.run(quick=False, seeds=6)


def test_an_interval_is_students():
    assert Estimate.of([1, 2, 3, 4, 5]) == (3, pytest.approx(1.963, abs=0.001))
    assert Estimate.of(range(1, 11)) == (5.5, pytest.approx(2.166, abs=0.001))
    assert (str(Estimate.of([1200, 1200])), str(Estimate.of([float("nan")]))) == ("1,200", "-")


def test_ici_is_judged_against_each_metrics_best_baseline():
    metrics = ici.FALSE_MARKS, ici.SHORT_P99, ici.THROUGHPUT, ici.MEAN_FLOW, ici.LAST_FLOW

    def row(*values):
        found = {metric: Estimate(v, None) for metric, v in zip(metrics, values, strict=True)}
        return found | dict.fromkeys((ici.LOST, ici.REORDERED), Estimate(0, None))

    table = dict.fromkeys(ici.BASELINES, row(9000, 200, 900, 50, 80))
    table[ici.BASELINES[1]] = row(4000, 300, 1000, 60, 80)
    table[ici.BASELINES[2]] = row(9000, 100, 900, 40, 80)
    table[ici.ICI] = row(100, 80, 950, 44, 80)
    found = [(round(each.value), each.met) for each in ici.targets({"8-to-1": table})]
    assert found == [
        (40, True),
        (95, False),
        (10, False),
        (0, True),
        (20, False),
        (20, True),
        (0, True),
    ]


@pytest.mark.parametrize("case", ici.CASES, ids=lambda case: case.name)
def test_every_setup_gets_the_same_traffic(case):
    one, other = (
        load_scenario(SCENARIOS / case.file, {**setup.changes, **case.changes})
        for setup in (ici.SETUPS[0], ici.ICI)
    )
    assert one.schedule == other.schedule
    assert len(one.fabric.hosts) == 128


@pytest.mark.slow
def test_the_quick_benchmark_finds_fewer_false_marks_and_no_harm():
    found = {target.name: target for target in ici.run(quick=True).targets}
    assert found["32-to-1: fewer false marks"].value > 10
    assert found["64-to-1: fewer false marks"].met
    assert found["packets lost or reordered"].met


@pytest.mark.slow
def test_hpcc_beats_dcqcn_for_short_flows_on_the_papers_fabric():
    small = {"fabric.generate.hosts_per_leaf": 2, "fabric.generate.uplink_rate": "100G"}
    names = "HPCC", "DCQCN, paper, no window", "DCQCN, paper, default window"
    ours, *theirs = (hpcc.measure(50, name, small)[hpcc.SHORT_P99] for name in names)
    assert ours < min(theirs)
