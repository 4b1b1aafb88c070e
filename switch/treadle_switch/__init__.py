"""A general v1model switch: it translates p4c's BMv2 JSON for any program to C, and runs it.

`Switch` runs in memory, `LiveSwitch` on real interfaces, and `treadle-switch` from a shell.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from treadle_switch.errors import ProgramError, ReadError, RequestError, WriteError
from treadle_switch.native import INCLUDE_DIR, runtime_library
from treadle_switch.options import Event, Options
from treadle_switch.switch import Switch

if TYPE_CHECKING:
    from treadle_switch.live_switch import LiveSwitch
    from treadle_switch.server import Tls

_SERVING = {"LiveSwitch": "treadle_switch.live_switch", "Tls": "treadle_switch.server"}

__all__ = [
    "INCLUDE_DIR",
    "Event",
    "LiveSwitch",
    "Options",
    "ProgramError",
    "ReadError",
    "RequestError",
    "Switch",
    "Tls",
    "WriteError",
    "runtime_library",
]


def __getattr__(name: str) -> Any:
    """Import the servers only for a program that uses them: a simulation does not."""
    if name not in _SERVING:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_SERVING[name]), name)
