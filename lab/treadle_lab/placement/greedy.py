"""Policies that give each job in turn the site with the least estimated time."""

from treadle_lab.placement.model import Decision, State
from treadle_lab.placement.schedule import Schedule


def greedy(state: State) -> Decision:
    """Take the jobs in order of arrival."""
    schedule = Schedule(state)
    schedule.book_in_order(state.waiting)
    return schedule.decision


def shortest_first(state: State) -> Decision:
    """Take the jobs in order of their GPU time."""
    schedule = Schedule(state)
    schedule.book_in_order(sorted(state.waiting, key=lambda job: job.gpu_seconds))
    return schedule.decision
