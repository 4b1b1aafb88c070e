"""Carries out `treadle top`: shows a scene, one snapshot of the fabric, as JSON or as tables."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from treadle_cli.output import PlainConsole, console, print_json, print_table, table_of
from treadle_controller.ui.findings import flows_behind, in_words
from treadle_controller.ui.poller import FabricPoller, Poll
from treadle_controller.ui.scene import Flow, Scene, Topology, pulse_of
from treadle_core.errors import TreadleError
from treadle_core.terminal import printable_line
from treadle_core.units import format_age, format_count, format_duration, format_rate

_ROWS = 10
_REDRAW_S, _LATE_S = 0.5, 3
_LINES_BESIDE_ROWS = 9  # a gap, a title and a heading for each table
_BAR_CELLS = 10
_STYLES = {"alert": "bold red", "down": "red", "loss": "red"}
_NOUNS = {"down": "avoided link", "queue": "congested port", "drop": "drop reason"}
_FIGURES = ("rate", "queue", "wait", "latency")

Rows = list[dict[str, Any]]


def show_live(fabric: FabricPoller, interval_s: float, rows: int | None) -> None:
    """Fill the terminal until Ctrl-C. While the controller is away, say how old the screen is."""
    answers: SimpleQueue[Poll | Exception] = SimpleQueue()

    def keep_asking() -> None:
        while True:
            try:
                answers.put(fabric.poll())
            except Exception as error:  # the main thread shows it, or raises it
                answers.put(error)
            time.sleep(interval_s)

    # A thread asks, so that a controller that hangs does not stop the screen.
    threading.Thread(target=keep_asking, daemon=True).start()
    wrapping = PlainConsole()  # `console` would crop lines
    poll: Poll | None = None
    problem = "waiting for the controller"
    with (
        suppress(KeyboardInterrupt),
        Live(console=wrapping, screen=True, auto_refresh=False) as live,
    ):
        while True:
            with suppress(Empty):
                match answers.get(timeout=_REDRAW_S):
                    case Poll() as answer:
                        poll, problem = answer, ""
                    case TreadleError() as error:
                        problem = str(error)
                    case bug:
                        raise bug
            if poll and not problem and time.monotonic() - poll.heard_s > interval_s + _LATE_S:
                problem = "the controller does not answer"
            screen = (
                screen_of(poll, console.height, rows, problem) if poll else Text(problem, "red")
            )
            live.update(screen, refresh=True)


def print_each(
    fabric: FabricPoller, interval_s: float | None, rows: int | None, as_json: bool
) -> None:
    """Print the present scene and, with an interval, each later one."""
    with suppress(KeyboardInterrupt):
        while True:
            poll = fabric.poll()
            if not as_json:
                _print_text(poll, rows or _ROWS)
            elif interval_s:
                print(json.dumps(summary_of(poll, rows)), flush=True)
            else:
                print_json(summary_of(poll, rows))
            if not interval_s:
                if poll.picture_problem:
                    raise TreadleError(poll.picture_problem)
                return
            time.sleep(interval_s)


def summary_of(poll: Poll, rows: int | None = None) -> dict[str, Any]:
    """Return a scene as JSON data, with names, the worst rows first and no idle link."""
    topology, scene = poll.topology, poll.scene
    unknown_load = set(scene.unknown_load)
    return {
        "name": topology.name,
        "time_s": scene.time_ns / 1e9,
        "health": scene.health,
        "doubts": poll.doubts,
        "picture_problem": poll.picture_problem,
        "picture_age_s": poll.picture_age_s,
        "unread": poll.unread,
        "delivered_bps": pulse_of(topology, scene).delivered_bps,
        "findings": [
            {
                "kind": each.kind,
                "title": each.title,
                "detail": each.detail,
                "links": [topology.label(wire) for wire in each.wires],
                "flows": each.flows,
                "hosts": each.hosts,
            }
            for each in scene.findings
        ],
        "unlisted_findings": scene.unlisted,
        "links": [_link(topology, scene, wire, unknown_load) for wire in _busiest(scene)[:rows]],
        "flows": [_flow(topology, flow) for flow in _worst(scene.flows)[:rows]],
        "jobs": [
            {
                "name": job.name,
                "hosts": job.hosts,
                "formed": job.formed,
                "roots": [tree.root for tree in job.trees],
                "facts": job.facts,
            }
            for job in scene.jobs[:rows]
        ],
    }


def screen_of(poll: Poll, height: int, rows: int | None, problem: str = "") -> RenderableType:
    """Return a screenful. The findings come first, and the tables share the lines that are left.

    `problem` says why `poll` is out of date.
    """
    scene, heading = poll.scene, list(_heading(poll, problem))
    used = sum(len(line.wrap(console, console.width)) for line in heading)
    spare = height - used - _LINES_BESIDE_ROWS - max(len(scene.jobs[:3]), 1)
    parts: list[RenderableType] = [*heading]
    for title, table in _tables(poll, rows or max(1, spare // 2)).items():
        parts += [Text(f"\n{title}", "bold"), table_of(table, _FIGURES)]
    return Group(*parts)


def _print_text(poll: Poll, rows: int) -> None:
    for line in _heading(poll):
        console.print(line)
    for title, table in _tables(poll, rows).items():
        print_table(table, f"\n{title}", _FIGURES)


def _heading(poll: Poll, problem: str = "") -> Iterator[Text]:
    topology, scene = poll.topology, poll.scene
    facts = {"to hosts": format_rate(pulse_of(topology, scene).delivered_bps), **scene.facts}
    told = ", ".join(f"{value} {fact}" for fact, value in facts.items())
    if poll.picture_age_s is None or poll.unread.keys() == topology.tiers.keys():
        told = "its traffic is unknown"
    when = datetime.fromtimestamp(scene.time_ns / 1e9).strftime("%H:%M:%S")
    yield Text.assemble((printable_line(topology.name), "bold"), f" at {when}: {told}\n")
    if problem:
        age = format_age(time.monotonic() - poll.heard_s)
        yield Text(f"All this is {age} old: {problem}", "bold red")
    yield from (Text(line, "yellow") for line in scene.unknowns)
    for each in scene.findings:
        yield Text.assemble((f"{each.title}.", _STYLES.get(each.kind, "yellow")), f" {each.detail}")
    if scene.unlisted:
        counts = (format_count(count, _NOUNS[kind]) for kind, count in scene.unlisted.items())
        yield Text(f"Not listed: {', '.join(counts)}.", "yellow")
    is_settled = not (problem or scene.unknowns) and all(job.formed for job in scene.jobs)
    if scene.health == "healthy" and is_settled and not scene.findings:
        yield Text("Nothing is wrong.", "green")
    for note in scene.switch_notes:
        if note.state == "draining":
            yield Text(f"{note.switch} is draining: {note.reason}.", "yellow")


def _title(table: str, rows: int, more: int, *, at_least: bool = False) -> str:
    return f"{table}: {rows:,}, and {'at least ' * at_least}{more:,} more" if more > 0 else table


def _tables(poll: Poll, rows: int) -> dict[str, Rows]:
    scene, found = poll.scene, summary_of(poll, rows)
    links, flows, jobs = (len(found[table]) for table in ("links", "flows", "jobs"))
    more_flows = len(scene.flows) - flows + scene.unlisted_flows
    return {
        _title("Links", links, len(_busiest(scene)) - links): [
            {
                "link": link["link"],
                "load": _bar(link["load_percent"]) if link["load_known"] else "unknown",
                "rate": format_rate(link["load_bps"]) if link["load_known"] else None,
                "queue": scene.depth_in_words(link["depth"]) if link["depth"] else None,
                "wait": _wait(link["wait_ns"]) if link["depth"] else None,
                "note": link["problem"] or in_words(link["senders"]),
            }
            for link in found["links"]
        ],
        _title("Flows", flows, more_flows, at_least=bool(scene.unlisted_flows)): [
            {
                "flow": flow["flow"],
                "latency": None
                if flow["latency_ns"] is None
                else format_duration(flow["latency_ns"]),
                "isolated at": ", ".join(flow["isolated_at"]) or None,
                "through": " ".join(flow["switches"]) + " (and unseen)" * (not flow["complete"]),
            }
            for flow in found["flows"]
        ],
        _title("Jobs", jobs, len(scene.jobs) - jobs): [
            {"job": job["name"], "ranks": len(job["hosts"]), "trees": len(job["roots"])}
            | job["facts"]
            for job in found["jobs"]
        ],
    }


def _busiest(scene: Scene) -> list[int]:
    def weight(wire: int) -> tuple[bool, int, int]:
        is_broken = wire in scene.loss or (wire // 2 in scene.down and not wire % 2)
        return is_broken, scene.queues.get(wire, (0, 0))[0], round(scene.load[wire])

    wires = [wire for wire in range(len(scene.load)) if any(weight(wire))]
    return sorted(wires, key=weight, reverse=True)


def _wait(wait_ns: int | None) -> str:
    return "?" if wait_ns is None else format_duration(wait_ns)


def _worst(flows: list[Flow]) -> list[Flow]:
    return sorted(flows, key=lambda flow: (not flow.isolated, -(_latency_ns(flow) or 0), flow.key))


def _latency_ns(flow: Flow) -> int | None:
    """Return the sum of a path's hops. A tree's hops are in parallel, so return its slowest."""
    known = [hop.latency_ns for hop in flow.hops if hop.latency_ns is not None]
    return (sum(known) if flow.destination else max(known)) if known else None


def _link(topology: Topology, scene: Scene, wire: int, unknown_load: set[int]) -> dict[str, Any]:
    depth, wait_ns = scene.queues.get(wire, (0, 0))
    behind = flows_behind(wire, scene.flows) if depth else []
    loss = scene.loss.get(wire, 0)
    return {
        "link": topology.label(wire),
        "load_percent": round(scene.load[wire]),
        "load_bps": round(scene.load[wire] * topology.rate_bps(wire) / 100),
        "load_known": wire not in unknown_load,
        "depth": depth,
        "depth_unit": scene.queue_unit,
        "wait_ns": wait_ns,
        "loss": loss,
        "pauses_per_s": scene.pauses_per_s.get(wire, 0),
        "problem": scene.down.get(wire // 2) or (f"loses {loss:.2%}" if loss else None),
        "senders": list(dict.fromkeys(flow.source or flow.kind for flow in behind)),
    }


def _flow(topology: Topology, flow: Flow) -> dict[str, Any]:
    nodes = [end.node for hop in flow.hops for end in topology.ends(hop.wire)]
    return {
        "flow": flow.key,
        "source": flow.source or None,
        "destination": flow.destination or None,
        "latency_ns": _latency_ns(flow),
        "isolated_at": [str(topology.ends(hop.wire)[0]) for hop in flow.hops if hop.isolated],
        "switches": [node for node in dict.fromkeys(nodes) if node in topology.tiers],
        "complete": not flow.destination or nodes[1:-1:2] == nodes[2::2],
    }


def _bar(percent: int) -> str:
    cells = round(percent * _BAR_CELLS / 100)
    full, empty = "█·" if console.encoding.startswith("utf") else "#."
    return f"{full * cells}{empty * (_BAR_CELLS - cells)} {percent:>3}%"
