"""Ranks that disagree, die, leave or stall, and links that lose packets."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.host.collectives.support import (
    A_NIC_EACH,
    LAYOUTS,
    SHARED_NICS,
    assert_same,
    errors_of,
    form,
    on_all,
    random_bytes,
    run_programs,
)
from tests.support.jobs import kill
from treadle_core.profiles import VIRTUAL
from treadle_host import (
    CollectiveTimeoutError,
    Compression,
    MismatchError,
    OutOfStepError,
    RankLostError,
    TreadleError,
)
from treadle_host.aggregation.calls import Call
from treadle_lab.sim import Faults

pytestmark = pytest.mark.filterwarnings("ignore:job job adds on its hosts")

US = 1000
ONES, LARGE = np.ones(6, np.float32), random_bytes(2_000_000)


def parts(job, size=1):
    return np.ones((job.world_size, size), np.float32)


LONG_CALLS = {
    "sum": lambda job: job.start.all_reduce(LARGE.view(np.int32)),
    "max": lambda job: job.start.all_reduce(LARGE, "max"),
    "broadcast": lambda job: job.start.broadcast(LARGE, 0),
    "all_gather": lambda job: job.start.all_gather(LARGE),
    "all_to_all": lambda job: job.start.all_to_all([LARGE] * job.world_size),
    "recv": lambda job: job.start.recv((job.rank + 1) % job.world_size),
}


@pytest.fixture(scope="module", params=[name for name in LAYOUTS if name != "one rank"])
def jobs(request):
    return form(*LAYOUTS[request.param])[1]


@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        (
            lambda job: job.start.all_reduce(ONES),
            lambda job: job.start.broadcast(ONES, 0),
            r"different collectives \(all_reduce and broadcast\)",
        ),
        (
            lambda job: job.start.all_to_all(parts(job)),
            lambda job: job.start.barrier(),
            r"different collectives \(all_to_all and barrier\)",
        ),
        (
            lambda job: job.start.all_reduce(ONES),
            lambda job: job.start.all_reduce(ONES, "max"),
            r"all_reduce different ops \(sum and max\); this rank called all_reduce with 6 elem",
        ),
        (
            lambda job: job.start.all_reduce(ONES.astype(np.int32)),
            lambda job: job.start.all_reduce(ONES.astype(np.uint32)),
            r"types \(int32 and uint32\)",
        ),
        (
            lambda job: job.start.all_reduce(ONES),
            lambda job: job.start.all_reduce(ONES, compression=Compression(pack16=True)),
            "pack16 settings|or options",
        ),
        (
            lambda job: job.start.broadcast(ONES, 0),
            lambda job: job.start.broadcast(ONES, 2),
            r"roots \(0 and 2\)",
        ),
        (
            lambda job: job.start.all_gather(ONES),
            lambda job: job.start.all_gather(ONES[1:]),
            r"sizes \(5 elements and 6 elements\)",
        ),
        (
            lambda job: job.start.all_gather(ONES, sizes=[6] * job.world_size),
            lambda job: job.start.all_gather(ONES, sizes=[7, *[6] * (job.world_size - 1)]),
            "sizes of parts",
        ),
        (
            lambda job: job.start.all_gather(ONES, sizes=[6] * job.world_size),
            lambda job: job.start.all_gather(ONES[1:], sizes=[6] * job.world_size),
            "rank [12] passed all_gather 5 elements, where all ranks expect 6",
        ),
        (
            lambda job: job.start.reduce_scatter([ONES, *parts(job)[1:]]),
            lambda job: job.start.reduce_scatter([*parts(job)[1:], ONES]),
            "sizes of parts",
        ),
        (
            lambda job: job.start.all_to_all(parts(job), sizes=[1] * job.world_size),
            lambda job: job.start.all_to_all(parts(job, 2), sizes=[1] * job.world_size),
            "some rank expects another size",
        ),
        (
            lambda job: job.start.scatter(parts(job), 0, like=ONES[:1]),
            lambda job: job.start.scatter(None, 0, like=ONES),
            "some rank expects another size",
        ),
    ],
)
def test_a_mismatch_is_named_on_every_rank_and_the_job_goes_on(jobs, usual, odd, message):
    for odd_rank in (1, 2):  # on shared NICs, a leader and a follower
        for work in [(odd if job.rank == odd_rank else usual)(job) for job in jobs]:
            with pytest.raises(MismatchError, match=message):
                work.wait()
    ranks = list(range(len(jobs)))
    assert on_all(jobs, lambda job: job.start.all_gather(job.rank)) == [ranks] * len(jobs)


@pytest.mark.parametrize("call", LONG_CALLS)
@pytest.mark.parametrize(
    ("layout", "victim"),
    [("a NIC each", 2), ("shared NICs", 0), ("shared NICs", 2), ("plain switches", 2)],
)
def test_a_death_fails_the_call_on_every_rank_at_once(layout, victim, call):
    network, jobs = form(*LAYOUTS[layout])
    works = [LONG_CALLS[call](job) for job in jobs]
    network.clock.run_for(60 * US)
    kill(network, jobs[victim])
    died_ns = network.clock.now_ns
    del works[victim], jobs[victim]
    for error in errors_of([*works, *(job.start.barrier() for job in jobs)]):
        assert isinstance(error, RankLostError)
        assert error.rank == victim
    assert network.clock.now_ns - died_ns < 1000 * US


def test_a_death_fails_a_subgroup_that_waits_for_that_rank():
    network, jobs = form()
    network.clock.after(900 * US, partial(kill, network, jobs[1]))
    with pytest.raises(RankLostError, match="subgroup in job job cannot finish: rank 1 on h2 died"):
        jobs[0].subgroup([0, 1])
    assert list(network.control.controller.rosters) == ["job"]


@pytest.mark.parametrize("leave", ["abort", "close"])
def test_a_rank_that_leaves_in_a_collective_counts_as_failed(leave):
    network, jobs = form()
    works = [LONG_CALLS["max"](job) for job in jobs]
    network.clock.run_for(60 * US)
    getattr(jobs[0], leave)()
    own, *others = map(str, errors_of(works))
    assert own == "this job is closed"
    assert all(each.endswith("rank 0 on h1 failed with an exception") for each in others)


@pytest.mark.parametrize("hosts", [A_NIC_EACH, SHARED_NICS])
@pytest.mark.parametrize("call", ["broadcast", "gather", "scatter", "reduce"])
def test_each_rank_may_leave_as_soon_as_its_call_returns(hosts, call):
    network, jobs = form(hosts)
    data = LARGE[:100_000].view(np.int32)

    def program(job):
        with job:
            return getattr(job, call)([data] * len(jobs) if call == "scatter" else data, 0)

    assert run_programs(network, jobs, program)[0] is not None


@pytest.mark.parametrize(("hosts", "late"), [(A_NIC_EACH, 2), (SHARED_NICS, 2), (SHARED_NICS, 0)])
def test_a_timeout_names_the_rank_that_never_called(hosts, late):
    _, jobs = form(hosts)
    del jobs[late]
    for error in errors_of([job.start.broadcast(ONES, 1, timeout=0.01) for job in jobs]):
        assert isinstance(error, CollectiveTimeoutError)
        assert late in error.missing
        assert "broadcast in job job stood still for 0.01 s" in str(error)
    for error in errors_of([job.start.barrier() for job in jobs]):
        assert "must join its job again" in str(error)


@pytest.mark.parametrize("call", ["broadcast", "gather"])
def test_a_link_that_falls_silent_midway_ends_in_a_timeout(call):
    network, jobs = form(["h1", "h3"])
    works = [getattr(job.start, call)(LARGE, 0, timeout=0.01) for job in jobs]
    network.clock.after(80 * US, partial(network.set_faults, Faults(silent=True), "h3", "leaf2"))
    assert [error.missing for error in errors_of(works)] == [(1,), (0,)]


@pytest.mark.parametrize("call", ["all_reduce", "all_gather"])
def test_a_call_that_makes_progress_may_outlast_its_timeout(call):
    network, jobs = form(["h1", "h1", "h3"])
    on_all(jobs, lambda job: job.start.barrier())
    data, started_ns = np.ones(2_000_000, np.int32), network.clock.now_ns
    on_all(jobs, lambda job: getattr(job.start, call)(data, timeout=0.0003))
    assert network.clock.now_ns - started_ns > 2 * 300 * US


def test_ending_the_job_ends_every_wait():
    network, jobs = form(SHARED_NICS)
    works = [jobs[0].start.barrier(), jobs[2].start.barrier(), jobs[4].start.recv()]
    network.control.submit(lambda controller: controller.end_job("job"))
    for work in works:
        with pytest.raises(TreadleError, match="job job has ended"):
            work.wait()


@pytest.mark.parametrize("seed", range(3))
def test_loss_duplication_and_reordering_change_no_byte(seed):
    rare_probes = replace(VIRTUAL, probe_period_ns=10**9)  # or the links would be taken out of use
    network, jobs = form(SHARED_NICS, rare_probes, seed)
    network.set_faults(Faults(loss=0.02, duplication=0.02, reordering=0.05, reorder_delay=20 * US))
    arrays = [random_bytes(150_000, rank) for rank in range(len(jobs))]

    def program(job):
        with job:
            own = arrays[job.rank]
            gathered, swapped = job.all_gather(own), job.all_to_all([own] * len(jobs))
            return np.stack([*gathered, *swapped, job.all_reduce(own, "xor")])

    expected = np.stack([*arrays, *arrays, np.bitwise_xor.reduce(arrays)])
    for result in run_programs(network, jobs, program):
        assert_same(result, expected)


def test_a_deadlock_keeps_its_kind_when_a_rank_adds_its_own_call():
    assert isinstance(OutOfStepError("stuck").as_seen_by(Call("barrier")), OutOfStepError)
