"""Knows when a rank's program can do nothing but wait for other ranks, and for what.

`recv`, `dispatch` and each subgroup have an order of their own, so that they can overlap a
collective. Ranks that mix them up therefore send each other nothing that shows it. They only stand
still, and the controller finds that from their reports: see `treadle_core/waits.py`.
"""

import sys
import threading
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath

from treadle_core.waits import Need, WaitReport
from treadle_host.aggregation.errors import OutOfStepError
from treadle_host.multicast.errors import name_ranks

Needs = Sequence[Need] | None
"""The ways in which some calls can end. None means that one may end with no other rank's help."""

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_QUEUE_FEEDERS = "/multiprocessing/queues.py"
_POOL_WORKERS = "/concurrent/futures/thread.py"


@dataclass(eq=False)
class _Wait:
    is_over: Callable[[], bool]
    needs: Sequence[Need]


@dataclass
class _Program:
    """What a job shares with its subgroups."""

    jobs: dict[str, "Waits"] = field(default_factory=dict)
    waits: dict[threading.Thread, _Wait] = field(default_factory=dict)
    callers: weakref.WeakSet[threading.Thread] = field(default_factory=weakref.WeakSet)
    failed_waits: int = 0


class Waits:
    """One rank's calls in one job or subgroup. Any thread may use it."""

    def __init__(
        self, job: str, parent: "Waits | None" = None, ranks: Sequence[int] = (), number: int = 1
    ) -> None:
        """A subgroup has a `parent`, which numbers its members as `ranks`. Its `number` counts the
        subgroups of those ranks.
        """
        self._job, self._label = job, "the subgroup" if number == 1 else f"subgroup {number}"
        self._program: _Program = parent._program if parent else _Program()
        self._ranks: tuple[int, ...] | None = parent._in_whole_job(ranks) if parent else None
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        self.background_calls: list[Callable[[], Needs]] = []
        """Each tells of calls that run while no thread waits. Their callbacks may make more."""
        self._program.jobs[job] = self

    @property
    def failed_waits(self) -> int:
        """How many of the program's waits have ended in an error, and so without their needs."""
        return self._program.failed_waits

    def count(self, series: str, calls: int = 1) -> int:
        """Add to the calls of a series, and return how many there have been."""
        with self._lock:
            self._counts[series] += calls
            return self._counts[series]

    def need(self, call: str, series: str, count: int, ranks: Iterable[int] | None = None) -> Need:
        """Return the need for a call of each of `ranks`, by default all of this job's."""
        if self._ranks is not None:
            call += f" of {self._label} of {name_ranks(self._ranks)}"
        needed = self._ranks if ranks is None else self._in_whole_job(ranks)
        return Need(call, self._job, series, count, needed)

    @contextmanager
    def waiting(self, *needs: Need, until: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Say that this thread cannot leave the block before one of `needs` is met, or `until`
        holds, which only the end of a background call may bring about.
        """
        thread, program = threading.current_thread(), self._program
        program.callers.add(thread)
        wait = program.waits[thread] = _Wait(until, needs)
        try:
            yield
        except BaseException:
            program.failed_waits += 1
            raise
        finally:
            if program.waits.get(thread) is wait:  # a later wait may have taken its place
                program.waits.pop(thread, None)

    def close(self) -> None:
        """Say nothing more of this job."""
        self._program.jobs.pop(self._job, None)

    def report(self) -> WaitReport | None:
        """Return what the whole program waits for, or None if any of it may be running."""
        program = self._program
        waits, jobs = program.waits.copy(), list(program.jobs.values())
        if not waits or any(map(self._may_make_calls, set(threading.enumerate()) - waits.keys())):
            return None
        needs = [need for wait in waits.values() for need in wait.needs]
        for background_calls in [each for job in jobs for each in job.background_calls]:
            if (more := background_calls()) is None:
                return None
            needs += more
        counts = {job._job: dict(job._counts) for job in jobs}
        if not needs or any(wait.is_over() for wait in waits.values()) or waits != program.waits:
            return None
        return WaitReport(tuple(needs), counts)

    def _in_whole_job(self, ranks: Iterable[int]) -> tuple[int, ...]:
        return tuple(ranks if self._ranks is None else (self._ranks[rank] for rank in ranks))

    def _may_make_calls(self, thread: threading.Thread) -> bool:
        """Any thread may, but for a pool's that has no task, and a library's daemon that has never
        made one, such as a progress bar's.
        """
        is_silent_daemon = thread.daemon and thread not in self._program.callers
        if is_silent_daemon and thread.name.startswith("treadle-"):
            return False  # a look at this thread's own frames would keep the calls' arrays alive
        if not (files := _running_files(thread)):
            return True
        if len(files) == 1 and files[0].endswith(_POOL_WORKERS):
            return False
        is_installed = not _LIBRARY_FOLDERS.isdisjoint(PurePath(files[0]).parts)
        return not (is_silent_daemon and (is_installed or files[0].endswith(_QUEUE_FEEDERS)))


def _running_files(thread: threading.Thread) -> list[str]:
    """Return the file of each function that a thread is in, the outermost first."""
    innermost = sys._current_frames().get(thread.ident or 0)
    frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
    files = (frame.f_code.co_filename for frame in reversed(frames))
    return [each for each in files if each != threading.__file__]


def deadlock_error(job: str, ranks_by_call: dict[str, list[int]]) -> OutOfStepError:
    """Return the error for what `deadlock_among` has found."""
    waits = "; ".join(f"{name_ranks(ranks)} in {call}" for call, ranks in ranks_by_call.items())
    return OutOfStepError(f"ranks of job {job} wait for each other, and none can go on: {waits}")
