"""The core as the templates print it: registers, units, the MAC array, and the control signals that drive them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fixwing_codegen.backends.names import Namer, identifier
from fixwing_codegen.backends.verilog.control import Control
from fixwing_codegen.backends.verilog.counters import counter_of
from fixwing_codegen.backends.verilog.flow import (
    PREPARE,
    InputTest,
    Op,
    Operand,
    Ref,
    RowSum,
    Test,
    Word,
    WordTable,
    width,
)
from fixwing_codegen.backends.verilog.mac import MacArray, title
from fixwing_codegen.backends.verilog.nets import Field, Net, Netlist
from fixwing_codegen.backends.verilog.ports import CorePorts
from fixwing_codegen.backends.verilog.routing import Register, RegisterLoad, StateRam, Stored, Value, limited, route
from fixwing_codegen.backends.verilog.schedule import Schedule, Timetable, Unit
from fixwing_codegen.backends.verilog.state_rams import state_rams
from fixwing_codegen.ir.expr import Table

_OPERANDS = {"select": ("condition", "a", "b"), "multiply": ("a", "b", "addend"), "check": ("x", "lo", "hi")}
_NARROW_RESULTS = {"less": 2, "equal": 2, "check": 1, "bit_length": 6}


@dataclass
class Curve:
    """A table's module."""

    module: str
    table: Table

    @property
    def x_bits(self) -> int:
        """The width that spans the table."""
        return self.table.fraction_bits + self.table.segments.bit_length() - 1

    @property
    def slopes(self) -> list[int]:
        return (self.table.knots[1:] - self.table.knots[:-1]).tolist()

    @property
    def slope_bits(self) -> int:
        return max(2, *map(width, self.slopes))


@dataclass
class Operator:
    op: str
    result: Net
    operands: list[Register]
    uses: list[str]  # what the model calls its results
    bounds: tuple[int, int] | None = None  # of a clamp or a check, where they are constant and so not operands
    instance: str = ""
    curve: Curve | None = None
    ahead: Net | None = None  # the next operand of a curve that lies in block RAM
    words: WordTable | None = None  # of a unit that walks trees
    mask: Field | None = None  # the status bits that a check raises

    @property
    def bits(self) -> int:
        """The width that it computes in."""
        return max(self.result.bits, *(operand.net.bits for operand in self.operands))


@dataclass
class RangeTest:
    name: str
    conditions: list[str]
    mask: int
    enable: Field


@dataclass
class Preparation:
    """The part of the step that is done between samples."""

    span: range
    words: list[Net]  # its results
    after: list[int]  # the calls that change what it reads
    flag: str  # the register that says that its results are current
    ends: Field


