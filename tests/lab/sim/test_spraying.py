"""The spraying transport on the compiled P4, in virtual time."""

import pytest

from tests.lab.sim.scenarios import run, scenario
from tests.support.tshark import dissect, needs_tshark, numbers
from treadle_controller.fabric.lossy_queues import queue_limit_bytes
from treadle_core.errors import TreadleError
from treadle_core.profiles import VIRTUAL, profile_named
from treadle_core.wire.base import Queue
from treadle_lab.sim.extensions import Extensions
from treadle_lab.sim.observer import Observer
from treadle_lab.sim.pcap import pcap_of
from treadle_lab.sim.results import Ending
from treadle_lab.sim.run import Simulation, simulate
from treadle_lab.sim.trace import FlowTrace

FABRIC = """
fabric:
  generate: {leaves: 4, spines: 8, hosts_per_leaf: 8}
nic: {transport: spray}
"""
ONE_FLOW = FABRIC + "traffic: [flows: [{from: h1, to: h32, size: 2 MB}]]"
PERMUTATION = FABRIC + "traffic: [permutation: {size: 2 MB}]"
INCAST = FABRIC + "traffic: [incast: {senders: 16, size: 500 kB, from: h1..h24, to: h32}]"
INCAST_NS = 16 * 500_000 * (1452 + 84) / 1452 * 8 / 100

EITHER = pytest.mark.parametrize("algorithm", ["nscc", "rccc"])
TRIMMING = pytest.mark.parametrize(
    "profile",
    [
        VIRTUAL,
        profile_named("tofino1-routing"),
        pytest.param(profile_named("tofino2-routing"), marks=pytest.mark.slow),
    ],
    ids=lambda profile: profile.name,
)


def on(profile, text, changes=None):
    return scenario(text, changes, Extensions(profile=profile))


def total_of(result):
    assert result.ending is Ending.COMPLETE, result.cause
    return result.summary()["total"]


