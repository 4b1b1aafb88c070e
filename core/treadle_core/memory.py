"""Pauses Python's garbage collector while a large fabric or plan is built."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 200_000
"""A threshold for the collector of a process that makes many small objects with no cycles."""


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the collector, which would scan millions of new, acyclic tuples many times over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def gc_relaxed() -> Iterator[None]:
    """Collect seldom, for work that keeps nearly all that it makes, such as one simulation."""
    before = gc.get_threshold()
    gc.set_threshold(5 * YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.freeze()  # these two move what it made to the oldest generation, with no scan
        gc.unfreeze()
        gc.set_threshold(*before)


def exit_without_collecting() -> None:
    """Spare this process the collector's last passes, which only free what the kernel will."""
    atexit.register(gc.freeze)


@contextmanager
def long_lived() -> Iterator[None]:
    """Build what lasts as long as the process. The collector never scans it, and never frees it."""
    with gc_paused():
        yield
        gc.freeze()
