"""The sessions that a fabric has, and what they need of the controller's machine."""

import shlex
import socket
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from ipaddress import IPv4Address
from pathlib import Path

from pydantic import TypeAdapter

from treadle_controller.fabric import Fabric
from treadle_controller.fabric.bgp import FIRST_CLIENT_PORT
from treadle_controller.fabric.values import Address
from treadle_controller.state import State, switch_address
from treadle_core.errors import TreadleError

_MAX_PASSWORD_BYTES = 80  # as Linux has it
_MOST_READ_BYTES = 4096
_CLIENT_PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")


@dataclass(frozen=True)
class Session:
    """One TCP connection's settings. `peers.py` says what a change of them does."""

    router: str
    local: Address
    peer: Address
    next_hops: tuple[Address, ...]
    """The border's address for each IP version that it carries."""
    is_multihop: bool
    router_id: IPv4Address
    local_asn: int
    peer_asn: int
    hold_s: int
    restart_s: int
    password_file: str | None
    replicas: tuple[Address, ...] = ()
    """The addresses that other controllers' machines have in place of `local`."""

    @property
    def versions(self) -> list[int]:
        """The IP versions that it carries."""
        return [each.version for each in self.next_hops]

    @property
    def agreed(self) -> tuple[object, ...]:
        """The settings that the router must have too, other than the password."""
        return self.local, self.peer, self.local_asn, self.peer_asn, self.is_multihop

    def overlaps(self, other: "Session") -> bool:
        """Tell whether both would carry some of the same routes."""
        return self.router == other.router and not set(self.versions).isdisjoint(other.versions)

    def __str__(self) -> str:
        return f"{self.router} ({self.peer})"


STORED_SESSIONS = TypeAdapter(list[Session])


def sessions_of(fabric: Fabric) -> Iterator[Session]:
    """Yield a session for each IP version of a border's link, or one for both if it is multihop."""
    if not (bgp := fabric.spec.bgp):
        return
    for name, neighbour in bgp.neighbours.items():
        router, own = fabric.routers[name], neighbour.addresses
        theirs = {int(each.version): each for each in router.addresses}
        ends: list[tuple[Address, Address, tuple[Address, ...]]]
        if neighbour.multihop:
            ends = [(*neighbour.multihop.ends, tuple(own.values()))]
        else:
            ends = [(each, theirs[version], (each,)) for version, each in own.items()]
        for local, peer, next_hops in ends:
            yield Session(
                name,
                local,
                peer,
                next_hops,
                is_multihop=bool(neighbour.multihop),
                router_id=neighbour.ip or switch_address(fabric.switches[router.switch].id),
                local_asn=bgp.asn,
                peer_asn=neighbour.asn,
                hold_s=neighbour.hold_time // 10**9,
                restart_s=neighbour.restart_time // 10**9,
                password_file=neighbour.password_file,
                replicas=neighbour.multihop.controller[1:] if neighbour.multihop else (),
            )


def check_sessions(state: State) -> None:
    """Raise an error for the first session that could not work from this controller."""
    for session in sessions_of(state.fabric):
        check_session(state, session)
        read_password(session.password_file)


def check_session(state: State, session: Session) -> None:
    """Raise an error unless the controller has ExaBGP, and a way to the router."""
    require_exabgp()
    if session.is_multihop:
        return
    place = f"bgp.neighbours.{session.router}"
    if not (state.listener and state.listener.port):
        raise TreadleError(
            f"{place}: the session needs the border's cable to the controller: start "
            "`treadle serve` with --report-port, or give `multihop`"
        )
    if (lowest := int(_CLIENT_PORTS.read_text().split()[0])) < FIRST_CLIENT_PORT:
        raise TreadleError(
            f"{place}: this machine connects from port {lowest} up, and a border passes only "
            f"{FIRST_CLIENT_PORT} and above: raise net.ipv4.ip_local_port_range, or give `multihop`"
        )


def require_exabgp() -> None:
    """Raise an error that says how to get ExaBGP, if it is missing."""
    if not find_spec("exabgp"):
        python = shlex.quote(sys.executable)
        raise TreadleError(f"BGP needs ExaBGP: {python} -m pip install 'exabgp>=5.0.15,<5.1'")


def own_address(session: Session) -> Address:
    """Return the address that this machine connects from, or raise an error if it has none."""
    family = socket.AF_INET if session.local.version == 4 else socket.AF_INET6
    for address in (session.local, *session.replicas):
        with suppress(OSError), socket.socket(family) as trial:
            trial.bind((str(address), 0))
            return address
    remedy = f"`ip address add {session.local} peer {session.peer} dev INTERFACE`"
    if session.is_multihop:
        remedy = "list one of its own in `multihop.controller`"
    raise TreadleError(f"the controller's machine lacks the address {session.local}: {remedy}")


def read_password(path: str | None) -> bytes:
    """Return a TCP MD5 password (RFC 2385), less any space around it. No error shows any of it."""
    if not path:
        return b""
    if not Path(path).is_file():  # opening a pipe would stall the controller
        raise TreadleError(f"the password file {path} is missing, or is no plain file")
    try:
        with Path(path).open("rb") as file:
            password = file.read(_MOST_READ_BYTES).removeprefix(BOM_UTF8).strip()
    except OSError as error:
        raise TreadleError(f"cannot read the password file {path}: {error.strerror}") from None
    is_text = password.isascii() and password.decode().isprintable()
    if not (is_text and 0 < len(password) <= _MAX_PASSWORD_BYTES):
        raise TreadleError(
            f"{path} must hold one line of 1 to {_MAX_PASSWORD_BYTES} printable ASCII characters"
        )
    return password
