"""Finds the states that can lie in a RAM: those that units write and read an element a cycle.

Picking one of many registers takes a large multiplexer, which a RAM has built in. A RAM cannot be reset in a cycle, so
a flag says that it is blank, and every element then reads as the initial value.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable

from fixwing_codegen.backends.names import identifier
from fixwing_codegen.backends.verilog.flow import SMALLEST_RAM, Operand, Ref, RowSum, Word
from fixwing_codegen.backends.verilog.nets import Netlist, index_bits
from fixwing_codegen.backends.verilog.routing import StateRam, Value, selection
from fixwing_codegen.backends.verilog.schedule import Schedule, Timetable
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.program import Program


def state_rams(
    program: Program, schedule: Schedule, netlist: Netlist, result: Callable[[Timetable, Ref], Value]
) -> dict[Buffer, StateRam]:
    rams, readers = {}, _readers(schedule)
    for name, port in program.states.items():
        buffer, (initial, *others) = port.buffer, set(program.initial[name].tolist())
        reads = readers[buffer].values()
        # Each register that reads it needs a copy of the RAM.
        if others or not reads or sum(map(len, reads)) < SMALLEST_RAM * len(reads):
            continue
        if not (found := _writes(schedule, buffer, initial, result)):
            continue
        values, addresses, ends, clears = found
        stem = netlist.name(f"state_{identifier(name)}")
        rams[buffer] = StateRam(
            stem,
            buffer,
            initial,
            netlist.name(f"{stem}_blank"),
            _data(netlist, stem, buffer.bits, values),
            netlist.field(f"{stem}_write", dict.fromkeys(addresses, 1)),
            netlist.field(f"{stem}_write_at", addresses, index_bits(buffer.size), quiet=()),
            netlist.field(f"{stem}_filled", dict.fromkeys(ends, 1)),
            netlist.field(f"{stem}_clear", dict.fromkeys(clears, 1)) if clears else None,
        )
    return rams


def _data(netlist: Netlist, stem: str, bits: int, values: dict[int, Value]) -> str:
    """What is written. ``values`` is by cycle."""
    chosen = {cycle: value.net.take(bits, value.wiring) for cycle, value in values.items()}
    *others, last = sources = list(dict.fromkeys(chosen.values()))
    if not others:
        return last
    select = selection(netlist, stem, chosen, sources)
    return "(" + "".join(f"{select} == {select.bits}'d{k} ? {x} : " for k, x in enumerate(others)) + f"{last})"


def _readers(schedule: Schedule) -> defaultdict[Buffer, defaultdict[Hashable, set[int]]]:
    """The elements of each buffer that each register takes."""
    loads: list[tuple[Hashable, Operand]] = []
    for table in schedule.timetables.values():
        ops = (op for op in table.starts if not isinstance(op, RowSum))
        loads += [((schedule.unit_of[op], k), x) for op in ops for k, x in enumerate(op.operands)]
        loads += [(k, x) for _, turn in table.turns() for k, (x, _) in enumerate(turn.columns)]
        loads += table.flow.writes.items()
    readers: defaultdict[Buffer, defaultdict[Hashable, set[int]]] = defaultdict(lambda: defaultdict(set))
    for register, x in loads:
        if isinstance(x, Ref) and isinstance(x.source, Word):
            readers[x.source.buffer][register].add(x.source.element)
    return readers


def _writes(
    schedule: Schedule, buffer: Buffer, initial: int, result: Callable[[Timetable, Ref], Value]
) -> tuple[dict[int, Value], dict[int, int], list[int], list[int]] | None:
    """By cycle, the value and the element; and the cycles that end a filling and that clear. None if no RAM can."""
    values: dict[int, Value] = {}
    addresses: dict[int, int] = {}
    ends: list[int] = []
    clears: list[int] = []
    for table in schedule.timetables.values():
        cycles = {word: table.first + cycle for word, cycle in table.writes.items() if word.buffer is buffer}
        if not cycles:
            continue
        if len(cycles) < buffer.size:
            return None
        if all(table.flow.writes[word] == initial for word in cycles):
            clears.append(max(cycles.values()))
            continue
        for word, cycle in cycles.items():
            x = table.flow.writes[word]
            if isinstance(x, int) or isinstance(x.source, Word) or cycle in addresses or result(table, x).made != cycle:
                return None
            values[cycle], addresses[cycle] = result(table, x), word.element
        ends.append(max(cycles.values()))
    return (values, addresses, ends, clears) if values else None
