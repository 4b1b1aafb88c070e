"""Reports from switches that do not run Treadle's program, in each of INT's encapsulations.

The words of each example are those that the worked examples in INT v2.1 and Telemetry Report v2.0
draw. Where an example says only "node id of hop 2", that is 2, and its queue holds 20.
"""

import random
from dataclasses import asdict
from ipaddress import ip_address

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrHopByHop
from scapy.layers.l2 import Ether

from tests.ptf.packets import FABRIC, ROUTER
from tests.support import int_vectors as v
from treadle_cli.trace import _row as trace_row
from treadle_controller.collector import causes, reports
from treadle_controller.collector.context import Context
from treadle_controller.collector.metrics import metrics_text
from treadle_controller.collector.monitor import Monitor
from treadle_controller.collector.picture import queue_views
from treadle_controller.collector.reports import Collector, Flow
from treadle_controller.fabric import build_fabric
from treadle_controller.fabric.telemetry import OtherSwitches
from treadle_core.profiles import EMBEDDED

words = bytes.fromhex

SINK, DSCP, INT_PORT, GRE, MARKER = 9, 0x17, 1021, 47, 0x0123456789ABCDEF
ETHERNET = bytes(Ether(src=ROUTER, dst=ROUTER, type=0x0800))
TCP_HEADER = bytes(TCP(sport=7, dport=80))
ORIGINAL = bytes(IP(src="10.10.1.1", dst="10.10.2.2") / TCP(sport=7, dport=80))
ORIGINAL_FLOW = Flow(0x0A0A0101, 0x0A0A0202, 6, 7, 80)
ADDRESSES = {4: ("192.168.1.1", "192.168.2.2"), 6: ("2001:db8::1", "2001:db8::2")}

TWO_HOPS = words("20000206 90000000 00000000  00000002 00000014  00000001 0000000a")
THREE_HOPS = words("20000205 90000000 00000000  00000003 0000001e") + TWO_HOPS[12:]
MX = words("20000000 90000000 00000000")


def hops(*nodes):
    return tuple({"node": node, "queue": 0, "depth": 10 * node} for node in nodes)


def ip(protocol, payload, version=4, dscp=0):
    source, destination = ADDRESSES[version]
    if version == 4:
        return bytes(IP(src=source, dst=destination, proto=protocol, tos=dscp << 2) / payload)
    options = IPv6ExtHdrHopByHop(nh=protocol)
    return bytes(IPv6(src=source, dst=destination, tc=dscp << 2) / options / payload)


def udp(port, payload):
    return bytes(UDP(sport=5, dport=port, chksum=0x1234) / payload)


def flow(protocol, source_port=0, destination_port=0, version=4):
    source, destination = (int(ip_address(each)) for each in ADDRESSES[version])
    kind = reports.IP if version == 4 else reports.IPV6
    return Flow(source, destination, protocol, source_port, destination_port, kind)


def from_sink(packet, flags="F"):
    """A report with the sink's own queue, of a packet that starts with its IP header."""
    inner_type = {4: v.IPV4, 6: v.IPV6}[packet[0] >> 4]
    return v.report(flags, v.QUEUE, v.queue(0, 10 * SINK), packet + bytes(3), inner_type)


def fed(*reports, **settings):
    collector = Collector()
    collector.configure(OtherSwitches(**settings))
    for sequence, each in enumerate(reports):
        collector.take_datagram(v.group(SINK, sequence) + each)
    return collector


def only_path(collector):
    assert (collector.counts.malformed, collector.counts.unshown) == (0, {})
    (path,) = collector.paths
    return path


# INT v2.1's examples. Each is its IP protocol, a DSCP, what comes before INT's header and after
# it, and the flow. X stands for INT's type, and LL for the length of what follows the shim.

