"""Frames for platform.p4, and what it writes in them."""

from tests.switch.support import program
from treadle_core.wire.layout import Layout

PLATFORM = program("platform")
EVENT_PORT, WATCHER_PORT = 509, 7

OPS = (
    *("send", "random", "index", "resubmit", "recirculate", "multiply", "clone", "assert"),
    *("spin_in_action", "multicast", "spin_in_parser", "grow", "log"),
)
REQUEST = Layout(
    "request_t",
    ethernet=112,
    op=8,
    padding=4,
    priority=3,
    port=9,
    operand=32,
    enq_qdepth=32,
    deq_qdepth=32,
    deq_timedelta=32,
    egress_time=48,
    length=32,
)


def frame(op="send", port=1, size=100, **fields):
    return REQUEST.pack(op=OPS.index(op), port=port, **fields).ljust(size, b"\0")


def column(sent, field):
    """Return one field of each frame that did not come from an event."""
    return [REQUEST.unpack(data)[field] for port, data in sent if port != WATCHER_PORT]
