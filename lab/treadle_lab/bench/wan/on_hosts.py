"""What the lab's two hosts run. Each way sends the data twice, and the second time counts.

Both ends return the times of the machine's one clock: the sender's start, and the receiver's end.
"""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import treadle_host
from treadle_core.errors import TreadleError

_BUFFER_BYTES = 128 << 20
_CONNECT_S = 30


def _data(size_bytes: int) -> NDArray[np.uint8]:
    return np.random.default_rng(1).integers(0, 256, size_bytes, np.uint8)


def _check(got: NDArray[np.uint8], expected: NDArray[np.uint8]) -> None:
    if not np.array_equal(got, expected):
        raise TreadleError("the bytes that came are not those that were sent")


def by_treadle(rank: int, size_bytes: int) -> float:
    """Send from rank 0 to rank 1."""
    data = _data(size_bytes)
    with treadle_host.join("bench-wan", rank, 2) as job:
        for _ in range(2):
            job.barrier()
            if rank == 0:
                time_s = time.monotonic()
                job.send(data, 1)
            else:
                got, time_s = job.recv(0).array, time.monotonic()
                _check(got, data)
    return time_s


def by_tcp(
    rank: int,
    size_bytes: int,
    address: str,
    port: int,
    congestion: str,
    streams: int,
    most_s: float,
) -> float | None:
    """Send to `address` over warm connections with large buffers. Return None after `most_s`."""
    settings = Path("/proc/sys/net/ipv4")
    for name in ("tcp_rmem", "tcp_wmem"):
        (settings / name).write_text(f"4096 {1 << 20} {_BUFFER_BYTES}")
    (settings / "tcp_slow_start_after_idle").write_text("0")
    parts = np.array_split(_data(size_bytes), streams)
    with ExitStack() as stack, ThreadPoolExecutor(streams) as pool, suppress(OSError):
        if rank:
            server = stack.enter_context(socket.create_server((address, port), backlog=streams))
        connections = [
            stack.enter_context(server.accept()[0] if rank else _connect(address, port, congestion))
            for _ in parts
        ]
        for _ in range(2):
            started_s = time.monotonic()
            deadlines_s = [started_s + most_s] * streams
            ends_s = list(pool.map(_take if rank else _give, connections, parts, deadlines_s))
        return max(ends_s) if rank else started_s
    return None


def _give(connection: socket.socket, part: NDArray[np.uint8], deadline_s: float) -> float:
    connection.settimeout(deadline_s - time.monotonic())
    connection.sendall(part.data)
    connection.recv(1)
    return time.monotonic()


def _take(connection: socket.socket, part: NDArray[np.uint8], deadline_s: float) -> float:
    got, count = np.empty_like(part), 0
    while count < got.size:
        connection.settimeout(max(deadline_s - time.monotonic(), 1e-6))
        if not (more := connection.recv_into(got[count:].data)):
            raise ConnectionError
        count += more
    ended_s = time.monotonic()
    connection.send(b"!")
    _check(got, part)
    return ended_s


def _connect(address: str, port: int, congestion: str) -> socket.socket:
    deadline_s = time.monotonic() + _CONNECT_S
    while True:
        connection = socket.socket()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion.encode())
        if not connection.connect_ex((address, port)):
            return connection
        connection.close()
        if time.monotonic() > deadline_s:
            raise TreadleError(f"nothing listens on {address}:{port}")
        time.sleep(0.02)
