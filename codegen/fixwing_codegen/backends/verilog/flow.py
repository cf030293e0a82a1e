"""An entry point as single operations, each small enough for one unit of hardware."""

from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from fixwing_codegen.arrays import Ints
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.expr import Table
from fixwing_codegen.ir.stages import Stage

FACTOR_BITS = 18  # signed; one DSP block on every common FPGA
SMALLEST_RAM = 5  # elements; fewer are cheaper as registers behind a multiplexer
PREPARE = "(prepare)"  # stands beside the entry points' names, for the part of the step that is done between samples


@dataclass(eq=False)
class WordTable:
    """The contents of a ROM, as unsigned words."""

    name: str
    words: list[int]
    bits: int


class Kind(NamedTuple):
    """Operations of one kind can share a unit."""

    op: str
    table: Table | WordTable | None = None
    bounds: tuple[int, int] | None = None  # of a clamp, which is three times the size if they vary

    @property
    def multiplies(self) -> bool:
        return self.op in ("multiply", "lookup")


MAC, ADD, COPY = Kind("mac"), Kind("add"), Kind("copy")
MULTIPLY = Kind("multiply")  # a * b + an addend


@dataclass(eq=False)
class Site:
    """One expression of a stage. All of its elements go through the same unit."""

    kind: Kind
    stage: Stage
    name: str


class Word(NamedTuple):
    """The register of one element of an argument, of a state, or of what is prepared for the next step."""

    buffer: Buffer
    element: int

    @property
    def bits(self) -> int:
        buffer, element = self
        if buffer.kind == "scratch":
            return max(2, width(int(buffer.lo[element])), width(int(buffer.hi[element])))
        return buffer.bits


class Wiring(NamedTuple):
    """Shifts by constants, which cost no logic: ``(x >> right)``, cut to ``keep`` unsigned bits, ``<< left``."""

    right: int = 0
    keep: int | None = None
    left: int = 0


class Ref(NamedTuple):
    source: "Op | Word"
    wiring: Wiring = Wiring()
    limit: int | None = None  # the bits that a state is clamped to as it is read, before the wiring


Operand = Ref | int


@dataclass(eq=False)
class Op:
    site: Site
    element: int
    operands: tuple[Operand, ...]
    bits: int


@dataclass(eq=False)
class RowSum(Op):
    """``bias + weights . operands``. Rows of one position share their tuple of operands."""

    weights: Ints
    bias: int


@dataclass(eq=False)
class Test(Op):
    """Raises ``mask`` in the status if the first operand lies outside the other two."""

    mask: int


class InputTest(NamedTuple):
    """A test of an input against constants: cheaper as logic of its own than as a turn on a unit."""

    word: Word
    lo: int
    hi: int
    mask: int


@dataclass
class Flow:
    ops: list[Op] = field(default_factory=list)  # operands first
    writes: dict[Word, Operand] = field(default_factory=dict)
    input_tests: list[InputTest] = field(default_factory=list)

    def prune(self) -> None:
        """Drop the operations that no write or test needs."""
        live = set(producers(tuple(self.writes.values())))
        for op in reversed(self.ops):
            if op in live or isinstance(op, Test):
                live.update([op, *producers(op.operands)])
        self.ops = [op for op in self.ops if op in live]

    def words_read(self) -> set[Word]:
        shared = {id(op.operands): op.operands for op in self.ops}
        operands = chain(self.writes.values(), *shared.values())
        return {x.source for x in operands if isinstance(x, Ref) and isinstance(x.source, Word)}


def width(x: Operand) -> int:
    """In two's complement."""
    if isinstance(x, int):
        return max(x, -x - 1).bit_length() + 1
    right, keep, left = x.wiring
    return left + (max((x.limit or x.source.bits) - right, 1) if keep is None else keep + 1)


def shifted(x: Operand, left: int) -> Operand:
    """``floor(x * 2**left)``. Only a whole value, not a limb, may go to the right."""
    if isinstance(x, int):
        return x << left if left >= 0 else x >> -left
    total = x.wiring.left + left
    return x._replace(wiring=Wiring(x.wiring.right + max(-total, 0), x.wiring.keep, max(total, 0)))


def limbs(x: Operand) -> list[Operand]:
    """Factors that fit a multiplier, lowest first: ``x = sum(limb[i] << (FACTOR_BITS - 1) * i)``."""
    size = FACTOR_BITS - 1
    if width(x) <= FACTOR_BITS:
        return [x]
    low: Operand
    if isinstance(x, int):
        low = x & ((1 << size) - 1)
    else:
        low = x._replace(wiring=x.wiring._replace(keep=size - x.wiring.left)) if x.wiring.left < size else 0
    return [low, *limbs(shifted(x, -size))]


def origin(x: Operand) -> Site | Buffer | None:
    """Values of one origin come at about the same time."""
    if isinstance(x, int):
        return None
    return x.source.buffer if isinstance(x.source, Word) else x.source.site


def producers(operands: tuple[Operand, ...]) -> list[Op]:
    return [x.source for x in operands if isinstance(x, Ref) and isinstance(x.source, Op)]
