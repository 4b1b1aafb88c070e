"""The v1model architecture, from the JSON that p4c makes for BMv2."""

from collections.abc import Container

from treadle_switch.architectures.v1model import frames
from treadle_switch.architectures.v1model.controls import Graph, write_control
from treadle_switch.architectures.v1model.metadata import bind_standard_metadata
from treadle_switch.architectures.v1model.older_forms import modernise
from treadle_switch.architectures.v1model.operands import JsonFunction
from treadle_switch.architectures.v1model.parser import write_parser
from treadle_switch.architectures.v1model.primitives import headers_with_assigned_validity
from treadle_switch.architectures.v1model.variables import find_locals
from treadle_switch.errors import ProgramError
from treadle_switch.program import Program
from treadle_switch.program.reading import Json, unsupported, within
from treadle_switch.program.tables import MAX_PRIORITY
from treadle_switch.translate import finish
from treadle_switch.translate.function import Translation
from treadle_switch.translate.source import Code, Unit
from treadle_switch.translate.storage import Side, Storage


class V1modelProgram(Program):
    architecture = "v1model"
    wraps_statements = True

    def __init__(self, document: Json, preinitialized: Container[str] = ()) -> None:
        with within("the program"):
            if (document.get("__meta__") or {}).get("version", [2])[0] != 2:
                raise ProgramError("this is not version 2 of BMv2's JSON: compile with p4c-bm2-ss")
            modernise(document)
            self.document = document
            self.block("parsers", "parser")
            for extern in document["extern_instances"]:
                raise unsupported("extern", extern["type"])
            for pipeline in document["pipelines"]:
                for table in pipeline["tables"]:
                    table["has_mutable_entries"] = table["name"] in preinitialized
                    _number_entries(table.get("entries") or [])
        super().__init__(document)

    def translate(self, tracing: bool = False) -> dict[str, str]:
        with within("the program"):
            unit = Unit(tracing)
            platform, flagged = bind_standard_metadata(self), headers_with_assigned_validity(self)
            ingress, egress = Graph(self, "ingress"), Graph(self, "egress")
            local = find_locals(self, [ingress.sources(), egress.sources()])
            storage = Storage(self, unit, platform, flagged, local)
            translation = Translation(self, unit, storage, JsonFunction)
            write_parser(translation)
            write_control(translation, ingress, Side.INGRESS)
            write_control(translation, egress, Side.EGRESS)
            emitted = frames.write_deparser(translation)
            frames.write_field_lists(translation)
            frames.write_digests(translation)
            frames.write_clearing(translation)
            unit.functions.append(stages := Code())
            stages.line('#include "stages.h"')
            header_bytes = sum(header.type.max_bytes for header in emitted)
            parts = storage.declare_parts(emitted)
            return finish(
                translation, "program.h", header_bytes, [], storage.declare_locals(), parts
            )


def _number_entries(entries: Json) -> None:
    """Keep the entries' order, and give them the priorities that P4Runtime expects: N down to 1."""
    ranked = sorted(entries, key=lambda entry: entry.get("priority") or 0)
    for place, entry in enumerate(ranked):
        entry["priority"] = MAX_PRIORITY - (len(ranked) - place)
