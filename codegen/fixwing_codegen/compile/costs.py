"""What a program costs, roughly, with no compiler. It weighs one choice of widths against another."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.nodes import Affine, Constant, Function, Linear, Source
from fixwing_codegen.ir.expr import Const, Lookup
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Dot, Map, Stage, Walk

# Cortex-M4 instructions, with their loads and loops.
_PRODUCT, _LONG_SUM, _WIDE_PRODUCT = 0.73, 1.05, 4.4
_OP, _WIDE_OP, _LOOKUP, _TERM, _LEVEL = 1.0, 2.5, 6.0, 3.0, 10.0
_CALL, _INPUT, _STORE, _ROW, _FUNCTION, _ELEMENT = 50.0, 12.0, 1.0, 4.0, 8.0, 3.0


@dataclass(frozen=True)
class Cost:
    instructions: int  # of one sample
    weight_bytes: int

    @classmethod
    def of(cls, program: Program) -> "Cost":
        stages = [stage for name in program.interface.per_sample for stage in program.functions[name]]
        tables = {stage.weights.tobytes(): stage.weights for stage in stages if isinstance(stage, Dot)}
        stored = sum(weights.size * _bytes_each(weights) for weights in tables.values())
        return cls(round(sum(map(_instructions, stages))), stored)


def rough_instructions(graph: Graph, calls: tuple[str, ...]) -> int:
    """Of these entry points, from the float graph alone. It ranks models that are not worth compiling."""
    total = _CALL + _INPUT * graph.inputs["in"].size
    for entry in (graph.interface.entries[name] for name in calls):
        total += _STORE * sum(graph.states[name].size for name in entry.updates)
        for node in graph.nodes_of(entry):
            if isinstance(node, Linear):
                each = _LONG_SUM if node.wide else _PRODUCT
                total += each * len(node.operands[0]) * node.weights.size + _ROW * node.size
            elif not isinstance(node, Source | Constant | Affine):
                total += (_FUNCTION if isinstance(node, Function) else _ELEMENT) * node.size
    return round(total)


def work_by_stage(graph: Graph) -> dict[str, float]:
    """What widening each would cost is about in proportion to this."""
    work: Counter[str] = Counter()
    for node in graph.nodes:
        work[node.stage] += 4 * node.size + (
            len(node.operands[0]) * node.weights.size if isinstance(node, Linear) else 0
        )
    return dict(work)


def _bytes_each(weights: np.ndarray) -> int:
    return next(size for size in (1, 2, 4, 8) if Interval(weights, weights).bits <= 8 * size)


def _instructions(stage: Stage) -> float:
    if isinstance(stage, Map):
        exprs = [expr for expr in stage.exprs if not isinstance(expr, Const)]
        each = sum(_LOOKUP if isinstance(e, Lookup) else _OP if e.bounds.bits <= 32 else _WIDE_OP for e in exprs)
        return stage.length * (each + len(stage.stores) + 2 * len(stage.checks))
    if isinstance(stage, Dot):
        is_wide = stage.x_bounds.bits > 16 or _bytes_each(stage.weights) > 2
        each = _WIDE_PRODUCT if is_wide else _LONG_SUM if stage.sum_bits > 32 else _PRODUCT
        return each * stage.positions * stage.weights.size
    if isinstance(stage, Walk):
        return _LEVEL * len(stage.x.index) * int(stage.trees.depths.sum() + len(stage.trees.roots))
    return _TERM * stage.x.index.size
