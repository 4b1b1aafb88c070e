"""`torch.distributed` on the backend named "treadle"."""

import re

import pytest

from treadle_lab.live.forked_ranks import call_as_ranks

pytestmark = pytest.mark.slow

RANKS = "tests.host.distributed.collective_ranks"
CHECKS = [
    "every_type_and_reduction",
    "means_scaled_sums_and_complex_sums",
    "types_that_numpy_lacks_are_moved",
    "strided_empty_and_scalar_tensors",
    "parameters_and_inference_tensors",
    "sparse_tensors",
    "uneven_parts",
    "objects",
    "coalesced_and_functional_forms",
    "work_is_asynchronous",
    "a_call_may_read_the_output_of_an_earlier_one_that_is_still_running",
    "a_receives_timeout_runs_only_while_the_program_waits",
    "a_sparse_tensor_against_a_dense_one_leaves_the_group_in_step",
    "a_mismatch_in_a_coalesced_call_leaves_the_group_in_step",
    "a_futures_callback_may_wait_for_another_collective",
    "memory_is_freed_without_the_garbage_collector",
    "a_group_finishes_forgotten_work_but_not_work_that_was_given_up",
    "overlapping_subgroups",
    "the_report_names_each_path",
    "a_mismatch_raises_on_every_rank_and_the_group_goes_on",
    "bad_arguments_are_refused_by_name",
]


@pytest.fixture(scope="module")
def failures(lab):
    """Two of the ranks share a host."""
    return call_as_ranks(lab, ["h1", "h2", "h3", "h3"], f"{RANKS}:run_checks", names=CHECKS)


@pytest.mark.parametrize("check", CHECKS)
def test_every_rank_passes(failures, check):
    tracebacks = [rank[check] for rank in failures if rank[check]]
    assert not tracebacks, "\n".join(tracebacks)


@pytest.mark.parametrize("odd_call", ["recv", "new_group"])
def test_a_rank_that_waits_elsewhere_ends_the_others_backward_pass(lab, odd_call):
    hosts = ["h1", "h2", "h3", "h3"]
    for error in call_as_ranks(lab, hosts, f"{RANKS}:skip_backward", odd_call=odd_call):
        assert re.search("OutOfStepError: .* wait for each other.* rank 0 in (recv|forming)", error)


def test_a_rank_that_dies_in_a_backward_pass_is_named_on_the_others(lab):
    *survivors, third, fourth = call_as_ranks(
        lab, list(lab.fabric.hosts), f"{RANKS}:die_in_backward"
    )
    assert third is fourth is None
    for under_ddp, under_fsdp in survivors:
        assert re.search("RankLostError: all_reduce .* rank 3 on h4 died", under_ddp)
        assert re.match("RankLostError: .* rank 2 on h3 died", under_fsdp)
