"""Signals ahead of time, and virtual sensors: ``linear``, ``mlp``, ``lstm``, ``gru`` and ``twin-lstm``."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import numpy as np

from fixwing.families.base import Assessment, Family, Plot, Prediction, ReportTable
from fixwing.families.response import residual_table, response_plots
from fixwing.families.scores import error_score
from fixwing.output.wording import counted
from fixwing_codegen.arrays import Floats
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Interface, Signal
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer import circle, prediction
from fixwing_trainer.data import Dataset, Progress, Recording, TrainerOptions, run_numbers
from fixwing_trainer.prediction.baselines import baselines
from fixwing_trainer.prediction.details import PredictorDetails
from fixwing_trainer.prediction.options import CellKind, CellOptions, LineOptions, MlpOptions

_SPECTRUM_ROWS = 512
_MODEL = "integer code"


class PredictionFamily(Family):
    def __init__(self, options: type[TrainerOptions], trainer: Callable[[Dataset, Any, Progress], Graph]) -> None:
        self.Options = options
        self.trainer = trainer

    def train(self, data: Dataset, options: Any, progress: Progress) -> Graph:
        return self.trainer(data, options, progress)

    def align(self, interface: Interface, results: dict[str, Floats]) -> Floats:
        horizon = PredictorDetails.of(interface).horizon
        predicted = np.full_like(results["out"], np.nan)
        predicted[interface.warm_up + horizon :] = results["out"][interface.warm_up : -horizon or None]
        return predicted

    def delay(self, interface: Interface) -> int:
        return PredictorDetails.of(interface).horizon

    def replay(
        self, runner: Runner, recordings: list[Recording], horizon: int | None = None, free_run: int | None = None
    ) -> list[Prediction]:
        trained = PredictorDetails.of(runner.interface).horizon
        inputs, outputs = (
            [signal.name for signal in runner.interface.arguments[name].signals] for name in ("in", "out")
        )
        if measured := next((name for name in outputs if name in inputs), None):
            if free_run is not None:
                raise FixwingError(f"This model reads the measured {measured!r} in every row, so it cannot free-run.")
            if horizon is not None and horizon > trained:
                raise FixwingError(
                    f"This model was trained with horizon = {trained}, so it cannot predict {horizon} rows ahead. "
                    f"Set horizon = {horizon} under [options], and build it again."
                )
        return super().replay(runner, recordings)

    def assess(self, runner: Runner, train: Dataset, test: Dataset) -> Assessment:
        details = PredictorDetails.of(runner.interface)
        horizon = details.horizon
        context = runner.interface.warm_up + 1
        predictions = {_MODEL: np.concatenate(self.predict(runner, test.recordings))}
        simple, ridge = baselines(train, test, horizon, details.lags, context, details.angles)
        predictions |= simple
        measured = test.output_rows()
        note = (
            f"The baselines are in float. Linear is least squares on {counted(details.lags, 'sample')} of every input."
            f" For ridge, validation chose {counted(ridge.lags, 'sample')} and a penalty of {ridge.penalty:g}."
        )
        table = ReportTable("Prediction error", ["Output", "Predictor", "RMSE", "Worst", "Unit"], [], note)
        assessment = Assessment([], [table])
        for output, signal in enumerate(test.outputs):
            truth = measured[:, output]
            scored = np.isfinite(truth + predictions[_MODEL][:, output])
            if not scored.any():
                raise FixwingError(
                    f"The test data is too short to score {signal.name!r}: a prediction needs {context + horizon} rows."
                )
            columns = {name: np.where(scored, values[:, output], np.nan) for name, values in predictions.items()}
            columns = {name: values for name, values in columns.items() if np.isfinite(values).any()}
            errors = {name: circle.difference(values, truth, signal.wraps) for name, values in columns.items()}
            table.rows += [
                [signal.name, name, float(np.sqrt(np.nanmean(error**2))), float(np.nanmax(np.abs(error))), signal.unit]
                for name, error in errors.items()
            ]
            assessment.plots += _spectra(signal, test.sample_period, truth, errors)
            subject = f"{signal.name}, {counted(horizon, 'sample')} ahead" if horizon else f"{signal.name}, no sensor"
            score = error_score(subject, signal.unit, errors.pop(_MODEL), errors, run_numbers(test), horizon=horizon)
            if not details.uses_cell[output]:
                if runner.interface.family != "linear":
                    score.subject += " (linear path only: the net added nothing on validation data)"
                if not details.penalty:
                    score.equals = "linear"
                elif (details.lags, details.penalty) == ridge:
                    score.equals = "ridge"
            assessment.scores.append(score)
        predict, residuals = (
            partial(self.predict, runner),
            circle.differences(predictions[_MODEL], measured, test.outputs),
        )
        phase = "phase against an ideal advance" if horizon else "phase at the operating point"
        assessment.plots += response_plots(predict, train, context + horizon, phase)
        assessment.tables.append(residual_table(test, residuals, max(horizon, 1)))
        return assessment


def _spectra(signal: Signal, period: float | None, truth: Floats, errors: dict[str, Floats]) -> list[Plot]:
    """Of the signal, and of what the model leaves of it; nothing if no unbroken stretch is long enough."""
    edges = np.flatnonzero(np.diff(np.isfinite(errors[_MODEL]), prepend=False, append=False)).reshape(-1, 2)
    length = int(min(np.diff(edges).max(), _SPECTRUM_ROWS))
    if length < 8:
        return []
    starts = np.concatenate([np.arange(start, stop - length + 1, length // 2) for start, stop in edges])
    rows = starts[:, None] + np.arange(length)
    shown = truth[rows] if signal.wraps is None else np.unwrap(truth[rows], period=circle.turn_of(signal.wraps))
    series = {"signal": shown} | {f"error, {name}": errors[name][rows] for name in (_MODEL, "ridge")}
    spectra = {name: _spectrum(segments, period or 1.0) for name, segments in series.items()}
    frequency, per = ("Frequency (Hz)", "Hz") if period else ("Cycles a sample", "(cycles a sample)")
    return [Plot(f"{signal.name}: spectrum", [frequency, f"{signal.unit or 'Amplitude'} / √{per}"], spectra, "log-y")]


def _spectrum(segments: Floats, period: float) -> list[Floats]:
    """Frequencies and amplitude density, by Welch's method."""
    from scipy.signal import periodogram  # slow to import, and predict does not need it

    frequencies, power = periodogram(segments, 1 / period, "hann")
    return [frequencies[1:], np.sqrt(power.mean(axis=0))[1:]]


FAMILIES = {
    "linear": PredictionFamily(LineOptions, prediction.train_line),
    "mlp": PredictionFamily(MlpOptions, prediction.train_mlp),
} | {kind: PredictionFamily(CellOptions, partial(prediction.train_cells, kind)) for kind in get_args(CellKind)}
