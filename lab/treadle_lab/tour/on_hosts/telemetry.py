"""A UDP flow that fills its link."""

import socket
import time

_DISCARD_PORT = 9


def flood(to: str, size_bytes: int, seconds: float) -> None:
    """Send datagrams as fast as the NIC takes them."""
    ends_s = time.monotonic() + seconds
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        while time.monotonic() < ends_s:
            sender.sendto(bytes(size_bytes), (to, _DISCARD_PORT))
