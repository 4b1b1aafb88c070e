"""Builds a scene from the answers of a running controller's API.

A port that the topology lacks, as just after a change, is left out.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

from pydantic import TypeAdapter

from treadle_controller.collector.views import FABRIC, Alert, DropView, JobHealth, Picture
from treadle_controller.ui.findings import (
    in_words,
    links_out_of_use,
    traffic_findings,
    with_the_worst,
)
from treadle_controller.ui.polled_flows import flows_of
from treadle_controller.ui.scene import Backlog, Finding, Job, Scene, SwitchNote, Topology, pulse_of
from treadle_controller.ui.trees import trees_of
from treadle_core.jobs import Departure
from treadle_core.units import format_age, format_count, format_duration, format_names, format_rate

_LATE_SHARE = 0.25
"""A rank is named as late once it delays its job by this share of an all-reduce's time."""
_ALERTS = TypeAdapter(list[Alert])

Json = Mapping[str, Any]


def scene_of(
    topology: Topology, status: Json, jobs: Sequence[Json], seen: Picture | None, stale: str | None
) -> Scene:
    """Return the scene for the JSON of `/status` and `/jobs`, and the last picture that was `seen`.

    `stale` says why that is not current. It is still shown, but nothing is concluded from it.
    """
    health, is_stale = status["health"], bool(stale)
    now_s, alerts = health["time_s"], _ALERTS.validate_python(health["alerts"])
    picture = seen or Picture(now_s, 0)
    measured = {} if is_stale else {job.name: job for job in picture.jobs}
    failed = {switch["name"] for switch in status["switches"] if switch["failed"]}
    traffic = _traffic(topology, picture, failed)
    scene = replace(
        traffic,
        time_ns=round(now_s * 1000) * 10**6,
        health=health["state"],
        findings=[
            *(_alert(topology, alert, now_s) for alert in alerts),
            *(_doubt(doubt, now_s) for doubt in health["doubts"]),
        ],
        down=_reasons(topology, status["links_down"]),
        drained=[switch["name"] for switch in status["switches"] if switch["drained"]],
        switch_notes=[note for each in status["switches"] for note in _notes(each, now_s)],
        jobs=[_job(topology, job, measured.get(job["name"])) for job in jobs],
        unknowns=[stale] if stale else list(_unknowns(picture, traffic)),
        traffic_is_stale=is_stale,
    )
    found = list(links_out_of_use(topology, _reasons(topology, _remedied(status, alerts))))
    if not is_stale:
        dropping = sorted(picture.drops, key=lambda drop: -drop.packets_per_s)
        found += traffic_findings(topology, scene)
        found += [_drop(topology, drop) for drop in dropping if drop.packets_per_s]
    is_unseen = is_stale or len(scene.unknown_load) == len(scene.load)
    facts = _delivery(topology, scene) | ({} if is_unseen else _facts(picture))
    return replace(with_the_worst(scene, found), facts=facts)


def _traffic(topology: Topology, picture: Picture, failed: Collection[str]) -> Scene:
    """The controller knows of a `failed` switch up to a period before its collector does."""
    wires = range(2 * len(topology.links))
    links = {wire: each for each in picture.links for wire in topology.wires_from([each.source])}
    load: list[float] = [0] * len(wires)
    known_load, known_loss = set(), set()
    for wire, link in links.items():
        sender, receiver = (end.node for end in topology.ends(wire))
        if link.load_known and (receiver if link.from_host else sender) not in failed:
            load[wire] = float(f"{min(100, 100 * link.utilisation):.3g}")
            known_load.add(wire)
        if link.loss_known and sender not in failed and receiver not in failed:
            known_loss.add(wire)
    queues: dict[int, Backlog] = {}
    for queue in picture.queues:
        for wire in topology.wires_from([queue.source]):
            depth, wait_ns = queues.get(wire, (0, None))
            waits_ns = [each for each in (wait_ns, queue.latency_ns) if each is not None]
            # A port's queues peak at different moments, as when an incast moves from the data
            # queue to the congesting one, so the sum of their peaks was never there.
            queues[wire] = Backlog(max(depth, queue.peak_depth), max(waits_ns, default=None))
    flows = flows_of(topology, picture)
    return Scene(
        0,
        topology.digest,
        load,
        queues,
        "packets" if any(queue.unit == "packets" for queue in picture.queues) else "bytes",
        loss={wire: link.loss for wire, link in links.items() if link.loss},
        pauses_per_s={wire: k.pauses_per_s for wire, k in links.items() if k.pauses_per_s},
        flows=flows,
        unlisted_flows=max(0, picture.flow_count - len(flows)),
        unlisted_queues=max(0, picture.queue_count - len(picture.queues)),
        unknown_load=[wire for wire in wires if wire not in known_load],
        unknown_loss=[wire for wire in wires if wire not in known_loss],
    )


def _reasons(topology: Topology, links_down: Sequence[Json]) -> dict[int, str]:
    return {
        wire // 2: link["problem"]
        for link in links_down
        for wire in topology.wires_from([link["a"]])
    }


