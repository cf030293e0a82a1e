"""Scores, and whether a model's lead over a baseline is more than the scatter between test runs.

Neighbouring rows are not independent, so the test data is cut into parts that nearly are. The model and a baseline are
compared within each part, and the mean of those leads is held against its own confidence interval.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fixwing_codegen.arrays import Floats, Ints

CHANCE = "chance"
_LUCK = 0.025  # how often a model that is no better may seem to be: the upper end of a 95% interval
_SLIGHT = 0.01  # of a baseline's error: a smaller gain is a tie, however steady
_PARTS = 10
_FEWEST_PARTS = 3
_BLOCK_ROWS, _BLOCK_HORIZONS = 16, 2  # the least in a block


@dataclass
class Lead:
    """Over one baseline, in percent of the larger error, or for a classifier in percentage points."""

    mean: float
    scatter: float | None  # half the width of its 95% interval; None if there are too few parts to tell


@dataclass
class Measure:
    """A figure on all the test data, to which a requirement can set a limit."""

    name: str  # as ``[[require]]`` has it
    subject: str
    unit: str
    value: float
    scatter: float | None = None  # half the width of the 95% interval of its mean over the parts
    parts: int = 0
    part: Literal["run", "block"] = "run"


_SUMMARIES: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "max": np.max,
    "rms": lambda values: np.sqrt(np.mean(values**2)),
}


def measure(name: str, subject: str, unit: str, values: Floats, runs: Ints, how: str = "mean") -> Measure:
    """From a value for each row, and NaN where there is none. ``runs`` has each row's run."""
    is_known, summary = ~np.isnan(values), _SUMMARIES[how]
    if not is_known.any():
        return Measure(name, subject, unit, math.nan)
    (parts, kind), values = _cut(runs[is_known], _BLOCK_ROWS), values[is_known]
    sizes = np.bincount(parts)
    figures = np.array([summary(own) for own in np.split(values[np.argsort(parts)], np.cumsum(sizes)[:-1])])
    scatter = _lead(figures / 100, sizes, _FEWEST_PARTS).scatter if np.isfinite(figures).all() else None
    return Measure(name, subject, unit, float(summary(values)), scatter, len(sizes), kind)


@dataclass
class Score:
    """The integer code on test data, beside simple baselines on the same rows."""

    subject: str  # "roll_deg, 5 samples ahead"
    metric: str  # "RMSE", "accuracy"
    unit: str
    value: float
    baselines: dict[str, float]
    higher_is_better: bool = False  # then it is a share of right answers, in percent
    leads: dict[str, Lead] = field(default_factory=dict)
    parts: int = 0  # over which the scatter is taken
    part: Literal["run", "block"] = "run"
    equals: str | None = None  # the baseline that the model is, but for rounding
    measures: list[Measure] = field(default_factory=list)  # on the same rows

    @property
    def rivals(self) -> list[str]:
        """The baselines that have a figure, best first."""
        known = [name for name, value in self.baselines.items() if not math.isnan(value)]
        return sorted(known, key=lambda name: self._error(self.baselines[name]))

    def is_baseline(self, name: str) -> bool:
        """Two baselines can be the same line."""
        return self.equals is not None and math.isclose(self.baselines[name], self.baselines[self.equals], rel_tol=1e-3)

    @property
    def unbeaten(self) -> list[str]:
        return [name for name in self.rivals if not self._beats(name)]

    @property
    def passed(self) -> bool | None:
        """None with no baseline to beat."""
        return not self.unbeaten if self.rivals else None

    def _error(self, value: float) -> float:
        return 100 - value if self.higher_is_better else value

    def _beats(self, name: str) -> bool:
        lead = self.leads.get(name)
        steady = lead is None or (lead.scatter is not None and lead.mean > lead.scatter)
        ahead = self._error(self.value) < (1 - _SLIGHT) * self._error(self.baselines[name])
        return steady and ahead and not self.is_baseline(name)


