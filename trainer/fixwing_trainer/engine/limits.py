"""The thresholds of the sensor checks and of maturity, taken from how the learner fared on validation data."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from fixwing_codegen.arrays import Floats
from fixwing_trainer.engine import intervals
from fixwing_trainer.engine.folds import FOLDS
from fixwing_trainer.engine.intervals import IntervalFit
from fixwing_trainer.engine.rule import LEVEL_SAMPLES, OUTPUT_LIMIT, OUTPUT_STEP, LearningRule
from fixwing_trainer.engine.search import Rehearsal

SCORE_SAMPLES = 256  # over which R^2 is averaged
GATE_INTERVALS = 4
LEAST_REPEATS = 8
# Of the output's range. Logs seldom hold every event that the inputs do not show, such as a bleed valve that opens.
_LEAST_FLOOR, _LEAST_WIDEST, _LEAST_DRIFT = 0.03, 0.075, 0.05
_DRIFT_MARGIN = 1.2  # over the worst offset in validation
# Where no fold is whole runs, none shows how runs differ. This margin is on that offset, and on an outage's interval.
_FEW_RUNS_MARGIN = 1.5


@dataclass(frozen=True)
class Limits:
    """By output, in the scaled output's unit. The gate is ``floor`` plus GATE_INTERVALS half-widths."""

    floor: Floats
    widest: Floats  # the gate's bound, just after a measurement
    envelope: Floats  # the size of the readings in training, with a margin
    ceiling: Floats  # how far from the model a reading outside the envelope can ever be believed
    travel: Floats  # how far the prediction may move while the reading repeats itself
    repeats: Floats  # how many suspect repeats make a stuck sensor
    alarm: Floats  # the mean size of the residual that is flagged
    drift: Floats  # the mean offset from the factory model that is flagged
    jump: Floats  # and the jump
    usual_offset: Floats  # half the largest in validation; beyond it, an offset widens the interval in an outage
    maturity: Floats  # the adjusted R^2 that ends growth


def find_limits(
    trials: list[Rehearsal], rule: LearningRule, maturity: float | None, runs: int
) -> tuple[Limits, IntervalFit]:
    by_output = [_of_output(trial, rule[output : output + 1], maturity, runs) for output, trial in enumerate(trials)]
    limits, fit = (
        {name: np.array([own[name] for own in side], float) for name in side[0]}
        for side in zip(*by_output, strict=True)
    )
    return Limits(**limits), IntervalFit(**fit)


def resolution(measured: Floats) -> float:
    """The sensor's smallest usual step. Time is the first axis."""
    steps = np.abs(np.diff(measured, axis=0))
    return max(float(np.quantile(steps[steps > 0], 0.01)), OUTPUT_STEP) if (steps > 0).any() else OUTPUT_STEP


def repeat_counts(measured: Floats) -> Floats:
    """For each reading, how many just before it are the same. Time is the first axis."""
    repeated = np.diff(measured, axis=0, prepend=np.nan) == 0
    total = np.cumsum(repeated, axis=0, dtype=float)
    return total - np.maximum.accumulate(np.where(repeated, 0, total), axis=0)


def _levels(values: Floats) -> list[Floats]:
    """For each of [ticks, runs] that has any, the running mean of its known values."""
    runs = [run[np.isfinite(run)] for run in values.T]
    return [lfilter([1 / LEVEL_SAMPLES], [1.0, 1 / LEVEL_SAMPLES - 1], run) for run in runs if len(run)]


def _of_output(
    trial: Rehearsal, rule: LearningRule, maturity: float | None, runs: int
) -> tuple[dict[str, float], dict[str, Floats | float]]:
    errors = trial.errors(rule)
    measured = trial.measured
    model, prediction = errors.model[:, 0], errors.prediction[:, 0]
    known = np.isfinite(measured)
    has_factory = trial.has_factory
    drift_margin, outage_margin = (_DRIFT_MARGIN, 1.0) if runs >= FOLDS else (_FEW_RUNS_MARGIN, _FEW_RUNS_MARGIN)
    step, span = resolution(measured), np.ptp(measured[known])
    sizes = np.abs(prediction[1:][known[1:]])
    least = max(_LEAST_FLOOR * span, 4 * step)
    widest = min(max(1.25 * np.quantile(sizes, 0.9999), _LEAST_WIDEST * span, least), 2.0)
    offset = np.abs(np.concatenate(_levels(measured - trial.expected))).max()
    fit, half_widths = intervals.fit_output(trial, errors, rule.lapse[0], step / 2, widest, offset / 2, outage_margin)
    floor = min(max(1.25 * np.quantile(sizes - GATE_INTERVALS * half_widths[1:][known[1:]], 0.9999), least), widest)
    level = np.concatenate([part[len(part) // 2 :] for part in _levels(np.abs(model))])
    drift = min(max(drift_margin * offset, _LEAST_DRIFT * span, 2 * step), 3.0)
    unlike_factory = 2 * np.nanquantile(np.abs(measured - trial.expected), 0.99)
    # Late in each run, when the learner has settled.
    late = known & (np.cumsum(known, axis=0) > known.sum(axis=0) // 2)
    spread = np.mean([np.var(run[rows]) for run, rows in zip(measured.T, known.T, strict=True) if rows.any()])
    unexplained = np.mean(prediction[late] ** 2) / max(spread, OUTPUT_STEP**2)
    return {
        # Weights that start from zero may be far off in any new place, so their gate is wider.
        "floor": floor if has_factory else widest,
        "widest": widest if has_factory else OUTPUT_LIMIT,
        "envelope": 1.1 * np.nanmax(np.abs(measured)),
        "ceiling": min(max(1.0, 2 * widest, widest + unlike_factory), 3.0),
        "travel": max(3 * np.median(sizes), 2 * step),
        "repeats": np.clip(2 * np.quantile(repeat_counts(measured)[known], 0.999).round(), LEAST_REPEATS, 1000),
        "alarm": min(max(2 * np.quantile(level, 0.999), 2 * step, 2.0**-7, drift * has_factory), 1.5),
        "drift": drift,
        "usual_offset": offset / 2,
        "jump": floor,
        "maturity": maturity or np.clip(1 - 2 * unexplained, 0.5, 0.99),
    }, fit
