"""Expressions as trees of values.

BMv2 computes with unbounded integers and truncates only on assignment. Here each value carries
how many bits can hold it, so that nearly all of them compile to one machine word.
"""

from dataclasses import dataclass

from treadle_switch.program.reading import ones

UNBOUNDED = 1 << 40

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Value:
    bits: int  # with the sign bit, if there is one
    signed: bool


@dataclass(frozen=True)
class Constant(Value):
    number: int


@dataclass(frozen=True)
class Word(Value):
    """An unsigned C integer."""

    code: str


@dataclass(frozen=True)
class Words(Value):
    """A C array of words. To save clearing it, one with a `flag` is zero until that is set."""

    code: str
    flag: str | None = None


@dataclass(frozen=True)
class Wire(Value):
    """Big-endian bits, `offset` bits into a C array of bytes."""

    code: str
    offset: int


@dataclass(frozen=True)
class Varbit(Value):
    """The address of a varbit's length and bytes."""

    code: str


@dataclass(frozen=True)
class Test(Value):
    """A C condition."""

    code: str


@dataclass(frozen=True)
class Operation(Value):
    operator: str
    operands: tuple[Value, ...]


def constant(number: int) -> Constant:
    if number < 0:
        return Constant((~number).bit_length() + 1, True, number)
    return Constant(number.bit_length(), False, number)


def test(code: str) -> Test:
    return Test(1, False, code)


def common_type(*values: Value) -> tuple[int, bool]:
    """Return the least (bits, signed) that holds every one of `values`."""
    signed = any(value.signed for value in values)
    return max(value.bits + (signed and not value.signed) for value in values), signed


def binary(operator: str, left: Value, right: Value) -> Value:
    bits, signed = common_type(left, right)
    match operator:
        case "+":
            bits += 1
        case "-":
            bits, signed = bits + 1, True
        case "*":
            bits = left.bits + right.bits
        case "&":
            if isinstance(right, Constant) and not left.signed and covers(right, left.bits):
                return left
            if unsigned := [value.bits for value in (left, right) if not value.signed]:
                bits, signed = min(unsigned), False
        case "<<":
            most = right.number if isinstance(right, Constant) else ones(min(right.bits, 40))
            bits, signed = left.bits + max(most, 0), left.signed
        case ">>":
            least = max(right.number, 0) if isinstance(right, Constant) else 0
            if isinstance(left, Wire) and isinstance(right, Constant):  # a slice reads fewer bits
                return Wire(max(left.bits - least, 0), False, left.code, left.offset)
            bits, signed = max(left.bits - least, 1), left.signed
        case "|" | "^":
            pass
        case _:
            bits, signed = 1, False
    return Operation(min(bits, UNBOUNDED), signed, operator, (left, right))


def covers(mask: Constant, bits: int) -> bool:
    """Return whether `mask` has all of its lowest `bits` bits set."""
    return bits < UNBOUNDED >> 16 and mask.number & ones(bits) == ones(bits)


def truncate(value: Value, bits: int) -> Value:
    """Keep the lowest `bits` bits, as an unsigned number."""
    if value.bits <= bits and not value.signed:
        return value
    return binary("&", value, constant(ones(min(bits, UNBOUNDED >> 20))))


def wrap(value: Value, bits: int) -> Value:
    """Keep the lowest `bits` bits, as a signed number."""
    return Operation(bits, True, "wrap", (value,))


def saturate(value: Value, bits: int, signed: bool) -> Value:
    return Operation(bits, signed, "saturate", (value,))


def negate(condition: Value) -> Value:
    return Operation(1, False, "not", (condition,))


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    return Operation(*common_type(if_true, if_false), "?", (condition, if_true, if_false))


def combine(operator: str, conditions: list[Value]) -> Value:
    """Join conditions with "and" or "or"."""
    if not conditions:
        return constant(int(operator == "and"))
    return Operation(1, False, operator, tuple(conditions)) if conditions[1:] else conditions[0]
