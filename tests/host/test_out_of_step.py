"""Ranks that wait for each other in calls that can never pair up, and some that only seem to."""

import re

import pytest

from treadle_controller.fabric import build_fabric, leaf_spine
from treadle_lab.live.forked_ranks import call_as_ranks

pytestmark = pytest.mark.slow

RUN = "tests.host.out_of_step_ranks:run"
APART, SHARING = ["h1", "h2", "h3"], ["h1", "h3", "h3"]


@pytest.fixture(scope="module")
def lab(make_lab):
    return make_lab(build_fabric(leaf_spine(leaves=2)))


@pytest.mark.parametrize(
    ("program", "hosts", "blame"),
    [
        ("recv_against_a_collective", APART, "rank 0 in recv from any rank with tag 7; ranks 1, 2"),
        ("recv_against_a_collective", SHARING, "ranks 1, 2 in all_reduce"),
        ("dispatch_against_a_collective", APART, "rank 0 in dispatch; .* in broadcast"),
        ("combine_against_a_collective", SHARING, "rank 0 in combine; .* in barrier"),
        ("a_subgroup_that_one_rank_asks_for", APART, "rank 0 in forming a subgroup of ranks 0, 2"),
        ("collectives_of_different_groups", APART, "0 in barrier of the subgroup of ranks 0, 1, 2"),
        ("a_message_with_the_wrong_tag", APART, "rank 2 in recv from rank 1 with tag 2"),
        ("a_send_to_a_rank_that_takes_no_messages", APART, "rank 0 in send to rank 1"),
    ],
)
def test_every_rank_is_told_who_waits_in_what(lab, program, hosts, blame):
    for error in call_as_ranks(lab, hosts, RUN, program=program):
        assert re.match(f"OutOfStepError: ranks of job {program} wait for each .*{blame}", error)


@pytest.mark.parametrize(
    "program",
    [
        "a_slow_rank_at_the_end_of_a_chain",
        "a_second_thread_that_ends_the_wait",
        "a_pools_callback_that_ends_the_wait",
        "a_recv_that_polls",
        "a_callback_that_sends_after_a_slow_collective",
        "a_wait_that_a_signal_ends",
    ],
)
def test_a_program_that_can_go_on_is_left_alone(lab, program):
    assert call_as_ranks(lab, APART, RUN, program=program) == [None] * 3
