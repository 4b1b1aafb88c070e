"""Takes the steps of a rank's calls in the background, and ends those that cannot finish.

A call is a generator. Whenever it cannot go on, it yields the ranks that it waits for, and is
resumed after the next news. It yields none while it waits for the aggregation engine, which watches
for lost ranks and timeouts itself.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Generic, Self, TypeVar

from treadle_core.errors import TreadleError
from treadle_core.jobs import Departure, Membership
from treadle_host.aggregation.errors import CollectiveTimeoutError
from treadle_host.departures import lost_rank_error
from treadle_host.loop import Loop
from treadle_host.multicast.errors import name_ranks
from treadle_host.session import Session
from treadle_host.waits import Needs, Waits

_Result = TypeVar("_Result")
Steps = Generator[Collection[int], None, _Result]

_SERIES = "collectives"
_CHECKS_PER_TIMEOUT = 4
_FOREVER_S = 1e9
_ROUND_TRIPS_OF_GRACE = 50
"""A rank's last packets may come after the news that it has left."""


class Work(Generic[_Result]):
    """A call that has started."""

    def __init__(self, name: str, loop: Loop, waits: Waits | None) -> None:
        """With no `waits`, the program may expect the call to time out, and go on from there."""
        self._name, self._loop, self._waits = name, loop, waits
        self._outcome: Future[_Result] = Future()
        self.is_timed = True
        """While this is false, the call's `timeout` does not run."""

    def done(self) -> bool:
        """Tell whether `wait` would return or raise at once."""
        return self._outcome.done()

    @property
    def error(self) -> BaseException | None:
        """What `wait` will raise, if the call has failed."""
        return self._outcome.exception() if self.done() else None

    def wait(self, timeout: float | None = None) -> _Result:
        """Return the call's result. After `timeout` seconds raise a TimeoutError; it carries on."""
        waits = self._waits if timeout is None and not self.done() else None
        with waits.waiting(until=self.done) if waits else nullcontext():
            if not self._loop.wait(self.done, timeout):
                raise CollectiveTimeoutError(f"{self._name} is still running after {timeout:g} s")
            return self._outcome.result()

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Have `callback` called when the call ends, or now if it has. It must not block."""
        once = [self]  # a future keeps its callbacks, and a cycle would keep the result too
        self._outcome.add_done_callback(lambda _: callback(once.pop()))

    def _end(self, result: Any, error: BaseException | None = None) -> None:
        if error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(result)
        self._loop.notify()


@dataclass(eq=False)
class Task:
    """A call, as the runner sees it."""

    name: str
    steps: Steps[Any]
    timeout_s: float
    progress: Callable[[Collection[int]], object]
    """Takes the awaited ranks, and returns something that changes while the call makes progress.
    It is called a few times in each timeout."""
    finish: Callable[[Any], Any]
    """Makes the caller's result of what the steps return."""
    fails_at_any_death: bool = True
    """The ranks that it waits for may themselves be waiting for the dead one."""
    needs: Callable[[], Needs] = lambda: None
    """What a call that is no collective needs of other ranks. It is called between steps."""
    may_time_out: bool = False
    """Whether the program may have chosen the timeout so as to go on after it."""

    work: Work[Any] = field(init=False)
    follows: Work[Any] | None = field(default=None, init=False)
    """The collective before it in one call. If that one fails, this one must not run."""
    check_ns: int | None = field(default=None, init=False)
    last_progress: object = field(default=None, init=False)
    idle_checks: int = field(default=0, init=False)


