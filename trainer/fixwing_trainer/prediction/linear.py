"""Linear predictors: the path beside a net, and the baselines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer.levenberg import NormalEquations
from fixwing_trainer.prediction.series import SampleSeries, at_most, in_chunks
from fixwing_trainer.regression import with_ones

_MOST_ROWS = 1 << 17
_MOST_VALUES = 1 << 25  # in all the windows of one fit


@dataclass
class Line:
    weights: Floats  # [lags, inputs, outputs], oldest first
    bias: Floats

    @property
    def lags(self) -> int:
        return len(self.weights)

    def predict(self, series: SampleSeries, rows: Ints) -> Floats:
        parts = [np.tensordot(series.windows(some, self.lags), self.weights) for some in in_chunks(rows)]
        return np.concatenate([np.empty((0, len(self.bias))), *parts]) + self.bias


def fit_line(series: SampleSeries, lags: int, noise: ArrayLike = 0.0) -> Line:
    """Least squares, for inputs that will carry white noise of this variance. Each output needs a usable row."""
    inputs, outputs = series.samples.shape[1], series.targets.shape[1]
    mean = series.mean
    line = Line(np.zeros((lags, inputs, outputs)), np.zeros(outputs))
    for output in range(outputs):
        rows = fitted_rows(series, lags, output)
        level = series.targets[rows, output].mean()
        chunks = (
            (
                with_ones((series.windows(some, lags) - mean).reshape(len(some), -1)),
                series.targets[some, output] - level,
            )
            for some in in_chunks(rows)
        )
        equations = NormalEquations.accumulate(lags * inputs + 1, chunks)
        ridge = np.append(np.broadcast_to(noise, (lags, inputs)), 0.0) * len(rows)
        basis = whitening(equations.curvature + np.diag(ridge))
        solution = basis @ (basis.T @ equations.gradient)
        line.weights[..., output] = solution[:-1].reshape(lags, inputs)
        line.bias[output] = level + solution[-1] - (line.weights[..., output] @ mean).sum()
    return line


def fitted_rows(series: SampleSeries, lags: int, output: int | slice) -> Ints:
    """The usable rows, or as many of them as bound the time of a fit."""
    most = min(_MOST_ROWS, _MOST_VALUES // (lags * series.samples.shape[1]))
    return at_most(most, series.usable(lags, output), np.random.default_rng(0))


def whitening(moments: Floats) -> Floats:
    """``B`` with ``B' moments B = I``, less the directions that are lost in float rounding."""
    sizes = np.sqrt(moments.diagonal())
    gains = np.divide(1.0, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    variances, directions = np.linalg.eigh(moments * np.outer(gains, gains))
    kept = variances > 1e-13 * variances[-1]
    return gains[:, None] * directions[:, kept] / np.sqrt(variances[kept])


def iterate(line: Line, steps: int) -> Line:
    """From a line that predicts one signal's next sample, the line that feeding it back ``steps`` times amounts to."""
    companion = np.eye(line.lags + 1, k=1)  # acts on [1, oldest, ..., newest]
    companion[0, :2] = (1.0, 0.0)
    companion[-1] = np.append(line.bias, line.weights)
    newest = np.linalg.matrix_power(companion, steps)[-1]
    return Line(newest[1:, None, None], newest[:1])
