"""Users' mechanisms, which plug in the same way as Treadle's own."""

from collections.abc import Iterable
from pathlib import Path

from treadle_controller.mechanisms import MECHANISMS
from treadle_controller.state import Mechanism
from treadle_core.errors import TreadleError
from treadle_core.plugins import load_plugin


def mechanisms_with(plugins: Iterable[Path]) -> tuple[Mechanism, ...]:
    """Return Treadle's mechanisms and each plug-in's `MECHANISMS`. A name in use is replaced."""
    found = {mechanism.name: mechanism for mechanism in MECHANISMS}
    for path in plugins:
        for mechanism in getattr(load_plugin(path), "MECHANISMS", ()):
            if not isinstance(mechanism, Mechanism) or not hasattr(mechanism, "name"):
                raise TreadleError(f"{path}: MECHANISMS must hold Mechanism objects with a name")
            found[mechanism.name] = mechanism
    return tuple(found.values())
