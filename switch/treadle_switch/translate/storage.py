"""Where each header and field lives in `struct phv`, the packet header vector.

Headers keep their wire format, so extracting and emitting are copies. Metadata is unpacked into C
integers. A header's "state" is one byte that says whether it is valid. Only states and metadata
are cleared for a new packet, never a header's bytes.
"""

import enum
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from treadle_switch.errors import ProgramError
from treadle_switch.program import Program
from treadle_switch.program.headers import VALID, Field, Header, HeaderType, Stack
from treadle_switch.program.reading import unsupported, words_for
from treadle_switch.translate import values
from treadle_switch.translate.source import Code, Unit
from treadle_switch.translate.values import Value, Varbit, Wire, Word, Words

MAX_VECTOR_BYTES = 1 << 24
_CHUNK = 16  # as in packing.h

Platform = Mapping[tuple[Header, Field], tuple[str, int]]
"""The fields that the architecture itself reads or sets: each one's C expression and C width."""


class Side(enum.Flag):
    """Whether code runs before the queues (ingress), after them (egress), or in both places."""

    INGRESS = enum.auto()
    EGRESS = enum.auto()
    BOTH = INGRESS | EGRESS


@dataclass(frozen=True)
class Instance:
    """A header or a metadata struct, as C expressions."""

    header: Header  # for a stack element with a run-time index, the stack's first header
    bytes: str | None  # None if each field is a variable of its own
    state: str | None  # None for metadata, which is always valid
    sibling_states: tuple[str, ...] = ()  # the states of the other members of its union
    flag: str | None = None  # its `$valid$`, if that is a variable apart from its state

    @property
    def type(self) -> HeaderType:
        return self.header.type

    @property
    def valid(self) -> Value:
        return values.test(f"{self.state} == VALID") if self.state else values.constant(1)

    @property
    def varbit(self) -> str:
        return f"{self.bytes} + {self.type.fixed_bytes}"

    @property
    def wire_size(self) -> str:
        fixed = self.type.fixed_bytes
        return f"{fixed} + varbit_size({self.varbit})" if self.type.varbit else str(fixed)

    @property
    def stored_size(self) -> str:
        return f"2 + {self.wire_size}" if self.type.varbit else self.wire_size


@dataclass
class Variable:
    """One field of metadata."""

    name: str
    width: int
    sides: Side
    is_local: bool

    @property
    def is_wide(self) -> bool:
        return self.width > 64

    @property
    def c_bits(self) -> int:
        """The size of what is cleared for each packet: a wide variable's flag, or all of it."""
        return 8 if self.is_wide else next(n for n in (8, 16, 32, 64) if self.width <= n)

    @property
    def declaration(self) -> str:
        return f"bool {self.name}_set;" if self.is_wide else f"u{self.c_bits} {self.name};"


