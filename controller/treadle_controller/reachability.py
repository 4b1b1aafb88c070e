"""Which hosts a state cuts off."""

from collections.abc import Iterator

from treadle_controller.fabric.tiers import hops_from
from treadle_controller.state import State


def connected_endpoints(state: State) -> set[str]:
    """Return the endpoints in the largest part of the fabric that still hangs together."""
    return max(_parts(state), key=len, default=set())


def _parts(state: State) -> Iterator[set[str]]:
    switches = {n: each for n, each in state.fabric.switches.items() if n not in state.drained}
    usable = {name: list(filter(state.usable, each.ports)) for name, each in switches.items()}
    neighbours = {n: [p.peer.node for p in ports if not p.endpoint] for n, ports in usable.items()}
    seen: set[str] = set()
    for name in (name for name in switches if name not in seen):
        part = hops_from([name], neighbours)
        seen |= part.keys()
        yield {port.endpoint.name for each in part for port in usable[each] if port.endpoint}


def cut_off(old: State, new: State) -> list[str]:
    """Return the endpoints that are connected in `old`, and in `new` are not or are gone."""
    connected = connected_endpoints(old)
    lost = min((connected - part for part in _parts(new)), key=len, default=connected)
    return [name for name in old.fabric.endpoints if name in lost]
