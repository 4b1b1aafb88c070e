"""The INT watchlist, and where reports go. See `p4src/v1model/telemetry.p4`."""

from ipaddress import IPv4Address, IPv4Network

from treadle_controller.entries import (
    CloneSession,
    Masked,
    Match,
    Replica,
    TableEntry,
    default,
    entry,
)
from treadle_controller.state import Mechanism, Planned, State, Watch
from treadle_core.errors import TreadleError
from treadle_core.wire import telemetry as wire
from treadle_core.wire.base import FABRIC_MAC

# Reports leave by the CPU port, so these only label them. The block is for benchmarks (RFC 2544).
_COLLECTOR = int(IPv4Address("198.18.0.0"))
_KNOWN_INSTRUCTIONS = 0xFF80


class Telemetry(Mechanism):
    """Makes every leaf an INT source for the watched flows, and a sink."""

    name = "telemetry"

    def plan(self, state: State) -> Planned:
        session = CloneSession(
            wire.SESSION_REPORTS, Replica(state.profile.cpu_port, wire.REPLICA_REPORT)
        )
        lowest_first = enumerate(reversed(state.watches), 1)
        watchlist = [watchlist_entry(watch, priority) for priority, watch in lowest_first]
        for leaf in state.fabric.leaves:
            addresses = {"mac": FABRIC_MAC, "source": _COLLECTOR + leaf.id, "collector": _COLLECTOR}
            yield leaf.name, (session, default("reporting", "send_report", **addresses), *watchlist)


def watchlist_entry(watch: Watch, priority: int) -> TableEntry:
    """Return the table entry for a rule, or raise an error that says what is wrong with it."""
    hop_words = wire.hop_layout(watch.instructions, watch.domain_instructions).size // 4
    if watch.instructions & ~_KNOWN_INSTRUCTIONS or not hop_words:
        raise TreadleError(
            f"INT instructions are bits of {_KNOWN_INSTRUCTIONS:#x}; set at least one"
        )
    if not 1 <= watch.max_hops * hop_words <= wire.INT_MAX_STACK_WORDS:
        most = wire.INT_MAX_STACK_WORDS // hop_words
        raise TreadleError(f"with these instructions, max_hops must be from 1 to {most}")
    if not 0 < watch.sample <= 1:
        raise TreadleError(f"sample must be above 0 and at most 1, not {watch.sample}")

    match: dict[str, Match] = {}
    for key in ("source", "destination"):
        try:
            prefix = IPv4Network(getattr(watch, key) or "0.0.0.0/0", strict=False)
        except ValueError as error:
            raise TreadleError(f"{key} is no address or prefix: {error}") from None
        if prefix.prefixlen:
            match[key] = Masked(int(prefix.network_address), int(prefix.netmask))
    masks = {"dscp": 0x3F, "protocol": 0xFF, "source_port": 0xFFFF, "destination_port": 0xFFFF}
    for key, mask in masks.items():
        if (value := getattr(watch, key)) is not None:
            match[key] = Masked(value, mask)
    return entry(
        "watchlist",
        match,
        "watch",
        priority,
        instructions=watch.instructions,
        domain_instructions=watch.domain_instructions,
        domain_flags=wire.INT_DOMAIN_FLAG_DELIVER if watch.deliver else 0,
        hop_words=hop_words,
        max_hops=watch.max_hops,
        skip=min(0xFFFF, round((1 - watch.sample) * 0x10000)),
    )
