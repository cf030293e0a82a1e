"""Trained recurrent cells, and their part of the step graph."""

from dataclasses import dataclass

import numpy as np

from fixwing_codegen.arrays import Bools, Floats
from fixwing_codegen.graph import cells, ops
from fixwing_codegen.graph.graph import Operand, Tensor
from fixwing_codegen.graph.interface import Format
from fixwing_trainer.angles import Angles
from fixwing_trainer.prediction.recurrent import Cell, Lstm

_TWIN_TITLES = ("frequency", "amplitude")


@dataclass
class CellLayout:
    """All that is settled before the cells are trained."""

    cell: Cell
    horizon: int
    window: int
    lags: int
    streaming: bool
    mean: Floats  # the cells read (sample - mean) * gain
    gain: Floats
    twin_of: list[int] | None  # for twin cells, the input that each output is the future of
    angles: Angles  # all else here is of the plain signals that stand for them

    @property
    def context(self) -> int:
        """How many samples the first valid prediction needs."""
        return max(self.window, self.lags, self.horizon + 1 if self.twin_of else 0)


@dataclass
class Cells:
    """The sum of each cell's head. Twin heads multiply the latest sample, and its change over the horizon."""

    layout: CellLayout
    gates: Floats  # [cells, rows, units + inputs + 1]
    heads: Floats  # [cells, outputs, units + 1]

    @property
    def kept(self) -> int:
        layout = self.layout
        return max(1 if layout.streaming else layout.window, layout.horizon + 1 if layout.twin_of else 0)

    @property
    def context(self) -> int:
        return self.layout.context

    @property
    def corrected(self) -> Bools:
        return np.asarray(self.heads.any(axis=(0, 2)))

    def write(self, history: Tensor, is_first: Tensor, updates: dict[str, Operand]) -> Tensor:
        layout = self.layout
        graph = history.graph
        total = graph.constant(np.zeros(self.heads.shape[1]))
        for number, (gates, head) in enumerate(zip(self.gates, self.heads, strict=True)):
            title = _TWIN_TITLES[number] if layout.twin_of else type(layout.cell).__name__.lower()
            with graph.stage(title):
                samples = (history[-1 if layout.streaming else -layout.window :] - layout.mean) * layout.gain
                if layout.angles.steps:  # a format as wide as a step can be would leave the cell's weights few bits
                    samples = ops.quantize(samples)
                hidden = _run_cell(layout, gates, samples, f"{title}_" if layout.twin_of else "", updates)
            with graph.stage("head"):
                term = ops.linear(hidden, head[:, :-1], head[:, -1]).named(f"{title}_head")
                if layout.twin_of:
                    latest, earlier = history[-1, layout.twin_of], history[-1 - layout.horizon, layout.twin_of]
                    term *= latest - (earlier if number else layout.mean[layout.twin_of])
                total += term
        return total


def _run_cell(layout: CellLayout, gates: Floats, samples: Tensor, prefix: str, updates: dict[str, Operand]) -> Tensor:
    """The hidden state after ``samples``. A streaming cell adds its state to the graph and to ``updates``."""
    graph = samples.graph
    cell = layout.cell
    weights = gates[:, :-1]
    bias = gates[:, -1]

    def start(name: str, limit: float) -> Tensor:
        if not layout.streaming:
            return graph.constant(np.zeros(cell.units))
        return graph.state(prefix + name, np.zeros(cell.units), Format(low=-limit, high=limit), doc=f"The {name} state")

    # Twice what it can reach: that is the format in which the cell computes it, so storing it is a plain copy.
    hidden = start("hidden", 2.0)
    if isinstance(cell, Lstm):
        memory = start("cell", cell.limit)
        for step in range(samples.shape[0]):
            hidden, memory = cells.lstm_step(samples[step], hidden, memory, weights, bias)
        if layout.streaming:
            updates[prefix + "cell"] = ops.clip(memory, -cell.limit, cell.limit)
    else:
        for step in range(samples.shape[0]):
            hidden = cells.gru_step(samples[step], hidden, weights, bias, None)
    if layout.streaming:
        updates[prefix + "hidden"] = hidden
    return hidden
