"""Linear predictors: the path beside a net, and the baselines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer.prediction.moments import fitted_rows, lagged_moments
from fixwing_trainer.prediction.series import SampleSeries, in_chunks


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
    line = Line(np.zeros((lags, inputs, outputs)), np.zeros(outputs))
    size = 1 + lags * inputs
    for own in measured_together(series.targets):
        rows = fitted_rows(series, lags, own[0])
        level = series.targets[rows][:, own].mean(axis=0)
        centred = SampleSeries(series.samples - series.mean, series.targets[:, own] - level, series.age)
        moments = lagged_moments(centred, rows, lags)
        ridge = np.append(0.0, np.broadcast_to(noise, (lags, inputs))) * len(rows)
        basis = whitening(moments[:size, :size] + np.diag(ridge))
        solution = basis @ (basis.T @ moments[:size, size:])
        line.weights[..., own] = weights = solution[1:].reshape(lags, inputs, -1)[::-1]
        line.bias[own] = level + solution[0] - (series.mean @ weights).sum(axis=0)
    return line


def measured_together(targets: Floats) -> list[list[int]]:
    """Outputs that are known in the same rows, and so share their equations."""
    groups: dict[bytes, list[int]] = {}
    for output, known in enumerate(np.isfinite(targets).T):
        groups.setdefault(known.tobytes(), []).append(output)
    return list(groups.values())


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
