"""`treadle bgp`."""

import time
from typing import Annotated, Any

import typer

from treadle_cli.fabric import api
from treadle_cli.output import JsonFlag, console, print_json, print_table


def bgp(
    router: Annotated[str | None, typer.Argument(help="Also list this router's routes.")] = None,
    limit: Annotated[
        int, typer.Option(min=0, max=100_000, help="The most routes to list of each status.")
    ] = 100,
    as_json: JsonFlag = False,
) -> None:
    """Show the BGP sessions, and what was received, refused and announced.

    Example: treadle bgp edge1
    """
    sessions = api("GET", "bgp", neighbour=router, limit=limit)
    if as_json:
        print_json(sessions)
        return
    if not sessions:
        console.print("this fabric has no BGP session")
        return
    print_table(map(_row, sessions))
    if not sessions[0]["is_written"]:
        console.print("some routes are still on their way to the switches", style="yellow")
    for reason in dict.fromkeys(each["waiting"] for each in sessions if each["waiting"]):
        console.print(reason, style="yellow")
    for each in sessions:
        name = f"{each['router']} ({each['address']})"
        if each["problem"]:
            console.print(f"{name} is down: {each['problem']}", style="yellow")
        for reason, count in each["refused"].items():
            console.print(f"{name}: {count:,} refused: {reason}")
    if routes := [route for each in sessions for route in each["routes"] or ()]:
        console.print()
        print_table(
            {
                "prefix": route["prefix"],
                "status": route["status"],
                "AS path": " ".join(map(str, route["as_path"] or ())),
                "reason": route["reason"] or "",
            }
            for route in routes
        )
        held = (s["accepted"] + s["announced"] + sum(s["refused"].values()) for s in sessions)
        if more := sum(held) - len(routes):
            console.print(f"and {more:,} more: raise --limit")


def _row(session: dict[str, Any]) -> dict[str, Any]:
    from treadle_core.units import format_age

    return {
        "router": session["router"],
        "address": session["address"],
        "AS": str(session["asn"]),
        "state": "down" if session["problem"] else "established",
        "for": format_age(time.time() - session["since_s"]),
        "accepted": session["accepted"],
        "stale": session["stale"],
        "refused": sum(session["refused"].values()),
        "announced": session["announced"],
    }
