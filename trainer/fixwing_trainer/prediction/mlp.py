"""A trained perceptron with what it reads: over whole logs for training, and sample by sample in the step graph."""

from dataclasses import dataclass

import numpy as np

from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Operand, Tensor
from fixwing_codegen.graph.interface import Format
from fixwing_trainer.perceptron import Perceptron
from fixwing_trainer.prediction.series import SampleSeries
from fixwing_trainer.regression import with_ones

_FILTER_BITS = 24  # a slow filter's steps are far smaller than a code of its input


@dataclass(frozen=True)
class Features:
    """The last ``window`` samples, oldest first, then each low-pass filter of the newest."""

    window: int
    filters: tuple[int, ...]  # each moves by one part in so many with a sample, and starts at the first
    limits: Floats  # [2, inputs]: every sample is first clamped to these
    mean: Floats  # of each input

    @property
    def context(self) -> int:
        return max((self.window, *self.filters))

    def compute(self, series: SampleSeries, rows: Ints) -> Floats:
        from scipy.signal import lfilter  # slow to import, and predict does not need it

        clamped = SampleSeries(series.samples.clip(*self.limits), series.targets, series.age)
        parts = [clamped.windows(rows, self.window).reshape(len(rows), -1)]
        firsts = rows - series.age[rows]
        for length in self.filters:
            # One pass over all the recordings. What each inherits from the one before fades at a known rate.
            through = lfilter([1 / length], [1, 1 / length - 1], clamped.samples, axis=0)
            fading = (1 - 1 / length) ** series.age[rows, None]
            parts.append(through[rows] + fading * (clamped.samples[firsts] - through[firsts]))
        return np.hstack(parts)

    def write(self, history: Tensor, is_first: Tensor, updates: dict[str, Operand]) -> Tensor:
        recent = history[-self.window :]
        if np.isfinite(self.limits).any():
            recent = ops.clip(recent, *self.limits)
        parts = [recent.reshape(-1)]
        for length in self.filters:
            name, doc = f"low_pass_{length}", f"Each input's average over about {length} samples"
            last = history.graph.state(name, self.mean, Format(_FILTER_BITS), doc=doc)
            moved = ops.quantize(last * (1 - 1 / length) + recent[-1] / length, bits=_FILTER_BITS)
            updates[name] = average = ops.select(is_first, recent[-1], moved)
            parts.append(ops.quantize(average))
        return ops.concatenate(parts)


@dataclass(frozen=True)
class Mlp:
    features: Features
    net: Perceptron  # from the features as they are, to the correction in the outputs' units

    @property
    def kept(self) -> int:
        return self.features.window

    @property
    def context(self) -> int:
        return self.features.context

    @property
    def corrected(self) -> Bools:
        return np.asarray(self.net.readout.any(axis=0))

    def predict(self, series: SampleSeries, rows: Ints) -> Floats:
        return self.net.predict(with_ones(self.features.compute(series, rows)))

    def write(self, history: Tensor, is_first: Tensor, updates: dict[str, Operand]) -> Tensor:
        graph, net = history.graph, self.net
        with graph.stage("features"):
            units = features = self.features.write(history, is_first, updates)
        for depth, weights in enumerate(net.hidden, 1):
            with graph.stage(f"layer {depth}"):
                sums = ops.linear(units, weights[:-1].T, weights[-1])
                units = (ops.tanh(sums) if net.activation == "tanh" else ops.maximum(sums, 0.0)).named("units")
        with graph.stage("head"):
            direct = ops.linear(features, net.direct[:-1].T, net.direct[-1]).named("direct")
            return ops.linear(units, net.readout.T).named("head") + direct
