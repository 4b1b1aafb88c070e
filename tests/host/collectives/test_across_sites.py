"""What crosses between sites. The other files here check every call's result across sites too."""

import numpy as np
import pytest

from tests.host.collectives.support import SITES, errors_of, form, on_all, random_bytes
from tests.support.jobs import kill
from treadle_controller.fabric import build_fabric
from treadle_controller.jobs import surviving
from treadle_host import CollectiveTimeoutError, MismatchError, RankLostError, TreadleError

TWO_SITES = ("w1", "e1", "w2", "e2", "w3", "e3", "w4", "e4")
SIZE = 4 << 20


def copies_out_of(network, site):
    wires = [w for w in network.wires if w.link in SITES.wan_links]
    sent = [w.counters.bytes for w in wires if SITES.switches[w.source.node].site == site]
    return sum(sent) / SIZE


def copies_from(network, host):
    return network.wires_at(host)[0].counters.bytes / SIZE


def test_the_switches_sum_each_site_and_one_copy_crosses_each_way():
    network, jobs = form(TWO_SITES)
    results = on_all(jobs, lambda job: job.start.all_reduce(np.full(SIZE // 4, job.rank, "f4")))
    assert all((each == 28).all() for each in results)
    assert 1 < copies_out_of(network, "west") < 1.3
    assert 1 < copies_out_of(network, "east") < 1.3
    assert copies_from(network, "w2") < 1.4  # its part of the sum
    assert copies_from(network, "w1") < 3.8  # that, the WAN's copy, and one multicast
    assert jobs[3].report == [("all_reduce", "aggregation and WAN", 1, SIZE)]


def test_each_of_three_sites_sends_four_thirds_of_a_large_sum():
    network, jobs = form(("n1", "n2", "w1", "w4", "e1"))
    arrays = [np.random.default_rng(n).normal(size=SIZE // 8) for n in range(5)]
    results = on_all(jobs, lambda job: job.start.all_reduce(arrays[job.rank]))
    assert len({each.tobytes() for each in results}) == 1
    np.testing.assert_allclose(results[0], sum(arrays), atol=1e-12)
    assert 4 / 3 < copies_out_of(network, "north") < 1.7


@pytest.mark.parametrize("root", [0, 4])
def test_a_broadcast_crosses_once_and_multicast_hands_it_out(root):
    network, jobs = form(TWO_SITES)
    data = random_bytes(SIZE)
    results = on_all(jobs, lambda job: job.start.broadcast(data * (job.rank == root), root))
    assert all((each == data).all() for each in results)
    assert 1 < copies_out_of(network, "west") < 1.3
    assert copies_from(network, "e1") < 1.3


def test_a_multicast_reaches_its_own_site_in_one_copy_and_the_others_in_order():
    network, jobs = form(TWO_SITES)
    messages = [random_bytes(SIZE // 4, n).tobytes() for n in range(4)]
    for delivery in [jobs[0].multicast(each, [1, 2, 4, 6]) for each in messages]:
        delivery.wait()
    for rank in (1, 2, 4, 6):
        assert [jobs[rank].receive() for _ in messages] == [(0, each) for each in messages]
    assert copies_from(network, "w1") < 2.5


def test_sites_that_agree_within_themselves_but_not_with_each_other_are_all_told():
    _, jobs = form(TWO_SITES)
    works = [job.start.all_reduce(np.ones(4 + job.rank % 2)) for job in jobs]
    for error in errors_of(works):
        assert isinstance(error, MismatchError)
        assert "sizes (4 elements and 5 elements)" in str(error)
    assert on_all(jobs, lambda job: job.start.all_reduce([1])) == [8] * 8


def test_a_transfer_between_sites_may_outlast_the_timeout_while_it_moves():
    _, jobs = form(("w1", "w2", "e1", "e2"))
    data = random_bytes(64 << 20)
    results = on_all(jobs, lambda job: job.start.broadcast(data, 0, timeout=0.006))
    assert all((each == data).all() for each in results)


def test_a_late_rank_is_named_in_every_site():
    _, jobs = form(("w1", "w2", "e1", "e2"))
    errors = errors_of([job.start.barrier(timeout=0.05) for job in jobs[:3]])
    assert all(isinstance(each, CollectiveTimeoutError) for each in errors)
    assert [each.missing for each in errors] == [(3,)] * 3


@pytest.mark.parametrize("leaver", [2, 3])
def test_a_rank_that_has_left_is_named_in_every_site(leaver):
    _, jobs = form(("w1", "w2", "e1", "e2", "n1", "n1"))
    jobs.pop(leaver).close()
    errors = errors_of([job.start.barrier() for job in jobs])
    assert all(isinstance(each, RankLostError) and each.rank == leaver for each in errors)


def test_a_death_in_one_site_ends_the_call_in_both():
    network, jobs = form(("w1", "w2", "e1", "e2"))
    works = [job.start.barrier() for job in jobs[:3]]
    kill(network, jobs[3])
    assert all(isinstance(each, RankLostError) and each.rank == 3 for each in errors_of(works))


def test_a_job_within_one_site_sends_nothing_to_the_others():
    network, jobs = form(("w1", "w2", "w3"))
    on_all(jobs, lambda job: job.start.all_reduce(np.ones(10**5)))
    on_all(jobs, lambda job: job.start.all_gather(np.ones(10**5)))
    assert copies_out_of(network, "west") == 0
    assert {each.path for each in jobs[0].report} == {"aggregation", "multicast"}


@pytest.mark.parametrize(("hosts", "survives"), [(("w1", "w3"), True), (("w1", "e1"), False)])
def test_a_job_ends_if_its_sites_are_merged_and_not_if_they_are_renamed(hosts, survives):
    network, _ = form(hosts)
    west, east, north = SITES.spec.sites.values()
    for sites, is_kept in (
        ({"n": north, "e": east, "w": west}, True),
        ({"both": west + east, "n": north}, survives),
    ):
        fabric = build_fabric(SITES.spec.model_copy(update={"sites": sites}))
        assert bool(surviving(network.control.controller.rosters, fabric)) == is_kept


def test_a_job_in_several_sites_cannot_wait_for_replacements():
    with pytest.raises(TreadleError, match="must be in one site, and not in east and west"):
        form(("w1", "e1"), wait_for_replacement=1)
