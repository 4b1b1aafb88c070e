"""One round of a push: the sender invites receivers to a job, and multicasts the stream to them."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field

from treadle_host.job import Job, join
from treadle_host.multicast import files
from treadle_host.multicast.control import (
    ANSWER_S,
    HEARTBEAT_S,
    JOIN_S,
    ControlConnection,
    Outcome,
    wait_readable,
)
from treadle_host.multicast.errors import DeliveryError, MulticastTimeoutError
from treadle_host.multicast.relay import SENDER, WINDOW_BYTES, WINDOW_MESSAGES, supplier_of
from treadle_host.multicast.transport import Delivery, MulticastSettings
from treadle_host.placement import Placement

_POLL_S = 0.1
_HOLD_UP_S = 3.0
"""How long a receiver that makes no progress may hold up the others."""
_STUCK_S = 600.0
"""How long the sender waits for a receiver that holds nobody up. Its disk may just be slow."""


@dataclass
class _Peer:
    """A receiver that is still taking the stream."""

    host: str
    rank: int
    supplier: int = SENDER
    taken: int = 0
    """How many messages it has said that it has written."""
    last_status_s: float = field(default_factory=time.monotonic)
    progressed_s: float = field(default_factory=time.monotonic)


class Round:
    """Sends one stream to the receivers. `connections` has one for each host; it closes them."""

    def __init__(self, connections: Mapping[str, ControlConnection]) -> None:
        self._peers = {
            connections[host]: _Peer(host, rank) for rank, host in enumerate(connections, 1)
        }
        self._outcomes: dict[str, Outcome] = {}
        self._sent = 0

    def run(
        self, messages: Iterable[bytes], on_progress: Callable[[int], object]
    ) -> dict[str, Outcome]:
        """Return the outcomes by host. There is at least one. Other hosts need a new round."""
        try:
            if job := self._form_job():
                with job:
                    unconfirmed = self._send(job, messages, on_progress)
                    while self._peers:
                        self._poll_receivers(_POLL_S)
                    for delivery in unconfirmed:  # every receiver has reported its own outcome
                        with suppress(DeliveryError):
                            delivery.wait()
        finally:
            for connection in self._peers:
                connection.close()
        return self._outcomes

    def _form_job(self) -> Job | None:
        """Return the job, or None if a receiver failed before it formed.

        A job needs every rank, so the other receivers are then deferred to the next round.
        """
        name, world_size = f"push-{secrets.token_hex(6)}", len(self._peers) + 1
        for connection, peer in self._peers.items():
            connection.send({"job": name, "rank": peer.rank, "world_size": world_size})
        joining = _start_joining(name, world_size)
        while not (wait([joining], _POLL_S).done or self._outcomes):
            self._poll_receivers(0)
        if joining.done() and not joining.exception():
            return joining.result()
        joining.add_done_callback(_leave)
        deadline_s = time.monotonic() + 2 * HEARTBEAT_S
        while not self._outcomes:  # if a receiver caused the failure, it soon reports that
            if time.monotonic() > deadline_s:
                return joining.result()
            self._poll_receivers(_POLL_S)
        self._defer(list(self._peers))
        return None

    def _send(
        self, job: Job, messages: Iterable[bytes], on_progress: Callable[[int], object]
    ) -> list[Delivery]:
        """Send everything, and return the deliveries that have not been waited for."""
        in_flight: deque[tuple[Delivery, int]] = deque()
        unconfirmed: list[Delivery] = []
        sent_bytes = confirmed_bytes = 0
        membership, windows = job.session.membership, 1.0
        for peer in self._peers.values():
            peer.supplier = supplier_of(Placement(membership), peer.rank)
        if wan := membership.wan:  # keep two round trips' worth on the long links
            rate_bps = min(wan.rate_bps, membership.rate_bps)
            windows += 2 * rate_bps * wan.round_trip_ns / 8e9 / WINDOW_BYTES
        for message in messages:
            while in_flight and (
                sent_bytes - confirmed_bytes > windows * WINDOW_BYTES
                or len(in_flight) > windows * WINDOW_MESSAGES
                or in_flight[0][0].done()
            ):
                if self._confirm(in_flight[0][0]):
                    confirmed_bytes = in_flight.popleft()[1]
                else:
                    unconfirmed += (delivery for delivery, _ in in_flight)
                    in_flight.clear()
                    confirmed_bytes = sent_bytes
                on_progress(confirmed_bytes)
            if not self._peers:
                break
            sent_bytes += len(message) - 1 if message.startswith(files.BYTES) else 0
            ranks = [peer.rank for peer in self._peers.values() if peer.supplier == SENDER]
            in_flight.append((job.multicast(message, ranks), sent_bytes))
            self._sent += 1
        while in_flight and self._confirm(in_flight[0][0], is_all_sent=True):
            on_progress(in_flight.popleft()[1])
        return unconfirmed + [delivery for delivery, _ in in_flight]

    def _confirm(self, delivery: Delivery, *, is_all_sent: bool = False) -> bool:
        """Wait for a delivery. Return False if receivers that it needs were dropped or deferred."""
        while self._peers:
            try:
                delivery.wait(_POLL_S)
            except DeliveryError as error:
                self._give_up(error.ranks)
            except MulticastTimeoutError:
                self._poll_receivers(0)
                if not is_all_sent and (laggards := self._laggards()):
                    self._defer(laggards)
                    return False
                continue
            self._poll_receivers(0)
            return True
        return False

    def _laggards(self) -> list[ControlConnection]:
        """Return the stalled receivers, if another has taken everything and waits for more."""
        since_s = time.monotonic() - _HOLD_UP_S
        idle = {
            connection: peer
            for connection, peer in self._peers.items()
            if peer.progressed_s < since_s
        }
        behind = [connection for connection, peer in idle.items() if peer.taken < self._sent]
        return behind if len(behind) < len(idle) else []

    def _poll_receivers(self, timeout_s: float) -> None:
        """Read the receivers' status messages, and fail those that are silent or stuck."""
        while connections := wait_readable(self._peers, timeout_s):
            for connection in filter(self._peers.__contains__, connections):
                self._read_status(connection)
            timeout_s = 0
        now_s = time.monotonic()
        for connection, peer in list(self._peers.items()):
            if connection not in self._peers:  # its supplier has just failed
                continue
            if now_s - peer.last_status_s > ANSWER_S:
                self._end(connection, Outcome(error="it stopped answering"))
            elif now_s - peer.progressed_s > _STUCK_S:
                self._end(connection, Outcome(error=f"it has written nothing for {_STUCK_S:g} s"))

    def _read_status(self, connection: ControlConnection) -> None:
        match connection.receive():
            case {"taken": int(taken)}:
                peer = self._peers[connection]
                peer.last_status_s = time.monotonic()
                if taken != peer.taken:
                    peer.taken, peer.progressed_s = taken, peer.last_status_s
            case {"error": str(error)}:
                self._end(connection, Outcome(error=error))
            case {"name": str(name), "files": int(count), "size": int(size), "sha256": str(digest)}:
                self._end(connection, Outcome(name, count, size, digest))
            case _:
                self._end(connection, Outcome(error="its `treadle receive` ended"))

    def _give_up(self, ranks: Iterable[int]) -> None:
        """End the copies that a message did not reach. A receiver that left has said why."""
        failed, deadline_s = set(ranks), time.monotonic() + 2 * HEARTBEAT_S
        while connections := [
            connection for connection, peer in self._peers.items() if peer.rank in failed
        ]:
            if time.monotonic() > deadline_s:
                self._end(connections[0], Outcome(error="it stopped answering"))
            else:
                self._poll_receivers(_POLL_S)

    def _end(self, connection: ControlConnection, outcome: Outcome) -> None:
        peer = self._peers.pop(connection)
        self._outcomes[peer.host] = outcome
        connection.close()
        if outcome.error:
            self._defer_those_supplied_by(peer)

    def _defer(self, connections: Iterable[ControlConnection]) -> None:
        for connection in connections:
            if peer := self._peers.pop(connection, None):
                connection.send({"again": True})
                connection.close()
                self._defer_those_supplied_by(peer)

    def _defer_those_supplied_by(self, gone: _Peer) -> None:
        self._defer([each for each, peer in self._peers.items() if peer.supplier == gone.rank])


def _start_joining(name: str, world_size: int) -> Future[Job]:
    """`join` cannot be cancelled, so it runs on a thread that the program need not wait for."""
    joining: Future[Job] = Future()
    settings = MulticastSettings(patience_s=ANSWER_S)

    def run() -> None:
        try:
            joining.set_result(
                join(name, 0, world_size, run=name, timeout=JOIN_S, multicast=settings)
            )
        except Exception as error:
            joining.set_exception(error)

    threading.Thread(target=run, name="treadle-push", daemon=True).start()
    return joining


def _leave(joining: Future[Job]) -> None:
    if not joining.exception():
        joining.result().close()