class Datapath:
    def __init__(self, ports: CorePorts, schedule: Schedule) -> None:
        self.ports, self.schedule = ports, schedule
        self.netlist = netlist = Netlist(ports.namer)
        self._tables = list(schedule.timetables.values())
        self.spans = [schedule.timetables[entry.name].span for entry in ports.entries]
        # A call that does not exist has a word of its own, after all the others.
        self.has_spare_call = len(ports.entries) < 2**ports.call_bits
        ends = [span[-1] for span in self.spans] + [schedule.cycles] * self.has_spare_call
        netlist.fields.append(Field("done", 1, dict.fromkeys(ends, 1)))

        self._issued: defaultdict[Unit, list[tuple[Timetable, Op]]] = defaultdict(list)
        for table in self._tables:
            for op in table.starts:
                self._issued[schedule.unit_of[op]].append((table, op))
        self.curves: dict[Table, Curve] = {}
        self._module_namer = Namer()
        self.mac = MacArray(schedule, netlist) if schedule.rows else None
        self._results = {unit: self._result(unit) for unit in schedule.units}
        self._results |= zip(schedule.rows, self.mac.sums if self.mac else (), strict=True)

        self.rams = state_rams(ports.program, schedule, netlist, self._result_value)
        self.in_ram: dict[str, tuple[StateRam, int]] = {}  # by the name that an element's register would have
        self.words: dict[Word, Net] = {}
        self.limited: dict[tuple[Word, int], tuple[Net, str]] = {}  # clamped states, each with its expression
        self._name_words()
        self.preparation = self._preparation(schedule.timetables[PREPARE]) if PREPARE in schedule.timetables else None
        netlist.nets += self.words.values()

        if self.mac:
            self.mac.connect(self._value)
        self.operators = [self._operator(unit) for unit in schedule.units]
        self.range_tests = self._range_tests()
        self.counters = [counter_of(hold, ports, netlist) for hold in ports.program.holds]
        causes = {hold.cause.bit_length() - 1 for hold in ports.program.holds}
        netlist.nets.append(Net("raised", ports.raised_bits, read={*range(ports.status_bits), *causes}))
        self.written = self._written()
        self.control = Control(netlist.fields, schedule.cycles + self.has_spare_call)
        for operator in self.operators:
            if operator.curve and self.control.suits_block_ram:
                operand = operator.operands[0].net
                operator.ahead = netlist.net(f"{operand}_next", operand.bits)

    @property
    def latencies(self) -> list[int]:
        """Of each call, from the clock edge that takes the inputs to the first that can take the results."""
        return [len(span) + 1 + (number > 0) for number, span in enumerate(self.spans)]

    @property
    def intervals(self) -> list[int]:
        """From the same edge to the first that can take the next call, if the results are taken at once."""
        early = self.preparation
        return [
            cycles + (len(early.span) if early and number in early.after else 1)
            for number, cycles in enumerate(self.latencies)
        ]

    @property
    def longest_wait(self) -> int:
        """At most, from offering a call to its answer."""
        return max(self.latencies) + (len(self.preparation.span) + 1 if self.preparation else 0)

    def _name_words(self) -> None:
        ports = self.ports
        named = [(bus.buffer, bus.words) for bus in ports.inputs + ports.outputs]
        named += [(port.buffer, ports.states[name]) for name, port in ports.program.states.items()]
        for buffer, names in named:
            if buffer in self.rams:
                self.in_ram |= {name: (self.rams[buffer], k) for k, name in enumerate(names)}
            else:
                self.words |= {Word(buffer, k): Net(name, buffer.bits) for k, name in enumerate(names)}

    def _preparation(self, table: Timetable) -> Preparation:
        program, name = self.ports.program, self.netlist.name
        nets = {w: Net(name(f"early_{identifier(w.buffer.name)}_{w.element}"), w.bits) for w in table.writes}
        self.words |= nets
        read = table.flow.words_read()
        counts = [hold for hold in program.holds if Word(program.states[hold.state].buffer, 0) in read]
        after = [
            number
            for number, entry in enumerate(self.ports.entries)
            if not read.isdisjoint(self.schedule.timetables[entry.name].writes)
            or (entry.routine and any(program.updates(entry.name, hold) for hold in counts))
        ]
        # The next call's first word follows its handshake by a cycle, so that can overlap the last word of this.
        ends = self.netlist.field("preparation_ends", {table.span[-2]: 1})
        return Preparation(table.span, list(nets.values()), after, name("prepared"), ends)

    def _value(self, table: Timetable, x: Operand) -> Value | Stored | int:
        if isinstance(x, int):
            return x
        if not isinstance(word := x.source, Word):
            return self._result_value(table, x)
        if ram := self.rams.get(word.buffer):
            return Stored(ram, word.element, x.wiring, x.limit)
        net = self._limited(word, x.limit) if x.limit else self.words[word]
        return Value(net, x.wiring, net.bits, None)

    def _limited(self, word: Word, bits: int) -> Net:
        if (word, bits) not in self.limited:
            self.limited[word, bits] = limited(self.netlist, self.words[word], bits)
        return self.limited[word, bits][0]

    def _result_value(self, table: Timetable, x: Ref) -> Value:
        op = x.source
        assert isinstance(op, Op)
        made = table.first + self.schedule.result_cycle(table, op)
        return Value(self._results[self.schedule.unit_of[op]], x.wiring, op.bits, made)

    def _operand_bits(self, unit: Unit) -> list[int]:
        operands = zip(*(op.operands for _, op in self._issued[unit]), strict=True)
        return [max(2, *map(width, column)) for column in operands]

    def _result(self, unit: Unit) -> Net:
        op, table, _ = unit.kind
        names = {op.site.name for _, op in self._issued[unit]}
        name = identifier(table.name, "table") if table else op
        # One name means one purpose; a unit with several is just numbered.
        earlier = self.schedule.units[: self.schedule.units.index(unit)]
        number = 1 + sum((other.kind.op, other.kind.table) == (op, table) for other in earlier)
        name = f"{identifier(names.pop())}_{name}" if len(names) == 1 and "" not in names else name
        if isinstance(table, WordTable):
            return self.netlist.net(f"{table.name}_{op}_{number}", max(op.bits for _, op in self._issued[unit]))
        widths = [2, *(op.bits for _, op in self._issued[unit]), *(self._operand_bits(unit) if op != "clamp" else ())]
        return self.netlist.net(f"{name}_{number}", 16 if table else _NARROW_RESULTS.get(op, max(widths)))

    def _operator(self, unit: Unit) -> Operator:
        op, table, bounds = unit.kind
        result, issued, sizes = self._results[unit], self._issued[unit], self._operand_bits(unit)
        operator = Operator(op, result, [], list(dict.fromkeys(o.site.name for _, o in issued if o.site.name)), bounds)
        names: Sequence[str] = _OPERANDS.get(op, "ab" if len(sizes) > 1 else "x")
        if isinstance(table, WordTable):
            operator.words, operator.instance = table, self.netlist.name(f"{result}_unit")
            names = ("number", "limit", "child", *(f"x{k}" for k in range(len(sizes) - 3))) if op == "branch" else names
        elif table:
            if table not in self.curves:
                module = self._module_namer(f"{self.ports.prefix}_lookup_{identifier(table.name, 'table')}")
                self.curves[table] = Curve(module, table)
            operator.curve, operator.instance = self.curves[table], self.netlist.name(f"{result}_unit")
        roles = list(zip(names, sizes, strict=True))
        match op, list({o.operands[1:] for _, o in issued}):
            case "check", [(int(lo), int(hi))]:
                operator.bounds, roles = (lo, hi), roles[:1]
            case "multiply", rest if all(addend == 0 for _, addend in rest):
                roles = roles[:2]
        for k, (role, bits) in enumerate(roles):
            loads = [RegisterLoad(t.first + t.starts[o] - 1, self._value(t, o.operands[k])) for t, o in issued]
            operator.operands.append(route(self.netlist, self.netlist.net(f"{result}_{role}", bits), loads))
        if masks := {t.first + t.starts[o]: o.mask for t, o in issued if isinstance(o, Test)}:
            operator.mask = self.netlist.field(f"{result}_flags", masks, self.ports.raised_bits)
        return operator

    def _range_tests(self) -> list[RangeTest]:
        cycles: defaultdict[tuple[int, tuple[InputTest, ...]], dict[int, int]] = defaultdict(dict)
        for table in self._tables:
            tests = table.flow.input_tests
            for mask in sorted({test.mask for test in tests}):
                cycles[mask, tuple(test for test in tests if test.mask == mask)][table.first + 1] = 1
        found = []
        for (mask, alike), values in cycles.items():
            name = self.netlist.name("input_outside")
            enable = self.netlist.field(f"{name}_counts", values)
            found.append(RangeTest(name, [self.words[t.word].outside(t.lo, t.hi) for t in alike], mask, enable))
        return found

    def _written(self) -> dict[str, Register]:
        """The registers of the outputs, the state and the early results, by name."""
        program, counts = self.ports.program, {counter.register for counter in self.counters}
        loads: dict[Word, list[RegisterLoad]] = {
            word: [] for word, net in self.words.items() if word.buffer.kind != "input" and net.name not in counts
        }
        initial = {port.buffer: program.initial[name] for name, port in program.states.items()}
        clears: defaultdict[Word, dict[int, int]] = defaultdict(dict)
        for table in self._tables:
            for word, cycle in table.writes.items():
                x = table.flow.writes[word]
                if word.buffer in initial and x == int(initial[word.buffer][word.element]):
                    clears[word][table.first + cycle] = 1
                elif word in loads:
                    loads[word].append(RegisterLoad(table.first + cycle, self._value(table, x)))
        registers = {}
        for word, each in loads.items():
            register = registers[self.words[word].name] = route(self.netlist, self.words[word], each, exact=True)
            if word in clears:
                register.clear = self.netlist.field(f"{register.net}_clear", clears[word])
        return registers

    def activity(self) -> dict[int, str]:
        """For each cycle, the stages that start an operation in it."""
        titles: defaultdict[int, dict[str, None]] = defaultdict(dict)
        for table in self._tables:
            for cycles, step in table.passes:
                titles[table.first + cycles[0]][f"MAC {title(step)}"] = None
            for op, cycle in table.starts.items():
                if not isinstance(op, RowSum) and op.site.name:
                    titles[table.first + cycle][f"{op.site.name}[{op.element}]"] = None
        return {cycle: ", ".join(names) for cycle, names in titles.items()}
