"""Virtual time as Python sees it: timers, waiting, and blocking functions that run side by side."""

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from treadle_core.errors import TreadleError
from treadle_core.units import format_duration
from treadle_lab.sim.library import library
from treadle_lab.sim.settings import MAX_TIME_NS

FOREVER_NS = 60 * 10**9

Action = Callable[[], object]
_Result = TypeVar("_Result")


class StalledError(TreadleError):
    """A run cannot reach what it waits for. The message says why."""


class _Abandoned(BaseException):
    """Unwinds a task of `gather` when another of its tasks has failed."""


class _Task:
    """A function on a thread of its own that runs only while the clock's thread waits for it."""

    def __init__(self, function: Action) -> None:
        self._result: Any = None
        self.error: BaseException | None = None
        self.done = self.abandoned = False
        self.wakeups = 0
        self._go, self._yielded = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=(function,), daemon=True).start()

    def resume(self) -> None:
        self._go.release()
        self._yielded.acquire()

    def pause(self) -> None:
        if not self.abandoned:
            self._yielded.release()
            self._go.acquire()
        if self.abandoned:
            raise _Abandoned

    def take_result(self) -> Any:
        """Give the result away, since a timeout that never came holds on to the task."""
        result, self._result = self._result, None
        return result

    def _run(self, function: Action) -> None:
        self._go.acquire()
        try:
            if not self.abandoned:
                self._result = function()
        except BaseException as error:
            self.error = error
        self.done = True
        self._yielded.release()


class Signal:
    """Something that `Clock.wait` can wait for."""

    def __init__(self) -> None:
        self.waiters: list[Action] = []

    def fire(self) -> None:
        """Wake all that wait now."""
        waiters, self.waiters = self.waiters, []
        for wake in waiters:
            wake()


