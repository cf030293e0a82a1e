"""The learning rule's settings, and a fast copy of the rule for the search. A test pins it to the graph."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.signal import lfilter

from fixwing_codegen.arrays import Floats, Ints

ERROR_LIMIT = 8.0  # in units; a larger residual is learned as if it were this large
OUTPUT_LIMIT = 4.0  # of a scaled output, and of a weight
OUTPUT_STEP = OUTPUT_LIMIT / 2**15
STALE_SAMPLES = np.array([4, 32, 256])  # the time constants of staleness, which goes from 0 to 1 in an outage
LEVEL_SAMPLES = 32  # over which the residual is averaged to judge the sensor
WEAR_SAMPLES = 1024  # over which the residual is averaged into what no outage takes away
LONG_OUTAGE = 10  # times the option ``outage``


@dataclass(frozen=True)
class LearningRule:
    """FTRL-Proximal and the carried residual. The first axis of each array is the output, or a search's candidate."""

    alpha: Floats  # [outputs, groups of features]
    beta: Floats
    l1: Floats
    l2: Floats
    n_start: Floats
    n_cap: Floats
    unit: Floats  # the residual that counts as 1 in a gradient
    share: Floats  # of each new residual that is carried
    fade: Floats  # what is left of the carried residual after a step
    momentum: Floats  # the share of the carried residual's latest change that is expected again
    lapse: Floats  # the share of the learned weights' effect that a long outage replaces by the mean wear

    @classmethod
    def of(cls, alpha: Floats, **others: Floats | float) -> "LearningRule":
        """A plain number holds for every row."""
        return cls(alpha, **{name: np.full(len(alpha), value) for name, value in others.items()})

    def __getitem__(self, rows: slice) -> "LearningRule":
        return LearningRule(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def join(rules: "list[LearningRule]") -> "LearningRule":
        return LearningRule(
            *(np.concatenate([getattr(rule, field.name) for rule in rules]) for field in fields(LearningRule))
        )


def staleness(ages: Ints) -> Floats:
    """[ages, time constants], of a prediction made so many steps after the last measurement."""
    return 1 - (1 - 1 / STALE_SAMPLES) ** (ages[:, None] - 1)


@dataclass
class Outages:
    """The sensor is lost at every multiple of ``outage`` ticks. Values are [outages, ages, rules, runs]."""

    ages: Ints
    ticks: Ints  # [outages, ages], which stop at the last one
    targets: Floats  # NaN where nothing was measured
    learned: Floats
    carried: Floats
    wear: Floats

    def errors(self, lapse: float = 0.0) -> Floats:
        lapsed = (lapse * staleness(self.ages)[:, -1, None, None]).astype(self.learned.dtype)
        return self.targets - self.wear * lapsed - self.learned * (1 - lapsed) - self.carried


@dataclass
class Errors:
    """Measured less predicted, as [ticks, rules, runs], with NaN where nothing was measured."""

    model: Floats  # of the weights alone
    prediction: Floats  # with the carried residual
    learned: Floats  # of the weights alone, once they have learned this very sample
    outages: Outages


def _empty_outages(targets: Floats, rules: int, outage: int) -> Outages:
    """At every age up to ``outage``, and at as many from there to the end of a long outage."""
    ages = np.r_[1:outage, outage : LONG_OUTAGE * outage + 1 : LONG_OUTAGE]
    ticks = np.arange(0, len(targets), outage)[:, None] + ages - 1
    within = np.minimum(ticks, len(targets) - 1)
    measured: np.ndarray = np.where((ticks == within)[..., None], targets[within], np.nan).astype(np.float32)
    learned, carried = np.empty((2, *ticks.shape, rules, targets.shape[1]), np.float32)
    wear: np.ndarray = np.zeros((len(ticks), 1, 1, targets.shape[1]), np.float32)
    for run, own in enumerate(targets.T):
        known = np.flatnonzero(np.isfinite(own))
        means = lfilter([1 / WEAR_SAMPLES], [1.0, 1 / WEAR_SAMPLES - 1], np.r_[0.0, own[known]])
        wear[:, 0, 0, run] = means[np.searchsorted(known, ticks[:, 0])]
    return Outages(ages, within, measured[:, :, None], learned, carried, wear)


def rehearse(rule: LearningRule, sizes: list[int], features: Floats, targets: Floats, outage: int) -> Errors:
    """Run every rule over every run, with no gate.

    ``features`` is [ticks, runs, features], in groups of ``sizes``. ``targets`` is [ticks, runs]: what the factory
    weights leave unexplained.
    """
    real = np.float32
    features = features.astype(real)
    known = np.isfinite(targets).T
    goals = np.nan_to_num(targets).astype(real)
    # Features come first in memory, so that sums over them and scalars across them are both fast.
    alpha = np.repeat(rule.alpha, sizes, axis=1).T[:, :, None].astype(real)

    def column(setting: Floats) -> Floats:
        return setting[:, None].astype(real)

    l1 = column(rule.l1)
    n_cap = column(rule.n_cap)
    unit = column(rule.unit)
    share = column(rule.share)
    fade = column(rule.fade)
    momentum = column(rule.momentum)
    outages = _empty_outages(targets, len(rule.unit), outage)
    # What a carried residual of 1, and a trend of 1, have become at each age.
    faded = fade ** outages.ages[:, None, None].astype(real)
    impulse = np.eye(1, outages.ages[-1])[0]
    responses = [lfilter([1.0], np.poly(poles), impulse) for poles in zip(rule.fade, rule.momentum, strict=True)]
    trended = np.transpose(responses)[outages.ages - 1, :, None].astype(real)
    follows = known & np.pad(known, ((0, 0), (1, 0)))[:, :-1]
    shape = (sum(sizes), len(rule.unit), targets.shape[1])
    floor = np.broadcast_to(column(rule.beta) + alpha * column(rule.l2), shape).copy()
    alpha = np.broadcast_to(alpha, shape).copy()
    n = np.broadcast_to(column(rule.n_start), shape).copy()
    weights = np.zeros(shape, real)
    slack = np.zeros(shape, real)
    carried = np.zeros(shape[1:], real)
    trend = np.zeros(shape[1:], real)
    errors = np.empty((3, len(targets), *shape[1:]), real)
    sparse = l1.any()
    for tick, goal in enumerate(goals):
        if tick % outage == 0:
            number = tick // outage
            ahead = features[outages.ticks[number]].transpose(1, 0, 2) @ weights.transpose(2, 0, 1)
            outages.learned[number] = ahead.transpose(1, 2, 0)
            outages.carried[number] = carried * faded + trend * trended
        tick_features = np.repeat(features[tick].T[:, None], shape[1], axis=1)
        carried = carried * fade + trend
        residual = errors[0, tick] = goal - np.einsum("frs,frs->rs", weights, tick_features)
        errors[1, tick] = residual - carried
        error = np.clip(residual / unit, -ERROR_LIMIT, ERROR_LIMIT) * known[:, tick]
        n = np.minimum(n + np.square(error * tick_features), n_cap)
        rate = alpha / (floor + np.sqrt(n))
        gain = rate * tick_features
        reach = np.einsum("frs,frs->rs", gain, tick_features)
        move = error * unit / np.maximum(reach, 1)
        if sparse:
            free = weights + move * gain + slack * rate
            threshold = l1 * unit * rate
            held = np.clip(free, -threshold, threshold)
            weights = np.where(known[:, tick], free - held, weights)
            slack = np.where(known[:, tick], held / rate, slack)
        else:
            weights += move * gain
        left = errors[2, tick] = residual - move * reach
        correction = share * (left - carried) * known[:, tick]
        carried += correction
        trend = (trend + correction * follows[:, tick]) * momentum
    model, prediction, learned = np.where(known.T[:, None], errors, np.nan).astype(float)
    return Errors(model, prediction, learned, outages)
