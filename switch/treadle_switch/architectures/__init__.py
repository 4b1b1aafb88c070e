"""The P4 architectures that the switch runs. Each translates its own form of p4c's output."""

import json
import re
import zlib
from collections.abc import Container
from contextlib import suppress

from treadle_switch.architectures.v1model import V1modelProgram
from treadle_switch.errors import ProgramError
from treadle_switch.program import Program
from treadle_switch.program.reading import Json

_GZIP = b"\x1f\x8b"
_MAX_BYTES = 1 << 28
_STRING = r'("(?:\\.|[^"\\])*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])", re.DOTALL)


def unzipped(data: bytes) -> bytes:
    """Return a program's text, which may have been gzipped."""
    if not data.startswith(_GZIP):
        return data
    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, _MAX_BYTES)
    except zlib.error as error:
        raise ProgramError(f"the program is not in gzip's format: {error}") from None


def read_program(text: bytes, preinitialized: Container[str] = ()) -> Program:
    """Read BMv2's JSON for a v1model program, or p4c's IR for a TNA program.

    `preinitialized` names the tables whose listed entries may change, which only the IR says.
    """
    try:
        document = _parse(text)
    except (ValueError, RecursionError) as error:
        raise ProgramError(f"the program is not JSON: {error}") from None
    if isinstance(document, dict) and "Node_Type" in document:
        from treadle_switch.architectures.tna import TnaProgram  # slow to import

        return TnaProgram(document)
    return V1modelProgram(document, preinitialized)


def _parse(text: bytes) -> Json:
    """BMv2's JSON may have comments, a comma after a last item, and anything after its end."""
    with suppress(ValueError):
        return json.loads(text, parse_float=_number)
    plain = text.decode(json.detect_encoding(text), errors="replace")
    for extra in _COMMENT, _LAST_COMMA:  # blanked, so that an error still has its line and column
        plain = extra.sub(lambda found: found[1] or re.sub(".", " ", found[0]), plain)
    start = len(plain) - len(plain.lstrip())
    return json.JSONDecoder(parse_float=_number, strict=False).raw_decode(plain, start)[0]


def _number(text: str) -> int | float:
    """BMv2 takes 8.0 for 8."""
    return int(number) if (number := float(text)).is_integer() else number
