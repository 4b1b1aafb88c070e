"""How well placed a leaf is to take the traffic of a route."""

from functools import lru_cache

from treadle_controller.fabric import Fabric, Link
from treadle_controller.fabric.tiers import hops_from
from treadle_controller.state import State


def is_last_resort(state: State, name: str) -> bool:
    """Tell whether a next hop's leaf is drained, or is cut off from most of the other leaves."""
    fabric, border = state.fabric, state.fabric.attached[name].switch
    reached = len(leaves_from(fabric, state.down, border))
    return border in state.drained or 2 * reached <= len(fabric.leaves)


@lru_cache(maxsize=64)
def leaves_from(fabric: Fabric, down: frozenset[Link], border: str) -> frozenset[str]:
    """Return the leaves that a leaf has a path to, itself included."""
    neighbours = {
        name: [port.peer.node for port in switch.fabric_ports if port.link not in down]
        for name, switch in fabric.switches.items()
    }
    return frozenset(n for n in hops_from([border], neighbours) if fabric.switches[n].has_hosts)
