"""Splits the step into the part that reads no new sample, which can be done between samples, and the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fixwing_codegen.arrays import Bools, Ints
from fixwing_codegen.ir import compose
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.expr import Add, Expr, Less, Load, Maximum
from fixwing_codegen.ir.fuse import rewrite
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Check, Dot, Map, Reduce, Stage, Store, View, column_bounds, dot_bounds

_FEWEST_PRODUCTS = 32  # in the early part; carrying fewer results over costs what it saves
_FEWEST_OLD_COLUMNS = 16  # of a layer that is divided, likewise


@dataclass(frozen=True)
class Split:
    """``early`` and then ``late`` give the bits of the step.

    ``early`` reads only the state, writes only scratch buffers and raises no flag. So it must be run again after any
    call that changes the state, and may be run any number of times.
    """

    early: tuple[Stage, ...]
    late: tuple[Stage, ...]

    @property
    def carried(self) -> tuple[Buffer, ...]:
        """What ``early`` writes and ``late`` reads. ``late`` may write other elements of them."""
        read = {view.buffer for stage in self.late for view in stage.reads}
        written = dict.fromkeys(view.buffer for stage in self.early for view in stage.writes)
        return tuple(buffer for buffer in written if buffer in read)


def split_step(program: Program, most_divided_weights: int = 0) -> Split | None:
    """None where too little can be done early.

    A layer that reads both old and new values can be divided by columns, at the price of carrying a sum for each row.
    ``most_divided_weights`` limits the weights that go early in that way.
    """
    return split_stages(program.functions["step"], most_divided_weights)


def split_stages(stages: Sequence[Stage], most_divided_weights: int = 0) -> Split | None:
    if most_divided_weights:
        stages = _divide_layers(stages, most_divided_weights)
    known = _Known()
    parts = [known.take(stage) for stage in stages]
    wanted = _around_layers([part for part in parts if part])
    if sum(part.weights.size * part.positions for part in wanted if isinstance(part, Dot)) < _FEWEST_PRODUCTS:
        return None
    early: list[Stage] = []
    late: list[Stage] = []
    for stage, part in zip(stages, parts, strict=True):
        if part not in wanted:
            late.append(stage)
        elif isinstance(stage, Map) and isinstance(part, Map):
            unchecked, raising = _without_checks(part)
            early += unchecked
            late += [*raising, _remainder(stage, part)]
        else:
            early.append(stage)
    return Split(tuple(early), tuple(stage for stage in late if not isinstance(stage, Map) or stage.roots))


class _Known:
    """Follows, stage by stage, which elements the state alone decides."""

    def __init__(self) -> None:
        self._elements: dict[Buffer, Bools] = {}

    def of(self, buffer: Buffer) -> Bools:
        return self._elements.setdefault(buffer, np.full(buffer.size, buffer.kind == "state"))

    def take(self, stage: Stage) -> Stage | None:
        """The part of the next stage that can be done early."""
        part: Stage | None
        if isinstance(stage, Map):
            part = self._part_of_map(stage)
        else:
            is_known = all(self.of(view.buffer)[view.index].all() for view in stage.reads)
            part = stage if is_known and stage.out.kind == "scratch" else None
        for view in stage.writes:
            self.of(view.buffer)[view.index] = False
        for view in part.writes if part else ():
            self.of(view.buffer)[view.index] = True
        return part

    def _part_of_map(self, stage: Map) -> Map | None:
        known: set[Expr] = set()
        for expr in stage.exprs:
            if self.of(expr.buffer)[expr.index].all() if isinstance(expr, Load) else known.issuperset(expr.operands):
                known.add(expr)
        stores = tuple(store for store in stage.stores if store.value in known and store.buffer.kind == "scratch")
        checks = tuple(check for check in stage.checks if known.issuperset((check.value, check.lo, check.hi)))
        return Map(stage.title, stage.length, stores, checks) if stores else None


def _around_layers(parts: list[Stage]) -> set[Stage]:
    """The layers, what follows from them, and what those need. Other maps are not worth carrying."""
    wanted, written = set[Stage](), set[Buffer]()
    for part in parts:
        if isinstance(part, Dot) or any(view.buffer in written for view in part.reads):
            wanted.add(part)
            written.update(view.buffer for view in part.writes)
    read: set[Buffer] = set()
    for part in reversed(parts):
        if part in wanted or any(view.buffer in read for view in part.writes):
            wanted.add(part)
            read.update(view.buffer for view in part.reads)
    return wanted


def _without_checks(part: Map) -> tuple[list[Stage], list[Stage]]:
    """The map with each flag worked out as a value, and the stages that later raise it."""
    stores, joins, raising = list(part.stores), list[Stage](), list[Stage]()
    for mask in dict.fromkeys(check.mask for check in part.checks):
        outside = compose.const(0)
        for check in (check for check in part.checks if check.mask == mask):
            for beyond in (compose.fold(Less(check.value, check.lo)), compose.fold(Less(check.hi, check.value))):
                outside = beyond if compose.is_const(outside, 0) else compose.fold(Maximum(outside, beyond))
        each, found = _truths("is_outside", part.length), _truths("any_outside", 1)
        elements, first = np.arange(part.length), np.zeros(1, np.int64)
        stores.append(Store(each, elements, outside))
        joins.append(Reduce(f"{part.title} flags", "max", View(each, elements[None]), found))
        check = Check(mask, Load(found, first), compose.const(0), compose.const(0))
        raising.append(Map(f"raise {part.title} flags", 1, (), (check,)))
    return [Map(part.title, part.length, tuple(stores)), *joins], raising


def _truths(name: str, size: int) -> Buffer:
    return Buffer(name, "scratch", np.zeros(size, np.int64), np.ones(size, np.int64))


def _remainder(stage: Map, part: Map) -> Map:
    """The rest of a map, which loads what its early part has stored."""
    stores = tuple(store for store in stage.stores if store not in part.stores)
    rest = Map(stage.title, stage.length, stores, tuple(check for check in stage.checks if check not in part.checks))
    # A buffer's stated range can be wider than the value's, and an op further on may need the narrow one.
    loads = {store.value: Load(store.buffer, store.index) for store in part.stores if store.value.operands}
    loads = {value: load for value, load in loads.items() if load.bounds.within(value.bounds)}
    new: dict[Expr, Expr] = {}
    for expr in rest.exprs:
        operands = tuple(new[operand] for operand in expr.operands)
        new[expr] = loads.get(expr) or (expr if operands == expr.operands else expr.with_operands(operands))
    checks = tuple(Check(check.mask, new[check.value], new[check.lo], new[check.hi]) for check in rest.checks)
    return replace(rest, stores=tuple(replace(store, value=new[store.value]) for store in stores), checks=checks)


def _divide_layers(stages: Sequence[Stage], most_weights: int) -> tuple[Stage, ...]:
    """A layer becomes two, on its old and its new columns, and the maps that read it add their sums."""
    read_whole = {view.buffer for stage in stages if not isinstance(stage, Map) for view in stage.reads}
    known, result = _Known(), list[Stage]()
    halves: dict[Buffer, list[Dot]] = {}

    def add_halves(expr: Expr) -> Expr:
        if not (isinstance(expr, Load) and expr.buffer in halves):
            return expr
        return Add(*(Load(half.out, expr.index) for half in halves[expr.buffer]))

    for stage in stages:
        parts = [stage]
        if isinstance(stage, Map) and any(view.buffer in halves for view in stage.reads):
            parts = [rewrite(stage, add_halves)]
        elif isinstance(stage, Dot) and stage.groups == 1 and stage.out.kind == "scratch":
            is_old = np.concatenate([known.of(view.buffer)[view.index].all(axis=0) for view in stage.x])
            weights = int(is_old.sum()) * len(stage.bias)
            is_worth_it = _FEWEST_OLD_COLUMNS <= is_old.sum() < len(is_old) and weights <= most_weights
            if is_worth_it and stage.out not in read_whole:
                most_weights -= weights
                old = _on_columns(stage, is_old, stage.bias, "old")
                halves[stage.out] = [old, _on_columns(stage, ~is_old, np.zeros_like(stage.bias), "new")]
                parts = [*halves[stage.out]]
        for part in parts:
            known.take(part)
        result += parts
    return tuple(result)


def _on_columns(dot: Dot, is_taken: Bools, bias: Ints, age: str) -> Dot:
    views, weights = tuple(_columns_of(dot.x, is_taken)), dot.weights[:, is_taken]
    lo, hi = (np.tile(end, dot.positions) for end in dot_bounds(weights, bias, column_bounds(views)))
    out = Buffer(f"{dot.out.name}_of_{age}", "scratch", lo, hi)
    return Dot(f"{dot.title} on {age} samples", views, weights, bias, out)


def _columns_of(views: tuple[View, ...], is_taken: Bools) -> Iterator[View]:
    ends = np.cumsum([view.index.shape[1] for view in views])
    for view, taken in zip(views, np.split(is_taken, ends[:-1]), strict=True):
        if taken.any():
            yield View(view.buffer, view.index[:, taken])
