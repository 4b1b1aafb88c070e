"""Reads users' YAML and JSON into pydantic models. An error gives the line, field and a fix."""

import codecs
import difflib
import json
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from treadle_core.errors import TreadleError

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 32
MAX_VALUES = 8_000_000  # with every alias written out

Location = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=BaseModel)
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SHOWN_ERRORS = 10
_LIKELY_FIXES = {"\t": ": indent with spaces, not tabs", "```": ": remove the Markdown fence"}
_JSON_START = re.compile(r"(?:\s*+//.*+)*+\s*+[{\[]")
_ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_YAML_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}


class Section(BaseModel):
    """A part of a user's file: frozen, and with no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class FieldError(TreadleError):
    """A fault at one place in a document, found after its shape was checked."""

    def __init__(self, location: Location, problem: str) -> None:
        super().__init__(f"{_dotted(location)}: {problem}" if location else problem)
        self.location, self.problem = location, problem


@dataclass(frozen=True)
class Document:
    """A file's data. Every scalar but null, true and false is text until a model reads it."""

    path: Path
    text: str
    data: Any

    def validate(self, model: type[_Model]) -> _Model:
        """Return the data as `model`, or raise an error that lists the faults."""
        if self.data is None:
            raise TreadleError(f"{self.path} is empty")
        try:
            return model.model_validate(self.data)
        except ValidationError as failure:
            faults = faults_in(model, failure)
            raise TreadleError("\n".join(str(self.locate(each)) for each in faults)) from None

    def locate(self, error: FieldError) -> TreadleError:
        """Return `error` with this file's name and the field's line in front."""
        line = _line_of(self.text, error.location)
        return TreadleError(f"{self.path}:{line}: {error}" if line else f"{self.path}: {error}")


def read_text(path: Path) -> str:
    """Return a text file's contents, whatever its byte-order mark and line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TreadleError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise TreadleError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TreadleError(f"{path}:{line}: this is not UTF-8 text: save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def read_document(path: Path) -> Document:
    """Read a YAML or JSON file."""
    return parse_document(read_text(path), path)


def parse_document(text: str, path: Path) -> Document:
    """Parse YAML or JSON text that came from `path`."""
    text = _json_as_yaml(text)
    try:
        return Document(path, text, _Builder(text).document())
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


def faults_in(model: type[BaseModel], failure: ValidationError) -> list[FieldError]:
    """Return the first of pydantic's complaints about a `model`, in plainer words."""
    return [_fault(model, error) for error in failure.errors()[:_SHOWN_ERRORS]]


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return `; did you mean 'x'?` for a near miss, or else a short list of the choices."""
    choices = list(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 16 else ""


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


def _json_as_yaml(text: str) -> str:
    """Rewrite what JSON files hold and YAML cannot read: `//` lines, and escaped surrogates."""
    if not _JSON_START.match(text):
        return text
    text = re.sub(r"(?m)^[ \t]*//.*$", "", text)
    return _ESCAPES.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)


def _refusal(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    mark: Any = event.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _line_of(text: str, location: Location) -> int | None:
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


def _fault(model: type[BaseModel], error: ErrorDetails) -> FieldError:
    location = tuple(step for step in error["loc"] if step != "[key]")
    match error["type"]:
        case "extra_forbidden":
            known = _keys_at(model, location[:-1])
            return FieldError(location, "unknown key" + suggestion(str(location[-1]), known))
        case "missing":
            return FieldError(location, "this is required: add it")
        case "value_error":
            return FieldError(location, error["msg"].removeprefix("Value error, "))
        case "model_type" | "dict_type":
            problem = "expected `key: value` pairs"
        case "tuple_type" | "list_type":
            problem = "expected a list"
        case _:
            problem = error["msg"].replace("Input should be", "expected").split(", unable")[0]
    shown = "nothing" if error["input"] is None else repr(error["input"])
    return FieldError(location, f"{problem}, but found {shown[:60]}")


def _keys_at(model: type[BaseModel], location: Sequence[str | int]) -> list[str]:
    def models_in(annotation: object) -> Iterator[type[BaseModel]]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            yield annotation
        for argument in typing.get_args(annotation):
            yield from models_in(argument)

    def fields(of: list[type[BaseModel]]) -> dict[str, object]:
        return {f.alias or name: f.annotation for m in of for name, f in m.model_fields.items()}

    models = [model]
    for step in location:  # a list's index or a user's own name is no field, and is passed over
        models = list(models_in(fields(models).get(str(step)))) or models
    return list(fields(models))


def _dotted(location: Location) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in location).lstrip(".")
