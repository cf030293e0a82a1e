"""Brings each value to the register that needs it, in the right cycle.

Cycles are counted here by their address in the sequencer's memory, where the entry points follow one another.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from fixwing_codegen.backends.verilog.flow import Wiring
from fixwing_codegen.backends.verilog.nets import Field, Net, Netlist, index_bits, literal
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.interval import Interval

_LONGEST_DELAY_LINE, _MOST_TAPS = 8, 2
_LONGEST_QUEUE = 4


class Value(NamedTuple):
    net: Net
    wiring: Wiring
    bits: int  # before the wiring
    made: int | None  # the one cycle in which a unit shows it; None for an input or a state, which stay


@dataclass(eq=False)
class StateRam:
    name: str
    buffer: Buffer
    initial: int
    blank: str  # while this is high, every element has the initial value
    data: str
    write: Field
    write_at: Field
    filled: Field  # with the last write of a call
    clear: Field | None

    def element(self, address: object) -> str:
        return f"{self.blank} ? {literal(self.initial, self.buffer.bits)} : {self.name}[{address}]"


class Stored(NamedTuple):
    ram: StateRam
    element: int
    wiring: Wiring
    limit: int | None  # the bits that it is clamped to


class RegisterLoad(NamedTuple):
    """The register must take ``value`` at the end of ``cycle``, or earlier if it is not in use."""

    cycle: int
    value: Value | Stored | int


@dataclass
class DelayLine:
    source: str
    taps: list[Net]


@dataclass
class Slots:
    """The control of a small RAM, or with one slot of a register."""

    count: int
    write: Field
    write_at: Field | None = None
    read_at: Field | None = None


@dataclass
class ResultStore:
    """Where a unit's results wait."""

    name: str
    source: str
    out: Net
    slots: Slots


@dataclass
class ReadPort:
    ram: StateRam
    out: Net
    read_at: Field
    limited: dict[int, tuple[Net, str]] = field(default_factory=dict)  # by bits: a clamp of it, and its expression


@dataclass
class Constants:
    """Several constants, which make one input of a multiplexer."""

    name: str
    literals: list[str]
    select: Field


@dataclass
class Register:
    """A register and the multiplexer before it. With one constant as its only choice, it is a wire."""

    net: Net
    choices: list[str] = field(default_factory=list)
    select: Field | None = None
    load: Field | None = None  # None if it loads in every cycle
    constant: bool = False
    preset: tuple[Field, str] | None = None  # a lone constant, which the flip-flops' own set and reset can give
    clear: Field | None = None  # likewise a state's initial value
    constants: Constants | None = None
    read_ports: dict[StateRam, ReadPort] = field(default_factory=dict)
    delay_lines: list[DelayLine] = field(default_factory=list)
    stores: list[ResultStore] = field(default_factory=list)


def route(
    netlist: Netlist, net: Net, loads: list[RegisterLoad], *, holds: bool = False, exact: bool = False
) -> Register:
    """With ``holds`` it takes nothing but its loads. With ``exact`` it takes none of them early, either."""
    register, holds = Register(net), holds or exact
    constants = {cycle: literal(value, net.bits) for cycle, value in loads if isinstance(value, int)}
    chosen = _sources(netlist, register, loads, exact)
    literals = list(dict.fromkeys(constants.values()))
    if len(literals) == 1 and not chosen and not exact:
        register.choices, register.constant = literals, True
        return register
    kept = None if holds else _kept(constants | chosen, loads)
    if len(literals) == 1 and chosen:
        values = dict.fromkeys(constants, 1) | dict.fromkeys(chosen, 0)
        register.preset = netlist.field(f"{net}_preset", values, quiet=kept), literals[0]
    elif len(literals) > 1 and chosen:
        name = netlist.name(f"{net}_constant")
        register.constants = Constants(name, literals, selection(netlist, name, constants, literals))
        chosen |= dict.fromkeys(constants, name)
    else:
        chosen |= constants
    register.choices = list(dict.fromkeys(chosen[cycle] for cycle in sorted(chosen)))
    if len(register.choices) > 1:
        register.select = selection(netlist, net.name, chosen, register.choices)
    if chosen and (holds or kept):
        register.load = netlist.field(f"{net}_load", dict.fromkeys(chosen, 1), quiet=kept)
    return register


def selection(netlist: Netlist, name: str, chosen: dict[int, str], choices: list[str]) -> Field:
    numbers = {choice: number for number, choice in enumerate(choices)}
    return netlist.field(f"{name}_select", {cycle: numbers[choice] for cycle, choice in chosen.items()}, quiet=())


def _sources(netlist: Netlist, register: Register, loads: list[RegisterLoad], exact: bool) -> dict[int, str]:
    """What the register takes in each cycle, constants apart."""
    bits = register.net.bits
    chosen: dict[int, str] = {}
    by_unit: defaultdict[Net, list[tuple[int, int, Value]]] = defaultdict(list)
    previous = RegisterLoad(-1, 0)
    for load in sorted(loads, key=lambda load: load.cycle):
        cycle, value = load
        if isinstance(value, Stored):
            chosen[cycle] = _read(netlist, register, value, cycle).take(bits, value.wiring)
        elif isinstance(value, Value) and value.made is None:
            chosen[cycle] = value.net.take(bits, value.wiring)
        elif isinstance(value, Value) and value != previous.value:
            by_unit[value.net].append((cycle if exact else previous.cycle + 1, cycle, value))
        previous = load
    for source, needs in by_unit.items():
        is_free_in_time = all(_made(value) >= free for free, _, value in needs)
        waits = {cycle: value for _, cycle, value in needs if cycle != value.made and not is_free_in_time}
        chosen |= {_made(value): source.take(bits, value.wiring) for _, cycle, value in needs if cycle not in waits}
        if waits:
            nets = _keep(netlist, register, source, waits)
            chosen |= {cycle: nets[cycle].take(bits, value.wiring) for cycle, value in waits.items()}
    return chosen


