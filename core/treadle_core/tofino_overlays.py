"""Finds a fault that `@pa_mutually_exclusive` can put into a Tofino's assembly, with no warning.

The compiler may merge a variable with the header field that it is copied to. If an annotation lets
that field share a container with another, the variable shares it too, and then overwrites the other
field in packets that have no such header. Only a chip would show that.
"""

import re
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from treadle_core.errors import TreadleError

_CONTAINER = re.compile(r"^    (\w+):\n((?:    - \{ name : .*\n)+)", re.MULTILINE)
_FIELD = re.compile(
    r"name : (\S+), live_start : (\w+), live_end : (\w+), mutually_exclusive_with: \[(.*)\] \}"
)
_ALIASED = re.compile(r'@pa_alias\("\w+", "hdr\.\S+", "(\S+)"\)')
_OUTSIDE_STAGES = {"parser": -1, "deparser": 100}


class _Field(NamedTuple):
    name: str
    first_stage: int
    last_stage: int
    exclusive_with: frozenset[str]


def check_overlays(assembly: str, overlays: str = "") -> None:
    """Raise an error if a merged variable is live in the container of an unrelated field.

    A variable that the P4 source `overlays` merges on purpose belongs to one branch, so it is safe.
    """
    intended = _ALIASED.findall(overlays)
    for container, lines in _CONTAINER.findall(assembly):
        for variable, header, other in permutations(_fields(lines), 3):
            is_merged = (
                not variable.name.startswith("hdr.")
                and variable.name not in intended
                and header.name.startswith("hdr.")
                and header.name not in variable.exclusive_with
                and variable[1:3] == header[1:3]
            )
            collides = (
                header.name in other.exclusive_with
                and variable.name not in other.exclusive_with
                and variable.first_stage <= other.last_stage
                and other.first_stage <= variable.last_stage
            )
            if is_merged and collides:
                raise TreadleError(
                    f"{variable.name} would overwrite {other.name} in the container {container}, "
                    f"since the compiler has merged it with {header.name}: "
                    f"leave {header.name} out of the overlays"
                )


def _fields(lines: str) -> Iterator[_Field]:
    for name, *stages, exclusive in _FIELD.findall(lines):
        first, last = (int(_OUTSIDE_STAGES.get(each, each)) for each in stages)
        yield _Field(name, first, last, frozenset(exclusive.replace(",", " ").split()))
