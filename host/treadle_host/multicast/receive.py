"""`treadle receive`: joins the job of each push that it is invited to, and keeps what comes."""

import socket
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from treadle_core.client import Client
from treadle_core.errors import TreadleError
from treadle_host.departures import RankLostError
from treadle_host.job import Job, join
from treadle_host.multicast.control import (
    ANSWER_S,
    HEARTBEAT_S,
    JOIN_S,
    ControlConnection,
    Outcome,
    readable,
    wait_readable,
)
from treadle_host.multicast.errors import MulticastTimeoutError
from treadle_host.multicast.library import preload
from treadle_host.multicast.relay import Relay
from treadle_host.multicast.transport import MulticastSettings
from treadle_host.multicast.unpack import Unpacker, sweep

_SETTINGS = MulticastSettings(patience_s=ANSWER_S, inbox_bytes=16 << 20)
_POLL_S = 0.2


class Receiver:
    """Takes pushes into `folder`, several at a time, from any host that can reach `address`.

    A push that would change a file in it is refused, unless `replace` allows that.
    """

    def __init__(self, folder: Path, address: str, port: int, *, replace: bool = False) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TreadleError(f"cannot make the folder {folder}: {error.strerror}") from None
        preload()
        try:
            self._listener = socket.create_server((address, port))
        except OSError as error:
            raise TreadleError(f"cannot listen on {address}:{port}: {error.strerror}") from None
        sweep(folder)
        self.folder, self._replace = folder, replace
        self._stopping = threading.Event()

    def serve(self, on_outcome: Callable[[str, Outcome], object], *, once: bool = False) -> None:
        """Call `on_outcome` with each push's sender and outcome. Interrupted, it cleans up."""

        def serve_one(tcp: socket.socket, sender: str) -> None:
            with closing(ControlConnection(tcp)) as connection:
                if outcome := self._take_push(connection):
                    on_outcome(sender, outcome)
                    if once:
                        self._stopping.set()

        threads: list[threading.Thread] = []
        try:
            while not self._stopping.is_set():
                if readable([self._listener.fileno()], _POLL_S):
                    tcp, (sender, _) = self._listener.accept()
                    threads = [thread for thread in threads if thread.is_alive()]
                    threads.append(threading.Thread(target=serve_one, args=(tcp, sender)))
                    threads[-1].start()
        finally:
            self._stopping.set()
            self._listener.close()
            for thread in threads:
                thread.join()

    def _take_push(self, connection: ControlConnection) -> Outcome | None:
        """Return None if there was no push, or the sender has deferred it to another round."""
        try:
            with Client() as client:  # a rank that cannot join would hold up the whole job
                client.get("jobs")
        except TreadleError as error:
            connection.send(vars(outcome := Outcome(error=str(error))))
            return outcome
        connection.send({"ready": True})
        match connection.receive():
            case {"job": str(name), "rank": int(rank), "world_size": int(world_size)}:
                pass
            case _:
                return None
        with closing(_Copy(connection, self.folder, self._replace, name, rank, world_size)) as copy:
            while not copy.has_ended.wait(HEARTBEAT_S):
                if self._stopping.is_set() or wait_readable([connection], 0):
                    break
                connection.send({"taken": copy.taken})
        if copy.outcome and not copy.outcome.error:
            return copy.outcome
        if not wait_readable([connection], 0):
            return copy.outcome or Outcome(error="`treadle receive` was stopped")
        if connection.receive() == {"again": True}:
            return None
        return copy.outcome or Outcome(error="the sender went away before the end")


class _Copy:
    """Joins a job and writes its stream on a thread of its own, so a disk that hangs is noticed."""

    def __init__(
        self,
        connection: ControlConnection,
        folder: Path,
        replace: bool,
        name: str,
        rank: int,
        world_size: int,
    ) -> None:
        self.taken = 0
        self.outcome: Outcome | None = None
        self.has_ended = threading.Event()
        self._connection, self._folder, self._replace = connection, folder, replace
        self._job: Job | None = None
        self._is_dropped = False
        self._thread = threading.Thread(
            target=self._run, args=(name, rank, world_size), daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Drop what is unfinished. The job is left first, or the sender would wait for the disk."""
        self._is_dropped = True
        if self._job:
            self._thread.join(2 * _POLL_S)
            self._job.close()
            self._thread.join()

    def _run(self, name: str, rank: int, world_size: int) -> None:
        try:
            self._job = join(name, rank, world_size, run=name, timeout=JOIN_S, multicast=_SETTINGS)
            self.outcome = self._unpack(self._job)
        except RankLostError:
            pass  # the sender will say whether it means to try again
        except TreadleError as error:
            self.outcome = Outcome(error=str(error))
        if self.outcome:
            self._connection.send(vars(self.outcome))
            self.has_ended.set()
        elif self._job and self._is_dropped:
            self._job.close()

    def _unpack(self, job: Job) -> Outcome | None:
        relay = Relay(job, lambda: self._is_dropped)
        with Unpacker(self._folder, replace=self._replace) as unpacker:
            while not self._is_dropped:
                try:
                    source, message = job.receive(_POLL_S)
                except MulticastTimeoutError:
                    continue
                if source == relay.supplier:
                    relay.pass_on(message)
                    if unpacker.take(message):
                        relay.finish()
                        sha256 = unpacker.sha256 if unpacker.files == 1 else ""
                        return Outcome(unpacker.name, unpacker.files, unpacker.size, sha256)
                    self.taken += 1
        return None
