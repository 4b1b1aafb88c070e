"""Builds and opens the simulator's C."""

from functools import cache
from pathlib import Path
from typing import Any

import treadle_host
from treadle_core.cbuild import build_library, open_library
from treadle_switch import INCLUDE_DIR, runtime_library

_SOURCES = Path(__file__).parent / "c"
_ENGINE_HEADERS = Path(treadle_host.__file__).parent / "c"


@cache
def library() -> tuple[Any, Any]:
    """Return cffi's `(ffi, lib)` for `c/sim.h`."""
    built = build_library(
        "sim",
        sorted(_SOURCES.glob("*.c")),
        include_dirs=[INCLUDE_DIR, _ENGINE_HEADERS],
        flags=["-flto", "-fno-plt", str(runtime_library())],
    )
    return open_library(built, _SOURCES / "sim.h")
