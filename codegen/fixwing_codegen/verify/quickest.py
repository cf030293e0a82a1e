"""Runs a graph or a program in NumPy or, where the runs are long and there is a compiler, in C. Both give the same."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import evaluate, ranges
from fixwing_codegen.graph.evaluate import Run, run_length
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.nodes import Forest
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Dot, Map, Stage, stage_work
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.float_c import CompiledGraph
from fixwing_codegen.verify.host import can_load_c
from fixwing_codegen.verify.runner import Runner

# Rough seconds: for NumPy to start an op and to do one element of it, for a multiply-add, and to compile.
_OP, _ELEMENT, _PRODUCT = 5e-6, 3e-9, 3e-10
_COMPILING_GRAPH, _COMPILING_PROGRAM, _COMPILING_OP, _COMPILING_WEIGHT = 0.5, 0.3, 1e-3, 4e-6


def simulate(graph: Graph, runs: Sequence[Run], start: Floats | None = None) -> list[dict[str, Floats]]:
    if _is_long(graph, runs):
        return CompiledGraph(graph).simulate(runs, start)
    return evaluate.simulate(graph, runs, start=start)


def survey(graph: Graph, runs: Sequence[Run]) -> ranges.Ranges:
    if not _is_long(graph, runs):
        return ranges.survey(graph, runs)
    compiled = CompiledGraph(graph, surveys=True)
    compiled.simulate(runs)
    return compiled.ranges


@contextmanager
def runner(program: Program, runs: Sequence[Run]) -> Iterator[Runner]:
    stages = [stage for name in program.interface.routine for stage in program.functions[name]]
    ops = 8 + sum(len(stage.exprs) + len(stage.stores) if isinstance(stage, Map) else 4 for stage in stages)
    elements = sum(map(_elements, stages))
    seconds = _ticks_in_series(runs) * ops * _OP + sum(map(run_length, runs)) * elements * _ELEMENT
    weights = sum(stage.weights.size for stage in stages if isinstance(stage, Dot))
    compiling = _COMPILING_PROGRAM + ops * _COMPILING_OP + weights * _COMPILING_WEIGHT
    if seconds > compiling and max(map(run_length, runs)) > 1 and can_load_c():
        with run_on_host(program) as machine:
            yield Runner(program, machine)
    else:
        yield Runner(program)


def _is_long(graph: Graph, runs: Sequence[Run]) -> bool:
    ticks, steps = _ticks_in_series(runs), sum(map(run_length, runs))
    # Across runs, NumPy multiplies matrices faster than the C does.
    saved = ticks * (8 + 2 * len(graph.nodes)) * _OP - (steps - ticks) * max(graph.work - 16 * graph.size, 0) * _PRODUCT
    has_trees = any(isinstance(node, Forest) for node in graph.nodes)  # which the C does not know
    return saved > _COMPILING_GRAPH and not has_trees and can_load_c()


def _ticks_in_series(runs: Sequence[Run]) -> int:
    """NumPy takes runs of one length side by side."""
    return sum({run_length(run) for run in runs})


def _elements(stage: Stage) -> int:
    # NumPy multiplies matrices as quickly as the C does, so only fetching a layer's columns counts.
    return sum(view.index.size for view in stage.reads) if isinstance(stage, Dot) else stage_work(stage)
