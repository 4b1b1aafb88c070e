"""A NIC of any transport on one of this server's network interfaces."""

from contextlib import ExitStack
from ipaddress import IPv4Address
from typing import Self

from treadle_core.errors import TreadleError
from treadle_core.profiles import EMBEDDED, Profile
from treadle_core.wire.base import format_mac
from treadle_core.wire.congestion import UDP_PORT_ROCE
from treadle_core.wire.spraying import UDP_PORT_SPRAY
from treadle_host.driver import SocketDriver
from treadle_host.interfaces import interfaces_by_mac, udp_sink
from treadle_host.roce.nic import FIRST_SOURCE_PORT, Completion, Nic, NicCounters
from treadle_host.roce.settings import NicSettings
from treadle_host.roce.wan import UDP_PORT_WAN

_SOURCE_PORTS = 0x10000 - FIRST_SOURCE_PORT
_SWITCHES_IN_A_ROUND_TRIP = 6
_UDP_PORTS = {"roce": UDP_PORT_ROCE, "spray": UDP_PORT_SPRAY, "wan": UDP_PORT_WAN}


class LiveNic:
    """Sends and receives as `ip`, on the interface that has `mac`, until it is closed."""

    def __init__(
        self,
        settings: NicSettings,
        *,
        mac: int,
        ip: str,
        rate_bps: int,
        profile: Profile = EMBEDDED,
    ) -> None:
        if not (interface := interfaces_by_mac().get(mac)):
            raise TreadleError(f"no interface here has the address {format_mac(mac)}")
        packet_ns = 8 * 10**9 * settings.payload // rate_bps
        base_rtt_ns = _SWITCHES_IN_A_ROUND_TRIP * (profile.hop_latency_ns + packet_ns)
        self._round_trip_ns = base_rtt_ns + settings.packets_an_ack() * packet_ns
        self._nic = Nic(
            settings,
            mac=mac,
            ip=int(IPv4Address(ip)),
            rate_bps=rate_bps,
            base_rtt_ns=base_rtt_ns,
            profile=profile,
            live=True,
        )
        with ExitStack() as stack:
            stack.enter_context(udp_sink(ip, _UDP_PORTS[settings.transport]))
            self._driver = SocketDriver(self._nic.engine_address, interface)
            stack.callback(self._driver.close)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def totals(self) -> NicCounters:
        """The counters of all its queue pairs, past and present."""
        with self._driver.locked():
            return self._nic.totals

    def send(self, peer: str, queue_pair: int, size_bytes: int, *, last: bool = True) -> None:
        """Queue a message, as `Nic.send` does. Each queue pair has a source port of its own."""
        port = FIRST_SOURCE_PORT + queue_pair % _SOURCE_PORTS
        with self._driver.locked():
            peer_ip, now_ns = int(IPv4Address(peer)), self._driver.now_ns()
            self._nic.send(
                peer_ip,
                queue_pair,
                size_bytes,
                now_ns,
                source_port=port,
                round_trip_ns=self._round_trip_ns,
                last=last,
            )

    def wait(self, timeout_s: float | None = None) -> list[Completion]:
        """Return the new completions, as soon as there are any or the time is up."""
        return self._driver.wait(self._nic.poll, timeout_s)

    def close(self) -> None:
        """Stop the NIC. Messages under way are lost."""
        self._resources.close()
