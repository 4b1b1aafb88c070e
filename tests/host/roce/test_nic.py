"""The RoCE NIC, driven by hand: two engines, and a wire that the test controls."""

import itertools
import random

import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from tests.host.engines import (
    DELAY_NS,
    NEVER,
    RECEIVER,
    SENDER,
    Port,
    marked,
    pair,
    run,
)
from treadle_core.errors import TreadleError
from treadle_core.wire import telemetry
from treadle_host.roce import Algorithm, Outcome


def is_data(frame):
    return frame[42] <= 4


def losing_once(*psns):
    left = set(psns)

    def delays_of(frame):
        if is_data(frame) and (psn := int.from_bytes(frame[51:54])) in left:
            left.remove(psn)
            return []
        return [DELAY_NS]

    return delays_of


def with_int(frame, hops):
    """Wrap a frame as the fabric does when it delivers INT."""
    instructions = telemetry.INT_NODE | telemetry.INT_QUEUE | telemetry.INT_EGRESS_TIME
    layout = telemetry.hop_layout(instructions, telemetry.INT_DOMAIN_LOAD)
    stack = b"".join(layout.pack(**hop) for hop in hops)
    shim = telemetry.INT_SHIM.pack(type=1, words=3 + len(stack) // 4, protocol=17)
    md = telemetry.INT_MD.pack(
        version=2, instructions=instructions, domain_instructions=telemetry.INT_DOMAIN_LOAD
    )
    outer = Ether(frame[:34])
    del outer[IP].len, outer[IP].chksum
    udp = UDP(dport=telemetry.UDP_PORT_INT, chksum=0)
    return bytes(outer / udp / (shim + md + stack + frame[34:]))


@pytest.mark.parametrize("live", [True, False])
def test_scapy_agrees_with_every_kind_of_frame(live):
    sender, receiver = pair(live=live)
    sender.nic.send(RECEIVER, 7, 2 * 1024 + 5, 0)
    data = sender.take_all(10**6)
    for frame in (marked(data[0]), data[2], data[1], data[2]):
        receiver.give(frame, 0)
    frames = data + receiver.take_all(0)

    packets = [Ether(frame) for frame in frames]
    assert [packet[BTH].opcode for packet in packets] == [0, 1, 2, 0x81, 0x11, 0x11]
    assert [packet[BTH].psn for packet in packets] == [0, 1, 2, 0, 1, 2]
    assert [packet[AETH].syndrome for packet in packets[4:]] == [0x60, 0x1F]
    assert (packets[2][BTH].padcount, packets[3][BTH].becn) == (3, 1)
    assert {packet[BTH].dqpn for packet in packets} == {7}
    for frame, packet in zip(frames, packets, strict=True):
        del packet[BTH].icrc, packet[IP].chksum, packet[IP].len, packet[UDP].len
        assert bytes(packet) == frame


def test_a_damaged_or_cut_frame_is_counted_and_ignored():
    sender, receiver = pair(live=True)
    sender.nic.send(RECEIVER, 2, 100, 0)
    frame = sender.take(0)
    receiver.give(frame[:80] + b"\1" + frame[81:], 0)
    assert receiver.nic.totals.bad_frames == 1
    for whole in (frame, with_int(frame, [{"node": 1}])):
        for size in range(len(whole)):
            receiver.give(whole[:size], 0)
    assert receiver.nic.totals.received_packets == 0


def test_the_icrc_survives_marks_and_int():
    sender, receiver = pair(live=True)
    sender.nic.send(RECEIVER, 2, 100, 0)
    receiver.give(with_int(marked(sender.take(0)), [{"node": 1}, {"node": 2}]), 0)
    [completion] = receiver.nic.poll()
    assert (completion.size_bytes, completion.counters.marked_packets) == (100, 1)


@pytest.mark.parametrize("algorithm", ["none", "dcqcn", "swift"])
@pytest.mark.parametrize("recovery", ["go-back-n", "selective-repeat"])
def test_messages_arrive_once_and_in_order_over_a_bad_wire(recovery, algorithm):
    chance = random.Random(1)
    sender, receiver = pair(recovery=recovery, algorithm=algorithm, timeout="50us", retries=100)
    sizes = [0, 1, 1024, 1025, *(chance.randrange(40_000) for _ in range(12))]
    for queue_pair, size in itertools.product((2, 3, 4), sizes):
        sender.nic.send(RECEIVER, queue_pair, size, 0, last=False)

    def delays_of(frame):
        fates = [[DELAY_NS], [], [DELAY_NS + 700], [DELAY_NS, 3 * DELAY_NS]]
        return chance.choices(fates, [85, 5, 5, 5])[0]

    run(sender, receiver, delays_of)
    for port, outcome in ((sender, Outcome.SENT), (receiver, Outcome.RECEIVED)):
        done = sorted(port.nic.poll(), key=lambda each: each.queue_pair)
        assert [(each.outcome, each.size_bytes) for each in done] == [
            (outcome, size) for size in sizes * 3
        ]
    assert sender.nic.totals.acked_bytes == receiver.nic.totals.received_bytes == 3 * sum(sizes)


def test_selective_repeat_resends_only_what_was_lost_and_go_back_n_a_round_trip():
    resent = {}
    for recovery in ("selective-repeat", "go-back-n"):
        sender, receiver = pair(recovery=recovery)
        sender.nic.send(RECEIVER, 2, 400 * 1024, 0)
        run(sender, receiver, losing_once(10, 200))
        assert (sender.nic.totals.timeouts, receiver.nic.totals.reordered_packets) == (0, 0)
        resent[recovery] = sender.nic.totals.resent_packets
    assert resent["selective-repeat"] == 2
    assert resent["go-back-n"] == pytest.approx(2 * (2 * DELAY_NS / 88 + 2), abs=4)


@pytest.mark.parametrize("recovery", ["go-back-n", "selective-repeat"])
def test_a_lost_last_packet_is_resent_after_the_timeout(recovery):
    sender, receiver = pair(recovery=recovery, timeout="1ms")
    sender.nic.send(RECEIVER, 2, 3 * 1024, 0)
    run(sender, receiver, losing_once(2))
    [completion] = sender.nic.poll()
    assert (completion.outcome, completion.counters.timeouts) == (Outcome.SENT, 1)
    assert 1_000_000 < completion.time_ns < 1_010_000


def test_a_queue_pair_fails_when_its_retries_run_out():
    sender, receiver = pair(retries=2)
    sender.nic.send(RECEIVER, 2, 10, 0)
    run(sender, receiver, lambda frame: [])
    [completion] = sender.nic.poll()
    assert (completion.outcome, completion.counters.sent_packets) == (Outcome.FAILED, 3)


def test_an_overtaken_packet_counts_as_reordered():
    sender, receiver = pair()
    sender.nic.send(RECEIVER, 2, 4 * 1024, 0)
    frames = sender.take_all(0)
    for index in (0, 3, 1, 2):
        receiver.give(frames[index], 0)
    assert receiver.nic.totals.reordered_packets == 2


def test_thousands_of_queue_pairs_take_turns_and_all_finish():
    sender, receiver = pair()
    for queue_pair in range(2, 3002):
        sender.nic.send(RECEIVER, queue_pair, 2048, 0)
    frames = sender.take_all(0)
    assert [int.from_bytes(frame[47:50]) for frame in frames] == [*range(2, 3002)] * 2
    for frame in frames:
        receiver.give(frame, 0)
    for frame in receiver.take_all(0):
        sender.give(frame, 0)
    assert len(sender.nic.poll()) == len(receiver.nic.poll()) == 3000
    assert sender.deadline_ns == NEVER


def test_a_window_bounds_the_bytes_in_flight_and_asks_for_an_ack():
    sender, _ = pair(window=3 * 1024)
    sender.nic.send(RECEIVER, 2, 10**6, 0)
    assert [Ether(frame)[BTH].ackreq for frame in sender.take_all(0)] == [0, 0, 1]


def test_cnps_keep_their_gap():
    sender, receiver = pair(algorithm="dcqcn", ack_every=1000, window=0)
    sender.nic.send(RECEIVER, 2, 10**6, 0)
    for time_us in range(120):
        receiver.give(marked(sender.take(0)), time_us * 1000)
    assert len(receiver.take_all(0)) == 3


def test_dcqcn_halves_at_a_cnp_then_recovers_halfway_each_period():
    sender, receiver = pair(algorithm="dcqcn")
    sender.nic.send(RECEIVER, 2, 10**8, 0)
    receiver.give(marked(sender.take(0)), 0)
    sender.give(receiver.take(0), 0)
    rates = [sender.rate_bps()]
    for period in (1, 2, 3):
        sender.take(period * 55_000)
        rates.append(sender.rate_bps())
    assert rates == [50e9, 75e9, 87.5e9, 93.75e9]


def vendor_rates(cnps_at_us, until_us):
    """Return the sender's rate after each microsecond. Its line is 100 Gb/s."""
    sender, receiver = pair(algorithm="dcqcn-vendor", ack_every=1000)
    sender.nic.send(RECEIVER, 2, 10**8, 0)
    receiver.give(marked(sender.take(0)), 0)
    cnp, rates = receiver.take(0), []
    for time_us in range(until_us):
        if time_us in cnps_at_us:
            sender.give(cnp, time_us * 1000)
        sender.take(time_us * 1000)
        rates.append(sender.rate_bps())
    return rates


def test_the_vendors_dcqcn_cuts_at_the_tick_after_each_cnp():
    """As in HPCC's rdma-hw.cc, where alpha falls by 1/256 in each microsecond with no CNP."""
    keep = 255 / 256
    first = 100e9 * (1 - keep**4 / 2)
    second = first * (1 - (keep**6 + 1 / 256) * keep**2 / 2)
    assert vendor_rates({0, 5}, 16) == pytest.approx([100e9] * 4 + [first] * 4 + [second] * 8)


def test_the_vendors_dcqcn_stops_at_1_gbps():
    assert vendor_rates(range(100), 100)[-1] == 1e9


def test_a_flow_is_paced_at_its_rate():
    sender, receiver = pair(algorithm="dcqcn", window=0)
    sender.nic.send(RECEIVER, 2, 10**8, 0)
    receiver.give(marked(sender.take(0)), 0)
    sender.give(receiver.take(0), 0)
    for _ in range(100):
        assert len(sender.take_all(now := sender.deadline_ns)) == 1
    assert now == pytest.approx(100 * 1106 * 8 / 50, abs=1)


def test_a_live_nic_holds_all_its_flows_together_to_the_line_rate():
    sender, _ = pair(live=True)
    for queue_pair in (2, 3, 4):
        sender.nic.send(RECEIVER, queue_pair, 10**6, 0)
    sender.take_all(0)
    for _ in range(100):
        assert len(sender.take_all(now := sender.deadline_ns)) == 1
    assert now == pytest.approx(100 * 1106 * 8 / 100, abs=1)


def test_hpcc_scales_its_window_by_the_busiest_hop():
    sender, receiver = pair(algorithm="hpcc")
    sender.nic.send(RECEIVER, 2, 10**8, 0)
    window = 100_000  # one base RTT at the line's rate
    for step in (1, 2):
        common = {"egress_time": step * 8000, "rate_mbps": 100_000}
        idle = {"node": 1, "sent_bytes": step * 1000, **common}
        busy = {"node": 2, "sent_bytes": step * window, "depth": window // 80, **common}
        receiver.give(with_int(sender.take(0), [idle, busy]), 0)
        sender.give(receiver.take(0), 0)
    # The switch counts a frame as 1,130 bytes, and its INT hop and the line's overhead add 48.
    load = 1 + 1178 / 1130
    assert sender.nic.limits(RECEIVER, 2)[1] == pytest.approx(window * 0.95 / load + 80)


def test_swift_grows_below_its_target_and_shrinks_once_an_rtt_above_it():
    sender, receiver = pair(algorithm="swift")
    sender.nic.send(RECEIVER, 2, 10**8, 0)
    windows = [sender.nic.limits(RECEIVER, 2)[1]]
    for frame, rtt_ns in zip(sender.take_all(0), (7000, 100_000, 101_000), strict=False):
        receiver.give(frame, 0)
        sender.give(receiver.take(0), rtt_ns)
        windows.append(sender.nic.limits(RECEIVER, 2)[1])
    assert windows[1] == pytest.approx(windows[0] + 1024 * 1024 / windows[0])
    assert windows[2] == windows[3] == windows[1] / 2


def test_a_c_file_outside_the_package_adds_an_algorithm(tmp_path):
    source = tmp_path / "fixed.c"
    source.write_text("""
        #include "roce_algorithm.h"
        static void start(struct roce_flow *f, uint64_t now) {
            (void)now;
            f->rate_bps = f->parameters[0];
        }
        const struct roce_algorithm roce_algorithm_fixed = {.on_start = start};
    """)
    algorithms = {"fixed": Algorithm(name="fixed", source=source, parameters={"rate_bps": 1e9})}
    sender = Port(SENDER, algorithms=algorithms, algorithm="fixed", parameters={"rate_bps": 3e9})
    sender.nic.send(RECEIVER, 2, 10**6, 0)
    assert sender.rate_bps() == 3e9


def test_an_algorithm_without_its_symbol_is_refused(tmp_path):
    (source := tmp_path / "empty.c").write_text("int other;")
    with pytest.raises(TreadleError, match=r"must define .*roce_algorithm_empty"):
        _ = Algorithm(name="empty", source=source).address


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"algorithm": "dcqnc"}, "did you mean 'dcqcn'"),
        ({"algorithm": "hpcc", "parameters": {"max_stages": 1}}, "did you mean 'max_stage'"),
    ],
)
def test_an_unknown_name_is_refused_with_a_suggestion(settings, problem):
    with pytest.raises(TreadleError, match=problem):
        Port(SENDER, **settings)
