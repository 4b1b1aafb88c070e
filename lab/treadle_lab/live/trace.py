"""Traces between two hosts of a lab, with traffic made for the purpose."""

import sys
from typing import Any

from treadle_lab.live.lab import Lab

_DISCARD_PORT = 9


def trace(lab: Lab, source: str, destination: str, packets: int = 1, burst: int = 1) -> Any:
    """Return the API's paths for `packets` of a UDP flow that sends `burst` datagrams at a time."""
    sender, receiver = lab.fabric.endpoint(source), lab.fabric.endpoint(destination)
    size_bytes = lab.fabric.mtu - 28
    arguments = map(str, (sender.ip, receiver.ip, _DISCARD_PORT, size_bytes, burst))
    command = [sys.executable, "-m", "treadle_lab.live.datagrams", *arguments]
    with lab.spawn(sender.host, command) as process:
        try:
            return lab.client.request(
                "POST", "traces", source=sender.name, destination=receiver.name, packets=packets
            )
        finally:
            process.kill()
