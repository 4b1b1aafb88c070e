"""What holds for every command."""

import pytest

from tests.released.surface import commands


@pytest.mark.parametrize("command", [pytest.param(each, id=name) for name, each in commands()])
def test_the_help_has_an_example(command):
    assert "Example" in command.help
