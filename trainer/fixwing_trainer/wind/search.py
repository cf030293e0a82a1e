"""Chooses the smoothing, the features and the hidden size on runs held out of the training data."""

import math

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.errors import FixwingError
from fixwing_trainer.data import Dataset
from fixwing_trainer.splits import hold_out_by_class
from fixwing_trainer.wind.changes import typical_length
from fixwing_trainer.wind.classifier import Classifier, Rows
from fixwing_trainer.wind.details import Setting
from fixwing_trainer.wind.features import Features
from fixwing_trainer.wind.options import Options
from fixwing_trainer.wind.validation import LEAST_GAIN, ClassifierTrial, Validation

WORTH_A_CHANGE = 0.02  # in accuracy; validation cannot see what a setting costs on another airframe
_VALIDATION_SHARE = 0.25
_DELAY_SECONDS = 1.6
_DELAY_UNTIMED = 80
_DELAY_LIMITS = (16, 20_000)
_JITTER = 0.15
_FILTERS_A_FEATURE = 1.7
_FEWEST_ROWS = 10


def usual_delay(data: Dataset) -> int:
    timed = round(_DELAY_SECONDS / data.sample_period) if data.sample_period else _DELAY_UNTIMED
    return int(np.clip(timed, *_DELAY_LIMITS))


class ClassifierSearch:
    def __init__(self, data: Dataset, options: Options, steps: Floats | None = None) -> None:
        """``steps`` is one code of each input, if the features must be exact."""
        self.options = options
        self.steps = steps
        self.labels = data.outputs[0].labels
        self.delay = max(options.delay or usual_delay(data), 2 * (options.smoothing or 1))
        self.kept, held = hold_out_by_class(data, _VALIDATION_SHARE)
        if not held.recordings:
            raise FixwingError(f"The training data has too few rows, {data.rows}, to hold any out for validation.")
        self.validation = Validation(held, self.delay, options.hysteresis)
        self.sizes = options.hidden or tuple(max(len(self.labels) - 12, 0) + size for size in (12, 11, 10, 9))
        self.trials: list[Setting] = []

    def attempt(self, rows: Rows, hidden: int | None = None) -> ClassifierTrial:
        trial = self.validation.judge(Classifier.fit(rows, hidden or self.sizes[0], len(self.labels), self.options))
        self.trials.append(self.describe(trial))
        return trial

    def describe(self, trial: ClassifierTrial) -> Setting:
        return Setting(
            smoothing=trial.classifier.features.smoothing,
            features=len(trial.classifier.features.chosen),
            hidden=trial.classifier.network.hidden,
            jitter=self.options.jitter,
            hysteresis=trial.hysteresis,
            validation_accuracy=1 - trial.error,
        )

    def smoothing(self) -> tuple[Rows, ClassifierTrial]:
        """About a tenth of the delay carries over best to other airframes. Others must earn their place."""
        features = Features.of(self.kept, self.options.features)
        if not features.chosen:
            raise FixwingError("Every input is constant in the training data, so nothing tells the classes apart.")
        if self.steps is not None:
            features = features.on_grid(self.steps)
        longest = typical_length(self.kept) / 4  # or warm-up would take most of the rows
        usual = 2 ** max(min(round(math.log2(self.delay / 10)), int(math.log2(longest))), 0)
        lengths = [length for length in (usual, 4 * usual) if features.are_smoothed and 1 < length <= longest] + [1]
        if self.options.smoothing:
            lengths = [self.options.smoothing]
        best: tuple[Rows, ClassifierTrial] | None = None
        for length in lengths:
            rows = Rows.of(self.kept, features.smoothed(self.kept, length), self.options)
            counts = np.bincount(rows.classes, minlength=len(self.labels))
            if counts.min() >= _FEWEST_ROWS:
                trial = self.attempt(rows) if self.options.jitter is not None else self._choose_jitter(rows)
                if best is None or trial.clearly_beats(best[1], WORTH_A_CHANGE):
                    best = rows, trial
        if best is None:
            raise FixwingError(
                f"The class {self.labels[counts.argmin()]!r} has too few rows: {counts.min()} are left to fit, after "
                f"validation and each run's first {rows.features.warm_up}, and it needs {_FEWEST_ROWS}. "
                "Log more of it, or check its spelling."
            )
        return best

    def _choose_jitter(self, rows: Rows) -> ClassifierTrial:
        """Noise keeps the network off fine distinctions that will not carry over, unless the task rests on them."""
        self.options = without = self.options.model_copy(update={"jitter": 0.0})
        exact = self.attempt(rows)
        if self.options.backprop == "adam":
            self.options = without.model_copy(update={"jitter": _JITTER})
            if not exact.clearly_beats(noisy := self.attempt(rows), WORTH_A_CHANGE):
                return noisy
        self.options = without
        return exact

    def affordable(self, rows: Rows, trial: ClassifierTrial) -> tuple[Rows, ClassifierTrial]:
        """The features that the network leans on most, as far as the step's budget goes. Half go at most in a round."""
        most = self.options.max_features
        # Features of many different inputs share no filters, so fewer of them fit. One alone can need three.
        most_filters = max(round(_FILTERS_A_FEATURE * most), 3)
        while len(rows.features.chosen) > most or rows.features.filters > most_filters:
            ranked = np.argsort(-trial.classifier.reliance(), kind="stable").tolist()
            count = max(len(ranked) // 2, most)
            while count <= most and rows.features.keep(ranked[:count]).filters > most_filters:
                count -= 1
            rows = rows.keep(sorted(ranked[:count]))
            trial = self.attempt(rows)
        return rows, trial

    def with_fewer(self, rows: Rows, trial: ClassifierTrial, places: list[int]) -> tuple[Rows, ClassifierTrial]:
        """Only these features, if they validate as well as all or the spec asks for the reduct."""
        if 0 < len(places) < len(rows.features.chosen):
            fewer = rows.keep(places)
            reduced = self.attempt(fewer)
            if self.options.reduct or reduced.error <= trial.error:
                return fewer, reduced
        return rows, trial

    def hidden_size(self, rows: Rows, first: ClassifierTrial) -> ClassifierTrial:
        best = first
        for size in self.sizes[1:]:
            if (trial := self.attempt(rows, size)).clearly_beats(best, LEAST_GAIN):
                best = trial
        return best
