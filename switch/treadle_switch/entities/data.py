"""P4Data, in which registers and digests travel."""

from collections.abc import Iterator

from treadle_core.p4runtime import encode_int, p4d, p4t
from treadle_switch.entities import checks
from treadle_switch.program.reading import ones

_MAX_NESTING = 32


def decode_scalar(data: p4d.P4Data, spec: p4t.P4DataTypeSpec, bits: int, what: str) -> int:
    """Return a value's bits, in two's complement if its type is signed."""
    form = data.WhichOneof("data")
    if form == "bool" and spec.HasField("bool"):
        return int(data.bool)
    if form != "bitstring":
        raise checks.invalid(f"{what} must be a bitstring")
    if not (spec.bitstring.HasField("int") and data.bitstring):
        return checks.unsigned(data.bitstring, bits, what)
    value = int.from_bytes(data.bitstring, "big", signed=True)
    if max(value, ~value).bit_length() >= bits:
        raise checks.out_of_range(f"{what} is {value}, which does not fit in int<{bits}>")
    return value & ones(bits)


def encode_data(
    values: Iterator[int], spec: p4t.P4DataTypeSpec, types: p4t.P4TypeInfo, depth: int = 0
) -> p4d.P4Data:
    """Build a value of some type from its fields, which the program has flattened."""
    form, data = spec.WhichOneof("type_spec"), p4d.P4Data()
    if form in ("struct", "tuple") and depth < _MAX_NESTING:
        members = list(spec.tuple.members)
        if spec.struct.name in types.structs:
            members = [member.type_spec for member in types.structs[spec.struct.name].members]
        nested = [encode_data(values, member, types, depth + 1) for member in members]
        getattr(data, form).members.extend(nested)
    elif form == "bool":
        data.bool = bool(next(values, 0))
    elif (bits := spec.bitstring.int.bitwidth) > 0:
        value = next(values, 0)
        value -= value >> (bits - 1) << bits
        size = max(value, ~value).bit_length() // 8 + 1
        data.bitstring = value.to_bytes(size, "big", signed=True)
    else:
        data.bitstring = encode_int(next(values, 0))
    return data
