"""Instructions or cycles for each multiply-add as layers widen, on random weights."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.speed.ours import CORES, JUDGED_IN, machine_type
from fixwing_codegen import backends
from fixwing_codegen.graph import cells, ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import Signal
from fixwing_codegen.graph.simplify import simplify
from fixwing_codegen.ir.reference import Episode
from fixwing_codegen.ir.stages import Dot
from fixwing_codegen.quantize.calibrate import calibrate
from fixwing_codegen.quantize.lower import lower
from fixwing_codegen.verify import cortex_m_cost

WIDTHS = [*range(3, 18), 20, 24, 25, 32, 33, 45, 46, 64, 65, 96, 128, 129, 191, 255, 256]
POSITIONS, TAPS, STEPS = 8, 3, 3


def _weights(rng, rows, columns):
    return rng.normal(0, columns**-0.5, (rows, columns)), rng.normal(0, 0.1, rows)


def dense(x, width, rng):
    return ops.linear(ops.maximum(ops.linear(x, *_weights(rng, width, width)), 0.0), *_weights(rng, width, width))


def recurrent(x, width, rng):
    hidden = cell = x.graph.constant(np.zeros(width))
    weights, bias = _weights(rng, 4 * width, width + 1)
    for step in range(STEPS):
        hidden, cell = cells.lstm_step(x[step : step + 1], hidden, cell, weights, bias)
    return hidden


def convolution(x, width, rng):
    windows = sliding_window_view(x.ids, TAPS * width)[::width]
    return ops.maximum(ops.linear(Tensor(x.graph, windows), *_weights(rng, width, TAPS * width)), 0.0)


LAYERS = {
    "Two dense layers, ReLU": (dense, lambda width: width),
    f"LSTM, {STEPS} steps": (recurrent, lambda width: STEPS),
    f"Convolution, {TAPS} taps, ReLU": (convolution, lambda width: (POSITIONS + TAPS - 1) * width),
}


def cost_a_product(layer, width):
    """By target."""
    (build, size), rng, graph = LAYERS[layer], np.random.default_rng(width), Graph()
    result = build(graph.input("in", [Signal("x", (size(width),))]), width, rng)
    graph.entry("step", "", ["in"], {"out": ([Signal("y", (result.size,))], result)})
    graph, samples = simplify(graph), rng.normal(size=(128, 1, size(width)))
    program = lower(graph, calibrate(graph, [{"in": sample} for sample in samples]), "model")
    products = sum(s.weights.size * s.positions for s in program.functions["step"] if isinstance(s, Dot))
    episodes = [Episode(("step",), {"in": program.arguments["in"].encode(samples[:1])})]
    ratios = {}
    for target, core in CORES.items():
        with tempfile.TemporaryDirectory() as folder:
            for name, text in backends.render(program, target).items():
                Path(folder, name).write_text(text)
            cost = cortex_m_cost.profile(
                core, program, Path(folder), Path(folder), episodes, machine_type=machine_type(core)
            )
            ratios[target] = cost[JUDGED_IN[target]] / products
    return ratios


def sweep(picture):
    """Draws the picture, and returns the ratios by layer, target and width."""
    results = {layer: {width: cost_a_product(layer, width) for width in WIDTHS} for layer in LAYERS}
    figure = Figure(figsize=(4 * len(CORES), 3.4), layout="constrained")
    for axes, target in zip(figure.subplots(1, len(CORES)), CORES, strict=True):
        for layer, ratios in results.items():
            axes.semilogx(WIDTHS, [ratios[width][target] for width in WIDTHS], ".-", label=layer, base=2)
        axes.set(title=target, xlabel="width", ylabel=f"{JUDGED_IN[target]} a multiply-add", ylim=0)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(picture, dpi=90, metadata={"Software": None})
    return results
