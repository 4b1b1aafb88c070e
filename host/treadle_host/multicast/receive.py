"""`treadle receive`: joins the job of each push that it is invited to, and keeps what comes."""

import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from treadle_core.errors import TreadleError
from treadle_host.job import Job, join
from treadle_host.multicast import files
from treadle_host.multicast.errors import MulticastTimeoutError
from treadle_host.multicast.lines import (
    JOIN_S,
    Outcome,
    keep_watch,
    read_line,
    readable,
    write_line,
)
from treadle_host.multicast.transport import MulticastSettings

_SETTINGS = MulticastSettings(inbox_bytes=16 << 20)
_GLANCE_S = 0.2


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
                if readable([self._listener.fileno()], _GLANCE_S):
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
        keep_watch(line)
        match read_line(line):
            case {"job": str(name), "rank": int(rank), "world_size": int(world_size)}:
                pass
            case _:
                return None
        with ExitStack() as cleanup:
            try:
                job = join(name, rank, world_size, timeout=JOIN_S, multicast=_SETTINGS)
                outcome = self._unpack(cleanup.enter_context(job), line)
            except TreadleError as error:
                outcome = Outcome(error=str(error))
            write_line(line, vars(outcome))
        return outcome

    def _unpack(self, job: Job, line: socket.socket) -> Outcome:
        with files.Unpacker(self.folder) as unpacker:
            while not self._stopping.is_set():
                try:
                    source, message = job.receive(_GLANCE_S)
                except MulticastTimeoutError:
                    if readable([line.fileno()], 0):
                        raise TreadleError("the sender went away before the end") from None
                    continue
                if source == 0 and unpacker.take(message):
                    sha256 = unpacker.sha256 if unpacker.files == 1 else ""
                    return Outcome(unpacker.name, unpacker.files, unpacker.size, sha256)
        raise TreadleError("`treadle receive` was stopped")
