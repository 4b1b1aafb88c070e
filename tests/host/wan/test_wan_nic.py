"""The WAN transport between two sites, in virtual time."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from treadle_core.errors import TreadleError
from treadle_host.roce import NicSettings, Outcome, wan
from treadle_host.roce.nic import engine_interface
from treadle_host.roce.settings import WAN_FRAMING
from treadle_lab.bench.wan.messages import times_ms
from treadle_lab.bench.wan.streams import jains_index
from treadle_lab.bench.wan.two_sites import TwoSites, Wan
from treadle_lab.sim import Faults

MS, GBPS, KEPT = 10**6, 10**9, 1 << 30
RELIABLE = ["adaptive", "selective-repeat", "erasure", "go-back-n"]
KIND_AT, DATA = 42, 1


def deliver(sites, messages, connections=1):
    """Send the messages in turn on the connections, and return what each delivered."""
    for number, message in enumerate(messages):
        sites.send(len(message), number % connections, data=message)
    sites.clock.run_until(lambda: len(sites.completions["a0"]) == len(messages), 60_000 * MS)
    assert len(sites.sent()) == len(messages)
    got = sites.completions["b0"]
    return [[m.data for m in got if m.queue_pair == n + 2] for n in range(connections)]


def long_wires(sites):
    return sites.network.between("west", "east")


def is_data(frame):
    return frame.data[12:14] == b"\x08\x00" and frame.data[KIND_AT] == DATA


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    recovery=st.sampled_from(RELIABLE),
    sizes=st.lists(st.integers(0, 300_000) | st.sampled_from([0, 1, 4096]), min_size=1, max_size=9),
    payload=st.sampled_from([64, 1000, 4096]),
    loss=st.sampled_from([0, 0.01, 0.1, 0.3]),
    burst=st.sampled_from([1, 8]),
    disorder=st.sampled_from([0, 0.05]),
    seed=st.integers(1, 1000),
)
def test_every_byte_arrives_once_and_in_order(
    recovery, sizes, payload, loss, burst, disorder, seed
):
    if recovery == "go-back-n":
        sizes = [size // 50 for size in sizes]
    link = Wan(2 * MS, rate_bps=GBPS, links=2)
    sites = TwoSites(link, seed, KEPT, recovery=recovery, payload=payload, retries=30)
    faults = Faults(
        loss=loss, burst=burst, duplication=disorder, reordering=disorder, reorder_delay=MS
    )
    sites.network.set_faults(faults, "west", "east")
    messages = [random.Random(seed + n).randbytes(size) for n, size in enumerate(sizes)]
    assert deliver(sites, messages, 2) == [messages[0::2], messages[1::2]]
    assert sites.nics["a0"].totals.acked_bytes == sum(sizes)


@pytest.mark.parametrize("lost", [range(8), range(24, 32), [0, 5, 31, 32, 34, 35, 37, 38]])
def test_any_eight_of_forty_packets_may_be_lost_with_no_resend(lost):
    sites = TwoSites(Wan(rate_bps=GBPS), kept_bytes=KEPT, recovery="erasure")
    numbers = iter(range(100))
    long_wires(sites)[0].tap(lambda frame: not (is_data(frame) and next(numbers) in lost))
    message = random.randbytes(32 * 4096 - 100)
    assert deliver(sites, [message]) == [[message]]
    assert sites.nics["a0"].totals.resent_packets == 0
    assert sites.sent()[0].time_ns < 28 * MS


def test_a_ninth_loss_resends_one_packet():
    sites = TwoSites(Wan(rate_bps=GBPS), kept_bytes=KEPT, recovery="erasure")
    numbers = iter(range(100))
    long_wires(sites)[0].tap(lambda frame: not (is_data(frame) and next(numbers) < 9))
    message = random.randbytes(32 * 4096)
    assert deliver(sites, [message]) == [[message]]
    assert sites.nics["a0"].totals.resent_packets == 1


def test_the_loss_of_a_messages_last_packet_costs_one_round_trip_and_no_timeout():
    sites = TwoSites(Wan(), recovery="selective-repeat")
    numbers = iter(range(100))
    long_wires(sites)[0].tap(lambda frame: not (is_data(frame) and next(numbers) == 9))
    sites.send(10 * 4096)
    sites.clock.run_until(sites.sent)
    assert 50 * MS < sites.sent()[0].time_ns < 52 * MS


def test_with_no_recovery_only_whole_messages_are_delivered_and_nothing_is_resent():
    sites = TwoSites(Wan(2 * MS, loss=0.05, rate_bps=GBPS), kept_bytes=KEPT, recovery="none")
    messages = [random.randbytes(20_000) for _ in range(200)]
    (got,) = deliver(sites, messages)
    assert 130 < len(got) < 180
    assert got == [each for each in messages if each in got]
    assert sites.nics["a0"].totals.resent_packets == 0


def test_random_loss_slows_nobody_and_a_long_transfer_gets_no_parity():
    sites = TwoSites(Wan(loss=0.01, burst=4, rate_bps=10 * GBPS))
    sites.send(10**10)
    sites.clock.run_for(25 * MS)
    assert sites.goodputs_bps(500 * MS)[0] > 9.5 * GBPS
    status = sites.status()
    assert (status.rate_cuts, status.parity_packets) == (0, 0)
    assert (status.loss, status.burst_packets) == pytest.approx((0.01, 4), rel=0.3)


@pytest.mark.parametrize("size_bytes", [128_000, 4 * 10**6])
def test_parity_follows_the_loss_and_spares_nearly_every_message_a_resend(size_bytes):
    count, shares = 40 * 10**7 // size_bytes, []
    for loss in (0, 0.01):
        sites = TwoSites(Wan(loss=loss))
        sites.send(10**9)  # from which it learns the loss
        sites.clock.run_until(sites.sent)
        before = sites.status().parity_packets
        for _ in range(count):
            sites.send(size_bytes)
            sites.clock.run_for(size_bytes)
        sites.clock.run_until(lambda sites=sites: len(sites.completions["a0"]) > count)
        shares.append((sites.status().parity_packets - before) * 4096 / count / size_bytes)
    assert shares[0] < shares[1] < 0.3
    slowest_ms = times_ms(Wan(loss=0.01), size_bytes, count, {}).max()
    assert (
        slowest_ms
        < 27
        < 50
        < times_ms(Wan(loss=0.01), size_bytes, count, {"recovery": RELIABLE[1]}).max()
    )


def test_hosts_share_a_link_fairly_and_fill_it():
    sites = TwoSites(Wan(10 * MS, loss=0.01, rate_bps=4 * GBPS, pairs=3))
    for pair in range(3):
        sites.send(10**11, pair=pair)
        sites.clock.run_for(300 * MS)
    sites.clock.run_for(2000 * MS)
    rates = sites.goodputs_bps(1000 * MS)
    assert jains_index(rates) > 0.95
    assert sum(rates) > 3.5 * GBPS


def test_a_queue_of_many_round_trips_causes_no_resend():
    sites = TwoSites(Wan(60 * MS, rate_bps=20 * 10**6, host_bps=100 * 10**6), payload=1400)
    sites.send(3 * 10**6)
    sites.clock.run_until(sites.sent, 5000 * MS)
    assert long_wires(sites)[0].counters.peak_bytes > 5 * 150_000
    assert sites.nics["a0"].totals.resent_packets == 0


def test_a_sender_that_is_faster_than_the_link_comes_down_to_its_rate():
    sites = TwoSites(Wan(10 * MS, rate_bps=GBPS, host_bps=20 * GBPS))
    sites.send(10**11)
    sites.clock.run_for(500 * MS)
    drops = long_wires(sites)[0].counters.queue_drops
    assert sites.goodputs_bps(2000 * MS)[0] > 0.88 * GBPS
    assert long_wires(sites)[0].counters.queue_drops == drops > 0
    assert sites.network.totals().pauses == 0, "PFC ends at the site's edge"


@pytest.mark.parametrize("loss", [0.2, 1])
def test_paths_leave_a_link_that_loses_their_packets(loss):
    sites = TwoSites(Wan(10 * MS, rate_bps=10 * GBPS, links=2))
    bad, good = long_wires(sites)
    sites.send(10**11)
    sites.clock.run_for(30 * MS)
    assert min(bad.counters.packets, good.counters.packets) > 1000
    chance = random.Random(1).random
    bad.tap(lambda frame: frame.data[12:14] != b"\x08\x00" or chance() >= loss)  # not its probes
    sites.clock.run_for(500 * MS)
    before = bad.counters.packets
    assert sites.goodputs_bps(100 * MS)[0] > 9.5 * GBPS
    assert bad.counters.packets - before < 100


def test_a_transfer_outlasts_an_outage_and_fails_after_its_retries_in_a_longer_one():
    sites = TwoSites(Wan(2 * MS, rate_bps=GBPS), kept_bytes=KEPT, retries=3)
    is_cut = [True]
    long_wires(sites)[0].tap(lambda frame: frame.data[12:14] != b"\x08\x00" or not is_cut)
    sites.clock.after(20 * MS, is_cut.clear)
    message = random.randbytes(10**6)
    assert deliver(sites, [message]) == [[message]]
    is_cut.append(True)
    sites.send(10**6)
    sites.clock.run_until(lambda: len(sites.completions["a0"]) == 2)
    assert sites.completions["a0"][1].outcome is Outcome.FAILED
    with pytest.raises(TreadleError, match="cannot send"):
        sites.send(1)
    is_cut.clear()
    sites.send(1, connection=1)
    sites.clock.run_until(lambda: len(sites.sent()) == 2)


def test_the_memory_for_packets_in_flight_grows_neither_with_loss_nor_with_connections():
    sizes = []
    for loss, connections in ((0, 1), (0.05, 1), (0.05, 2000)):
        sites = TwoSites(Wan(loss=loss, rate_bps=10 * GBPS))
        for connection in range(connections):
            sites.send(10**9 // connections, connection)
        sites.clock.run_for(300 * MS)
        sizes.append(sites.status().log_bytes)
    assert max(sizes) <= 2.1 * sizes[0]


def test_damaged_frames_are_counted_or_ignored_and_harm_no_other_connection():
    sites = TwoSites(Wan(2 * MS, rate_bps=GBPS, pairs=2), kept_bytes=10**6, recovery="erasure")
    frames = sites.network.wires_at("a0")[0].capture()
    message = random.randbytes(200_000)
    assert deliver(sites, [message]) == [[message]]
    genuine, draw = [each.data for each in frames if is_data(each)], random.Random(1)
    for _ in range(5000):
        frame = bytearray(draw.choice(genuine))
        frame[61] = draw.randrange(10, 200)  # another queue pair
        for _ in range(draw.randrange(4)):
            frame[draw.choice([42, 43, 44, *range(64, 82)])] = draw.randrange(256)
        sites.network.send("a0", bytes(frame[: draw.choice([len(frame), 60, 90])]))
        sites.clock.run_for(40_000)
    sites.clock.run_for(5 * MS)
    assert sites.nics["b0"].totals.bad_frames > 1000
    sites.send(len(message), data=message)
    sites.clock.run_until(lambda: len(sites.sent()) == 2)
    assert [m.data for m in sites.completions["b0"] if m.queue_pair == 2] == [message] * 2


def test_the_limits_in_python_are_those_of_the_engine():
    _, c = engine_interface("wan")
    assert (wan.UDP_PORT_WAN, wan.PLACE_SHIFT) == (c.WAN_UDP_PORT, c.WAN_PLACE_SHIFT)
    assert (wan.MAX_GROUP, wan.MAX_PARITY) == (c.WAN_MAX_GROUP, c.WAN_MAX_PARITY)
    assert (wan.MAX_PATHS, WAN_FRAMING.header_bytes) == (c.WAN_MAX_PATHS, c.WAN_DATA_OVERHEAD)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"recovery": "erasure"}, "for `transport: wan`"),
        ({"transport": "wan", "paths": 17}, "at most 16 paths"),
        ({"transport": "wan", "parity": 4}, "for `recovery: erasure`"),
        ({"transport": "wan", "ack_every": 4}, "and not wan"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(given, problem):
    with pytest.raises(ValidationError, match=problem):
        NicSettings(**given)
