"""A trained predictor, and the step graph that computes it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fixwing_codegen.arrays import Bools, Floats
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Operand, Tensor
from fixwing_codegen.graph.interface import SATURATED, WARMING_UP, Format, Signal
from fixwing_trainer.angles import Angles
from fixwing_trainer.circle import with_format
from fixwing_trainer.prediction.guard import Guard
from fixwing_trainer.prediction.linear import Line


class Correction(Protocol):
    """What a net adds to the line."""

    @property
    def kept(self) -> int:
        """How many of the latest samples it reads."""

    @property
    def context(self) -> int:
        """How many samples its first valid output needs."""

    @property
    def corrected(self) -> Bools:
        """By output."""

    def write(self, history: Tensor, is_first: Tensor, updates: dict[str, Operand]) -> Tensor:
        """``history`` is [samples, inputs], oldest first. It adds the next value of its states to ``updates``."""


@dataclass
class Predictor:
    horizon: int
    angles: Angles  # all else here is of the plain signals that stand for them
    mean: Floats  # of the inputs
    line: Line
    resting: Floats  # the outputs during warm-up
    correction: Correction | None
    guard: Guard | None


def step_graph(predictor: Predictor, inputs: tuple[Signal, ...], outputs: tuple[Signal, ...]) -> Graph:
    angles, line, net, guard = predictor.angles, predictor.line, predictor.correction, predictor.guard
    graph = Graph()
    given = graph.input("in", list(map(with_format, inputs)))
    sample, updates = angles.read(given)
    history = sample[None]
    if (kept := max(line.lags, net.kept if net else 1)) > 1:
        history = _history(predictor, sample, kept, len(inputs), updates)
    context = max(line.lags, net.context if net else 1)
    waiting = context if angles.steps else context - 1  # a first angle gives no step
    warming_up = is_first = graph.constant([0.0])
    if waiting:
        updates["warm_up"], warming_up = ops.warm_up_counter(graph, waiting)
        is_first = graph.states["warm_up"] > context - 1.5
    correction = net.write(history, is_first, updates) if net else graph.constant(np.zeros(len(line.bias)))
    with graph.stage("linear path"):
        # Lags of a smooth signal have large opposing weights, which need all 16 bits.
        weights = line.weights.reshape(-1, len(line.bias)).T
        linear = ops.linear(history[-line.lags :].reshape(-1), weights, line.bias, wide=True).named("linear")
    with graph.stage("prediction"):
        prediction = linear + (guard.scale(correction) if guard else correction)
        # A half-filled window gives many times the signal's swing: a kick to the loop, and a coarse output format.
        prediction = ops.select(warming_up, predictor.resting, prediction).named("prediction")
    if guard:
        with graph.stage("guard"):
            updates |= guard.learn(sample, prediction, ops.select(warming_up, 0.0, correction), predictor.resting)
    ahead = "the next sample" if predictor.horizon == 1 else f"{predictor.horizon} samples ahead"
    doc = f"Take one sample, and {f'predict {ahead}' if predictor.horizon else 'estimate the outputs at that moment'}."
    result, aimless = angles.write(prediction, given)
    flags = {WARMING_UP: warming_up} if waiting else {}
    if aimless:
        flags[SATURATED] = ops.concatenate(aimless) & ~warming_up
    graph.entry("step", doc, ["in"], {"out": (list(map(with_format, outputs)), result)}, updates, flags)
    return graph


def _history(predictor: Predictor, sample: Tensor, kept: int, inputs: int, updates: dict[str, Operand]) -> Tensor:
    """[kept, plain inputs], oldest first. What is read of angles has a window of its own, which holds any turn rate."""
    turning, most, code = predictor.angles.whole_format(inputs)
    others = [column for column in range(sample.size) if column not in turning]
    whole = Format(16, *(tuple(np.tile(part, kept - 1).tolist()) for part in (-most, most, code)))
    parts = []
    for name, columns, format in (("window", others, Format()), ("angle_window", turning, whole)):
        if columns:
            first = np.tile(predictor.mean[columns], (kept - 1, 1))
            past = sample.graph.state(name, first, format, doc="The latest samples, oldest first")
            parts.append(ops.concatenate([past, sample[columns][None]]))
            updates[name] = parts[-1][1:]
    return ops.concatenate(parts, axis=1)[:, np.argsort(others + turning)]
