"""What a rank whose program stands still waits for, and which such ranks wait for each other.

A rank counts its calls in series, such as a job's collectives or its sends to one rank. A call that
waits needs other ranks to have made so many calls of a series. The counts rise only while a program
runs, so reports from different times can be compared, and a deadlock that they show is certain.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Need:
    """One way for a call to end: each of `ranks` makes its `count`th call of a series."""

    call: str
    """What an error calls the call that waits."""
    job: str
    """The job or subgroup whose series it is."""
    series: str
    count: int
    ranks: tuple[int, ...] | None
    """As the whole job numbers them. None is all of that job's."""


@dataclass(frozen=True)
class WaitReport:
    """A rank's program cannot go on until one of `needs` is met."""

    needs: tuple[Need, ...]
    counts: Mapping[str, Mapping[str, int]]
    """The calls that it has made, by job and series. Nothing is known of any other job."""


def deadlock_among(reports: Mapping[int, WaitReport]) -> dict[str, list[int]]:
    """Return the ranks that can never go on, by what they wait in. A rank with no report may."""
    stuck = dict(reports)
    while (fewer := _held_up_by_each_other(stuck)).keys() != stuck.keys():
        stuck = fewer
    calls: dict[str, list[int]] = {}
    for rank, report in sorted(stuck.items()):
        names = dict.fromkeys(need.call for need in report.needs)
        calls.setdefault(" and ".join(names), []).append(rank)
    return calls


def _held_up_by_each_other(reports: Mapping[int, WaitReport]) -> dict[int, WaitReport]:
    @cache
    def is_withheld(need: Need) -> bool:
        ranks = reports.keys() if need.ranks is None else reports.keys() & need.ranks
        counts = (reports[rank].counts.get(need.job) for rank in ranks)
        return any(each is not None and each.get(need.series, 0) < need.count for each in counts)

    return {
        rank: report
        for rank, report in reports.items()
        if report.needs and all(map(is_withheld, report.needs))
    }
