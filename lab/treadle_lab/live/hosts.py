"""The settings in the namespace of each of a lab's hosts and routers."""

import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_network
from itertools import groupby
from pathlib import Path

from treadle_controller.fabric import Endpoint, Fabric, Link
from treadle_controller.fabric.host_network import host_network
from treadle_controller.fabric.tenants import tenancy_of
from treadle_controller.fabric.values import Address, Network
from treadle_core.errors import TreadleError
from treadle_core.host_network import Setting, address_on, ip_object, sysctl
from treadle_core.wire.base import format_mac
from treadle_lab.live.namespaces import environment
from treadle_lab.live.switches import MAX_SHAPED_BPS, interface_name

# With offloads on, a veth hands over frames with no checksum, or larger than the MTU.
# Scatter-gather stays on, since without it the kernel copies each jumbo frame once more.
OFFLOADS_OFF = ("tx", "off", "rx", "off", "tso", "off", "gso", "off", "gro", "off")

EVERYWHERE = ip_network("0.0.0.0/0"), ip_network("::/0")

_NIC_QUEUE_BYTES = 4 << 20
_BEHIND_A_DEFAULT_ROUTE = {4: ip_address("203.0.113.1"), 6: ip_address("2001:db8::1")}
_NOT_OUTSIDE = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"),  # private
    *("169.254.0.0/16", "224.0.0.0/3", "fe80::/10"),  # on the link
    *("198.18.0.0/15", "2001:2::/48"),  # the switches
)


def settings_of(fabric: Fabric, nics: Sequence[Endpoint], folder: Path) -> list[Setting]:
    """Return the settings of the host or router with these NICs. Its files are in `folder`."""
    interfaces = [interface_name(fabric, each.link.a) for each in nics]
    found = [Setting(("ip", "link", "set", "dev", "lo", "up"))]
    for nic, interface in zip(nics, interfaces, strict=True):
        found += _interface(fabric, nic, interface)
    bgp, name = fabric.spec.bgp, nics[0].host
    if bgp and name in bgp.neighbours:  # its routes to the fabric are those that it is told
        from treadle_lab.live.bird import router_settings  # a lab with no BGP starts sooner

        outside = _outside(fabric, nics[0])
        return [*found, *outside, *router_settings(fabric, name, interfaces[0], folder)]
    found += host_network(nics, interfaces, EVERYWHERE).settings(folder / f"{nics[0].host}.bond")
    if nics[0].is_router:
        return [*found, *_outside(fabric, nics[0])]
    names = {each.name for each in fabric.hosts[nics[0].host]}
    behind = [route.prefix for route in fabric.spec.routes if names.intersection(route.via)]
    return found + [address_on("lo", a) for each in behind if (a := _address_in(fabric, each))]


