"""What the switches watch and report, and where reports go. See `p4src/v1model/telemetry.p4`."""

import math
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import IPv4Network
from typing import get_args

from treadle_controller.entries import (
    CloneSession,
    Entry,
    Masked,
    Match,
    Replica,
    TableEntry,
    default,
    entry,
)
from treadle_controller.fabric import Fabric, Switch
from treadle_controller.fabric.telemetry import Instruction, WatchRule
from treadle_controller.state import REPORT_NETWORK, Listener, Mechanism, Planned, State, Watch
from treadle_core.errors import TreadleError
from treadle_core.profiles import Profile
from treadle_core.wire import telemetry as wire
from treadle_core.wire.base import PROTOCOL_TCP, PROTOCOL_UDP, Role
from treadle_core.wire.congestion import UDP_PORT_ROCE

MAX_LIMITS = 256

_KNOWN_INSTRUCTIONS = 0xFF80
_PROTOCOLS = {None: None, "tcp": PROTOCOL_TCP, "udp": PROTOCOL_UDP, "roce": PROTOCOL_UDP}
_MAX_DEPTH = 2**19 - 1
_LIMIT_BURST_PACKETS = 8
_STEP_PACKETS = 16  # by default a latency changes with this many packets' time on a host's link

# How many reports one flow, one queue or one kind of drop makes in a period, at most.
_CHANGES, _QUEUE_SAMPLES, _DROPS = 20, 100, 10


class Telemetry(Mechanism):
    """Makes every leaf an INT source for the watched flows, and a sink."""

    name = "telemetry"

    def plan(self, state: State) -> Planned:
        return _plan(state.fabric, state.profile, state.watches, state.listener)


@lru_cache(maxsize=2)
def _plan(
    fabric: Fabric, profile: Profile, watches: tuple[Watch, ...], listener: Listener | None
) -> Planned:
    state = State(fabric, profile, watches=watches, listener=listener)
    rules = _rules(state)
    watchlist = tuple(_watchlist(state, rules))
    jobs = [entry("watched_jobs", {"job": job}, "watch_job") for job in _watched_jobs(state)]
    if listener and fabric.spec.telemetry.jobs:
        jobs = [default("watched_jobs", "watch_job")]
    filtered = listener or jobs or any(rule.changes_only for rule in rules)
    shared = (*(_filters(state) if filtered else ()), *jobs)
    return [
        (name, (*_reporting(state, switch), *shared, *(watchlist if switch.tier == 1 else ())))
        for name, switch in fabric.switches.items()
        if switch.tier == 1 or filtered
    ]


def _watched_jobs(state: State) -> list[int]:
    return sorted({watch.job for watch in state.watches if watch.job is not None})


def _reporting(state: State, switch: Switch) -> Iterator[Entry]:
    listener = state.listener or Listener()
    if listener.port is not None:
        if cabled := switch.port_at.get(listener.port):
            raise TreadleError(
                f"reports cannot leave by {switch.name}:{listener.port}, which leads to "
                f"{cabled.peer.node}: choose a port that no switch uses"
            )
        settings = {"role": Role.NONE, "rate_mbps": 0, "mtu": 0, "node": switch.id}
        yield entry("egress_ports", {"port": listener.port}, "transmit", **settings)
    port = listener.port or state.profile.cpu_port
    yield CloneSession(wire.SESSION_REPORTS, Replica(port, wire.REPLICA_REPORT))
    source, collector = int(REPORT_NETWORK) + switch.id, int(listener.address)
    yield default("reporting", "send_report", mac=listener.mac, source=source, collector=collector)