def _remedied(status: Json, alerts: Sequence[Alert]) -> list[Json]:
    """Return the links that a remedy avoids. Any other that is down has an alert or a doubt."""
    lossy = [alert for alert in alerts if alert.kind == "lossy_link"]
    if any(alert.subject == FABRIC for alert in lossy):
        return []
    ports = {port for alert in lossy for port in alert.cause.link or ()}
    return [link for link in status["links_down"] if link["avoided"] and link["a"] not in ports]


def _notes(switch: Json, now_s: float) -> Iterator[SwitchNote]:
    name = switch["name"]
    if problem := switch["problem"]:
        age_s = now_s - switch["problem_since_s"]
        yield SwitchNote(name, "failed" if switch["failed"] else "starting", problem, age_s)
    if awaited := switch["draining"]:
        yield SwitchNote(name, "draining", awaited, now_s - switch["draining_since_s"])


def _unknowns(picture: Picture, traffic: Scene) -> Iterator[str]:
    if unread := picture.unread:
        ages_s = [age_s for age_s in unread.values() if age_s]
        age = f", last read {format_age(max(ages_s))} ago" if ages_s else ""
        yield f"No counters from {format_names(unread)}{age}."
    elif links := {wire // 2 for wire in traffic.unknown_load}:
        yield f"The load of {format_count(len(links), 'link')} is unknown."


def _job(topology: Topology, view: Json, health: JobHealth | None) -> Job:
    facts = {}
    if not (formed := view["epoch"] is not None):
        facts["state"] = "not formed"
    if health:
        facts["all-reduce"] = format_duration(health.all_reduce_ns)
        facts["efficiency"] = f"{health.efficiency:.1%}"
    if health and health.ranks:
        slowest = max(health.ranks, key=lambda rank: rank.compute_ns)
        late_ns = slowest.compute_ns - median_low(rank.compute_ns for rank in health.ranks)
        if late_ns > _LATE_SHARE * health.all_reduce_ns:
            facts["waits for"] = f"rank {slowest.rank} on {slowest.host}"
    if reason := view["grants"].get("aggregation", {}).get("fallback"):
        facts["adds on its hosts"] = reason
    if missing := view["hosts"].count(None):
        facts["missing ranks"] = f"{missing:,}"
    departures = [Departure(**each) for each in view["departures"]]
    trees = trees_of(topology, view["grants"])
    return Job(view["name"], view["hosts"], trees, facts, formed, departures)


def _alert(topology: Topology, alert: Alert, now_s: float) -> Finding:
    cause = alert.cause
    hosts = [each for each in (cause.host, *(flow.source for flow in cause.flows)) if each]
    effects = "".join(f" Effect: {effect}." for effect in alert.effects)
    return Finding(
        f"alert {alert.id}",
        "alert",
        _as_title(alert.summary, topology),
        f"Likely cause: {cause.summary}.{effects}",
        list(topology.wires_from(cause.link[:1] if cause.link else ())),
        [flow.label for flow in cause.flows],
        list(dict.fromkeys(hosts)),
        cause.switches,
        now_s - alert.raised_s,
    )


def _as_title(summary: str, topology: Topology) -> str:
    """A switch's name keeps its own spelling."""
    is_name = summary.partition(" ")[0] in topology.tiers
    return summary if is_name else summary[:1].upper() + summary[1:]


def _doubt(doubt: Json, now_s: float) -> Finding:
    title, detail = f"In doubt: {doubt['summary']}", f"Reason: {doubt['cause']}."
    return Finding(title, "doubt", title, detail, age_s=now_s - doubt["since_s"])


def _drop(topology: Topology, drop: DropView) -> Finding:
    detail = f"{drop.packets_per_s:,.0f} a second"
    detail += f", of {in_words(flow.label for flow in drop.flows)}." if drop.flows else "."
    reason = drop.reason.replace("_", " ")
    at_ingress = reason != "queue full"  # any other drop is reported by its ingress port
    return Finding(
        f"drop {drop.switch} {reason}",
        "drop",
        f"{drop.switch} drops packets: {reason}",
        detail,
        [wire ^ at_ingress for wire in topology.wires_from(drop.ports)],
        [flow.label for flow in drop.flows],
    )


def _delivery(topology: Topology, scene: Scene) -> dict[str, str]:
    """Return the text that replaces the total rate to hosts, if that is not fully known."""
    if not (scene.traffic_is_stale or any(map(topology.leads_to_a_host, scene.unknown_load))):
        return {}
    known_bps = 0 if scene.traffic_is_stale else pulse_of(topology, scene).delivered_bps
    return {"to hosts": f"at least {format_rate(known_bps)}" if known_bps else "unknown rate"}


def _facts(picture: Picture) -> dict[str, str]:
    facts = {"flows watched": f"{picture.flow_count:,}"}
    if picture.efficiency is not None:
        facts["efficiency"] = f"{picture.efficiency:.0%}"
    counts = {
        "long queues not shown": max(0, picture.queue_count - len(picture.queues)),
        "reports lost": picture.reports.lost,
        "reports malformed": picture.reports.malformed,
        "reports not shown": sum(picture.reports.unshown.values()),
    }
    return facts | {name: f"{count:,}" for name, count in counts.items() if count}
