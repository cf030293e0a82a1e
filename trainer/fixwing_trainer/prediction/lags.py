"""Chooses a line's length and its ridge by cross-validation. One pass over the rows serves every choice."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer.prediction.linear import measured_together
from fixwing_trainer.prediction.moments import fitted_rows, lagged_moments
from fixwing_trainer.prediction.series import SampleSeries
from fixwing_trainer.regression import spread

_FOLDS = 3
_PENALTIES = (0.0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
_LEAST_WARM_UP, _WARM_UP_SHARE = 16, 0.1  # in rows, and of a usual run
_MOST_LAGGED = 1024  # samples times inputs
_ROWS_A_WEIGHT = 8
_WORTH_MORE_LAGS, _WORTH_A_PENALTY = 1.01, 1.005  # in RMSE
_JITTER = 1e-11  # keeps the equations of a clean signal positive definite in float


class Ridge(NamedTuple):
    lags: int
    penalty: float


def most_context(series: SampleSeries) -> int:
    """The most samples that a model may wait for unasked. The usual run is that which the median row lies in."""
    lengths = np.diff(np.flatnonzero(series.age == 0), append=len(series.age))
    usual = np.median(np.repeat(lengths, lengths))
    return int(max(min(_LEAST_WARM_UP, usual / 2), _WARM_UP_SHARE * usual, 1))


def lag_choices(series: SampleSeries, least: int) -> list[int]:
    """``least``, and then powers of two, as far as the warm-up and the number of rows allow."""
    inputs = series.samples.shape[1]
    rows = min(len(series.usable(1, output)) for output in range(series.targets.shape[1]))
    most = min(most_context(series), _MOST_LAGGED // inputs, rows // (_ROWS_A_WEIGHT * inputs))
    return [least, *(1 << power for power in range(most.bit_length()) if 1 << power > least)]


def choose_ridge(series: SampleSeries, choices: list[int], noise: Floats, penalty: float | None = None) -> Ridge:
    """The shortest line that is nearly as good as any, for inputs that will carry white noise of this variance."""
    penalties = _PENALTIES if penalty is None else (penalty,)
    rows = fitted_rows(series, choices[-1], slice(None))
    known = np.isfinite(series.targets[rows])
    if len(choices) * len(penalties) == 1 or known.sum(axis=0).min() < _FOLDS * _ROWS_A_WEIGHT:
        return Ridge(choices[0], penalties[0])
    groups = measured_together(series.targets)
    errors = np.concatenate(
        [_log_errors(series, rows[known[:, own[0]]], own, choices, penalties, noise) for own in groups], axis=2
    )
    overall = errors.mean(axis=2)
    by_lags = (overall <= overall.min(axis=0) + np.log(_WORTH_A_PENALTY)).argmax(axis=0)
    errors = errors[by_lags, range(len(choices))]
    place = (errors <= errors.min(axis=0) + np.log(_WORTH_MORE_LAGS)).argmax(axis=0).max()
    return Ridge(choices[place], penalties[by_lags[place]])


def _log_errors(
    series: SampleSeries,
    rows: Ints,
    outputs: list[int],
    choices: list[int],
    penalties: tuple[float, ...],
    noise: Floats,
) -> Floats:
    """[penalties, choices, outputs]: the log of the held-out RMSE, as the mean of the folds'."""
    scale = spread(series.samples)
    level = series.targets[rows][:, outputs].mean(axis=0)
    size = 1 + choices[-1] * len(scale)
    scaled = SampleSeries((series.samples - series.mean) / scale, series.targets[:, outputs] - level, series.age)
    # With the bias and the newest samples first, a shorter line's equations are a corner of a longer one's.
    folds = [lagged_moments(scaled, part, choices[-1]) for part in np.array_split(rows, _FOLDS)]
    rounding = np.r_[0.0, np.tile(noise / scale**2 + _JITTER, choices[-1])]
    errors = np.zeros((len(penalties), len(choices), len(outputs)))
    for number, fold in enumerate(folds):
        kept = np.sum(folds[:number] + folds[number + 1 :], axis=0)
        kept, held = kept / kept[0, 0], fold / fold[0, 0]
        for row, penalty in enumerate(penalties):
            root = cholesky(kept[:size, :size] + np.diag(rounding + np.sign(rounding) * penalty), check_finite=False)
            halfway = solve_triangular(root, kept[:size, size:], trans="T")
            for column, lags in enumerate(choices):
                used = 1 + lags * len(scale)
                weights = solve_triangular(root[:used, :used], halfway[:used], check_finite=False)
                misfit = (weights * (held[:used, :used] @ weights - 2 * held[:used, size:])).sum(axis=0)
                squares = np.maximum(held.diagonal()[size:] + misfit, 0) + rounding[:used] @ weights**2
                errors[row, column] += np.log(squares + np.finfo(float).tiny) / (2 * _FOLDS)
    return errors