def _filters(state: State) -> Iterator[Entry]:
    fabric, profile, settings = state.fabric, state.profile, state.fabric.spec.telemetry
    period = state.telemetry_period_ns / profile.tick_ns
    gaps = {"least": math.ceil(period / _CHANGES), "most": math.ceil(period)}
    host_bps = min(endpoint.link.rate_bps for endpoint in fabric.endpoints.values())
    packets_ns = _STEP_PACKETS * fabric.mtu * 8e9 / host_bps
    step_ns = settings.latency_step or max(packets_ns, profile.hop_latency_ns)
    yield default("flow_filter", "filter_flows", **gaps)
    yield default(
        "hop_filter",
        "filter_hops",
        **gaps,
        step_log2=min(max(round(math.log2(step_ns / profile.tick_ns)), 0), 31),
        queue_depth=min(profile.depth_of(settings.queue_depth, fabric.mtu), _MAX_DEPTH),
        queue_period=math.ceil(period / _QUEUE_SAMPLES) if state.listener else 0,
    )
    if state.listener:
        yield default("drop_filter", "report_drops", period=math.ceil(period / _DROPS))


def _rules(state: State) -> list[Watch]:
    """Return the watchlist in order. Limits come after a trace, which would otherwise be blind."""
    settings = state.fabric.spec.telemetry
    given = [watch for watch in state.watches if watch.job is None]
    rules = sorted(given, key=lambda watch: watch.limit_bps is not None)
    for number, rule in enumerate(settings.watch):
        try:
            rules.append(_watch_for(state.fabric, rule))
            watchlist_entry(rules[-1], 1)
        except TreadleError as error:
            raise TreadleError(f"telemetry.watch[{number}]: {error}") from None
    if state.listener and (
        sample := state.listener.sample if settings.sample is None else settings.sample
    ):
        rules.append(Watch(sample=sample, changes_only=True))
    return rules


def _watch_for(fabric: Fabric, rule: WatchRule) -> Watch:
    source, destination = (
        str(fabric.endpoint(end).ip) if end and end[0].isalpha() else end
        for end in (rule.source, rule.destination)
    )
    bits = {name: wire.INT_NODE >> place for place, name in enumerate(get_args(Instruction))}
    return Watch(
        source=source,
        destination=destination,
        dscp=rule.dscp,
        protocol=_PROTOCOLS[rule.protocol],
        source_port=rule.source_port,
        destination_port=UDP_PORT_ROCE if rule.protocol == "roce" else rule.destination_port,
        sample=rule.sample,
        instructions=sum(bits[name] for name in set(rule.instructions)),
        max_hops=rule.max_hops,
        changes_only=rule.changes_only,
    )


def _watchlist(state: State, rules: list[Watch]) -> Iterator[Entry]:
    slots = iter(range(MAX_LIMITS))
    for priority, watch in enumerate(reversed(rules), 1):
        if watch.limit_bps is None:
            yield watchlist_entry(watch, priority)
            continue
        if (slot := next(slots, None)) is None or watch.limit_bps < 1:
            raise TreadleError(f"there can be {MAX_LIMITS} limits, each of 1 b/s or more")
        ticks_per_byte = 8e9 / watch.limit_bps / state.profile.tick_ns
        time_per_kib = min(math.ceil(1024 * ticks_per_byte), 2**32 - 1)
        burst_time = _LIMIT_BURST_PACKETS * state.fabric.mtu * time_per_kib // 1024
        times = {"time_per_kib": time_per_kib, "burst_time": burst_time}
        yield entry("watchlist", _match(watch), "limit", priority, slot=slot, **times)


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
    flags = wire.INT_DOMAIN_FLAG_CHANGES if watch.changes_only else 0
    return entry(
        "watchlist",
        _match(watch),
        "watch",
        priority,
        instructions=watch.instructions,
        domain_instructions=watch.domain_instructions,
        domain_flags=wire.INT_DOMAIN_FLAG_DELIVER if watch.deliver else flags,
        hop_words=hop_words,
        max_hops=watch.max_hops,
        skip=min(0xFFFF, round((1 - watch.sample) * 0x10000)),
    )


def _match(watch: Watch) -> dict[str, Match]:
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
    return match
