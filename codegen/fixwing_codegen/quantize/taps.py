"""Finds where a program's error arises.

A copy of the graph also gives out every value that leaves a stage. From those, each stage's own error is known: what
it gave, less what float arithmetic makes of what it was given. That error alone is then sent through the float graph.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.graph.evaluate import Run, run_length, simulate
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import Argument, Format, Signal
from fixwing_codegen.graph.nodes import Node, Source

# Changes tapped values, [taps, runs], in place. It is told their columns, the tick, and which runs these are.
_Edit = Callable[[Floats, Ints, int, Ints], None]

OUTPUTS = "outputs"
_MOST_VALUES, _FEWEST_RUNS = 25_000_000, 8  # that one search for the sources computes, unless that takes too few runs


class Taps:
    def __init__(self, graph: Graph) -> None:
        self.plain, interface = graph, graph.interface
        titles, stage_of = np.unique([node.stage for node in graph.nodes], return_inverse=True)
        leaves = np.zeros(graph.size, bool)
        for tensor in graph.results.values():
            leaves[tensor.ids] = True
        for node, stage in zip(graph.nodes, stage_of, strict=True):
            leaves[node.ids] |= isinstance(node, Source)
            for ids in node.operands:
                leaves[ids[stage_of[graph.owner_indices(ids)] != stage]] = True
        leaves &= ~graph.constants(np.arange(graph.size))[0]

        self.graph = copy.copy(graph)
        self.graph.results = dict(graph.results)
        self.graph.interface = replace(interface, arguments=dict(interface.arguments), entries=dict(interface.entries))
        self.arguments: list[str] = []
        self._visits: list[tuple[Ints, Ints]] = []  # for each node that a tick runs: its tapped places, their columns
        tapped: list[int] = []
        for entry in (interface.entries[name] for name in interface.routine):
            first = len(tapped)
            for node in graph.nodes_of(entry):
                places = np.flatnonzero(leaves[node.ids])
                self._visits.append((places, len(tapped) + np.arange(len(places))))
                tapped += (node.start + places).tolist()
            if len(tapped) > first:
                name = f"taps of {entry.name}"
                signal = Signal(name, (len(tapped) - first,), format=Format(32), tensor=name)
                self.graph.results[name] = Tensor(self.graph, tapped[first:])
                self.graph.interface.arguments[name] = Argument(name, (signal,), is_output=True)
                self.graph.interface.entries[entry.name] = replace(entry, outputs=(*entry.outputs, name))
                self.arguments.append(name)
        self._titles = titles[stage_of[graph.owner_indices(np.array(tapped, int))]]

    def shares(
        self, runs: Sequence[Run], results: Sequence[Mapping[str, Floats]], allowed: Mapping[str, Floats]
    ) -> dict[str, float]:
        """Each stage's share of the squared error, largest first.

        ``runs`` are of one length, and ``results`` are the tapped program's on them, or on longer ones that they
        begin. ``allowed`` is the error that counts as 1, for each element of each output argument.
        """
        if not self.arguments:  # the outputs are constants
            return {}
        ticks, titles = run_length(runs[0]), list(dict.fromkeys(self._titles.tolist()))
        count = max(_MOST_VALUES // (ticks * self.plain.size * (len(titles) + 1)), _FEWEST_RUNS)
        runs, results = runs[:count], results[:count]
        seen = np.array([np.hstack([result[name][:ticks] for name in self.arguments]) for result in results])
        own = np.zeros_like(seen)

        def follow(values: Floats, columns: Ints, tick: int, rows: Ints) -> None:
            errors = np.nan_to_num(seen[rows[:, None], tick, columns] - values.T, posinf=0.0, neginf=0.0)
            own[rows[:, None], tick, columns] = errors
            values += errors.T

        chosen = np.array([self._titles == title for title in (*titles, None)])

        def disturb(values: Floats, columns: Ints, tick: int, rows: Ints) -> None:
            stage, run = np.divmod(rows[:, None], len(runs))
            values += (own[run, tick, columns] * chosen[stage, columns]).T

        def scaled(outputs: Sequence[Mapping[str, Floats]]) -> Floats:
            return np.array([np.hstack([run[name][:ticks] / allowed[name] for name in allowed]) for run in outputs])

        followed = scaled(self._simulate(runs, follow))
        *disturbed, exact = np.split(scaled(self._simulate(list(runs) * len(chosen), disturb)), len(chosen))
        effects = {title: outputs - exact for title, outputs in zip(titles, disturbed, strict=True)}
        effects[OUTPUTS] = effects.get(OUTPUTS, 0) + scaled(results) - followed
        squares = {title: float((np.nan_to_num(e, posinf=0.0, neginf=0.0) ** 2).sum()) for title, e in effects.items()}
        total = sum(squares.values())
        return {title: squares[title] / total for title in sorted(squares, key=lambda t: -squares[t]) if squares[title]}

    def _simulate(self, runs: Sequence[Run], edit: _Edit) -> list[dict[str, Floats]]:
        calls_in_batch, calls, first_row = run_length(runs[0]) * len(self._visits), 0, 0

        def observe(node: Node, values: Floats) -> None:
            nonlocal calls, first_row
            tick, visit = divmod(calls, len(self._visits))
            places, columns = self._visits[visit]
            if len(places):
                some = values[places]
                edit(some, columns, tick, first_row + np.arange(values.shape[1]))
                values[places] = some
            calls = (calls + 1) % calls_in_batch
            first_row += 0 if calls else values.shape[1]

        return simulate(self.plain, runs, observe)
