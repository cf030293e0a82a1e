"""The parts of the graph that watch the learner: the size of the residual, and maturity."""

import numpy as np

from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import Format
from fixwing_trainer.engine.formats import FINE_OUTPUT, FRACTION, OUTPUT, WHOLE, Updates, held, is_set
from fixwing_trainer.engine.limits import SCORE_SAMPLES, Limits
from fixwing_trainer.engine.rule import LEVEL_SAMPLES

_LEAST_SAMPLES = 32  # more than there are inputs, before R^2 is believed
_SQUARE = Format(30, 0.0, 2.0)


class Health:
    """The mean size of the residual, refused readings included. Clipping keeps a few spikes from raising the alarm."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph = graph
        self.alarm = limits.alarm
        self.level = graph.state(
            "residual_level", np.zeros_like(limits.alarm), FINE_OUTPUT, doc="The residual's mean size"
        )

    def watch(self, residual: Tensor, present: Tensor) -> tuple[Tensor, Updates]:
        with self.graph.stage("health"):
            size = ops.minimum(abs(residual), 2.5 * self.alarm).named("clipped_residual")
            level = held(self.level + ops.select(present, size - self.level, 0.0) / LEVEL_SAMPLES, FINE_OUTPUT)
            return level > self.alarm, {"residual_level": level}


class Maturity:
    """A running adjusted R^2 of the predictions. Growth ends for good, as R^2 says nothing in steady running."""

    def __init__(self, graph: Graph, limits: Limits, inputs: int) -> None:
        self.graph = graph
        self.threshold = limits.maturity
        self.inputs = inputs
        zeros = np.zeros_like(limits.maturity)
        self.count = graph.state("count", zeros, WHOLE, learned=True, doc="Samples in R^2, up to its memory")
        self.mean = graph.state("mean", zeros, FINE_OUTPUT, learned=True, doc="Of the measurements")
        self.variance = graph.state("variance", zeros, _SQUARE, learned=True, doc="Of the measurements")
        self.error = graph.state("squared_error", zeros, _SQUARE, learned=True, doc="Of the predictions")
        self.mature = graph.state("mature", zeros, WHOLE, learned=True, doc="Whether growth has ended")

    def watch(self, reading: Tensor, error: Tensor, counted: Tensor) -> tuple[Tensor, Updates]:
        """Whether each output is mature now."""
        with self.graph.stage("maturity"):
            # With this sample there are N = before + 1.
            before = ops.quantize(self.count, 1, SCORE_SAMPLES, step=1.0)
            gain = held(ops.power(before, -1.0), FRACTION).named("sample_weight")
            deviation = held(ops.select(counted, reading - self.mean, 0.0), OUTPUT).named("deviation")
            updates: Updates = {
                "count": ops.clip(self.count + counted, 0, SCORE_SAMPLES),
                "mean": held(self.mean + deviation * gain, FINE_OUTPUT),
            }
            # The first sample has no mean to deviate from. Both sums start from zero, so their ratio has no bias.
            summed = (counted & is_set(self.count, "has_mean")).named("summed")
            variance, squared_error = (
                held(old + ops.select(summed, held(value * value, _SQUARE) - old, 0.0) / SCORE_SAMPLES, _SQUARE)
                for old, value in ((self.variance, deviation), (self.error, error))
            )
            # 1 - (error / variance) (N - 1) / (N - p - 1) > threshold, with no division, and a product of 32 bits.
            slack = 1 - self.threshold
            share = ops.quantize((1 - gain * self.inputs) * slack, 0.0, slack, step=2 ** np.ceil(np.log2(slack) - 11))
            explains = (squared_error < ops.quantize(variance, 0.0, 2.0, bits=20) * share).named("explained")
            mature = is_set(self.mature, "was_mature") | (explains & (before > self.inputs + _LEAST_SAMPLES))
            return mature, updates | {"variance": variance, "squared_error": squared_error, "mature": mature}
