"""What the switches watch and report, and where reports go. See `p4src/v1model/telemetry.p4`."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_network
from itertools import product
from typing import NamedTuple, get_args

from treadle_controller.entries import Masked, Match
from treadle_controller.fabric import End, Fabric, Switch
from treadle_controller.fabric.site_checks import is_prefix
from treadle_controller.fabric.telemetry import Instruction, WatchRule
from treadle_controller.fabric.tenants import tenancy_of, vrf_id
from treadle_controller.mechanisms.acl import Bridged, bridged, lists_by_port
from treadle_controller.mechanisms.congestion import MAX_DEPTH
from treadle_controller.state import (
    Item,
    Listener,
    Mechanism,
    Planned,
    State,
    Watch,
    ignores_jobs,
    switch_address,
)
from treadle_core.errors import TreadleError
from treadle_core.profiles import Feature, Profile
from treadle_core.wire import telemetry as wire
from treadle_core.wire.base import PROTOCOL_TCP, PROTOCOL_UDP
from treadle_core.wire.congestion import UDP_PORT_ROCE
from treadle_core.wire.spraying import UDP_PORT_SPRAY

MAX_LIMITS = 256

_KNOWN_INSTRUCTIONS = 0xFF80
_PROTOCOLS = {
    None: None,
    "tcp": PROTOCOL_TCP,
    "udp": PROTOCOL_UDP,
    "roce": PROTOCOL_UDP,
    "spray": PROTOCOL_UDP,
}
_UDP_PORTS: dict[str | None, int] = {"roce": UDP_PORT_ROCE, "spray": UDP_PORT_SPRAY}
_SPRAYED_FLOW_MASK = 0xFF00  # the rest of the source port is entropy, which varies within a flow
_LIMIT_BURST_PACKETS = 8
_STEP_PACKETS = 16  # by default a latency changes with this many packets' time on a host's link

# How many reports one flow, one queue or one kind of drop makes in a period, at most.
_CHANGES, _QUEUE_SAMPLES, _DROPS = 20, 100, 10


# Intent. Depths are in the profile's cells or packets, and times in its ticks.


@dataclass(frozen=True)
class Reporting:
    """Send reports from address `source` to `collector`, by `port` (the CPU port if None)."""

    node: int
    port: int | None
    mac: int
    source: int
    collector: int
    is_port_known: bool = False
    """Whether `SwitchPorts` has the port already, as a border's that also carries BGP."""


@dataclass(frozen=True)
class ReportFilters:
    """Report a flow's changes at least `least` apart, and a steady flow once in `most`."""

    least: int
    most: int
    step_log2: int
    """The change of a hop's latency that counts."""
    queue_depth: int
    queue_period: int
    drop_period: int
    """With this or `queue_period` at 0, there are no such reports."""


@dataclass(frozen=True)
class WatchedJob:
    """Report a job's multicast and aggregation or, for None, every job's."""

    job: int | None


class IntStack(NamedTuple):
    """What each hop adds to a watched packet. `skip` / 2^16 of the packets get no stack."""

    instructions: int
    domain_instructions: int
    domain_flags: int
    hop_words: int
    max_hops: int
    skip: int


class RateLimit(NamedTuple):
    """A token bucket, kept in one of `MAX_LIMITS` slots."""

    slot: int
    time_per_kib: int
    burst_time: int


@dataclass(frozen=True)
class FlowRule:
    """A rule of a leaf's watchlist. Of those that match, the highest priority applies."""

    match: tuple[tuple[str, Match], ...]
    priority: int
    action: IntStack | RateLimit
    version: int = 4
    """Of IP. Each has its own watchlist."""


class Telemetry(Mechanism):
    """Makes every leaf an INT source for the watched flows, and a sink."""

    name = "telemetry"

    @ignores_jobs
    def plan(self, state: State) -> Planned:
        return _plan(state.fabric, state.profile, state.watches, state.listener, bridged(state))


