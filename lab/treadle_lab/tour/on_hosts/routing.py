"""Ping, and a TCP transfer."""

import hashlib
import random
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

_TCP_PORT = 5201
_PATIENCE_S = 30


def ping_all(addresses: list[str]) -> list[float | None]:
    """Return each address's round trip in milliseconds, or None where there was no answer."""

    def ping(address: str) -> float | None:
        command = ["ping", "-n", "-c", "1", "-W", "5", address]
        shown = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        found = re.search(r"time=([\d.]+)", shown)
        return float(found[1]) if found else None

    return [ping(address) for address in addresses]


def transfer(to: str | None, streams: int, size_bytes: int) -> dict[str, object]:
    """Send `size_bytes` on each of several connections or, with no `to`, receive them."""
    if to:
        with ThreadPoolExecutor(streams) as pool:
            return {"digests": sorted(pool.map(lambda n: _send(to, n, size_bytes), range(streams)))}
    with socket.create_server(("", _TCP_PORT)) as server, ThreadPoolExecutor(streams) as pool:
        server.settimeout(_PATIENCE_S)
        digests = [pool.submit(_receive, server.accept()[0])]
        started_s = time.monotonic()
        digests += [pool.submit(_receive, server.accept()[0]) for _ in range(streams - 1)]
        found = sorted(digest.result() for digest in digests)
        return {"digests": found, "seconds": time.monotonic() - started_s}


def _send(to: str, seed: int, size_bytes: int) -> str:
    data = random.Random(seed).randbytes(size_bytes)
    deadline_s = time.monotonic() + _PATIENCE_S
    while True:
        try:
            connection = socket.create_connection((to, _TCP_PORT), _PATIENCE_S)
            break
        except ConnectionRefusedError:  # the receiver is still starting
            if time.monotonic() > deadline_s:
                raise
            time.sleep(0.02)
    with connection:
        connection.sendall(data)
    return hashlib.sha256(data).hexdigest()


def _receive(connection: socket.socket) -> str:
    connection.settimeout(_PATIENCE_S)
    digest = hashlib.sha256()
    with connection:
        while data := connection.recv(1 << 16):
            digest.update(data)
    return digest.hexdigest()
