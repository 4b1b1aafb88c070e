"""A real etcd of one member on loopback, for trying replicated controllers."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from treadle_core.errors import TreadleError

_START_S = 60


def free_port() -> int:
    """Return a TCP port on loopback that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def local_etcd() -> Iterator[str]:
    """Run etcd with a scratch folder, and yield the URL for `--store`."""
    if not shutil.which("etcd"):
        raise TreadleError("there is no etcd: sudo apt install etcd-server")
    clients, peers = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with tempfile.TemporaryDirectory(prefix="treadle-") as folder:
        command = [
            *("etcd", "--data-dir", folder, "--initial-cluster", f"default=http://{peers}"),
            *(f"--{key}-client-urls=http://{clients}" for key in ("listen", "advertise")),
            *(f"--{key}-peer-urls=http://{peers}" for key in ("listen", "initial-advertise")),
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                _wait_for(f"http://{clients}/health")
                yield f"etcd://{clients}/treadle"
            finally:
                process.kill()


def _wait_for(url: str) -> None:
    deadline_s = time.monotonic() + _START_S
    with httpx.Client(trust_env=False, verify=False) as http:
        while time.monotonic() < deadline_s:
            with suppress(httpx.TransportError):
                if http.get(url).is_success:
                    return
            time.sleep(0.05)
    raise TreadleError(f"etcd did not start within {_START_S} s")
