"""The parts of translating a program to C that every architecture shares.

The result is one `tsw_program`, as runtime/switch.h describes it.
"""

from collections.abc import Sequence
from typing import Any

from treadle_switch.program import Array, Program
from treadle_switch.translate.function import Translation
from treadle_switch.translate.source import Code
from treadle_switch.translate.tables import declare_shapes

SOURCE_FILE = "program.c"
NAMES_FILE = "names.json"


def finish(
    translation: Translation[Any],
    header: str,
    header_bytes: int,
    members: Sequence[str],
    *declarations: Code,
) -> dict[str, str]:
    """Return two files' text by file name: the C, and a map from its identifiers to P4 names.

    The C includes `header`. `members` initialise the architecture's own part of the tsw_program.
    """
    program, unit = translation.program, translation.unit
    unit.functions.append(_describe(program, header_bytes, members))
    shapes = declare_shapes(unit, program.kept_tables)
    source = unit.text(header, translation.storage.declare(), *declarations, shapes)
    return {SOURCE_FILE: source, NAMES_FILE: unit.names()}


def _describe(program: Program, header_bytes: int, members: Sequence[str]) -> Code:
    code = Code()
    with code.block("const tsw_program *tsw_translated_program(void)"):
        with code.block("static const size_t array_bytes[] =", "};"):
            code.line(*(f"{_bytes_of(array)}," for array in program.arrays.values()))
        with code.block("static const tsw_program program =", "};"):
            code.line(
                f".architecture = &tsw_{program.architecture},",
                ".context_size = sizeof(struct phv),",
                f".max_header_bytes = {header_bytes},",
                f".table_count = {len(program.kept_tables)},",
                f".array_count = {len(program.arrays)},",
                ".shapes = shapes,",
                ".array_bytes = array_bytes,",
            )
            code.line(*(f".{program.architecture}{member}," for member in members))
        code.line("return &program;")
    return code


def _bytes_of(array: Array) -> str:
    cell = array.cell_bytes if array.kind == "register" else f"sizeof(tsw_{array.kind})"
    return f"{array.size}ull * {cell}"
