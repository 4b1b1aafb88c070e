"""The ranks' window and rate. tests/lab/bench/test_sharing.py sets them against RoCE."""

import cffi
import numpy as np
import pytest

from tests.host.aggregation.support import (
    FOUR_HOSTS,
    LEAF_SPINE,
    all_reduce,
    assert_is_sum,
    finish,
    header_of,
    random_arrays,
    start,
)
from treadle_controller.fabric import build_fabric, leaf_spine
from treadle_core.cbuild import build_library
from treadle_core.wire.aggregation import AggregationKind
from treadle_host.driver import C_FOLDER, COMMON_C
from treadle_lab.sim import Faults, Network

US = 1000

pytestmark = pytest.mark.filterwarnings("ignore::treadle_host.aggregation.FallbackWarning")


def test_a_rank_that_gets_no_result_stops_at_a_queue_pairs_window():
    network = Network(LEAF_SPINE)
    jobs = network.join("job", FOUR_HOSTS)
    start(jobs, [np.ones(2**20, np.int32)] * 4)
    network.clock.run_for(100 * US)
    sent = network.between("h1", "leaf1")[0].capture()
    results = network.between("leaf1", "h1")[0].capture()
    network.between("h2", "leaf1")[0].set_faults(Faults(silent=True))
    network.clock.run_for(100 * US)

    def rounds(frames, kind):
        headers = [header_of(frame) for frame in frames]
        return {(h["stripe"], h["slot"], h["round"]) for h in headers if h["kind"] == kind}

    waiting = rounds(sent, AggregationKind.CONTRIBUTION) - rounds(results, AggregationKind.RESULT)
    assert 100 <= len(waiting) <= 120 < jobs[0].aggregation.grant.slots  # RoCE's is 119 packets


def test_waiting_for_a_straggler_does_not_slow_what_follows():
    def time_after_ns(late_ns):
        network = Network(LEAF_SPINE)
        jobs, arrays = network.join("job", FOUR_HOSTS), random_arrays(4, 200_000)
        started = start(jobs[1:], arrays[1:])
        network.clock.run_for(late_ns)
        started_ns = network.clock.now_ns
        finish(started + start(jobs[:1], arrays[:1]))
        return network.clock.now_ns - started_ns

    assert time_after_ns(5000 * US) <= 1.02 * time_after_ns(20 * US)


@pytest.mark.parametrize("slots", [8, 0])
def test_marks_and_loss_together_need_no_new_epoch(slots):
    marks_any_queue = {"mode": "ecn", "ecn": {"low": 0, "high": 0, "chance": 1}}
    network = Network(build_fabric(leaf_spine(congestion=marks_any_queue)))
    jobs = network.join("job", FOUR_HOSTS, aggregation_slots=slots)
    faults = Faults(loss=0.15, duplication=0.5)  # a duplicate makes a queue
    for host in FOUR_HOSTS:
        network.set_faults(faults, host, network.fabric.endpoint(host).switch)
    arrays = random_arrays(4, 150_000, np.int32)
    assert_is_sum(all_reduce(jobs, arrays), arrays)
    assert not any(job.aggregation.counters.restarts for job in jobs)


def test_a_full_window_lets_out_the_packet_that_it_passed_over():
    """A rank with a smaller window may have sent only that packet, and both would wait."""
    ffi = cffi.FFI()
    ffi.cdef("""
        struct slot { uint32_t round, packet; };
        void *window_new(uint32_t, uint32_t);
        void window_free(void *);
        void window_start(void *, uint32_t);
        bool window_has_next(void *, uint32_t);
        struct slot *window_next(void *);
        void window_on_result(void *, struct slot *);
        void window_on_timeout(void *, uint32_t);
    """)
    source = C_FOLDER / "aggregation/window.c"
    c = ffi.dlopen(str(build_library("window", [source], include_dirs=[COMMON_C])))
    window, slots = ffi.gc(c.window_new(4, 1), c.window_free), {}

    def sent_after(*results):
        for packet in results:
            c.window_on_result(window, slots[packet])
        sent = {}
        while c.window_has_next(window, 2):
            slot = c.window_next(window)
            sent[slot.packet] = slot
        slots.update(sent)
        return list(sent)

    c.window_start(window, 100)
    assert sent_after() == [0, 1]
    assert sent_after(1) == [2, 3]  # 0 was overtaken, and no longer counts
    assert sent_after(2, 3) == [5, 6]  # 4 needs the slot of 0
    assert sent_after(0) == []
    c.window_on_timeout(window, 1)
    assert sent_after() == [4]
    c.window_on_timeout(window, 1)
    assert sent_after() == []
