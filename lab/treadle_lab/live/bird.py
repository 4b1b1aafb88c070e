"""BIRD, the routing daemon of each router in a lab that speaks BGP."""

import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Address
from pathlib import Path

from treadle_controller.fabric import Fabric
from treadle_controller.fabric.values import Address, parse_prefix
from treadle_controller.mechanisms.bgp.sessions import (
    Session,
    read_password,
    require_exabgp,
    sessions_of,
)
from treadle_core.errors import TreadleError
from treadle_core.host_network import Setting, address_on, ip_object, sysctl
from treadle_core.locations import socket_path
from treadle_lab.live.namespaces import search_path
from treadle_lab.live.reports import collector_interface
from treadle_lab.live.switches import short_name

DEFAULT_ROUTES = "0.0.0.0/0", "::/0"

_MANAGEMENT = "management"


def check_bird(fabric: Fabric) -> None:
    """Refuse a fabric with BGP unless this machine can run both of its ends."""
    for session in sessions_of(fabric):
        require_exabgp()
        if not shutil.which("bird", path=search_path()):
            raise TreadleError("no bird, for a router that speaks BGP: sudo apt install bird2")
        if b'"' in read_password(session.password_file):
            raise TreadleError(
                f"BIRD takes no password with a double quote: {session.password_file}"
            )


def birdc(folder: Path, router: str) -> list[str]:
    """Return the command that talks to a router's BIRD."""
    return ["birdc", "-s", str(_socket(folder, router))]


def set_routes(
    folder: Path, router: str, prefixes: Iterable[str], path: Sequence[int] = ()
) -> None:
    """Write what a router announces, from its next `configure`. `path` follows its own AS."""
    try:
        networks = dict.fromkeys(map(parse_prefix, prefixes))
    except ValueError as error:
        raise TreadleError(str(error)) from None
    if not all(0 < asn < 2**32 for asn in path):
        raise TreadleError("an AS number is from 1 to 4294967295")
    prepends = "".join(f"bgp_path.prepend({asn:d}); " for asn in reversed(path))
    lines = []
    for version in (4, 6):
        lines += [f"protocol static outside{version} {{"]
        lines += [f"ipv{version} {{ import filter {{ {prepends}accept; }}; }};"]
        lines += [f"route {each} unreachable;" for each in networks if each.version == version]
        lines += ["}"]
    _routes_file(folder, router).write_text("\n".join(lines) + "\n")


def router_settings(fabric: Fabric, name: str, interface: str, folder: Path) -> Iterator[Setting]:
    """Write a router's configuration, and yield its addresses and the start of its BIRD."""
    sessions = [each for each in sessions_of(fabric) if each.router == name]
    borders = {hop.version: hop for each in sessions for hop in each.next_hops}
    for own in fabric.routers[name].addresses:
        border = borders.get(own.version)
        yield from _peered(interface, own, border) if border else [address_on(interface, own)]
    for session in (each for each in sessions if each.is_multihop):
        yield from _management_end(_MANAGEMENT, session.peer, session.local)
    if not _routes_file(folder, name).exists():
        set_routes(folder, name, DEFAULT_ROUTES)
    file, text = folder / f"{short_name(name)}.conf", _configuration(fabric, sessions, folder)
    file.touch(mode=0o600)  # it has the password, as a real router's would
    file.write_text(text)
    control = shlex.join(birdc(folder, name))
    start = shlex.join(["bird", "-c", str(file), "-s", str(_socket(folder, name))])
    # The hash makes this another setting when the file changes, so that it runs again.
    load = f"{start} -p && {{ {control} configure 2>/dev/null || {start}; }} # {hash(text)}"
    yield Setting(("sh", "-c", load), ("sh", "-c", f"{control} down"))


def controller_settings(fabric: Fabric, router: str, pids: dict[str, int]) -> Iterator[Setting]:
    """Yield what an operator would set on the controller's machine, for a router's sessions."""
    for session in (each for each in sessions_of(fabric) if each.router == router):
        if session.is_multihop:
            near, pid = f"_{short_name(session.router)}-manage", pids[session.router]
            cable = f"ip link add {near} type veth peer name {_MANAGEMENT} netns {pid}"
            made = f"ip link show {near} 2>/dev/null || {cable}"
            yield Setting(("sh", "-c", made), ("ip", "link", "delete", near))
            yield from _management_end(near, session.local, session.peer)
            continue
        cable = collector_interface(fabric.routers[session.router].switch)
        yield Setting(("ethtool", "-K", cable, "tx", "off"))
        queue = "tc", "qdisc", "replace", "dev", cable, "root", "pfifo", "limit"
        yield Setting((*queue, "1000"), (*queue, "0"))
        yield from _with_ip_version(cable, session.local.version)
        yield from _peered(cable, session.local, session.peer)


def _management_end(interface: str, own: Address, other: Address) -> Iterator[Setting]:
    yield from _with_ip_version(interface, own.version)
    yield Setting(("ip", "link", "set", "dev", interface, "up"))
    yield from _peered(interface, own, other)


def _with_ip_version(interface: str, version: int) -> Iterator[Setting]:
    if version == 6:
        for name in ("accept_dad", "accept_ra"):
            yield sysctl(f"net/ipv6/conf/{interface}/{name}", 0)
        yield sysctl(f"net/ipv6/conf/{interface}/disable_ipv6", 0, 1)


def _peered(interface: str, own: Address, other: Address) -> Iterator[Setting]:
    """Yield an address on a point-to-point link. It outlasts an older one with the same peer."""
    setting = ip_object("address", (str(own), "peer", str(other), "dev", interface))
    if own.version == 4:
        yield from (sysctl(f"net/ipv4/conf/{interface}/promote_secondaries", 1), setting)
    else:  # IPv6 tells addresses apart without their peers, so this replaces a plain one
        yield Setting((*setting.command, "nodad"), address_on(interface, own).undo)
        yield ip_object("route", (str(other), "dev", interface, "metric", "1"))


def _configuration(fabric: Fabric, sessions: list[Session], folder: Path) -> str:
    router = fabric.routers[sessions[0].router]
    lines = [
        f"router id {IPv4Address(router.locator)};",  # a new one would restart every session
        f'include "{_routes_file(folder, router.name)}";',
        "protocol device { }",
        "protocol direct { ipv4; ipv6; }",
    ]
    for version in (4, 6):
        lines += [f"protocol kernel {{ ipv{version} {{ export where source = RTS_BGP; }}; }}"]
    for session in sessions:
        password = read_password(session.password_file).decode()
        lines += [
            f"protocol bgp fabric{'' if session.is_multihop else session.peer.version} {{",
            f"local {session.peer} as {session.peer_asn};",
            f"neighbor {session.local} as {session.local_asn};",
            "multihop;" if session.is_multihop else "direct;",
            "passive; graceful restart on; connect delay time 1; error wait time 1, 5;",
            f'password "{password}";' * bool(password),
        ]
        for own in (each for each in router.addresses if each.version in session.versions):
            policy = "import all; export where source = RTS_STATIC;"
            lines += [f"ipv{own.version} {{ {policy} next hop address {own}; }};"]
        lines += ["}"]
    return "\n".join(lines) + "\n"


def _socket(folder: Path, router: str) -> Path:
    return socket_path(folder, short_name(router))


def _routes_file(folder: Path, router: str) -> Path:
    return folder / f"{short_name(router)}.routes"
