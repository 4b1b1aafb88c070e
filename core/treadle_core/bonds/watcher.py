"""Probes a bond's links, and rewrites its routes when `links.py` chooses others.

The kernel's own probes, ARP and neighbour discovery, cannot do this in 50 ms. They wait behind the
data in a NIC's queue, so short timers would take a busy link for a dead one. A leaf cannot say in
them that it has no uplink. And a connected socket keeps a route whose gateway has failed.

This runs as root for as long as the server does, so it loads little beyond the standard library.
"""

import argparse
import fcntl
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from ipaddress import ip_address, ip_network
from itertools import combinations
from pathlib import Path

from treadle_core.bonds.links import ROUND_S, BondLinks
from treadle_core.bonds.supervisor import go_into_background, supervise
from treadle_core.host_network import HostNetwork, Nic
from treadle_core.wire.base import Queue
from treadle_core.wire.bonds import (
    HEARTBEAT,
    HEARTBEAT_S,
    probe_frame,
    read_answer,
    silence_report_frame,
)
from treadle_core.wire.liveness import ETHERTYPE_EVENT

_SOL_PACKET, _PACKET_QDISC_BYPASS = 263, 20  # linux/socket.h and linux/if_packet.h
_SIOCGIFFLAGS, _IFF_RUNNING = 0x8913, 0x40
_INTERFACE_FLAGS = struct.Struct("16sH22x")  # struct ifreq
_RETRY_S = 0.5
_MOST_READS = 64

_probe_frame = lru_cache(probe_frame)


class _Port:
    """A socket on one NIC. Its frames skip the queueing discipline, where data may be waiting."""

    def __init__(self, interface: str) -> None:
        self._interface, self.mac = interface, 0
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 0)
        self._socket.setsockopt(_SOL_PACKET, _PACKET_QDISC_BYPASS, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, Queue.CONTROL)
        self._bind()

    def send(self, frame: bytes) -> bool:
        """Send a frame if that can be done now. Return whether the NIC has a carrier."""
        with suppress(OSError):
            return bool(self._socket.send(frame))
        try:
            self._bind()  # a driver that was reloaded has made a new interface of the same name
            request = _INTERFACE_FLAGS.pack(os.fsencode(self._interface), 0)
            _, flags = _INTERFACE_FLAGS.unpack(fcntl.ioctl(self._socket, _SIOCGIFFLAGS, request))
        except OSError:
            return False
        return bool(flags & _IFF_RUNNING)

    def answers(self) -> Iterator[bool]:
        """Yield, for each answer that is waiting, whether the leaf has a live uplink."""
        with suppress(OSError):  # there are no more, or the interface is down
            for _ in range(_MOST_READS):
                if (has_uplink := read_answer(self._socket.recv(64))) is not None:
                    yield has_uplink

    def fileno(self) -> int:
        """Return the socket's descriptor, for `select`."""
        return self._socket.fileno()

    def _bind(self) -> None:
        self._socket.bind((self._interface, ETHERTYPE_EVENT))
        self.mac = int.from_bytes(self._socket.getsockname()[4])


class _Routes:
    """Writes the routes in a thread, so that the probes go on meanwhile.

    To save time at a failure, `ip` is already running, and its input is already worked out.
    """

    def __init__(self, network: HostNetwork, ip: str) -> None:
        self._command = ip, "-force", "-batch", "-"
        self._wanted = frozenset(range(len(network.nics)))
        self._batch = cache(lambda links: _batch(network, links))
        for links in combinations(self._wanted, len(self._wanted) - 1):
            self._batch(frozenset(links))
        self._thread = ThreadPoolExecutor(1, initializer=_run_ahead_of_jobs, initargs=(1,))
        self._ip: subprocess.Popen[bytes] | None = None
        self._submit()

    def use(self, links: frozenset[int]) -> None:
        """Have the routes use these links. A write that has failed is tried again."""
        has_failed = self._write.done() and self._write.exception()
        if links != self._wanted or (has_failed and time.monotonic() > self._retry_s):
            self._wanted = links
            self._submit()

    def close(self) -> None:
        """Wait for the last write."""
        self._thread.shutdown()

    def _submit(self) -> None:
        self._write: Future[None] = self._thread.submit(self._run_ip)
        self._retry_s = time.monotonic() + _RETRY_S

    def _start_ip(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=subprocess.PIPE)

    def _run_ip(self) -> None:
        ip, self._ip = self._ip or self._start_ip(), None
        ip.communicate(self._batch(self._wanted))
        self._ip = self._start_ip()
        if ip.returncode:
            raise subprocess.CalledProcessError(ip.returncode, ip.args)


