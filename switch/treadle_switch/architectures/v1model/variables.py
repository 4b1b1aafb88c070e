"""Finds the variables that are local to ingress or to egress.

They need no place in the header vector. The C compiler then keeps them in registers, and clears
only those that some path reads before it writes them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from treadle_switch.program import Program
from treadle_switch.program.headers import Field, Header
from treadle_switch.program.reading import Json

_SCALARS = "scalars"  # the metadata in which p4c puts every variable
_WHOLE = "all of the scalars"  # stands for an operand that takes them as one header


def find_locals(program: Program, controls: Iterable[Json]) -> list[tuple[Header, Field]]:
    """Return each variable that only one control names. `controls` has all the JSON of each."""
    sections = [each for name, each in program.document.items() if name != "header_types"]
    everywhere = Counter(_strings(sections))
    header = program.headers.instances.get(_SCALARS)
    if not header or not header.metadata or header.type.varbit or everywhere[_WHOLE]:
        return []
    mentions = [Counter(_strings(each)) for each in controls]
    return [
        (header, field)
        for field in header.type.fields
        if [each[field.name] for each in mentions if field.name in each] == [everywhere[field.name]]
    ]


def _strings(item: Json) -> Iterator[str]:
    waiting = [item]
    while waiting:
        if isinstance(item := waiting.pop(), str):
            yield item
        elif isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            waiting += [_WHOLE] if item.get("value") == _SCALARS else item.values()
