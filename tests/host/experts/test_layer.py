"""MoE dispatch and combine against one process, in virtual time."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

from tests.support.jobs import kill
from tests.support.multicast import PATIENCE_S, start
from treadle_host import Job, MismatchError, OutOfStepError, RankLostError, TreadleError
from treadle_lab.sim import Faults

HOSTS = ["h1", "h2", "h4", "h7", "h10"]
EXPERTS, HIDDEN, CHOICES = 20, 48, 4


def expert(ids, tokens):
    return (tokens * (ids[:, None] + 1).astype(tokens.dtype))[:, : HIDDEN // 2]


def batch(rank, step, dtype):
    rng = np.random.default_rng([rank, step])
    count = 0 if rank == step else int(rng.integers(1, 60))
    tokens = rng.normal(size=(count, HIDDEN)).astype(dtype)
    ids = rng.integers(-1, EXPERTS, (count, CHOICES))
    return tokens, ids, rng.random((count, CHOICES), np.float32)


def reference(tokens, ids, weights):
    total = np.zeros((len(tokens), HIDDEN // 2), np.result_type(tokens.dtype, np.float32))
    for choice in range(CHOICES):
        share = np.where(ids[:, choice] < 0, 0, weights[:, choice])
        total += share[:, None] * expert(ids[:, choice], tokens)
    return total.astype(tokens.dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("placement", [None, np.arange(EXPERTS) // 5], ids=["default", "given"])
def test_a_layer_equals_the_single_process_reference_despite_loss(dtype, placement):
    network, jobs = start(hosts=HOSTS, inbox_bytes=2000)
    network.set_faults(Faults(loss=0.01))
    owners = np.arange(EXPERTS) % len(HOSTS) if placement is None else placement

    def run(job):
        for step in range(3):
            tokens, ids, weights = batch(job.rank, step, dtype)
            got = job.dispatch(tokens, ids, placement=placement)
            assert (owners[got.expert_ids] == job.rank).all()
            assert (np.diff(got.expert_ids) >= 0).all()
            result = job.combine(expert(got.expert_ids, got.tokens), weights)
            np.testing.assert_array_equal(result, reference(tokens, ids, weights), strict=True)

    network.clock.gather([partial(run, job) for job in jobs], timeout_ns=10**8)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_each_combine_belongs_to_its_own_dispatch_and_buffers_may_be_reused(order):
    network, jobs = start(hosts=HOSTS)

    def run(job):
        outstanding = []
        for step in range(3):
            tokens, ids, _ = batch(job.rank, step, np.float32)
            got = job.dispatch(tokens, ids)
            outstanding.append((got, expert(got.expert_ids, got.tokens)))
            for buffer in (tokens, ids, *got):
                buffer[...] = 0
        for step in order:
            (got, outputs), inputs = outstanding[step], batch(job.rank, step, np.float32)
            result = job.combine(outputs, inputs[2], dispatched=got)
            np.testing.assert_array_equal(result, reference(*inputs), strict=True)

    network.clock.gather([partial(run, job) for job in jobs], timeout_ns=10**8)


def test_a_combine_never_guesses_between_dispatches():
    _, [job] = start(hosts=["h1"])
    tokens, weights = [[1.0], [2.0]], [[1.0], [1.0]]
    first, second, third = (job.dispatch(tokens, ids) for ids in ([[1], [0]], *[[[0], [1]]] * 2))
    with pytest.raises(TreadleError, match="3 dispatches are outstanding, so say which"):
        job.combine(first.tokens * 1, weights)
    with pytest.raises(TreadleError, match="the tokens of another dispatch"):
        job.combine(first.tokens, weights, dispatched=second)
    assert job.combine(first.tokens, weights).tolist() == tokens  # the very array names it
    assert job.combine(third.tokens * 1, weights, dispatched=third).tolist() == tokens
    with pytest.raises(TreadleError, match="combined only once"):
        job.combine(third.tokens, weights, dispatched=third)
    outputs = second.tokens * 1
    del second
    assert job.combine(outputs, weights).tolist() == tokens


def test_dispatches_that_are_dropped_take_no_lasting_memory_and_lose_no_other():
    _, [job] = start(hosts=["h1"])
    kept, tokens, ids = job.dispatch([[7.0]], [[0]]), np.ones((500, 1)), np.zeros((500, 8), int)
    tracemalloc.start()
    sizes = []
    for _ in range(2):
        for _ in range(70):
            job.dispatch(tokens, ids)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < 1.2 * sizes[0]
    with pytest.raises(TreadleError, match="141 dispatches are outstanding"):
        job.combine([[7.0]], [[1.0]])
    assert job.combine([[7.0]], [[1.0]], dispatched=kept).tolist() == [[7.0]]


def test_ranks_that_combine_in_different_orders_are_told():
    network, jobs = start(hosts=HOSTS[:2])

    def run(job):
        both = [job.dispatch([[1.0], [2.0]], [[0], [1]]) for _ in range(2)]
        job.combine(both[job.rank].tokens, [[1.0], [1.0]])

    with pytest.raises(OutOfStepError, match="make these calls in one order"):
        network.clock.gather(partial(run, job) for job in jobs)


@pytest.mark.parametrize("call", ["dispatch", "combine"])
def test_a_dead_rank_fails_the_call_and_is_alone_to_blame(call):
    network, jobs = start(hosts=HOSTS, patience_s=60)

    def run(job):
        tokens, ids = np.ones((5, 2)), np.arange(5)[:, None]
        if job.rank == 3:
            if call == "combine":
                job.dispatch(tokens, ids)
                network.clock.run_for(100_000)
            kill(network, job)
            return
        problem = f"^{call} in job job cannot finish: rank 3 on h7 died$"
        with pytest.raises(RankLostError, match=problem), job:
            job.combine(job.dispatch(tokens, ids).tokens, np.ones((5, 1)))

    network.clock.gather([partial(run, job) for job in jobs], timeout_ns=10**7)


def test_a_dispatch_takes_no_tokens_from_a_rank_that_was_replaced_during_it():
    network, jobs = start(hosts=HOSTS[:2], options={"wait_for_replacement": True})

    def replace_rank_1():
        network.clock.run_for(100_000)
        kill(network, jobs[1])
        Job(network.rejoin("job", 1, "h2")).dispatch([[2.0]], [[0]])

    with pytest.raises(TreadleError, match="last_join_or_replacement"):
        network.clock.gather([partial(jobs[0].dispatch, [[1.0]], [[0]]), replace_rank_1])


def test_a_silent_rank_is_waited_for_until_the_timeout_whatever_the_patience():
    network, jobs = start(hosts=HOSTS[:2])
    network.set_faults(Faults(silent=True), "h2", "leaf1")
    network.clock.after(
        round(4e9 * PATIENCE_S), partial(network.set_faults, Faults(), "h2", "leaf1")
    )
    results = network.clock.gather(partial(job.dispatch, [[1.0]], [[1]]) for job in jobs)
    assert [len(each.tokens) for each in results] == [0, 2]


def test_a_token_leaves_its_source_once():
    network, jobs = start(hosts=HOSTS)
    tokens, ids = np.ones((50, 1000), np.uint8), np.tile([1, 2, 3, 4], (50, 1))
    network.clock.gather(
        partial(job.dispatch, *((tokens, ids) if job.rank == 0 else (tokens[:0], ids[:0])))
        for job in jobs
    )
    assert tokens.nbytes < network.between("h1", "leaf1")[0].counters.bytes < 1.2 * tokens.nbytes


def test_a_rank_that_never_dispatches_is_named():
    network, jobs = start(hosts=HOSTS)
    tokens, ids, _ = batch(0, 1, np.float32)
    with pytest.raises(TimeoutError, match="waits for rank 4"):
        network.clock.gather(partial(job.dispatch, tokens, ids, timeout=0.001) for job in jobs[:4])


def test_after_a_mismatched_combine_the_next_layer_works():
    network, jobs = start(hosts=HOSTS[:2])

    def run(job):
        mine = job.dispatch(np.ones((2, 4)), [[0], [1]])
        with pytest.raises(MismatchError, match=f"in combine: .* rows of {4 + job.rank} float64"):
            job.combine(np.ones((2, 4 + job.rank)), np.ones((2, 1)))
        mine = job.dispatch(np.full((2, 4), job.rank), [[0], [1]])
        return job.combine(mine.tokens, np.ones((2, 1))).tolist()

    assert network.clock.gather(partial(run, job) for job in jobs) == [[[0] * 4] * 2, [[1] * 4] * 2]
    assert jobs[0].report == [("combine", "unicast", 1, 64), ("dispatch", "multicast", 2, 128)]


@pytest.mark.filterwarnings("ignore::treadle_host.aggregation.FallbackWarning")
@pytest.mark.parametrize("odd_one", [{"outputs": np.ones((1, 5))}, {"in_switches": True}])
def test_a_mismatched_combine_raises_even_on_ranks_that_share_no_token(odd_one):
    network, jobs = start(hosts=HOSTS)

    def run(job):
        job.dispatch(np.ones((1, 4)), [[job.rank]])
        usual = {"outputs": np.ones((1, 4)), "weights": [[1.0]]}
        with pytest.raises(MismatchError, match="disagree in combine"):
            job.combine(**usual | (odd_one if job.rank == 3 else {}))
        mine = job.dispatch([[job.rank]], [[0]])
        return job.combine(mine.tokens, [[1.0]]).item()

    assert network.clock.gather(partial(run, job) for job in jobs) == [0, 1, 2, 3, 4]


def test_ranks_that_disagree_on_the_tokens_are_told():
    network, jobs = start(hosts=HOSTS[:2])
    with pytest.raises(TreadleError, match="disagree in dispatch"):
        network.clock.gather(
            partial(job.dispatch, np.ones((2, 4 + job.rank)), [[0], [1]]) for job in jobs
        )


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"tokens": [1.0, 2.0]}, "tokens must be rows of numbers"),
        ({"expert_ids": [[0]]}, "there are 2 tokens"),
        ({"expert_ids": [[0.5], [1]]}, "whole numbers"),
        ({"expert_ids": [[-2], [1]]}, "whole numbers"),
        ({"placement": [0, 1]}, "a rank from 0 to 0"),
        ({"placement": [0]}, "expert 1 is beyond"),
    ],
)
def test_bad_arguments_are_named(arguments, problem):
    _, [job] = start(hosts=["h1"])
    with pytest.raises(TreadleError, match=problem):
        job.dispatch(**{"tokens": np.ones((2, 3)), "expert_ids": [[0], [1]], **arguments})


def test_a_bad_combine_can_be_put_right():
    _, [job] = start(hosts=["h1"])
    with pytest.raises(TreadleError, match="needs a dispatch"):
        job.combine([[1.0]], [[1.0]])
    got = job.dispatch([[1.0, 2.0]], [[0, 3]])
    with pytest.raises(TreadleError, match="dispatch returned 2"):
        job.combine(got.tokens[:1], [[1.0, 1.0]])
    assert job.combine(got.tokens, [[1.0, 0.5]]).tolist() == [[1.5, 3.0]]
