"""What a search tells the user. The terminal, ``--json`` and the report all show this."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from fixwing.families.base import Plot, ReportTable
from fixwing.output.wording import counted

CHOSEN = "chosen"
_UNSHOWN = ("horizon", "seed", "check")


@dataclass
class TrialRecord:
    model: str
    options: dict[str, Any]
    instructions: int | None  # on the Cortex-M4, estimated from the float model
    error: float | None  # on validation data; none unless it went through every fold
    outcome: str

    @property
    def settings(self) -> str:
        shown = {key: value for key, value in self.options.items() if key not in _UNSHOWN}
        return ", ".join(f"{key} = {json.dumps(value)}" for key, value in shown.items())


@dataclass
class SearchRecord:
    job: str
    measure: str  # what the trials' errors are
    budget: str
    trials: list[TrialRecord]
    spec: str  # that pins the winner

    @property
    def winner(self) -> TrialRecord:
        return next(trial for trial in self.trials if trial.outcome == CHOSEN)

    @property
    def summary(self) -> str:
        choice = self.winner.model + (f" ({self.winner.settings})" if self.winner.settings else "")
        return (
            f"For {self.job} within {self.budget}, auto tried {counted(len(self.trials), 'model')} and chose {choice}."
            " The report has the spec that pins it."
        )

    @property
    def plot(self) -> Plot:
        scored = [trial for trial in self.trials if trial.error is not None]
        groups = {trial.model: [other for other in scored if other.model == trial.model] for trial in scored}
        series = {
            name: list(np.array([(trial.instructions, trial.error) for trial in trials], float).T)
            for name, trials in (groups | {CHOSEN: [self.winner]}).items()
        }
        axes = ["Cortex-M4 instructions, estimated", self.measure]
        return Plot("Validation error against cost", axes, series, "points", has_log_x=True)

    @property
    def table(self) -> ReportTable:
        ordered = sorted(self.trials, key=lambda trial: np.inf if trial.error is None else trial.error)
        rows: list[list[str | float | int]] = [
            [own.model, own.settings, own.instructions or "", "" if own.error is None else own.error, own.outcome]
            for own in ordered
        ]
        note = "In float, on parts of the training data that were held out in turn. The test data had no say."
        return ReportTable(
            "The models tried", ["Model", "Options", "Estimated instructions", self.measure, ""], rows, note
        )
