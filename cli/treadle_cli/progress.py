"""Shows how far a long run has come."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from treadle_cli.output import errors


class Meter:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, progress: Progress, text: str) -> None:
        self._progress, self._task = progress, progress.add_task(text, total=None)
        self._period_s = 0.2 if errors.is_terminal else 10
        self._due_s = time.monotonic() + self._period_s

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    def show(self, text: str, done: int, total: int) -> None:
        self._progress.update(
            self._task, description=text, completed=done, total=total or None, refresh=True
        )
        if self.is_due():
            self._due_s = time.monotonic() + self._period_s
            if not errors.is_terminal:
                errors.print(f"{text}: {done / total:.0%}" if total else text)


@contextmanager
def metered(text: str) -> Iterator[Meter]:
    """Yield a meter that starts by showing `text`."""
    label = TextColumn("{task.description}", markup=False)
    with Progress(
        label,
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=errors,
        auto_refresh=False,  # a sweep forks, so there must be no thread
        transient=True,
        disable=not errors.is_terminal,
    ) as progress:
        yield Meter(progress, text)
