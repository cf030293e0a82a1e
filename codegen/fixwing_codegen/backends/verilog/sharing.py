"""Moves work between units of one kind, to save logic. Every operation keeps its cycle.

A shared unit needs multiplexers, which can cost more than a second unit, and what one choice costs depends on the
choices for its neighbours. So the search is simulated annealing. It is seeded, and so always gives the same core.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from fixwing_codegen.backends.verilog import area
from fixwing_codegen.backends.verilog.control import cycle_mask
from fixwing_codegen.backends.verilog.flow import MULTIPLY, SMALLEST_RAM, Kind, Op, Operand, RowSum, Wiring, Word, width
from fixwing_codegen.backends.verilog.schedule import Schedule, Timetable, Unit
from fixwing_codegen.ir.buffer import Buffer

_MOST_TRIES = 150_000
_HOTTEST, _COLDEST = 12.0, 1.0  # in LUTs: a move that costs so many is taken one time in three
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "equal")
_T = TypeVar("_T")


def share_units(schedule: Schedule, spare_multipliers: int) -> None:
    tasks = _Wirer(schedule).tasks
    if _Annealer(tasks, spare_multipliers).run() < 0:
        units = {task.host: Unit(task.ops[0].site.kind) for task in tasks}
        schedule.units = list(units.values())
        for task in tasks:
            for op in task.ops:
                schedule.unit_of[op] = units[task.host]
                if task.is_flipped:
                    op.operands = (op.operands[1], op.operands[0], *op.operands[2:])


@dataclass(eq=False)
class _Task:
    """A strand, which can move. With no ``ops``, something that cannot: registers, or a row or column of the array."""

    host: "_Host"
    ops: list[Op] = field(default_factory=list)
    busy: int = 0  # a bit for each cycle
    bits: int = 0
    wires: list["_Wire"] = field(default_factory=list)  # in and out
    is_flipped: bool = False  # its first two operands have changed places


class _Wire(NamedTuple):
    source: _Task | None  # None for constants
    sink: _Task
    operand: int
    detail: Hashable  # with the source's host, it says which wires are one input of the multiplexer
    inputs: int  # how many that is
    bits: int
    waiting: int  # the number of values that come too early

    @property
    def port(self) -> "_Port":
        is_flipped = self.sink.is_flipped and self.operand < 2
        return self.sink.host.ports[self.operand ^ is_flipped]


class _Port:
    """An operand's register, with the multiplexer and the storage before it."""

    def __init__(self) -> None:
        self.shape, self.luts = area.OperandShape(0, True), 0.0
        self._wires: dict[int, _Wire] = {}

    def add(self, wire: _Wire) -> None:
        self._wires[id(wire)] = wire

    def remove(self, wire: _Wire) -> None:
        del self._wires[id(wire)]

    def reckon(self) -> None:
        variables: dict[Hashable, int] = {}
        constants: dict[Hashable, int] = {}
        waiting: dict[_Host, int] = {}
        bits = 0
        for source, _, _, detail, inputs, own_bits, values in self._wires.values():
            bits = max(bits, own_bits)
            if source is None:
                constants[detail] = inputs
                continue
            variables[source.host, detail] = inputs
            if values:
                waiting[source.host] = waiting.get(source.host, 0) + values
        count = sum(constants.values())
        self.shape = area.OperandShape(bits, not variables and count <= 1)
        self.luts = area.multiplexer_luts(bits, sum(variables.values()), count) if self._wires else 0
        self.luts += sum(area.waiting_luts(bits, values) for values in waiting.values())


class _Host:
    """A unit to be."""

    def __init__(self, kind: Kind | None = None, operands: int = 1) -> None:
        self.kind, self.ports = kind, [_Port() for _ in range(operands)]
        self.tasks: list[_Task] = []
        self.busy, self.luts = 0, 0.0

    def reckon(self) -> float:
        """The change in its cost."""
        before, self.luts = self.luts, sum(port.luts for port in self.ports)
        if self.kind and self.tasks:
            bits = max(task.bits for task in self.tasks)
            self.luts += area.unit_luts(self.kind, bits, [port.shape for port in self.ports])
        return self.luts - before


