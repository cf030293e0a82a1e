"""Finds the wide states that are running averages of an input. In that input's format, they move by shifts alone."""

import numpy as np

from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Format
from fixwing_codegen.graph.nodes import Affine, Clip, Elementwise, Quantize


def averaged_inputs(graph: Graph) -> dict[str, dict[int, int]]:
    """For each wide state with no declared range, the id of the input that it averages at each such place."""
    states = {
        name: graph.states[name].ids.ravel()
        for name, state in graph.interface.states.items()
        if state.format == Format(state.format.bits) and state.format.bits > 16 and not state.learned
    }
    updates = graph.interface.entries["step"].updates
    if not states.keys() & updates.keys():
        return {}
    # What each element would be if all inputs and these states were 1, and the first and last input that it reads.
    gain, first, last = np.full(graph.size, np.nan), np.full(graph.size, graph.size), np.full(graph.size, -1)
    inputs = graph.inputs["in"].ids
    gain[np.concatenate([inputs, *states.values()])] = 1.0
    first[inputs] = last[inputs] = inputs
    for node in graph.nodes:
        if not isinstance(node, Affine | Clip | Quantize | Elementwise):
            continue
        terms = np.array(node.operands[-2:])
        match node:
            case Affine():
                gain[node.ids] = np.where(node.shift == 0, node.gain * gain[node.operands[0]], np.nan)
            case Clip() | Quantize() | Elementwise(op="add"):
                gain[node.ids] = gain[terms].sum(axis=0)
            case Elementwise(op="select"):
                gain[node.ids] = np.where(np.isclose(*gain[terms]), gain[terms][0], np.nan)
        first[node.ids], last[node.ids] = first[terms].min(axis=0), last[terms].max(axis=0)
    is_average = np.isclose(gain, 1.0, rtol=1e-6) & (first == last)
    new = {name: graph.results[updates[name]].ids.ravel() for name in states if name in updates}
    return {name: {place: int(last[i]) for place, i in enumerate(ids) if is_average[i]} for name, ids in new.items()}
