"""Tries the candidates for a job, round by round, and keeps the cheapest good one that really fits the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from fixwing.auto.candidates import PredictorCandidates, class_delays, class_sizes, path_candidates
from fixwing.auto.job import Job
from fixwing.auto.options import AutoOptions
from fixwing.auto.ranking import Ranking
from fixwing.auto.record import CHOSEN, TrialRecord
from fixwing.auto.validation import Candidate, Trial, Validation
from fixwing_codegen.errors import FixwingError
from fixwing_trainer.data import Progress
from fixwing_trainer.parallel import in_parallel
from fixwing_trainer.prediction.lags import Ridge

Built = TypeVar("Built")

_ROUGHNESS = 1.15  # a candidate estimated at up to so many times a limit is left to the measurement
_LINE_SHARE = 0.5  # of the budget, beside a net
_CATCHING_UP = 0.02  # what a candidate that is slow to fit may trail by on the first fold, and go on
_MOST_BUILDS = 8


class OverBudget(FixwingError):
    def __init__(self, message: str, share: float) -> None:
        super().__init__(message)
        self.share = share  # of the limit that it passes by most


@dataclass
class Search:
    job: Job
    options: AutoOptions
    instructions: float  # the most that the budget can allow
    progress: Progress
    trials: list[Trial] = field(default_factory=list)
    dropped: dict[Trial, str] = field(default_factory=dict)  # why each could not be delivered

    def __post_init__(self) -> None:
        self.bound = _ROUGHNESS * self.instructions  # on the estimates
        self.progress("Searching", 0.0)
        if self.job.kind == "a path":
            self.validation = Validation.of(self.job, 0)
            self._try("Trying sizes", path_candidates(self.job))
        elif self.job.kind == "a class":
            self.validation = Validation.of(self.job, 0)
            if timed := self._try("Trying delays", class_delays(self.job)):
                self._try("Trying sizes", class_sizes(self.ranking(timed).choice.candidate))
        else:
            self._try_predictors(PredictorCandidates(self.job))
        self.progress("Searching", 1.0)
        if not self.finished:
            reasons = [trial.refusal for trial in self.trials if trial.refusal]
            raise FixwingError(f"No model could be validated. {reasons[0] if reasons else 'Allow a larger budget.'}")

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if len(trial.losses) == len(self.validation.folds)]

    def ranking(self, trials: Sequence[Trial]) -> Ranking:
        return Ranking(trials, classifies=self.job.kind == "a class")

    def deliver(self, build: Callable[[Trial], tuple[Built, float]]) -> tuple[Trial, Built]:
        """``build`` fits a candidate to all the data, compiles it, and gives the share of the budget that it takes.

        Measured costs correct the bound on the estimates, until the choice within it is one that has been built.
        """
        built: dict[Trial, Built] = {}
        within, over = (0, 0.0), None  # the estimate and the share: of the costliest that fits, and the cheapest over
        for _ in range(_MOST_BUILDS):
            left = [trial for trial in self.finished if trial not in self.dropped]
            if not (left := [trial for trial in left if not over or trial.instructions < over[0] or trial in built]):
                break
            if (trial := self.ranking([*self._affordable(left), *built]).choice) in built:
                break
            try:
                built[trial], share = build(trial)
                within = max(within, (trial.instructions, share))
            except FixwingError as error:
                self.dropped[trial] = str(error)
                over = (trial.instructions, error.share) if isinstance(error, OverBudget) else over
            if not over and built:
                break
            if over:
                filling = np.interp(1.0, (within[1], over[1]), (within[0], over[0]))
                self.bound = min(over[0] - 1, _ROUGHNESS * filling)
        if not built:
            raise FixwingError(f"No model could be delivered. Of the last one tried: {list(self.dropped.values())[-1]}")
        winner = self.ranking(list(built)).choice
        return winner, built[winner]

    def records(self, winner: Trial) -> list[TrialRecord]:
        errors = dict(zip(self.finished, self.ranking(self.finished).errors.tolist(), strict=True))

        def outcome(trial: Trial) -> str:
            if trial is winner:
                return CHOSEN
            if reason := trial.refusal or self.dropped.get(trial):
                return reason
            if trial.instructions > self.bound:
                return "over budget"
            return "" if trial in errors else "not ahead on the first fold"

        return [
            TrialRecord(*own.candidate, own.instructions or None, errors.get(own), outcome(own)) for own in self.trials
        ]

    def _affordable(self, trials: Sequence[Trial], share: float = 1.0) -> list[Trial]:
        """With none such, the cheapest."""
        within = [trial for trial in trials if trial.instructions <= share * self.bound]
        return within or [min(trials, key=lambda trial: trial.instructions)]

    def _try_predictors(self, candidates: PredictorCandidates) -> None:
        self.validation = Validation.of(self.job, candidates.lead)
        if not self.validation.folds:
            raise FixwingError("The log is too short to hold out a part on which to compare models.")
        lines = candidates.lines()
        tried = self._try("Trying lines", lines)
        chosen = self.ranking(self._affordable(tried, _LINE_SHARE)).choice.candidate if tried else lines[-1]
        line = Ridge(chosen.options["lags"], chosen.options["penalty"])
        nets = self._try("Trying features", candidates.features(line, self.instructions))
        if nets and self._is_promising(nets, tried):
            net = self.ranking(nets).near_best()[0]  # a longer warm-up must earn its place too
            nets = [net, *self._try("Trying settings", candidates.settings(net.candidate))]
            self._try("Trying sizes", candidates.sizes(self.ranking(nets).best.candidate, self.instructions))
        rivals = self._affordable(self.finished) if self.finished else []
        started = self._try("Trying other families", candidates.slow_to_fit(line), folds=1)
        self._continue("Validating other families", [trial for trial in started if self._may_win(trial, rivals)])

    def _may_win(self, started: Trial, rivals: list[Trial]) -> bool:
        """On the first fold it must be near the best, and better than all that cost no more."""
        if not rivals:
            return True
        cheaper = [rival for rival in rivals if rival.instructions <= started.instructions]
        is_near = started in self.ranking([*rivals, started]).near_best(_CATCHING_UP)
        return started.instructions <= self.bound and is_near and self.ranking([*cheaper, started]).best is started

    def _is_promising(self, nets: list[Trial], lines: list[Trial]) -> bool:
        """Whether a net leads every line that the budget allows by more than the scatter."""
        return not lines or set(self.ranking(self._affordable(lines) + nets).near_best()) <= set(nets)

    def _try(self, task: str, candidates: list[Candidate], folds: int | None = None) -> list[Trial]:
        """The trials of those that the options allow, that are new, and that could be trained."""
        seeded = [Candidate(model, options | {"seed": self.options.seed}) for model, options in candidates]
        known = [trial.candidate for trial in self.trials]
        trials = [Trial(own) for own in seeded if own.model in self.job.models and own not in known]
        self.trials += trials
        self._continue(task, trials, folds)
        return [trial for trial in trials if not trial.refusal]

    def _continue(self, task: str, trials: list[Trial], folds: int | None = None) -> None:
        due = [(trial, n) for trial in trials for n in range(len(trial.losses), folds or len(self.validation.folds))]
        orders = [(trial.candidate, fold) for trial, fold in due]
        results = (
            in_parallel(self.validation.run, orders, self.options.jobs, partial(self.progress, task)) if due else []
        )
        for (trial, _), result in zip(due, results, strict=True):
            trial.refusal = trial.refusal or result.refusal
            trial.losses = [] if trial.refusal else trial.losses + result.losses
            trial.instructions = max(trial.instructions, result.instructions)
