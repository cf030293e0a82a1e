"""Breaks stages into single operations. Copies and constant shifts become wiring, and wide products limbs."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from fixwing_codegen.arrays import Ints
from fixwing_codegen.backends.glossary import Glossary
from fixwing_codegen.backends.verilog.flow import (
    ADD,
    COPY,
    FACTOR_BITS,
    MAC,
    MULTIPLY,
    PREPARE,
    SMALLEST_RAM,
    Flow,
    InputTest,
    Kind,
    Op,
    Operand,
    Ref,
    RowSum,
    Site,
    Test,
    Wiring,
    Word,
    limbs,
    shifted,
    width,
)
from fixwing_codegen.backends.verilog.walks import Walker
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.ir import expr as ops
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.early import Split
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Check, Dot, Map, Reduce, Stage, Walk

_LIMB = FACTOR_BITS - 1
_ADDEND_BITS = 47  # what a DSP block can add to its product
_UNITS: dict[type[ops.Expr], str] = {
    ops.Add: "add",
    ops.Subtract: "subtract",
    ops.ShiftRight: "shift",
    ops.Maximum: "maximum",
    ops.Minimum: "minimum",
    ops.Less: "less",
    ops.Equal: "equal",
    ops.Select: "select",
    ops.Absolute: "absolute",
    ops.BitLength: "bit_length",
}


def scalarize(program: Program, split: Split | None = None) -> dict[str, Flow]:
    """With a split, the step is its late part, and the early part comes last, as ``PREPARE``."""
    dots = (stage for stages in program.functions.values() for stage in stages if isinstance(stage, Dot))
    new_maker = partial(_Scalarizer, {}, Glossary(program), {view.buffer for dot in dots for view in dot.x})
    makers = {name: new_maker() for name in program.interface.entries}
    for name, entry in program.interface.entries.items():
        makers[name].streams_copies = not entry.routine
    if split is None:
        return {name: maker.run(program.functions[name]) for name, maker in makers.items()}
    early = new_maker()
    early.follow(split.early)
    # Constants and copies of the state need no register of their own.
    carried = {word: x for word, x in early.memory.items() if isinstance(x, Ref) and isinstance(x.source, Op)}
    makers["step"].memory = {word: x for word, x in early.memory.items() if word not in carried}
    flows = {name: maker.run((program.functions | {"step": split.late})[name]) for name, maker in makers.items()}
    read = flows["step"].words_read()
    early.flow.writes = {word: x for word, x in carried.items() if word in read}
    early.flow.prune()
    return flows | {PREPARE: early.flow} if early.flow.writes else flows


class _Scalarizer:
    stage: Stage

    def __init__(self, tables: dict[Hashable, ops.Table], glossary: Glossary, layer_inputs: set[Buffer]) -> None:
        self.tables, self.name, self.layer_inputs = tables, glossary.name, layer_inputs
        self.flow = Flow()
        self.memory: dict[Word, Operand] = {}
        self.sites: dict[Hashable, Site] = {}
        self.wide_factors: dict[ops.Expr, tuple[Operand, Operand]] = {}  # of this element's products
        self.element = 0
        self.streams_copies = False  # for a call that is in no hurry

    def run(self, stages: Sequence[Stage]) -> Flow:
        self.follow(stages)
        self.flow.writes = {w: x for w, x in self.memory.items() if w.buffer.kind != "scratch" and x != Ref(w)}
        if self.streams_copies:
            self._stream_copies()
        self.flow.prune()
        return self.flow

    def _stream_copies(self) -> None:
        """Copy one state to another an element a cycle, so that both can lie in RAMs."""
        for word, x in self.flow.writes.items():
            buffer, self.element = word
            is_stored = isinstance(x, Ref) and isinstance(x.source, Word) and x.source.buffer.kind == "state"
            if is_stored and buffer.kind == "state" and buffer.size >= SMALLEST_RAM:
                self.flow.writes[word] = self._emit(buffer, COPY, (x,), width(x), self.name(buffer))

    def follow(self, stages: Sequence[Stage]) -> None:
        for self.stage in stages:
            self.sites = {}
            match self.stage:
                case Dot():
                    self._dot(self.stage)
                case Walk():
                    self._walk(self.stage)
                case Reduce():
                    self._reduce(self.stage)
                case Map():
                    self._map(self.stage)

    def _load(self, buffer: Buffer, index: Ints) -> list[Operand]:
        words = [Word(buffer, element) for element in index.tolist()]
        return [self.memory.get(word, Ref(word)) for word in words]

    def _site(self, key: Hashable, kind: Kind, name: str) -> Site:
        if (key, kind) not in self.sites:
            self.sites[key, kind] = Site(kind, self.stage, name)
        return self.sites[key, kind]

    def _emit(self, key: Hashable, kind: Kind, operands: Sequence[Operand], bits: int, name: str = "") -> Ref:
        self.flow.ops.append(Op(self._site(key, kind, name), self.element, tuple(operands), bits))
        return Ref(self.flow.ops[-1])

    def _sum(self, key: Hashable, terms: list[Operand], bits: int) -> Operand:
        total, *rest = terms or [0]
        for place, term in enumerate(rest, 1):
            needed = bits if place == len(rest) else max(width(total), width(term)) + 1
            total = self._emit((key, place), ADD, (total, term), needed)
        return total

    def _map(self, stage: Map) -> None:
        def each(values: Ints) -> list[int]:
            return np.broadcast_to(values, stage.length).tolist()

        loads = {e: self._load(e.buffer, e.index) for e in stage.exprs if isinstance(e, ops.Load)}
        ranges = {e: list(zip(each(e.bounds.lo), each(e.bounds.hi), strict=True)) for e in stage.exprs}
        bits = {e: e.bounds.bits for e in stage.exprs}
        uses = Counter([*stage.roots, *(operand for e in stage.exprs for operand in e.operands)])
        # The way to the MAC array is long, and leaves no time in the cycle for both a product and a sum.
        leaving = [store.value for store in stage.stores if store.buffer in self.layer_inputs]
        leaving = [e.a if isinstance(e, ops.ShiftRight) else e for e in leaving]
        rounds = {e for e in stage.exprs if isinstance(e, ops.Add) and uses[e.a] == 1 and e not in leaving}
        for self.element in range(stage.length):
            values: dict[ops.Expr, Operand] = {}
            self.wide_factors = {}
            for expr in stage.exprs:
                lo, hi = ranges[expr][self.element]
                if lo == hi:
                    values[expr] = lo
                elif isinstance(expr, ops.Load):
                    values[expr] = loads[expr][self.element]
                elif isinstance(expr, ops.Add) and expr in rounds and self._absorb(expr, values, bits[expr]):
                    values[expr] = values[expr.a]
                elif isinstance(expr, ops.ShiftRight) and (
                    rescaled := self._rescaled(expr, values, uses, bits[expr]) or self._rounded(expr, values, uses)
                ):
                    values[expr] = rescaled
                else:
                    values[expr] = self._apply(expr, [values[operand] for operand in expr.operands], bits[expr])
            for store in stage.stores:
                self.memory[Word(store.buffer, int(store.index[self.element]))] = values[store.value]
            for check in stage.checks:
                value, low, high = (ranges[e][self.element] for e in (check.value, check.lo, check.hi))
                if value[0] < low[1] or value[1] > high[0]:
                    self._check(check, values[check.value], values[check.lo], values[check.hi])

    def _absorb(self, add: ops.Add, values: dict[ops.Expr, Operand], bits: int) -> bool:
        """Have the multiplier add the constant that rounds its product, as a DSP block can."""
        match values[add.a], values[add.b]:
            case Ref(Op() as product), int(constant) if product.site is self.sites.get((add.a, MULTIPLY)):
                product.operands, product.bits = (*product.operands[:2], constant), bits
                return True
        return False

    def _rescaled(
        self, shift: ops.ShiftRight, values: dict[ops.Expr, Operand], uses: Counter[ops.Expr], bits: int
    ) -> Operand | None:
        """A wide product that is only rounded and shifted, made anew. That leaves its first form unused."""
        product, right = shift.a, values[shift.b]
        rounding: Operand = 0
        if isinstance(product, ops.Add) and uses[product] == 1:
            rounding = values[product.b]
            product = product.a
        if product not in self.wide_factors or uses[product] > 1 or not isinstance(right, int):
            return None
        return self._wide_product(shift, *self.wide_factors[product], rounding, right, bits)

    def _rounded(
        self, shift: ops.ShiftRight, values: dict[ops.Expr, Operand], uses: Counter[ops.Expr]
    ) -> Operand | None:
        """Bits below a rounding constant cannot carry. Without them, every rounding adds 1 and can share a unit."""
        match values[shift.a], values[shift.b]:
            case Ref(Op(operands=(Ref() as x, int(constant))) as total), int(right) if (
                total.site is self.sites.get((shift.a, ADD)) and uses[shift.a] == 1 and constant
            ):
                idle = min((constant & -constant).bit_length() - 1, right)
                total.operands, total.bits = (shifted(x, -idle), constant >> idle), max(total.bits - idle, 2)
                return shifted(Ref(total), idle - right)
        return None

    def _apply(self, expr: ops.Expr, operands: list[Operand], bits: int) -> Operand:
        if all(isinstance(x, int) for x in operands):
            return int(expr.evaluate(*map(np.asarray, operands)))
        x, last = operands[0], operands[-1]
        match expr:
            case ops.ShiftRight() if isinstance(last, int):
                return shifted(x, -last)
            case ops.Multiply(b=ops.Const(value=factors)) if isinstance(last, int) and _are_shifts(factors):
                return shifted(x, last.bit_length() - 1) if last else 0
            case ops.Multiply(a=a, b=b) if _is_truth(a.bounds) or _is_truth(b.bounds):
                chosen = (x, last, 0) if _is_truth(a.bounds) else (last, x, 0)
                return self._emit(expr, Kind("select"), chosen, bits, self.name(expr))
            case ops.Multiply():
                return self._multiply(expr, x, last, bits)
            case ops.Clamp() if limited := _limited_state(x, expr):
                return limited
            case ops.Clamp():
                return self._emit(expr, Kind("clamp", bounds=(expr.lo, expr.hi)), (x,), bits, self.name(expr))
            case ops.Mantissa():
                length = self._emit(expr, Kind("bit_length"), (x,), 6)
                return self._emit(expr, Kind("shift"), (shifted(x, expr.bits), length), bits, self.name(expr))
            case ops.Lookup(table=table):
                table = self.tables.setdefault((table.knots.tobytes(), table.fraction_bits), table)
                return self._emit(expr, Kind("lookup", table), (shifted(x, -expr.shift),), bits, self.name(expr))
        if type(expr) not in _UNITS:
            raise FixwingError(f"The verilog target lacks the op {type(expr).__name__}, in {self.stage.title!r}.")
        return self._emit(expr, Kind(_UNITS[type(expr)]), operands, bits, self.name(expr))

    def _multiply(self, expr: ops.Expr, a: Operand, b: Operand, bits: int) -> Operand:
        if max(width(a), width(b)) <= FACTOR_BITS:
            return self._emit(expr, MULTIPLY, (a, b, 0), bits, self.name(expr))
        self.wide_factors[expr] = (a, b)
        return self._wide_product(expr, a, b, 0, 0, bits)

    def _wide_product(self, expr: ops.Expr, a: Operand, b: Operand, total: Operand, right: int, bits: int) -> Operand:
        """``(a * b + total) >> right``, limb by limb. Each multiplier adds the total so far, less its dropped bits."""
        pairs = [(i, j, p, q) for i, p in enumerate(limbs(a)) for j, q in enumerate(limbs(b)) if p != 0 and q != 0]
        dropped = 0
        for count, (i, j, p, q) in enumerate(sorted(pairs, key=lambda pair: pair[0] + pair[1]), 1):
            place = _LIMB * (i + j)
            total, dropped = shifted(total, dropped - min(place, right)), min(place, right)
            left, size, key = place - dropped, width(p) + width(q), (expr, i, j)
            needed = bits + right - dropped if count == len(pairs) else max(size + left, width(total)) + 1
            if width(p) + left <= FACTOR_BITS and width(total) <= _ADDEND_BITS:
                total = self._emit(key, MULTIPLY, (shifted(p, left), q, total), needed, self.name(expr))
            else:
                product = self._emit(key, MULTIPLY, (p, q, 0), size, self.name(expr))
                total = self._emit(key, ADD, (total, shifted(product, left)), needed)
        return shifted(total, dropped - right)

    def _check(self, check: Check, value: Operand, lo: Operand, hi: Operand) -> None:
        match value, lo, hi:
            case Ref(Word() as word, wiring), int(low), int(high) if word.buffer.kind == "input" and wiring == Wiring():
                self.flow.input_tests.append(InputTest(word, low, high, check.mask))
            case _:
                site = self._site(check, Kind("check"), self.name(check.value))
                self.flow.ops.append(Test(site, self.element, (value, lo, hi), 1, check.mask))

    def _dot(self, stage: Dot) -> None:
        site, bits, groups = self._site(stage, MAC, self.name(stage.out)), stage.out.bounds.bits, stage.groups
        rows = len(stage.bias) // groups
        indices = [view.index.reshape(stage.positions * groups, -1) for view in stage.x]
        for position in range(stage.positions * groups):
            own = slice(position % groups * rows, (position % groups + 1) * rows)
            places = zip(stage.x, indices, strict=True)
            columns = [x for view, index in places for x in self._load(view.buffer, index[position])]
            refs, weights, bias = _distinct_columns(columns, stage.weights[own], stage.bias[own])
            blocks = _limb_blocks(refs, weights)
            for row in range(rows):
                self.element = position * rows + row
                terms: list[Operand] = []
                start = int(bias[row])
                for operands, block, left in blocks:
                    if block[row].any():
                        offset, start = (0, start) if left else (start, 0)
                        reach = (int(np.abs(block[row]).sum()) << _LIMB) + abs(offset)
                        needed = bits if len(blocks) == 1 and not left else width(reach)
                        self.flow.ops.append(RowSum(site, self.element, operands, needed, block[row], offset))
                        terms.append(shifted(Ref(self.flow.ops[-1]), left))
                self.memory[Word(stage.out, self.element)] = self._sum(stage, terms + [start] * bool(start), bits)

    def _walk(self, stage: Walk) -> None:
        walker = Walker(stage, self.name(stage.out), self._emit)
        for self.element, index in enumerate(stage.x.index):
            sums = walker.sums(self._load(stage.x.buffer, index))
            self.memory |= {Word(stage.out, place): x for place, x in enumerate(sums, self.element * len(sums))}

    def _reduce(self, stage: Reduce) -> None:
        """A chain, which takes each value in the cycle that it arrives."""
        kind = Kind({"sum": "add", "max": "maximum", "min": "minimum"}[stage.op.removeprefix("arg")])
        bits = stage.out.bounds.bits if stage.op == "sum" else stage.x.bounds.bits
        for self.element, index in enumerate(stage.x.index):
            result, *rest = self._load(stage.x.buffer, index)
            best: Operand = 0
            for place, x in enumerate(rest, 1):
                if stage.op.startswith("arg"):
                    wins = self._emit(stage, Kind("less"), (x, result) if stage.op == "argmin" else (result, x), 2)
                    best = self._emit(
                        stage, Kind("select"), (wins, place, best), width(len(rest)), self.name(stage.out)
                    )
                result = self._emit(stage, kind, (result, x), bits, self.name(stage.out))
            self.memory[Word(stage.out, self.element)] = best if stage.op.startswith("arg") else result


def _limited_state(x: Operand, clamp: ops.Clamp) -> Ref | None:
    """A state, read through the clamp to its format.

    Where only the core writes a register, its top bits are copies of the sign, and synthesis drops them and the clamp.
    It could not if the clamp shared a unit. After a RAM, the clamp fits in the LUTs that hide a blank element.
    """
    if not isinstance(x, Ref) or not isinstance(word := x.source, Word) or x != Ref(word):
        return None
    bits = width(clamp.hi)
    is_format = 1 < bits < word.bits and (clamp.lo, clamp.hi) == Interval.signed(bits).hull
    return x._replace(limit=bits) if word.buffer.kind == "state" and is_format else None


def _is_truth(bounds: Interval) -> bool:
    return bounds.hull == (0, 1)


def _are_shifts(factors: Ints) -> bool:
    return bool(((factors >= 0) & (factors & (factors - 1) == 0)).all())


def _distinct_columns(columns: list[Operand], weights: Ints, bias: Ints) -> tuple[list[Operand], Ints, Ints]:
    """Constant columns join the bias, and repeated ones add their weights."""
    places = {x: place for place, x in enumerate(dict.fromkeys(x for x in columns if isinstance(x, Ref)))}
    if len(places) == len(columns):
        return columns, weights, bias
    merged = np.zeros((len(bias), len(places)), np.int64)
    for x, column in zip(columns, weights.T, strict=True):
        if isinstance(x, Ref):
            merged[:, places[x]] += column
        else:
            bias = bias + x * column
    return list(places), merged, bias


def _limb_blocks(columns: list[Operand], weights: Ints) -> list[tuple[tuple[Operand, ...], Ints, int]]:
    """Layers whose factors fit a multiplier, and how far to shift each before they are added."""
    weight_limbs = [weights]
    while (rest := weight_limbs[-1]).size and (rest.min() < -(1 << _LIMB) or rest.max() >= 1 << _LIMB):
        weight_limbs[-1:] = [rest & ((1 << _LIMB) - 1), rest >> _LIMB]
    split = [limbs(x) for x in columns]
    blocks = []
    for i in range(max(map(len, split), default=0)):
        kept = [place for place, parts in enumerate(split) if i < len(parts) and parts[i] != 0]
        operands = tuple(split[place][i] for place in kept)
        blocks += [(operands, limb[:, kept], _LIMB * (i + j)) for j, limb in enumerate(weight_limbs) if kept]
    return blocks
