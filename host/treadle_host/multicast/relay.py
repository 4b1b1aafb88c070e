"""How a push reaches other sites: one copy goes to each site's gateway, which multicasts it."""

from collections import deque
from collections.abc import Callable

from treadle_host.job import Job
from treadle_host.multicast.errors import DeliveryError, MulticastTimeoutError
from treadle_host.multicast.transport import Delivery
from treadle_host.placement import Placement

SENDER = 0
WINDOW_BYTES, WINDOW_MESSAGES = 4 << 20, 1024
"""What a sender or a relay may have unconfirmed within a site."""
_POLL_S = 0.2


def supplier_of(placement: Placement, rank: int) -> int:
    """Return the rank from which a receiver gets the stream."""
    gateway = placement.site_of(rank)[0]
    return SENDER if rank == gateway else gateway


class Relay:
    """Passes the stream on to the receivers that this one supplies, which are usually none."""

    def __init__(self, job: Job, is_dropped: Callable[[], bool]) -> None:
        placement = Placement(job.session.membership)
        self.supplier = supplier_of(placement, job.rank)
        self._job, self._is_dropped = job, is_dropped
        self._ranks = {rank for rank in placement.site if supplier_of(placement, rank) == job.rank}
        self._in_flight: deque[tuple[Delivery, int]] = deque()
        self._in_flight_bytes = 0

    def pass_on(self, message: bytes) -> None:
        """Send one message, and wait while too much is unconfirmed."""
        if self._ranks:
            self._in_flight.append((self._job.multicast(message, self._ranks), len(message)))
            self._in_flight_bytes += len(message)
            self._confirm(WINDOW_BYTES, WINDOW_MESSAGES)

    def finish(self) -> None:
        """Wait until all is confirmed."""
        self._confirm(0, 0)

    def _confirm(self, most_bytes: int, most_messages: int) -> None:
        in_flight = self._in_flight
        while self._in_flight_bytes > most_bytes or len(in_flight) > most_messages:
            try:
                in_flight[0][0].wait(_POLL_S)
            except MulticastTimeoutError:
                if self._is_dropped():
                    return
                continue
            except DeliveryError as error:  # the sender hears from those itself
                self._ranks.difference_update(error.ranks)
            self._in_flight_bytes -= in_flight.popleft()[1]
