"""What holds for every command."""

import pytest
import typer

from treadle_cli.main import app


def commands(command, name="treadle"):
    yield pytest.param(command, id=name)
    for word, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {word}")


@pytest.mark.parametrize("command", list(commands(typer.main.get_command(app))))
def test_the_help_has_an_example(command):
    assert "Example" in command.help
