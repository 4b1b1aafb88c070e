"""Prepares a real server for a fabric. Each step can be repeated."""

import grp
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from treadle_core.errors import TreadleError
from treadle_core.host_network import HostNetwork
from treadle_core.settings import settings_text
from treadle_core.wire.base import Queue, format_mac

RAW_PYTHON = "python-raw"

# Unmarked packets and Treadle's own frames; RoCE's data; its ACKs and CNPs.
_DSCP_PRIORITIES = {0: Queue.DATA, 26: Queue.DATA, 48: Queue.CONTROL}
_PACKAGES = {"ip": "iproute2", "dcb": "iproute2", "setcap": "libcap2-bin"}
_BOND_WATCHER = Path("/run/treadle-bond.pid")
_OPENS_A_SOCKET = "import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)"


@dataclass(frozen=True)
class Nic:
    """One of the host's NICs as the fabric knows it. With no `interface`, its MAC finds it."""

    name: str
    mac: int
    interface: str | None = None


@dataclass(frozen=True, kw_only=True)
class Server:
    """What a server should have."""

    nics: Sequence[Nic]
    mtu: int
    network: Callable[[Sequence[str]], HostNetwork]
    """Returns its addresses and routes, given the interface of each NIC."""
    priorities: bool
    python: Path | None
    """The interpreter whose copy gets CAP_NET_RAW."""
    settings: Mapping[str, str]
    settings_path: Path
    group: str | None
    """Who may read the token and run that copy. The default is the caller's, before sudo."""


@dataclass(frozen=True)
class Step:
    """One change, in words or as the command that makes it."""

    shown: str
    run: Callable[[], object]


def steps_for(server: Server) -> list[Step]:
    """Check all that can be checked, and return the changes. This changes nothing."""
    group_id = _group_id(server.group)
    present = json.loads(_run("ip", "-json", "link", "show"))
    interfaces = [_interface(nic, present, server.mtu) for nic in server.nics]
    if len(set(interfaces)) < len(interfaces):
        raise TreadleError("each NIC needs an interface of its own: repeat --interface for each")
    commands: list[Sequence[str]] = []
    for nic, interface in zip(server.nics, interfaces, strict=True):
        has_mac = any(k["ifname"] == interface and _has_mac(k, nic) for k in present)
        commands += _link(server, nic, interface, has_mac)
        commands += _priorities(interface) if server.priorities else ()
    commands += (each.command for each in server.network(interfaces).settings(_BOND_WATCHER))
    steps = list(map(_step, commands))
    if python := server.python:
        _check_python(python)
        shown = f"copy {python} to {python.with_name(RAW_PYTHON)}, with CAP_NET_RAW"
        steps.append(Step(shown, partial(_grant_raw_sockets, python, group_id)))
    settings = dict(server.settings)
    if len(interfaces) == 1:
        settings["TREADLE_INTERFACE"] = interfaces[0]
    save = partial(
        _install, server.settings_path, settings_text(settings).encode(), 0o640, group_id
    )
    return [*steps, Step(f"write {', '.join(settings)} to {server.settings_path}", save)]


def _has_mac(link: Mapping[str, Any], nic: Nic) -> bool:
    return bool(link.get("address") == format_mac(nic.mac))


def _interface(nic: Nic, present: Sequence[Mapping[str, Any]], mtu: int) -> str:
    ethernet = [link for link in present if link.get("link_type") == "ether"]
    names = ", ".join(link["ifname"] for link in ethernet) or "none"
    for link in ethernet:
        if link["ifname"] == nic.interface or (not nic.interface and _has_mac(link, nic)):
            name = str(link["ifname"])
            break
    else:
        wanted = f"is named {nic.interface!r}"
        if not nic.interface:
            wanted = f"has the MAC address of {nic.name}, {format_mac(nic.mac)}"
        raise TreadleError(f"no interface {wanted}: name one with --interface; there are {names}")
    [details] = json.loads(_run("ip", "-json", "-details", "link", "show", "dev", name))
    if 0 < details.get("max_mtu", 0) < mtu:
        raise TreadleError(f"{name} carries at most {details['max_mtu']} bytes; the MTU is {mtu}")
    routes = json.loads(_run("ip", "-json", "route", "show", "default", "dev", name))
    if any("gateway" in route for route in routes) and not _has_mac(details, nic):
        raise TreadleError(
            f"{name} has this server's default route, which a new MAC address could cut: choose "
            f"another interface, or give {nic.name} `mac: {details['address']}` in the fabric file"
        )
    return name