def test_the_transport_alone_brings_full_packets_no_pfc_and_queues_of_one_bdp():
    read = scenario(ONE_FLOW)
    assert (read.setup.nic.algorithm, read.setup.nic.payload) == ("nscc", 1452)
    assert not read.setup.switch.pfc
    assert queue_limit_bytes(read.fabric, VIRTUAL) == 4 * (2000 + 120) * 100 / 8
    assert queue_limit_bytes(scenario(ONE_FLOW, {"nic": {}}).fabric, VIRTUAL) is None


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"nic.recovery": "go-back-n"}, "recovery: this is for `transport: roce`"),
        ({"nic.cnp_gap": "1us"}, "cnp_gap: this is for `transport: roce`"),
        ({"nic.algorithm": "dcqcn"}, "dcqcn is for `transport: roce`, and spray has nscc, rccc"),
        ({"nic": {"paths": 8}}, "paths: this is for `transport: spray`"),
        ({"nic": {"algorithm": "nscc"}}, "nscc is for `transport: spray`"),
        ({"nic.parameters.utilisation": 1}, "nscc has no parameter 'utilisation'"),
        ({"nic.parameters.max_window": 0}, "max_window must be from 0.01"),
        ({"nic.paths": 257}, "paths"),
        ({"nic.payload": 1456}, "its packets have 1502 bytes"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused_by_name(changes, problem):
    with pytest.raises(TreadleError, match=problem):
        scenario(ONE_FLOW, changes)


def test_trimming_is_refused_on_a_switch_that_cannot():
    with pytest.raises(TreadleError, match="tofino1-multicast cannot trim"):
        on(profile_named("tofino1-multicast"), ONE_FLOW, {"fabric.spraying.trimming": True})


@TRIMMING
def test_one_flow_takes_every_spine_in_its_ideal_time(profile):
    result = simulate(on(profile, ONE_FLOW))
    uplinks = [w for w in result.wires if w.link_class == "leaf-spine" and "leaf1:" in w.name]
    assert len([each for each in uplinks if each.counters.bytes > 100_000]) == 8
    assert 1 <= total_of(result)["slowdown"]["max"] < 1.002


@EITHER
@pytest.mark.parametrize(("fault", "most"), [(None, 1.15), ("down", 1.3), ("silent", 1.3)], ids=str)
def test_a_permutation_is_near_its_ideal_time_even_if_a_link_dies(algorithm, fault, most):
    faults = [{"at": "80 us", "link": ["leaf1", "spine1"], fault: True}] if fault else []
    result = run(PERMUTATION, {"nic.algorithm": algorithm, "faults": faults, "fabric.mtu": 4200})
    assert total_of(result)["slowdown"]["max"] <= most
    assert (total_of(result)["timeouts"], result.totals.lost > 0) == (0, bool(fault))


@TRIMMING
@EITHER
def test_an_incast_is_trimmed_and_loses_nothing_else(profile, algorithm):
    read = on(profile, INCAST, {"nic.algorithm": algorithm, "fabric.congestion.mode": "ecn"})
    result = simulate(read)
    total = total_of(result)
    assert 0 < total["trimmed_packets"] == result.totals.queue_drops == total["resent_packets"]
    assert total["completion_ns"]["max"] < 1.1 * INCAST_NS
    assert result.totals.peak_bytes < 1.2 * queue_limit_bytes(read.fabric, profile)
    assert (result.totals.pauses, result.pipeline_drops) == (0, {})


@EITHER
@pytest.mark.parametrize(
    ("changes", "is_trimmed"),
    [
        ({"fabric.congestion.mode": "ici"}, True),
        ({"fabric.congestion.mode": "off"}, True),
        ({"fabric.spraying.trimming": False}, False),
        ({"switch.pfc": True}, False),
    ],
    ids=str,
)
def test_an_incast_keeps_its_link_busy_whatever_the_switches_do(algorithm, changes, is_trimmed):
    total = total_of(run(INCAST, {"nic.algorithm": algorithm, **changes}))
    assert total["completion_ns"]["max"] < 1.15 * INCAST_NS
    assert (total["trimmed_packets"] > 0, total["timeouts"]) == (is_trimmed, 0)


@EITHER
def test_an_oversubscribed_fabric_is_kept_full_though_credit_cannot_see_it(algorithm):
    shape = {"leaves": 16, "spines": 2, "hosts_per_leaf": 8}
    changes = {"fabric.generate": shape, "fabric.mtu": 4200, "nic.algorithm": algorithm}
    assert total_of(run(PERMUTATION, changes))["slowdown"]["max"] < 1.25 * 8 / 2


@TRIMMING
def test_ici_counts_a_sprayed_flow_as_one_and_isolates_it(profile):
    # Each of its 256 entropy values carries only 8 kB, which would never count as heavy.
    flows = [{"from": source, "to": "h32", "size": "2 MB"} for source in ("h1", "h9")]
    simulation = Simulation(on(profile, ONE_FLOW, {"traffic": [{"flows": flows}]}))
    total_of(simulation.run())
    schema, leaf = simulation.network.control.schema, simulation.network.switches["leaf4"]
    counts = schema.counts(leaf.read(schema.counter_queries({"isolated_packets": None})))
    assert sum(each.packets for each in counts) > 1000  # of 2,756


def test_a_trace_follows_a_flow_over_every_spine_and_through_its_trimming():
    simulation = Simulation(scenario(INCAST), traceable=True)
    trace = FlowTrace(simulation.network, 1)
    trimmed = simulation.run().flows[0].trimmed_packets
    visits = trace.summary()
    assert len([name for name in visits if name.startswith("spine")]) == 8
    queues = {each["queue"]: each["packets"] for each in visits["leaf4"]["queues"]}
    assert queues[Queue.CONTROL.name.lower()] == trimmed > 0


@TRIMMING
def test_the_collector_sees_one_flow_each_way_and_no_change_of_path(profile):
    telemetry = {"watch": [{"protocol": "spray"}], "sample": 0, "period": "100us"}
    simulation = Simulation(on(profile, ONE_FLOW, {"fabric.telemetry": telemetry}))
    monitor = Observer(simulation.network).monitor
    total_of(simulation.run())
    assert {(each.flow.label, each.path_changes) for each in monitor.flows()} == {
        ("h1:49664 > h32:49150 spray", 0),
        ("h32:49664 > h1:49150 spray", 0),
    }
    assert monitor.collector.count < 100  # a report for each entropy value would make 256


@EITHER
@pytest.mark.parametrize("operation", ["ring", "direct"])
def test_a_collective_runs_on_sprayed_connections(algorithm, operation):
    collective = {"operation": operation, "size": "1 MB", "hosts": "h5..h12"}
    sprayed, plain = (
        run(ONE_FLOW, {"nic": nic, "traffic": [{"collective": collective}]})
        for nic in ({"transport": "spray", "algorithm": algorithm}, {"payload": 1452})
    )
    assert total_of(sprayed)["bytes"] == total_of(plain)["bytes"]
    assert sprayed.duration_ns < 1.1 * plain.duration_ns


@needs_tshark
def test_wireshark_reads_every_kind_of_packet_in_a_capture(tmp_path):
    changes = {"nic.algorithm": "rccc", "traffic.0.incast.size": "150 kB"}
    simulation = Simulation(scenario(INCAST, changes))
    network = simulation.network
    with (
        (tmp_path / "h32.pcap").open("wb") as file,
        pcap_of(network.wires_at("h32"), network.clock, file),
    ):
        trimmed = total_of(simulation.run())["trimmed_packets"]
    frames = dissect(tmp_path / "h32.pcap", "treadle_spray.number", "treadle_spray.offset")
    assert [each["complaints"] for each in frames if each["complaints"]] == []
    assert {each["info"].split(",")[0] for each in frames} >= {"data", "ack", "nack", "credit"}
    assert len([each for each in frames if "trimmed" in each["info"]]) == trimmed
    for data in (each for each in frames if each["info"].startswith("data")):
        [number], [offset] = (numbers(data, f"treadle_spray.{n}") for n in ("number", "offset"))
        assert offset == 1452 * number