def configure(changes: Mapping[str, tuple[int, Sequence[Setting], Sequence[Setting]]]) -> None:
    """Take nodes from their old settings to new ones, all at once. Each is given with its pid."""
    running = {
        name: subprocess.Popen(
            ["nsenter", f"--net=/proc/{pid}/ns/net", "sh", "-e"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=environment(),
        )
        for name, (pid, _, _) in changes.items()
    }
    for name, (_, old, new) in changes.items():
        script = running[name].stdin
        assert script
        script.write(_script(old, new))
        script.flush()
    complaints = {name: process.communicate()[1].strip() for name, process in running.items()}
    for name in (name for name, process in running.items() if process.returncode):
        raise TreadleError(f"cannot set up {name}: {complaints[name]}")


def _script(old: Sequence[Setting], new: Sequence[Setting]) -> str:
    """The new settings come first, so that a host is never left with no address or route."""
    kept = {each.undo for each in new}
    undoing = [each.undo for each in reversed(old) if each.undo and each.undo not in kept]
    lines = list(_lines(each.command for each in new))
    # What is to be undone may have gone with its interface, or by a user's hand.
    lines += [f"{{ {line}; }} 2>/dev/null || true" for line in _lines(undoing, "-force")]
    return "\n".join(lines) + "\n"


def _lines(commands: Iterable[tuple[str, ...]], *ip_options: str) -> Iterator[str]:
    """Start as few processes as can be, since a lab's start waits for them."""
    for program, group in groupby(commands, key=lambda command: command[0]):
        if program == "ip":
            batch = shlex.join(" ".join(command[1:]) for command in group)
            yield f"printf '%s\\n' {batch} | ip {' '.join(ip_options)} -batch -"
        elif program == "sysctl":
            for path, _, value in (command[1].rpartition("=") for command in group):
                # A kernel may have no IPv6.
                yield f"[ ! -e /proc/sys/{path} ] || echo {value} >/proc/sys/{path}"
        else:
            yield from map(shlex.join, group)


def nic_queue(fabric: Fabric, link: Link) -> list[str]:
    """Return the qdisc of the NIC on a link, if it needs one. The switch shapes the other way."""
    if link.rate_bps > MAX_SHAPED_BPS or link.a.node in fabric.switches:
        return []
    burst_bytes = max(2 * fabric.mtu, link.rate_bps // 8000)
    return f"tbf rate {link.rate_bps}bit burst {burst_bytes} limit {_NIC_QUEUE_BYTES}".split()


def _interface(fabric: Fabric, nic: Endpoint, interface: str) -> Iterator[Setting]:
    yield sysctl(f"net/ipv4/conf/{interface}/rp_filter", 0)
    for name in ("accept_dad", "accept_ra") if nic.ipv6 else ():
        yield sysctl(f"net/ipv6/conf/{interface}/{name}", 0)
    yield sysctl(f"net/ipv6/conf/{interface}/disable_ipv6", int(not nic.ipv6))
    yield Setting(("ethtool", "-K", interface, *OFFLOADS_OFF))
    if shape := nic_queue(fabric, nic.link):
        queue = "dev", interface, "root"
        yield Setting(("tc", "qdisc", "replace", *queue, *shape), ("tc", "qdisc", "del", *queue))
    wanted = "address", format_mac(nic.mac), "mtu", str(fabric.mtu_of(nic.link)), "up"
    yield Setting(("ip", "link", "set", "dev", interface, *wanted))


def _address_in(fabric: Fabric, prefix: Network) -> Address | None:
    """Return the first address of a prefix that is no host's or router's own."""
    if not prefix.prefixlen:
        return _BEHIND_A_DEFAULT_ROUTE[prefix.version]
    taken = {address for each in fabric.attached.values() for address in each.addresses}
    return next((address for address in prefix.hosts() if address not in taken), None)


def _outside(fabric: Fabric, router: Endpoint) -> Iterator[Setting]:
    """A router stands for the world: it has every public address, and those of its static routes.

    In the kernel's local table, `throw` passes the fabric's own addresses on to the main table.
    """
    tenancy = tenancy_of(fabric)
    kinds = dict.fromkeys(EVERYWHERE, "local") | {ip_network(n): "throw" for n in _NOT_OUTSIDE}
    kinds |= {each.prefix: "local" for each in fabric.spec.routes if router.name in each.via}
    for each in fabric.attached.values():
        kinds |= {network: "throw" for network in tenancy.networks_of(each) if network.prefixlen}
    for neighbour in fabric.spec.bgp.neighbours.values() if fabric.spec.bgp else ():
        ends = neighbour.multihop.ends[:1] if neighbour.multihop else ()
        kinds |= {ip_network(each): "throw" for each in (*neighbour.addresses.values(), *ends)}
    for address in router.addresses:
        del kinds[ip_network(address)]
    # With no rule of its own, the kernel merges the two tables, and `throw` leads nowhere.
    yield Setting(("sh", "-c", "ip rule add priority 32765 table main 2>/dev/null || true"))
    versions = {address.version for address in router.addresses}
    for network, kind in kinds.items():
        if network.version in versions:
            device = ("dev", "lo") if kind == "local" else ()
            yield ip_object("route", (kind, str(network), "table", "local"), device)
