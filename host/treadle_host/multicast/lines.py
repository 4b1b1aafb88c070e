"""The TCP connection beside a push: an invitation goes one way, and the outcome the other."""

import json
import select
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

CONNECT_S = 5.0
JOIN_S = 30.0

_MAX_LINE_BYTES = 1 << 16


@dataclass(frozen=True)
class Outcome:
    """How a copy ended at one receiver."""

    name: str = ""
    files: int = 0
    size: int = 0
    sha256: str = ""
    """Of the file, if there was just one."""
    error: str | None = None


def keep_watch(line: socket.socket) -> socket.socket:
    """Make a connection end within half a minute of its peer's death."""
    line.settimeout(CONNECT_S)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
        line.setsockopt(socket.IPPROTO_TCP, option, 5)
    return line


def readable(descriptors: Iterable[int], timeout_s: float | None) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [ready for ready, _ in poll.poll(None if timeout_s is None else timeout_s * 1000)]


def write_line(line: socket.socket, value: object) -> None:
    with suppress(OSError):  # the next read finds the connection closed
        line.sendall(json.dumps(value).encode() + b"\n")


def read_line(line: socket.socket) -> Any:
    with suppress(OSError, ValueError, RecursionError), line.makefile("rb") as stream:
        return json.loads(stream.readline(_MAX_LINE_BYTES))
    return None
