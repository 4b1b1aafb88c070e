"""Turn values into C.

Most operators can give the low words of their result from the low words of their operands, so a
value is computed only as wide as its user needs. `word` gives one C expression. `words` gives an
array, and first writes the statements that fill it.
"""

from treadle_switch.errors import ProgramError
from treadle_switch.program.reading import MAX_WIDTH, ones, words_for
from treadle_switch.translate import values
from treadle_switch.translate.source import Code, Unit, literal
from treadle_switch.translate.values import (
    Constant,
    Operation,
    Test,
    Value,
    Varbit,
    Wire,
    Word,
    Words,
    constant,
)

_WIDE_FUNCTIONS = {
    "+": "wide_add",
    "-": "wide_subtract",
    "*": "wide_multiply",
    "&": "wide_and",
    "|": "wide_or",
    "^": "wide_xor",
}
_LOGIC = {"and": " && ", "or": " || "}


def c_bool(flag: bool) -> str:
    return "true" if flag else "false"


class Arithmetic(Code):
    """The body of a C function in which `p` points to the header vector."""

    def __init__(self, unit: Unit) -> None:
        super().__init__()
        self.unit = unit
        self._temporaries = 0

    def test(self, value: Value) -> str:
        """Return a C condition that holds if `value` is not zero."""
        match value:
            case Test(code=code):
                return code
            case Operation(operator="not", operands=(operand,)):
                return f"!({self.test(operand)})"
            case Operation(operator="and" | "or" as operator, operands=operands):
                return _LOGIC[operator].join(f"({self.test(operand)})" for operand in operands)
            case Operation(operator=operator, operands=(left, right)) if (
                operator in values.COMPARISONS
            ):
                return self._compare(operator, left, right)
        return self._compare("!=", value, constant(0))

    def word(self, value: Value) -> str:
        """Return the lowest 64 bits of `value`, as a u64 that binds as tightly as a cast."""
        match value:
            case Constant(number=number):
                return literal(number)
            case Word(code=code):
                return f"(u64){code}"
            case Wire(bits=bits, code=code, offset=offset):
                return f"get_bits({code}, {offset + max(bits - 64, 0)}, {min(bits, 64)})"
            case Words() | Varbit():
                return f"{self._fill(value, 1)}[0]"
            case Operation() if not _is_condition(value):
                return self._operate(value)
        return f"(u64)({self.test(value)})"

    def count(self, value: Value) -> str:
        """Return `value` as an index or a shift amount. It saturates instead of wrapping."""
        return self.word(value if value.bits <= 64 else values.saturate(value, 64, False))

    def words(self, value: Value, count: int) -> str:
        """Return the address of the lowest `count` words of `value`."""
        own = words_for(value.bits)
        if isinstance(value, Constant):
            return self.unit.constant(value.number, count)
        if own < count and not isinstance(value, Wire | Varbit):
            return self._call("wide_extend", count, self.words(value, own), own, value.signed)
        if count == 1:
            name = self._temporary()
            self.line(f"const u64 {name}[] = {{{self.word(value)}}};")
            return name
        return self._fill(value, count)

    def keep(self, value: Value) -> Value:
        """Compute `value` once, for several uses."""
        if isinstance(value, Constant):
            return value
        kept: Value
        if value.bits <= 64:
            kept = Word(64 if value.signed else value.bits, False, self.define(self.word(value)))
        else:
            count = _whole(value.bits)
            kept = Words(
                64 * count if value.signed else value.bits, False, self.words(value, count)
            )
        return values.wrap(kept, value.bits) if value.signed else kept

    def divide(self, left: Value, right: Value, *, gives_remainder: bool) -> Value:
        """Dividing a negative number, or by less than 1, is counted as a fault and gives 0."""
        left, right, zero = self.keep(left), self.keep(right), constant(0)
        signs = [values.binary(">=", left, zero), values.binary(">", right, zero)]
        is_defined = values.test(f"may_divide(&p->c, {self.test(values.combine('and', signs))})")
        result: Value
        if (count := _whole(max(left.bits, right.bits))) == 1:
            listed = f"{self.word(left)}, {self.word(right)}, {c_bool(gives_remainder)}"
            result = Word(left.bits, False, f"divide({listed})")
        else:
            operands = self.words(left, count), self.words(right, count), gives_remainder
            result = Words(left.bits, False, self._call("wide_divide", count, *operands))
        return values.choose(is_defined, result, zero)

    def define(self, code: str) -> str:
        name = self._temporary()
        self.line(f"const u64 {name} = {code};")
        return name

    def declare(self, code: str) -> str:
        """Like `define`, for a variable that will change."""
        name = self._temporary()
        self.line(f"UNUSED u64 {name} = {code};")
        return name

    def store(self, place: Value, value: Value) -> None:
        """Assign the lowest bits of `value` to a variable or a field."""
        count = words_for(place.bits)
        match place:
            case Word(code=code):
                self.line(f"{code} = {self.word(values.truncate(value, place.bits))};")
            case Wire(bits=bits, code=code, offset=offset) if bits <= 64:
                self.line(f"put_bits({code}, {offset}, {bits}, {self.word(value)});")
            case Wire(bits=bits, code=code, offset=offset):
                self.line(f"wide_store({code}, {offset}, {bits}, {self.words(value, count)});")
            case Words(code=code, flag=flag):
                source = self.words(values.truncate(value, place.bits), count)
                self.line(f"memmove({code}, {source}, {8 * count});")
                if flag:
                    self.line(f"{flag} = true;")
            case Varbit(code=code):
                source = self.words(value, count)
                self.line(f"wide_store({code} + 2, 0, 8 * varbit_size({code}), {source});")
            case _:
                raise ProgramError("only a field can be assigned to")

    def _compare(self, operator: str, left: Value, right: Value) -> str:
        bits, signed = values.common_type(left, right)
        if bits <= 64:
            cast = "(i64)" if signed else ""
            return f"{cast}{self.word(left)} {operator} {cast}{self.word(right)}"
        count = _whole(bits)
        operands = f"{self.words(left, count)}, {self.words(right, count)}"
        if operator in ("==", "!="):
            return f"wide_differ({operands}, {count}) {operator} 0"
        return f"wide_compare({operands}, {count}, {c_bool(signed)}) {operator} 0"

    def _operate(self, value: Operation) -> str:
        operator, operands = value.operator, value.operands
        first, last = operands[0], operands[-1]
        match operator:
            case "&" if isinstance(last, Constant) and values.covers(last, 64):
                return self.word(first)
            case "&" if isinstance(first, Wire) and _is_low_mask(last):
                skipped = max(first.bits - last.bits, 0)
                return self.word(
                    Wire(first.bits - skipped, False, first.code, first.offset + skipped)
                )
            case _ if operator in _WIDE_FUNCTIONS:
                return f"({self.word(first)} {operator} {self.word(last)})"
            case "<<":
                return f"shift_left({self.word(first)}, {self.count(last)})"
            case ">>" if first.bits <= 64:
                function = "shift_right_signed" if first.signed else "shift_right"
                return f"{function}({self.word(first)}, {self.count(last)})"
            case "wrap" if value.bits < 64:
                return f"sign_extend({self.word(first)}, {value.bits})"
            case "wrap":
                return self.word(first)
            case "saturate":
                return self.word(self._clamp(value))
            case "?":
                return f"(({self.test(first)}) ? {self.word(operands[1])} : {self.word(last)})"
        return f"{self._fill(value, 1)}[0]"

    def _fill(self, value: Value, count: int) -> str:
        match value:
            case Words(code=code, flag=None):
                return code
            case Words(code=code, flag=flag):
                return f"({flag} ? {code} : {self.unit.constant(0, count)})"
            case Wire(bits=bits, code=code, offset=offset):
                return self._call("wide_load", count, code, offset, bits)
            case Varbit(code=code):
                return self._call("wide_load", count, f"{code} + 2", 0, f"8 * varbit_size({code})")
        assert isinstance(value, Operation)
        first, last = value.operands[0], value.operands[-1]
        match value.operator:
            case "&" if isinstance(last, Constant) and values.covers(last, 64 * count):
                return self.words(first, count)
            case operator if operator in _WIDE_FUNCTIONS:
                operands = self.words(first, count), self.words(last, count)
                return self._call(_WIDE_FUNCTIONS[operator], count, *operands)
            case "<<":
                amount = self.count(last)
                return self._call("wide_shift_left", count, self.words(first, count), amount)
            case ">>":
                own = _whole(first.bits)
                source = self.words(first, own), own, first.signed
                return self._call("wide_shift_right", count, *source, self.count(last))
            case "wrap" if 64 * count > value.bits:
                return self._call("wide_wrap", count, self.words(first, count), value.bits)
            case "wrap":
                return self.words(first, count)
            case "saturate":
                return self.words(self._clamp(value), count)
        choices = self.words(value.operands[1], count), self.words(last, count)
        return f"(({self.test(first)}) ? {choices[0]} : {choices[1]})"

    def _clamp(self, value: Operation) -> Value:
        kept = self.keep(value.operands[0])
        high = constant(ones(value.bits - value.signed))
        low = constant(~high.number if value.signed else 0)
        bounded = values.choose(values.binary("<", kept, low), low, kept) if kept.signed else kept
        return values.choose(values.binary(">", kept, high), high, bounded)

    def _call(self, function: str, count: int, *arguments: str | int) -> str:
        name = self._temporary()
        listed = ", ".join(c_bool(a) if isinstance(a, bool) else str(a) for a in arguments)
        self.line(f"u64 {name}[{count}];", f"{function}({name}, {count}, {listed});")
        return name

    def _temporary(self) -> str:
        self._temporaries += 1
        return f"t{self._temporaries}"


def _whole(bits: int) -> int:
    """Return the words of a value that is needed in full."""
    if bits > 4 * MAX_WIDTH:
        raise ProgramError("an expression's value has no useful bound; mask it")
    return words_for(bits)


def _is_condition(value: Operation) -> bool:
    return value.operator in (*values.COMPARISONS, *_LOGIC, "not")


def _is_low_mask(value: Value) -> bool:
    return isinstance(value, Constant) and value.number == ones(value.bits)
