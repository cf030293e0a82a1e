"""Chooses the basis and the learning rule, on held-out folds of the training data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from joblib import Parallel, delayed

from fixwing_codegen.arrays import Floats
from fixwing_trainer.data import Progress
from fixwing_trainer.engine import factory
from fixwing_trainer.engine.basis import Basis, place_centres
from fixwing_trainer.engine.factory import Plan
from fixwing_trainer.engine.folds import Stretch, side_by_side
from fixwing_trainer.engine.options import Options
from fixwing_trainer.engine.rule import Errors, LearningRule, Outages, rehearse
from fixwing_trainer.engine.terms import Terms
from fixwing_trainer.regression import Regression

_WHITENINGS = (0.0, 0.5, 1.0)
_WIDTHS = (1.0, 1.5, 2.25, 3.5, 5.0)
_TIME_CONSTANTS = ((2, 8, 32), (4, 16, 64), (16, 64, 256))  # powers of two, which are shifts
_TRACKING = np.array([(1.0, 0.4), (1.0, 0.0), (0.5, 0.0), (0.25, 0.0), (0.1, 0.0), (0.03, 0.0)])  # gain, momentum
_CURVED_INPUTS = 2
# Where the logs are a few flights, no fold shows what wide Gaussians, the changes of slow inputs or quick learning do
# on the next. So these must lower the loss by so much.
_GAUSSIANS_COST = 0.2  # the best of many shapes gains half of this by chance
_SLOW_CHANGES_COST = 0.1
_RATE_COSTS = np.array([2.0, 8.0, 1.0])  # for a rate of 1, by group
_UNFOLLOWED_COST = 0.25  # logs with no shift in them would otherwise choose a rule that cannot follow one
_WORSE_THAN_FACTORY_COST = 2.0  # times the loss by which a long outage is
_LONG_OUTAGE_WEIGHT = 0.25
_LAPSES = (0.0, 0.5, 1.0)
_LAPSE_COST = 0.06  # in the loss of a long outage: logs seldom hold all the wear that the weights are there to keep
_MOST_MOMENTUM = 0.75
_ROUNDS = 8
_CANDIDATES = 24
_ELITE = 5
_N_GROWTH = 16  # times its start, so a learning rate falls to about a quarter; a power of 4, whose root is a shift
_PAPER_GRID = {
    "centre_rate": (0.001, 0.01),
    "width": (1.0, 2.0, 4.0),
    "alpha": (0.1, 0.3, 1.0, 3.0),
    "l1": (0.001, 0.1),
    "l2": (0.01, 1.0),
}
_PAPER_N_LIMIT = 4096.0  # the paper has no cap, but an integer does


@dataclass
class Choice:
    basis: Basis
    terms: Terms | None  # None with no factory model
    weights: Floats  # the factory's, [outputs, features]
    rule: LearningRule
    trials: list["Rehearsal"]  # by output


@dataclass
class Rehearsal:
    """One output on validation data, as [ticks, runs]."""

    sizes: list[int]
    features: Floats
    measured: Floats
    expected: Floats  # by factory weights that were fitted without this run
    outage: int

    @property
    def has_factory(self) -> bool:
        return bool(self.expected.any())

    def errors(self, rule: LearningRule) -> Errors:
        return rehearse(rule, self.sizes, self.features, self.measured - self.expected, self.outage)

    def losses(self, rule: LearningRule, with_long_outages: bool = False) -> Floats:
        errors = self.errors(rule)
        outages = errors.outages
        # The first outage begins before anything is learned.
        short = outages.errors()[int(len(self.measured) > 2 * self.outage) :, : self.outage]
        losses = _log_mean_square(errors.prediction[1:, None]) + factory.COASTING_WEIGHT * _log_mean_square(short)
        if not with_long_outages:
            return losses
        long = self.long_losses(outages).min(axis=0)
        excess = np.maximum(long - _log_mean_square(outages.targets[1:, self.outage :]), 0.0)
        return losses + _LONG_OUTAGE_WEIGHT * long + _WORSE_THAN_FACTORY_COST * excess

    def long_losses(self, outages: Outages) -> Floats:
        """[lapses, rules]."""
        return np.array(
            [_log_mean_square(outages.errors(lapse)[1:, self.outage :]) + _LAPSE_COST * lapse for lapse in _LAPSES]
        )


def _log_mean_square(errors: Floats) -> Floats:
    """By rule, which is the third of four axes. It is the same for all if nothing was measured."""
    axes = (0, 1, 3)
    return np.log(np.nansum(np.square(errors), axes) / np.maximum(np.isfinite(errors).sum(axes), 1) + 1e-12)


def choose_fitted(
    every: list[Stretch], some: list[Stretch], is_banded: bool, options: Options, progress: Progress
) -> Choice:
    plan = _choose_plan(np.concatenate([stretch.inputs for stretch in every]), some, is_banded, options, progress)
    fits = factory.fit(plan, every)
    plan = replace(plan, basis=replace(plan.basis, centre_rate=options.centre_rate or 0.0))
    features = [plan.features(stretch.inputs) for stretch in some]
    expected = [
        np.column_stack([stretch.held_out(own @ fit.weights, own @ fit.held_out.T) for fit in fits])
        for stretch, own in zip(some, features, strict=True)
    ]
    trials = _trials(plan.basis, some, features, expected, options)
    rules = []
    for trial in trials:
        rules.append(_choose_rule(trial, is_banded, options))
        progress("Training", 0.5 + 0.5 * len(rules) / len(trials))
    return Choice(plan.basis, plan.terms, np.array([fit.weights for fit in fits]), LearningRule.join(rules), trials)


def choose_paper(every: list[Stretch], some: list[Stretch], options: Options, progress: Progress) -> Choice:
    """The paper's grid. Its weights start at zero, so every row is predicted before anything is fitted to it."""
    grid = {
        key: values if getattr(options, key) is None else (getattr(options, key),)
        for key, values in _PAPER_GRID.items()
    }
    start = place_centres(
        np.concatenate([stretch.inputs for stretch in every]), options.centre_count, 0.0, options.seed
    )
    alpha, l1, l2 = np.array(list(product(grid["alpha"], grid["l1"], grid["l2"]))).T
    outputs = np.concatenate([stretch.outputs for stretch in some])
    rules = [
        LearningRule.of(
            alpha[:, None],
            beta=1.0,
            l1=l1,
            l2=l2,
            n_start=0.0,
            n_cap=_PAPER_N_LIMIT,
            unit=_unit(measured),
            share=0.0,
            fade=0.0,
            momentum=0.0,
            lapse=0.0,
        )
        for measured in outputs.T
    ]
    weights = np.zeros((len(rules), options.centre_count))
    shapes = [
        replace(start, centre_rate=rate, width=width, linear=False)
        for rate, width in product(grid["centre_rate"], grid["width"])
    ]

    def trials(basis: Basis) -> list[Rehearsal]:
        features = [basis.features(stretch.inputs) for stretch in some]
        return _trials(basis, some, features, [np.zeros_like(stretch.outputs) for stretch in some], options)

    def losses(basis: Basis) -> Floats:
        return np.array([trial.losses(rule) for trial, rule in zip(trials(basis), rules, strict=True)])

    found = []
    for result in Parallel(options.jobs, return_as="generator")(delayed(losses)(basis) for basis in shapes):
        found.append(result)
        progress("Training", len(found) / len(shapes))
    best = int(np.argmin([result.min(axis=1).sum() for result in found]))
    rule = LearningRule.join([rule[row : row + 1] for rule, row in zip(rules, found[best].argmin(axis=1), strict=True)])
    return Choice(shapes[best], None, weights, rule, trials(shapes[best]))


