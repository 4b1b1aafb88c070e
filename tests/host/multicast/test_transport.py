"""The hosts' transport on the real pipeline, in virtual time."""

import asyncio
import random
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from tests.support import changes
from tests.support.multicast import (
    THREE_TIERS,
    TWO_TIERS,
    WIDE,
    as_list,
    bier_frame,
    data,
    drain,
    lose,
    report,
    settings,
    start,
    watch,
)
from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_core.profiles import VIRTUAL, profile_named
from treadle_core.wire.multicast import BIER_VERSION_EXPERIMENT, MulticastKind
from treadle_host import DeliveryError, Job, TreadleError
from treadle_host.multicast import FailureReason, Form
from treadle_lab.sim import Faults, Network

DATA, REPORT = MulticastKind.DATA, MulticastKind.REPORT
SHAPES = {
    "two tiers": TWO_TIERS,
    "wide": WIDE,
    "three tiers": THREE_TIERS,
    "over 32 leaves": {"spines": 1, "leaves": 40, "hosts_per_leaf": 2},
    "over 32 hosts": {"kind": "single", "hosts_per_leaf": 64},
    "back to back": {"kind": "back-to-back", "hosts_per_leaf": 12},
    "parallel links": {**TWO_TIERS, "parallel_links": 2},
}


def counters(job):
    return job.multicaster.counters


@pytest.mark.parametrize("forms", [*Form, Form(0), ~Form(0)], ids=repr)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_exactly_the_members_get_each_message_once_with_no_repair(shape, forms):
    network, jobs = start(shape, forms=forms)
    writes, rng, ranks = network.control.writes, random.Random(1), range(len(jobs))
    sent = [(n % 5, rng.randbytes(9), rng.sample(ranks, rng.randint(0, len(jobs)))) for n in ranks]
    for source, payload, members in sent:
        jobs[source].multicast(payload, members).wait()
    for job in jobs:
        assert drain(job) == [(source, p) for source, p, members in sent if job.rank in members]
        seen = counters(job)
        assert (seen.strays, seen.duplicates, seen.resent, seen.probes) == (0, 0, 0, 0)
    assert network.control.writes == writes


@pytest.mark.parametrize("size", [0, 1, 1444, 1445, 1446, 2_000_000])
def test_a_message_may_have_any_size(size):
    _, jobs = start()
    payload = random.Random(size).randbytes(size)
    jobs[0].multicast(payload, [3, 7]).wait()
    assert drain(jobs[3]) == drain(jobs[7]) == [(0, payload)]


def test_a_payload_may_change_once_it_is_handed_over():
    _, jobs = start()
    array = np.arange(6000, dtype=np.int32).reshape(2, -1).T
    expected, delivery = array.tobytes(), jobs[0].multicast(array, np.array([4]))
    array[:] = 0
    delivery.wait()
    assert jobs[4].receive(0).payload == expected


@pytest.mark.parametrize(
    ("ranks", "header_bytes"),
    [
        ([1, 14, 27, 35, 48, 52, 66, 79, 93], 30),
        (range(1, 100), 28),
        ([rank for rank in range(1, 80) if rank % 7], 44),
    ],
    ids=["list", "block", "bitstring"],
)
def test_the_source_sends_one_copy_in_the_shortest_form_and_gets_one_report(ranks, header_bytes):
    network, jobs = start(WIDE)
    sent, reports = watch(network, "h1", "leaf1"), watch(network, "leaf1", "h1")
    jobs[0].multicast(b"token", ranks).wait()
    assert [12 + len(each["members"]) for each in sent] == [header_bytes]
    assert len(reports) == 1


@pytest.mark.parametrize("is_running", [False, True], ids=["new job", "running job"])
def test_a_source_lists_no_more_members_than_the_profile_takes(is_running):
    profile = replace(VIRTUAL, multicast_list=8)
    network, jobs = start(profile=VIRTUAL if is_running else profile, forms=Form.LIST)
    if is_running:
        network.control.change(lambda controller: controller.set_profile(profile))
        network.clock.run_for(1_000_000)
    sent = watch(network, "h1", "leaf1")
    jobs[0].multicast(b"token", range(1, 12)).wait()
    assert [len(drain(job)) for job in jobs] == [0] + [1] * 11
    assert sorted(each["length"] + 1 for each in sent) == [3, 8]