@lru_cache(maxsize=2)
def _plan(
    fabric: Fabric,
    profile: Profile,
    watches: tuple[Watch, ...],
    listener: Listener | None,
    running: Bridged,
) -> Planned:
    state = State(fabric, profile, watches=watches, listener=listener)
    rules = _rules(state)
    asks_for_load = any(rule.domain_instructions & wire.INT_DOMAIN_LOAD for rule in rules)
    if asks_for_load and Feature.LOAD not in profile.features:
        raise TreadleError(
            f"HPCC needs each link's load from INT, which {profile.name} does not give: "
            "choose a routing profile, or another algorithm"
        )
    watchlist = tuple(_watchlist(state, rules))
    jobs = [WatchedJob(job) for job in sorted({w.job for w in watches if w.job is not None})]
    if listener and fabric.spec.telemetry.jobs:
        jobs = [WatchedJob(None)]
    filtered = listener or jobs or any(rule.changes_only for rule in rules)
    shared: tuple[Item, ...] = (_filters(state), *jobs) if filtered else ()
    listed = lists_by_port(fabric, listener, running)
    return [
        (
            name,
            (_reporting(state, switch, listed), *shared, *(watchlist if switch.has_hosts else ())),
        )
        for name, switch in fabric.switches.items()
        # Any leaf may have to remove a packet's stack, so every switch must have INT.
        if (switch.has_hosts or filtered) and Feature.INT in profile.features
    ]


def _reporting(state: State, switch: Switch, with_acl: Container[End]) -> Reporting:
    listener = state.listener or Listener()
    if listener.port is not None and (cabled := switch.port_at.get(listener.port)):
        raise TreadleError(
            f"reports cannot leave by {switch.name}:{listener.port}, which leads to "
            f"{cabled.peer.node}: choose a port that no switch uses"
        )
    source, collector = int(switch_address(switch.id)), int(listener.address)
    is_known = End(switch.name, listener.port or 0) in with_acl
    return Reporting(switch.id, listener.port, listener.mac, source, collector, is_known)


def _filters(state: State) -> ReportFilters:
    fabric, profile, settings = state.fabric, state.profile, state.fabric.spec.telemetry
    period = state.telemetry_period_ns / profile.tick_ns
    host_bps = min(endpoint.link.rate_bps for endpoint in fabric.endpoints.values())
    packets_ns = _STEP_PACKETS * fabric.mtu * 8e9 / host_bps
    step_ns = settings.latency_step or max(packets_ns, profile.hop_latency_ns)
    return ReportFilters(
        least=math.ceil(period / _CHANGES),
        most=math.ceil(period),
        step_log2=min(max(round(math.log2(step_ns / profile.tick_ns)), 0), 31),
        queue_depth=min(profile.depth_of(settings.queue_depth, fabric.mtu), MAX_DEPTH),
        queue_period=math.ceil(period / _QUEUE_SAMPLES) if state.listener else 0,
        drop_period=math.ceil(period / _DROPS) if state.listener else 0,
    )


def _rules(state: State) -> list[Watch]:
    """Return the watchlist in order. Rate limits come after watches, or they would hide them."""
    settings = state.fabric.spec.telemetry
    given = [watch for watch in state.watches if watch.job is None]
    rules = sorted(given, key=lambda watch: watch.limit_bps is not None)
    for number, rule in enumerate(settings.watch):
        try:
            rules.append(_watch_for(rule))
            _flow_rules(state.fabric, rules[-1], 1, _stack(rules[-1]))
        except TreadleError as error:
            raise TreadleError(f"telemetry.watch[{number}]: {error}") from None
    if state.listener and (
        sample := state.listener.sample if settings.sample is None else settings.sample
    ):
        rules.append(Watch(sample=sample, changes_only=True))
    return rules


def _watch_for(rule: WatchRule) -> Watch:
    bits = {name: wire.INT_NODE >> place for place, name in enumerate(get_args(Instruction))}
    return Watch(
        source=rule.source,
        destination=rule.destination,
        dscp=rule.dscp,
        protocol=_PROTOCOLS[rule.protocol],
        source_port=rule.source_port,
        destination_port=_UDP_PORTS.get(rule.protocol, rule.destination_port),
        sample=rule.sample,
        instructions=sum(bits[name] for name in set(rule.instructions)),
        max_hops=rule.max_hops,
        changes_only=rule.changes_only,
    )


