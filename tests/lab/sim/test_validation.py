"""The engine against answers worked out on paper.

Links are 100 Gb/s and 1 us long unless a test says otherwise, so a byte takes 0.08 ns. A packet
with 1,000 bytes of payload takes 1,082 of a link, or 86.56 ns, and an ACK takes 86, or 6.88 ns.
"""

import pytest

from tests.lab.sim.scenarios import run
from treadle_lab.sim.results import Ending

PACKET_NS, ACK_NS, LINK_NS = 86.56, 6.88, 1000
UNCONTROLLED = "nic: {algorithm: none, payload: 1000, window: 0}"


def star(hosts, traffic, mode="off", more=UNCONTROLLED):
    return f"""
        fabric:
          generate: {{kind: single, hosts_per_leaf: {hosts}}}
          congestion: {{mode: {mode}}}
        traffic: [{traffic}]
        {more}
    """


def incast(senders, size):
    return f"{{incast: {{to: h1, senders: {senders}, size: {size}}}}}"


def wire(result, name):
    return next(each.counters for each in result.wires if each.name.startswith(name))


@pytest.mark.parametrize("packets", [1, 2, 500])
def test_an_idle_path_takes_its_delays_and_one_serialisation_a_hop(packets):
    result = run(f"""
        fabric: {{generate: {{leaves: 2}}}}
        {UNCONTROLLED}
        traffic: [{{flows: [{{from: h1, to: h3, size: {packets}000}}]}}]
    """)
    on_paper = (packets + 3) * PACKET_NS + 4 * ACK_NS + 8 * LINK_NS
    (flow,) = result.flows
    assert on_paper <= flow.completion_ns <= on_paper + 8  # each hop rounds up to a nanosecond
    assert flow.ideal_ns == round(on_paper)


def test_the_slowest_link_sets_an_idle_paths_pace():
    result = run(f"""
        fabric: {{generate: {{leaves: 2, uplink_rate: 25G}}, congestion: {{mode: off}}}}
        {UNCONTROLLED}
        traffic: [{{flows: [{{from: h1, to: h3, size: 100 kB}}]}}]
    """)
    on_paper = (1 + 4 * 100 + 4 + 1) * PACKET_NS + (2 + 2 * 4) * ACK_NS + 8 * LINK_NS
    assert result.flows[0].completion_ns == pytest.approx(on_paper, abs=8)
    assert result.flows[0].ideal_ns == round(on_paper)


@pytest.mark.parametrize("senders", [2, 5])
def test_flows_into_one_port_share_it_equally_and_fill_it(senders):
    result = run(star(6, incast(senders, "10 MB")))
    on_paper = senders * 10_000 * PACKET_NS
    assert [flow.completion_ns for flow in result.flows] == pytest.approx(
        [on_paper] * senders, rel=0.01
    )


# DCQCN's published increases are for 40 Gb/s, and leave a faster link idle after the first cuts.
@pytest.mark.parametrize(
    ("algorithm", "least_use"), [("dcqcn", 0.3), ("hpcc", 0.8), ("swift", 0.9)]
)
def test_congestion_control_shares_a_bottleneck_fairly(algorithm, least_use):
    nic = f"nic: {{algorithm: {algorithm}, payload: 1000, window: 0}}"
    result = run(star(5, incast(4, "20 MB"), "ecn", nic))
    times = [flow.completion_ns for flow in result.flows]
    jain = sum(times) ** 2 / (len(times) * sum(each**2 for each in times))
    assert jain > 0.97
    assert least_use < 4 * 20_000 * PACKET_NS / max(times) <= 1
    assert result.totals.queue_drops == 0


@pytest.mark.parametrize("payload", [256, 1000, 4096])
def test_hpcc_fills_95_percent_of_a_link_whatever_the_headers_take(payload):
    changes = {"nic.algorithm": "hpcc", "nic.payload": payload, "fabric.mtu": 8000, "limit": "2 ms"}
    result = run(star(5, incast(4, "1 GB")), changes)
    assert max(wire.utilisation for wire in result.wires) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("delay", ["100ns", "1us", "10us"])
