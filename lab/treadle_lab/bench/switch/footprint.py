"""What a large lab costs: the time until it is up, and its memory and processor time when idle."""

import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from treadle_controller.fabric import build_fabric, leaf_spine
from treadle_lab.live.launch import start_lab
from treadle_lab.live.record import RECORD

SPINES, LEAVES, HOSTS_PER_LEAF = 8, 8, 8


@dataclass(frozen=True)
class Footprint:
    start_s: float
    memory_bytes: int
    idle_cores: float


def measure(idle_s: float) -> Footprint:
    fabric = build_fabric(leaf_spine(SPINES, LEAVES, HOSTS_PER_LEAF))
    with tempfile.TemporaryDirectory(prefix="treadle-") as folder:
        began_s = time.monotonic()
        with start_lab(fabric, folder=Path(folder)) as lab:
            start_s = time.monotonic() - began_s
            processes = _family(RECORD.validate_json(lab.files.record.read_bytes()).pid)
            time.sleep(idle_s / 5)  # the controller's first checks are part of starting
            before_s = sum(map(_processor_s, processes))
            time.sleep(idle_s)
            busy_s = sum(map(_processor_s, processes)) - before_s
            return Footprint(start_s, sum(map(_memory_bytes, processes)), busy_s / idle_s)


def _family(first: int) -> list[Path]:
    """Return the /proc folder of every process in the PID namespace of `first`."""
    namespace, found = Path(f"/proc/{first}/ns/pid").readlink(), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "ns/pid").readlink() == namespace:
                found.append(process)
    return found


def _processor_s(process: Path) -> float:
    fields = (process / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _memory_bytes(process: Path) -> int:
    """Return a process's share of what it maps, which includes a switch's packet rings."""
    lines = (process / "smaps_rollup").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