EXAMPLES = {
    "TCP": (6, DSCP, TCP_HEADER.hex() + "X0LL0000", b"data", (6, 7, 80)),
    "new UDP header": (17, 0, udp(INT_PORT, b"").hex() + "X8LL0006", TCP_HEADER, (6, 7, 80)),
    "own UDP header": (17, 0, udp(INT_PORT, b"").hex() + "X4LL0035", b"data", (17, 5, 53)),
    "new IP header": (17, 0, udp(INT_PORT, b"").hex() + "X8LL0004", ORIGINAL, None),
    "GRE, IPv4": (GRE, 0, "000088b7 X8LL0800", ORIGINAL, None),
    "GRE, Ethernet": (GRE, 0, "000088b7 X8LL6558", ETHERNET + ORIGINAL, None),
    "VXLAN-GPE": (17, 0, udp(4790, b"").hex() + "0c000082 00000100 X0LL0003", b"", (17, 5, 4790)),
    "Geneve": (17, 0, udp(6081, b"").hex() + "09006558 00000100 01030XLL", b"", (17, 5, 6081)),
}
LONG_TCP, TIMESTAMPS = bytes(TCP(sport=7, dport=80, dataofs=8)).hex(), "0101080a 10000000 00000000"
VARIATIONS = {
    "UDP by DSCP": (17, DSCP, udp(53, b"").hex() + "X0LL0000", b"data", (17, 5, 53)),
    "NPT 0 at the port": (17, 0, udp(INT_PORT, b"").hex() + "X0LL0000", b"", (17, 5, INT_PORT)),
    "probe marker": (6, 0, TCP_HEADER.hex() + f"{MARKER:016x} X0LL0000", b"", (6, 7, 80)),
    "after TCP options": (6, DSCP, LONG_TCP + TIMESTAMPS + "X0LL0000", b"data", (6, 7, 80)),
    "before TCP options": (6, DSCP, LONG_TCP + "X0LL0000", words(TIMESTAMPS), (6, 7, 80)),
    "a GRE tunnel with every option": (
        *(GRE, 0, "f00088b7 00000000 0000002a 00000001 08000004 0a000001 00000000 X0LL0800"),
        *(ORIGINAL, (GRE,)),
    ),
    "VXLAN, after another shim": (
        *(17, 0, udp(4790, b"").hex() + "0c000081 00000100 00010082 ffffffff X0LL8003"),
        *(b"", (17, 5, 4789)),
    ),
    "Geneve, after another option": (
        *(17, 0, udp(6081, b"").hex() + "0c006558 00000100 01020101 ffffffff 01038XLL"),
        *(b"", (17, 5, 6081)),
    ),
}  # fmt: skip
ENCAPSULATIONS = EXAMPLES | VARIATIONS


def encapsulated(name, int_type, body, version=4):
    """Return a packet, and the flow that it belongs to."""
    protocol, dscp, before, after, ports = ENCAPSULATIONS[name]
    before = words(before.replace("X", str(int_type)).replace("LL", f"{len(body) // 4:02x}"))
    packet = ip(protocol, before + body + after, version, dscp)
    return packet, flow(*ports, version=version) if ports else ORIGINAL_FLOW


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_a_stack_is_read_with_the_flow_that_it_was_added_to(name, version):
    in_tunnel = name in ("VXLAN-GPE", "Geneve")
    packet, expected = encapsulated(name, 1, THREE_HOPS if in_tunnel else TWO_HOPS, version)
    collector = fed(from_sink(packet), probe_marker=MARKER)
    path, nodes = only_path(collector), [1, 2, 3][: 2 + in_tunnel]
    assert (path.flow, path.hops, path.complete) == (expected, hops(*nodes, SINK), True)
    assert [record.path for record in collector.flows(0, 9)[0]] == [path]


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_with_int_mx_a_switch_reports_only_itself(name, version):
    packet, expected = encapsulated(name, 3, MX, version)
    collector = fed(from_sink(packet), probe_marker=MARKER)
    assert not only_path(collector).complete
    assert [(each.flow, each.hop) for each in collector.branches(0)] == [(expected, *hops(SINK))]


def with_new_udp(body, int_type=1):
    return from_sink(encapsulated("new UDP header", int_type, body)[0])


def test_the_example_of_metadata_that_an_int_mx_source_inserts():
    inserted = words("20000000 9000abcd c0000000 0000000f 12345678")
    assert only_path(fed(with_new_udp(inserted, 3))).flow == flow(6, 7, 80)


def test_the_example_of_source_only_metadata_needs_its_length_or_it_would_pass_for_hops():
    header, mac = words("20000105 80005453 80004000"), words("a61af6b1 647d0000")
    report = with_new_udp(header + words("00000003 00000002 00000001") + mac)
    assert (fed(report).counts.unshown, fed(report).count) == ({"source_only_metadata": 1}, 0)
    known = [{"domain": "0x5453", "instruction": "0x8000", "words": 2}]
    assert [hop["node"] for hop in only_path(fed(report, source_only=known)).hops] == [
        1,
        2,
        3,
        SINK,
    ]


