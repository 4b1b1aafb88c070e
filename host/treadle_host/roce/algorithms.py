"""Congestion-control algorithms: each is a C file and its parameters.

`c/roce/roce_algorithm.h` describes the hooks that the C file fills in.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from treadle_core.cbuild import build_library, declared
from treadle_core.documents import suggestion
from treadle_core.errors import TreadleError
from treadle_host.driver import C_FOLDER, COMMON_C

ROCE_C = C_FOLDER / "roce"
NIC_C = C_FOLDER / "nic"
"""What the RoCE NIC shares with the spraying one."""


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """An algorithm with a set of parameters, and what it needs of the receiver and the fabric."""

    name: str
    source: Path | None
    """`NAME.c`, which defines `roce_algorithm_NAME`. None means no congestion control."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """In the order in which the C file reads them."""
    ack_every: int = 1
    cnp_gap_ns: int = 50_000
    needs_int: bool = False
    """Whether the fabric must deliver each data packet's in-band telemetry (INT) to the NIC."""

    def tuned(self, changes: Mapping[str, float]) -> "Algorithm":
        """Return this algorithm with some of its parameters changed."""
        for name in changes:
            if name not in self.parameters:
                hint = suggestion(name, self.parameters)
                raise TreadleError(f"{self.name} has no parameter {name!r}{hint}")
        return replace(self, parameters={**self.parameters, **changes})

    @property
    def address(self) -> int:
        """The address of its compiled `struct roce_algorithm`, or 0 for no congestion control."""
        return _load(self.source)[0] if self.source else 0


@cache
def _load(source: Path) -> tuple[int, Any]:
    """Return the address, and the library that must stay open for it."""
    symbol = f"roce_algorithm_{source.stem}"
    if not (symbol.isascii() and symbol.isidentifier()):
        raise TreadleError(f"{source}: name an algorithm's file with letters, digits and _ only")
    if not source.is_file():
        raise TreadleError(f"cannot read the algorithm {source}: no such file")
    ffi = declared(f"extern char {symbol};")
    path = build_library(symbol, [source], include_dirs=[ROCE_C, NIC_C, COMMON_C], flags=["-lm"])
    try:
        library: Any = ffi.dlopen(str(path))
        return int(ffi.cast("uintptr_t", ffi.addressof(library, symbol))), library
    except OSError as error:
        raise TreadleError(f"{source} cannot be loaded: {error}") from None
    except ffi.error:
        raise TreadleError(f"{source} must define `const struct roce_algorithm {symbol}`") from None


NONE = Algorithm(name="none", source=None, ack_every=16)

DCQCN = Algorithm(
    name="dcqcn",
    source=ROCE_C / "algorithms/dcqcn.c",
    parameters={
        "gain": 1 / 256,
        "fast_recovery_steps": 5,
        "cut_interval_ns": 0,  # no limit is needed: the receiver already spaces its CNPs
        "alpha_interval_ns": 55_000,
        "increase_interval_ns": 55_000,
        "increase_bytes": 10_000_000,
        "increase_bps": 40e6,
        "hyper_increase_bps": 200e6,
        # If not 0, the two increases above are scaled by the line rate divided by this rate.
        "increase_per_rate_bps": 0,
        "min_rate_bps": 100e6,
        "every_cut_sets_target": 1,
        # If 1, a CNP waits for the next tick of each interval above, and none is ignored.
        "reacts_at_ticks": 0,
    },
    ack_every=16,
)

# The parameters that HPCC's authors simulate as a NIC vendor's: quick cuts and slow increases.
DCQCN_VENDOR = replace(DCQCN, name="dcqcn-vendor", cnp_gap_ns=1000).tuned(
    {
        "fast_recovery_steps": 1,
        "cut_interval_ns": 4000,
        "alpha_interval_ns": 1000,
        "increase_interval_ns": 300_000,
        "increase_bytes": 0,
        "increase_bps": 5e6,
        "hyper_increase_bps": 50e6,
        "increase_per_rate_bps": 25e9,
        "min_rate_bps": 1e9,
        "every_cut_sets_target": 0,
        "reacts_at_ticks": 1,
    }
)

HPCC = Algorithm(
    name="hpcc",
    source=ROCE_C / "algorithms/hpcc.c",
    parameters={
        "target_utilisation": 0.95,
        "max_stage": 5,
        "increase_bytes": 80,
        "min_rate_bps": 100e6,
    },
    needs_int=True,
)

SWIFT = Algorithm(
    name="swift",
    source=ROCE_C / "algorithms/swift.c",
    parameters={
        "base_target": 1.0,  # in base RTTs, as are the next two
        "target_per_switch": 0.1,
        "scaling_range": 5.0,
        "scaling_min_window": 0.1,  # in packets, as are the other windows
        "scaling_max_window": 100,
        "increase": 1.0,
        "beta": 0.8,
        "max_decrease": 0.5,
        "min_window": 0.01,
    },
)

ALGORITHMS: Mapping[str, Algorithm] = {
    each.name: each for each in (NONE, DCQCN, DCQCN_VENDOR, HPCC, SWIFT)
}
