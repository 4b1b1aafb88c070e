"""The watchlist within Tofino's stack, and the way of reports. See `p4src/tna/telemetry.p4`."""

from collections.abc import Iterator

from treadle_controller.entries import CloneSession, Entry, Replica, default
from treadle_controller.fabric.inventory import MAX_PORT
from treadle_controller.tofino.context import Context, minus, ticks
from treadle_controller.tofino.ports import device_port
from treadle_core.profiles import Feature
from treadle_core.wire import telemetry as wire

PORT_COLLECTOR = 511

_UNSEEN = wire.INT_LEVEL2_PORTS | wire.INT_UTILISATION | wire.INT_BUFFER
_REPORT_BYTES = 256
"""Room for the clone's own header, the longest stack, and the transport header after it."""


def telemetry(context: Context) -> Iterator[Entry]:
    """Return nothing unless every switch has INT, since any leaf may have to remove it."""
    if Feature.INT not in context.state.profile.features:
        return
    for item in context.planned:
        if isinstance(item, CloneSession) and item.id == wire.SESSION_REPORTS:
            port = item.replica.port
            device = context.device(port) if port <= MAX_PORT else context.ports.cpu_port
            yield device_port(PORT_COLLECTOR, device)
            yield from (row.entry for row in context.rows["reporting"])
            yield CloneSession(item.id, Replica(context.home), _REPORT_BYTES)
    for row in context.rows["flow_filter"]:
        period = min(ticks(row.params["most"]), 1 << 30)
        yield default("flow_filter", "filter_flows", minus_period=minus(period))
    for row in (row for row in context.rows["watchlist"] if row.entry.action == "watch"):
        instructions = row.params["instructions"] & ~_UNSEEN or wire.INT_NODE
        words = wire.hop_layout(instructions, row.params["domain_instructions"]).size // 4
        hops = min(row.params["max_hops"], context.profile.int_stack_words // words)
        params = {**row.params, "instructions": instructions, "hop_words": words, "max_hops": hops}
        yield row.entry._replace(params=tuple(sorted(params.items())))
