"""The Linux settings that put a host on the fabric, for a lab's hosts and real servers alike.

A leaf answers ARP and neighbour solicitations for any address, so a host needs no subnet and any
address serves as its gateway. A bond is routing on the host, with no bonding driver: each NIC has
the same addresses, and a multipath route spreads the flows over those that work. The
process in `bonds/` finds which those are.
"""

import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from typing import NamedTuple

from treadle_core.wire.base import FABRIC_MAC, format_mac

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

GATEWAYS = {4: "169.254.0.1", 6: "fe80::1"}

_FIRST_METRIC = 100
_FIRST_DEFAULT_METRIC = 30_000  # a default route that a server has already stays in force


class Setting(NamedTuple):
    """A command that is safe to repeat, and the one that takes it back, if any does."""

    command: tuple[str, ...]
    undo: tuple[str, ...] = ()


class Nic(NamedTuple):
    """An interface, with at most one address of each IP version."""

    interface: str
    addresses: tuple[Address, ...]


@dataclass(frozen=True)
class HostNetwork:
    """A host's NICs, and the networks that it reaches through them."""

    nics: tuple[Nic, ...]
    networks: tuple[Network, ...]
    is_bond: bool = False

    def settings(self, watcher_file: Path) -> Iterator[Setting]:
        """Yield the addresses and routes, for interfaces that are up.

        A bond also has a process group, which holds a lock on `watcher_file` and has its id there.
        """
        file = shlex.quote(str(watcher_file))
        # Any gentler signal would have it write its routes once more.
        stop = f"flock -n {file} true || {{ kill -s KILL -- -$(cat {file}); flock {file} true; }}"
        if self.is_bond or watcher_file.exists():
            yield Setting(("sh", "-c", stop))
        if self.is_bond:
            yield from self._bond()
            yield Setting(self._watcher(watcher_file), ("sh", "-c", stop))
            return
        for index, nic in enumerate(self.nics):
            for address in nic.addresses:
                yield address_on(nic.interface, address)
                yield from self._routes(address, index, _by_one(nic, address.version))

    def bond_routes(self, nics: Sequence[Nic]) -> Iterator[Setting]:
        """Yield the routes that spread a bond's flows over these of its NICs."""
        for address in nics[0].addresses:
            version = address.version
            # With no ARP to wait for, a link that returns carries packets at once.
            mac = "lladdr", format_mac(FABRIC_MAC), "nud", "permanent"
            for nic in nics:
                yield ip_object("neighbour", (GATEWAYS[version], "dev", nic.interface), mac)
            hops = [word for nic in nics for word in ("nexthop", *_by_gateway(nic, version))]
            yield from self._routes(address, 0, tuple(hops))

    def _bond(self) -> Iterator[Setting]:
        for address in self.nics[0].addresses:
            family = f"net/ipv{address.version}"
            for interface, _ in self.nics:
                yield address_on(interface, address)
                yield sysctl(f"{family}/conf/{interface}/ignore_routes_with_linkdown", 1, 0)
                if address.version == 6:
                    yield sysctl(f"{family}/conf/{interface}/keep_addr_on_down", 1, 0)
            yield sysctl(f"{family}/fib_multipath_hash_policy", 1, 0)  # by ports too
        yield from self.bond_routes(self.nics)

    def _watcher(self, lock: Path) -> tuple[str, ...]:
        return (
            *(sys.executable, "-P", "-m", "treadle_core.bonds.watcher", str(lock)),
            *(f"--interface={nic.interface}" for nic in self.nics),
            *("--addresses", *map(str, self.nics[0].addresses)),
            *("--networks", *map(str, self.networks)),
        )

    def _routes(self, source: Address, index: int, hops: tuple[str, ...]) -> Iterator[Setting]:
        for network in (each for each in self.networks if each.version == source.version):
            metric = index + (_FIRST_METRIC if network.prefixlen else _FIRST_DEFAULT_METRIC)
            route = str(network), "metric", str(metric)
            yield ip_object("route", route, ("src", str(source), *hops))


def ip_object(kind: str, key: tuple[str, ...], value: tuple[str, ...] = ()) -> Setting:
    """Return the setting for an address, a route or a neighbour, which `key` identifies."""
    return Setting(("ip", kind, "replace", *key, *value), ("ip", kind, "delete", *key))


def address_on(interface: str, address: Address) -> Setting:
    """Return the setting that gives an interface one address, with no subnet."""
    key = f"{address}/{address.max_prefixlen}", "dev", interface
    return ip_object("address", key, ("nodad",) * (address.version == 6))


def sysctl(path: str, value: int, usual: int | None = None) -> Setting:
    """Return the setting of a file under /proc/sys. Undoing it restores the `usual` value."""
    undo = () if usual is None else ("sysctl", f"{path}={usual}")
    return Setting(("sysctl", f"{path}={value}"), undo)


def _by_one(nic: Nic, version: int) -> tuple[str, ...]:
    return ("dev", nic.interface) if version == 4 else _by_gateway(nic, version)


def _by_gateway(nic: Nic, version: int) -> tuple[str, ...]:
    return "via", GATEWAYS[version], "dev", nic.interface, *("onlink",) * (version == 4)
