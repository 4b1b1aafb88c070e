"""The steps that move a collective's data, once the ranks have agreed on it.

What many ranks get alike crosses each NIC's link once: the leaders exchange it, and pass it to
their followers. What only one rank gets goes straight to that rank. The steps for all ranks alike
cover one site, and `across_sites.py` adds the others.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from treadle_host.aggregation import Op
from treadle_host.collectives import schedules
from treadle_host.collectives.arrays import Array, bundle, unbundle
from treadle_host.collectives.mail import Channel, Mail
from treadle_host.collectives.reductions import combine
from treadle_host.collectives.report import Path
from treadle_host.collectives.runner import Steps
from treadle_host.multicast import Delivery, DeliveryError, FailureReason, Multicaster
from treadle_host.multicast.transport import Channel as MulticastChannel
from treadle_host.placement import Placement

_Result = TypeVar("_Result")
_PIECE_BYTES = 1 << 16
"""A ring or a chain takes many steps, and so is used only if each moves this much."""
_MOST_MULTICAST_PIECES, _PIECES_AHEAD = 32, 2


class Transfers:
    """One rank's part in those steps. Only a leader has a `multicaster`."""

    def __init__(self, placement: Placement, mail: Mail, multicaster: Multicaster | None) -> None:
        self._placement, self._mail, self._multicaster = placement, mail, multicaster
        self.is_multicasting = False
        """Whether a collective is in the midst of a multicast, or has failed there."""

    def progress(self, awaited: Collection[int]) -> object:
        """Return something that changes while data moves. Tell the followers that this rank lives.

        They cannot see how far it has come, so they leave the timeout to it.
        """
        if self._placement.is_leader:
            for follower in self._placement.followers:
                self._mail.send(follower, Channel.HEARTBEATS, bytearray())
        moved = self._mail.progress(awaited, Channel.COLLECTIVES, Channel.HEARTBEATS)
        counters = self._multicaster.counters if self._multicaster else None
        return moved, counters and (counters.packets, counters.received_packets)

    def sharing_failures(self, steps: Steps[_Result]) -> Steps[_Result]:
        """Return a whole collective's steps. In one site, each rank sees a failure by itself."""
        return steps

    # To one rank each.

    def all_to_all(self, messages: Sequence[bytearray]) -> Steps[list[bytearray]]:
        """Send each rank its message, and return each rank's message to this one."""
        ranks = range(self._placement.world_size)
        return self._exchange(ranks, messages)

    def gather(self, message: bytearray, root: int) -> Steps[list[bytearray] | None]:
        """Return every rank's message on the root."""
        self._send([root], message)
        if self._placement.rank != root:
            return None
        return (yield from self._mail.receive(range(self._placement.world_size)))

    def scatter(self, messages: Sequence[bytearray], root: int) -> Steps[bytearray]:
        """Return this rank's one of the root's messages."""
        for rank, message in enumerate(messages):
            self._send([rank], message)
        return (yield from self._receive(root))

    # To all ranks alike.

    def broadcast(
        self, message: bytearray, root: int, size_bytes: int, path: Path
    ) -> Steps[bytearray]:
        """Return the root's message. `size_bytes` is what all ranks know of its size."""
        placement = self._placement
        if not placement.is_leader:
            if placement.rank != root:
                return (yield from self._receive(placement.leader))
            self._send([placement.leader], message)
            return message
        if root in placement.followers:
            message = yield from self._receive(root)
        source = placement.leader_of(root)
        if path != "multicast" or not placement.other_leaders:
            message = yield from self._relay(message, source, size_bytes)
        elif placement.rank == source:
            yield from self._multicast(message, [])
        else:
            (message,) = yield from self._multicast(None, [source])
        self._send([rank for rank in placement.followers if rank != root], message)
        return message

    def all_gather(self, message: bytearray, size_bytes: int, path: Path) -> Steps[list[bytearray]]:
        """Return every rank's message. `size_bytes` is what all ranks know of each one's size."""
        placement = self._placement
        if not placement.shares_nics:
            return (yield from self._between_leaders(message, size_bytes, path))
        if placement.is_leader:
            ours = bundle([message, *(yield from self._mail.receive(placement.followers))])
            by_nic = yield from self._between_leaders(ours, size_bytes, path)
            self._send(placement.followers, bundle(by_nic))
        else:
            self._send([placement.leader], message)
            by_nic = unbundle((yield from self._receive(placement.leader)))
        by_rank = {
            rank: each
            for nic, messages in enumerate(by_nic)
            for rank, each in zip(placement.ranks_on(nic), unbundle(messages), strict=True)
        }
        return [by_rank[rank] for rank in placement.site]

    def all_reduce(self, flat: Array, op: Op) -> Steps[Array]:
        """Reduce on the hosts. Each element is reduced in one place, so all get the same bits."""
        placement = self._placement
        if not placement.is_leader:
            self._send([placement.leader], _bytes_of(flat))
            return np.frombuffer((yield from self._receive(placement.leader)), flat.dtype)
        theirs = yield from self._mail.receive(placement.followers)
        arrays = [flat.copy(), *(np.frombuffer(each, flat.dtype) for each in theirs)]
        total, nics = reduce(partial(combine, op=op), arrays), len(placement.leaders)
        is_large = flat.nbytes >= nics * schedules.RING_SLICES * _PIECE_BYTES
        schedule = schedules.ring if is_large else schedules.halving_doubling
        yield from self._run(schedule(self._place, nics), total, partial(combine, op=op))
        if placement.followers:
            self._send(placement.followers, _bytes_of(total))
        return total

    # Between the leaders.

    @property
    def _place(self) -> int:
        return self._placement.nic_of(self._placement.rank)

    def _between_leaders(
        self, message: bytearray, size_bytes: int, path: Path
    ) -> Steps[list[bytearray]]:
        """Return every leader's message."""
        leaders = self._placement.leaders
        if path != "multicast" or len(leaders) == 1:
            return (yield from self._exchange(leaders, [message] * len(leaders)))
        pieces = min(max(size_bytes // _PIECE_BYTES, 1), _MOST_MULTICAST_PIECES)
        theirs = yield from self._multicast(message, self._placement.other_leaders, pieces)
        theirs.insert(self._place, message)
        return theirs

    def _multicast(
        self, message: bytearray | None, sources: Sequence[int], pieces: int = 1
    ) -> Steps[list[bytearray]]:
        """Multicast a message, if there is one, and return that of each source.

        A sender keeps within a few pieces of the sources. If one were left to finish alone, the
        link to it would stand idle meanwhile, and the others' links would have that still to carry.
        """
        multicaster = self._multicaster
        assert multicaster
        members, channel = self._placement.other_leaders, MulticastChannel.COLLECTIVES
        arrived: dict[int, list[bytes]] = {source: [] for source in sources}
        deliveries = []

        def wait_for(count: int) -> Steps[None]:
            while behind := [source for source in sources if len(arrived[source]) < count]:
                if found := multicaster.wait(partial(multicaster.take, channel), 0):
                    arrived[found.source].append(found.payload)
                else:
                    yield behind

        self.is_multicasting = True
        for index, piece in enumerate([] if message is None else _cut(message, pieces)):
            yield from wait_for(index + 1 - _PIECES_AHEAD)
            deliveries.append(multicaster.send(piece, members, channel))
        yield from wait_for(pieces)
        for delivery in deliveries:
            yield from self._confirm(delivery)
        self.is_multicasting = False
        return [bytearray().join(arrived[source]) for source in sources]

    def _confirm(self, delivery: Delivery) -> Steps[None]:
        """Do for a multicast what `Mail.flush` does."""
        while not delivery.done():
            yield self._mail.still_present(delivery.ranks)
        try:
            delivery.wait()
        except DeliveryError as error:
            if set(error.failures.values()) != {FailureReason.LEFT}:
                raise

    def _relay(self, message: bytearray, source: int, size_bytes: int) -> Steps[bytearray]:
        """Broadcast by unicast."""
        leaders, root = self._placement.leaders, self._placement.nic_of(source)
        if (pieces := size_bytes // _PIECE_BYTES) > 1:
            schedule = schedules.chain(self._place, len(leaders), root, pieces)
        else:
            schedule = schedules.tree(self._place, len(leaders), root)
        received: dict[range, bytearray] = {}
        for receive, send, _ in schedule:
            if receive:
                received[receive.pieces] = yield from self._receive(leaders[receive.peer])
            if send:
                piece = received[send.pieces] if received else message[send.within(len(message))]
                self._send([leaders[send.peer]], piece)
        return bytearray().join(received.values()) if received else message

    def _run(
        self, schedule: schedules.Schedule, data: Array, reduce: Callable[[Array, Array], Array]
    ) -> Steps[None]:
        """Run an all-reduce's schedule on `data`, in place. Empty messages are left out."""
        leaders = self._placement.leaders
        for receive, send, reduces in schedule:
            if receive and (ours := data[receive.within(data.size)]).size:
                theirs = np.frombuffer(
                    (yield from self._receive(leaders[receive.peer])), data.dtype
                )
                ours[:] = reduce(ours, theirs) if reduces else theirs
            if send and (ours := data[send.within(data.size)]).size:
                self._send([leaders[send.peer]], _bytes_of(ours))

    def _exchange(
        self, ranks: Sequence[int], messages: Sequence[bytearray]
    ) -> Steps[list[bytearray]]:
        """An all-to-all among some ranks."""
        place, sources = ranks.index(self._placement.rank), []
        for receive, send, _ in schedules.all_to_all(place, len(ranks)):
            if send:
                self._send([ranks[send.peer]], messages[send.peer])
            if receive:
                sources.append(ranks[receive.peer])
        arrived = dict(zip(sources, (yield from self._mail.receive(sources)), strict=True))
        return [arrived.get(rank, messages[place]) for rank in ranks]

    def _send(self, ranks: Sequence[int], message: bytearray) -> None:
        for rank in ranks:
            self._mail.send(rank, Channel.COLLECTIVES, message)

    def _receive(self, source: int) -> Steps[bytearray]:
        (message,) = yield from self._mail.receive([source])
        return message


def _bytes_of(flat: Array) -> bytearray:
    return bytearray(flat.view(np.uint8).data)


def _cut(message: bytearray, pieces: int) -> list[Array]:
    return np.array_split(np.frombuffer(message, np.uint8), pieces)
