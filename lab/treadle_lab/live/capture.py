"""Writes an interface's frames as pcap. tcpdump cannot: it insists on changing user, and a lab's
user namespace has only one."""

import struct
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from treadle_host.interfaces import packet_socket

_ETH_P_ALL = 0x0003
_MAX_FRAME_BYTES = 1 << 16
_FILE_HEADER = struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, _MAX_FRAME_BYTES, 1)


def capture(interface: str, file: BinaryIO, frames: int) -> None:
    """Capture `frames` frames, or with 0, all until interrupted."""
    with packet_socket(interface, _ETH_P_ALL) as packets:
        file.write(_FILE_HEADER)
        for _ in range(frames) if frames else count():
            file.flush()
            frame = packets.recv(_MAX_FRAME_BYTES)
            seconds, nanoseconds = divmod(time.time_ns(), 10**9)
            file.write(struct.pack("<IIII", seconds, nanoseconds, len(frame), len(frame)) + frame)


if __name__ == "__main__":
    name, path, limit = sys.argv[1:]
    try:
        output = sys.stdout.buffer if path == "-" else Path(path).open("wb")  # noqa: SIM115
        with suppress(KeyboardInterrupt, BrokenPipeError), output:
            capture(name, output, int(limit))
    except OSError as error:
        sys.exit(f"treadle: cannot capture into {path}: {error.strerror}")
