"""``mlp``: a small perceptron, on the latest samples and their low-pass filters, corrects the line."""

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.graph.graph import Graph
from fixwing_trainer.data import Dataset, Progress
from fixwing_trainer.perceptron import BATCH, Perceptron, fit_perceptron
from fixwing_trainer.prediction.lags import Ridge, most_context
from fixwing_trainer.prediction.linear import Line
from fixwing_trainer.prediction.mlp import Features, Mlp
from fixwing_trainer.prediction.options import MlpOptions
from fixwing_trainer.prediction.series import SampleSeries, at_most
from fixwing_trainer.prediction.task import Task
from fixwing_trainer.regression import with_ones

# A signal's own past is best read sample by sample. Other signals act through slower paths, and may go far astray.
_AHEAD = MlpOptions(window=8, filters=(), activation="tanh", clamp=False)
_SENSOR = MlpOptions(window=1, filters=(4, 16), activation="relu", clamp=True)
_USUAL = (0.01, 0.99)  # the quantiles to which samples are clamped
_MOST_VALUES = 1 << 23  # in all the features of one fit
_PASSES, _STEPS = 60, (1500, 4000)
_OUTLIER = 2.0  # times the RMS of what is to be learned
_LEAST_VARIANCE = 1e-2  # of a direction that whitening brings to 1: smaller ones are mostly noise and rounding
_ANGLE_WINDOW = 5


def train_mlp(logged: Dataset, stated: MlpOptions, progress: Progress) -> Graph:
    progress("Training", 0.0)
    task = Task.of(logged, stated.horizon, _ANGLE_WINDOW)
    options = _settled(stated, task)
    features = _features(task, options)
    task.check_size(features.window + len(features.filters))
    ridge = task.ridge(options) if options.linear_path else Ridge(1, 0.0)
    fitted, held = task.split(max(ridge.lags, features.context))
    line = task.line(ridge) if options.linear_path else task.mean_line()
    settings = options.model_dump(mode="json") | ridge._asdict()
    trust = np.ones(len(line.bias))
    if options.check and options.linear_path:
        trust = task.trust(line, *_evidence(_fit(task, fitted, line, features, options, trust), line, held))
        progress("Training", 0.5)
    mlp = _fit(task, task.whole, line, features, options, trust) if trust.any() else None
    is_guarded = options.guard and options.linear_path
    guard = task.guard(*_evidence(mlp, line, held)) if mlp and is_guarded else None
    progress("Training", 1.0)
    return task.graph(line, settings, mlp, guard)


def _settled(options: MlpOptions, task: Task) -> MlpOptions:
    """With what the options leave open as it suits the job, and within the warm-up that the runs allow."""
    usual = _AHEAD if task.logged.reads_outputs else _SENSOR
    most = most_context(task.whole)
    assert usual.window and usual.filters is not None
    within = {"window": min(usual.window, most), "filters": tuple(length for length in usual.filters if length <= most)}
    return usual.model_copy(update=within | options.model_dump(exclude_none=True))


def _features(task: Task, options: MlpOptions) -> Features:
    samples = task.whole.samples
    limits = np.repeat([[-np.inf], [np.inf]], samples.shape[1], axis=1)
    if options.clamp:
        usual = np.quantile(samples, _USUAL, axis=0)
        # A switch that is seldom on would be clamped away.
        limits = np.where(np.ptp(usual, axis=0) > 0, usual, [samples.min(axis=0), samples.max(axis=0)])
    assert options.window and options.filters is not None
    return Features(options.window, tuple(sorted(set(options.filters))), limits, task.whole.mean.clip(*limits))


def _rows(series: SampleSeries, line: Line, features: Features) -> Ints:
    size = (features.window + len(features.filters)) * len(features.mean)
    rows = series.usable(max(line.lags, features.context))
    return at_most(min(_MOST_VALUES // size, _STEPS[1] * BATCH), rows, np.random.default_rng(0))


def _evidence(mlp: Mlp, line: Line, series: SampleSeries) -> tuple[Floats, Floats]:
    """What the net adds to the line, and what it should have added."""
    rows = _rows(series, line, mlp.features)
    return mlp.predict(series, rows), series.targets[rows] - line.predict(series, rows)


def _fit(task: Task, series: SampleSeries, line: Line, features: Features, options: MlpOptions, trust: Floats) -> Mlp:
    rows = _rows(series, line, features)
    values = features.compute(series, rows)
    left = series.targets[rows] - line.predict(series, rows)
    size = np.sqrt(np.nanmean(left**2, axis=0))
    mean = values.mean(axis=0)
    basis = _whitening(values, np.resize(task.gain > 0, len(mean)), whitens=features.window > 1)
    assert options.activation
    net = fit_perceptron(
        with_ones((values - mean) @ basis),
        np.divide(left, size, out=left, where=size > 0),
        options.hidden,
        steps=int(np.clip(_PASSES * len(rows) // BATCH, *_STEPS)),
        decay=options.decay,
        seed=options.seed,
        activation=options.activation,
        outlier=_OUTLIER,
    )

    def from_raw(weights: Floats) -> Floats:
        raw = basis @ weights[:-1]
        return np.vstack([raw, weights[-1] - mean @ raw])

    hidden = [from_raw(net.hidden[0]), *net.hidden[1:]]
    scale = size * trust
    return Mlp(features, Perceptron(hidden, net.readout * scale, from_raw(net.direct) * scale, net.activation))


def _whitening(values: Floats, moves: np.ndarray, *, whitens: bool) -> Floats:
    """To unit variance. Neighbouring samples are nearly copies, so ``whitens`` also brings out their differences."""
    deviation = values.std(axis=0)
    gains = np.divide(1.0, deviation, out=np.zeros_like(deviation), where=moves & (deviation > 0))
    if not whitens:
        return np.diag(gains)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(values * gains, rowvar=False)))
    return gains[:, None] * (directions / np.sqrt(np.abs(variances) + _LEAST_VARIANCE) @ directions.T)
