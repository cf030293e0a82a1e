"""Compares trials block by block, and picks the cheapest that is as good as the best."""

from collections.abc import Sequence

import numpy as np

from fixwing.auto.validation import Trial
from fixwing_codegen.arrays import Floats

# A lead of less than the first share never pays for a costlier model, and one of more than the second always does.
_SCATTER = (0.005, 0.02)
_CALM = 0.1  # of the least mean squared error: blocks calmer than this count for little


class Ranking:
    """On the folds that all the trials have been through.

    A block's score is the log of its RMSE, so that one upset does not decide. A classifier's is the share wrong.
    """

    def __init__(self, trials: Sequence[Trial], *, classifies: bool) -> None:
        self.trials, self.classifies = list(trials), classifies
        folds = min(len(trial.losses) for trial in trials)
        losses = np.array([np.concatenate(trial.losses[:folds]) for trial in trials])
        self.shared = np.isfinite(losses).all(axis=0)  # [blocks, outputs]
        self.floor = _CALM * self._mean(losses).min(axis=0) + np.finfo(float).tiny
        self.scores = losses if classifies else np.log(losses + self.floor) / 2  # [trials, blocks, outputs]
        self.overall = self._mean(self.scores).mean(axis=1)

    @property
    def best(self) -> Trial:
        return self.trials[int(self.overall.argmin())]

    @property
    def errors(self) -> Floats:
        """For people: each trial's typical RMSE, as the geometric mean over the outputs; or its percentage wrong."""
        if self.classifies:
            return 100 * self.overall
        squares = np.maximum(np.exp(2 * self._mean(self.scores)) - self.floor, np.finfo(float).tiny)
        return np.exp(np.log(squares).mean(axis=1) / 2)

    def near_best(self, slack: float = 0.0) -> list[Trial]:
        """Those that trail by no more than the standard error of the best one's lead, plus ``slack``."""
        best, scored = int(self.overall.argmin()), self.shared.any(axis=1)
        leads = np.where(self.shared, self.scores - self.scores[best], 0.0).sum(axis=2)[:, scored]
        leads /= self.shared.sum(axis=1)[scored]
        scatter = np.clip(leads.std(axis=1) / np.sqrt(max(scored.sum() - 1, 1)), *_SCATTER)
        is_near = self.overall - self.overall[best] <= scatter + slack
        return [trial for trial, near in zip(self.trials, is_near, strict=True) if near]

    @property
    def choice(self) -> Trial:
        return min(self.near_best(), key=lambda trial: trial.instructions)

    def _mean(self, values: Floats) -> Floats:
        """Over the blocks."""
        return np.where(self.shared, values, 0.0).sum(axis=1) / np.maximum(self.shared.sum(axis=0), 1)
