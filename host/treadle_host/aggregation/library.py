"""Builds and opens the engine's C."""

from functools import cache
from typing import Any

from treadle_core.cbuild import build_library, open_library
from treadle_host.driver import C_FOLDER

# Fused multiply-adds would make a result depend on the processor. The rest let loops vectorise.
_FLAGS = ("-O3", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")


@cache
def library() -> tuple[Any, Any]:
    """Return cffi's `(ffi, lib)` for `aggregation.h`."""
    sources = sorted(C_FOLDER.glob("aggregation*.c"))
    built = build_library("aggregation", sources, flags=[*_FLAGS, "-lm"])
    return open_library(built, C_FOLDER / "aggregation.h")
