"""The ports that trim, and the mirror session that does it. See `p4src/tna/trimming.p4`."""

from collections.abc import Iterator

from treadle_controller.entries import CloneSession, Entry, Masked, Replica
from treadle_controller.mechanisms.spraying import Trimming
from treadle_controller.tofino.chip import Chip
from treadle_controller.tofino.ternary import row
from treadle_core.wire.spraying import SESSION_TRIMMING, TRIMMED_FRAME_BYTES

_CLONE_BYTES = TRIMMED_FRAME_BYTES + 4
"""With the clone's own header of one byte. Tofino 2 cuts only at a multiple of four."""


def trimming(wanted: Trimming, chip: Chip) -> Iterator[Entry]:
    """Send the start of each such packet round a recirculation port, to be routed again."""
    yield CloneSession(SESSION_TRIMMING, Replica(chip.home), _CLONE_BYTES)
    for port, dscp in wanted.ports:
        yield row("trimming", {"port": Masked(port, 0xFFFF)}, "trim", dscp=dscp)
