"""A UDP flow that fills its link."""

import socket
import time
from pathlib import Path

_DISCARD_PORT = 9
_LONGEST_S = 60


def flood(to: str, size_bytes: int, while_exists: str) -> None:
    """Make a file, and send datagrams as fast as the NIC takes them until it is removed."""
    ends_s, flag = time.monotonic() + _LONGEST_S, Path(while_exists)
    flag.touch()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        while flag.exists() and time.monotonic() < ends_s:
            sender.sendto(bytes(size_bytes), (to, _DISCARD_PORT))
