"""Finding the ranks that wait for each other."""

from hypothesis import given, settings
from hypothesis import strategies as st

from treadle_core.waits import Need, WaitReport, deadlock_among

RANKS = range(4)


def barrier(turn):
    return Need("barrier", "job", "collectives", turn, None)


def recv(rank, source, count=1):
    return Need(f"recv from {source}", "job", f"sends to {rank}", count, (source,))


def report(*needs, **counts):
    return WaitReport(needs, {"job": {name.replace("_", " "): n for name, n in counts.items()}})


IN_BARRIER = report(barrier(1), collectives=1)


def test_a_cycle_is_found_with_the_ranks_that_wait_for_it():
    reports = {0: report(recv(0, 1)), 1: IN_BARRIER, 2: IN_BARRIER}
    assert deadlock_among(reports) == {"recv from 1": [0], "barrier": [1, 2]}


def test_a_chain_that_ends_at_a_running_rank_is_no_deadlock():
    assert not deadlock_among({0: report(recv(0, 3)), 1: IN_BARRIER, 2: report(recv(2, 0))})


def test_a_message_on_its_way_frees_its_receiver():
    sender = report(barrier(1), collectives=1, sends_to_0=1)
    assert not deadlock_among({0: report(recv(0, 1)), 1: sender})


def test_one_way_to_go_on_is_enough():
    assert not deadlock_among({0: report(recv(0, 1), recv(0, 2)), 1: IN_BARRIER})


def test_a_report_that_was_taken_back_holds_nobody_up():
    assert not deadlock_among({0: report(), 1: IN_BARRIER})


def test_a_rank_that_has_closed_a_subgroup_does_not_hold_up_its_last_call():
    finishing = WaitReport((Need("barrier", "sub", "collectives", 9, (0, 1)),), {"job": {}})
    assert not deadlock_among({0: finishing, 1: IN_BARRIER})


@settings(derandomize=True, max_examples=300)
@given(st.data())
def test_reports_of_any_age_show_a_deadlock_if_and_only_if_the_programs_cannot_finish(data):
    calls = st.tuples(st.sampled_from(["send", "send", "recv", "barrier"]), st.sampled_from(RANKS))
    programs = [data.draw(st.lists(calls, max_size=5)) for _ in RANKS]
    for program in programs:
        program.append(("barrier", 0))
    counts, taken, needs, reports = [{} for _ in RANKS], {}, {}, {}

    def count(totals, key):
        totals[key] = totals.get(key, 0) + 1
        return totals[key]

    def can_go_on(rank):
        need = needs.get(rank)
        others = (need.ranks or RANKS) if need else ()
        return programs[rank] and all(counts[n].get(need.series, 0) >= need.count for n in others)

    def tell(rank):
        reports[rank] = WaitReport((needs[rank],), {"job": dict(counts[rank])})

    shown_early = set()
    while ready := list(filter(can_go_on, RANKS)):
        rank = data.draw(st.sampled_from(ready))
        assert rank not in shown_early
        name, peer = programs[rank].pop(0)
        needs.pop(rank, None)
        if name == "send":
            count(counts[rank], f"sends to {peer}")
            continue
        if name == "recv":
            needs[rank] = recv(rank, peer, count(taken, (rank, peer)))
        else:
            needs[rank] = barrier(count(counts[rank], "collectives"))
        if data.draw(st.booleans()):
            tell(rank)
            shown_early.update(*deadlock_among(reports).values())
    for rank in RANKS:
        tell(rank)
    if all(programs):  # a rank that has ended is a departure, which is found in another way
        assert set().union(*deadlock_among(reports).values()) == set(RANKS)
