import random
import socket

import pytest
from pydantic import TypeAdapter
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1Q, Ether

from tests.ptf.packets import FABRIC, ROUTER, packet
from tests.ptf.test_telemetry import with_int
from tests.support import int_vectors as v
from treadle_controller.collector.context import Context
from treadle_controller.collector.metrics import metrics_text
from treadle_controller.collector.monitor import Monitor
from treadle_controller.collector.reports import Collector, Flow, Sighting
from treadle_controller.collector.views import Picture, ReportCounts
from treadle_controller.plan import plan
from treadle_controller.protocols.p4runtime.schema import Schema, to_protobuf
from treadle_controller.protocols.updates import reconcile
from treadle_controller.state import State
from treadle_core.profiles import EMBEDDED
from treadle_core.program import treadle_program
from treadle_core.wire.telemetry import INT_DOMAIN
from treadle_lab.bench.telemetry.reports import record
from treadle_switch import Options, Switch


def test_packets_that_arrive_at_one_instant_each_keep_their_own_path():
    program, sink = (
        treadle_program(),
        Switch(Options(cpu_port=EMBEDDED.cpu_port, priority_queues=4)),
    )
    sink.load(program.json, program.p4info)
    entries = plan(State(FABRIC, EMBEDDED)).entries("leaf4")
    sink.write(to_protobuf(reconcile(Schema(program.p4info), [], entries)))
    host_port, sent = FABRIC.endpoint("h8").port, []
    sink.hold(host_port)  # so that every stack is reported before any last hop
    for node, (host, port) in enumerate([("h1", 7), ("h2", 7), ("h1", 8), ("h1", 7)]):
        inner = packet(host, "h8", UDP(sport=port, dport=9))
        sent += sink.process(3, bytes(with_int(inner, node.to_bytes(4) + bytes(4))))
    collector = Collector()
    for port, frame in sent + sink.release(host_port):
        if port == EMBEDDED.cpu_port:
            collector.take(frame[2:])
    assert [path.hops[0]["node"] for path in collector.paths] == [0, 1, 2, 3]


ROUTE = v.NODE | v.PORTS
HOP = v.PORTS | v.LATENCY | v.QUEUE
TCP_FLOW = Flow(0x0A000001, 0x0A000002, 6, 7, 80)


def ip(payload, **fields):
    return IP(src="10.0.0.1", dst="10.0.0.2", **fields) / payload


def plain(port=7):
    return bytes(Ether(src=ROUTER, dst=ROUTER) / ip(TCP(sport=port, dport=80)))


def stacked(*hops, **flags):
    header = v.int_md(6, ROUTE, [n.to_bytes(4) + v.ports(i, e) for n, i, e in hops], **flags)
    return bytes(ip(UDP(sport=1, dport=1021, chksum=0) / (header + bytes(TCP(sport=7, dport=80)))))


def last_hop(flags="F", inner=None, depth=9, **more):
    metadata = v.ports(3, 1) + (700).to_bytes(4) + v.queue(1, depth)
    return v.report(flags, HOP, metadata, inner or plain(), domain=INT_DOMAIN, **more)


def fed(*reports, node=4):
    collector = Collector()
    for sequence, each in enumerate(reports):
        collector.take_datagram(v.group(node, sequence) + each)
    return collector


def test_a_sink_may_put_the_stack_and_its_own_hop_in_one_report():
    [path] = fed(last_hop(inner=stacked((1, 1, 3), (5, 1, 4)), inner_type=v.IPV4)).paths
    assert (path.flow, path.complete) == (TCP_FLOW, True)
    assert path.hops[:2] == (
        {"node": 1, "ingress_port": 1, "egress_port": 3},
        {"node": 5, "ingress_port": 1, "egress_port": 4},
    )
    assert path.hops[2].items() >= {"node": 4, "latency": 700, "queue": 1, "depth": 9}.items()


@pytest.mark.parametrize("flag", ["e", "m"])
def test_a_path_with_a_hop_that_found_no_room_is_incomplete(flag):
    [path] = fed(last_hop(inner=stacked((1, 1, 3), **{flag: 1}), inner_type=v.IPV4)).paths
    assert not path.complete


def test_only_another_route_counts_as_a_change():
    routes = [stacked((1, 1, port)) for port in (3, 3, 4, 4, 3)]
    [flow], count = fed(*(last_hop(inner=each, inner_type=v.IPV4) for each in routes)).flows(0, 9)
    assert (count, flow.path_changes) == (1, 2)


def test_a_datagram_may_hold_several_reports_and_the_last_may_run_to_its_end():
    metadata = v.ports(2, v.NONE) + v.drop(7)
    dropped = v.report("D", v.PORTS | v.DROP_REASON, metadata, plain(), domain=INT_DOMAIN)
    collector = fed(last_hop("Q", depth=10) + dropped + last_hop("QF", depth=30, length=0xFF))
    assert collector.counts == ReportCounts(received=3, flow=1, queue=2, drop=1, paths=1)
    assert collector.take_samples() == (
        [Sighting(TCP_FLOW, 4, 1, 1, 2, depth_sum=40, peak_depth=30, latency_sum=1400, timed=2)],
        [Sighting(TCP_FLOW, 4, 2, 7, 1, 0, 0, 0, 0)],
    )
    assert collector.take_samples() == ([], [])


