"""`treadle push`: one copy of a file or folder, to many hosts.

The sender invites each receiver over TCP to a job of their own, and multicasts the stream. Each
receiver answers on its connection with the outcome, and a closed connection ends that copy.
"""

import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from treadle_core.errors import TreadleError
from treadle_host.job import Job, join
from treadle_host.multicast import files
from treadle_host.multicast.errors import DeliveryError
from treadle_host.multicast.lines import (
    CONNECT_S,
    JOIN_S,
    keep_watch,
    read_line,
    readable,
    write_line,
)
from treadle_host.multicast.lines import Outcome as Outcome
from treadle_host.multicast.receive import Receiver as Receiver
from treadle_host.multicast.transport import Delivery

_AHEAD_BYTES = 4 << 20
_AHEAD_MESSAGES = 1024


@dataclass(frozen=True)
class Pushed:
    """How a push ended."""

    outcomes: Mapping[str, Outcome]
    """By host."""
    seconds: float


def push(
    items: Iterable[files.Item],
    addresses: Mapping[str, str],
    port: int,
    on_progress: Callable[[int], object] = lambda _: None,
) -> Pushed:
    """Send what `files.survey` found to the hosts in `addresses`, which has each one's IP address.

    One host's failure does not stop the others. `on_progress` gets each number of bytes confirmed.
    """
    started_s = time.monotonic()
    outcomes: dict[str, Outcome] = {}
    with ExitStack() as cleanup:
        lines = {}
        with ThreadPoolExecutor(32) as pool:
            calls = pool.map(lambda address: _call(address, port), addresses.values())
            for host, line in zip(addresses, calls, strict=True):
                if isinstance(line, Outcome):
                    outcomes[host] = line
                else:
                    lines[host] = cleanup.enter_context(line)
        if lines:
            name, world_size = f"push-{secrets.token_hex(6)}", len(lines) + 1
            for rank, line in enumerate(lines.values(), 1):
                write_line(line, {"job": name, "rank": rank, "world_size": world_size})
            sending = _Sending(lines, outcomes, on_progress)
            with sending.join(name) as job:
                sending.run(job, files.pack(items))
    return Pushed({host: outcomes[host] for host in addresses}, time.monotonic() - started_s)


class _Sending:
    """The receivers that are still taking the stream, and the messages that they have yet to."""

    def __init__(
        self,
        lines: Mapping[str, socket.socket],
        outcomes: dict[str, Outcome],
        on_progress: Callable[[int], object],
    ) -> None:
        self._active = dict(enumerate(lines.items(), 1))
        self._outcomes, self._on_progress = outcomes, on_progress
        self._ahead: deque[tuple[Delivery, int]] = deque()

    def join(self, name: str) -> Job:
        try:
            return join(name, 0, len(self._active) + 1, timeout=JOIN_S)
        except TreadleError as error:
            self._read_outcomes(0)
            causes = [f"{host}: {each.error}" for host, each in self._outcomes.items()]
            raise TreadleError("; ".join([str(error), *causes])) from None

    def run(self, job: Job, messages: Iterable[bytes]) -> None:
        ahead_bytes = 0
        for message in messages:
            if not self._active:
                break
            content = len(message) - 1 if message.startswith(files.BYTES) else 0
            self._ahead.append((job.multicast(message, self._active), content))
            ahead_bytes += content
            while self._ahead and (
                ahead_bytes > _AHEAD_BYTES
                or len(self._ahead) > _AHEAD_MESSAGES
                or self._ahead[0][0].done()
            ):
                ahead_bytes -= self._confirm_oldest()
        while self._ahead:
            self._confirm_oldest()
        while self._active:
            self._read_outcomes(None)

    def _confirm_oldest(self) -> int:
        delivery, content = self._ahead.popleft()
        try:
            delivery.wait()
        except DeliveryError as error:
            for rank in error.failures.keys() & self._active.keys():
                host, line = self._active.pop(rank)
                line.settimeout(1)  # one that gave up has said why
                self._outcomes[host] = _read_outcome(line, "it stopped answering")
                with suppress(OSError):
                    line.shutdown(socket.SHUT_RDWR)
        self._read_outcomes(0)
        if self._active or any(each.error is None for each in self._outcomes.values()):
            self._on_progress(content)
        return content

    def _read_outcomes(self, timeout_s: float | None) -> None:
        ranks = {line.fileno(): rank for rank, (_, line) in self._active.items()}
        for descriptor in readable(ranks, timeout_s):
            host, line = self._active.pop(ranks[descriptor])
            self._outcomes[host] = _read_outcome(line, "its `treadle receive` ended")


def _call(address: str, port: int) -> socket.socket | Outcome:
    try:
        return keep_watch(socket.create_connection((address, port), CONNECT_S))
    except ConnectionRefusedError:
        return Outcome(
            error=f"nothing listens on {address}:{port}: run `treadle receive DIR` there"
        )
    except OSError as error:
        return Outcome(error=f"cannot reach {address}:{port}: {error.strerror or error}")


def _read_outcome(line: socket.socket, otherwise: str) -> Outcome:
    match read_line(line):
        case {"error": str(error)}:
            return Outcome(error=error)
        case {"name": str(name), "files": int(count), "size": int(size), "sha256": str(sha256)}:
            return Outcome(name, count, size, sha256)
    return Outcome(error=otherwise)
