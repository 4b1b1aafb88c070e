"""`treadle push` and `treadle receive`: one copy of a file or folder, to many hosts.

The sender invites each receiver over TCP to a job of their own, and multicasts the stream. Each
receiver answers on its connection with the outcome, and a closed connection ends that copy.
"""

import json
import secrets
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treadle_core.errors import TreadleError
from treadle_host.job import Job, join
from treadle_host.multicast import files
from treadle_host.multicast.errors import DeliveryError, MulticastTimeoutError
from treadle_host.multicast.transport import Delivery, MulticastSettings

_AHEAD_BYTES = 4 << 20
_AHEAD_MESSAGES = 1024
_SETTINGS = MulticastSettings(inbox_bytes=16 << 20)
_CONNECT_S = 5.0
_JOIN_S = 30.0
_GLANCE_S = 0.2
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
                _write_line(line, {"job": name, "rank": rank, "world_size": world_size})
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
            return join(name, 0, len(self._active) + 1, timeout=_JOIN_S)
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
        for descriptor in _readable(ranks, timeout_s):
            host, line = self._active.pop(ranks[descriptor])
            self._outcomes[host] = _read_outcome(line, "its `treadle receive` ended")


class Receiver:
    """Takes pushes into `folder`, several at a time, from any host that can reach `address`."""

    def __init__(self, folder: Path, address: str, port: int) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TreadleError(f"cannot make the folder {folder}: {error.strerror}") from None
        try:
            self._listener = socket.create_server((address, port))
        except OSError as error:
            raise TreadleError(f"cannot listen on {address}:{port}: {error.strerror}") from None
        files.sweep(folder)
        self.folder = folder
        self._stopping = threading.Event()

    def serve(self, on_outcome: Callable[[str, Outcome], object], *, once: bool = False) -> None:
        """Call `on_outcome` with each push's sender and outcome. Interrupted, it cleans up."""

        def serve_one(line: socket.socket, sender: str) -> None:
            with line:
                if outcome := self._take_push(line):
                    on_outcome(sender, outcome)
                    if once:
                        self._stopping.set()

        threads: list[threading.Thread] = []
        try:
            while not self._stopping.is_set():
                if _readable([self._listener.fileno()], _GLANCE_S):
                    line, (sender, _) = self._listener.accept()
                    threads = [thread for thread in threads if thread.is_alive()]
                    threads.append(threading.Thread(target=serve_one, args=(line, sender)))
                    threads[-1].start()
        finally:
            self._stopping.set()
            self._listener.close()
            for thread in threads:
                thread.join()

    def _take_push(self, line: socket.socket) -> Outcome | None:
        _watch(line)
        match _read_line(line):
            case {"job": str(name), "rank": int(rank), "world_size": int(world_size)}:
                pass
            case _:
                return None
        with ExitStack() as cleanup:
            try:
                job = join(name, rank, world_size, timeout=_JOIN_S, multicast=_SETTINGS)
                outcome = self._unpack(cleanup.enter_context(job), line)
            except TreadleError as error:
                outcome = Outcome(error=str(error))
            _write_line(line, vars(outcome))
        return outcome

    def _unpack(self, job: Job, line: socket.socket) -> Outcome:
        with files.Unpacker(self.folder) as unpacker:
            while not self._stopping.is_set():
                try:
                    source, message = job.receive(_GLANCE_S)
                except MulticastTimeoutError:
                    if _readable([line.fileno()], 0):
                        raise TreadleError("the sender went away before the end") from None
                    continue
                if source == 0 and unpacker.take(message):
                    sha256 = unpacker.sha256 if unpacker.files == 1 else ""
                    return Outcome(unpacker.name, unpacker.files, unpacker.size, sha256)
        raise TreadleError("`treadle receive` was stopped")


def _call(address: str, port: int) -> socket.socket | Outcome:
    try:
        return _watch(socket.create_connection((address, port), _CONNECT_S))
    except ConnectionRefusedError:
        return Outcome(
            error=f"nothing listens on {address}:{port}: run `treadle receive DIR` there"
        )
    except OSError as error:
        return Outcome(error=f"cannot reach {address}:{port}: {error.strerror or error}")


def _watch(line: socket.socket) -> socket.socket:
    """Make a connection end within half a minute of its peer's death."""
    line.settimeout(_CONNECT_S)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
        line.setsockopt(socket.IPPROTO_TCP, option, 5)
    return line


def _readable(descriptors: Iterable[int], timeout_s: float | None) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [ready for ready, _ in poll.poll(None if timeout_s is None else timeout_s * 1000)]


def _write_line(line: socket.socket, value: object) -> None:
    with suppress(OSError):  # the next read finds the connection closed
        line.sendall(json.dumps(value).encode() + b"\n")


def _read_line(line: socket.socket) -> Any:
    with suppress(OSError, ValueError, RecursionError), line.makefile("rb") as stream:
        return json.loads(stream.readline(_MAX_LINE_BYTES))
    return None


def _read_outcome(line: socket.socket, otherwise: str) -> Outcome:
    match _read_line(line):
        case {"error": str(error)}:
            return Outcome(error=error)
        case {"name": str(name), "files": int(count), "size": int(size), "sha256": str(sha256)}:
            return Outcome(name, count, size, sha256)
    return Outcome(error=otherwise)
