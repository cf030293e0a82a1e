"""What every predictor starts from: its data with no angles, its line, and how far a net is trusted beside that."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.graph import Graph
from fixwing_trainer.angles import Angles, choose_angles
from fixwing_trainer.data import Dataset
from fixwing_trainer.prediction.details import PredictorDetails
from fixwing_trainer.prediction.guard import Guard, earned_trust
from fixwing_trainer.prediction.lags import Ridge, choose_ridge, lag_choices
from fixwing_trainer.prediction.linear import Line, fit_line
from fixwing_trainer.prediction.options import MOST_LAGGED, LineOptions
from fixwing_trainer.prediction.predictor import Correction, Predictor, step_graph
from fixwing_trainer.prediction.series import SampleSeries, plain_data
from fixwing_trainer.splits import hold_out

_HELD_SHARE = 0.2
_LEAST_WINDOWS = 20
_CODES_IN_RANGE = 1 << 15  # of an input, at the default headroom
# A ridge as large as the rounding noise gives the least RMSE, but its bias falls on the largest, fastest swings.
# This share of it nearly halves the worst error on smooth signals.
_RIDGE = 0.1
_ANGLE_RIDGE = 1.0  # an angle's codes cannot be widened if the line amplifies their rounding


@dataclass
class Task:
    logged: Dataset
    horizon: int
    angles: Angles  # all else here is of the plain signals that stand for them

    @classmethod
    def of(cls, logged: Dataset, horizon: int, window: int) -> Self:
        """A line on ``window`` samples says how the angles are best read."""
        if not horizon:
            _check_unmeasured(logged)
        angles = choose_angles(logged, lambda angles: cls(logged, horizon, angles).line_error(window), horizon)
        return cls(logged, horizon, angles)

    @cached_property
    def data(self) -> Dataset:
        return plain_data(self.logged, self.angles)

    @cached_property
    def whole(self) -> SampleSeries:
        return SampleSeries.of(self.data, self.horizon)

    @cached_property
    def _coarsest(self) -> Floats:
        return self.angles.resolution(len(self.logged.inputs))

    @cached_property
    def steps(self) -> Floats:
        """The value of one code of each input."""
        return np.maximum(np.ptp(self.whole.samples, axis=0) / _CODES_IN_RANGE, self._coarsest)

    @property
    def noise(self) -> Floats:
        """The variance of each input's rounding."""
        return self.steps**2 / 12

    @cached_property
    def gain(self) -> Floats:
        """What brings each input to unit variance. One that never moved in training must not count later."""
        samples = self.whole.samples
        moves = np.ptp(samples, axis=0) > self._coarsest
        return np.divide(1.0, samples.std(axis=0), out=np.zeros(len(moves)), where=moves)

    @property
    def means(self) -> Floats:
        return np.nanmean(self.whole.targets, axis=0)

    def split(self, context: int) -> tuple[SampleSeries, SampleSeries]:
        """Rows to fit on, and rows to validate on. It refuses a context that the data cannot bear."""
        data, needed = self.data, context + self.horizon
        long_enough = [recording for recording in data.recordings if len(recording) >= needed]
        if not long_enough:
            raise FixwingError(
                f"The log is too short: no training run has the {needed} rows that one prediction needs."
            )
        parts = hold_out(Dataset(long_enough, data.inputs, data.outputs), _HELD_SHARE)
        fitted, held = (SampleSeries.of(part, self.horizon) for part in parts)
        for output, signal in enumerate(data.outputs):
            counts = [len(series.usable(context, output)) for series in (fitted, held)]
            if counts[0] < _LEAST_WINDOWS or not counts[1]:
                raise FixwingError(
                    f"The log is too short to learn {signal.name!r}: it gives {counts[0]} windows of {needed} rows to "
                    f"train on and {counts[1]} to validate on, and at least {_LEAST_WINDOWS} and 1 are needed."
                )
        return fitted, held

    def check_size(self, samples: int) -> None:
        if samples * (inputs := len(self.data.inputs)) > MOST_LAGGED:
            raise FixwingError(
                f"{samples} samples of {inputs} inputs are more than the limit of {MOST_LAGGED:,} values. "
                "Use a shorter window, fewer lags or fewer inputs."
            )

    def line_error(self, lags: int) -> Floats:
        """Of least squares on held-out rows, by output."""
        fitted, held = self.split(lags)
        rows = held.usable(lags)
        return np.sqrt(np.nanmean((fit_line(fitted, lags).predict(held, rows) - held.targets[rows]) ** 2, axis=0))

    def ridge(self, options: LineOptions, least: int = 1) -> Ridge:
        """As the options state it, or else as validation chooses."""
        choices = [options.lags] if options.lags else lag_choices(self.whole, least)
        self.check_size(choices[0])
        self.split(choices[0])
        while len(choices) > 1 and not self._bears(choices[-1]):
            choices.pop()
        return choose_ridge(self.whole, choices, self.noise, options.penalty)

    def _bears(self, context: int) -> bool:
        try:
            self.split(context)
        except FixwingError:
            return False
        return True

    def line(self, ridge: Ridge) -> Line:
        rounding = np.where(self._coarsest > 0, _ANGLE_RIDGE, _RIDGE) * self.noise
        return fit_line(self.whole, ridge.lags, rounding + ridge.penalty * self.whole.samples.var(axis=0))

    def mean_line(self) -> Line:
        return Line(np.zeros((1, len(self.data.inputs), len(self.data.outputs))), self.means)

    def trust(self, line: Line, corrections: Floats, wanted: Floats) -> Floats:
        """By output, the share of a net's correction that has proved itself on held-out rows."""
        rounding = (self.noise @ line.weights**2).sum(axis=0)
        return np.array([earned_trust(*evidence) for evidence in zip(corrections.T, wanted.T, rounding, strict=True)])

    def guard(self, corrections: Floats, wanted: Floats) -> Guard | None:
        """For the outputs that a net corrects, and that are measured on board."""
        names = [signal.name for signal in self.data.inputs]
        corrected = np.flatnonzero(np.nan_to_num(corrections).any(axis=0)).tolist()
        watched = [place for place in corrected if self.data.outputs[place].name in names]
        if not watched:
            return None
        sources = [names.index(self.data.outputs[place].name) for place in watched]
        turning = [any(term.input == place for term in self.angles.steps) for place in sources]
        return Guard.of(watched, sources, turning, self.horizon, self.whole.targets, corrections, wanted)

    def graph(
        self, line: Line, settings: dict[str, Any], correction: Correction | None = None, guard: Guard | None = None
    ) -> Graph:
        """The step graph, which records ``settings``."""
        predictor = Predictor(self.horizon, self.angles, self.whole.mean, line, self.means, correction, guard)
        graph = step_graph(predictor, self.logged.inputs, self.logged.outputs)
        corrected = correction.corrected if correction else np.zeros(len(self.means))
        uses_cell = np.bincount(self.angles.output_sources(len(self.logged.outputs)), corrected) > 0
        graph.interface.details |= settings
        PredictorDetails(**settings, uses_cell=uses_cell.tolist(), angles=self.angles).store(graph.interface)
        return graph


def _check_unmeasured(data: Dataset) -> None:
    inputs, outputs = data.input_rows(), data.output_rows()
    for output, measured in zip(data.outputs, outputs.T, strict=True):
        known = np.isfinite(measured)
        for signal, values in zip(data.inputs, inputs.T, strict=True):
            if signal.name == output.name or (np.array_equal(values[known], measured[known]) and np.ptp(values)):
                raise FixwingError(
                    f"With horizon = 0 the model estimates {output.name!r} without a sensor, and the input "
                    f"{signal.name!r} would tell it the answer. Leave that input out, or predict further ahead."
                )
