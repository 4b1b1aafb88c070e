"""Messages between a job's ranks on different NICs of one site, over the RoCE engine.

A rank has several queue pairs to each peer, which take different paths. A message is cut into
chunks, and each chunk goes to the queue pair that has the least to send. So a congested path gets
fewer chunks, and the channels take turns. The receiver puts each channel's chunks back in order.

The job's id is its partition. A queue pair's number is three bytes: the sender's place among the
ranks of its NIC, the receiver's, and the path.
"""

import struct
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from treadle_core.errors import TreadleError
from treadle_core.wire.base import ETHERNET
from treadle_core.wire.congestion import UDP_PORT_ROCE
from treadle_core.wire.telemetry import UDP_PORT_INT
from treadle_host.aggregation.aggregator import grant_of
from treadle_host.interfaces import FrameFilter, Match
from treadle_host.local_links import OnConfirmed, OnMessage
from treadle_host.placement import Placement
from treadle_host.roce.nic import FIRST_SOURCE_PORT, Completion, Nic, Outcome, Role
from treadle_host.roce.settings import MAX_PAYLOAD_BYTES, ROCE_FRAMING, NicSettings
from treadle_host.session import Session

_PATHS = range(4, 8)
_GREETING = 2
"""The path of an empty message that is repeated until the peer's engine runs. Data waits for it."""
_CHUNKS_PER_PATH = 2  # one to send, and one to follow it while Python hears of that
_LEAST_CHUNK_PACKETS = 48
_LONGEST_QUEUE_NS = 300_000_000
_LEAVE_ROUND_TRIPS = 8
_CHUNK = struct.Struct("!B?I")  # its channel, whether it ends a message, and its number

_FULL_MEMBER = 0x8000  # of a partition
_SENDER_SHIFT, _RECEIVER_SHIFT, _BYTE = 16, 8, 0xFF
_UDP_PORTS_AT, _OPCODE_AND_PARTITION_AT, _QUEUE_PAIR_AT = 34, 42, 46
_CNP_OPCODE = 0x81


@dataclass
class _Outgoing:
    """A message that is not yet confirmed."""

    channel: int
    unsent: memoryview
    on_confirmed: OnConfirmed
    chunks_under_way: int = 0
    is_all_sent: bool = False


@dataclass
class _Peer:
    """What this rank has to send to another."""

    rank: int
    ip: int
    is_there: bool = False
    unsent: dict[int, deque[_Outgoing]] = field(default_factory=dict)
    """By channel, in the order of the channels' turns."""
    unconfirmed: dict[int, deque[_Outgoing]] = field(default_factory=lambda: defaultdict(deque))
    chunk_counts: Counter[int] = field(default_factory=Counter)
    under_way: dict[int, deque[tuple[_Outgoing, bytes]]] = field(
        default_factory=lambda: {path: deque() for path in _PATHS}
    )
    """By path, the chunks that the engine is reading."""


@dataclass
class _Arrivals:
    """One channel from one rank."""

    next_chunk: int = 0
    early: dict[int, memoryview] = field(default_factory=dict)
    message: bytearray = field(default_factory=bytearray)