def test_a_source_sends_no_bitstring_where_the_profile_has_none():
    profile = replace(VIRTUAL, features=profile_named("tofino1-multicast").features)
    network = Network(build_fabric(FabricSpec(generate=WIDE)), profile=profile)
    jobs = [Job(each, settings()) for each in network.sessions("job", network.fabric.endpoints)]
    sent, ranks = watch(network, "h1", "leaf1"), [rank for rank in range(1, 80) if rank % 7]
    jobs[0].multicast(b"token", ranks).wait()
    assert {each["version"] for each in sent} == {BIER_VERSION_EXPERIMENT}
    assert [rank for rank, job in enumerate(jobs) if drain(job)] == ranks


@pytest.mark.parametrize("ranks", [[4, 8, 13, 26], range(1, 27)], ids=["list", "block"])
def test_a_resend_goes_to_the_missing_members_alone(profile, ranks):
    network, jobs = start(THREE_TIERS, profile=profile)
    lose(network, "leaf2", "h5", DATA)
    lose(network, "leaf9", "h27", DATA)
    jobs[0].multicast(b"token", ranks).wait()
    assert all(drain(jobs[rank]) == [(0, b"token")] for rank in ranks)
    assert counters(jobs[0]).resent > 0
    assert not any(counters(job).duplicates for job in jobs)


def test_a_lost_acknowledgement_costs_a_probe_and_no_data(profile):
    network, jobs = start(profile=profile)
    lose(network, "h5", "leaf2", REPORT)
    jobs[0].multicast(b"token", [4, 5, 9]).wait()
    assert (counters(jobs[0]).probes, counters(jobs[0]).resent) == (1, 0)


def test_a_message_waits_for_the_members_earlier_one(profile):
    network, jobs = start(profile=profile)
    lose(network, "leaf2", "h5", DATA)
    for payload, ranks in ((b"first", [4, 9]), (b"other", [9]), (b"second", [4, 9])):
        last = jobs[0].multicast(payload, ranks)
    last.wait()
    assert [message.payload for message in drain(jobs[4])] == [b"first", b"second"]


def test_a_slow_receiver_holds_little_loses_nothing_and_delays_no_other():
    network, jobs = start(inbox_bytes=100_000)
    payloads = [bytes([n]) * 10_000 for n in range(100)]
    deliveries = [jobs[0].multicast(payload, [4, 9]) for payload in payloads]
    assert [jobs[9].receive().payload for _ in payloads] == payloads
    network.clock.run_for(20_000_000)  # four times the sender's patience
    assert counters(jobs[4]).held_bytes < 120_000
    assert not deliveries[-1].done()
    assert [jobs[4].receive().payload for _ in payloads] == payloads
    deliveries[-1].wait()


def test_a_dead_member_is_named_and_the_others_do_not_wait_for_it(profile):
    network, jobs = start(profile=profile)
    network.set_faults(Faults(silent=True), "h5", "leaf2")
    payload = bytes(3_000_000)
    delivery = jobs[0].multicast(payload, [3, 4, 9])
    assert jobs[3].receive().payload == jobs[9].receive().payload == payload
    assert not delivery.done()
    with pytest.raises(DeliveryError, match="rank 4 did not answer") as caught:
        delivery.wait()
    assert caught.value.ranks == [4]

    network.set_faults(Faults(), "h5", "leaf2")
    jobs[0].multicast(b"again", [4]).wait()
    assert drain(jobs[4]) == [(0, b"again")]


def test_a_member_that_falls_silent_for_a_while_needs_no_copies_of_its_own(profile):
    network, jobs = start(profile=profile)
    until_ns = network.clock.now_ns + 300_000
    network.between("h5", "leaf2")[0].tap(lambda frame: frame.time_ns > until_ns)
    jobs[0].multicast(bytes(4_000_000), [3, 4, 9]).wait()
    assert counters(jobs[0]).pings > 0
    assert counters(jobs[0]).resent == 0


def test_the_window_does_not_grow_while_nothing_answers():
    network, jobs = start()
    network.set_faults(Faults(silent=True), "h1", "leaf1")
    jobs[0].multicast(bytes(4_000_000), [3, 4, 9])
    network.clock.run_for(300_000)
    assert counters(jobs[0]).window < 64


def test_a_path_that_passes_only_small_frames_ends_in_an_error(profile):
    network, jobs = start(profile=profile)
    network.between("leaf2", "h5")[0].tap(lambda frame: frame.length < 500)
    with pytest.raises(DeliveryError, match="rank 4"):
        jobs[0].multicast(bytes(1000), [4, 9]).wait()


