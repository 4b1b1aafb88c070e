"""A job's aggregation trees, read back from its grant."""

from collections import defaultdict
from collections.abc import Mapping

from treadle_controller.fabric import End
from treadle_controller.mechanisms.aggregation import Aggregation, Lease
from treadle_controller.ui.scene import Topology, Tree
from treadle_core.jobs import Grant


def trees_of(topology: Topology, grants: Mapping[str, Grant]) -> list[Tree]:
    """Return a tree for each stripe, or none if the job adds on its hosts."""
    roots: dict[int, str] = {}
    wires: dict[int, list[int]] = defaultdict(list)
    for switch, held in grants.get(Aggregation.name, {}).get("switches", {}).items():
        lease = Lease(**held)
        children = {group: ports for group, *ports in lease.groups}
        for stripe, parent, group in lease.stripes:
            downwards = (topology.wire_from.get(End(switch, port)) for port in children[group])
            wires[stripe] += [wire ^ 1 for wire in downwards if wire is not None]
            if not parent:
                roots[stripe] = switch
    return [Tree(roots[stripe], wires[stripe]) for stripe in sorted(roots)]
