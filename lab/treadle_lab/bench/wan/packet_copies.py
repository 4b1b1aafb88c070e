"""A queue's copies as packets in virtual time, to check placement's model of the WAN."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import permutations

from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_core.errors import TreadleError
from treadle_host.roce import Nic, NicSettings, Outcome
from treadle_lab.placement.model import Cluster, Replica
from treadle_lab.sim import Network
from treadle_lab.sim.clock import Signal
from treadle_lab.sim.hosts import VirtualDriver

_MESSAGE_BYTES, _AHEAD_BYTES = 2**20, 2**22
"""A copy is sent in messages, so that its progress is known and it can pause."""
_FIRST_QUEUE_PAIR = 2


class PacketTransport:
    """Each site is a switch, with a host for each other site, as fast as the links to that.

    Sizes and times are divided by `scale`, which keeps the rates. The links' delays are divided by
    `delay_scale`.
    """

    def __init__(self, cluster: Cluster, scale: float, delay_scale: float) -> None:
        self._cluster, self._scale = cluster, scale
        fabric = build_fabric(_fabric_of(cluster, delay_scale))
        self._network = Network(fabric, seed=1)
        self._clock = self._network.clock
        self._origin_ns = self._clock.now_ns
        self.copied_bytes: dict[Replica, float] = {}
        self._queued_bytes: Counter[Replica] = Counter()
        self._acked_bytes: Counter[Replica] = Counter()
        self._senders: list[Replica] = []  # by queue pair
        self._news = Signal()
        self._nics: dict[str, tuple[Nic, VirtualDriver]] = {}
        settings = NicSettings(transport="wan").for_mtu(fabric.mtu)
        for name, host in fabric.endpoints.items():
            nic = Nic(
                settings,
                mac=host.mac,
                ip=int(host.nic_ip),
                rate_bps=host.link.rate_bps,
                base_rtt_ns=2 * max(link.delay_ns for link in fabric.wan_links),
            )
            driver = self._network.attach(name, nic.engine_address)
            driver.listen(partial(self._poll, nic))
            self._nics[name] = nic, driver

    def advance(
        self, copies: Mapping[Replica, int], now_s: float, until_s: float
    ) -> tuple[float, list[Replica]]:
        """See `Transport`."""
        until_ns = self._origin_ns + min(until_s * 1e9 / self._scale, 2**62)
        while not (whole := [e for e in copies if self._acked_bytes[e] == self._size_bytes(e)]):
            if self._clock.now_ns >= until_ns:
                return until_s, []
            for replica, source in copies.items():
                self._top_up(replica, source)
            self._news = Signal()
            self._clock.wait(self._news, math.ceil(until_ns) - self._clock.now_ns)
        time_s = (self._clock.now_ns - self._origin_ns) * self._scale / 1e9
        return min(max(time_s, now_s), until_s), whole

    def _size_bytes(self, replica: Replica) -> int:
        return math.ceil(self._cluster.datasets[replica.dataset].size_bytes / self._scale)

    def _top_up(self, replica: Replica, source: int) -> None:
        if replica not in self._senders:
            self._senders.append(replica)
        nic, driver = self._nics[_host(source, replica.site)]
        peer = self._network.fabric.endpoints[_host(replica.site, source)]
        while self._queued_bytes[replica] - self._acked_bytes[replica] < _AHEAD_BYTES:
            left_bytes = self._size_bytes(replica) - self._queued_bytes[replica]
            if not (size_bytes := min(left_bytes, _MESSAGE_BYTES)):
                return
            queue_pair = _FIRST_QUEUE_PAIR + self._senders.index(replica)
            with driver.locked():
                nic.send(
                    int(peer.nic_ip),
                    queue_pair,
                    size_bytes,
                    self._clock.now_ns,
                    source_port=1000,
                    last=False,
                )
            self._queued_bytes[replica] += size_bytes

    def _poll(self, nic: Nic) -> None:
        for each in nic.poll():
            if each.outcome is Outcome.SENT:
                replica = self._senders[each.queue_pair - _FIRST_QUEUE_PAIR]
                self._acked_bytes[replica] += each.size_bytes
                self.copied_bytes[replica] = self._acked_bytes[replica] * self._scale
                self._news.fire()
            elif each.outcome is not Outcome.RECEIVED:
                raise TreadleError(f"a copy's message ended as {each.outcome.name}")


def _host(site: int, peer: int) -> str:
    return f"host{site}-{peer}"


def _fabric_of(cluster: Cluster, delay_scale: float) -> FabricSpec:
    real, names = cluster.fabric, [site.name for site in cluster.sites]
    pairs = list(permutations(range(len(names)), 2))
    to_hosts = [
        {
            "ends": [_host(site, peer), names[site]],
            "rate": sum(
                port.link.rate_bps
                for switch in real.spec.sites[names[site]]
                for port in real.switches[switch].wan_ports
                if (names[site], real.switches[port.peer.node].site) in cluster.routes[site, peer]
            ),
        }
        for site, peer in pairs
    ]
    wan = [
        {
            "ends": [real.switches[end.node].site for end in (link.a, link.b)],
            "rate": link.rate_bps,
            "delay": round(link.delay_ns / delay_scale),
            "loss": real.losses.get(link, 0),
        }
        for link in real.links
        if link in real.wan_links
    ]
    return FabricSpec.model_validate(
        {
            "mtu": real.mtu,
            "switches": list(real.spec.sites),
            "hosts": [_host(*pair) for pair in pairs],
            "sites": {name: [name] for name in real.spec.sites},
            "links": [*to_hosts, *wan],
            "controller": {"probe_period": "100 s"},
        }
    )
