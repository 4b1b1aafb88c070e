"""`treadle alerts`: what has strayed from its baseline, and why."""

from datetime import datetime
from typing import Annotated, Any

import typer

from treadle_cli.fabric import api
from treadle_cli.output import JsonFlag, console, print_json, print_table

app = typer.Typer()


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context,
    cleared_too: Annotated[bool, typer.Option("--all", help="Cleared ones too.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Fail if an alert is active.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the alerts, newest first, each with its likely cause.

    Example: treadle alerts --all
    """
    if context.invoked_subcommand:
        if cleared_too or check or as_json:
            raise typer.BadParameter(f"put options after `{context.invoked_subcommand}`")
        return
    found = api("GET", "alerts", active=None if cleared_too else True)
    if as_json:
        print_json(found)
    elif not found:
        console.print("no alerts" if cleared_too else "no active alerts")
    for alert in () if as_json else found:
        is_active = alert["cleared_s"] is None
        until = "" if is_active else f", cleared {_when(alert['cleared_s'])}"
        console.print(f"{alert['id']}. {alert['summary']}", style="bold red" if is_active else "")
        console.print(f"   likely cause: {alert['cause']['summary']}")
        console.print(f"   raised {_when(alert['raised_s'])}{until}", style="dim")
    if check and any(alert["cleared_s"] is None for alert in found):
        raise typer.Exit(1)


@app.command()
def baseline(
    record: Annotated[
        bool, typer.Option("--record", help="Take the next few periods as normal.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what counts as normal, or record it afresh.

    Example: treadle alerts baseline --record
    """
    found = api("POST" if record else "GET", "baselines")
    if as_json:
        print_json(found)
        return
    rows = (
        {
            "measure": each["measure"].replace("all_", "all-").replace("_", " "),
            "of": each["subject"],
            "baseline": _value(each["measure"], each["value"]) or "being recorded",
            "latest": _value(each["measure"], each["latest"]),
            "periods": each["periods"],
        }
        for each in found
    )
    print_table(rows, figures=("baseline", "latest"))


@app.command()
def remedies(as_json: JsonFlag = False) -> None:
    """List what the controller has done about alerts, newest first.

    Example: treadle alerts remedies
    """
    found: list[dict[str, Any]] = api("GET", "remedies")
    if as_json:
        print_json(found)
    else:
        print_table({"time": _when(each.pop("time_s")), **each} for each in found)


def _when(time_s: float) -> str:
    return datetime.fromtimestamp(time_s).strftime("%Y-%m-%d %H:%M:%S")


def _value(measure: str, value: float | None) -> str | None:
    from treadle_core.units import format_duration

    if value is None:
        return None
    if measure == "all_reduce_time":
        return format_duration(value)
    return f"{value:.1%}" if measure == "efficiency" else f"{value:,.1f}/s"
