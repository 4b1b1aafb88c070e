"""Keeps what each job's ranks say that they wait for, and finds those that wait for each other."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from treadle_controller.jobs import Roster
from treadle_core.waits import WaitReport, deadlock_among

log = logging.getLogger(__name__)


@dataclass
class _Run:
    joined: tuple[int, ...]
    reports: dict[int, WaitReport] = field(default_factory=dict)
    deadlock: dict[str, list[int]] = field(default_factory=dict)


class Deadlocks:
    """Nothing of this is stored. After a restart, a wait that was reported ends in its timeout."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def on_report(self, roster: Roster, rank: int, report: WaitReport) -> bool:
        """Take a rank's report. Return whether it completes a deadlock."""
        if not roster.job or self.of(roster):
            return False
        run = self._runs[roster.name] = self._run_of(roster) or _Run(roster.job.joined)
        run.reports[rank] = report
        for each in roster.departures:
            run.reports.pop(each.rank, None)
        run.deadlock = deadlock_among(run.reports)
        if run.deadlock:
            log.warning("ranks of job %s wait for each other: %r", roster.name, run.deadlock)
        return bool(run.deadlock)

    def of(self, roster: Roster) -> dict[str, list[int]]:
        """Return a job's ranks that can never go on, by what they wait in."""
        run = self._run_of(roster)
        return run.deadlock if run else {}

    def forget_all_but(self, rosters: Mapping[str, Roster]) -> None:
        """Drop what is known of the jobs that have ended."""
        self._runs = {name: run for name, run in self._runs.items() if name in rosters}

    def _run_of(self, roster: Roster) -> _Run | None:
        run = self._runs.get(roster.name)
        return run if run and roster.job and run.joined == roster.job.joined else None
