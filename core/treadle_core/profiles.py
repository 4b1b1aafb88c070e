"""Target profiles: all that differs between the switches that run Treadle's P4."""

from dataclasses import dataclass, replace

from treadle_core.documents import suggestion
from treadle_core.errors import TreadleError
from treadle_core.wire.base import Queue


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A target's units, special ports and limits."""

    name: str

    tick_ns: int
    """The unit of timestamps."""
    cell_bytes: int | None
    """The unit of queue depth. None means packets."""
    has_events: bool
    """Whether the platform sends P4 ticks, port changes and queue drops."""
    has_pfc: bool = False
    """Whether a port that stands idle with a packet waiting is paused, and not merely late."""

    hop_latency_ns: int
    """A generous bound on the time through one switch with empty queues."""
    probe_period_ns: int
    silence_hold_ns: int
    """How long a link stays silent before the controller, too, routes around it."""

    cpu_port: int = 510
    event_port: int = 509
    pacer_port: int = 508

    buffer_bytes: int = 1_600_000
    """What a congested port's queues can draw on. ICI's depths are kept within it."""
    queue_weights: tuple[int, ...] = (1, 4, 4, 16)
    """Each queue's share of a busy port, by `wire.base.Queue`. None can starve."""
    ordered_queues: tuple[int, ...] = (Queue.DATA, Queue.CONGESTING)
    """The second never overtakes the first, so that isolating a flow keeps its order."""

    max_groups: int = 32_767
    max_group_nodes: int = 65_536
    """A node is one distinct replica id in a group."""

    aggregation_slots: int = 2048
    """On each switch, for all its jobs."""
    aggregation_lanes: int = 256
    """The 32-bit elements in a packet: one of `wire.aggregation.PACKET_LANES`."""
    aggregation_children: int = 255
    """How many children one slot can wait for."""

    def depth_of(self, size_bytes: int, packet_bytes: int) -> int:
        """Return the queue depth, in this target's unit, of `size_bytes` of such packets."""
        return -(-size_bytes // (self.cell_bytes or packet_bytes))


EMBEDDED = Profile(
    name="embedded",
    tick_ns=1,
    cell_bytes=80,
    has_events=True,
    hop_latency_ns=250_000,
    probe_period_ns=14_000_000,
    silence_hold_ns=500_000_000,
)

# The embedded switch again, with no operating system to make a probe late.
VIRTUAL = replace(
    EMBEDDED,
    name="virtual",
    has_pfc=True,
    buffer_bytes=32_000_000,
    hop_latency_ns=500,
    probe_period_ns=100_000,
    silence_hold_ns=0,
)

BMV2 = Profile(
    name="bmv2",
    tick_ns=1000,
    cell_bytes=None,
    has_events=False,
    hop_latency_ns=2_000_000,
    probe_period_ns=200_000_000,
    silence_hold_ns=2_000_000_000,
    ordered_queues=(),
    max_groups=4096,
    max_group_nodes=4096,
)

PROFILES = {profile.name: profile for profile in (EMBEDDED, VIRTUAL, BMV2)}


def profile_named(name: str) -> Profile:
    """Return a profile by its name."""
    if name not in PROFILES:
        raise TreadleError(f"no target is named {name!r}{suggestion(name, PROFILES)}")
    return PROFILES[name]
