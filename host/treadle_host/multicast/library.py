"""Builds and opens the engine's C, and mirrors its plain types."""

from enum import IntFlag
from functools import cache, lru_cache
from typing import Any, NamedTuple

from treadle_core.cbuild import build_library, open_library
from treadle_host.driver import C_FOLDER, COMMON_C, driver_library

_SOURCES = C_FOLDER / "multicast"


class Form(IntFlag):
    """Ways to write a member set. With none of them, each member gets a copy of its own."""

    LIST = 1
    BLOCK = 2
    BITSTRING = 4


class MulticastCounters(NamedTuple):
    """One rank's totals. `struct multicast_stats` explains them."""

    packets: int
    copies: int
    header_bytes: int
    transport_bytes: int
    resent: int
    probes: int
    pings: int
    reports: int
    marked_reports: int
    path_changes: int
    window: int
    received_packets: int
    duplicates: int
    refused: int
    strays: int
    delivered_messages: int
    delivered_bytes: int
    held_bytes: int


@cache
def library() -> tuple[Any, Any]:
    """Return cffi's `(ffi, lib)` for `multicast.h`."""
    sources = [*sorted(_SOURCES.glob("*.c")), COMMON_C / "share.c"]
    built = build_library("multicast", sources, include_dirs=[COMMON_C], flags=["-lm"])
    return open_library(built, _SOURCES / "multicast.h")


def preload() -> None:
    """Load now what a live job needs, so that no other rank waits for that once it has formed."""
    library()
    driver_library()


@lru_cache(maxsize=8)
def c_array(item_type: str, values: tuple[int, ...]) -> Any:
    """Return a read-only C array. The thousands of ranks of a simulated job share one."""
    return library()[0].new(f"{item_type}[]", values)
