"""Writes one C function, which reads and assigns the fields of a header vector."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from treadle_switch.program import Array, Program
from treadle_switch.program.headers import Field, Stack
from treadle_switch.program.reading import (
    Json,
    find,
    words_for,
)
from treadle_switch.program.tables import Slot
from treadle_switch.translate import values
from treadle_switch.translate.arithmetic import Arithmetic
from treadle_switch.translate.source import Unit
from treadle_switch.translate.storage import Instance, Side, Storage
from treadle_switch.translate.values import Value, Word, Words

F = TypeVar("F", bound="Function")


@dataclass(frozen=True)
class Translation(Generic[F]):
    """What all the functions of one program share."""

    program: Program
    unit: Unit
    storage: Storage
    function_type: type[F]

    @contextmanager
    def function(self, signature: str, side: Side, parameters: Sequence[Slot] = ()) -> Iterator[F]:
        function = self.function_type(self, side, parameters)
        with function.block(signature):
            yield function
        self.unit.functions.append(function)

    @contextmanager
    def entry_point(self, signature: str, side: Side) -> Iterator[F]:
        """Open a function that the runtime calls with a context, `c`."""
        with self.function(f"HOT static {signature}", side) as function:
            function.line("UNUSED struct phv *restrict p = (struct phv *)c;")
            yield function


class Function(Arithmetic):
    def __init__(
        self, translation: Translation[Any], side: Side, parameters: Sequence[Slot]
    ) -> None:
        super().__init__(translation.unit)
        self.translation = translation
        self.program = translation.program
        self.storage = translation.storage
        self.side = side
        self.parameters = parameters

    def read(self, instance: Instance, field: Field) -> Value:
        bits = self.bits(instance, field)
        return values.wrap(bits, field.width) if field.signed else bits

    def bits(self, instance: Instance, field: Field) -> Value:
        """Return a field as an unsigned number, whatever its type."""
        return self.storage.read(instance, field, self.side)

    def assign(self, instance: Instance, field: Field, value: Value) -> None:
        if field.saturating:
            value = values.saturate(value, field.width, field.signed)
        self.store(self.storage.place(instance, field, self.side), value)

    def named_header(self, name: Json) -> Instance:
        return self.storage.instance(find(self.program.headers.instances, name, "header"))

    def named_stack(self, name: Json) -> Stack:
        return find(self.program.headers.stacks, name, "stack")

    def element(self, stack: Stack, index: Value) -> list[Instance]:
        checked = self.define(f"stack_index(&p->c, {self.count(index)}, {stack.depth})")
        return self.storage.element(stack, checked)

    @contextmanager
    def cell(self, array: Array, index: Value, c_type: str) -> Iterator[str]:
        """Yield the address of an array's cell, inside a check of its index.

        An index out of range is counted as a fault, and the statements within are skipped.
        """
        at = self.define(self.count(index))
        name = self.unit.symbol(f"array_{array.number}", array.name)
        with self.block(f"if (in_range(&p->c, {at}, {array.size}))"):
            self.line(f"{c_type} *{name} = p->c.arrays[{array.number}];")
            stride = words_for(array.width)
            yield f"({name} + {at})" if stride == 1 else f"({name} + {stride} * {at})"

    @contextmanager
    def register(self, array: Array, index: Value) -> Iterator[Value]:
        """Yield a register's cell, to read or to store to."""
        with self.cell(array, index, f"u{min(8 * array.cell_bytes, 64)}") as cell:
            is_wide = array.width > 64
            yield (
                Words(array.width, False, cell) if is_wide else Word(array.width, False, f"*{cell}")
            )

    def read_register(self, array: Array, index: Value) -> Value:
        """Return a copy of a register's cell, or 0 if the index is out of range."""
        name, is_wide = self._temporary(), array.width > 64
        self.line(f"u64 {name}[{words_for(array.width)}] = {{0}};")
        copy = Words(array.width, False, name) if is_wide else Word(array.width, False, f"*{name}")
        with self.register(array, index) as cell:
            self.store(copy, cell)
        return copy

    def pack(self, name: str, slots: Sequence[Slot], items: Sequence[Value], words: int) -> None:
        """Declare an array of words that holds each of `items`, unsigned, in its slot."""
        parts: list[list[str]] = [[] for _ in range(words)]
        for slot, item in zip(slots, items, strict=True):
            (first, shift), item = divmod(slot.position, 64), values.truncate(item, slot.width)
            if slot.width > 64:
                source = self.words(item, words_for(slot.width))
                for index in range(words_for(slot.width)):
                    parts[first + index].append(f"{source}[{index}]")
            elif slot.width:
                parts[first].append(f"{self.word(item)} << {shift}" if shift else self.word(item))
        with self.block(f"const u64 {name}[] =", "};"):
            self.line(*(f"{' | '.join(part) or 0}," for part in parts))

    def trace(self, step: int, value: str = "0", data: str = "NULL", size: str = "0") -> None:
        if self.unit.tracing:
            self.line(f"trace(&p->c, {step}, {value}, {data}, {size});")


def next_index(stack: Stack) -> Word:
    """Return a stack's `nextIndex`."""
    return Word(16, False, f"p->next[{stack.number}]")


def slot_value(slot: Slot, array: str) -> Value:
    if slot.width > 64:
        return Words(slot.width, False, f"({array} + {slot.position // 64})")
    return Word(slot.width, False, f"{array}[{slot.position // 64}]")