@pytest.mark.parametrize("payload", [256, 4096])
def test_the_default_window_never_holds_a_lone_flow_back(delay, payload):
    changes = {"fabric.link.delay": delay, "fabric.mtu": 8000, "nic": {"payload": payload}}
    (flow,) = run(star(2, incast(1, "1 MB")), changes).flows
    assert flow.slowdown == pytest.approx(1, abs=0.001)


def test_the_default_window_queues_what_each_sender_has_beyond_the_round_trip():
    result = run(star(5, incast(4, "2 MB"), more="nic: {algorithm: none, payload: 1000}"))
    round_trip_packets = (4 * LINK_NS + 2 * PACKET_NS + 2 * ACK_NS) / PACKET_NS
    window_packets = (round_trip_packets * 1082 + 12_500) / 1000
    queued_bytes = (4 * window_packets - round_trip_packets) * 1058
    assert wire(result, "leaf1:1").peak_bytes == pytest.approx(queued_bytes, rel=0.03)


def test_a_flow_that_leaves_gives_its_share_to_the_other():
    flows = "{flows: [{from: h2, to: h1, size: 5 MB}, {from: h3, to: h1, size: 15 MB}]}"
    short, long = run(star(3, flows)).flows
    assert short.completion_ns == pytest.approx(2 * 5000 * PACKET_NS, rel=0.01)
    assert long.completion_ns == pytest.approx(20_000 * PACKET_NS, rel=0.01)


@pytest.mark.parametrize("delay", ["100ns", "1us", "10us"])
def test_pfc_loses_nothing_and_keeps_the_bottleneck_full(delay):
    changes = {"fabric.link.delay": delay, "switch.buffer": "16 MB"}
    result = run(star(17, incast(16, "2 MB")), changes)
    assert result.totals.pauses > 0
    assert result.totals.queue_drops == sum(flow.resent_packets for flow in result.flows) == 0
    assert result.duration_ns == pytest.approx(16 * 2000 * PACKET_NS, rel=0.02)


def test_pfc_with_less_headroom_than_a_round_trip_loses_packets():
    result = run(star(17, incast(16, "2 MB")), {"switch.headroom": "10 kB", "limit": "1 ms"})
    assert result.totals.queue_drops > 0


def test_ingresses_pause_at_the_dynamic_threshold():
    # Each of n ingresses holds q = alpha (B - n q), and its headroom takes a round trip more.
    changes = {"switch": {"buffer": "4.6 MB", "headroom": "40 kB", "pause_alpha": "0.25"}}
    result = run(star(5, incast(4, "3 MB")), changes)
    shared = 4_600_000 - 5 * 3 * 40_000
    held = 4 * 0.25 * shared / (1 + 4 * 0.25)
    assert held < wire(result, "leaf1:1").peak_bytes < held + 4 * 25_000


@pytest.mark.parametrize("alpha", [0.5, 2])
def test_without_pfc_a_queue_drops_at_the_dynamic_threshold(alpha):
    # q = alpha (B - q)
    switch = {"buffer": "1 MB", "pfc": False, "drop_alpha": alpha}
    result = run(star(3, incast(2, "2 MB")), {"switch": switch, "limit": "200 us"})
    port = wire(result, "leaf1:1")
    assert port.peak_bytes == pytest.approx(1e6 * alpha / (1 + alpha), abs=1100)
    assert port.queue_drops > 0
    assert result.totals.pauses == 0


# h1 sends to h6, which is also the target of h7 to h10 on its own leaf. h2's flow to h11 shares
# nothing with them but the 200 Gb/s link between the leaves, which has room for both.
HEAD_OF_LINE = """
    fabric:
      congestion: {mode: off, ecn: {low: 50 kB, high: 50 kB, chance: 1}}
      switches: [left, right]
      hosts: [h1, h2, h6, h7, h8, h9, h10, h11]
      links: [[h1, left], [h2, left], [h6, right], [h7, right], [h8, right], [h9, right],
              [h10, right], {ends: [h11, right], rate: 200G}, {ends: [left, right], rate: 200G}]
    switch: {buffer: 2 MB}
    nic: {algorithm: none, payload: 1000, window: 0}
    traffic:
      - incast: {from: [h1, h7..h10], to: h6, senders: 5, size: 10 MB}
      - flows: {name: victim, start: 200 us, list: [{from: h2, to: h11, size: 4 MB}]}
"""


