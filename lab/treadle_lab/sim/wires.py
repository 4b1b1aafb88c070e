"""Wires, each one direction of a link: their faults, counters and taps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from treadle_controller.fabric import End, Link
from treadle_core.documents import Section
from treadle_core.units import Share
from treadle_lab.sim.library import library
from treadle_lab.sim.settings import Time


class Faults(Section):
    """What goes wrong on one direction of a link. Each share is a chance for every frame."""

    loss: Share = 0
    burst: Annotated[float, Field(ge=1, le=10**6)] = 1
    """Above 1, the losses come in bursts of so many frames on average."""
    duplication: Share = 0
    reordering: Share = 0
    reorder_delay: Time = 10_000
    """The longest that a reordered frame is held back."""
    silent: bool = False
    """Lose every frame, but keep the carrier."""


class WireCounters(NamedTuple):
    """What one port has sent. The fields are those of `struct sim_counters`."""

    packets: int
    """Like `bytes` and `lost`, without probes and PFC frames."""
    bytes: int
    lost: int
    probes: int
    queue_drops: int
    marks: int
    false_marks: int
    pauses: int
    paused_ns: int
    queued_bytes: int
    peak_bytes: int


class Frame(NamedTuple):
    """A frame on a link."""

    time_ns: int
    """When its first bit left."""
    data: bytes
    length: int
    """More than `len(data)` when its payload is only a length."""


Tap = Callable[[Frame], bool | None]
"""Sees a frame, and returns False to lose it. It must not run or change the network."""


@dataclass(eq=False)
class Wire:
    """One direction of a link."""

    link: Link
    source: End
    target: End
    link_class: str
    """Such as `host-leaf` or `spine-leaf`."""
    index: int
    _sim: Any = field(repr=False)
    own_loss: float = 0
    """The loss that the fabric gives its link. A fault can only raise it."""
    taps: list[Tap] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"

    @property
    def counters(self) -> WireCounters:
        """The counters of the port that sends on it."""
        ffi, lib = library()
        out = ffi.new("struct sim_counters *")
        lib.sim_read_counters(self._sim, self.index, 1, out)
        return WireCounters(*(getattr(out, name) for name in WireCounters._fields))

    def set_faults(self, faults: Faults) -> None:
        """Replace this direction's faults. `Faults()` clears them."""
        ffi, lib = library()
        loss = max(faults.loss, self.own_loss)
        values = loss, faults.duplication, faults.reordering, faults.reorder_delay
        given = ffi.new("struct sim_faults *", (*values, faults.silent, faults.burst))
        lib.sim_set_faults(self._sim, self.index, given)

    def tap(self, tap: Tap) -> None:
        """Show `tap` every frame from now on, before any fault touches it."""
        self.taps.append(tap)
        library()[1].sim_set_tap(self._sim, self.index, True)

    def capture(self) -> list[Frame]:
        """Return a list that collects every frame from now on."""
        frames: list[Frame] = []
        self.tap(frames.append)
        return frames
