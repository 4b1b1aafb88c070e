"""MoE dispatch and combine against one process, in virtual time."""

from functools import partial

import numpy as np
import pytest

from tests.multicast_support import start
from treadle_host import TreadleError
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
