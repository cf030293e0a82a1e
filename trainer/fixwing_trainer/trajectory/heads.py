"""Direct forecasts: one small net gives the outputs at every horizon at once, with no iteration."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_trainer.perceptron import BATCH, fit_perceptron
from fixwing_trainer.regression import Standardiser, ridge, solve_ridge, spread, with_ones
from fixwing_trainer.splits import consecutive_folds
from fixwing_trainer.trajectory.formats import MotionRanges
from fixwing_trainer.trajectory.series import MotionSeries, thinned

_MOST_ROWS = 40_000
_FOLDS = 3
_PASSES = 60
_MOST_STEPS = 8000
_NOISE_CODES = 6
_UNIT_NOISE = 3e-3
_DECAYS = (0.05, 0.3, 1.5)
_RIDGES = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0)


@dataclass(frozen=True)
class Heads:
    """Each matrix ends with its bias column. The results are departures from a steady rate, in the frame."""

    horizons: Ints
    delays: int
    hidden: Floats  # [units, features + 1]
    unplanned: Floats  # [horizons, outputs, features + units + 1]
    planned: Floats  # [horizons, outputs, features + units + plan + 1]
    reach: Floats  # [horizons, outputs]: the largest departure in the data


def plan_of(controls: Floats, rows: Ints, horizons: Ints) -> Floats:
    """[rows, horizons, controls]: the mean of each control from one horizon to the next."""
    ends = np.r_[0, horizons]
    totals = np.pad(controls, ((0, horizons[-1]), (0, 0)), mode="edge").cumsum(axis=0)
    return np.diff(totals[rows[:, None] + ends], axis=1) / np.diff(ends)[:, None]


class Examples(NamedTuple):
    features: Floats
    plan: Floats  # [rows, horizons, controls], less the present controls
    targets: Floats  # [rows, horizons, outputs]

    def part(self, rows: Bools) -> "Examples":
        return Examples(*(values[rows] for values in self))


def example_rows(series: MotionSeries, horizons: Ints, delays: int) -> Ints:
    """An interpolated target is tolerable near a measurement, and not in a long gap."""
    rows = series.origins(delays, horizons[-1])
    near = maximum_filter1d(series.measured.all(axis=1), 11)
    return rows[near[rows[:, None] + horizons].all(axis=1)]


def fit_heads(series: MotionSeries, ranges: MotionRanges, horizons: Ints, delays: int, units: int, seed: int) -> Heads:
    """Settings are cross-validated on unbroken thirds of the log: flights differ too much for one part to decide."""
    layout = series.layout
    rows = thinned(example_rows(series, horizons, delays), _MOST_ROWS)
    columns = layout.steady_inputs(series.controls.shape[1])
    features = series.features(rows, delays, 0)
    if not layout.is_path:
        # A clean, band-limited signal can be extrapolated by huge opposing weights, which rounding would wreck.
        noise = _NOISE_CODES * ranges.feature_steps(columns, delays)
        features += np.random.default_rng(seed).normal(0, noise, features.shape)
    steady = series.controls[:, layout.planned_inputs(series.controls.shape[1])]
    plan = plan_of(steady, rows, horizons) - steady[rows, None]
    whole = Examples(features, plan, series.departures(rows, horizons))
    third = consecutive_folds(len(rows), _FOLDS)
    folds = [(whole.part(third != fold), whole.part(third == fold)) for fold in range(_FOLDS)]
    alike = layout.axes & layout.turns
    linear = np.zeros((0, whole.features.shape[1] + 1))
    plain = [_tuned(folds, [linear] * _FOLDS, alike, planned=planned) for planned in (False, True)]
    layers: dict[float, list[Floats]] = {}
    scores: dict[float, float] = {}
    if units:
        for candidate in _DECAYS:
            layers[candidate] = [_hidden_layer(kept, alike, units, candidate, seed) for kept, _ in folds]
            scores[candidate] = _blend(plain[0], _tuned(folds, layers[candidate], alike, planned=False), alike).score
    decay = min(scores, key=scores.__getitem__, default=None)
    hidden = linear if decay is None else _hidden_layer(whole, alike, units, decay, seed)
    readouts = []
    for planned, line in zip((False, True), plain, strict=True):
        weights = _Readout(whole, linear, planned=planned).weights(line.ridges)
        if decay is not None:
            blend = _blend(line, _tuned(folds, layers[decay], alike, planned=planned), alike)
            weights = np.insert(weights, [whole.features.shape[1]] * units, 0.0, axis=2)
            learned = _Readout(whole, hidden, planned=planned).weights(blend.ridges)
            weights += blend.shares[..., None] * (learned - weights)
        readouts.append(weights)
    reach = np.abs(whole.targets).max(axis=0)
    if layout.turns:
        reach[:, layout.plane : layout.plane + 2] = np.hypot(*layout.horizontal(whole.targets)).max(axis=0)[:, None]
    return Heads(horizons, delays, hidden, readouts[0], readouts[1], reach)


def _inputs(examples: Examples, hidden: Floats, planned: bool) -> Floats:
    units = np.tanh(examples.features @ hidden[:, :-1].T + hidden[:, -1])
    parts = [examples.features, units]
    if planned:
        parts.append(examples.plan.reshape(len(units), -1))
    return np.hstack(parts)


class _Readout:
    """The last layer, by least squares. A horizon reads no part of the plan that lies beyond it."""

    def __init__(self, examples: Examples, hidden: Floats, *, planned: bool) -> None:
        inputs = _inputs(examples, hidden, planned)
        self.standardise = _standardiser(inputs)
        self.level = examples.targets.mean(axis=0)
        inputs = self.standardise(inputs)
        self.gram = inputs.T @ inputs / len(inputs)
        # A unit that has all but died would else be scaled back up, and its table's rounding with it.
        units = examples.features.shape[1] + np.arange(len(hidden))
        self.gram[units, units] += (_UNIT_NOISE / self.standardise.scale[units]) ** 2
        self.moments = np.tensordot(inputs, examples.targets - self.level, (0, 0)) / len(inputs)
        _, horizons, controls = examples.plan.shape
        self.sizes = np.full(horizons, inputs.shape[1])
        if planned:
            self.sizes -= controls * np.arange(horizons)[::-1]

    def weights(self, ridges: Floats) -> Floats:
        weights = np.zeros((*self.level.shape, len(self.gram)))
        for horizon, (size, decay) in enumerate(zip(self.sizes, ridges, strict=True)):
            weights[horizon, :, :size] = solve_ridge(self.gram[:size, :size], self.moments[:size, horizon], decay).T
        return np.dstack(self.standardise.folded(weights, self.level))


def _standardiser(features: Floats) -> Standardiser:
    """The rate across a track is zero but for rounding, which must not be scaled up into a feature."""
    varies = features.std(axis=0) > 1e-13 * np.abs(features).max()
    return Standardiser(features.mean(axis=0), np.where(varies, spread(features), 1.0))


class _Tuned(NamedTuple):
    ridges: Floats  # each horizon's best decay of the last layer
    errors: Floats  # held out: [rows, horizons, outputs]


class _Blend(NamedTuple):
    ridges: Floats
    shares: Floats  # [horizons, outputs]: how far to go from the linear forecast towards the net's
    score: float


def _tuned(folds: list[tuple[Examples, Examples]], layers: list[Floats], alike: Bools, *, planned: bool) -> _Tuned:
    trials = [
        (_Readout(kept, hidden, planned=planned), _inputs(held, hidden, planned), held.targets)
        for (kept, held), hidden in zip(folds, layers, strict=True)
    ]

    def errors(ridges: Floats) -> Floats:
        parts = []
        for readout, inputs, targets in trials:
            weights = readout.weights(ridges)
            parts.append(np.tensordot(inputs, weights[..., :-1], (1, 2)) + weights[..., -1] - targets)
        return np.concatenate(parts)

    scores = [_scores(errors(np.full(folds[0][0].targets.shape[1], share)), alike) for share in _RIDGES]
    ridges = np.array(_RIDGES)[np.argmin(scores, axis=0)]
    return _Tuned(ridges, errors(ridges))


def _blend(linear: _Tuned, net: _Tuned, alike: Bools) -> _Blend:
    """Far ahead, much of what a net learns is the habit of one pilot on one day. Held-out runs say how much."""
    step = net.errors - linear.errors
    shares = (_pooled(-(linear.errors * step).mean(axis=0), alike) / _pooled((step**2).mean(axis=0), alike)).clip(0, 1)
    return _Blend(net.ridges, shares, float(_scores(linear.errors + shares * step, alike).mean()))


def _scores(errors: Floats, alike: Bools) -> Floats:
    return np.log(_pooled((errors**2).mean(axis=0), alike)).mean(axis=1)


def _pooled(squares: Floats, alike: Bools) -> Floats:
    """The axes of a path share a unit, and its error is a distance."""
    return np.where(alike, (squares @ alike / max(alike.sum(), 1))[:, None], squares) + 1e-300


def _hidden_layer(examples: Examples, alike: Bools, units: int, decay: float, seed: int) -> Floats:
    """Learns what a linear forecast leaves.

    So many outputs share these weights that Adam gets there far sooner than Levenberg-Marquardt.
    """
    standardise = _standardiser(examples.features)
    terms = with_ones(standardise(examples.features))
    targets = examples.targets.reshape(len(terms), -1)
    left: Floats = (targets - terms @ ridge(terms, targets, 1e-9)).reshape(examples.targets.shape)
    left = (left / np.sqrt(_pooled((left**2).mean(axis=0), alike))).reshape(len(terms), -1)
    steps = int(np.clip(_PASSES * len(terms) // BATCH, 1000, _MOST_STEPS))
    (layer,) = fit_perceptron(terms, left, [units], steps=steps, decay=decay, seed=seed).hidden
    return np.column_stack(standardise.folded(layer[:-1].T, layer[-1]))