class Runner:
    """Runs collectives one at a time and in order, and every other call at once.

    The `polls` are called before each round of steps, to bring in what the transports have, and the
    `listeners` after it.
    """

    def __init__(
        self, session: Session, loop: Loop, polls: list[Callable[[], None]], waits: Waits
    ) -> None:
        self._session, self._loop, self.polls, self._waits = session, loop, polls, waits
        self.listeners: list[Callable[[], None]] = []
        self.departures: Sequence[Departure] = ()
        """The ranks that have gone, and whose last messages have been polled."""
        self._job_name = session.membership.job.name
        self._collectives: deque[Task] = deque()
        self._others: dict[Task, None] = {}
        self._lock, self._stepping = threading.Lock(), threading.Lock()
        self._is_closed = False
        self._calls: dict[int, Work[Any] | None] = {}
        """By thread inside `as_one_call`, the last collective that it started there."""
        self._heard_of_ns: dict[Departure, int] = {}
        loop.step = self._step_and_announce
        waits.background_calls.append(self._needs)

    @property
    def has_collectives(self) -> bool:
        """Whether a collective has started and not ended."""
        return bool(self._collectives)

    def unfinished(self, name: str) -> list[Work[Any]]:
        """Return the calls of this name that are running."""
        with self._lock:
            return [task.work for task in self._others if task.name == name]

    def check_open(self) -> None:
        """Raise an error if the job has been closed, or this process has lost its rank."""
        if self._is_closed:
            raise TreadleError("this job is closed")
        _ = self._session.membership

    @contextmanager
    def as_one_call(self) -> Iterator[None]:
        """Make the collectives that this thread starts in the block fail with the first that does.

        After a mismatch, the rest would otherwise pair with the other ranks' later calls.
        """
        if (thread := threading.get_ident()) in self._calls:
            yield
            return
        self._calls[thread] = None
        try:
            yield
        finally:
            del self._calls[thread]

    def start(self, task: Task, *, is_collective: bool = False) -> Work[Any]:
        """Take a call, from any thread."""
        if not (isinstance(task.timeout_s, Real) and float(task.timeout_s) > 0):
            raise TreadleError(
                f"timeout must be above 0 seconds, or math.inf for none, not {task.timeout_s!r}"
            )
        task.work = Work(task.name, self._loop, None if task.may_time_out else self._waits)
        with self._lock:
            self.check_open()
            if is_collective:
                if (thread := threading.get_ident()) in self._calls:
                    task.follows, self._calls[thread] = self._calls[thread], task.work
                self._collectives.append(task)
                self._waits.count(_SERIES)
            else:
                self._others[task] = None
        self._loop.wake()
        return task.work

    def close(self) -> None:
        """Stop, and fail every call that has not ended."""
        with self._lock:
            self._is_closed = True
        self._loop.close()
        for task in self._tasks():
            self._end(task, None, TreadleError("this job is closed"))
        self._announce()

    def _step_and_announce(self, now_ns: int) -> int | None:
        with self._stepping:
            due_ns = self._step(now_ns)
        self._announce()
        return due_ns

    def _needs(self) -> Needs:
        with self._stepping, self._lock:
            needs = [task.needs() for task in self._others]
            if self._collectives:
                turn = self._waits.count(_SERIES, 0) - len(self._collectives) + 1
                needs.append([self._waits.need(self._collectives[0].name, _SERIES, turn)])
        return None if None in needs else [need for each in needs for need in each or ()]

    def _announce(self) -> None:
        for listener in list(self.listeners):
            listener()

    def _step(self, now_ns: int) -> int | None:
        try:
            membership = self._session.membership  # first, so that all that came before is polled
            for poll in self.polls:
                poll()
        except Exception as error:
            for task in self._tasks():
                with suppress(Exception):  # it is raised again
                    task.steps.throw(error)
                self._end(task, None, error)
            return None
        self.departures = membership.departures
        lost = self._lost_ranks(membership, now_ns)
        with self._lock:
            others = list(self._others)
        running = [task for task in others if self._advance(task, lost, now_ns)]
        while self._collectives and not self._advance(self._collectives[0], lost, now_ns):
            pass
        if self._collectives:
            running.append(self._collectives[0])
        dues = [task.check_ns for task in running if task.check_ns]
        if running and len(lost) < len(membership.departures):
            dues.append(now_ns + _ROUND_TRIPS_OF_GRACE * membership.round_trip_ns)
        return min(dues, default=None)

    def _lost_ranks(self, membership: Membership, now_ns: int) -> list[Departure]:
        since_ns = now_ns - _ROUND_TRIPS_OF_GRACE * membership.round_trip_ns
        return [
            each
            for each in membership.departures
            if each.is_death or self._heard_of_ns.setdefault(each, now_ns) <= since_ns
        ]

    def _advance(self, task: Task, lost: Sequence[Departure], now_ns: int) -> bool:
        """Take a call's steps until it must wait. Return False if it has ended."""
        if task.follows and task.follows.error:
            self._waits.count(_SERIES, -1)  # it takes no turn
            self._end(task, None, task.follows.error)
            return False
        try:
            try:
                awaited = next(task.steps)
                if obstacle := self._obstacle(task, awaited, lost, now_ns):
                    task.steps.throw(obstacle)  # lets the steps clean up, and raises it again
                return True
            except StopIteration as end:
                self._end(task, task.finish(end.value))
        except Exception as error:
            self._end(task, None, error)
        return False

    def _obstacle(
        self, task: Task, awaited: Collection[int], lost: Sequence[Departure], now_ns: int
    ) -> TreadleError | None:
        """Return the error for a call that will wait in vain."""
        if awaited and lost:
            dead = (each.rank for each in lost if each.is_death and task.fails_at_any_death)
            blamed = {*awaited, *dead}
            if error := lost_rank_error(self._job_name, task.name, lost, blamed):
                return error
        is_due = task.check_ns is not None and now_ns >= task.check_ns
        if is_due or task.check_ns is None:
            task.check_ns = now_ns + int(
                min(task.timeout_s, _FOREVER_S) * 1e9 / _CHECKS_PER_TIMEOUT
            )
        if not is_due:
            return None
        progress = awaited, task.progress(awaited)
        task.idle_checks = task.idle_checks + 1 if progress == task.last_progress else 0
        task.last_progress = progress if task.work.is_timed else None
        if not awaited or task.idle_checks < _CHECKS_PER_TIMEOUT:
            return None
        timeout = CollectiveTimeoutError(
            f"{task.name} in job {self._job_name} stood still for {task.timeout_s:g} s: "
            f"it waits for {name_ranks(awaited)}"
        )
        timeout.missing = tuple(sorted(awaited))
        return timeout

    def _end(self, task: Task, result: Any, error: BaseException | None = None) -> None:
        with self._lock:
            if task in self._others:
                del self._others[task]
            elif task in self._collectives:
                self._collectives.remove(task)
            else:  # another thread is closing the job too
                return
        task.work._end(result, error)

    def _tasks(self) -> list[Task]:
        with self._lock:
            return [*self._collectives, *self._others]
