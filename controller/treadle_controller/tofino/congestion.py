"""Thresholds and curves as ternary entries. See `p4src/tna/congestion.p4`."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from treadle_controller.entries import CloneSession, Entry, Match, Replica, entry
from treadle_controller.tofino.context import Context, minus, period_mask, ticks
from treadle_controller.tofino.ternary import blocks, masked, row
from treadle_core.profiles import Feature
from treadle_core.wire.base import Queue
from treadle_core.wire.congestion import SESSION_NOTICES, Trend

_DEPTH_BITS = 19
_MAX_DEPTH = (1 << _DEPTH_BITS) - 1
_LEAST_STEPS = 16
_NOTICE_BYTES = 64
_SHORT_BACKLOG, _LONG_BACKLOG = 1, 2


def marking(context: Context) -> Iterator[Entry]:
    """With no isolation, the data queue gets the plain ECN that every mode gives detours."""
    isolates = Feature.ICI in context.profile.features
    curves: dict[tuple[tuple[str, int], ...], int] = {}
    for each in context.rows["marking"]:
        queue = each.keys["queue"]
        if not isolates and queue != Queue.DETOUR:
            continue
        if (shape := each.entry.params) not in curves:
            curves[shape] = len(curves) + 1
            yield from _curve(curves[shape], **each.params)
        for marked in (queue,) if isolates else (Queue.DATA, queue):
            key = {**each.keys, "queue": marked}
            yield entry("marking", key, "mark_by_curve", curve_id=curves[shape])


@lru_cache(maxsize=256)
def _curve(
    curve: int, *, low: int, high: int, slope: int, spaced: int, gap_time: int
) -> tuple[Entry, ...]:
    """Each step has the chance of its middle."""

    def step(block: range, action: str, **params: int) -> Entry:
        key: dict[str, Match] = {"curve": curve, "depth": masked(block, _DEPTH_BITS)}
        gap = ticks(gap_time) if block[-1] <= spaced else 0
        return row("marking_curves", key, action, minus_gap=minus(gap), **params)

    rising = [
        step(block, "mark_by_chance", chance=(block[0] + block[-1] - 2 * low) * slope >> 17)
        for block in blocks(low + 1, high, max((high - low) // _LEAST_STEPS, 1))
    ]
    return (*rising, *(step(block, "mark_for_certain") for block in blocks(high + 1, _MAX_DEPTH)))


def isolation(context: Context) -> Iterator[Entry]:
    """Return egress's ladders and ports, and then ingress's times."""
    if Feature.ICI not in context.profile.features or not context.rows["isolation"]:
        return
    yield CloneSession(SESSION_NOTICES, Replica(context.home), _NOTICE_BYTES)
    ladders: dict[tuple[tuple[str, int], ...], int] = {}
    for port in context.rows["watched_ports"]:
        given = port.params
        if port.entry.params not in ladders:
            ladder = ladders[port.entry.params] = len(ladders) + 1
            yield from _bars(context, ladder, given)
            yield from _trends(ladder, given)
        yield entry(
            "watched_ports",
            port.keys,
            "watch_queues",
            ladder_id=ladders[port.entry.params],
            minus_leap=minus(given["leap"]),
            minus_window=minus(ticks(given["window_time"])),
            stall_time=ticks(2 * given["window_time"]),
            minus_period=minus(ticks(given["notice_period"])),
            period_mask=period_mask(ticks(given["notice_period"])),
            hold_time=ticks(given["hold_time"]),
            minus_hold=minus(ticks(given["hold_time"])),
            minus_pause_gap=minus(ticks(given["pause_gap_time"])),
            minus_unpaused=minus(ticks(given["pause_gap_time"] + context.profile.hop_latency_ns)),
        )

    [settings] = (each.params for each in context.rows["isolation"])
    half_life, hold = ticks(1 << settings["epoch_log2"]), ticks(settings["hold_time"])
    for is_message in (0, 1):
        yield entry(
            "isolation",
            {"is_message": is_message},
            "isolate",
            window_mask=2 * half_life - 1,
            half_window=half_life,
            bar_time=ticks(settings["bar_time"]) * is_message,
            hold_time=hold,
            horizon_time=2 * hold,
            minus_period=minus(hold // 2),
        )


def _bars(context: Context, ladder: int, port: Mapping[str, int]) -> Iterator[Entry]:
    bars = [
        (each.keys["depth"].low, each.entry.priority, each.params["recent_bytes"])
        for each in context.rows["isolation_bars"]
        if each.keys["ladder"] == port["ladder_id"]
    ]
    edges = {0, port["busy"], port["filling"], port["patience"], *(bar[0] for bar in bars)}
    for low, end in pairwise([*sorted(edges), _MAX_DEPTH + 1]):
        _, recent_bytes = max((bar[1:] for bar in bars if bar[0] <= low), default=(0, 0))
        for block in blocks(low, end - 1):
            yield row(
                "isolation_bars",
                {"ladder": ladder, "depth": masked(block, _DEPTH_BITS)},
                "set_bar",
                recent_bytes=recent_bytes,
                busy=int(low >= port["busy"]),
                patient=int(low < port["patience"]),
                filling=int(low >= port["filling"]),
            )


def _trends(ladder: int, port: Mapping[str, int]) -> Iterator[Entry]:
    """A reading is the congesting queue's growth, or for the data queue that queue's depth."""

    def rows(queue: int, low: int, high: int, action: str, **params: int) -> Iterator[Entry]:
        for block in blocks(low + (1 << 32), high + (1 << 32)):  # as two's complement
            key: dict[str, Match] = {"ladder": ladder, "queue": queue, "reading": masked(block, 32)}
            yield row("queue_trends", key, action, **params)

    step, leap = port["step"], port["leap"]
    for trend, low, high in (
        (Trend.DRAINING, -_MAX_DEPTH - 1, -step - 1),
        (Trend.STANDING, -step, min(step, leap)),
        (Trend.GROWING, step + 1, leap),
        (Trend.SURGING, leap + 1, _MAX_DEPTH),
    ):
        yield from rows(Queue.CONGESTING, low, high, "set_trend", found=trend)
    yield from rows(Queue.DATA, 1, port["crowded"] - 1, "set_backlog", found=_SHORT_BACKLOG)
    yield from rows(Queue.DATA, port["crowded"], _MAX_DEPTH, "set_backlog", found=_LONG_BACKLOG)
