"""Ingress and egress: a function for each action, and a label for each table and condition."""

import graphlib

from treadle_switch.architectures.v1model.hashes import hash_of
from treadle_switch.architectures.v1model.operands import JsonFunction
from treadle_switch.architectures.v1model.primitives import LENGTH, meter_colour, write_statement
from treadle_switch.errors import ProgramError
from treadle_switch.program import Program
from treadle_switch.program.headers import VALID
from treadle_switch.program.reading import Json, find, integer, name_of, ones, within
from treadle_switch.program.tables import Action, KeyField, Table, is_statement
from treadle_switch.translate import values
from treadle_switch.translate.function import Translation
from treadle_switch.translate.storage import Side
from treadle_switch.translate.tables import find_call, find_row, start_case
from treadle_switch.translate.values import Constant, Value, constant

_JUMPS = ("_jump", "_jump_if_zero")
_ACTION_PARAMETERS = "struct phv *restrict p, struct locals *restrict v, const u64 *call"


class Graph:
    """The tables and conditions that one control can reach."""

    def __init__(self, program: Program, name: str) -> None:
        source = program.block("pipelines", name)
        self.name, self.first = name, source["init_table"]
        self.tables = program.tables  # BMv2 lets one control lead into another
        controls = (*program.document["pipelines"], source)
        self.conditions = {name_of(c): c for each in controls for c in each["conditionals"]}
        self.in_order = self._sorted()

    def sources(self) -> Json:
        """Return the JSON of all that it can run, each part once."""
        tables = [self.tables[name] for name in self.in_order if name in self.tables]
        actions = dict.fromkeys(action for table in tables for action in table.actions.values())
        conditions = [self.conditions[name] for name in self.in_order if name not in self.tables]
        return [conditions, [each.source for each in tables], [each.body for each in actions]]

    def _sorted(self) -> list[str]:
        """Return the reachable tables and conditions in topological order."""
        successors: dict[str, list[str]] = {}
        waiting = [] if self.first is None else [self.first]
        for name in waiting:
            if name in successors:
                continue
            if name in self.tables:
                source = self.tables[name].source
                following = [*source["next_tables"].values(), source.get("base_default_next")]
            else:
                source = find(self.conditions, name, "table or condition")
                following = [source["true_next"], source["false_next"]]
            successors[name] = [node for node in following if node is not None]
            waiting += successors[name]
        try:
            return list(graphlib.TopologicalSorter(successors).static_order())[::-1]
        except graphlib.CycleError as error:
            raise ProgramError(f"{self.name} has a cycle through {error.args[1][0]!r}") from None


def write_control(translation: Translation[JsonFunction], graph: Graph, side: Side) -> None:
    with translation.entry_point(f"void {graph.name}(tsw_context *c)", side) as f:
        f.line("struct locals locals, *v = &locals;", "clear_locals(v);")
        _Control(f, graph).write()


