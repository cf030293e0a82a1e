"""Runs a float graph in NumPy, many runs side by side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.nodes import Node, Source

# One run from init: for each input argument, its values as [ticks, size]. NaN marks an absent value.
Run = dict[str, Floats]
# Sees each node's values, [size, runs], as they are computed.
Observer = Callable[[Node, Floats], None]
# Sees all that one call read and computed: the elements' ids, and their values as [ids, runs].
Survey = Callable[[Ints, Floats], None]

WATCHED = "watched elements"
_VALUES_AT_ONCE = 1 << 23


def run_length(run: Run) -> int:
    return len(next(iter(run.values())))


def batches(runs: Sequence[Run], most: int) -> Iterator[tuple[list[int], dict[str, Floats]]]:
    """Runs of equal length, stacked as [runs, ticks, size], with their places in ``runs``."""
    by_length: dict[int, list[int]] = {}
    for place, run in enumerate(runs):
        by_length.setdefault(run_length(run), []).append(place)
    for places in by_length.values():
        for first in range(0, len(places), most):
            some = places[first : first + most]
            yield some, {name: np.stack([runs[place][name] for place in some]) for name in runs[0]}


def heads(runs: Sequence[Run], ticks: int) -> list[Run]:
    return [{name: values[:ticks] for name, values in run.items()} for run in runs]


def joined(runs: Sequence[Mapping[str, Floats]]) -> Run:
    """End to end."""
    return dict(runs[0]) if len(runs) == 1 else {name: np.concatenate([r[name] for r in runs]) for name in runs[0]}


def in_columns(runs: Sequence[Mapping[str, Floats]]) -> Run:
    """As ``joined``, with each column's values side by side in memory, where NumPy reduces them many times faster."""
    wholes = {name: np.empty((sum(len(r[name]) for r in runs), x.shape[1]), order="F") for name, x in runs[0].items()}
    return {name: np.concatenate([run[name] for run in runs], out=whole) for name, whole in wholes.items()}


def parted(whole: Run, like: Sequence[Run]) -> list[Run]:
    """The reverse of ``joined``."""
    ends = np.cumsum([run_length(run) for run in like]).tolist()
    return [{name: x[start:end] for name, x in whole.items()} for start, end in zip([0, *ends], ends, strict=False)]


def simulate(
    graph: Graph,
    runs: Sequence[Run],
    observe: Observer | None = None,
    survey: Survey | None = None,
    *,
    start: Floats | None = None,
    watched: Ints | None = None,
) -> list[dict[str, Floats]]:
    """Call the routine entry points on every tick. Returns each run's output arguments and flags, [ticks, size].

    ``start`` is [runs, ``graph.state_ids``], in place of init. The ``watched`` elements are returned as ``WATCHED``.
    """
    results: list[dict[str, Floats]] = [{} for _ in runs]
    for places, inputs in batches(runs, max(1, _VALUES_AT_ONCE // graph.size)):
        stepper = Stepper(graph, len(places), None if start is None else start[places], watched)
        ticks = next(iter(inputs.values())).shape[1]
        recorded = {name: np.zeros((len(places), ticks, size)) for name, size in stepper.sizes.items()}
        for tick in range(ticks):
            for name, values in stepper.tick({n: x[:, tick] for n, x in inputs.items()}, observe, survey).items():
                recorded[name][:, tick] = values
        for row, place in enumerate(places):
            results[place] = {name: values[row] for name, values in recorded.items()}
    return results


@dataclass
class EntryCall:
    """One routine entry point, as element ids."""

    nodes: list[Node]
    results: dict[str, Ints]  # output arguments and flags
    kept: Ints  # the state's elements, and those that they are set to
    updates: Ints

    @cached_property
    def touched(self) -> Ints:
        return np.concatenate([np.zeros(0, np.int64), *(node.ids for node in self.nodes)])


def routine_calls(graph: Graph) -> list[EntryCall]:
    calls, none = [], np.zeros(0, np.int64)
    for entry in (graph.interface.entries[name] for name in graph.interface.routine):
        results = {name: graph.output_ids(name) for name in entry.outputs}
        results |= {tensor: graph.results[tensor].ids.ravel() for tensor in entry.flags.values()}
        kept = np.concatenate([none, *(graph.states[name].ids.ravel() for name in entry.updates)])
        updates = np.concatenate([none, *(graph.results[tensor].ids.ravel() for tensor in entry.updates.values())])
        calls.append(EntryCall(graph.nodes_of(entry), results, kept, updates))
    return calls


class Stepper:
    """Some runs side by side, a tick at a time."""

    def __init__(self, graph: Graph, count: int, start: Floats | None = None, watched: Ints | None = None) -> None:
        self.graph, self.calls, self.memory = graph, routine_calls(graph), np.zeros((graph.size, count))
        self.memory[graph.state_ids] = graph.initial_state[:, None] if start is None else start.T
        if watched is not None:
            self.calls[0].results[WATCHED] = watched
        self.sizes = {name: len(ids) for call in self.calls for name, ids in call.results.items()}

    def tick(self, inputs: Run, observe: Observer | None = None, survey: Survey | None = None) -> dict[str, Floats]:
        """From each input argument to each result, all as [runs, size]."""
        results: dict[str, Floats] = {}
        for call in self.calls:
            results |= self._evaluate(call, inputs, observe)
            if survey:
                whole = len(call.touched) == len(self.memory)
                survey(call.touched, self.memory if whole else self.memory[call.touched])
            self.memory[call.kept] = self.memory[call.updates]
        return results

    def peek(self, inputs: Run, observe: Observer | None = None) -> Floats:
        """What ``step`` would give, with the state left as it is."""
        return self._evaluate(self.calls[0], inputs, observe)["out"]

    def _evaluate(self, call: EntryCall, inputs: Run, observe: Observer | None) -> dict[str, Floats]:
        memory = self.memory
        with np.errstate(all="ignore"):  # the side that a select discards may divide by zero
            for node in call.nodes:
                place = memory[node.start : node.start + node.size]
                if not isinstance(node, Source):
                    place[:] = node.evaluate(*[memory.take(ids, axis=0) for ids in node.operands])
                elif not node.is_state:
                    place[:] = inputs[node.name].T
                if observe:
                    observe(node, place)
        return {name: memory[ids].T for name, ids in call.results.items()}