def _choose_plan(inputs: Floats, some: list[Stretch], is_banded: bool, options: Options, progress: Progress) -> Plan:
    """One setting at a time, by the cross-validated loss of the factory fit."""

    def losses(plans: list[Plan]) -> Floats:
        """[plans, outputs]."""
        found = Parallel(options.jobs)(delayed(factory.fit)(plan, some) for plan in plans)
        return np.array([[fit.loss for fit in fits] for fits in found])

    def best(plans: list[Plan]) -> Plan:
        costs = [
            _GAUSSIANS_COST * plan.has_gaussians + _SLOW_CHANGES_COST * (plan.terms.moving != plan.terms.curved)
            for plan in plans
        ]
        return plans[int((losses(plans).mean(axis=1) + is_banded * np.array(costs)).argmin())]

    placed = [place_centres(inputs, options.centre_count, whitening, options.seed) for whitening in _WHITENINGS]
    widths = (options.width,) if options.width else _WIDTHS
    terms = Terms.spanning(inputs)
    terms = replace(terms, curved=_strongest_inputs(terms, some), time_constants=_TIME_CONSTANTS[0])
    basis = replace(placed[0], width=widths[len(widths) // 2])
    trackings = np.repeat(_TRACKING[:, None], some[0].outputs.shape[1], axis=1)
    plans = [Plan(basis, terms, not is_banded, tracking, options.outage, is_banded) for tracking in trackings]
    plan = replace(plans[0], tracking=_TRACKING[losses(plans).argmin(axis=0)])
    # The longest filters would take a climb for a transient, and would remember a bad input for many minutes.
    dynamics = product(dict.fromkeys([terms.curved, terms.moving]), _TIME_CONSTANTS[: -1 if is_banded else None])
    plan = best([replace(plan, terms=replace(terms, moving=moving, time_constants=own)) for moving, own in dynamics])
    progress("Training", 0.25)
    shapes = [replace(start, width=width) for start in placed for width in widths]
    return best([replace(plan, has_gaussians=False), *(replace(plan, basis=b, has_gaussians=True) for b in shapes)])


def _strongest_inputs(terms: Terms, some: list[Stretch]) -> tuple[int, ...]:
    """Those whose changes move the outputs most: on an engine, the shaft speeds."""
    strengths = np.zeros(len(terms.gain))
    for output in range(some[0].outputs.shape[1]):
        runs = [np.column_stack([terms.positions(part.inputs), part.outputs[:, output]]) for part in some]
        changes = np.concatenate([np.diff(run[np.isfinite(run[:, -1])], axis=0) for run in runs])
        if len(changes):
            # A stiff ridge shares the credit among inputs that move together.
            strengths += np.abs(Regression.fit(changes[:, :-1], changes[:, -1], 0.1).weights)
    strongest = [place for place in np.argsort(-strengths, kind="stable").tolist() if terms.gain[place]]
    return tuple(sorted(strongest[:_CURVED_INPUTS]))


def _trials(
    basis: Basis, some: list[Stretch], features: list[Floats], expected: list[Floats], options: Options
) -> list[Rehearsal]:
    """``features`` and ``expected`` are by stretch."""
    learned = side_by_side([own[:, : basis.size] for own in features], 0.0)
    measured, held_out = side_by_side([stretch.outputs for stretch in some], np.nan), side_by_side(expected, 0.0)
    return [
        Rehearsal(list(basis.groups.values()), learned, measured[..., output], held_out[..., output], options.outage)
        for output in range(measured.shape[-1])
    ]


def _choose_rule(trial: Rehearsal, is_banded: bool, options: Options) -> LearningRule:
    unit = _unit(trial.measured - trial.expected)
    # Logarithms of: the starting rates of Gaussians, linear terms and bias; n at the start; the carried
    # share; the samples over which it fades. The least rate of the bias ensures that wear is always followed.
    low, high = np.log([[1e-4, 1e-5, 4e-3, 1.0, 0.01, 1.0], [1.0, 0.25, 0.5, 256.0, 2.0, 256.0]])

    def rules(points: Floats) -> LearningRule:
        rates = np.exp(points[:, :3])
        n_start, share, memory = np.exp(points[:, 3:].T)
        alpha = rates * np.sqrt(n_start)[:, None] if options.alpha is None else np.full_like(rates, options.alpha)
        return LearningRule.of(
            alpha,
            beta=0.0,
            l1=options.l1 or 0.0,
            l2=options.l2 or 0.0,
            n_start=n_start,
            n_cap=n_start * (1 + _N_GROWTH),
            unit=unit,
            share=np.minimum(share, 1.0),
            fade=np.exp(-1 / memory),
            momentum=np.clip(share - 1, 0.0, _MOST_MOMENTUM),  # to carry more than all of an error is to extrapolate
            lapse=0.0,
        )

    def losses(points: Floats) -> Floats:
        rule, rates = rules(points), np.exp(points[:, :3])
        # Of a lasting offset, what the carried residual leaves, and then the weights after some hundred samples.
        unfollowed = (1 - rule.fade) / (1 - rule.fade + rule.share * rule.fade) * np.exp(-50 * rates[:, 1:].sum(axis=1))
        costs = _UNFOLLOWED_COST * unfollowed + is_banded * rates @ _RATE_COSTS
        return trial.losses(rule, with_long_outages=True) + costs

    rule = rules(_minimise(losses, low, high, options.seed)[None])
    best = _LAPSES[trial.long_losses(trial.errors(rule).outages).argmin()]
    return replace(rule, lapse=np.array([best if options.lapse is None else options.lapse]))


def _unit(unexplained: Floats) -> float:
    """About its RMS. A power of two costs nothing to scale by."""
    return float(2 ** np.round(np.log2(max(np.sqrt(np.nanmean(unexplained**2)), 2.0**-8))))


def _minimise(losses: Callable[[Floats], Floats], low: Floats, high: Floats, seed: int) -> Floats:
    """The cross-entropy method: it asks for many points at once, which is what ``rehearse`` is fast at."""
    rng = np.random.default_rng(seed)
    mean = (low + high) / 2
    spread = (high - low) / 3
    points, found = np.empty((0, len(low))), np.empty(0)
    for _ in range(_ROUNDS):
        fresh = np.clip(rng.normal(mean, spread, (_CANDIDATES, len(low))), low, high)
        fresh[0] = mean
        points = np.vstack([points, fresh])
        found = np.r_[found, losses(fresh)]
        elite = points[np.argsort(found)[:_ELITE]]
        mean = elite.mean(axis=0)
        spread = 0.4 * spread + 0.6 * elite.std(axis=0)
    return points[found.argmin()]