class RoceLinks:
    """One rank's links. After each `on_news`, the job's loop must call `poll`."""

    def __init__(
        self, session: Session, on_message: OnMessage, on_news: Callable[[], None]
    ) -> None:
        membership = session.membership
        self._placement = placement = Placement(membership)
        self._on_message, self._on_news, self._has_news = on_message, on_news, True
        self._addresses = placement.in_site(grant_of(membership).addresses)
        self._nics = {ip: nic for nic, ip in enumerate(self._addresses)}
        self._job_id, self._round_trip_ns = membership.job.id, membership.round_trip_ns
        self._peers: dict[int, _Peer] = {}
        self._arrivals: dict[tuple[int, int], _Arrivals] = defaultdict(_Arrivals)
        self.chunks_moved: Counter[tuple[int, int]] = Counter()
        """By rank and channel, the chunks that have come or been acknowledged."""

        room_bytes = membership.mtu + ETHERNET.size - ROCE_FRAMING.header_bytes
        payload_bytes = min(room_bytes // 4 * 4, MAX_PAYLOAD_BYTES)
        round_trip_packets = (
            membership.rate_bps * self._round_trip_ns // (8 * 10**9 * payload_bytes)
        )
        self._chunk_bytes = max(_LEAST_CHUNK_PACKETS, round_trip_packets) * payload_bytes
        # An ACK may be held up by a round trip's bytes of every queue pair that shares a link.
        queued_ns = len(placement.site) * len(_PATHS) * self._round_trip_ns
        self._crowded_round_trip_ns = self._round_trip_ns + min(queued_ns, _LONGEST_QUEUE_NS)
        local_rank = placement.local_rank_of(placement.rank)
        role = Role(
            partition=_FULL_MEMBER | self._job_id,
            receiver_mask=_BYTE << _RECEIVER_SHIFT,
            receiver_bits=local_rank << _RECEIVER_SHIFT,
            kept_bytes=self._chunk_bytes,
            tail_probes=True,
            fills_interface=True,
        )
        ip = self._addresses[placement.nic_of(placement.rank)]
        self._nic = Nic(
            # It never gives up: each call has its own timeout.
            NicSettings(recovery="selective-repeat", payload=payload_bytes, retries=2**32 - 1),
            mac=membership.mac,
            ip=ip,
            rate_bps=membership.rate_bps,
            base_rtt_ns=self._round_trip_ns,
            live=session.is_live,
            role=role,
        )
        session.hold_udp_port(str(IPv4Address(ip)), UDP_PORT_ROCE)
        wanted = _frames_of(role.partition, local_rank)
        self._driver = session.open_driver(self._nic.engine_address, wanted)
        self._driver.listen(self._note_news)

    def send(self, rank: int, channel: int, message: bytearray, on_confirmed: OnConfirmed) -> None:
        """Do what `Links.send` says."""
        outgoing = _Outgoing(channel, memoryview(message), on_confirmed)
        with self._driver.locked():
            if not (peer := self._peers.get(rank)):
                ip = self._addresses[self._placement.nic_of(rank)]
                peer = self._peers[rank] = _Peer(rank, ip)
                self._post(peer, _GREETING, b"", self._round_trip_ns)
            peer.unsent.setdefault(channel, deque()).append(outgoing)
            peer.unconfirmed[channel].append(outgoing)
            self._fill_paths(peer)

    def poll(self) -> None:
        """Deliver what has come, confirm what was acknowledged, and send more."""
        if not self._has_news:  # locking the engine would wake its thread
            return
        self._has_news = False
        with self._driver.locked():
            for each in self._nic.poll():
                if each.outcome is Outcome.SENT:
                    self._on_acknowledged(each)
                elif each.outcome is Outcome.FAILED:
                    raise TreadleError(
                        "the NIC lost a message: it was too long, or memory is short"
                    )
                elif each.data:
                    self._on_chunk(each, each.data)

    def close(self) -> None:
        """Make sure that the peers learn what has arrived here."""
        with suppress(TreadleError):  # the job is closed already
            self._driver.wait(self._nic.leave, _LEAVE_ROUND_TRIPS * self._round_trip_ns / 1e9)

    def _note_news(self) -> None:
        self._has_news = True
        self._on_news()

    def _rank_at(self, ip: int, local_rank: int) -> int | None:
        """Return None for an address that is not in the job."""
        ranks = self._placement.ranks_on(self._nics[ip]) if ip in self._nics else ()
        return ranks[local_rank] if local_rank < len(ranks) else None

    def _post(self, peer: _Peer, path: int, chunk: bytes, round_trip_ns: int) -> None:
        local_rank_of = self._placement.local_rank_of
        ends = local_rank_of(self._placement.rank) << _SENDER_SHIFT
        ends |= local_rank_of(peer.rank) << _RECEIVER_SHIFT
        ports = zlib.crc32(struct.pack("!HI", self._job_id, ends)) % (0x10000 - FIRST_SOURCE_PORT)
        self._nic.send(
            peer.ip,
            ends | path,
            len(chunk),
            self._driver.now_ns(),
            source_port=FIRST_SOURCE_PORT + (ports ^ path),
            round_trip_ns=round_trip_ns,
            last=False,
            data=chunk,
        )

    def _fill_paths(self, peer: _Peer) -> None:
        while peer.is_there and peer.unsent:
            path = min(_PATHS, key=lambda each: len(peer.under_way[each]))
            if len(peer.under_way[path]) == _CHUNKS_PER_PATH:
                return
            outgoing, chunk = self._next_chunk(peer)
            peer.under_way[path].append((outgoing, chunk))
            self._post(peer, path, chunk, self._crowded_round_trip_ns)

    def _next_chunk(self, peer: _Peer) -> tuple[_Outgoing, bytes]:
        """Cut a chunk from the channel whose turn it is."""
        channel = next(iter(peer.unsent))
        waiting = peer.unsent.pop(channel)
        outgoing, room_bytes = waiting[0], self._chunk_bytes - _CHUNK.size
        body, outgoing.unsent = outgoing.unsent[:room_bytes], outgoing.unsent[room_bytes:]
        outgoing.chunks_under_way += 1
        if not outgoing.unsent:
            waiting.popleft().is_all_sent = True
        if waiting:
            peer.unsent[channel] = waiting
        header = _CHUNK.pack(channel, outgoing.is_all_sent, peer.chunk_counts[channel] % 2**32)
        peer.chunk_counts[channel] += 1
        return outgoing, header + body

    def _on_acknowledged(self, sent: Completion) -> None:
        rank = self._rank_at(sent.peer_ip, sent.queue_pair >> _RECEIVER_SHIFT & _BYTE)
        assert rank is not None
        peer, path = self._peers[rank], sent.queue_pair & _BYTE
        peer.is_there = True
        if path != _GREETING:
            outgoing, _ = peer.under_way[path].popleft()
            outgoing.chunks_under_way -= 1
            self.chunks_moved[rank, outgoing.channel] += 1
            # The peer can read a message only after those before it.
            unconfirmed = peer.unconfirmed[outgoing.channel]
            while (
                unconfirmed and unconfirmed[0].is_all_sent and not unconfirmed[0].chunks_under_way
            ):
                unconfirmed.popleft().on_confirmed()
        self._fill_paths(peer)

    def _on_chunk(self, received: Completion, chunk: memoryview) -> None:
        source = self._rank_at(received.peer_ip, received.queue_pair >> _SENDER_SHIFT)
        if source is None or len(chunk) < _CHUNK.size:
            return
        channel, _, number = _CHUNK.unpack_from(chunk)
        self.chunks_moved[source, channel] += 1
        arrivals = self._arrivals[source, channel]
        arrivals.early[number] = chunk
        while arrivals.next_chunk % 2**32 in arrivals.early:
            chunk = arrivals.early.pop(arrivals.next_chunk % 2**32)
            arrivals.next_chunk += 1
            arrivals.message += chunk[_CHUNK.size :]
            _, ends_message, _ = _CHUNK.unpack_from(chunk)
            if ends_message:
                message, arrivals.message = arrivals.message, bytearray()
                self._on_message(source, channel, message)


def _frames_of(partition: int, local_rank: int) -> FrameFilter:
    """Return a filter that spares an engine the other jobs' and ranks' frames, and all TCP."""
    is_roce = Match(_UDP_PORTS_AT, 0xFFFF, UDP_PORT_ROCE)
    is_of_job = Match(_OPCODE_AND_PARTITION_AT, 0xFFFF, partition)
    return [
        *(
            [is_roce, is_of_job, Match(_QUEUE_PAIR_AT, _BYTE << shift, local_rank << shift)]
            for shift in (_SENDER_SHIFT, _RECEIVER_SHIFT)
        ),
        [is_roce, Match(_OPCODE_AND_PARTITION_AT, _BYTE << 24, _CNP_OPCODE << 24)],
        [Match(_UDP_PORTS_AT, 0xFFFF, UDP_PORT_INT)],  # telemetry hides the headers above
    ]
