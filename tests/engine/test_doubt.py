"""Drift, bad inputs, the interval and the way back, in the integer code."""

import numpy as np
import pytest

from examples.simulate_engine import simulate
from fixwing.families.base import rmse


@pytest.fixture
def flight():
    return simulate(1, 2000, wear=0)


def limit(learner):
    return float((learner.design.limits.drift * learner.design.scale)[0])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_drifting_sensor_is_followed_and_flagged(learner, flight, sign):
    healthy = learner.play(flight)
    drift = sign * 0.05 * np.maximum(np.arange(2000) - 200, 0)
    flight[:, -1] += drift
    played = learner.play(flight)
    flagged = learner.raised(played, "drifted")
    assert not learner.raised(healthy, "drifted").any()
    assert abs(drift[flagged.argmax()]) < 1.7 * limit(learner) and flagged[-500:].all()
    assert rmse(played.out[10:], flight[10:, -1]) < 2.5
    assert (played.factory == healthy.factory).all()


def test_a_jump_below_the_drift_limit_is_flagged_for_as_long_as_it_lasts(learner, flight):
    steady = np.tile(flight[:1], (1500, 1))
    steady[:, -1] = learner.play(steady[:1]).factory + np.random.default_rng(0).normal(0, 0.7, 1500)
    design = learner.design
    size = 0.98 * limit(learner)
    assert size > design.limits.floor[0] * design.scale[0] + 8
    steady[200:1200, -1] += size
    played = learner.play(steady)
    flagged = learner.raised(played, "drifted")
    assert flagged[202:1200].all() and not flagged[:202].any() and not flagged[1203:].any()
    assert set(np.flatnonzero(learner.raised(played, "rejected"))) <= {200, 201, 1200, 1201}


def test_the_factory_estimate_is_the_model_that_never_met_a_sensor(learner, flight):
    assert np.abs(learner.play(flight).factory - learner.play(flight, ("step",)).out).max() < 0.05


def test_rollback_forgets_what_a_drifting_sensor_taught(any_learner, flight):
    learner = any_learner
    kept = learner.play(flight[:1], ("checkpoint",), learner.play(flight[:500]))
    drifting = flight.copy()
    drifting[500:, -1] += 0.1 * np.arange(1500)
    errors = []
    for taught in (learner.play(run[500:1500], after=kept) for run in (flight, drifting)):
        restored = learner.play(flight[:1], ("rollback",), taught)
        errors.append([learner.play(flight[1500:], ("step",), start).out for start in (taught, restored)])
    (healthy, healthy_restored), (misled, misled_restored) = errors
    assert (healthy_restored == misled_restored).all() and rmse(healthy, misled) > 20
    spans, name = learner.runner.program.state_spans, "gaussian_weights"
    weights = [played.states[-1, spans[name]] for played in (kept, restored)]
    assert weights[0].any() and np.abs(weights[0] - weights[1]).max() <= 2**13


@pytest.mark.parametrize("bad", [lambda speed: 0.75 * speed, lambda speed: speed + 300])
def test_a_bad_fan_speed_is_flagged_and_leaves_nothing_behind(learner, flight, bad):
    flight[560:, -1] = np.nan
    faulty = flight.copy()
    faulty[500:560, 3] = bad(flight[500:560, 3])
    played, healthy = learner.play(faulty[:700]), learner.play(flight[:700])
    assert learner.raised(played, "unfamiliar")[500:560].all() and not learner.raised(healthy, "unfamiliar").any()
    assert (learner.learned(played)[559] == learner.learned(played)[499]).all()
    assert not learner.raised(played, "drifted").any()
    assert rmse(played.out[565:], healthy.out[565:]) < 10


def test_out_of_range_it_follows_the_sensor_with_a_wider_interval_and_learns_nothing(learner, flight):
    high = flight[:300].copy()
    high[:, 0] = learner.design.terms.middle[0] + 1.5 / learner.design.terms.gain[0]
    played = learner.play(high)
    assert learner.raised(played, "out_of_range").all()
    assert (learner.learned(played) == learner.learned(played)[0]).all()
    assert rmse(played.out[10:], high[10:, -1]) < 3
    assert played.half_width[0] > 1.4 * learner.play(flight[:1]).half_width


def test_the_interval_covers_and_widens_in_an_outage(learner, flight):
    lost, age = flight.copy(), np.arange(2000) % 200 - 100
    lost[age >= 0, -1] = np.nan
    played = learner.play(lost)
    within = np.abs(played.out - flight[:, -1]) <= played.half_width
    assert 0.9 < within[age < 0].mean() < 0.995 and within[age > 0].mean() > 0.85
    widths = [played.half_width[age == own].mean() for own in (-1, 10, 90)]
    assert widths[0] < widths[1] < widths[2] and widths[0] < 3
    assert rmse(played.out[age > 0], flight[age > 0, -1]) < rmse(played.factory[age > 0], flight[age > 0, -1])


def test_an_outage_is_given_a_wider_interval_after_a_restless_stretch(learner, flight):
    """The swings have ended 200 samples before, so the recent errors are alike."""
    restless, swing = flight[:1000].copy(), limit(learner) / 2
    restless[:800, -1] += swing * np.sin(np.arange(800) * np.pi / 40)
    calm, rough = (learner.play(flight[1000:1060], ("step",), learner.play(run)) for run in (flight[:1000], restless))
    assert rough.half_width[-1] > 1.5 * calm.half_width[-1]


@pytest.mark.parametrize(("limits", "is_kept"), [(0.2, False), (2.0, True)])
def test_only_wear_beyond_all_that_validation_saw_is_kept_through_an_outage(learners, flight, limits, is_kept):
    lapsing, keeping = learners("lapsing"), learners("keeping")
    flight[:, -1] += np.minimum(np.arange(2000) / 1000, 1) * limits * limit(lapsing)
    coasted = [own.play(flight[1400:], ("step",), own.play(flight[:1400])).out for own in (lapsing, keeping)]
    assert (rmse(*coasted) < 0.1) == is_kept
