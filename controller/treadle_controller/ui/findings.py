"""Finds the congestion, pauses, loss and dead links in a scene, and the flows that cause them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from treadle_controller.ui.scene import Finding, Flow, Scene, Topology
from treadle_core.units import format_count, format_duration

_MOST_OF_A_KIND = 5
_NAMED = 6
_INCAST_SENDERS = 3
_PAUSED_SHARE = 0.1
_FULL_PERCENT = 75
_LONG, _LONG_NS = {"bytes": 18_000, "packets": 12}, 10_000
"""A queue is long from a dozen full packets, or on a fast link from about a round trip's worth."""


def with_findings(topology: Topology, scene: Scene) -> Scene:
    """Return a simulated scene, which has no alerts, with the worst findings from its figures."""
    return with_the_worst(scene, _all_findings(topology, scene))


def with_the_worst(scene: Scene, findings: Iterable[Finding]) -> Scene:
    """Return the scene with the first few findings of each kind added, and the rest counted."""
    listed, seen = list(scene.findings), Counter[str]()
    for each in findings:
        seen[each.kind] += 1
        if seen[each.kind] <= _MOST_OF_A_KIND:
            listed.append(each)
    return replace(scene, findings=listed, unlisted=_unlisted(seen, listed))


def counted(topology: Topology, scene: Scene) -> Scene:
    """Return a recorded scene with `unlisted` filled in, if it was recorded without."""
    if scene.unlisted is not None:
        return scene
    seen = Counter[str](each.kind for each in _all_findings(topology, scene))
    return replace(scene, unlisted=_unlisted(seen, scene.findings))


def links_out_of_use(topology: Topology, reasons: Mapping[int, str]) -> Iterator[Finding]:
    """Yield a finding for each of these links."""
    for link, reason in reasons.items():
        title = f"{topology.label(2 * link, '-')} is out of use"
        detail = f"Reason: {reason}."
        yield Finding(f"down {link}", "down", title, detail, [2 * link, 2 * link + 1])


def traffic_findings(topology: Topology, scene: Scene) -> list[Finding]:
    """Return the congestion and the pauses, the worst first."""
    return [*_congested(topology, scene), *_paused(topology, scene)]


def flows_behind(wire: int, flows: Sequence[Flow]) -> list[Flow]:
    """Return the flows that fill a wire, heaviest first: the heavy, and the isolated. One that
    has just been slowed sends nothing for a moment, but its packets are still in the queue."""
    here = [(flow, hop) for flow in flows for hop in flow.hops if hop.wire == wire]
    weights = {flow.key: hop.share or flow.rate_bps or 0 for flow, hop in here}
    least = max(weights.values(), default=0) / 4
    heavy = [flow for flow, _ in here if flow.isolated or weights[flow.key] > least]
    return sorted(heavy, key=lambda flow: -weights[flow.key])


def in_words(names: Iterable[str]) -> str:
    """Write distinct names as `h1, h2 and h10`, and only count those beyond the first few."""
    shown = sorted(set(names), key=lambda name: (len(name), name))
    if len(shown) > _NAMED + 1:
        shown[_NAMED:] = [f"{len(shown) - _NAMED:,} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def _unlisted(counts: Counter[str], listed: Iterable[Finding]) -> dict[str, int]:
    return dict(counts - Counter[str](each.kind for each in listed))


def _all_findings(topology: Topology, scene: Scene) -> Iterator[Finding]:
    yield from links_out_of_use(topology, scene.down)
    yield from _lossy(topology, scene)
    yield from traffic_findings(topology, scene)


def _lossy(topology: Topology, scene: Scene) -> Iterator[Finding]:
    for wire in sorted(scene.loss, key=scene.loss.__getitem__, reverse=True):
        if wire // 2 not in scene.down:
            detail = f"{100 * scene.loss[wire]:.3g}% of what is sent on it never arrives."
            title = f"{topology.label(wire)} loses packets"
            yield Finding(f"loss {wire}", "loss", title, detail, [wire])


def _congested(topology: Topology, scene: Scene) -> Iterator[Finding]:
    """A queue that is long because it is paused is no root cause, so `_paused` reports it."""
    long = [
        wire
        for wire, (depth, wait_ns) in scene.queues.items()
        if (depth >= _LONG[scene.queue_unit] and (wait_ns is None or wait_ns >= _LONG_NS))
        or wire in scene.drops
        if scene.paused.get(wire, 0) < _PAUSED_SHARE
    ]
    # A queue in front of a host comes first, since those upstream of it often only follow from it.
    long.sort(
        key=lambda wire: (topology.leads_to_a_host(wire), scene.queues[wire].depth), reverse=True
    )
    flows_on: dict[int, list[Flow]] = defaultdict(list)
    for flow in scene.flows if long else ():
        for wire in {hop.wire for hop in flow.hops}:
            flows_on[wire].append(flow)
    for wire in long:
        flows = flows_behind(wire, flows_on[wire])
        if len(flows) < 2 and wire not in scene.drops:
            is_a_jobs_own_window = flows and not flows[0].destination
            if is_a_jobs_own_window or scene.load[wire] < _FULL_PERCENT:
                continue
        senders = list(dict.fromkeys(flow.source for flow in flows if flow.source))
        is_incast = len(senders) >= _INCAST_SENDERS and topology.leads_to_a_host(wire)
        title = f"{'Incast' if is_incast else 'Congestion'} at {topology.label(wire)}"
        depth, wait_ns = scene.queues[wire]
        detail = f"Up to {scene.depth_in_words(depth)} wait there"
        detail += "" if wait_ns is None else f" for {format_duration(wait_ns)}"
        detail += f", and it drops {scene.drops[wire]:,} packets." if wire in scene.drops else "."
        if flows:
            detail += f" Traffic from {in_words(f.source or f.kind for f in flows)} fills it"
            isolated = sum(flow.isolated for flow in flows)
            how_far = "" if isolated == len(flows) else " partly"
            detail += f", and is{how_far} isolated." if isolated else "."
        keys = [flow.key for flow in flows]
        yield Finding(f"queue {wire}", "queue", title, detail, [wire], keys, senders)


def _paused(topology: Topology, scene: Scene) -> Iterator[Finding]:
    held = {wire: share for wire, share in scene.paused.items() if share >= _PAUSED_SHARE}
    if wires := held or scene.pauses_per_s:
        worst = max(wires, key=wires.__getitem__)
        how = (
            f"for {held[worst]:.0%} of the time" if held else f"{wires[worst]:,.0f} times a second"
        )
        title = f"PFC holds back {format_count(len(wires), 'port')}"
        detail = f"{topology.label(worst)} is paused {how}."
        yield Finding("pause", "pause", title, detail, list(wires))