def _link(server: Server, nic: Nic, interface: str, has_mac: bool) -> Iterator[Sequence[str]]:
    link, device = ("ip", "link", "set"), ("dev", interface)
    if not has_mac:
        yield *link, *device, "down"
        yield *link, *device, "address", format_mac(nic.mac)
    yield *link, *device, "mtu", str(server.mtu), "up"


def _step(command: Sequence[str]) -> Step:
    if command[0] != "sysctl":
        return Step(shlex.join(command), partial(_run, *command))
    path, _, value = command[1].rpartition("=")
    if not (file := Path("/proc/sys", path)).exists():
        raise TreadleError(f"this kernel has no {file}, which a bond needs")
    return Step(shlex.join(command), partial(_write, file, value))


def _write(file: Path, value: str) -> None:
    try:
        file.write_text(value)
    except OSError as error:
        raise TreadleError(f"cannot write {file}: {error.strerror}") from None


def _priorities(interface: str) -> Iterator[Sequence[str]]:
    """Yield the `dcb` commands. A priority's number is that of its queue in the switches.

    Treadle's own frames are not IP. Linux's mlx5 and ice drivers give such a frame the priority
    of DSCP 0, and refuse a rule of any other kind, `default-prio` included.
    """
    try:
        _run("dcb", "pfc", "show", "dev", interface)
    except TreadleError as error:
        raise TreadleError(
            f"cannot set the priorities of {interface}, so pass --no-priorities: {error}"
        ) from None
    data = f"{Queue.DATA:d}"
    by_dscp = [f"{dscp}:{queue:d}" for dscp, queue in _DSCP_PRIORITIES.items()]
    yield "dcb", "app", "replace", "dev", interface, "dscp-prio", *by_dscp
    yield "dcb", "pfc", "set", "dev", interface, "prio-pfc", "all:off", f"{data}:on"


def _check_python(python: Path) -> None:
    _program("setcap")
    if not (python.is_file() and (python.parents[1] / "pyvenv.cfg").is_file()):
        raise TreadleError(
            f"{python} is not the Python of a virtual environment: name one with --python, or "
            "pass --no-capability and give CAP_NET_RAW to the job's container or service"
        )


def _grant_raw_sockets(python: Path, group_id: int) -> None:
    """Give CAP_NET_RAW to a copy of `python`, which is itself a link to the system's shared one."""
    copy = python.with_name(RAW_PYTHON)
    _install(copy, python.read_bytes(), 0o750, group_id)
    try:
        _run("setcap", "cap_net_raw=ep", str(copy))
        _run(str(copy), "-I", "-c", _OPENS_A_SOCKET)
    except TreadleError:
        copy.unlink()
        raise


def _install(path: Path, contents: bytes, mode: int, group_id: int) -> None:
    """Replace a file atomically, and never let others read it meanwhile."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as private:
            new = Path(private) / path.name
            new.write_bytes(contents)
            os.chown(new, -1, group_id)
            new.chmod(mode)
            new.replace(path)
    except OSError as error:
        raise TreadleError(f"cannot write {path}: {error.strerror}") from None


def _group_id(name: str | None) -> int:
    try:
        return grp.getgrnam(name).gr_gid if name else int(os.environ.get("SUDO_GID", os.getegid()))
    except KeyError:
        raise TreadleError(f"this server has no group named {name!r}") from None


def _program(name: str) -> str:
    if not (found := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")):
        raise TreadleError(f"there is no {name}: sudo apt install {_PACKAGES.get(name, name)}")
    return found


def _run(*command: str) -> str:
    done = subprocess.run(
        [_program(command[0]), *command[1:]], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise TreadleError(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout
