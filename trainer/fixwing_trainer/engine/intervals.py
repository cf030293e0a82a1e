"""How wrong an estimate may be: half the width of a 95% interval, as a sum of terms that are never negative."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.signal import lfilter

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import Format
from fixwing_trainer.engine.formats import FINE_OUTPUT, FRACTION, OUTPUT, POSITION, Updates, held
from fixwing_trainer.engine.rule import LEVEL_SAMPLES, OUTPUT_LIMIT, STALE_SAMPLES, Errors, staleness
from fixwing_trainer.engine.search import Rehearsal

_COVERAGE = 0.95
_RECENT_SAMPLES = np.array([2, 16])  # over which the size of the error is averaged
# What an engine has done once it may do again, so its unrest rises faster than it falls.
_UNREST_RISE, _UNREST_FALL = 128, 1024  # samples
_FARTHEST = 0.5  # a longer move since the last measurement adds no more doubt
_MOST_ROWS = 30_000
_REWEIGHTINGS = 40
_MOST_GAIN = 8.0
_TERM = Format(20, 0.0, OUTPUT_LIMIT)


@dataclass(frozen=True)
class IntervalFit:
    """By output, in the scaled output's unit.

    The *unrest* is how far the offset from the factory model has lately strayed from its own running mean. That is what
    an outage would have missed, so a flight that is rougher than the training logs gets a wider interval.
    """

    near: Floats  # [outputs, (constant, recent error at each time constant, the model's move)]
    far: Floats  # [outputs, (unrest times staleness at each time constant, distance moved)]; all 0 with a sensor
    usual_error: Floats
    largest_error: Floats  # that counts in the recent error
    least_unrest: Floats
    usual_unrest: Floats


def fit_output(
    trial: Rehearsal, errors: Errors, lapse: float, least: float, largest: float, usual_offset: float, margin: float
) -> tuple[dict[str, Floats | float], Floats]:
    """The fields of ``IntervalFit``, and the half-widths with the sensor as [ticks, runs].

    ``margin`` multiplies what an outage adds.
    """
    sizes = np.abs(errors.prediction[:, 0])
    sizes[0] = np.nan  # nothing had been measured
    usual = min(float(np.nanmean(sizes)), largest)
    recent = np.stack([_mean_before(np.minimum(sizes, largest), own, usual) for own in _RECENT_SAMPLES], axis=-1)
    moves = np.diff(trial.expected, axis=0, prepend=trial.expected[:1])
    learned_moves = (trial.measured - errors.model[:, 0])[1:] - (trial.measured - errors.learned[:, 0])[:-1]
    moves[1:] = np.where(np.isnan(learned_moves), moves[1:], learned_moves)
    terms = np.dstack([np.ones_like(sizes), recent, np.abs(moves)])
    near = _quantile_fit(terms.reshape(sizes.size, -1), sizes.ravel() - least)
    near[0] += least
    of_move, of_recent = near[0] + near[-1] * np.abs(moves), recent @ near[1:-1]

    offsets = trial.measured - trial.expected
    levels = _mean_before(offsets, LEVEL_SAMPLES, 0.0)
    strays, excess = np.abs(offsets - levels), np.maximum(np.abs(levels) - usual_offset, 0.0) * trial.has_factory
    least_unrest = usual_unrest = max(float(np.nanmean(strays)), least)
    unrest = np.full_like(sizes, least_unrest)
    if trial.has_factory:
        usual_unrest = float(_unrest_before(strays, least_unrest, least_unrest)[np.isfinite(strays)].mean())
        unrest = _unrest_before(strays, least_unrest, usual_unrest)

    outages = errors.outages
    ticks, starts = outages.ticks[1:], outages.ticks[1:, :1]
    model = trial.expected[ticks] + outages.learned[1:, :, 0]
    distance = np.minimum(np.abs(model - model[:, :1]), _FARTHEST)
    stale = staleness(outages.ages)[:, None] * unrest[starts][..., None]
    in_outage = np.abs(outages.errors(lapse)[1:, :, 0]) - of_move[ticks] - of_recent[starts]
    in_outage -= staleness(outages.ages)[:, [1]] * excess[starts]
    never_measured = np.abs(offsets) - of_move - usual * near[1:-1].sum()
    at_first = np.tile(np.r_[np.full(len(STALE_SAMPLES), usual_unrest), _FARTHEST], (never_measured.size, 1))
    far = _quantile_fit(
        np.vstack([np.concatenate([stale, distance[..., None]], axis=-1).reshape(-1, at_first.shape[1]), at_first]),
        np.r_[in_outage.ravel(), never_measured.ravel()],
    )
    return {
        "near": near,
        "far": margin * far,
        "usual_error": usual,
        "largest_error": largest,
        "least_unrest": least_unrest,
        "usual_unrest": usual_unrest,
    }, of_move + of_recent


def _mean_before(values: Floats, samples: int, first: float) -> Floats:
    """For each of [ticks, runs], the running mean of the known values before it."""
    before = np.empty_like(values)
    for run, own in enumerate(values.T):
        known = np.isfinite(own)
        means = lfilter([1 / samples], [1.0, 1 / samples - 1], np.r_[0.0, own[known] - first])
        before[:, run] = first + means[np.cumsum(known) - known]
    return before


def _unrest_before(strays: Floats, least: float, first: float) -> Floats:
    """For each of [ticks, runs]."""
    unrest = np.full_like(strays, first)
    for tick, own in enumerate(strays[:-1]):
        gap = np.nan_to_num(own - unrest[tick])
        unrest[tick + 1] = np.maximum(unrest[tick] + gap / np.where(gap > 0, _UNREST_RISE, _UNREST_FALL), least)
    return unrest


def _quantile_fit(terms: Floats, sizes: Floats) -> Floats:
    """Weights that are not negative, under whose sum the sizes stay as often as they should. By reweighting."""
    known = np.flatnonzero(np.isfinite(sizes))
    rows = np.random.default_rng(0).permutation(known)[:_MOST_ROWS]
    terms, sizes = terms[rows], sizes[rows]
    trust, smallest = np.ones(len(rows)), 0.01 * np.abs(sizes).mean() + 1e-9
    for _ in range(_REWEIGHTINGS):
        weighted = terms.T * (trust / trust.sum())
        root = np.linalg.cholesky(weighted @ terms + 1e-12 * np.eye(terms.shape[1]))
        weights = nnls(root.T, np.linalg.solve(root, weighted @ sizes))[0]
        excess = sizes - terms @ weights
        trust = np.where(excess > 0, _COVERAGE, 1 - _COVERAGE) / np.maximum(np.abs(excess), smallest)
    return np.minimum(weights, _MOST_GAIN)


class Interval:
    """The part of the graph that follows the recent error, the unrest and the time without a measurement."""

    def __init__(self, graph: Graph, fit: IntervalFit, has_factory: bool) -> None:
        self.graph = graph
        self.fit = fit
        zeros = np.zeros_like(fit.usual_error)
        usual = np.tile(fit.usual_error, (len(_RECENT_SAMPLES), 1))
        # The output's own format is too coarse: a slow mean would stop some codes short of a small error.
        self.recent_format = Format(16, 0.0, float(fit.largest_error.max()))
        self.recent = graph.state(
            "recent_error", usual, self.recent_format, adaptive=True, doc="Its mean size, at two speeds"
        )
        self.unrest = graph.constant(fit.usual_unrest)
        if has_factory:
            doc = "How far the offset has lately strayed from its mean"
            self.unrest = graph.state("unrest", fit.usual_unrest, FINE_OUTPUT, adaptive=True, doc=doc)
        ones = np.ones((len(STALE_SAMPLES), len(zeros)))
        self.stale = graph.state("staleness", ones, FRACTION, doc="From 0 after a measurement to 1, at three speeds")
        self.anchor = graph.state("anchor", zeros - OUTPUT_LIMIT, OUTPUT, doc="The model at the latest measurement")
        first = fit.near[:, 0] + fit.near[:, 1:-1].sum(axis=1) * fit.usual_error
        first += fit.far[:, :-1].sum(axis=1) * fit.usual_unrest + fit.far[:, -1] * _FARTHEST
        self.half_width = graph.state(
            "half_width", np.minimum(first, OUTPUT_LIMIT), OUTPUT, doc="Of the latest estimate's 95% interval"
        )

    @property
    def was_measured(self) -> Tensor:
        """Between ``step`` and ``learn``: whether the sample before had a measurement."""
        return (self.stale[0] < 1.25 / STALE_SAMPLES[0]).named("was_measured")

    def advance(
        self, model: Tensor, move: Tensor, stale: Tensor, widening: Tensor | None, excess: Tensor | None
    ) -> Updates:
        """``model`` is from before this step. ``stale`` is the staleness, or 1 if the model has just started afresh.

        No fold shows what lies beyond the training data, so two terms are not fitted: ``widening`` multiplies all
        but the recent error, which was measured there, and ``excess``, an offset from the factory model, may come and
        go in an outage.
        """
        near, far = self.fit.near.T, self.fit.far.T
        with self.graph.stage("interval"):
            motion = held(abs(held(move, OUTPUT)), OUTPUT).named("motion")
            distance = held(ops.minimum(abs(model - self.anchor), _FARTHEST), OUTPUT).named("distance")
            terms = _weighted([motion, distance], [near[-1], far[-1]], _TERM)
            if far[:-1].any():
                most = far[:-1].sum(axis=0).max()
                first, *others = _weighted([stale[0], stale[1], stale[2]], list(far[:-1]), Format(20, 0.0, most))
                spread = ops.quantize(sum(others, first), 0.0, most).named("spread")
                terms.append(held(spread * held(self.unrest, OUTPUT), _TERM))
            terms += [] if excess is None else [held(excess * stale[1], _TERM)]
            unseen = held(sum(terms, self.graph.constant(near[0])), OUTPUT).named("unseen")
            if widening is not None:
                unseen = held(unseen * held(widening, POSITION), OUTPUT)
            seen = _weighted([self.recent[0], self.recent[1]], list(near[1:-1]), _TERM)
            half_width = held(sum(seen, unseen), OUTPUT)
            return {
                "half_width": half_width.named("half_width"),
                "staleness": held(stale + (1 - stale) / STALE_SAMPLES[:, None], FRACTION),
            }

    def correct(self, model: Tensor, error: Tensor, followed: Tensor) -> Updates:
        with self.graph.stage("interval"):
            size = ops.minimum(abs(error), self.fit.largest_error).named("error_size")
            recent = self.recent + ops.select(followed, size - self.recent, 0.0) / _RECENT_SAMPLES[:, None]
            return {
                "recent_error": held(recent, self.recent_format),
                "staleness": ops.select(followed, 0.0, self.stale),
                "anchor": ops.select(followed, held(model, OUTPUT), self.anchor),
            }

    def watch_unrest(self, stray: Tensor, counted: Tensor) -> Updates:
        """``stray`` is the offset from the factory model, less its running mean."""
        with self.graph.stage("interval"):
            gap = ops.select(counted, abs(stray) - self.unrest, 0.0).named("unrest_gap")
            unrest = self.unrest + ops.maximum(gap / _UNREST_RISE, gap / _UNREST_FALL)
            return {"unrest": held(ops.maximum(unrest, self.fit.least_unrest), FINE_OUTPUT)}


def _weighted(values: list[Tensor], gains: list[Floats], format: Format) -> list[Tensor]:
    return [held(value * gain, format) for value, gain in zip(values, gains, strict=True) if gain.any()]