def test_pfc_holds_a_victim_to_the_rate_of_the_flow_that_shares_its_queue():
    (victim,) = run(HEAD_OF_LINE).by_workload()["victim"]
    assert victim.slowdown == pytest.approx(5, rel=0.12)  # h1 gets a fifth of h6's link


def test_without_pfc_the_same_victim_is_not_held():
    result = run(HEAD_OF_LINE, {"switch.pfc": False, "limit": "1 ms"})
    assert result.by_workload()["victim"][0].slowdown == pytest.approx(1, abs=0.01)


def test_marks_from_a_queue_that_is_only_paused_are_false_for_the_victim_alone():
    flows = run(HEAD_OF_LINE, {"fabric.congestion.mode": "ecn"}).by_workload()
    (victim,) = flows["victim"]
    assert victim.false_marks == victim.marks > 1000
    assert all(flow.marks > 1000 and flow.false_marks == 0 for flow in flows["incast"])


def test_marks_are_true_for_a_flow_that_does_cross_an_overloaded_link():
    changes = {"fabric.congestion.mode": "ecn", "fabric.links.8.rate": "20G", "limit": "3 ms"}
    (crossing,) = run(HEAD_OF_LINE, changes).by_workload()["victim"]
    assert crossing.marks > 1000
    assert crossing.false_marks == 0


def lossy_efficiency(recovery, loss):
    result = run(f"""
        fabric: {{generate: {{kind: single}}, link: {{delay: 5 us}}}}
        nic: {{algorithm: none, payload: 1000, recovery: {recovery}, timeout: 40 us, retries: 100}}
        traffic: [{{flows: [{{from: h1, to: h2, size: 20 MB}}]}}]
        faults: [{{link: [h1, leaf1], one_way: true, loss: {loss}}}]
    """)
    (flow,) = result.flows
    return 20_000 / (20_000 + flow.resent_packets), 1 / flow.slowdown


@pytest.mark.parametrize("loss", [0.004, 0.02])
def test_go_back_n_collapses_under_loss_and_selective_repeat_does_not(loss):
    # Each loss wastes the packets of one round trip.
    window = (4 * 5000 + 3 * PACKET_NS + 2 * ACK_NS) / PACKET_NS
    on_paper = (1 - loss) / (1 - loss + loss * window)
    useful, goodput = lossy_efficiency("go-back-n", loss)
    assert useful == pytest.approx(on_paper, rel=0.15)
    assert goodput == pytest.approx(on_paper, rel=0.15)
    assert lossy_efficiency("selective-repeat", loss)[1] > 0.85


RING = """
    fabric:
      congestion: {mode: off}
      switches: [a, b, c, d, e]
      hosts: [h1, h2, h3, h4, h5]
      links: [[h1, a], [h2, b], [h3, c], [h4, d], [h5, e], [a, b], [b, c], [c, d], [d, e], [e, a]]
    switch: {buffer: 1 MB, watchdog: 1 ms}
    nic: {algorithm: none, window: 0}
    traffic:
      - flows:
        - {from: h1, to: h3, size: 50 MB}
        - {from: h2, to: h4, size: 50 MB}
        - {from: h3, to: h5, size: 50 MB}
        - {from: h4, to: h1, size: 50 MB}
        - {from: h5, to: h2, size: 50 MB}
"""


def test_the_watchdog_names_the_cycle_of_a_deadlock():
    result = run(RING)
    assert result.ending is Ending.DEADLOCK
    assert result.cause.endswith(
        "a:2 (data) -> b:3 (data) -> c:3 (data) -> d:3 (data) -> e:3 (data) -> a:2 (data)"
    )


def test_the_watchdog_finds_a_deadlock_among_isolated_flows_too():
    changes = {"fabric.congestion.mode": "isolation"}
    assert run(RING, changes).ending is Ending.DEADLOCK


def test_long_pauses_with_no_cycle_are_no_deadlock():
    result = run(
        RING,
        {
            "traffic.0.flows.4.size": "1",
            "fabric.links.0": {"ends": ["h1", "a"], "rate": "10G"},
            "limit": "5 ms",
        },
    )
    assert result.totals.pauses > 0
    assert result.ending is Ending.LIMIT
