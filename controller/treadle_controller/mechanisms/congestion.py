"""Isolation, marking and flowlets. See `p4src/v1model/congestion.p4`."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from treadle_controller.entries import CloneSession, Entry, Match, Range, Replica, default, entry
from treadle_controller.fabric import Fabric, Port, Switch
from treadle_controller.fabric.congestion import MAX_HOLD_NS, CongestionSettings, Red
from treadle_controller.state import Mechanism, Planned, State, Watch
from treadle_core.profiles import Profile
from treadle_core.wire import telemetry
from treadle_core.wire.base import PROTOCOL_UDP, Queue
from treadle_core.wire.congestion import (
    DSCP_DATA,
    PORT_NOTICES,
    SESSION_NOTICES,
    UDP_PORT_ROCE,
    Trend,
)

HPCC_WATCH = Watch(
    dscp=DSCP_DATA,
    protocol=PROTOCOL_UDP,
    destination_port=UDP_PORT_ROCE,
    instructions=telemetry.INT_NODE | telemetry.INT_QUEUE | telemetry.INT_EGRESS_TIME,
    domain_instructions=telemetry.INT_DOMAIN_LOAD,
    deliver=True,
)
"""The watchlist rule for a NIC whose algorithm needs INT."""

_MAX_DEPTH = 2**19 - 1
_TYPICAL_PACKET_BYTES = 1100
_FULL_DEPTH_BPS, _FULL_DEPTH_BUFFER_BYTES = 100 * 10**9, 32_000_000

# A default time is what the slowest host takes to send this much. 50 kB is 4 us at 100 Gb/s.
_NOTICE_PERIOD_BYTES = 50_000
_WINDOW_BYTES = 100_000
_HOLD_BYTES = 1_250_000
_HALF_LIFE_BYTES = 1_600_000


class Congestion(Mechanism):
    """Turns the fabric's `congestion:` settings into each target's units."""

    name = "congestion"

    def plan(self, state: State) -> Planned:
        return _plan(state.fabric, state.profile)


@lru_cache(maxsize=2)
def _plan(fabric: Fabric, profile: Profile) -> Planned:
    host_bps = min(endpoint.link.rate_bps for endpoint in fabric.endpoints.values())
    planner = _Planner(fabric, profile, host_bps)
    shared: dict[Hashable, tuple[Entry, ...]] = {}  # most switches have the same ports
    planned = []
    for name, switch in fabric.switches.items():
        ports = tuple((p.number, p.link.rate_bps, p.endpoint is None) for p in switch.ports)
        if ports not in shared:
            shared[ports] = tuple(planner.entries(switch))
        planned.append((name, shared[ports]))
    return planned


def _curves(settings: CongestionSettings) -> dict[tuple[Queue, Trend], Red]:
    """Return what each mode marks. Detoured packets cannot be isolated, so they keep plain ECN."""
    detour = {(Queue.DETOUR, Trend.NONE): settings.ecn}
    both = Queue.CONGESTING, Queue.DATA
    return {
        "ecn": {**detour, (Queue.DATA, Trend.NONE): settings.ecn},
        "uncoordinated": detour | dict.fromkeys(product(both, Trend), settings.ecn),
        "ici": {
            **detour,
            (Queue.DATA, Trend.GROWING): settings.roots.crowded,
            (Queue.CONGESTING, Trend.SURGING): settings.roots.surging,
            (Queue.CONGESTING, Trend.GROWING): settings.roots.growing,
            (Queue.CONGESTING, Trend.STANDING): settings.roots.standing,
            (Queue.CONGESTING, Trend.DRAINING): settings.roots.draining,
        },
    }.get(settings.mode, {})


@dataclass(frozen=True)
class _Planner:
    fabric: Fabric
    profile: Profile
    host_bps: int

    def entries(self, switch: Switch) -> Iterator[Entry]:
        settings = self.fabric.spec.congestion
        if settings.flowlet_gap:
            yield default("flowlets", "split_at_gaps", gap=self._ticks(settings.flowlet_gap))
        if settings.mode in ("isolation", "uncoordinated", "ici"):
            yield from self._isolation(switch)
        for port in switch.ports:
            for (queue, trend), curve in _curves(settings).items():
                yield self._marking(
                    {"port": port.number, "queue": queue, "trend": trend}, port, curve
                )

    def _marking(self, key: dict[str, int], port: Port, curve: Red) -> Entry:
        scale = port.link.rate_bps / (curve.per_rate or port.link.rate_bps)
        if curve.shrinks_to is not None:
            room = self.profile.buffer_bytes / _FULL_DEPTH_BUFFER_BYTES
            share = min(room, self.host_bps / _FULL_DEPTH_BPS)
            scale *= min(1, max(share, curve.shrinks_to / max(curve.low, 1)))
        low, high = self._depth(curve.low * scale), self._depth(curve.high * scale)
        slope = int(curve.chance * (2**32 - 1) / max(high - low, 1))
        spaced = (high if high > low else _MAX_DEPTH) if curve.gap else 0
        spacing = {"spaced": spaced, "gap_time": self._ticks(curve.gap or 0)}
        return entry("marking", key, "mark_by_depth", low=low, high=high, slope=slope, **spacing)

    def _isolation(self, switch: Switch) -> Iterator[Entry]:
        settings = self.fabric.spec.congestion.isolation
        roots = self.fabric.spec.congestion.roots
        window_ns = roots.window or self._default_ns(_WINDOW_BYTES)
        period = self._ticks(settings.notice_period or self._default_ns(_NOTICE_PERIOD_BYTES))
        hold = self._ticks(settings.hold or self._default_ns(_HOLD_BYTES))
        half_life = self._ticks(settings.half_life or self._default_ns(_HALF_LIFE_BYTES))
        # PFC lets one ingress port hold about a twelfth of the buffer. Isolation must come first.
        before_pfc = self.profile.buffer_bytes // 16
        patience = min(settings.patient_depth, before_pfc) if self.profile.has_pfc else 0

        yield CloneSession(SESSION_NOTICES, Replica(PORT_NOTICES))
        ladders: dict[int, int] = {}
        for port in switch.ports:
            # A faster port drains a longer queue in the same time.
            scale = max(1, round(math.sqrt(port.link.rate_bps / self.host_bps)))
            if scale not in ladders:
                ladders[scale] = len(ladders)
                yield from self._bars(ladders[scale], scale)
            bytes_per_ns = port.link.rate_bps / 8e9
            two_frames_ns = 2 * self.fabric.mtu_of(port.link) / bytes_per_ns
            yield entry(
                "watched_ports",
                {"port": port.number},
                "watch_queues",
                ladder_id=ladders[scale],
                busy=self._depth(settings.bars[0].depth * scale),
                filling=self._depth(min(settings.upstream_depth, before_pfc)),
                crowded=self._depth(settings.crowded_depth * scale),
                patience=self._depth(patience),
                step=self._depth(roots.tolerance * window_ns * bytes_per_ns),
                leap=self._depth(roots.surge * window_ns * bytes_per_ns),
                window_time=self._ticks(window_ns),
                notice_period=period,
                hold_time=hold,
                pause_gap_time=self._ticks(two_frames_ns) if self.profile.has_pfc else 0,
            )
        yield default(
            "isolation",
            "isolate",
            epoch_log2=round(math.log2(half_life)),
            hold_time=hold,
            bar_time=period * 3 // 2 + 1,
        )

    def _bars(self, ladder: int, scale: int) -> Iterator[Entry]:
        """Each bar holds from its depth up, and a deeper one takes precedence."""
        for priority, bar in enumerate(self.fabric.spec.congestion.isolation.bars, 1):
            depths = Range(self._depth(bar.depth * scale), _MAX_DEPTH)
            key: dict[str, Match] = {"ladder": ladder, "depth": depths}
            yield entry("isolation_bars", key, "set_bar", priority, recent_bytes=bar.recent)

    def _default_ns(self, size_bytes: int) -> float:
        return min(size_bytes * 8e9 / self.host_bps, MAX_HOLD_NS)

    def _ticks(self, time_ns: float) -> int:
        return math.ceil(min(time_ns, MAX_HOLD_NS) / self.profile.tick_ns)

    def _depth(self, size_bytes: float) -> int:
        return min(self.profile.depth_of(round(size_bytes), _TYPICAL_PACKET_BYTES), _MAX_DEPTH)