def _kept(chosen: dict[int, str], loads: list[RegisterLoad]) -> list[range]:
    """The cycles in which a register must keep what it took earlier."""
    taken = sorted(chosen)
    return [range(taken[bisect_right(taken, cycle) - 1] + 1, cycle + 1) for cycle, _ in loads if cycle not in chosen]


def _read(netlist: Netlist, register: Register, value: Stored, cycle: int) -> Net:
    ram = value.ram
    if ram not in register.read_ports:
        out = netlist.net(f"{register.net}_read", ram.buffer.bits)
        read_at = netlist.field(f"{out}_at", {}, index_bits(ram.buffer.size), quiet=())
        register.read_ports[ram] = ReadPort(ram, out, read_at)
    port = register.read_ports[ram]
    port.read_at.values[cycle] = value.element
    if value.limit is None:
        return port.out
    if value.limit not in port.limited:
        port.limited[value.limit] = limited(netlist, port.out, value.limit)
    return port.limited[value.limit][0]


def limited(netlist: Netlist, net: Net, bits: int) -> tuple[Net, str]:
    """A wire for ``net`` clamped to so many bits, and its expression."""
    return netlist.net(f"{net}_limited", bits), net.clamped(*Interval.signed(bits).hull, bits)


def _made(value: Value) -> int:
    assert value.made is not None
    return value.made


def _keep(netlist: Netlist, register: Register, source: Net, waits: dict[int, Value]) -> dict[int, Net]:
    """Storage for results of ``source`` that come too early, and the net to read in each of the cycles."""
    bits = max(value.bits for value in waits.values())
    low = min(bits - 1, *(value.wiring.right for value in waits.values()))
    kept, name = source.part(low, bits), f"{register.net}_wait"
    delays = {cycle: cycle - _made(value) for cycle, value in waits.items()}
    made = {cycle: _made(value) for cycle, value in waits.items()}
    slots, longest = max(_allot_slots(_last_reads(made)).values()) + 1, max(delays.values())
    if longest <= min(_LONGEST_DELAY_LINE, 2 * slots - 1) and len(set(delays.values())) <= _MOST_TAPS:
        taps = [netlist.net(f"{register.net}_delay{k + 1}", bits, low) for k in range(longest)]
        register.delay_lines.append(DelayLine(kept, taps))
        return {cycle: taps[delay - 1] for cycle, delay in delays.items()}

    def store(source: str, made: dict[int, int]) -> dict[int, Net]:
        out = netlist.net(name, bits, low)
        register.stores.append(ResultStore(netlist.name(f"{out}_ram"), source, out, slots_for(netlist, out.name, made)))
        return dict.fromkeys(made, out)

    if slots <= _LONGEST_QUEUE and (queue := _queue(made, slots)):
        nets = store(kept, queue[0])
        for place in queue[1:]:
            nets = store(register.stores[-1].out.whole, place)
        return nets
    if slots == 2:  # one more input to the multiplexer costs less than a RAM
        slot_of = _allot_slots(_last_reads(made))
        first, second = ({read: at for read, at in made.items() if slot_of[at] == slot} for slot in range(slots))
        return store(kept, first) | store(kept, second)
    return store(kept, made)


def _queue(made: dict[int, int], length: int) -> list[dict[int, int]] | None:
    """A row of registers takes no LUT, if the values leave in the order that they came and have time to get through.

    For each register, the cycle that writes each value, by the cycle that reads it.
    """
    places: list[dict[int, int]] = [{} for _ in range(length)]
    free = [0] * length
    for first, last in sorted(_last_reads(made).items()):
        moves = [first]
        for place in range(1, length):
            moves.append(max(moves[-1] + 1, free[place]))
        reads = [read for read, at in made.items() if at == first]
        if first < free[0] or moves[-1] >= min(reads):
            return None
        for place, (entered, left) in enumerate(pairwise(moves)):
            places[place][left] = entered
        places[-1] |= dict.fromkeys(reads, moves[-1])
        free = [*moves[1:], last]
    return places


def slots_for(netlist: Netlist, name: str, made: dict[int, int]) -> Slots:
    """For values that wait. ``made`` is the cycle that shows each, by the cycle that reads it."""
    last_reads = _last_reads(made)
    slot_of = _allot_slots(last_reads)
    in_use = [range(first + 1, last) for first, last in last_reads.items()]
    slots = Slots(max(slot_of.values()) + 1, netlist.field(f"{name}_write", dict.fromkeys(slot_of, 1), quiet=in_use))
    if slots.count > 1:
        slots.write_at = netlist.field(f"{name}_write_at", slot_of, quiet=())
        slots.read_at = netlist.field(f"{name}_read_at", {c: slot_of[first] for c, first in made.items()}, quiet=())
    return slots


def _last_reads(made: dict[int, int]) -> dict[int, int]:
    return {first: cycle for cycle, first in sorted(made.items())}


def _allot_slots(last_reads: dict[int, int]) -> dict[int, int]:
    """The lowest free slot for each value, by the cycle in which it is made."""
    slots: dict[int, int] = {}
    free: list[int] = []
    taken: list[tuple[int, int]] = []
    for made, last in sorted(last_reads.items()):
        while taken and taken[0][0] <= made:
            heapq.heappush(free, heapq.heappop(taken)[1])
        slots[made] = heapq.heappop(free) if free else len(taken)
        heapq.heappush(taken, (last, slots[made]))
    return slots
