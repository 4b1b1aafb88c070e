"""A job's aggregation trees, read back from its grant."""

from collections import defaultdict
from collections.abc import Mapping

from treadle_controller.fabric import End
from treadle_controller.mechanisms.aggregation import stripes_of
from treadle_controller.mechanisms.aggregation.leases import leases_in
from treadle_controller.ui.scene import Topology, Tree
from treadle_core.jobs import Grant


def trees_of(topology: Topology, grants: Mapping[str, Grant]) -> list[Tree]:
    """Return a tree for each stripe, or none if the job adds on its hosts."""
    roots: dict[int, str] = {}
    wires: dict[int, list[int]] = defaultdict(list)
    for switch, lease in leases_in(grants).items():
        for stripe in (each for each in stripes_of(lease) if not each.is_sparse):
            downwards = (topology.wire_from.get(End(switch, port)) for port in stripe.children)
            wires[stripe.number] += [wire ^ 1 for wire in downwards if wire is not None]
            if not stripe.parent:
                roots[stripe.number] = switch
    return [Tree(roots[stripe], wires[stripe]) for stripe in sorted(roots)]
