"""Reads users' YAML and JSON into pydantic models. An error gives the line, field and a fix."""

import difflib
import json
import os
import reprlib
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from treadle_core.errors import TreadleError
from treadle_core.strict_yaml import MAX_DEPTH as MAX_DEPTH
from treadle_core.strict_yaml import MAX_VALUES as MAX_VALUES
from treadle_core.strict_yaml import line_of, parse, without_json_comments

MAX_FILE_BYTES = 64 << 20

AnyPath = str | os.PathLike[str]
Location = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=BaseModel)
_SHOWN_ERRORS = 10
_NO_LIMITS: Mapping[str, int] = MappingProxyType({})


class Section(BaseModel):
    """A part of a user's file: frozen, and with no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    other_forms: ClassVar[tuple[type[BaseModel], ...]] = ()
    """What its validator may read a value as instead. A misspelt key may be one of theirs."""


class FieldError(TreadleError):
    """An error in one field of a document, found after pydantic checked the types."""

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
        line = line_of(self.text, error.location)
        return TreadleError(f"{self.path}:{line}: {error}" if line else f"{self.path}: {error}")


def read_bytes(path: Path) -> bytes:
    """Return a file's contents, unless it is past the limit."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TreadleError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise TreadleError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit")
    return raw


def read_text(path: Path) -> str:
    """Return a text file's contents, whatever its byte-order mark and line ends."""
    raw = read_bytes(path)
    try:
        text = raw.decode(json.detect_encoding(raw))  # it reads only the first bytes
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TreadleError(f"{path}:{line}: this is not UTF-8 text: save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def read_document(path: AnyPath, longest_lists: Mapping[str, int] = _NO_LIMITS) -> Document:
    """Read a YAML or JSON file."""
    path = Path(os.fsdecode(path))
    return parse_document(read_text(path), path, longest_lists)


def parse_document(
    text: str, path: Path, longest_lists: Mapping[str, int] = _NO_LIMITS
) -> Document:
    """Parse YAML or JSON text that came from `path`.

    Text with a longer list than `longest_lists` allows under its key is refused unparsed.
    """
    text = without_json_comments(text)
    return Document(path, text, parse(text, path, longest_lists))


def faults_in(model: type[BaseModel], failure: ValidationError) -> list[FieldError]:
    """Return the first of pydantic's complaints about a `model`, in plainer words."""
    return [_fault(model, error) for error in failure.errors()[:_SHOWN_ERRORS]]


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return `; did you mean 'x'?` for a near miss, or else a short list of the choices."""
    choices = list(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 16 else ""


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
    shown = "nothing" if error["input"] is None else reprlib.repr(error["input"])
    return FieldError(location, f"{problem}, but found {shown[:60]}")


def _keys_at(model: type[BaseModel], location: Sequence[str | int]) -> list[str]:
    def models_in(annotation: object) -> Iterator[type[BaseModel]]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            yield from (annotation, *getattr(annotation, "other_forms", ()))
        for argument in typing.get_args(annotation):
            yield from models_in(argument)

    def fields(of: list[type[BaseModel]]) -> dict[str, object]:
        return {f.alias or name: f.annotation for m in of for name, f in m.model_fields.items()}

    models = [model]
    for step in location:  # list indexes and user-chosen names are not fields, so skip them
        models = list(models_in(fields(models).get(str(step)))) or models
    return list(fields(models))


def _dotted(location: Location) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in location).lstrip(".")
