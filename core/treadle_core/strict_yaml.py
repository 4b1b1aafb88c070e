"""YAML and JSON as plain data, with limits, no guessed types, and the line of each fault."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from treadle_core.errors import TreadleError

MAX_DEPTH = 32
MAX_VALUES = 8_000_000  # with every alias written out

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LIKELY_FIXES = {"\t": ": indent with spaces, not tabs", "```": ": remove the Markdown fence"}
_JSON_START = re.compile(r"(?:\s*+//.*+)*+\s*+[{\[]")
_ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_YAML_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}


def parse(text: str, path: Path) -> Any:
    """Return the data in text that came from `path`."""
    try:
        return _Builder(text).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        faulty = text.split("\n")[min(line, text.count("\n"))]
        fix = next((fix for sign, fix in _LIKELY_FIXES.items() if sign in faulty), "")
        opened = error.context_mark
        context = f" ({error.context} from line {opened.line + 1})" if opened else ""
        raise TreadleError(f"{path}:{line + 1}: {error.problem}{context}{fix}") from None
    except yaml.YAMLError as error:
        raise TreadleError(f"{path}: this is not YAML: {str(error).splitlines()[0]}") from None


class _Builder:
    """Builds data from parser events.

    PyYAML's own loader lets a repeated key win in silence, reads `no` as false and `1:30` as 90,
    and has no limit on depth or on what aliases expand to.
    """

    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, _Loader)
        self._anchors: dict[str | None, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        found = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if (value := self._value(event, 0)) is not None:
                    found.append(value)
                if len(found) > 1:
                    raise _refusal(event, "a second document starts here: keep one a file")
        return found[0] if found else None

    def _value(self, event: yaml.NodeEvent, depth: int) -> Any:
        before = self._values
        self._values += 1
        if depth > MAX_DEPTH:
            raise _refusal(event, f"nested more than {MAX_DEPTH} deep, the limit")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            text = event.value
            value = text if event.style else _YAML_CONSTANTS.get(text.lower(), text)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._items()]
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth + 1)
        elif event.anchor in self._anchors:
            value, size = self._anchors[event.anchor]
            self._values += size
        else:
            raise _refusal(event, f"no anchor is named {event.anchor!r}")
        if self._values > MAX_VALUES:
            raise _refusal(event, f"more than {MAX_VALUES:,} values, the limit")
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _items(self) -> Iterator[yaml.NodeEvent]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key in self._items():
            if not isinstance(key, yaml.ScalarEvent):
                raise _refusal(key, "a key must be a plain name")
            if key.value in found:
                raise _refusal(key, f"{key.value!r} appears twice: remove or rename one")
            found[key.value] = self._value(next(self._items()), depth)
        if isinstance(found.get("<<"), dict):
            return {**found.pop("<<"), **found}
        return found


def json_as_yaml(text: str) -> str:
    """Rewrite what JSON files hold and YAML cannot read: `//` lines, and escaped surrogates."""
    if not _JSON_START.match(text):
        return text
    text = re.sub(r"(?m)^[ \t]*//.*$", "", text)
    return _ESCAPES.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)


def _refusal(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    mark: Any = event.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def line_of(text: str, location: Sequence[str | int]) -> int | None:
    """Return the line of the deepest part of `location` that the text has."""
    node, line = (yaml.compose(text, _Loader), 1) if text else (None, None)
    for step in location:
        if isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
            node = node.value[step]
            line = node.start_mark.line + 1
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == step:
                    node, line = value, key.start_mark.line + 1
    return line