class _Control:
    def __init__(self, f: JsonFunction, graph: Graph) -> None:
        self._f, self._graph = f, graph
        self._tables, self._conditions = graph.tables, graph.conditions
        self._labels = {name: f"condition_{n}" for n, name in enumerate(self._conditions)}
        self._labels |= {name: f"table_{table.number}" for name, table in self._tables.items()}
        self._functions: dict[Action, str] = {}

    def write(self) -> None:
        self._f.line(self._go(self._graph.first))
        for name in self._graph.in_order:
            self._f.label(self._f.unit.symbol(self._labels[name], name))
            with within(repr(name)), self._f.block(""):
                if name in self._tables:
                    self._write_table(self._tables[name])
                else:
                    self._write_condition(self._conditions[name])

    def _go(self, node: str | None) -> str:
        return "return;" if node is None else f"goto {find(self._labels, node, 'node')};"

    def _write_condition(self, condition: Json) -> None:
        f = self._f
        f.line(f"const bool holds = {f.test(f.value(condition['expression']))};")
        f.trace(f.unit.step("if ({source}):", condition, (), {0: "false", 1: "true"}), "holds")
        f.line(f"if (holds) {self._go(condition['true_next'])}", self._go(condition["false_next"]))

    def _write_table(self, table: Table) -> None:
        f, nexts = self._f, table.source["next_tables"]
        usual = table.source.get("base_default_next")
        by_hit = "__HIT__" in nexts
        if is_statement(table.source):
            number = table.default_call & ones(64)
            action = next(a for a in table.actions.values() if a.number == number)
            call = (
                f.unit.constant(table.default_call, table.call_words) if action.parameters else ""
            )
            self._call(action, call or "NULL")
            f.line(self._go(nexts["__MISS__"] if by_hit else nexts.get(action.name, usual)))
            return

        self._look_up(table)
        with f.block("switch (call[0])"):
            for action in table.actions.values():
                start_case(f, action)
                self._call(action, "call")
                following = usual if by_hit else nexts.get(action.name, usual)
                f.line("break;" if following == usual else self._go(following))
        if by_hit:
            f.line(f"if (row) {self._go(nexts['__HIT__'])}")
        f.line(self._go(nexts["__MISS__"] if by_hit else usual))

    def _look_up(self, table: Table) -> None:
        """Declare `row` and `call`, and run the entry's counter and meter."""
        f, copy = self._f, f"&p->c.tables[{table.number}]"
        find_row(f, table, copy, list(map(self._key_value, table.fields, table.source["key"])))
        profile = find(f.program.profiles, table.profile, "action profile") if table.profile else {}
        selector = profile.get("selector")
        find_call(f, table, copy, f.word(hash_of(f, selector)) if selector else "0")
        default = f"({copy})->default_direct"
        if table.source.get("with_counters"):
            f.line(f"if (row) count(&row_entry(row)->counter, {LENGTH});")
            f.line(f"else count(&{default}->counter, {LENGTH});")
        if name := table.source.get("direct_meters"):
            meter = find(f.program.direct_meters, name, "direct meter")
            # On BMv2 a miss leaves the colour alone. So it does here, until the meter is set.
            with f.block(f"if (row || {default}->meter.configured)"):
                own = f"row ? row_entry(row)->meter : &{default}->meter"
                colour = meter_colour(f, own, meter["type"] == "bytes")
                f.assign(*f.named_field(meter["result_target"]), colour)

    def _key_value(self, key: KeyField, source: Json) -> Value:
        """A field of an invalid header matches as zero."""
        instance, field = self._f.named_field(key.target)
        if source["match_type"] == "valid":
            return instance.valid
        value = values.binary("&", self._f.bits(instance, field), constant(key.mask))
        if instance.state and field.name != VALID:
            return values.choose(instance.valid, value, constant(0))
        return value

    def _call(self, action: Action, call: str) -> None:
        f = self._f
        if action not in self._functions:
            name = f.unit.symbol(f"{self._graph.name}_action_{action.id}", action.name)
            signature = f"INLINE void {name}({_ACTION_PARAMETERS})"
            with (
                within(f"action {action.name!r}"),
                f.translation.function(signature, f.side, action.parameters) as body,
            ):
                _write_action(body, action)
            self._functions[action] = name
        f.line(f"{self._functions[action]}(p, v, {call});")
        if any(statement["op"] == "exit" for statement in action.body):
            f.line("if (p->c.exit) return;")


def _write_action(f: JsonFunction, action: Action) -> None:
    body = action.body
    targets = {
        index: _jump_target(f, statement, len(body))
        for index, statement in enumerate(body)
        if statement["op"] in _JUMPS
    }
    if any(target <= index for index, target in targets.items()):
        f.line("u32 turns = 0;")
    labelled = set(targets.values())
    for index, statement in enumerate(body):
        if index in labelled:
            f.label(f"statement_{index}")
        if index not in targets:
            write_statement(f, statement)
            continue
        jump = f"goto statement_{targets[index]};"
        if targets[index] <= index:
            jump = f"{{ if (is_endless(&p->c, ++turns)) return; {jump} }}"
        if statement["op"] == "_jump_if_zero":
            jump = f"if ({f.test(values.negate(f.value(statement['parameters'][0])))}) {jump}"
        f.line(jump)
    if len(body) in labelled:
        f.label(f"statement_{len(body)}")


def _jump_target(f: JsonFunction, statement: Json, length: int) -> int:
    target = f.value(statement["parameters"][-1])
    number = target.number if isinstance(target, Constant) else None
    return min(integer(number, "a jump's target"), length)