@pytest.mark.parametrize(
    ("sequences", "lost"),
    [
        ([500, 501, 505, 506], 3),
        ([2**22 - 2, 2**22 - 1, 0, 1], 0),
        ([2**22 - 2, 1], 2),
        ([5, 7, 6, 8], 0),
        ([9000, 0, 1, 3], 1),
        ([9000, 2, 3], 0),
        ([5, 5, 6], 0),
    ],
    ids=["gap", "wrap", "gap at the wrap", "late", "restart", "restart unseen", "twice"],
)
def test_lost_reports_are_counted_for_each_sender(sequences, lost):
    collector = Collector()
    for number, sequence in enumerate(sequences):
        collector.take_datagram(v.group(4, sequence) + last_hop())
        collector.take_datagram(v.group(4, 77 + number, hardware=1) + last_hop())
    assert collector.counts.lost == lost


def test_a_late_report_does_not_make_prometheus_see_a_restart():
    monitor = Monitor(Context(FABRIC, EMBEDDED, 10**9))
    for sequences in (5, 8), (6,):
        for sequence in sequences:
            monitor.collector.take_datagram(v.group(4, sequence) + last_hop())
        assert b"treadle_lost_reports_total 2.0" in metrics_text(monitor)


def test_a_programs_own_datagram_to_ints_port_is_a_flow_like_any_other():
    inner = bytes(ip(UDP(sport=9, dport=1021) / v.int_md(6, ROUTE, [bytes(8)])))
    [path] = fed(last_hop(inner=inner, inner_type=v.IPV4)).paths
    assert (path.flow.source_port, path.flow.destination_port) == (9, 1021)


def test_a_host_cannot_make_up_a_path_with_an_encapsulation_that_our_switches_do_not_use():
    forged = bytearray(v.int_md(6, ROUTE, [bytes(8)]))
    forged[0] = 0x14  # NPT 1
    by_port = ip(UDP(sport=7, dport=1021, chksum=0) / bytes(forged))
    by_dscp = ip(TCP(sport=7, dport=80) / bytes(forged), tos=0x17 << 2)
    collector = fed(
        *(last_hop(inner=bytes(each), inner_type=v.IPV4) for each in (by_port, by_dscp))
    )
    assert [(path.flow.destination_port, len(path.hops)) for path in collector.paths] == [
        (1021, 1),
        (80, 1),
    ]


def test_a_vlan_tag_in_a_dropped_frame_is_skipped():
    tagged = bytes(Ether(src=ROUTER, dst=ROUTER) / Dot1Q(vlan=5) / ip(TCP(sport=7, dport=80)))
    _, [dropped] = fed(last_hop("D", tagged)).take_samples()
    assert dropped.flow == TCP_FLOW


def test_every_truncation_of_a_report_is_malformed_and_so_is_another_version():
    whole = v.group(4, 0) + last_hop(inner=stacked((1, 1, 3)), inner_type=v.IPV4)
    collector = Collector()
    for size in range(len(whole)):
        collector.take_datagram(whole[:size])
    collector.take_datagram(v.group(4, 0, version=3) + whole[8:])
    assert collector.counts == ReportCounts(malformed=len(whole) + 1)


def test_any_bytes_leave_the_picture_and_the_metrics_working():
    context, payloads = record(flows=300)
    monitor, draw = Monitor(context), random.Random(1)
    for number in range(40_000):
        data = bytearray(draw.choice(payloads) if number % 8 else draw.randbytes(number % 600))
        for _ in range(draw.randrange(6) if data else 0):
            data[draw.randrange(len(data))] = draw.choice((0, 255, draw.randrange(256)))
        monitor.collector.take_datagram(bytes(data))
        monitor.collector.take(bytes(12) + b"\x08\x00" + data)
    monitor.end_period(1, 1)
    picture = monitor.picture(flows=3000)
    assert picture.reports.malformed > 40_000
    assert picture.reports.received > 10_000
    assert TypeAdapter(Picture).validate_json(TypeAdapter(Picture).dump_json(picture)) == picture
    assert len(metrics_text(monitor).splitlines()) < 20 * len(context.fabric.links)
    assert monitor.collector.paths


def test_endless_new_flows_evict_old_ones_and_spare_one_that_is_in_use():
    collector, steady = Collector(), v.group(4, 0) + last_hop("QF")
    at = steady.index(bytes([10, 0, 0, 1]))
    for number in range(1, 100_000):
        collector.take_datagram(steady[:at] + number.to_bytes(4) + steady[at + 4 :], number)
        if number % 100 == 0:
            collector.take_datagram(steady, number)
    assert collector.flows(0, 0)[1] <= 16_384 < collector.counts.evicted
    assert len(collector.paths) == 4096
    queued, _ = collector.take_samples()
    assert [each.reports for each in queued if each.flow == TCP_FLOW] == [999]
    assert collector.flows(99_990, 0)[1] == 10


def test_reports_are_read_from_a_socket():
    collector, (ours, theirs) = Collector(), socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, theirs:
        for payload in (v.group(4, 0) + last_hop(), b"", bytes(60_000)):
            theirs.send(payload)
        assert collector.receive(ours) == 3
    assert (collector.count, collector.malformed) == (1, 2)
