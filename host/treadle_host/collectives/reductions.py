"""How each type and op is reduced: as a sum that the switches can take, or else on the hosts."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from treadle_core.errors import TreadleError
from treadle_host.aggregation import Op
from treadle_host.aggregation.numbers import narrow, type_name, widen
from treadle_host.collectives.arrays import Array

_LANE_BITS = 32

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_COMPLEX = ("complex64", "complex128")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_TYPES_OF: dict[Op, tuple[str, ...]] = {
    "sum": (*_FLOATS, *_COMPLEX, *_INTEGERS, "bool"),
    "mean": (*_FLOATS, *_COMPLEX, *_INTEGERS),
    "product": (*_FLOATS, *_COMPLEX, *_INTEGERS, "bool"),
    "min": (*_FLOATS, *_INTEGERS, "bool"),
    "max": (*_FLOATS, *_INTEGERS, "bool"),
    "and": (*_INTEGERS, "bool"),
    "or": (*_INTEGERS, "bool"),
    "xor": (*_INTEGERS, "bool"),
}
_ON_HOSTS: dict[Op, np.ufunc] = {
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Summands(NamedTuple):
    """A reduction in the terms of the aggregation engine, which has floats and int32."""

    values: Array
    op: Literal["sum", "mean"] = "sum"
    finish: Callable[[Array], Array] = lambda total: total
    """Turns the engine's result into the reduction's."""


def check_reduction(dtype: np.dtype[Any], op: Op) -> None:
    """Raise an error unless `op` is defined for this type."""
    if op not in _TYPES_OF:
        raise TreadleError(f"op must be one of {', '.join(map(repr, _TYPES_OF))}, not {op!r}")
    if (name := type_name(dtype)) not in _TYPES_OF[op]:
        raise TreadleError(f"{op!r} takes {', '.join(_TYPES_OF[op])}, not {name}")


def as_summands(flat: Array, op: Op, ranks: int, *, in_stages: bool) -> Summands | None:
    """Return a reduction among so many ranks as a sum, or None if it is no such thing.

    `in_stages` means that the hosts add some values too, before or after the engine does.
    """
    name = type_name(flat.dtype)
    if name == "bool":
        return _count_trues(flat, op, ranks)
    if op != "sum" and op != "mean":
        return None
    if name in _COMPLEX:
        return Summands(flat.view(flat.real.dtype), op, lambda total: total.view(flat.dtype))
    if name in _FLOATS and in_stages and flat.itemsize == 2:  # so that they are rounded only once
        return Summands(widen(flat), op, lambda total: narrow(total, flat.dtype))
    if name in _FLOATS or (name == "int32" and not (in_stages and op == "mean")):
        return Summands(flat, op)
    if name == "uint32" and op == "sum":
        return Summands(flat.view(np.int32), op, lambda total: total.view(flat.dtype))
    return _add_limbs(flat, op, ranks)


def add_in_order(arrays: Sequence[Array], divisor: float = 1) -> Array:
    """Return the sum of summands, the same in every run. Floats are rounded only at the end."""
    dtype = arrays[0].dtype
    total = arrays[0].astype(np.float64 if dtype.kind == "f" else dtype)
    with np.errstate(all="ignore"):
        for each in arrays[1:]:
            total += each
        if divisor != 1:
            total /= divisor
        return total.astype(dtype, copy=False)


def combine(ours: Array, theirs: Array, op: Op) -> Array:
    """Return two arrays reduced to one, by an op that `as_summands` has declined."""
    with np.errstate(all="ignore"):
        if type_name(ours.dtype) == "bfloat16":
            return narrow(_ON_HOSTS[op](widen(ours), widen(theirs)), ours.dtype)
        return np.asarray(_ON_HOSTS[op](ours, theirs))


# Integers. Each is cut into limbs, and each limb gets a field with room for its sum over all ranks.


def _count_trues(flags: Array, op: Op, ranks: int) -> Summands:
    field_bits = ranks.bit_length()

    def finish(total: Array) -> Array:
        counts = _unpack_fields(total, field_bits, flags.size)
        if op == "xor":
            return np.asarray(counts % 2 == 1)
        return np.asarray(counts == ranks if op in ("product", "min", "and") else counts > 0)

    return Summands(_pack_fields(flags, field_bits), "sum", finish)


def _add_limbs(integers: Array, op: Op, ranks: int) -> Summands:
    """A sum wraps, as the type's own addition does. A mean is exact, and rounds down."""
    unsigned, width = np.dtype(f"u{integers.itemsize}"), 8 * integers.itemsize
    carry_bits = (ranks - 1).bit_length()
    limb_bits = min(width, _LANE_BITS - carry_bits)
    shifts = range(0, width, limb_bits)
    # Division needs values that are not negative. A sum is the same modulo 2^width without that.
    bias = unsigned.type(1 << width - 1 if op == "mean" and integers.dtype.kind == "i" else 0)
    biased = integers.view(unsigned) ^ bias
    # The lowest limbs of all elements come first, so small values leave blocks of zeros to skip.
    limbs = np.concatenate([biased >> shift & (1 << limb_bits) - 1 for shift in shifts])

    def finish(total: Array) -> Array:
        sums = _unpack_fields(total, limb_bits + carry_bits, len(shifts) * integers.size)
        result = rest = np.zeros(integers.size, np.uint64)
        for limb in sums.reshape(len(shifts), integers.size)[::-1]:  # long division
            digit, rest = np.divmod((rest << limb_bits) + limb, ranks if op == "mean" else 1)
            result = (result << limb_bits) + digit
        return np.asarray((result.astype(unsigned) ^ bias).view(integers.dtype))

    return Summands(_pack_fields(limbs, limb_bits + carry_bits), "sum", finish)


def _field_shifts(field_bits: int) -> Array:
    return np.arange(0, _LANE_BITS - field_bits + 1, field_bits, dtype=np.uint32)


def _pack_fields(values: Array, field_bits: int) -> Array:
    """Return int32s that each hold as many of the values as fit."""
    shifts = _field_shifts(field_bits)
    fields = np.zeros((-(-values.size // len(shifts)), len(shifts)), np.uint32)
    fields.reshape(-1)[: values.size] = values
    return np.asarray((fields << shifts).sum(axis=1, dtype=np.uint32).view(np.int32))


def _unpack_fields(lanes: Array, field_bits: int, count: int) -> Array:
    fields = lanes.view(np.uint32)[:, None] >> _field_shifts(field_bits) & (1 << field_bits) - 1
    return np.asarray(fields.reshape(-1)[:count])
