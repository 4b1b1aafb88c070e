"""Decides from a port's count of frames whether the next hop there is silent. No I/O.

It counts rounds and not time, so a stall of the controller counts against no next hop.
"""

from collections.abc import Sequence
from typing import NamedTuple

ROUND_S = 0.15
MISSES_TO_FAIL = 3
ANSWERS_TO_RETURN = 7
"""In a row, so that a stray frame, such as a dead server's NIC may send, brings nothing back."""


class Requests(NamedTuple):
    """The frames for one next hop. It gets the `second_tries` only if it has not answered."""

    usual: Sequence[bytes]
    second_tries: Sequence[bytes]


class Tracker:
    """One next hop."""

    def __init__(self, *, is_silent: bool) -> None:
        self.is_silent = is_silent
        self._count: int | None = None
        self._was_asked = False
        self._misses = self._answers = 0
        self._turn = 0
        """Picks the request to try first. It moves on after a miss, so it settles on a good one."""

    def on_count(self, count: int, requests: Requests) -> Sequence[bytes]:
        """Take this round's count, and return those of `requests` to send now."""
        is_heard, self._count = self._count not in (None, count), count
        if is_heard:
            self._misses, self._answers = 0, self._answers + 1
        elif self._was_asked:
            self._misses, self._answers, self._turn = self._misses + 1, 0, self._turn + 1
        if self._misses >= MISSES_TO_FAIL:
            self.is_silent = True
        elif self._answers >= ANSWERS_TO_RETURN:
            self.is_silent = False
        self._was_asked = self.is_silent or not is_heard
        if not self._was_asked:
            return ()
        usual, second_tries = requests
        first = usual[self._turn % len(usual)]
        if self.is_silent:
            return [first, *second_tries]
        return [*usual, *second_tries] if self._misses else [first]

    def on_interruption(self) -> None:
        """A round has failed, or was left out. The verdict stands until there is a new one."""
        self._count, self._was_asked, self._misses, self._answers = None, False, 0, 0