class Storage:
    def __init__(
        self,
        program: Program,
        unit: Unit,
        platform: Platform,
        flagged: Collection[Header] = (),
        local: Collection[tuple[Header, Field]] = (),
    ) -> None:
        """`flagged` has the headers whose `$valid$` the program assigns to, as if to a field.

        The fields in `local` are in `struct locals`, to which `v` points, and not in the vector.
        """
        self._local = set(local)
        self._unit = unit
        self._headers = program.headers
        self._variables: dict[tuple[Header, Field], Variable] = {}
        self._platform = platform
        self.stacks = list(self._headers.stacks.values())
        self._cells = {
            header: (stack, column, index)
            for stack in self.stacks
            for column, headers in enumerate(stack.columns)
            for index, header in enumerate(headers)
        }
        # The headers outside any stack, and the metadata structs that have a varbit.
        self.singles = [
            header
            for header in self._headers.instances.values()
            if header not in self._cells and (header.type.varbit or not header.metadata)
        ]
        self._states = {header: index for index, header in enumerate(self.singles)}
        self._first_states: dict[tuple[Stack, int], int] = {}
        self._state_count = len(self.singles)
        for stack in self.stacks:
            for column in range(len(stack.columns)):
                self._first_states[stack, column] = self._state_count
                self._state_count += stack.depth + 1
        self._unions = {h: union for union in self._headers.unions.values() for h in union}
        for header in flagged:
            if header not in self._states or header in self._unions or header.type.varbit:
                raise unsupported(f"assigning to the {VALID} of", header.name)
        self._flags = {h: f"p->state[{n}]" for n, h in enumerate(flagged, self._state_count)}
        self._state_count += len(flagged)

    def instance(self, header: Header) -> Instance:
        if header in self._cells:
            stack, column, index = self._cells[header]
            return self.element(stack, index)[column]
        if header not in self._states:
            return Instance(header, None, None)
        name = self._unit.symbol(f"header_{header.number}", header.name)
        union = self._unions.get(header, ())
        sibling_states = tuple(f"p->state[{self._states[h]}]" for h in union if h is not header)
        state = None if header.metadata else f"p->state[{self._states[header]}]"
        return Instance(header, f"p->{name}", state, sibling_states, self._flags.get(header))

    def state_index(self, header: Header) -> int:
        if header not in self._cells:
            return self._states[header]
        stack, column, index = self._cells[header]
        return self._first_states[stack, column] + index

    def element(self, stack: Stack, index: int | str) -> list[Instance]:
        """Return a stack's element: one header, or all the members of one union."""
        firsts = [self._first_states[stack, column] for column in range(len(stack.columns))]
        states = [
            f"p->state[{first + index if isinstance(index, int) else f'{first} + {index}'}]"
            for first in firsts
        ]
        return [
            Instance(
                headers[index if isinstance(index, int) else 0],
                f"p->{self.column(stack, column)}[{index}]",
                states[column],
                (*states[:column], *states[column + 1 :]),
            )
            for column, headers in enumerate(stack.columns)
        ]

    def column(self, stack: Stack, column: int) -> str:
        name = stack.columns[column][0].name.replace("[0]", "[]")
        return self._unit.symbol(f"stack_{stack.number}_{column}", name)

    def place(self, instance: Instance, field: Field, side: Side) -> Value:
        """Return a field's bits, unsigned, for reading or for `Arithmetic.store`."""
        if field.name == VALID and instance.flag:
            return Word(1, False, instance.flag)
        if field.name == VALID:
            return instance.valid if instance.state else values.constant(0)
        if field.varbit:
            return Varbit(field.width, False, instance.varbit)
        if instance.bytes:
            return Wire(field.width, False, instance.bytes, field.offset)
        key = (instance.header, field)
        if key in self._platform:
            return Word(field.width, False, self._platform[key][0])
        if key not in self._variables:
            p4_name = f"{instance.header.name}.{field.name}"
            name = self._unit.symbol(f"meta_{len(self._variables)}", p4_name)
            self._variables[key] = Variable(name, field.width, side, key in self._local)
        variable = self._variables[key]
        variable.sides |= side
        code = f"{'v' if variable.is_local else 'p'}->{variable.name}"
        if variable.is_wide:  # its words stay in the vector, since their address is taken
            return Words(field.width, False, f"p->{variable.name}", f"{code}_set")
        return Word(field.width, False, code)

    def read(self, instance: Instance, field: Field, side: Side) -> Value:
        """Return a field's bits, unsigned."""
        if platform := self._platform.get((instance.header, field)):
            code, c_bits = platform
            return values.truncate(Word(c_bits, False, code), field.width)
        return self.place(instance, field, side)

    def variables(self, sides: Side | None = None) -> list[Variable]:
        chosen = (v for v in self._variables.values() if sides in (None, v.sides))
        return sorted(chosen, key=lambda variable: -variable.c_bits)

    def declare(self) -> Code:
        """Declare the vector. Call this last, when every use of metadata is known."""
        code = Code()
        carried = self.variables(Side.BOTH)
        with code.block("struct phv", "};"):
            code.line("tsw_context c;", "MARK(headers_start);")
            code.line(f"u16 next[{_padded(len(self.stacks), 4)}];")
            code.line(f"u8 state[{_padded(self._state_count, 8)}];")
            for marker, variables in (
                ("u8 metadata_start[0]", [v for v in carried if v.is_wide]),  # more states
                ("u64 states_end[0]", [v for v in carried if not v.is_wide]),
                ("MARK(egress_start)", self.variables(Side.EGRESS)),
                ("u64 ingress_start[0]", self.variables(Side.INGRESS)),
            ):
                code.line(f"{marker};", *(v.declaration for v in variables if not v.is_local))
            code.line("MARK(metadata_end);")
            self._declare_bytes(code)
        return code

    def declare_locals(self) -> Code:
        """Each is cleared by itself, since the compiler can then drop the needless stores."""
        code = Code()
        local = [v for v in self.variables() if v.is_local]
        with code.block("struct locals", "};"):
            code.line("u8 never_empty;", *(v.declaration for v in local))
        with code.block("INLINE void clear_locals(struct locals *v)"):
            code.line(*(f"v->{v.name}{'_set' * v.is_wide} = 0;" for v in local))
        return code

    def declare_parts(self, emitted: Sequence[Header]) -> Code:
        """List what a queued packet may hold, by the index of its state."""
        code, emissions = Code(), Counter(emitted)
        with code.block("static const tsw_part parts[] =", "};"):
            for header in [*self.singles, *self._cells]:
                member = str(self.instance(header).bytes).removeprefix("p->")
                has_varbit = int(header.type.varbit is not None)
                facts = f"{header.type.fixed_bytes + 2 * has_varbit}, {emissions[header]}"
                index = self.state_index(header)
                code.line(f"[{index}] = {{OFFSET({member}), {facts}, {has_varbit}}},")
            for v in self.variables(Side.BOTH):
                if v.is_wide:
                    facts = f"OFFSET({v.name}), {8 * words_for(v.width)}, 0, 0"
                    code.line(f"[SPAN(state, {v.name}_set)] = {{{facts}}},")
            code.line("[SPAN(state, states_end)] = {0},")
        return code

    def _declare_bytes(self, code: Code) -> None:
        """Small things come first, so that an ordinary packet touches few cache lines."""
        arrays = [(_size(h.type), f"u8 header_{h.number}[{_size(h.type)}];") for h in self.singles]
        for stack in self.stacks:
            for column, (first, *_) in enumerate(stack.columns):
                depth, size = stack.depth + 1, _size(first.type)
                arrays.append((depth * size, f"u8 {self.column(stack, column)}[{depth}][{size}];"))
        for variable in self.variables():
            if variable.is_wide:
                size = _padded(8 * words_for(variable.width), _CHUNK)
                arrays.append((size, f"u64 {variable.name}[{size // 8}];"))
        if sum(size for size, _ in arrays) > MAX_VECTOR_BYTES:
            raise ProgramError(f"its headers and metadata exceed {MAX_VECTOR_BYTES} bytes")
        code.line(*(declaration for _, declaration in sorted(arrays, key=lambda item: item[0])))


def _size(header_type: HeaderType) -> int:
    return _padded(header_type.max_bytes + (2 if header_type.varbit else 0), _CHUNK)


def _padded(size: int, unit: int) -> int:
    return max(size + -size % unit, unit)
