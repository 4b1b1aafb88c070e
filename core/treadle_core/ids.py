"""Endpoint ids. They are hierarchical, so a switch's tables grow with its ports alone."""

from dataclasses import dataclass
from typing import NamedTuple

MAX_MULTICAST_ID = 0xFFFF


class Position(NamedTuple):
    """Where an endpoint is. Each number counts from 0 within the one before it."""

    pod: int
    leaf: int
    slot: int


@dataclass(frozen=True)
class IdLayout:
    """`id - 1` is the bits `pod | leaf | slot`. As in BIER, id 0 is nobody."""

    leaf_bits: int
    slot_bits: int

    def id_at(self, position: Position) -> int:
        """Return the id of the endpoint at `position`."""
        pod, leaf, slot = position
        return ((pod << self.leaf_bits | leaf) << self.slot_bits | slot) + 1

    def position_of(self, endpoint_id: int) -> Position:
        """Return the position that an id stands for."""
        rest, slot = divmod(endpoint_id - 1, 1 << self.slot_bits)
        return Position(*divmod(rest, 1 << self.leaf_bits), slot)