def _batch(network: HostNetwork, links: frozenset[int]) -> bytes:
    settings = network.bond_routes([network.nics[n] for n in sorted(links)]) if links else ()
    return os.fsencode("".join(" ".join(each.command[1:]) + "\n" for each in settings))


def _run_ahead_of_jobs(priority: int) -> None:
    """Give this thread a real-time priority, unless that is forbidden, as in a container."""
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))


def _probe(ports: list[_Port], links: BondLinks) -> None:
    def send(index: int) -> bool:
        port = ports[index]
        return port.send(_probe_frame(port.mac, hears_you=not links.is_shunned(index)))

    used = links.in_use
    for report in links.on_round([send(index) for index in range(len(ports))]):
        for port in (ports[index] for index in links.in_use):
            port.send(silence_report_frame(port.mac, report))
    for index in used - links.in_use:  # a leaf that can still hear is told a round sooner
        send(index)


def _watch(ports: list[_Port], links: BondLinks, routes: _Routes) -> None:
    next_heartbeat_s = 0.0
    while True:
        next_round_s = time.monotonic() + ROUND_S
        _probe(ports, links)
        routes.use(links.in_use)
        if next_round_s >= next_heartbeat_s:
            next_heartbeat_s = next_round_s + HEARTBEAT_S
            for port in ports:
                port.send(silence_report_frame(port.mac, HEARTBEAT))
        # Each link wakes this once in a round at most, so that no flood can keep it running.
        awaited = list(ports)
        while (left_s := next_round_s - time.monotonic()) > 0:
            for port in select.select(awaited, [], [], left_s)[0]:
                awaited.remove(port)
                for has_uplink in port.answers():
                    links.on_answer(ports.index(port), has_uplink=has_uplink)
                routes.use(links.in_use)


def _run(ports: list[_Port], network: HostNetwork, ip: str) -> None:
    links, routes = BondLinks(len(ports)), _Routes(network, ip)
    try:
        _watch(ports, links, routes)
    finally:  # from now on only the kernel can leave a link, by its carrier
        routes.use(links.with_carrier)
        routes.close()


def main() -> None:
    """Start the watcher. `HostNetwork.settings` has the command."""
    parser = argparse.ArgumentParser(description="Route a bond by the links that work.")
    parser.add_argument("lock", type=Path)
    parser.add_argument("--interface", action="append", required=True)
    parser.add_argument("--addresses", nargs="+", type=ip_address, required=True)
    parser.add_argument("--networks", nargs="*", type=ip_network, default=[])
    given = parser.parse_args()
    nics = tuple(Nic(name, tuple(given.addresses)) for name in given.interface)
    if not (ip := shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")):
        sys.exit("there is no ip: sudo apt install iproute2")
    try:
        ports = [_Port(name) for name in given.interface]
        go_into_background(given.lock)
    except OSError as error:
        sys.exit(f"cannot watch {' and '.join(given.interface)} with {given.lock}: {error}")
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("-1000")
    _run_ahead_of_jobs(2)
    supervise(partial(_run, ports, HostNetwork(nics, tuple(given.networks), is_bond=True), ip))


if __name__ == "__main__":
    main()
