"""The longest that a sender can wait for an ACK on an idle fabric. NICs' timeouts follow it."""

from collections.abc import Collection
from functools import cache

from treadle_controller.fabric import Fabric, Link
from treadle_host.roce import NicSettings
from treadle_lab.sim.settings import LINE_OVERHEAD_BYTES


class RoundTrips:
    """Bounds round trips by the slowest of the shortest paths, since a hash may pick any of them.

    It also allows for the paths that are left when the `fallible` links have failed.
    """

    def __init__(
        self, fabric: Fabric, nic: NicSettings, packets: int, fallible: Collection[Link] = ()
    ) -> None:
        self._fabric, self._fallible = fabric, frozenset(fallible)
        data_bytes = packets * (nic.payload + nic.framing.header_bytes + LINE_OVERHEAD_BYTES)
        self._bits = 8 * (data_bytes + nic.framing.ack_bytes + LINE_OVERHEAD_BYTES)
        self._slowest_from = cache(self._search)

    def between_ns(self, source: str, destination: str) -> int:
        """Return a bound on the time for `packets` to get there, and for their ACK to return."""
        first, last = self._fabric.endpoints[source], self._fabric.endpoints[destination]
        between_ns = max(
            self._slowest_from(first.switch, without).get(last.switch, 0)
            for without in (frozenset(), self._fallible)
        )
        return self._both_ways_ns(first.link) + between_ns + self._both_ways_ns(last.link)

    def _both_ways_ns(self, link: Link) -> int:
        return 2 * link.delay_ns + 10**9 * self._bits // link.rate_bps

    def _search(self, start: str, without: frozenset[Link]) -> dict[str, int]:
        found = {start: 0}
        level = dict(found)
        while level:
            beyond: dict[str, int] = {}
            for switch, so_far_ns in level.items():
                for port in self._fabric.switches[switch].fabric_ports:
                    if (peer := port.peer.node) not in found and port.link not in without:
                        time_ns = so_far_ns + self._both_ways_ns(port.link)
                        beyond[peer] = max(beyond.get(peer, 0), time_ns)
            found |= (level := beyond)
        return found
