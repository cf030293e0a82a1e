"""Specialises a model that corrects itself by measurements to a vehicle that never has them."""

from dataclasses import replace

import numpy as np

from fixwing_codegen.arrays import Bools
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import OUT_OF_RANGE, SATURATED, WARMING_UP
from fixwing_codegen.graph.nodes import Elementwise, Source
from fixwing_codegen.graph.simplify import simplify


def without_sensors(graph: Graph, doc: str, warm_up: int = 0) -> Graph:
    """Only ``step``, with every optional input missing for good, and at least ``warm_up`` steps of warm-up."""
    interface, step = graph.interface, graph.interface.entries["step"]
    new = Graph(double=graph.double)
    signals = interface.arguments["in"].signals
    is_given = np.concatenate([np.full(signal.size, not signal.optional) for signal in signals])
    sample = new.input("in", [signal for signal in signals if not signal.optional])
    moved = np.full(graph.size, new.constant(0.0).ids)  # what an absent value holds means nothing
    moved[graph.inputs["in"].ids[is_given]] = sample.ids
    changing = [name for name in _states_behind_output(graph) if name in step.updates]
    for name, state in interface.states.items():
        initial = np.reshape(state.initial, state.shape)
        own = "settling" if name == "warm_up" else name  # which leaves the usual name to the new counter
        value = new.state(own, initial, state.format, doc=state.doc) if name in changing else new.constant(initial)
        moved[graph.states[name].ids] = value.ids
    for node in graph.nodes_of(step):
        operands = tuple(moved[ids] for ids in node.operands)
        if isinstance(node, Elementwise) and node.op == "is_missing":
            moved[node.ids] = new.constant(1.0).ids
        elif isinstance(node, Elementwise) and node.op == "select":
            with new.stage(node.stage):
                moved[node.ids] = ops.select(*(Tensor(new, ids) for ids in operands)).ids
        elif not isinstance(node, Source):
            moved[node.ids] = new.add(replace(node, operands=operands)).ids

    def result(name: str) -> Tensor:
        return Tensor(new, moved[graph.results[name].ids])

    updates = {"settling" if name == "warm_up" else name: result(step.updates[name]) for name in changing}
    flags = {flag: result(tensor) for flag, tensor in step.flags.items() if flag in (OUT_OF_RANGE, SATURATED)}
    if warm_up := max(warm_up, interface.warm_up):
        updates["warm_up"], flags[WARMING_UP] = ops.warm_up_counter(new, warm_up)
    out = interface.arguments["out"].signals, Tensor(new, moved[graph.output_ids("out")])
    new.entry("step", doc, ["in"], {"out": out}, updates, flags)
    return simplify(new)


def _states_behind_output(graph: Graph) -> list[str]:
    """Those that can move the output of ``step``, or a flag that it keeps, now or later."""
    step = graph.interface.entries["step"]
    live: Bools = np.zeros(graph.size, bool)
    live[graph.output_ids("out")] = True
    for flag in step.flags.keys() & {OUT_OF_RANGE, SATURATED}:
        live[graph.results[step.flags[flag]].ids] = True
    found: list[str] = []
    while True:
        for node in reversed(graph.nodes):
            for ids in node.operands if live[node.ids].any() else ():
                live[ids] = True
        reached = [name for name, state in graph.states.items() if live[state.ids].any()]
        if reached == found:
            return found
        found = reached
        for name in step.updates.keys() & found:
            live[graph.results[step.updates[name]].ids] = True
