"""`send` and `recv`: messages with tags, which pair up in order for each source and tag.

A message leaves at once, and waits in its destination's memory until a `recv` takes it. To bound
that memory, the destination reports how much it has taken, and a sender that is far ahead waits.
"""

import struct
import threading
from collections import Counter, deque
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from treadle_host.collectives.arrays import Array, pack, unpack
from treadle_host.collectives.mail import Channel, Mail
from treadle_host.collectives.runner import Steps
from treadle_host.loop import Loop
from treadle_host.placement import Placement
from treadle_host.waits import Needs, Waits

UNREAD_BYTES = 64 << 20
"""A `send` does not end while more than this, of the messages before it, is still unread."""
_CREDITS_PER_LIMIT = 16
_CREDIT = struct.Struct("!Q")  # the bytes that have been taken since the last one


class Received(NamedTuple):
    """What `recv` returns."""

    source: int
    array: Array


def sends_to(rank: int) -> str:
    """Return the name of a series of calls."""
    return f"sends to {rank}"


def with_tag(array: Array, tag: int) -> bytearray:
    """Return the message for `PointToPoint.send`."""
    return pack(np.array(tag, np.int64), array)


class PointToPoint:
    """One rank's sends and receives, on one channel for `messages` and one for their `credits`."""

    def __init__(
        self, placement: Placement, loop: Loop, mail: Mail, messages: Channel, credits: Channel
    ) -> None:
        self._placement, self._loop, self._mail = placement, loop, mail
        self._messages, self._credits = messages, credits
        self._sent_bytes: Counter[int] = Counter()
        self._credited_bytes: Counter[int] = Counter()
        self._arrived: Counter[int] = Counter()
        self._lock = threading.Lock()  # for what `take` uses, which is the rest
        self._unread: dict[int, deque[tuple[Received, int]]] = {}
        """By tag, each message with its size."""
        self._taken_bytes: Counter[int] = Counter()
        self._credits_due: list[tuple[int, int]] = []

    def progress(self, awaited: Collection[int]) -> object:
        """Return something that changes while messages move to or from these ranks."""
        return self._mail.progress(awaited, self._messages, self._credits)

    def poll(self) -> None:
        """Sort the messages that have come by their tags, and count and send the credits."""
        with self._lock:
            for source, message in self._mail.take_all(self._messages):
                self._arrived[source] += 1
                tag, array = unpack(message)
                waiting = self._unread.setdefault(int(tag), deque())
                waiting.append((Received(source, array), len(message)))
            due, self._credits_due = self._credits_due, []
        for source, credit in self._mail.take_all(self._credits):
            self._credited_bytes[source] += _CREDIT.unpack(credit)[0]
        for source, size_bytes in due:
            self._mail.send(source, self._credits, bytearray(_CREDIT.pack(size_bytes)))

    def send(self, message: bytearray, destination: int) -> Steps[None]:
        """End when the destination's process has the message."""
        self._mail.open()
        must_be_read = self._sent_bytes[destination] - UNREAD_BYTES
        self._sent_bytes[destination] += len(message)
        sent = self._mail.send(destination, self._messages, message)
        while not sent.is_confirmed:
            yield [destination]
        while self._credited_bytes[destination] < must_be_read:
            if not self._mail.still_present([destination]):
                break
            yield [destination]

    def recv(self, source: int | None, tag: int) -> Steps[Received]:
        """Wait for what `take` returns."""
        self._mail.open()
        while not (received := self.take(source, tag)):
            sources = self._placement.others if source is None else [source]
            # It is in vain only when no source is left.
            yield self._mail.still_present(sources) or sources or [self._placement.rank]
        return received

    def needs_of_recv(self, source: int | None, tag: int, waits: Waits) -> Needs:
        """Return what would end a `recv`: one more message from any of its sources."""
        if any(source in (None, each.source) for each, _ in self._unread.get(tag, ())):
            return None
        call = "recv from any rank" if source is None else f"recv from rank {source}"
        call, series = f"{call} with tag {tag}" if tag else call, sends_to(self._placement.rank)
        sources = self._mail.still_present(self._placement.others if source is None else [source])
        needs = [waits.need(call, series, self._arrived[each] + 1, [each]) for each in sources]
        return needs or None

    def take(self, source: int | None, tag: int) -> Received | None:
        """Return the oldest message with this tag, from `source` or else from any rank.

        Any thread may call this.
        """
        with self._lock:
            for place, (received, size_bytes) in enumerate(self._unread.get(tag, ())):
                if source in (None, received.source):
                    del self._unread[tag][place]
                    if not self._unread[tag]:
                        del self._unread[tag]
                    self._count_as_read(received.source, size_bytes)
                    return received
        return None

    def _count_as_read(self, source: int, size_bytes: int) -> None:
        self._taken_bytes[source] += size_bytes
        if self._taken_bytes[source] >= UNREAD_BYTES // _CREDITS_PER_LIMIT:
            self._credits_due.append((source, self._taken_bytes.pop(source)))
            self._loop.wake()
