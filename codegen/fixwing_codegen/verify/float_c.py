"""The float graph in compiled C. NumPy is quick across many runs, and this along one long one."""

import atexit
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.backends.templates import write_template
from fixwing_codegen.graph import nodes
from fixwing_codegen.graph.evaluate import Run, routine_calls, run_length
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.ranges import Ranges
from fixwing_codegen.verify.host import compile_library, loaded
from fixwing_codegen.verify.tools import work_folder

_OPS = [
    *("read", "write", "commit", "tally", "linear", "copy", "affine", "clip", "round", "power"),
    *(*nodes.ELEMENTWISE, *nodes.FUNCTIONS, *nodes.REDUCTIONS),
]
_PANEL = 8  # rows of a layer that are summed together
_SIGNATURE = """void fixwing_simulate(int32_t *, int32_t, int32_t *, double *, double *, double *, int64_t, double *,
    double *, double *);"""


class CompiledGraph:
    def __init__(self, graph: Graph, *, surveys: bool = False) -> None:
        self.graph, self.results, self._surveys = graph, dict[str, int](), surveys
        self._code: list[list[int]] = []
        self._ids, self._numbers = _Table(np.int32), _Table(np.float64)
        self._constants = np.nan_to_num(graph.constants(np.arange(graph.size))[1], posinf=np.inf, neginf=-np.inf)
        self._tally = np.tile([np.inf, -np.inf, 0.0, 0.0], (graph.size if surveys else 1, 1))
        for ids in (tensor.ids for tensor in graph.inputs.values()):
            self._emit("read", (), start=int(ids[0]), size=len(ids))
        for call in routine_calls(graph):
            for node in call.nodes:
                self._emit_node(node)
            if surveys:
                self._emit("tally", (call.touched,), numbers=self._ids.add(call.touched))
            for name, ids in call.results.items():
                self._emit("write", (ids,))
                self.results[name] = len(ids)
            self._emit("commit", (call.updates,), numbers=self._ids.add(call.kept))

    def simulate(self, runs: Sequence[Run], start: Floats | None = None) -> list[dict[str, Floats]]:
        """As ``evaluate.simulate``."""
        graph, (ffi, library) = self.graph, _interpreter()
        code, ids, numbers = np.array(self._code, np.int32), self._ids.whole(), self._numbers.whole()
        state_ids, initial, ends = graph.state_ids, graph.initial_state, np.cumsum(list(self.results.values()))

        def simulated(place: int) -> dict[str, Floats]:
            memory, spare, ticks = self._constants.copy(), np.zeros(3 * code[:, 3].max() + 1), run_length(runs[place])
            memory[state_ids] = initial if start is None else start[place]
            inputs = np.ascontiguousarray(np.hstack([runs[place][name] for name in graph.inputs]), float)
            written = np.zeros((ticks, ends[-1]))
            whole = [ffi.from_buffer("int32_t[]", array) for array in (code, ids)]
            real = [ffi.from_buffer("double[]", x) for x in (numbers, memory, spare, inputs, written, self._tally)]
            library.fixwing_simulate(whole[0], len(code), whole[1], *real[:3], ticks, *real[3:])
            return dict(zip(self.results, np.split(written, ends[:-1], axis=1), strict=True))

        # A survey adds all runs into one tally, so they must take turns.
        with ThreadPoolExecutor(1 if self._surveys else os.cpu_count()) as pool:
            return list(pool.map(simulated, range(len(runs))))

    @property
    def ranges(self) -> Ranges:
        """Of all that has been run, if it ``surveys``."""
        low, high, total, count = self._tally.T
        return Ranges.of_totals(self.graph, low, high, total, count)

    def _emit_node(self, node: nodes.Node) -> None:
        numbers: Sequence[Any] = ()
        match node:
            case nodes.Source() | nodes.Constant():
                return
            case nodes.Linear():
                op, numbers = "linear", (_panels(node),)
            case nodes.Affine():
                op, numbers = "affine", (node.gain, node.shift)
            case nodes.Clip() | nodes.Quantize() if node.low is not None:
                op, numbers = "clip", (node.low, node.high)
            case nodes.Round():
                op, numbers = "round", ([node.grid.step, node.grid.low, node.grid.high],)
            case nodes.Function():
                op, numbers = node.op, ([node.exponent],)
            case nodes.Elementwise() | nodes.Reduce():
                op = node.op
            case _:
                op = "copy"
        place = self._numbers.add(np.concatenate([np.zeros(0), *map(np.ravel, numbers)]))
        layer = (len(node.bias), node.groups) if isinstance(node, nodes.Linear) else (0, 0)
        self._emit(op, node.operands, node.start, node.size, place, layer)

    def _emit(
        self,
        op: str,
        operands: Sequence[Ints],
        start: int = 0,
        size: int = 0,
        numbers: int = 0,
        layer: tuple[int, int] = (0, 0),
    ) -> None:
        """``layer`` is its rows and its groups."""
        places = [-1, -1, -1]
        for number, ids in enumerate(operand.ravel() for operand in operands):
            are_neighbours = len(ids) > 0 and (np.diff(ids) == 1).all()
            places[number] = -1 - int(ids[0]) if are_neighbours else self._ids.add(ids)
        self._code.append([_OPS.index(op), start, size, operands[0].size if operands else 0, *places, numbers, *layer])


def _panels(layer: nodes.Linear) -> Floats:
    """[groups, panels, 1 + columns, rows of a panel], with the biases first."""
    rows = np.column_stack([layer.bias, layer.weights]).reshape(layer.groups, len(layer.bias) // layer.groups, -1)
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _PANEL), (0, 0)))
    return padded.reshape(layer.groups, -1, _PANEL, rows.shape[2]).swapaxes(2, 3)


class _Table:
    """Arrays end to end. Time steps share their weights, so an equal one is kept once."""

    def __init__(self, dtype: type) -> None:
        self._dtype, self._size = dtype, 0
        self._places: dict[bytes, int] = {}

    def add(self, values: np.ndarray) -> int:
        content = values.astype(self._dtype).tobytes()
        if content not in self._places:
            self._places[content], self._size = self._size, self._size + values.size
        return self._places[content]

    def whole(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._places), self._dtype)


@cache
def _interpreter() -> tuple[Any, Any]:
    """It is the same for every graph, so a process compiles it once."""
    held = ExitStack()
    atexit.register(held.close)
    work = held.enter_context(work_folder())
    source = work / "float_graph.c"
    write_template(source, "verify/float_graph.c.jinja", ops=_OPS, panel=_PANEL)
    flags = ["-O3", "-fno-trapping-math", "-fno-math-errno"]
    return held.enter_context(loaded(compile_library([*flags, source], work, "Compiling the float model"), _SIGNATURE))
