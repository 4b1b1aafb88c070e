"""A leaf's answers to the probes of its bonded hosts. See `p4src/tna/bonds.p4`."""

from collections.abc import Iterator

from treadle_controller.entries import Entry, entry
from treadle_controller.mechanisms.bonds import BondPorts

_REGISTER_BITS = 32


def bond_ports(leaf: BondPorts) -> Iterator[Entry]:
    """Give each uplink a bit. A leaf with more than fit is judged by those that do."""
    masks = {number: 1 << bit for bit, number in enumerate(leaf.uplinks[:_REGISTER_BITS])}
    for number, mask in masks.items():
        yield entry("uplink_bits", {"port": number}, "name_uplink", mask=mask)
    in_use = sum(mask for number, mask in masks.items() if number not in leaf.unused_uplinks)
    for number in leaf.ports:
        yield entry("bond_ports", {"port": number}, "answer_bond", mask=in_use)