class _Wirer:
    """The schedule as tasks on hosts."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._task_of: dict[Hashable, _Task] = {}
        self._loads: defaultdict[tuple[_Task, int], list[tuple[Timetable, Operand, int]]] = defaultdict(list)
        hosts: dict[Unit, _Host] = {}
        cycles: defaultdict[_Task, list[int]] = defaultdict(list)
        for table in schedule.timetables.values():
            for op, cycle in table.starts.items():
                if not isinstance(op, RowSum):
                    if (unit := schedule.unit_of[op]) not in hosts:
                        hosts[unit] = _Host(unit.kind, len(op.operands))
                    task = self._task(schedule.strand(op), hosts[unit])
                    task.ops.append(op)
                    cycles[task].append(table.first + cycle)
                    for k, x in enumerate(op.operands):
                        self._loads[task, k].append((table, x, cycle - 1))
            for cycle, turn in table.turns():
                for column, (x, _) in enumerate(turn.columns):
                    self._loads[self._task(column), 0].append((table, x, cycle - 1))
        self.tasks = list(cycles)
        for task in self.tasks:
            task.busy, task.bits = cycle_mask(cycles[task]), max(op.bits for op in task.ops)
            task.host.busy |= task.busy
        for (sink, operand), loads in self._loads.items():
            self._connect(sink, operand, loads)
        for task in self._task_of.values():
            for port in task.host.ports if task is task.host.tasks[0] else ():
                port.reckon()
            task.host.reckon()

    def _task(self, key: Hashable, host: _Host | None = None) -> _Task:
        if key not in self._task_of:
            task = self._task_of[key] = _Task(host or _Host())
            task.host.tasks.append(task)
        return self._task_of[key]

    def _connect(self, sink: _Task, operand: int, loads: list[tuple[Timetable, Operand, int]]) -> None:
        constants: set[int] = set()
        words: defaultdict[tuple[Buffer, Wiring], set[Word]] = defaultdict(set)
        results: Counter[tuple[_Task, Wiring, bool]] = Counter()
        for table, x, cycle in loads:
            if isinstance(x, int):
                constants.add(x)
            elif isinstance(source := x.source, Word):
                words[source.buffer, x.wiring].add(source)
            else:
                key = self.schedule.unit_of[source] if isinstance(source, RowSum) else self.schedule.strand(source)
                results[self._task(key), x.wiring, self.schedule.result_cycle(table, source) < cycle] += 1
        bits = max(map(width, {x for _, x, _ in loads}))
        wires = [_Wire(None, sink, operand, frozenset(constants), len(constants), bits, 0)] if constants else []
        for (buffer, wiring), read in words.items():
            is_ram = buffer.kind == "state" and buffer.size >= SMALLEST_RAM
            inputs = min(len(read), area.RAM_PORT_INPUTS) if is_ram else len(read)
            wires.append(_Wire(self._task(frozenset(read)), sink, operand, wiring, inputs, bits, 0))
        for (maker, wiring, waits), count in results.items():
            wires.append(_Wire(maker, sink, operand, (wiring, waits), 1, bits, count * waits))
        for wire in wires:
            wire.port.add(wire)
            for end in dict.fromkeys(filter(None, (wire.source, sink))):
                end.wires.append(wire)


class _Annealer:
    def __init__(self, tasks: list[_Task], spare_multipliers: int) -> None:
        self.tasks, self._random = tasks, random.Random(0).random
        self.alike: defaultdict[Kind | None, list[_Task]] = defaultdict(list)
        for task in tasks:
            self.alike[task.host.kind].append(task)
        self.most_multipliers = self._multipliers() + spare_multipliers

    def _multipliers(self) -> int:
        return len({task.host for task in self.alike[MULTIPLY]})

    def run(self) -> float:
        """The change in LUTs."""
        tries, total = min(len(self.tasks) ** 2, _MOST_TRIES), 0.0
        for number in range(tries):
            moves = self._propose(self._any(self.tasks))
            if not moves:
                continue
            undo = [(task, task.host, task.is_flipped) for task, _, _ in moves]
            change = _apply(moves)
            temperature = _HOTTEST * (_COLDEST / _HOTTEST) ** (number / tries)
            if change <= 0 or self._random() < math.exp(-change / temperature):
                total += change
            else:
                _apply(undo)
        return total

    def _any(self, items: Sequence[_T]) -> _T:
        return items[int(self._random() * len(items))]

    def _propose(self, task: _Task) -> list[tuple[_Task, _Host, bool]]:
        own, kind = task.host, task.ops[0].site.kind
        is_flipped = kind.op in _COMMUTATIVE and self._random() < 0.4
        if len(own.tasks) > 1 and self._random() < 0.15 and self._may_add(kind):
            return [(task, _Host(kind, len(own.ports)), task.is_flipped)]
        # Best is a unit that already has a connection that this task needs.
        relative = self._neighbour(self._any(self._neighbour(task).host.tasks))
        host = (
            relative if relative.host.kind == kind and relative.host is not own else self._any(self.alike[kind])
        ).host
        if host is own:
            return [(task, own, is_flipped)] if is_flipped != task.is_flipped else []
        if not host.busy & task.busy:
            return [(task, host, is_flipped)]
        rival, *others = (other for other in host.tasks if other.busy & task.busy)
        if others or rival.busy & (own.busy ^ task.busy):
            return []
        return [(task, host, is_flipped), (rival, own, rival.is_flipped)]

    def _may_add(self, kind: Kind) -> bool:
        return self._multipliers() < self.most_multipliers if kind == MULTIPLY else not kind.multiplies

    def _neighbour(self, task: _Task) -> _Task:
        wire = self._any(task.wires)
        return (wire.source or task) if wire.sink is task else wire.sink


def _apply(moves: list[tuple[_Task, _Host, bool]]) -> float:
    """Put each task on its host. The result is the change in LUTs."""
    touched: dict[_Port, _Host] = {}
    for task, host, is_flipped in moves:
        arriving = [wire for wire in task.wires if wire.sink is task]
        for wire in arriving:
            touched[wire.port] = task.host
            wire.port.remove(wire)
        task.host.tasks.remove(task)
        task.host.busy ^= task.busy
        task.host, task.is_flipped = host, is_flipped
        host.tasks.append(task)
        host.busy ^= task.busy
        for wire in arriving:
            wire.port.add(wire)
        touched |= {wire.port: wire.sink.host for wire in task.wires}
    for port in touched:
        port.reckon()
    return sum(host.reckon() for host in dict.fromkeys(touched.values()))
