"""Two sites in virtual time, each a leaf with its hosts, and a WAN NIC on every host."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_host.roce import Completion, Nic, NicSettings, Outcome
from treadle_host.roce.nic import Role
from treadle_host.roce.wan import PeerStatus
from treadle_lab.sim import Faults, Network
from treadle_lab.sim.hosts import VirtualDriver

MTU = 4200
"""Room for packets of 4 KiB."""


@dataclass(frozen=True)
class Wan:
    """The links between the sites. Each host's link has `host_bps`, by default the same rate."""

    round_trip_ns: int = 25_000_000
    loss: float = 0
    burst: float = 1
    rate_bps: int = 100 * 10**9
    host_bps: int | None = None
    links: int = 1
    pairs: int = 1
    """Hosts `a0`, `a1` and so on are in the west, and `b0`, `b1` in the east."""

    def spec(self) -> FabricSpec:
        """Return the fabric."""
        hosts = {
            f"{letter}{n}": leaf
            for letter, leaf in (("a", "west"), ("b", "east"))
            for n in range(self.pairs)
        }
        long = {
            "ends": ["west", "east"],
            "rate": self.rate_bps,
            "loss": self.loss,
            "delay": f"{self.round_trip_ns // 2} ns",
        }
        return FabricSpec.model_validate(
            {
                "mtu": MTU,
                "link": {"rate": self.host_bps or self.rate_bps},
                "switches": ["west", "east"],
                "hosts": list(hosts),
                "sites": {"west": ["west"], "east": ["east"]},
                "links": [*map(list, hosts.items()), *[long] * self.links],
            }
        )


class TwoSites:
    """Each `aN` sends to its `bN`. `nic` has the settings, as a scenario's `nic` does."""

    def __init__(self, wan: Wan, seed: int = 1, kept_bytes: int = 0, **nic: Any) -> None:
        self.wan = wan
        fabric = build_fabric(wan.spec())
        self.network = Network(fabric, seed=seed)
        self.network.set_faults(Faults(loss=wan.loss, burst=wan.burst), "west", "east")
        self.clock = self.network.clock
        self.completions: dict[str, list[Completion]] = {name: [] for name in fabric.hosts}
        self.on_completion: Callable[[str, Completion], object] = lambda *_: None
        self.nics: dict[str, Nic] = {}
        self._drivers: dict[str, VirtualDriver] = {}
        self._seed = seed
        settings = NicSettings(transport="wan", **nic).for_mtu(MTU)
        for name, host in fabric.endpoints.items():
            self.nics[name] = Nic(
                settings,
                mac=host.mac,
                ip=int(host.nic_ip),
                rate_bps=host.link.rate_bps,
                base_rtt_ns=wan.round_trip_ns,
                role=Role(kept_bytes=kept_bytes),
            )
            self._drivers[name] = self.network.attach(name, self.nics[name].engine_address)
            self._drivers[name].listen(partial(self._poll, name))

    def send(
        self, size_bytes: int, connection: int = 0, pair: int = 0, data: bytes | None = None
    ) -> None:
        """Queue a message. The caller keeps `data` until it has been sent."""
        with self._drivers[f"a{pair}"].locked():
            self.nics[f"a{pair}"].send(
                self._ip_of(pair),
                connection + 2,
                size_bytes,
                self.clock.now_ns,
                source_port=(self._seed * 1000 + pair) % 2**16,
                last=False,
                data=data,
            )

    def sent(self, pair: int = 0) -> list[Completion]:
        """Return the messages whose last ACK has come."""
        return [each for each in self.completions[f"a{pair}"] if each.outcome is Outcome.SENT]

    def status(self, pair: int = 0) -> PeerStatus:
        """Return what a sender knows of its receiver."""
        status = self.nics[f"a{pair}"].peer_status(self._ip_of(pair))
        assert status
        return status

    def goodputs_bps(self, duration_ns: int) -> list[float]:
        """Run for a time, and return the rate at which each receiver got new bytes."""

        def received_bytes() -> list[int]:
            return [self.nics[f"b{n}"].totals.received_bytes for n in range(self.wan.pairs)]

        before = received_bytes()
        self.clock.run_for(duration_ns)
        return [8e9 * (b - a) / duration_ns for a, b in zip(before, received_bytes(), strict=True)]

    def _ip_of(self, pair: int) -> int:
        return int(self.network.fabric.endpoints[f"b{pair}"].nic_ip)

    def _poll(self, host: str) -> None:
        for each in self.nics[host].poll():
            self.completions[host].append(each)
            self.on_completion(host, each)