def error_score(
    subject: str,
    unit: str,
    errors: Floats,
    baselines: Mapping[str, Floats],
    runs: Ints,
    *,
    metric: Literal["RMSE", "MAE"] = "RMSE",
    horizon: int = 1,
) -> Score:
    """From each row's error: [rows], or [rows, axes] for a distance, and NaN where there is none."""
    power = 2 if metric == "RMSE" else 1

    def loss(values: Floats) -> Floats:
        return (np.abs(values) ** power).reshape(len(runs), -1).sum(axis=1)

    def figure(losses: Floats) -> float:
        return math.nan if np.isnan(losses).all() else float(np.nanmean(losses) ** (1 / power))

    ours = loss(errors)
    scored = ~np.isnan(ours)
    parts, kind = _cut(runs[scored], max(_BLOCK_ROWS, _BLOCK_HORIZONS * horizon))
    score = Score(subject, metric, unit, figure(ours), {}, parts=len(np.unique(parts)), part=kind)
    if metric == "RMSE":
        kinds = {"rmse": "rms", "worst_error": "max"}
        score.measures = [measure(name, subject, unit, np.sqrt(ours), runs, how) for name, how in kinds.items()]
    for name, values in baselines.items():
        theirs = loss(values)[scored]
        score.baselines[name] = figure(theirs)
        if (both := ~np.isnan(theirs)).any():
            own, other = (np.bincount(parts[both], side[both]) ** (1 / power) for side in (ours[scored], theirs))
            # As a ratio, so that one rough run does not drown a steady lead in all the others.
            smaller, larger = np.minimum(own, other), np.maximum(own, other)
            gains = 1 - np.divide(smaller, larger, out=np.ones_like(larger), where=smaller < larger)
            score.leads[name] = _lead(np.where(own < other, gains, -gains), np.bincount(parts[both]), _FEWEST_PARTS)
    return score


def class_score(
    subject: str, decided: Ints, baselines: Mapping[str, Ints], truth: Ints, runs: Ints, *, balanced: bool
) -> Score:
    """The share of right answers. ``balanced`` counts every class alike, however many rows it has."""
    counts = np.bincount(truth)
    weights = 1 / counts[truth] if balanced else np.ones(len(truth))
    right: dict[str, np.ndarray] = {name: classes == truth for name, classes in baselines.items()}
    # A guess that ignores the inputs, and names each class as often as the model does.
    right[CHANCE] = np.bincount(decided, minlength=len(counts))[truth] / len(truth)
    parts, kind = _cut(runs, _BLOCK_ROWS, truth)
    sizes = np.bincount(parts, weights)
    ours = (decided == truth).astype(float)
    # A guess can be right throughout a few runs, and would then show no scatter at all.
    fewest = max(math.ceil(-math.log(_LUCK) / math.log(max(len(np.unique(truth)), 2))), _FEWEST_PARTS)
    leads = {
        name: _lead(np.bincount(parts, weights * (ours - theirs)) / sizes, sizes, fewest)
        for name, theirs in right.items()
    }

    def percent(is_right: np.ndarray) -> float:
        return 100 * float(np.average(is_right, weights=weights))

    scatter = _lead(np.bincount(parts, weights * ours) / sizes / 100, sizes, _FEWEST_PARTS).scatter
    name = "balanced_accuracy" if balanced else "accuracy"
    return Score(
        subject,
        metric="balanced accuracy" if balanced else "accuracy",
        unit="%",
        value=percent(ours),
        baselines={name: percent(theirs) for name, theirs in right.items()},
        higher_is_better=True,
        leads=leads,
        parts=len(sizes),
        part=kind,
        measures=[Measure(name, subject, "", percent(ours) / 100, scatter, len(sizes), kind)],
    )


def _cut(runs: Ints, least: int, labels: Ints | None = None) -> tuple[Ints, Literal["run", "block"]]:
    """Each row's part. A run with a large share of the rows is cut into blocks, but never within one label."""
    length = max(len(runs) / _PARTS, least)
    names, parts, sizes = np.unique(runs, return_inverse=True, return_counts=True)
    for number in np.flatnonzero(sizes >= 1.5 * length):
        rows = np.flatnonzero(runs == names[number])
        places = np.arange(len(rows))
        if labels is not None:
            places = np.maximum.accumulate(np.where(np.diff(labels[rows], prepend=-1) != 0, places, 0))
        parts[rows] += len(names) * (places * round(len(rows) / length) // len(rows))
    found, parts = np.unique(parts, return_inverse=True)
    return parts, "run" if len(found) == len(names) else "block"


def _lead(leads: Floats, sizes: Floats | Ints, fewest: int) -> Lead:
    """Student's interval for the mean of each part's lead, weighted by the parts' sizes."""
    from scipy.special import stdtrit  # slow to import, and predict does not need it

    shares = sizes / sizes.sum()
    mean = float(shares @ leads)
    count = 1 / float(shares @ shares)
    if np.count_nonzero(sizes) < fewest or count < 2:
        return Lead(100 * mean, None)
    error = math.sqrt(shares**2 @ (leads - mean) ** 2 * count / (count - 1))
    return Lead(100 * mean, 100 * error * float(stdtrit(count - 1, 1 - _LUCK)))
