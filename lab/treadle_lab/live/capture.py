"""Writes an interface's frames as pcap. tcpdump cannot: it insists on changing user, and a lab's
user namespace has only one."""

import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from treadle_host.interfaces import packet_socket
from treadle_lab import pcap

_ETH_P_ALL = 0x0003


def capture(interface: str, file: BinaryIO, frames: int) -> None:
    """Capture `frames` frames, or with 0, all until interrupted."""
    with packet_socket(interface, _ETH_P_ALL) as packets:
        file.write(pcap.FILE_HEADER)
        for _ in range(frames) if frames else count():
            file.flush()
            frame = packets.recv(pcap.MAX_FRAME_BYTES)
            file.write(pcap.record(time.time_ns(), frame))


if __name__ == "__main__":
    name, path, limit = sys.argv[1:]
    try:
        output = sys.stdout.buffer if path == "-" else Path(path).open("wb")  # noqa: SIM115
        with suppress(KeyboardInterrupt, BrokenPipeError), output:
            capture(name, output, int(limit))
    except OSError as error:
        sys.exit(f"treadle: cannot capture into {path}: {error.strerror}")
