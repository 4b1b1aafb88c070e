"""Which links a bonded host uses, given what its leaves answer."""

import pytest

from treadle_core.bonds.links import (
    REPORT_LIFETIME_S,
    REPORT_ROUNDS,
    RETURN_ROUNDS,
    SILENT_ROUNDS,
    BondLinks,
)
from treadle_core.wire.bonds import SilenceReport

GOOD, NO_UPLINK, SILENT, NO_CARRIER = "good", "no uplink", "silent", "no carrier"


def run(links, rounds, *states):
    reports = []
    for _ in range(rounds):
        reports += links.on_round([state != NO_CARRIER for state in states])
        for index, state in enumerate(states):
            if state in (GOOD, NO_UPLINK):
                links.on_answer(index, has_uplink=state == GOOD)
    return reports


@pytest.fixture
def links():
    links = BondLinks(2)
    run(links, RETURN_ROUNDS, GOOD, GOOD)
    return links


@pytest.mark.parametrize(
    ("fault", "rounds"), [(NO_CARRIER, 1), (NO_UPLINK, 1), (SILENT, SILENT_ROUNDS + 1)]
)
def test_a_link_is_left_soon_and_used_again_once_it_has_been_steady(links, fault, rounds):
    run(links, rounds - 1, fault, GOOD)
    assert links.in_use == {0, 1}
    run(links, 1, fault, GOOD)
    assert (links.in_use, links.is_shunned(0)) == ({1}, fault != NO_UPLINK)
    run(links, RETURN_ROUNDS, GOOD, GOOD)
    assert (links.in_use, links.is_shunned(0)) == ({1}, False)
    run(links, 2, GOOD, GOOD)
    assert links.in_use == {0, 1}


@pytest.mark.parametrize(
    ("states", "used"),
    [
        ((SILENT, SILENT), {0, 1}),
        ((NO_UPLINK, NO_UPLINK), {0, 1}),
        ((SILENT, NO_CARRIER), {0}),
        ((SILENT, NO_UPLINK), {1}),
        ((NO_CARRIER, NO_CARRIER), set()),
    ],
)
def test_with_no_good_link_the_best_are_kept_and_none_of_them_is_reported(links, states, used):
    reports = run(links, 2 * REPORT_ROUNDS, *states)
    assert links.in_use == used
    assert not any(map(links.is_shunned, used))
    assert used.isdisjoint(report.link for report in reports)


def test_a_brief_silence_of_the_last_link_does_not_bring_back_a_dead_one(links):
    run(links, RETURN_ROUNDS, SILENT, GOOD)
    run(links, RETURN_ROUNDS, SILENT, SILENT)
    assert links.in_use == {1}


def test_a_link_that_has_just_returned_is_used_at_once_if_the_other_fails(links):
    run(links, RETURN_ROUNDS, SILENT, GOOD)
    run(links, 1, GOOD, NO_CARRIER)
    assert links.in_use == {0}


def test_only_a_lasting_silence_is_reported_again_and_again_until_it_ends(links):
    assert run(links, REPORT_ROUNDS, GOOD, SILENT) == []
    assert run(links, 2 * REPORT_ROUNDS, GOOD, SILENT) == [SilenceReport(1, REPORT_LIFETIME_S)] * 2
    assert run(links, REPORT_ROUNDS, GOOD, GOOD) == [SilenceReport(1, 0)]
