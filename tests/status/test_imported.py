"""On inputs unlike its samples, an imported model's code is right or says that it is not, and then recovers."""

import csv

import numpy as np
import onnxruntime
import pytest

import fixwing
from support.imported import Converted, float_outputs, normal, save_model, save_samples, uniform
from support.logs import csv as as_csv

STATEFUL = "(float[1,1] x, float[1,1] h) => (float[1,1] y, float[1,1] ho)"


def lag(folder, gain):
    body = "d = Sub(x, h) e = Mul(d, gain) ho = Add(h, e) y = Identity(ho)"
    return save_model(folder, STATEFUL, body, gain=np.float32(gain))


def integrator(folder, kept=1.0, gain=1.0):
    body = "d = Mul(h, kept) e = Mul(x, gain) ho = Add(d, e) y = Identity(ho)"
    return save_model(folder, STATEFUL, body, kept=np.float32(kept), gain=np.float32(gain))


def wandering(steps=4096):
    return (np.sin(np.arange(steps) / 37) * 0.8 + 0.3 * uniform(steps)).astype(np.float32).reshape(-1, 1, 1)


def stepped(path, samples, probe):
    """The code's error over the float model's range, and its status, for one run."""
    converted = Converted(path, save_samples(path.parent, x=samples), {"h": "ho"})
    got, status = converted.run(probe, as_one_run=True)
    session, state, wanted = onnxruntime.InferenceSession(path), np.zeros((1, 1), np.float32), []
    for sample in np.float32(probe).reshape(-1, 1, 1):
        y, state = session.run(None, {"x": sample, "h": state})
        wanted.append(y.item())
    return np.abs(got[:, 0] - wanted) / np.ptp(wanted), status


@pytest.mark.parametrize(("gain", "level"), [(1e-4, 0.02), (3e-4, -0.05)])
def test_a_slow_state_follows_a_small_input(tmp_path, gain, level):
    error, status = stepped(lag(tmp_path, gain), wandering(), np.full(round(3 / gain), level))
    assert not status.any()
    assert error.max() < 0.01


@pytest.mark.parametrize(("gain", "burst", "wild"), [(0.01, 10, 8.0), (0.2, 1, -6.0), (0.03, 40, 5.0)])
def test_a_flag_lasts_while_clamped_inputs_matter_and_then_clears(tmp_path, gain, burst, wild):
    probe = 0.3 * np.sin(np.arange(100 + burst + round(7 / gain)) / 10)
    probe[100 : 100 + burst] = wild
    error, status = stepped(lag(tmp_path, gain), wandering(), probe)
    assert error.max() > 0.05
    assert error[status == 0].max() < 0.01
    assert not status[:100].any() and status[-1] == 0


def test_a_state_that_never_forgets_stays_flagged(tmp_path):
    probe = np.zeros(3000)
    probe[10] = 50
    _, status = stepped(integrator(tmp_path), uniform(1000, 1, 1), probe)
    assert not status[:10].any() and status[10:].all()


@pytest.mark.parametrize("kept", [0.99, 0.997])
def test_inputs_in_range_that_drive_a_state_far_are_followed_or_flagged(tmp_path, kept):
    error, status = stepped(integrator(tmp_path, kept), uniform(1000, 1, 1), np.repeat([0.9, 0.0], [100, 3000]))
    assert error[status == 0].max() < 0.01
    assert status[-1] == 0


def test_a_wide_state_that_never_settles_has_room_beyond_its_samples(tmp_path):
    samples = uniform(4000, 1, 1)
    farthest = np.abs(np.cumsum(samples)).max()
    converted = Converted(integrator(tmp_path), save_samples(tmp_path, x=samples), {"h": "ho"})
    probe = np.full(round(16 * farthest), 0.5)
    got, status = converted.run(probe, as_one_run=True)
    assert "state (wide)" in converted.notes and not status.any()
    assert np.abs(got[:, 0] - np.cumsum(probe)).max() < 0.01 * farthest


def test_a_counter_holds_the_range_of_its_own_log(tmp_path):
    amps = 10 + normal(12_000, scale=0.5).astype(float)
    (log := tmp_path / "log.csv").write_text(as_csv(amps=amps))
    fixwing.generate(integrator(tmp_path, gain=1 / 36), tmp_path / "out", calibration=log, states={"h": "ho"})
    fixwing.predict(tmp_path / "out", log, tmp_path / "predicted.csv")
    with (tmp_path / "predicted.csv").open(newline="") as file:
        *_, last = csv.DictReader(file)
    assert float(last["y_predicted"]) == pytest.approx(amps.sum() / 36, rel=1e-3)
    assert last["status"] == ""


@pytest.mark.parametrize("loudness", [0.3, 0.02, 0.001])
def test_the_logarithm_of_a_quiet_power_is_right_or_flagged(tmp_path, loudness):
    angles = np.outer(np.arange(16), np.arange(1, 5)) * np.pi / 8
    body = "c = MatMul(x, C) s = MatMul(x, S) cc = Mul(c, c) ss = Mul(s, s) p = Add(cc, ss) q = Add(p, e) y = Log(q)"
    weights = {"C": np.float32(np.cos(angles)), "S": np.float32(np.sin(angles)), "e": np.float32(1e-6)}
    path = save_model(tmp_path, "(float[1,16] x) => (float[1,4] y)", body, **weights)
    samples, probe = normal(400, 1, 16), normal(200, 1, 16, scale=loudness)
    converted = Converted(path, save_samples(tmp_path, x=samples))
    got, status = converted.run(probe)
    allowed = 0.01 * np.ptp(float_outputs(path, samples), axis=0)
    assert (np.abs(got - float_outputs(path, probe)) <= allowed)[status == 0].all()
    assert np.count_nonzero(converted.run(normal(2000, 1, 16, seed=1))[1]) <= 20


def test_a_quiet_input_is_normalised_and_a_faint_one_is_right_or_flagged(tmp_path):
    weights = {"g": np.ones(16, np.float32), "b": np.zeros(16, np.float32), "W": uniform(16, 2)}
    body = "n = LayerNormalization(x, g, b) y = MatMul(n, W)"
    path = save_model(tmp_path, "(float[1,16] x) => (float[1,2] y)", body, **weights)
    converted = Converted(path, save_samples(tmp_path, x=normal(400, 1, 16)))
    loudness = np.repeat(np.float32([0.2, 0.12, 0.05, 0.01, 0.001]), 200)
    probe = normal(1000, 1, 16) * loudness[:, None, None]
    (got, status), wanted = converted.run(probe), float_outputs(path, probe)
    assert not status[loudness > 0.1].any()
    assert (np.abs(got - wanted) < 0.01 * np.ptp(wanted, axis=0))[status == 0].all()


def test_fresh_samples_seldom_raise_a_flag_in_a_wide_model_with_rarely_active_units(tmp_path):
    rarity = -np.linspace(0, 3.5, 32, dtype=np.float32)  # in standard deviations of each unit's input
    weights = {"W": normal(640, 32, scale=640**-0.5), "b": rarity, "V": normal(32, 4)}
    path = save_model(
        tmp_path, "(float[N,640] x) => (float[N,4] y)", "a = Gemm(x, W, b) h = Relu(a) y = MatMul(h, V)", **weights
    )
    converted = Converted(path, save_samples(tmp_path, x=normal(200, 1, 640)))
    _, status = converted.run(normal(5000, 1, 640, seed=1))
    mask = converted.program.interface.mask
    assert np.mean(status & mask("out_of_range") > 0) <= 0.01
    assert np.mean(status & mask("saturated") > 0) <= 0.001
