"""Messages to any rank of a job: by a local link on one NIC, RoCE in one site, or else the WAN."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from treadle_core.errors import TreadleError
from treadle_core.jobs import REPLACEMENT_OPTION
from treadle_host.collectives.runner import Steps
from treadle_host.loop import Loop
from treadle_host.placement import Placement
from treadle_host.roce.links import RoceLinks
from treadle_host.roce.wan_links import WanLinks
from treadle_host.session import Session
from treadle_host.waits import Waits

OPENINGS = "openings of mail"
"""A series of calls. Until a rank has made one, nothing that is sent to it is confirmed."""


class Channel(IntEnum):
    """Each keeps its own order, and none waits behind another."""

    COLLECTIVES = 0
    HEARTBEATS = 1
    POINT_TO_POINT = 2
    CREDITS = 3
    MULTICASTS = 4
    MULTICAST_CREDITS = 5
    FAILURES = 6


@dataclass(eq=False)
class Sent:
    """A message on its way. It is confirmed when its rank's process has it."""

    rank: int
    is_confirmed: bool = False


class Mail:
    """One rank's messages. Only the job's loop may use it."""

    def __init__(self, session: Session, loop: Loop, placement: Placement, waits: Waits) -> None:
        self._session, self._loop, self._placement = session, loop, placement
        self._waits = waits
        self._inboxes: dict[int, dict[int, deque[bytearray]]] = defaultdict(dict)
        self._unconfirmed: dict[int, Counter[int]] = defaultdict(Counter)
        self._messages_moved: Counter[tuple[int, int]] = Counter()
        self._to_self: deque[tuple[Channel, bytearray, Sent]] = deque()
        self._remote: RoceLinks | None = None
        self._wan: WanLinks | None = None
        if len(placement.neighbours) > 1:
            self._local = session.open_local_links(self._on_local_message)

    @property
    def wan_bytes(self) -> int:
        """What `Job.wan_bytes` says. Any thread may read it."""
        return self._wan.confirmed_bytes if self._wan else 0

    def check_allowed(self) -> None:
        """Raise an error if the job cannot have messages."""
        if self._session.membership.job.options.get(REPLACEMENT_OPTION):
            raise TreadleError(
                f"with {REPLACEMENT_OPTION}, a job has only barriers and the reductions that the "
                "switches do, since a new process would lack the messages that came before it"
            )

    def open(self) -> None:
        """Start the engines that the job needs. One that only sums, in one site, never does."""
        self._waits.count(OPENINGS)
        if not self._remote and self._placement.other_leaders:
            self._remote = RoceLinks(self._session, self._on_message, self._loop.wake)
        if not self._wan and self._placement.spans_sites:
            self._wan = WanLinks(self._session, self._on_message, self._loop.wake)

    def close(self) -> None:
        """Make sure that the other ranks learn what has arrived here."""
        for links in self._engines:
            links.close()

    def poll(self) -> None:
        """Bring in what has come. Messages appear only between the rounds of the calls' steps."""
        while self._to_self:
            channel, message, sent = self._to_self.popleft()
            self._on_message(sent.rank, channel, message)
            self._on_confirmed(channel, sent)
        for links in self._engines:
            links.poll()

    def send(self, rank: int, channel: Channel, message: bytearray) -> Sent:
        """Start sending. Leave `message` as it is until it is confirmed."""
        sent = Sent(rank)
        self._unconfirmed[channel][rank] += 1
        if rank == self._placement.rank:
            self._to_self.append((channel, message, sent))
            self._loop.wake()
        elif rank in self._placement.neighbours:
            self._local.send(rank, channel, message, partial(self._on_confirmed, channel, sent))
        else:
            links = self._wan if self._placement.is_far(rank) else self._remote
            assert links
            links.send(rank, channel, message, partial(self._on_confirmed, channel, sent))
        return sent

    def take_all(self, channel: Channel) -> list[tuple[int, bytearray]]:
        """Return a channel's messages, each with its source."""
        inboxes = self._inboxes.pop(channel, {})
        return [(source, message) for source, inbox in inboxes.items() for message in inbox]

    def receive(self, sources: Collection[int]) -> Steps[list[bytearray]]:
        """Wait for a collective's next message from each of these ranks."""
        inboxes = self._inboxes[Channel.COLLECTIVES]
        while missing := [source for source in sources if not inboxes.get(source)]:
            yield missing
        return [inboxes[source].popleft() for source in sources]

    def flush(self) -> Steps[None]:
        """Wait until a collective's messages are confirmed, so that this process is free to end.

        A rank that has left cleanly has finished the collective, and so has had its messages.
        """
        while unconfirmed := self.still_present(+self._unconfirmed[Channel.COLLECTIVES]):
            yield unconfirmed

    def still_present(self, ranks: Collection[int]) -> list[int]:
        """Return those of the ranks that have not left cleanly."""
        left = {each.rank for each in self._session.membership.departures if each.ending == "left"}
        return [rank for rank in ranks if rank not in left]

    def progress(self, ranks: Collection[int], *channels: Channel) -> int:
        """Return a number that grows while anything moves to or from these ranks."""
        keys = [(rank, channel) for rank in ranks for channel in channels]
        moved = sum(self._messages_moved[key] for key in keys)
        # That a rank's engine takes this one's heartbeats says nothing of its program.
        for rank, channel in (key for key in keys if key[1] != Channel.HEARTBEATS):
            if self._wan and self._placement.is_far(rank):
                moved += self._wan.moved_bytes(rank, channel)
            elif self._remote:
                moved += self._remote.chunks_moved[rank, channel]
        return moved

    @property
    def _engines(self) -> list[RoceLinks | WanLinks]:
        return [each for each in (self._remote, self._wan) if each]

    def _on_message(self, source: int, channel: int, message: bytearray) -> None:
        self._messages_moved[source, channel] += 1
        if channel != Channel.HEARTBEATS:
            self._inboxes[channel].setdefault(source, deque()).append(message)

    def _on_local_message(self, source: int, channel: int, message: bytearray) -> None:
        self._on_message(source, channel, message)
        self._loop.wake()

    def _on_confirmed(self, channel: Channel, sent: Sent) -> None:
        sent.is_confirmed = True
        self._unconfirmed[channel][sent.rank] -= 1
        if sent.rank in self._placement.neighbours:
            self._loop.wake()
