"""Prints a benchmark's result."""

from typing import TYPE_CHECKING

from treadle_cli.output import console, print_json, print_table

if TYPE_CHECKING:
    from treadle_lab.bench import Result


def report(result: "Result", as_json: bool) -> None:
    """Print the tables and the targets. A missed target is a finding, so it is no failure."""
    if as_json:
        print_json(result)
        return
    for title, rows in result.tables.items():
        print_table(rows, title)
        console.print()
    for note in result.notes:
        console.print(note)
    rows = [
        {
            "name": t.name,
            "value": float(t.value),
            "target": float(t.target),
            "unit": t.unit,
            "met": t.met,
        }
        for t in result.targets
    ]
    print_table(rows, "Targets")
