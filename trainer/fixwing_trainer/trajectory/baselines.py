"""The simple predictors that the model has to beat. Each is fitted on the training data alone."""

from itertools import product

import numpy as np
from scipy.signal import lfilter, lfiltic

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer.data import Dataset
from fixwing_trainer.regression import Regression
from fixwing_trainer.splits import hold_out
from fixwing_trainer.trajectory.heads import plan_of
from fixwing_trainer.trajectory.options import MOST_DELAYS
from fixwing_trainer.trajectory.series import MotionSeries, thinned
from fixwing_trainer.trajectory.structure import plain_layout

HISTORY = 20  # rows, the most that any baseline reads
_MOST_ROWS = 30_000
_DIRECT_DELAYS = 10
_RIDGE_DELAYS, _PENALTIES = (2, 4, 8, 16), (1e-8, 1e-4, 1e-2, 0.1)


def extrapolated(train: MotionSeries, test: MotionSeries, rows: Ints, horizons: Ints, degree: int) -> Floats:
    """[rows, horizons, outputs] from a polynomial through the last few outputs, as many as suit each horizon."""

    def extend(series: MotionSeries, rows: Ints, steps: int) -> Floats:
        times = np.arange(-steps, 1)
        powers = np.vander(horizons, degree + 1)
        powers[:, -1] = 0  # it starts from the latest output, not from the curve
        past = series.outputs[rows[:, None] + np.maximum(times, -series.age[rows, None])] - series.outputs[rows, None]
        return series.outputs[rows, None] + powers @ np.linalg.pinv(np.vander(times, degree + 1)) @ past

    known = thinned(train.origins(2, horizons[-1]), _MOST_ROWS // 6)
    truth = train.outputs[known[:, None] + horizons]
    lengths = np.arange(max(degree, 1), HISTORY + 1)
    errors = [((extend(train, known, int(length)) - truth) ** 2).sum(axis=(0, 2)) for length in lengths]
    best = lengths[np.argmin(errors, axis=0)]
    return np.stack([extend(test, rows, steps)[:, horizon] for horizon, steps in enumerate(best)], axis=1)


def direct_arx_errors(train: MotionSeries, test: MotionSeries, rows: Ints, horizons: Ints, *, planned: bool) -> Floats:
    """[rows, horizons, outputs], in the frame: one least-squares model for each horizon."""
    steady = train.layout.planned_inputs(train.controls.shape[1])
    known = thinned(train.origins(2, horizons[-1]), _MOST_ROWS)

    def features(series: MotionSeries, rows: Ints) -> Floats:
        plan = plan_of(series.controls[:, steady], rows, horizons).reshape(len(rows), -1)
        return np.hstack([series.features(rows, _DIRECT_DELAYS, 0), plan])

    known = known[train.age[known] >= min(_DIRECT_DELAYS, np.median(train.age[known]))]
    seen, unseen = features(train, known), features(test, rows)
    departures = train.departures(known, horizons)
    predicted = []
    for horizon in range(len(horizons)):
        unread_stretches = len(horizons) - (horizon + 1) if planned else len(horizons)
        read = slice(seen.shape[1] - len(steady) * unread_stretches)
        predicted.append(Regression.fit(seen[:, read], departures[:, horizon], 1e-10).predict(unseen[:, read]))
    return np.stack(predicted, axis=1) - test.departures(rows, horizons)


def ridge_errors(train: MotionSeries, test: MotionSeries, rows: Ints, horizons: Ints) -> Floats:
    """Like ``direct_arx_errors``, with each horizon's delays and penalty chosen on the last 30% of training."""
    known = thinned(train.origins(2, horizons[-1]), _MOST_ROWS)
    most = max(min(_RIDGE_DELAYS[-1], test.age[rows].min(), np.median(train.age[known])), _RIDGE_DELAYS[0])
    known = known[train.age[known] >= min(most, np.median(train.age[known]))]
    departures, kept = train.departures(known, horizons), max(int(0.7 * len(known)), 1)
    targets = departures.reshape(len(known), -1)
    seen = {delays: train.features(known, delays, 0) for delays in _RIDGE_DELAYS if delays <= most}
    choices, scores = list(product(seen, _PENALTIES)), []
    for delays, penalty in choices:
        predicted = Regression.fit(seen[delays][:kept], targets[:kept], penalty).predict(seen[delays][kept:])
        scores.append(((predicted - targets[kept:]) ** 2).sum(axis=0).reshape(len(horizons), -1).sum(axis=1))
    errors, best = -test.departures(rows, horizons), np.argmin(scores, axis=0)
    for choice in np.unique(best):
        delays, penalty = choices[choice]
        predicted = Regression.fit(seen[delays], targets, penalty).predict(test.features(rows, delays, 0))
        errors[:, best == choice] += predicted.reshape(errors.shape)[:, best == choice]
    return errors


def arx_free_run(train: Dataset, test: Dataset, warm_rows: int) -> list[Floats]:
    """For each test recording, [rows, outputs]. Each output has the order that best simulates the last 30%."""
    levels = plain_layout(train)
    kept, held, whole, unseen = (MotionSeries(part, levels) for part in (*hold_out(train, 0.3), train, test))
    columns = []
    for column in range(len(train.outputs)):
        errors = {}
        for order in range(1, min(MOST_DELAYS, warm_rows, int(kept.length.max()) // 3) + 1):
            misses = _simulated(_arx(kept, column, order), held, column, order) - held.outputs[:, column]
            errors[order] = np.inf
            if (held.age >= order).any():
                errors[order] = np.nansum(misses**2) / max(np.isfinite(misses).sum(), 1e-9)
        order = min(errors, key=errors.__getitem__)
        columns.append(_simulated(_arx(whole, column, order), unseen, column, warm_rows))
    return np.split(np.column_stack(columns), np.flatnonzero(unseen.age == 0)[1:])


def _arx(series: MotionSeries, column: int, order: int) -> tuple[Floats, Floats, float]:
    """The denominator, a numerator for each control with direct feed-through, and a constant."""
    rows = thinned(np.flatnonzero(series.age >= order), _MOST_ROWS)
    lags = rows[:, None] - np.arange(order + 1)
    features = np.hstack([series.outputs[lags[:, 1:], column], series.controls[lags].reshape(len(rows), -1)])
    weights, bias = Regression.fit(features, series.outputs[rows, column], 1e-13).coefficients()
    return np.r_[1, -weights[:order]], weights[order:].reshape(order + 1, -1).T, float(bias)


def _simulated(model: tuple[Floats, Floats, float], series: MotionSeries, column: int, warm_rows: int) -> Floats:
    denominator, numerators, constant = model
    drive = constant + np.sum(
        [lfilter(numerator, [1], control) for numerator, control in zip(numerators, series.controls.T, strict=True)],
        axis=0,
    )
    simulated = np.full(len(series.age), np.nan)
    for first in np.flatnonzero(series.age == warm_rows):
        run = slice(first, first - warm_rows + series.length[first])
        start = lfiltic([1], denominator, series.outputs[first - warm_rows : first, column][::-1])
        free, _ = lfilter([1], denominator, drive[run], zi=start)
        simulated[run] = np.nan_to_num(free, nan=1e100).clip(-1e100, 1e100)
    return simulated
