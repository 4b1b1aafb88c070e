"""Moving a header vector: into a frame, into and out of a queue, and into a clone or a digest."""

from collections.abc import Iterator

from treadle_switch.program.reading import Json, integer, within, words_for
from treadle_switch.translate.function import Function, Translation
from treadle_switch.translate.hashes import update_checksums
from treadle_switch.translate.primitives import write_statement
from treadle_switch.translate.storage import Instance, Side
from treadle_switch.translate.values import Words


def write_deparser(translation: Translation) -> int:
    """Write the deparser, and return the most bytes that it can emit."""
    source = translation.program.block("deparsers", "deparser")
    signature = "u8 *deparse(tsw_context *c, u8 *restrict out)"
    with within("the deparser"), translation.entry_point(signature, Side.EGRESS) as f:
        update_checksums(f)
        for statement in source.get("primitives", []):
            write_statement(f, statement)
        headers = _emitted(f)
        for header in headers:
            fixed, varbit = header.type.fixed_bytes, header.type.varbit
            emit = f"append(out, {header.bytes}, {fixed})"
            if varbit:
                emit = f"varbit_emit(out, {header.bytes}, {fixed}, {varbit.offset})"
            f.line(f"if ({header.state} == VALID) out = {emit};")
        f.line("return out;")
    return sum(header.type.max_bytes for header in headers)


def write_field_lists(translation: Translation) -> None:
    """Write `preserve`, which copies the fields that a clone or a second pass keeps."""
    signature = "void preserve(tsw_context *c, tsw_context *old, u32 list)"
    with translation.entry_point(signature, Side.BOTH) as f, f.block("switch (list)"):
        lists = {item["id"]: item for item in f.program.document.get("field_lists", [])}
        for key, item in lists.items():
            f.line(f"case {integer(key, 'the id of a field list')}:")
            for element in item["elements"]:
                if element["type"] == "field":
                    _preserve(f, element)
            f.line("break;")


def _preserve(f: Function, element: Json) -> None:
    with f.block(""):
        instance, field = f.field(element)
        words = words_for(field.width)
        f.line(f"u64 kept[{words}];")
        with f.block(""):
            f.line("UNUSED struct phv *p = (struct phv *)old;")
            f.line(f"memcpy(kept, {f.words(f.bits(instance, field), words)}, sizeof kept);")
        f.assign(instance, field, Words(field.width, False, "kept"))


def write_digests(translation: Translation) -> None:
    signature = "void digest(tsw_context *c, u32 id)"
    with translation.entry_point(signature, Side.INGRESS) as f:
        for digest in f.program.digests.values():
            with f.block(f"if (id == {digest.id})"):
                items = [f.value(element) for element in digest.elements]
                words = sum(words_for(slot.width) for slot in digest.slots) or 1
                f.pack("data", digest.slots, items, words)
                f.line("tsw_notify(p->c.sw, TSW_NOTICE_DIGEST, id, 0, data, sizeof data);")


def write_queueing(translation: Translation) -> None:
    """Write what clears, packs and unpacks the vector. Every use of metadata must be known."""
    with translation.entry_point("void clear_metadata(tsw_context *c)", Side.BOTH) as f:
        f.line("CLEAR(p, carried_start, metadata_end);")
        for header in f.storage.singles:
            if header.metadata:
                f.line(
                    f"memset({f.storage.instance(header).bytes}, 0, {header.type.fixed_bytes + 2});"
                )

    with translation.entry_point("u32 measure(tsw_context *c, u32 *emitted)", Side.BOTH) as f:
        f.line("u32 size = SPAN(headers_start, egress_start), wire = 0;")
        for present, _, size in _queued_parts(f):
            f.line(f"if ({present}) size += {size};")
        for instance in _emitted(f):
            f.line(f"if ({instance.state} == VALID) wire += {instance.wire_size};")
        f.line("*emitted = wire;", "return size;")

    with translation.entry_point("void pack(tsw_context *c, u8 *restrict out)", Side.BOTH) as f:
        f.line("out = append(out, AT(p, headers_start), SPAN(headers_start, egress_start));")
        for present, address, size in _queued_parts(f):
            f.line(f"if ({present}) out = append(out, {address}, {size});")

    with translation.entry_point("void unpack(tsw_context *c, const u8 *in)", Side.BOTH) as f:
        f.line("in = take(in, AT(p, headers_start), SPAN(headers_start, egress_start));")
        f.line("CLEAR(p, egress_start, ingress_start);")
        for present, address, size in _queued_parts(f):
            f.line(f"if ({present}) in = take(in, {address}, {size});")


def _queued_parts(f: Function) -> Iterator[tuple[str, str, str]]:
    """Yield the (condition, address, size) of each part that a queued packet may have.

    A varbit's length is in its header's first part, so it is known by the time of the second.
    """
    for header in f.storage.singles:
        yield from _header_parts(f.storage.instance(header))
    for stack in f.storage.stacks:
        with f.block(f"for (u32 i = 0; i < {stack.depth}; i++)"):
            for instance in f.storage.element(stack, "i"):
                yield from _header_parts(instance)
    for variable in f.storage.variables(Side.BOTH):
        if variable.is_wide:
            yield f"p->{variable.name}_set", f"p->{variable.name}", f"sizeof p->{variable.name}"


def _header_parts(header: Instance) -> Iterator[tuple[str, str, str]]:
    present, has_varbit = header.state or "true", header.type.varbit is not None
    yield present, str(header.bytes), str(header.type.fixed_bytes + 2 * has_varbit)
    if has_varbit:
        yield present, f"{header.varbit} + 2", f"varbit_size({header.varbit})"


def _emitted(f: Function) -> list[Instance]:
    headers = map(f.named_header, f.program.block("deparsers", "deparser")["order"])
    return [header for header in headers if header.state]
