"""`treadle shell`: the real p4runtime-shell, which needs an old protobuf and so its own Python."""

import fcntl
import hashlib
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from treadle_cli.output import errors
from treadle_core.documents import suggestion
from treadle_core.errors import TreadleError

REQUIREMENTS = ("p4runtime-shell==0.0.6",)

# Each role has a primary of its own, so the shell can write without deposing the controller.
_ROLE = "shell"


def shell(
    switch: Annotated[str, typer.Argument(help="A switch's name, or else its gRPC address.")],
    more: Annotated[
        list[str] | None, typer.Argument(help="After --, options for p4runtime-shell.")
    ] = None,
) -> None:
    """Open p4runtime-shell on a switch. The first use installs it.

    The controller undoes whatever differs from its plan when it next checks the switch.

    Example: treadle shell leaf1
    """
    target = ["--grpc-addr", switch] if ":" in switch else _find(switch)
    election = ["--role-name", _ROLE, "--election-id", f"0,{time.time_ns()}"]
    python = str(shell_python())
    os.execv(python, [python, "-I", "-m", "p4runtime_sh", *target, *election, *(more or [])])


def shell_python() -> Path:
    """Return the Python of the shell's environment, which is made once and kept in the cache."""
    from treadle_core.cbuild import cache_dir

    digest = hashlib.sha256(repr((REQUIREMENTS, sys.version, sys.base_prefix)).encode())
    home = cache_dir() / f"shell-{digest.hexdigest()[:12]}"
    python, finished = home / "bin/python", home / "finished"
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            errors.print(f"Installing p4runtime-shell in {home}")
            _run(sys.executable, "-m", "venv", "--clear", home)
            _run(python, "-m", "pip", "install", "--quiet", *REQUIREMENTS)
            finished.touch()
    return python


def _find(name: str) -> list[str]:
    from treadle_core.client import Client

    with Client() as client:
        switches = {each["name"]: each for each in client.get("status")["switches"]}
    if name not in switches:
        raise TreadleError(f"no switch is named {name!r}{suggestion(name, switches)}")
    return [
        "--grpc-addr",
        switches[name]["address"],
        "--device-id",
        str(switches[name]["device_id"]),
    ]


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = (done.stderr or done.stdout).strip()[-1000:]
        raise TreadleError(f"installing p4runtime-shell failed: {reason}")
