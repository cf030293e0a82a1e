"""The sums of products from which a line on lagged samples is fitted."""

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer.prediction.series import SampleSeries, at_most, in_chunks

_MOST_ROWS = 1 << 17
_MOST_VALUES = 1 << 25  # in all the windows of one fit
_STRETCH = 64


def fitted_rows(series: SampleSeries, lags: int, output: int | slice) -> Ints:
    """The usable rows, or as many stretches of them as bound the time of a fit."""
    rows = series.usable(lags, output)
    most = min(_MOST_ROWS, _MOST_VALUES // (lags * series.samples.shape[1]))
    stretches = np.arange(len(rows)) // _STRETCH
    return rows[np.isin(stretches, at_most(most // _STRETCH, np.unique(stretches), np.random.default_rng(0)))]


def lagged_moments(series: SampleSeries, rows: Ints, lags: int) -> Floats:
    """``C' C``, where ``C`` has for each row a one, its window with the newest sample first, and its targets.

    The products of two lags are those of the lags one less, but for the ends of each unbroken stretch of rows. So the
    time goes with the window's length, and not with its square.
    """
    inputs = series.samples.shape[1]
    end = 1 + lags * inputs

    def windows(some: Ints, length: int) -> Floats:
        return series.windows(some, length)[:, ::-1].reshape(len(some), length * inputs)

    moments = np.zeros((end + series.targets.shape[1],) * 2)
    summed = np.r_[: 1 + inputs, end : len(moments)]  # the one, the newest sample and the targets
    for some in in_chunks(rows):
        columns = np.column_stack([np.ones(len(some)), windows(some, lags), series.targets[some]])
        moments[summed] += columns[:, summed].T @ columns
    moments[:, summed] = moments[summed].T

    change = np.zeros((end - 1 - inputs,) * 2)
    for sign, edges in ((1, np.setdiff1d(rows - 1, rows)), (-1, np.setdiff1d(rows, rows - 1))):
        for some in in_chunks(edges):
            shorter = windows(some, lags - 1)
            change += sign * (shorter.T @ shorter)
    lagged = moments[1:end, 1:end]
    for first in range(0, len(change), inputs):
        newer, older = slice(first, first + inputs), slice(first + inputs, first + 2 * inputs)
        lagged[older, inputs:] = lagged[newer, :-inputs] + change[newer]
    return moments
