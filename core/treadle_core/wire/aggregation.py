"""The aggregation header."""

from enum import IntEnum

from treadle_core.wire.layout import Layout

ETHERTYPE_AGGREGATION = 0x88B5

LANES_PER_SIZE = 32
"""The unit of the header's `size`."""
PACKET_LANES = (32, 64, 128, 192, 256)
"""The numbers of lanes that a packet may carry."""


class AggregationKind(IntEnum):
    """What an aggregation packet is."""

    CONTRIBUTION = 1
    QUERY = 2
    RESULT = 3
    ANSWER = 4
    RESEND = 5
    ROLL_CALL = 6
    PRESENT = 7


class AggregationOperation(IntEnum):
    """How lanes are combined."""

    SUM = 0
    MAX = 1


AGGREGATION = Layout(
    "aggregation_h",
    kind=8,
    direct=1,
    operation=7,
    job=16,
    epoch=32,
    round=32,
    slot=16,
    stripe=8,
    size=8,
    path=32,
)