class Clock:
    """Runs the C engine, and Python's actions between its events. All of it is deterministic."""

    def __init__(self, sim: Any) -> None:
        self.on_news: dict[int, Action] = {}
        """What to call when an engine has news, by the number of its attachment."""
        self.on_step: Action = lambda: None
        """Called whenever the engine returns, which is several times a second at least."""
        self._sim, self._lib = sim, library()[1]
        self._timers: list[tuple[int, int, Action]] = []
        self._order = itertools.count()
        self._soon: deque[Action] = deque()
        self._task: _Task | None = None

    @property
    def now_ns(self) -> int:
        """The time since the network was built."""
        return int(self._lib.sim_now_ns(self._sim))

    def at(self, time_ns: int, action: Action) -> None:
        """Call `action` at a time, or at once if that has passed."""
        heapq.heappush(self._timers, (time_ns, next(self._order), action))

    def after(self, delay_ns: int, action: Action) -> None:
        """Call `action` after a delay."""
        self.at(self.now_ns + delay_ns, action)

    def every(self, period_ns: int, action: Action) -> None:
        """Call `action` at the end of each period from now."""

        def repeat() -> None:
            self.after(period_ns, repeat)
            action()

        self.after(period_ns, repeat)

    def soon(self, action: Action) -> None:
        """Call `action` as soon as the engine's present event is over."""
        self._soon.append(action)
        self._lib.sim_interrupt(self._sim)

    def catch_up(self) -> None:
        """Bring the switches, which may lag by a microsecond, up to the clock."""
        self._lib.sim_catch_up(self._sim)

    def run_for(self, duration_ns: int) -> None:
        """Let time pass."""
        self.wait(Signal(), duration_ns)

    def run_until(self, condition: Callable[[], object], timeout_ns: int = 10**9) -> None:
        """Run until `condition` holds, or raise StalledError after `timeout_ns`.

        The condition is asked whenever an engine has news or a timer has fired. For one that
        watches something else, such as a counter, add a timer with `every`.
        """
        if not self._run(condition, self.now_ns + timeout_ns):
            raise StalledError(f"still waiting after {format_duration(timeout_ns)} of virtual time")

    def wait(self, signal: Signal, timeout_ns: int | None = None) -> bool:
        """Block until `signal` fires, and return True, or until the timeout, and return False.

        With no timeout, raise StalledError after FOREVER_NS.
        """
        deadline_ns = self.now_ns + (FOREVER_NS if timeout_ns is None else timeout_ns)
        fired: list[bool] = []
        waiter: Action = partial(fired.append, True)
        if task := self._task:
            wake = partial(self._wake, task, task.wakeups)
            signal.waiters.append(lambda: self.soon(wake))
            self.at(deadline_ns, wake)
        signal.waiters.append(waiter)
        if task:
            task.pause()
        else:
            self._run(lambda: fired, deadline_ns)
        if not fired:
            signal.waiters.remove(waiter)
            if timeout_ns is None:
                raise StalledError(f"no news in {format_duration(FOREVER_NS)} of virtual time")
        return bool(fired)

    def wait_until(
        self, ready: Callable[[], _Result], news: Signal, timeout_s: float | None
    ) -> _Result:
        """Call `ready` now and whenever `news` fires, until it returns a true value or the time is
        up. Return its last result.
        """
        deadline_ns = None if timeout_s is None else self.now_ns + round(timeout_s * 1e9)
        while not (result := ready()) and (deadline_ns is None or self.now_ns < deadline_ns):
            self.wait(news, None if deadline_ns is None else deadline_ns - self.now_ns)
        return result

    def gather(
        self, functions: Iterable[Callable[[], _Result]], timeout_ns: int = FOREVER_NS
    ) -> list[_Result]:
        """Run blocking functions side by side, as on separate hosts, and return their results.

        They take turns in a fixed order, and each takes virtual time only while it waits. The first
        to raise ends the others, and its exception is raised here.
        """
        tasks = [_Task(function) for function in functions]
        pending = list(tasks)

        def all_done() -> bool:
            while pending and pending[-1].done:
                pending.pop()
            return not pending

        try:
            for task in tasks:
                self.soon(partial(self._wake, task, 0))
            self.run_until(all_done, timeout_ns)
        finally:
            for task in tasks:
                task.abandoned = True
                self._wake(task, task.wakeups)
        return [task.take_result() for task in tasks]

    def _wake(self, task: _Task, wakeup: int) -> None:
        if task.done or task.wakeups != wakeup:
            return
        task.wakeups += 1
        self._task = task
        try:
            task.resume()
        finally:
            self._task = None
        if task.error and not task.abandoned:
            raise task.error

    def _run(self, condition: Callable[[], object], deadline_ns: int) -> bool:
        if self._task:
            raise RuntimeError("a function under `gather` can wait only with `wait` or `run_for`")
        try:
            return self._run_events(condition, min(deadline_ns, MAX_TIME_NS))
        finally:
            self.catch_up()  # even after an error, so that no thread is left at work on a switch

    def _run_events(self, condition: Callable[[], object], deadline_ns: int) -> bool:
        lib, sim, timers = self._lib, self._sim, self._timers
        reached_deadline = False
        while True:
            if reached_deadline:
                self.catch_up()
            self._do_what_is_due()
            if (holds := bool(condition())) or reached_deadline:
                return holds
            until_ns = max(0, min(timers[0][0], deadline_ns)) if timers else deadline_ns
            reached_deadline = lib.sim_run(sim, until_ns) and until_ns == deadline_ns
            if lib.sim_out_of_memory(sim):
                raise TreadleError("the simulation has run out of memory")
            self.on_step()

    def _do_what_is_due(self) -> None:
        while True:
            if self._soon:
                self._soon.popleft()()
            elif (attachment := self._lib.sim_take_news(self._sim)) >= 0:
                if action := self.on_news.get(attachment):
                    action()
            elif self._timers and self._timers[0][0] <= self.now_ns:
                heapq.heappop(self._timers)[2]()
            else:
                return
