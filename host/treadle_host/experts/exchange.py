"""The messages of one call, sent by reliable multicast.

A call has one or more parts, and in each a rank sends some others any number of messages, the last
of which says so. Messages from one rank arrive in order, so the parts need no names.
"""

import struct
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from treadle_core.errors import TreadleError
from treadle_host.aggregation.errors import MismatchError, OutOfStepError
from treadle_host.experts.routes import Batches
from treadle_host.multicast.errors import DeliveryError, MulticastTimeoutError, name_ranks
from treadle_host.multicast.transport import Channel, Delivery, Message, Multicaster
from treadle_host.waits import Waits

_HEADER = struct.Struct("!IBI?")  # a Call, then whether the message ends its part
_TOKEN_NUMBER = np.dtype("<i4")
_SERIES = "calls of the experts' layer"
_LAST_WORDS_S = 0.5


class Phase(IntEnum):
    """Which of the calls that belong to one dispatch."""

    DISPATCH = 0
    COMBINE = 1
    BACKWARD_OF_COMBINE = 2
    BACKWARD_OF_DISPATCH = 3


class Call(NamedTuple):
    """The start of every message of one call. `step` is the number of its dispatch."""

    step: int
    phase: Phase
    terms: str
    """What the ranks must agree on, such as the rows' type and width. Its checksum is sent."""

    @property
    def name(self) -> str:
        """What an error calls it."""
        return self.phase.name.lower().replace("_", " ")


def terms_of(rows: NDArray[Any], **options: object) -> str:
    """Return a `Call`'s terms."""
    given = (f"{name}={value}" for name, value in options.items())
    return ", ".join([f"rows of {rows.shape[1]:,} {rows.dtype}", *given])


def records_of(**columns: NDArray[Any]) -> NDArray[Any]:
    """Return a record for each token, with its number in `token` and its row of each matrix."""
    fields = [(name, each.dtype, each.shape[1:]) for name, each in columns.items()]
    count = len(next(iter(columns.values())))
    records = np.empty(count, [("token", _TOKEN_NUMBER), *fields])
    records["token"] = np.arange(count)
    for name, each in columns.items():
        records[name] = each
    return records


class Mailbox:
    """One rank's messages for the layer."""

    def __init__(self, multicaster: Multicaster, waits: Waits) -> None:
        self.multicaster, self._waits = multicaster, waits
        self.unread: dict[int, deque[bytes]] = defaultdict(deque)
        """By source. A rank that is ahead may have sent the messages of a later call already."""
        self.mismatched: set[tuple[int, int]] = set()
        """The step and phase of each call that ended so. Its other messages are dropped."""

    @contextmanager
    def exchange(self, call: Call, timeout_s: float) -> Iterator["Exchange"]:
        """Make one call. At the block's end, wait until its messages are confirmed.

        Reading comes first, since ranks with full inboxes would otherwise wait for each other.
        """
        exchange = Exchange(self, call, timeout_s)
        need = self._waits.need(call.name, _SERIES, self._waits.count(_SERIES))
        try:
            with self.multicaster.member_timeout_at_least(timeout_s), self._waits.waiting(need):
                yield exchange
                for delivery in exchange.unconfirmed:
                    delivery.wait(timeout_s)
        except MismatchError:
            with suppress(TreadleError):  # or this process might end before the others knew why
                self.multicaster.wait(exchange.is_confirmed, _LAST_WORDS_S)
            raise
        except DeliveryError as error:
            raise self.multicaster.lost_rank_error(call.name, error.ranks) or error from None


class Exchange:
    """One call's messages."""

    def __init__(self, mailbox: Mailbox, call: Call, timeout_s: float) -> None:
        self._multicaster, self._unread = mailbox.multicaster, mailbox.unread
        self._mismatched = mailbox.mismatched
        self.call, self.timeout_s = call, timeout_s
        self._checksum = zlib.crc32(call.terms.encode())
        self.rank, self.world_size = self._multicaster.rank, self._multicaster.world_size
        self.unconfirmed: deque[Delivery] = deque()
        self._has_heard_from_all = False

    def is_confirmed(self) -> bool:
        """Tell whether all of this rank's messages have arrived or failed."""
        return all(each.done() for each in self.unconfirmed)

    @contextmanager
    def comparing_calls(self) -> Iterator[None]:
        """Hear from every rank, unless the call has done so, so that all see any mismatch.

        What the block sends leaves without waiting for that.
        """
        if self._has_heard_from_all:
            yield
            return
        self.send(np.empty(0), range(self.world_size))
        yield
        self.receive(range(self.world_size), np.uint8)
        self._has_heard_from_all = True

    def send(self, rows: NDArray[Any], ranks: Iterable[int], *, is_last: bool = True) -> None:
        """Send one message, by default a whole part."""
        header = _HEADER.pack(self.call.step, self.call.phase, self._checksum, is_last)
        self.unconfirmed.append(
            self._multicaster.send(header + rows.tobytes(), ranks, Channel.EXPERTS)
        )

    def spread(self, records: NDArray[Any], batches: Batches, waiting: Iterable[int]) -> None:
        """Send each batch's records once, to its ranks. Then end the part for all `waiting`."""
        for ranks, tokens in batches.items():
            self.send(records[tokens], ranks, is_last=False)
        self.send(records[:0], waiting)

    def receive(self, sources: Iterable[int], dtype: DTypeLike) -> dict[int, NDArray[Any]]:
        """Return the next part from each source, as a flat array."""
        bodies = {source: bytearray() for source in sources}
        unfinished = set(bodies)

        def take(source: int) -> None:
            unread = self._unread[source]
            while unread and source in unfinished:
                message = unread.popleft()
                if _HEADER.unpack_from(message)[:2] in self._mismatched:
                    continue
                if self._ends_its_part(message, source):
                    unfinished.remove(source)
                bodies[source] += memoryview(message)[_HEADER.size :]

        for source in bodies:
            take(source)
        while unfinished:
            message = self._next_message(unfinished)
            self._unread[message.source].append(message.payload)
            take(message.source)
        return {source: np.frombuffer(body, dtype) for source, body in bodies.items()}

    def _next_message(self, awaited: set[int]) -> Message:
        multicaster = self._multicaster

        def ready() -> Message | None:
            if message := multicaster.take(Channel.EXPERTS):
                return message
            if error := multicaster.lost_rank_error(self.call.name, awaited):
                raise error
            while self.unconfirmed and self.unconfirmed[0].done():
                self.unconfirmed.popleft().wait()
            return None

        if not (message := multicaster.wait(ready, self.timeout_s)):
            raise MulticastTimeoutError(
                f"{self.call.name} in job {multicaster.job_name} heard nothing "
                f"for {self.timeout_s:g} s: it still waits for {name_ranks(awaited)}"
            )
        return message

    def _ends_its_part(self, message: bytes, source: int) -> bool:
        """Raise an error unless the message's sender is in step with this rank."""
        step, phase, checksum, is_last = _HEADER.unpack_from(message)
        ours, theirs = self.call, Call(step, Phase(phase), "")
        if (theirs.step, theirs.phase) != (ours.step, ours.phase):
            raise OutOfStepError(
                f"rank {source} is at {theirs.name} number {theirs.step}, and this rank at "
                f"{ours.name} number {ours.step}: all ranks must make these calls in one order, "
                "and must all join again after a restart or an error"
            )
        if checksum != self._checksum:
            self._mismatched.add((ours.step, ours.phase))
            raise MismatchError(
                f"rank {source} and this rank disagree in {ours.name}: this rank has {ours.terms}"
            )
        return bool(is_last)