# Telemetry Report v2.0's examples

PORTS_AND_QUEUE = words("00030004 0000005a")
SINKS_HOP = {"ingress_port": 3, "egress_port": 4} | hops(SINK)[0]


@pytest.mark.parametrize(
    "report",
    [
        words("140e0220 50000000 00000000") + PORTS_AND_QUEUE + ORIGINAL,
        # This example says MD Length = 2, but draws three words. The field's definition says 3.
        words("11120320 5000abcd 80000000") + PORTS_AND_QUEUE
        + words("ffffffff  00010007 ffffffff  200a0000") + ORIGINAL,
    ],
    ids=["baseline metadata", "domain-specific metadata and TLVs"],
)  # fmt: skip
def test_the_examples_of_a_report_with_no_int_in_its_packet(report):
    path = only_path(fed(report))
    assert (path.flow, path.hops) == (ORIGINAL_FLOW, (SINKS_HOP,))


def test_the_example_of_a_report_with_a_stack():
    packet = ip(17, udp(INT_PORT, words("18070006") + TWO_HOPS + TCP_HEADER))
    report = words("14170120 10000000 00000000 0000005a") + packet
    assert only_path(fed(report)).hops == hops(1, 2, SINK)


def test_the_example_of_a_hosts_report_that_has_only_the_packet():
    """Its shim says Length = 7, but it draws three hops, and its Report Length counts them."""
    stack = words("00000003 00050006  00000002 00030004  00000001 00010002")
    vxlan = words("08000000 00000100") + ETHERNET + ORIGINAL + bytes(2)
    packet = ip(17, udp(INT_PORT, words("140912b5 20000205 c0000000 00000000") + stack + vxlan))
    path = only_path(fed(words("04210020") + packet))
    assert path.flow == flow(17, 5, 4789)
    assert [tuple(hop.values()) for hop in path.hops] == [(1, 1, 2), (2, 3, 4), (3, 5, 6)]


# Stacks