def test_a_restarted_sender_starts_afresh_and_its_old_packets_are_ignored(profile):
    network, jobs = start(options={"wait_for_replacement": True}, profile=profile)
    old_frames = network.between("h1", "leaf1")[0].capture()
    for payload in (b"one", b"two"):
        jobs[0].multicast(payload, [4]).wait()
    replays = [frame.data for frame in old_frames]
    jobs[0].session.close()
    Job(network.rejoin("job", 0, "h1"), settings()).multicast(b"new", [4]).wait()
    for frame in replays:
        network.send("h1", frame)
    network.clock.run_for(100_000)
    assert [message.payload for message in drain(jobs[4])] == [b"one", b"two", b"new"]


def test_a_restarted_receiver_gets_nothing_that_was_meant_for_its_earlier_self(profile):
    network, jobs = start(options={"wait_for_replacement": True}, profile=profile)
    jobs[4].session.close()
    earlier = jobs[0].multicast(b"old", [4, 9])
    successor = Job(network.rejoin("job", 4, "h5"), settings())
    with pytest.raises(DeliveryError) as caught:
        earlier.wait()
    assert caught.value.failures == {4: FailureReason.RESTARTED}
    jobs[0].multicast(b"new", [4]).wait()
    assert drain(successor) == [(0, b"new")]


def test_a_receiver_that_leaves_confirms_what_it_got_although_its_report_was_lost(profile):
    network, jobs = start(profile=profile)
    lose(network, "h5", "leaf2", REPORT)
    delivery = jobs[0].multicast(b"last", [4])
    jobs[4].receive()
    jobs[4].close()
    delivery.wait()


def test_closing_a_job_finishes_its_messages():
    _, jobs = start()
    with jobs[0]:
        jobs[0].multicast(bytes(1_000_000), [4])
    assert len(jobs[4].receive(0).payload) == 1_000_000


def test_closing_a_job_warns_of_a_failure_that_nobody_waited_for():
    _, jobs = start()
    jobs[4].session.close()
    jobs[0].multicast(b"lost", [4])
    with pytest.warns(RuntimeWarning, match="rank 4"):
        jobs[0].close()


def test_a_host_cannot_send_into_another_job_nor_out_of_its_own(profile):
    network, jobs = start(hosts=["h1", "h4", "h7"], profile=profile)
    theirs = network.join("other", ["h2", "h5"])[0].session.membership.job
    ours = jobs[0].session.membership.job
    arrived = [watch(network, "leaf2", host) for host in ("h4", "h5")]
    for job_id in (ours.id, theirs.id):
        network.send("h2", bier_frame(job_id, theirs.members[0], as_list(ours.members[1]), data()))
    network.send("h2", bier_frame(ours.id, ours.members[0], as_list(ours.members[1]), data()))
    network.clock.run_for(100_000)
    assert arrived == [[], []]


@pytest.mark.parametrize("echoed", [[4, 5], [4], [5], [5, 4]])
def test_a_member_cannot_acknowledge_for_another(profile, echoed):
    network, jobs = start(profile=profile)
    job = jobs[0].session.membership.job
    network.set_faults(Faults(silent=True), "h6", "leaf2")
    delivery = jobs[0].multicast(b"token", [4, 5])
    members = as_list(*(job.members[rank] for rank in echoed))
    claims = {"origin": job.members[5], "tier": 1, "whole": 1, "received": 2**64 - 1}
    for merge_tiers in (0, 3):
        body = report(round=0, merge_tiers=merge_tiers, incarnation=job.joined[0], **claims)
        network.send("h5", bier_frame(job.id, job.members[0], members, body))
    with pytest.raises(DeliveryError) as caught:
        delivery.wait()
    assert caught.value.ranks == [5]


def test_the_sources_of_an_incast_slow_down_on_the_merged_marks():
    def incast(mode):
        _, jobs = start(mode=mode)
        senders, payload = [jobs[rank] for rank in (0, 1, 3, 4, 6, 7)], bytes(4_000_000)
        for delivery in [job.multicast(payload, [9, 10]) for job in senders]:
            delivery.wait()
        return [counters(job) for job in senders]

    marked, unmarked = incast("ecn"), incast("off")
    assert all(each.marked_reports and not each.resent for each in marked)
    assert sum(each.window for each in marked) < 0.8 * sum(each.window for each in unmarked)


