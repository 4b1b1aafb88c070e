"""Starts a fabric's switches, embedded or BMv2, with the queues that the profile describes."""

import json
import socket
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from treadle_controller.fabric import End, Fabric, Port, Switch
from treadle_controller.state import State
from treadle_core.errors import TreadleError
from treadle_core.paths import socket_path
from treadle_core.profiles import Profile
from treadle_lab.live.namespaces import run

BMV2 = "simple_switch_grpc"
BMV2_CLI = "simple_switch_CLI"

MAX_SHAPED_BPS = 10**9
"""No processor fills a faster link, so shaping one would only cost time."""

_QUEUE_PACKETS = 1024
_FIRST_THRIFT_PORT = 9090
_MAX_INTERFACE_NAME = 15
_START_S = 60


@dataclass(frozen=True)
class Process:
    """A command to keep running, and what to do each time that it has started."""

    name: str
    command: list[str]
    configure: Callable[[], None] = lambda: None


def interface_name(fabric: Fabric, end: End) -> str:
    """Return `NODE-ethPORT`, or a form with the node's number where Linux finds that too long."""
    name = f"{end.node}-eth{end.port}"
    if len(name) <= _MAX_INTERFACE_NAME:
        return name
    return f"_{[*fabric.switches, *fabric.hosts].index(end.node)}-eth{end.port}"


def switch_processes(
    fabric: Fabric,
    switches: Iterable[Switch],
    profile: Profile,
    sockets: Path,
    *,
    ticks: bool = True,
) -> list[Process]:
    """Return the processes for `switches`. Each serves P4Runtime on `sockets/NAME.sock`."""
    period_ns = State(fabric, profile).probe_period_ns if ticks else None
    if profile.name == "bmv2":
        return [_bmv2(fabric, switch, profile, sockets, period_ns) for switch in switches]
    # One process holds them all: a Python apiece would take seconds to start, and most memory.
    rack = sockets / "rack.json"
    arguments = {
        each.name: _embedded(fabric, each, profile, sockets, period_ns) for each in switches
    }
    rack.write_text(json.dumps(arguments))
    return [Process("switches", [sys.executable, "-m", "treadle_lab.live.rack", str(rack)])]


def configure_all(processes: Iterable[Process]) -> None:
    """Configure processes that have just started, side by side."""
    with ThreadPoolExecutor() as pool:
        for each in [pool.submit(process.configure) for process in processes]:
            each.result()


def _common(fabric: Fabric, switch: Switch, profile: Profile, sockets: Path) -> list[str]:
    interfaces = [
        f"--interface={port.number}@{interface_name(fabric, End(switch.name, port.number))}"
        for port in switch.ports
    ]
    return [
        *interfaces,
        *("--device-id", "1", "--no-p4", "--"),
        *("--grpc-server-addr", f"unix:{socket_path(sockets, switch.name)}"),
        *("--cpu-port", str(profile.cpu_port)),
        *("--priority-queues", str(len(profile.queue_weights))),
    ]


def _shaped(switch: Switch) -> list[Port]:
    return [port for port in switch.ports if port.link.rate_bps <= MAX_SHAPED_BPS]


def _embedded(
    fabric: Fabric, switch: Switch, profile: Profile, sockets: Path, period_ns: int | None
) -> list[str]:
    raise NotImplementedError


def _bmv2(
    fabric: Fabric, switch: Switch, profile: Profile, sockets: Path, period_ns: int | None
) -> Process:
    thrift_port = _FIRST_THRIFT_PORT + switch.id
    # BMv2 shapes each queue apart, in packets a second. The control queue goes unshaped.
    settings = [f"set_queue_depth {_QUEUE_PACKETS}"] + [
        f"set_queue_rate {max(1, port.link.rate_bps // (8 * fabric.mtu))} {port.number} {queue}"
        for port in _shaped(switch)
        for queue in range(len(profile.queue_weights) - 1)
    ]
    ticks_a_second = max(1, round(1e9 / period_ns)) if period_ns else 1
    settings.append(f"set_queue_rate {ticks_a_second} {profile.pacer_port}")

    def configure() -> None:
        _wait_for_port(switch.name, thrift_port)
        run(BMV2_CLI, "--thrift-port", str(thrift_port), text="\n".join(settings))

    own = ["--thrift-port", str(thrift_port)]
    return Process(switch.name, [BMV2, *own, *_common(fabric, switch, profile, sockets)], configure)


def _wait_for_port(name: str, port: int) -> None:
    deadline_s = time.monotonic() + _START_S
    while time.monotonic() < deadline_s:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise TreadleError(f"{BMV2} for {name} did not start within {_START_S} s")
