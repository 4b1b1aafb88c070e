"""Messages between a job's ranks in different sites, over the WAN engine.

Each channel to a rank is one connection. The engine itself spreads it over paths and keeps it in
order, so a message goes to it whole.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address

from treadle_core.errors import TreadleError
from treadle_core.wire.telemetry import UDP_PORT_INT
from treadle_host.aggregation.aggregator import grant_of
from treadle_host.aggregation.calls import checksum
from treadle_host.interfaces import Match
from treadle_host.local_links import OnConfirmed, OnMessage
from treadle_host.placement import Placement
from treadle_host.roce.nic import Completion, Nic, Outcome, Role
from treadle_host.roce.settings import NicSettings
from treadle_host.roce.wan import PLACE_SHIFT, UDP_PORT_WAN
from treadle_host.session import Session

_FIRST_QUEUE_PAIR = 2
_LONGEST_MESSAGE_BYTES = 1 << 40
_LEAVE_S = 1.0
_UDP_PORTS_AT, _PLACE_AT, _PARTITION_AT = 34, 42, 46


class WanLinks:
    """One rank's links. After each `on_news`, the job's loop must call `poll`."""

    def __init__(
        self, session: Session, on_message: OnMessage, on_news: Callable[[], None]
    ) -> None:
        membership = session.membership
        placement, job = Placement(membership), membership.job
        assert membership.wan
        addresses = dict(zip(job.nics, grant_of(membership).addresses, strict=True))
        self._peers = [
            (addresses[nic], placement.local_rank_of(rank)) for rank, nic in enumerate(job.members)
        ]
        self._ranks = {peer: rank for rank, peer in enumerate(self._peers)}
        self._on_message, self._on_news, self._has_news = on_message, on_news, True
        self._unconfirmed: dict[tuple[int, int], deque[tuple[bytearray, OnConfirmed]]]
        self._unconfirmed = defaultdict(deque)
        self.confirmed_bytes = 0
        # A job's id is used again, perhaps while its last packets are still on a long link.
        partition = checksum((job.id, job.joined))
        self._entropy = checksum((partition, placement.rank))

        ip, place = self._peers[placement.rank]
        self._nic = Nic(
            # It never gives up: each call has its own timeout.
            NicSettings(transport="wan", retries=2**32 - 1).for_mtu(membership.mtu),
            mac=membership.mac,
            ip=ip,
            rate_bps=min(membership.rate_bps, membership.wan.rate_bps),
            base_rtt_ns=membership.wan.round_trip_ns,
            live=session.is_live,
            role=Role(partition=partition, place=place, kept_bytes=_LONGEST_MESSAGE_BYTES),
        )
        session.hold_udp_port(str(IPv4Address(ip)), UDP_PORT_WAN)
        ours = [Match(_PLACE_AT, 0xFF, place), Match(_PARTITION_AT, 0xFFFFFFFF, partition)]
        wanted = [
            [Match(_UDP_PORTS_AT, 0xFFFF, UDP_PORT_WAN), *ours],
            [Match(_UDP_PORTS_AT, 0xFFFF, UDP_PORT_INT)],  # telemetry hides the headers above
        ]
        self._driver = session.open_driver(self._nic.engine_address, wanted)
        self._driver.listen(self._note_news)

    def send(self, rank: int, channel: int, message: bytearray, on_confirmed: OnConfirmed) -> None:
        """Do what `Links.send` says."""
        self._unconfirmed[rank, channel].append((message, on_confirmed))
        with self._driver.locked():
            self._nic.send(
                *self._connection(rank, channel),
                len(message),
                self._driver.now_ns(),
                source_port=(self._entropy + rank) % 2**16,
                last=False,
                data=message,
            )

    def moved_bytes(self, rank: int, channel: int) -> int:
        """Return the bytes that have come or been acknowledged, also of unfinished messages."""
        with self._driver.locked():
            return self._nic.moved_bytes(*self._connection(rank, channel))

    def poll(self) -> None:
        """Deliver what has come, and confirm what was acknowledged."""
        if not self._has_news:  # locking the engine would wake its thread
            return
        self._has_news = False
        with self._driver.locked():
            completions = self._nic.poll()
        for each in completions:
            self._on_completion(each)

    def close(self) -> None:
        """Make sure that the peers learn what has arrived here."""
        with suppress(TreadleError):  # the job is closed already
            self._driver.wait(self._nic.leave, _LEAVE_S)

    def _connection(self, rank: int, channel: int) -> tuple[int, int]:
        ip, place = self._peers[rank]
        return ip, place << PLACE_SHIFT | _FIRST_QUEUE_PAIR + channel

    def _note_news(self) -> None:
        self._has_news = True
        self._on_news()

    def _on_completion(self, ended: Completion) -> None:
        place, number = divmod(ended.queue_pair, 1 << PLACE_SHIFT)
        rank, channel = self._ranks.get((ended.peer_ip, place)), number - _FIRST_QUEUE_PAIR
        if rank is None:
            return
        if ended.outcome is Outcome.FAILED:
            raise TreadleError("the NIC lost a message: it was too long, or memory is short")
        if ended.outcome is Outcome.SENT:
            self.confirmed_bytes += ended.size_bytes
            self._unconfirmed[rank, channel].popleft()[1]()
        else:
            self._on_message(rank, channel, bytearray(ended.data or b""))
