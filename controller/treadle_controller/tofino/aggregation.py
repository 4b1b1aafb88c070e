"""Trees by parity and by port. See `p4src/tna/aggregation.p4`."""

from collections.abc import Iterator

from treadle_controller.entries import Entry, Match, MulticastGroup, entry
from treadle_controller.fabric.inventory import MAX_PORT
from treadle_controller.mechanisms.aggregation import GROUPS
from treadle_controller.tofino.context import Context, Row
from treadle_core.profiles import Feature


def aggregation(context: Context) -> Iterator[Entry]:
    """Admit each job's hosts to direct frames, and give it its trees if the profile has them."""
    adds = Feature.AGGREGATION in context.profile.features
    for item in context.planned if adds else ():
        if isinstance(item, MulticastGroup) and item.id in GROUPS:
            yield context.on_device_ports(item)
    hosts = {port.number for port in context.switch.ports if port.endpoint}
    for tree in context.rows["aggregation_trees"]:
        children = [n for n in range(MAX_PORT + 1) if tree.params["children"] >> n & 1]
        for number in (child for child in children if child in hosts):
            key = {"job": tree.keys["job"], "port": number}
            yield entry("aggregation_hosts", key, "aggregation_admit")
        if adds and tree.params["slots"]:
            yield from _tree(context, tree, children)


def _tree(context: Context, tree: Row, children: list[int]) -> Iterator[Entry]:
    epoch, parent = tree.params["epoch"], tree.params["parent"]

    def key(number: int) -> dict[str, Match]:
        return {**tree.keys, "epoch": epoch, "port": context.device(number)}

    everyone = (1 << len(children)) - 1
    for place, number in enumerate(children):
        bits = {"child": 1 << place, "siblings": everyone ^ 1 << place}
        yield entry(
            "aggregation_ports", key(number), "aggregation_from_child", number=number, **bits
        )
    if parent:
        yield entry("aggregation_ports", key(parent), "aggregation_from_parent")
    for parity in (0, 1):
        yield entry(
            "aggregation_trees",
            {**tree.keys, "parity": parity},
            "aggregate",
            epoch=epoch,
            first_copy=tree.params["first_slot"] + parity * context.profile.aggregation_slots,
            slots=tree.params["slots"],
            parent=parent,
            group=tree.params["group"],
        )