def test_asyncio_can_send_receive_time_out_and_cancel():
    network, jobs = start()

    async def run_the_clock():
        while True:
            network.clock.run_for(1000)
            await asyncio.sleep(0)

    async def main():
        clock = asyncio.create_task(run_the_clock())
        with pytest.raises(TimeoutError, match="no message"):
            await jobs[4].receive_async(timeout=0.001)
        cancelled = asyncio.create_task(jobs[4].receive_async())
        await asyncio.sleep(0)
        cancelled.cancel()
        got, _ = await asyncio.gather(jobs[4].receive_async(), jobs[0].multicast(b"hi", [4]))
        clock.cancel()
        return got

    assert asyncio.run(main()) == (0, b"hi")


def test_a_wait_that_times_out_leaves_the_message_on_its_way():
    _, jobs = start()
    delivery = jobs[0].multicast(bytes(1_000_000), [4])
    with pytest.raises(TimeoutError, match="rank 4 is unconfirmed"):
        delivery.wait(timeout=1e-6)
    delivery.wait()
    assert len(drain(jobs[4])) == 1


@pytest.mark.parametrize(
    ("payload", "ranks", "problem"),
    [
        (b"", [12], "no rank 12: its ranks are 0 to 11"),
        (b"", [-1], "no rank -1"),
        (b"", 3, "whole numbers"),
        (b"", [1.5], "whole numbers"),
        ("text", [1], "not str"),
    ],
)
def test_bad_arguments_are_named(payload, ranks, problem):
    _, jobs = start()
    with pytest.raises(TreadleError, match=problem):
        jobs[0].multicast(payload, ranks)


def test_a_fabric_beyond_the_limits_says_so():
    fabric = build_fabric(FabricSpec(generate={"kind": "single", "hosts_per_leaf": 65}))
    job, _ = Network(fabric).join("job", ["h1", "h2"])
    with pytest.raises(TreadleError, match="allows 64 hosts a leaf"):
        job.multicast(b"", [1])


LINKS = [("leaf1", "spine"), ("leaf2", "spine"), ("leaf5", "spine"), ("spine", "core")]


@pytest.mark.parametrize("ranks", [[1, 4, 8, 13, 26], range(1, 27)], ids=["list", "block"])
@pytest.mark.parametrize("ends", LINKS, ids="-".join)
@pytest.mark.parametrize("which", [0, -1])
def test_switches_repair_a_dead_link_with_no_loss_duplicate_or_controller(
    profile, ends, which, ranks
):
    network, jobs = start(THREE_TIERS, profile=profile)
    network.control.stop()
    frames = {each: each.capture() for each in network.wires}
    jobs[0].multicast(b"first", ranks).wait()
    used = [
        each.link
        for each, seen in frames.items()
        if any(len(frame.data) > 60 and b"first" in frame.data for frame in seen)
        and each.link.a.node.startswith(ends[0])
        and each.link.b.node.startswith(ends[1])
    ]
    network.set_carrier(used[which].a.node, used[which].b.node, up=False)
    network.clock.run_for(2000)
    jobs[0].multicast(b"second", ranks).wait()
    assert all(drain(jobs[rank]) == [(0, b"first"), (0, b"second")] for rank in ranks)
    assert counters(jobs[0]).resent == 0
    assert not any(counters(job).duplicates or counters(job).strays for job in jobs)


@pytest.mark.parametrize("spine", ["spine3", "spine4"])
def test_the_source_finds_another_plane_when_a_remote_spine_dies(profile, spine):
    network, jobs = start(THREE_TIERS, profile=profile)
    network.control.stop()
    network.restart(spine, down_ns=10**9)
    network.clock.gather(partial(job.multicast(b"x", [10, 20]).wait) for job in jobs[:6])
    assert len(drain(jobs[10])) == 6


@pytest.mark.parametrize("switch", ["spine3", "core1"])
def test_a_drained_switch_gets_no_multicast(profile, switch):
    network, jobs = start(THREE_TIERS, profile=profile)
    network.control.change(lambda controller: changes.drain(controller, switch))
    ports = network.fabric.switch(switch).ports
    seen = [watch(network, port.peer.node, switch) for port in ports]
    for job in jobs:
        job.multicast(b"x", range(27)).wait()
    assert not any(seen)
    assert not any(counters(job).probes for job in jobs)


def test_an_array_is_sent_as_its_values_and_never_as_addresses():
    _, jobs = start()
    values = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T
    jobs[0].multicast(values, [1]).wait()
    assert np.frombuffer(jobs[1].receive(1)[1], values.dtype).tolist() == [0, 3, 1, 4, 2, 5]
    for objects in (np.array([[1], [2, 3]], object), np.zeros(2, [("name", object)])):
        with pytest.raises(TreadleError, match="Python objects"):
            jobs[0].multicast(objects, [1])
