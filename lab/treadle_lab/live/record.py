"""A lab's files under TREADLE_HOME."""

import fcntl
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter

from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_controller.state import State
from treadle_core.profiles import profile_named


@dataclass(frozen=True)
class LabConfig:
    """What to run."""

    spec: FabricSpec
    target: str
    program: Path | None = None
    plugins: tuple[Path, ...] = ()

    def state(self) -> State:
        """Return the fabric and its target."""
        return State(build_fabric(self.spec), profile_named(self.target))


@dataclass(frozen=True)
class LabRecord:
    """Where a running lab is."""

    pid: int
    """Of its PID 1, as seen from outside."""
    owner: int
    host_pids: dict[str, int]
    """As seen from inside."""


CONFIG, RECORD = TypeAdapter(LabConfig), TypeAdapter(LabRecord)


class LabFiles:
    """`run` lasts as long as the lab, and `logs` until the next one."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.run = home / "lab"
        self.logs = home / "logs"
        self.sockets = self.run / "switches"
        self.config = self.run / "config.json"
        self.record = self.run / "record.json"

    def try_lock(self) -> IO[str] | None:
        """Return the lock, unless a lab holds it. The kernel frees it however that lab ends."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.home / "lab.lock"
        if not path.exists():  # it may be root's, from a lab that needed sudo
            path.touch()
        file = path.open()
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def clear(self) -> None:
        """Remove what a lab that has ended left, unless another has started since."""
        if lock := self.try_lock():
            with lock:
                if self.run.exists():
                    shutil.rmtree(self.run, ignore_errors=True)
                    (self.home / "api.sock").unlink(missing_ok=True)