def _watchlist(state: State, rules: list[Watch]) -> Iterator[FlowRule]:
    slots = iter(range(MAX_LIMITS))
    for priority, watch in enumerate(reversed(rules), 1):
        if watch.limit_bps is None:
            yield from _flow_rules(state.fabric, watch, priority, _stack(watch))
            continue
        if (slot := next(slots, None)) is None or watch.limit_bps < 1:
            raise TreadleError(f"there can be {MAX_LIMITS} limits, each of 1 b/s or more")
        ticks_per_byte = 8e9 / watch.limit_bps / state.profile.tick_ns
        time_per_kib = min(math.ceil(1024 * ticks_per_byte), 2**32 - 1)
        burst_time = _LIMIT_BURST_PACKETS * state.fabric.mtu * time_per_kib // 1024
        limit = RateLimit(slot, time_per_kib, burst_time)
        yield from _flow_rules(state.fabric, watch, priority, limit)


def _stack(watch: Watch) -> IntStack:
    """Return what a watch asks of each hop, or raise an error that says what is wrong with it."""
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
    return IntStack(
        instructions=watch.instructions,
        domain_instructions=watch.domain_instructions,
        domain_flags=wire.INT_DOMAIN_FLAG_DELIVER if watch.deliver else flags,
        hop_words=hop_words,
        max_hops=watch.max_hops,
        skip=min(0xFFFF, round((1 - watch.sample) * 0x10000)),
    )


def _flow_rules(
    fabric: Fabric, watch: Watch, priority: int, action: IntStack | RateLimit
) -> list[FlowRule]:
    """Return a rule for each version of IP that both ends have."""
    match: dict[str, Match] = {}
    masks = {"dscp": 0x3F, "protocol": 0xFF, "source_port": 0xFFFF, "destination_port": 0xFFFF}
    if (watch.protocol, watch.destination_port) == (PROTOCOL_UDP, UDP_PORT_SPRAY):
        masks["source_port"] = _SPRAYED_FLOW_MASK
    for key, mask in masks.items():
        if (value := getattr(watch, key)) is not None:
            match[key] = Masked(value & ~0xFF if mask == _SPRAYED_FLOW_MASK else value, mask)
    sources, destinations = (_addresses(fabric, watch, key) for key in ("source", "destination"))
    return [
        FlowRule(tuple((vrf | source | destination | match).items()), priority, action, version)
        for (version, source), (other_version, destination) in product(sources, destinations)
        if version == other_version and (version == 4 or fabric.has_ipv6)
        for vrf in _vrfs(fabric, watch)
    ]


def _addresses(fabric: Fabric, watch: Watch, key: str) -> list[tuple[int, dict[str, Match]]]:
    """Return the matches on one end, each with its version of IP."""
    if not (end := getattr(watch, key)):
        return [(4, {}), (6, {})]
    nic = None if is_prefix(end) else fabric.endpoint(end)
    given = dict.fromkeys((*nic.addresses, nic.nic_ip) if nic else (end,))
    try:
        prefixes = [ip_network(each, strict=False) for each in given]
    except ValueError as error:
        raise TreadleError(f"{key} is no address or prefix: {error}") from None
    matches = ((each.version, Masked(int(each[0]), int(each.netmask))) for each in prefixes)
    return [(version, {key: match} if match.mask else {}) for version, match in matches]


def _vrfs(fabric: Fabric, watch: Watch) -> list[dict[str, Match]]:
    """Return matches on the VRFs in which the named ends' addresses mean those NICs."""
    source, destination = (
        fabric.endpoint(end) if end and not is_prefix(end) else None
        for end in (watch.source, watch.destination)
    )
    if not (fabric.has_vrfs and (source or destination) and tenancy_of(fabric).has_tenants):
        return [{}]
    senders = [source] if source else fabric.attached.values()
    able = (e for e in senders if not destination or tenancy_of(fabric).may_reach(e, destination))
    return [{"vrf": Masked(vrf, 2**32 - 1)} for vrf in sorted({vrf_id(fabric, e) for e in able})]
