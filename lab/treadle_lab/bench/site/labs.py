"""The lab that the site's benchmarks run in."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_core.client import UnreachableError
from treadle_core.errors import TreadleError
from treadle_lab.live.lab import Lab
from treadle_lab.live.launch import start_lab

_PATIENCE_S = 120


@contextmanager
def site_lab(
    links: list[list[str]], *, standby: bool = False, switch: str = "embedded", **sections: Any
) -> Iterator[Lab]:
    """Run three leaves under two spines, with the host `far` on leaf3, and these parts too."""
    leaves, spines = ["leaf1", "leaf2", "leaf3"], ["spine1", "spine2"]
    spec = {
        "switches": leaves + spines,
        "links": [*links, ["far", "leaf3"], *([a, b] for a in leaves for b in spines)],
        **sections,
        "hosts": sections["hosts"] | {"far": {"ipv6": "fd00::3"}},
    }
    fabric = build_fabric(FabricSpec.model_validate(spec))
    with (
        tempfile.TemporaryDirectory(prefix="treadle-") as folder,
        start_lab(fabric, switch, folder=Path(folder), standby=standby) as lab,
    ):
        yield lab


def wait_until(condition: Callable[[], object], what: str) -> None:
    """Wait for something that the controller reports. It may be away meanwhile."""
    deadline_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline_s:
        with suppress(UnreachableError):
            if condition():
                return
        time.sleep(0.05)
    raise TreadleError(f"waited {_PATIENCE_S} s in vain for {what}")


def wait_until_whole(lab: Lab) -> None:
    """Wait until every switch holds its plan, every link is in use, and repairs are prepared."""

    def is_whole() -> bool:
        status = lab.client.get("status")
        return bool(status["ready"] and status["prepared"] and not status["links_down"])

    wait_until(is_whole, "the fabric to be whole")