def stack(instructions, entries, domain=0, domain_instructions=0):
    first = v.bits((4, 2), (15, 0), (5, len(entries[0]) // 4), (8, 1))
    bitmaps = v.bits((16, instructions), (16, domain), (16, domain_instructions), (16, 0))
    return first + bitmaps + b"".join(reversed(entries))


def test_every_instruction_is_read_and_reserved_and_foreign_ones_are_skipped():
    known = "00000001 00020003 00000004 05000006 0000000000000007 0000000000000008"
    known += "00000009 0000000a 0000000b 0c00000d"
    reserved, foreign, checksum = "ff" * 24, "aa" * 12, "bb" * 4
    entry = words(known + reserved + foreign + checksum)
    path = only_path(fed(with_new_udp(stack(0xFFFF, [entry] * 2, 7, 0xC000))))
    assert [list(hop.values()) for hop in path.hops[:-1]] == [list(range(1, 14))] * 2


def test_what_a_hop_could_not_supply_is_left_out():
    entry = words("00000001 ffffffff ff000005")
    path = only_path(fed(with_new_udp(stack(v.NODE | v.LATENCY | v.QUEUE, [entry]))))
    assert path.hops[0] == {"node": 1, "queue": 255, "depth": 5}


def test_a_sink_that_pushes_its_own_hop_is_shown_once():
    entries = [node.to_bytes(4) + v.ports(1, 2) for node in (1, SINK)]
    _, last = only_path(fed(with_new_udp(stack(v.NODE | v.PORTS, entries)))).hops
    assert last == {"ingress_port": 1, "egress_port": 2} | hops(SINK)[0]


def test_a_stack_and_the_sinks_hop_in_two_reports_are_joined_by_their_time():
    packet, time = encapsulated("TCP", 1, TWO_HOPS)[0], (77).to_bytes(8)
    first = v.report("F", v.INGRESS_TIME, time, packet, v.IPV4)
    metadata = v.queue(0, 90) + time
    second = v.report("F", v.QUEUE | v.INGRESS_TIME, metadata, ip(6, TCP_HEADER), v.IPV4)
    path = only_path(fed(first, second))
    assert ([hop["node"] for hop in path.hops], path.complete) == ([1, 2, SINK], True)


def test_an_intermediate_report_is_no_change_of_route():
    whole, part = (encapsulated("TCP", 1, body)[0] for body in (THREE_HOPS, TWO_HOPS))
    collector = fed(from_sink(whole), from_sink(part, "FI"), from_sink(whole))
    assert [path.complete for path in collector.paths] == [True, False, True]
    assert [record.path_changes for record in collector.flows(0, 9)[0]] == [0]


def test_a_long_stack_loses_its_foreign_metadata_first_and_then_its_oldest_hops():
    padded = [node.to_bytes(4) + bytes(60) for node in range(100, 110)]
    assert len(only_path(fed(with_new_udp(stack(v.NODE, padded, 7, 0x8000)))).hops) == 11
    collector = fed(with_new_udp(stack(v.NODE, [node.to_bytes(4) for node in range(100, 200)])))
    (path,) = collector.paths
    assert [hop["node"] for hop in path.hops] == [*range(104, 200), SINK]
    assert (path.complete, collector.counts.unshown) == (False, {"long_stack": 1})


# What cannot be shown

UNSHOWN = {
    "report_type": words("20010020 00000000"),
    "no_packet": v.report("F", v.QUEUE, v.queue(0, 1), b"", inner_type=0),
    "not_ip": v.report("F", 0, b"", bytes(Ether(src=ROUTER, dst=ROUTER, type=0x8847)) + bytes(8)),
    "cut_short": from_sink(encapsulated("TCP", 1, TWO_HOPS)[0][:-12]),
    "unmarked_int": from_sink(ip(17, udp(5000, words("18070006") + TWO_HOPS + TCP_HEADER))),
    "unknown_int_header": from_sink(ip(6, TCP_HEADER + words("01000300 10000208"), dscp=DSCP)),
    "bad_stack": with_new_udp(TWO_HOPS[:-4]),
    "no_node_ids": with_new_udp(stack(v.QUEUE, [v.queue(0, 1)])),
    "no_queue": v.report("Q", v.PORTS, v.ports(1, 2), ORIGINAL, v.IPV4),
    "drop_code": v.report("D", v.DROP_REASON, v.drop(0x47), ORIGINAL, v.IPV4),
}


@pytest.mark.parametrize("reason", UNSHOWN)
def test_a_report_that_cannot_be_shown_is_counted_by_reason_and_the_next_is_still_read(reason):
    collector = fed(UNSHOWN[reason] + with_new_udp(TWO_HOPS))
    assert (collector.counts.unshown, collector.malformed) == ({reason: 1}, 0)
    assert collector.paths[-1].hops == hops(1, 2, SINK)


def test_the_fabric_file_names_ints_port_and_the_metrics_name_the_reasons():
    telemetry = FABRIC.spec.telemetry.model_copy(
        update={"other_switches": OtherSwitches(udp_port=5000)}
    )
    fabric = build_fabric(FABRIC.spec.model_copy(update={"telemetry": telemetry}))
    monitor = Monitor(Context(fabric, EMBEDDED, 10**9))
    for version in 2, 1:
        monitor.collector.take_datagram(v.group(SINK, 0, version=version) + UNSHOWN["unmarked_int"])
    assert monitor.collector.count == 1
    assert b'treadle_unshown_reports_total{reason="report_version"} 1.0' in metrics_text(monitor)


# As people see them


@pytest.mark.parametrize(
    ("version", "label"),
    [
        (4, "192.168.1.1:7 > 192.168.2.2:80 tcp"),
        (6, "[2001:db8::1]:7 > [2001:db8::2]:80 tcp"),
    ],
)
def test_each_switchs_own_report_of_a_flow_is_put_in_the_order_of_its_path(version, label):
    monitor = Monitor(Context(FABRIC, EMBEDDED, 10**9))
    packet, route = ip(6, TCP_HEADER, version), ["h1", "leaf1", "spine2", "leaf4", "h8"]
    for place in 3, 1, 2:
        switch = FABRIC.switches[route[place]]
        port_to = {port.peer.node: number for number, port in switch.port_at.items()}
        metadata = v.ports(port_to[route[place - 1]], port_to[route[place + 1]]) + place.to_bytes(4)
        report = v.report("F", v.PORTS | v.LATENCY, metadata, packet, 4 + (version == 6))
        assert [each.complete for each in monitor.flows()] in ([], [False])
        monitor.collector.take_datagram(v.group(switch.id, 0) + report)
    (shown,) = monitor.flows()
    assert [hop.switch for hop in shown.hops] == route[1:-1]
    assert (shown.flow.label, shown.complete, shown.latency_ns) == (label, True, 6)


LEAF = FABRIC.switches["leaf1"]
ALL_ONES = words("ffffffff")


def monitor_of(*reports):
    monitor = Monitor(Context(FABRIC, EMBEDDED, 10**9))
    for sequence, each in enumerate(reports):
        monitor.collector.take_datagram(v.group(LEAF.id, sequence) + each)
    return monitor


def queued(port, depth, latency=b""):
    bits = v.PORTS | v.QUEUE | v.LATENCY * bool(latency)
    return v.report("Q", bits, v.ports(1, port) + latency + v.queue(1, depth), ORIGINAL, v.IPV4)


def queues_of(*reports):
    monitor = monitor_of(*reports)
    return queue_views(monitor.context, monitor.collector.take_samples()[0])


@pytest.mark.parametrize(
    ("bits", "metadata"), [(0, b""), (v.LATENCY | v.QUEUE, 2 * ALL_ONES)], ids=["absent", "ones"]
)
def test_a_latency_or_depth_that_a_hop_lacks_is_unknown_and_so_is_the_paths(bits, metadata):
    first = FABRIC.switches["spine1"].id.to_bytes(4) + (500).to_bytes(4) + v.queue(0, 0)
    header = stack(v.NODE | v.LATENCY | v.QUEUE, [first])
    packet = encapsulated("new UDP header", 1, header)[0] + bytes(3)
    report = v.report("F", v.PORTS | bits, v.ports(3, 1) + metadata, packet, v.IPV4)
    (shown,) = monitor_of(report).flows()
    measured = [(hop.latency_ns, hop.queue, hop.queue_depth) for hop in shown.hops]
    assert (measured, shown.latency_ns) == ([(500, 0, 0), (None, None, None)], None)
    assert [*trace_row(asdict(shown.hops[1])).values()][3:] == ["?"] * 3


def test_a_queues_wait_is_the_mean_of_the_reports_that_have_one():
    untimed = queued(1, 100), queued(1, 100, ALL_ONES)
    assert [queue.latency_ns for queue in queues_of(*untimed)] == [None]
    (queue,) = queues_of(*untimed, queued(1, 100, (900).to_bytes(4)))
    assert (queue.latency_ns, queue.samples) == (900, 3)


def test_a_depth_of_all_ones_is_no_sample_of_a_queue():
    report = v.report("Q", v.PORTS | v.QUEUE, v.ports(1, 2) + ALL_ONES, ORIGINAL, v.IPV4)
    collector = monitor_of(report).collector
    assert (collector.take_samples(), collector.counts.unshown) == (([], []), {"no_queue": 1})


def test_a_deep_queue_with_no_wait_is_blamed_before_a_shallow_one_that_has_one():
    queues = queues_of(*[queued(1, 9000), queued(2, 200, (900).to_bytes(4))] * 50)
    assert causes._congestion(queues, None).link[0] == "leaf1:1"


def test_damaged_reports_are_each_read_or_counted():
    monitor, draw = Monitor(Context(FABRIC, EMBEDDED, 10**9)), random.Random(1)
    packets = [
        encapsulated(n, 1, TWO_HOPS, version)[0] for n in ENCAPSULATIONS for version in (4, 6)
    ]
    for sequence in range(20_000):
        packet = bytearray(draw.choice(packets))
        for _ in range(draw.randrange(4)):
            packet[draw.randrange(1, len(packet))] = draw.choice((0, 255, draw.randrange(256)))
        cut = draw.choice([None, draw.randrange(1, len(packet))])
        monitor.collector.take_datagram(v.group(1, sequence) + from_sink(bytes(packet[:cut])))
    counts = monitor.collector.counts
    refused = sum(counts.unshown.values()) - counts.unshown["no_node_ids"]
    assert (counts.paths + refused, counts.malformed) == (20_000, 0)
    assert monitor.picture(flows=1000).flows
    assert monitor.collector.paths
