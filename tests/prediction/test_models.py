from dataclasses import replace

import numpy as np
import pytest

from fixwing.families import family
from fixwing.families.base import rmse
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.evaluate import simulate
from fixwing_codegen.graph.interface import SATURATED, Signal
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import STATUS, Runner
from fixwing_trainer.data import no_progress
from fixwing_trainer.prediction.baselines import baselines
from fixwing_trainer.prediction.options import CellOptions
from support.predictors import assess, bent, dataset, lowered, ringing
from support.programs import assert_same_bits


def train(model, data, **options):
    return family(model).train(data, CellOptions(**{"units": 4, "epochs": 15} | options), no_progress)


@pytest.fixture(scope="module")
def bent_data():
    return dataset(bent(2000, 0))


@pytest.fixture(scope="module")
def guarded(bent_data):
    return train("lstm", bent_data)


@pytest.mark.parametrize("model", ["lstm", "gru", "twin-lstm"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("linear_path", [False, True])
def test_integer_code_learns_what_a_line_cannot(model, streaming, linear_path, bent_data):
    graph = train(model, bent_data, streaming=streaming, linear_path=linear_path, epochs=25)
    (score,) = assess(model, graph, bent_data, dataset(bent(1000, 1))).scores
    assert 0.09 < score.value < 0.6 * score.baselines["linear"]  # below the noise it would have seen its target


def test_a_cell_that_adds_nothing_is_left_out():
    data = dataset(ringing(3000, 0))
    graph = train("lstm", data, horizon=3)
    assessment = assess("lstm", graph, data, dataset(ringing(1000, 1)))
    (score,) = assessment.scores
    assert graph.interface.details["uses_cell"] == [False]
    assert "linear path only" in score.subject
    assert score.value == pytest.approx(score.baselines["linear"], rel=1e-3)
    assert list(score.baselines) == ["linear", "ridge", "AR(16)", "persistence"]
    ((frequencies, density),) = [plot.series["signal"] for plot in assessment.plots if "signal" in plot.series]
    assert frequencies[density.argmax()] == pytest.approx(5.1, abs=1)  # the poles' angle at 100 Hz


def test_the_guard_falls_back_on_the_line_when_the_plant_changes(bent_data, guarded):
    spectrum = np.fft.rfft(bent(20_000, 1))
    spectrum[1:] *= np.exp(2j * np.pi * np.random.default_rng(0).random(10_000))
    changed = dataset(np.fft.irfft(spectrum))  # the same spectrum, from a linear plant
    truth = changed.recordings[0].outputs

    def late_error(graph):
        program = lowered(graph, bent_data)
        with run_on_host(program) as machine:
            (predicted,) = family("lstm").predict(Runner(program, machine), changed.recordings)
        return rmse(predicted[5000:], truth[5000:])

    linear = rmse(baselines(bent_data, changed, 1, 5, 5)[0]["linear"][5000:], truth[5000:])
    assert late_error(train("lstm", bent_data, guard=False)) > 1.2 * linear
    assert late_error(guarded) < 1.002 * linear


def test_several_outputs_with_a_constant_input_and_absent_measurements(tmp_path):
    def log(seed):
        data = dataset(np.c_[ringing(2000, seed), np.full(2000, 7.3), 50 + bent(2000, seed + 1)], outputs=(2, 0, 2))
        data.recordings[0].outputs[::3, 2] = np.nan
        return replace(data, outputs=(*data.outputs[:2], Signal("not_an_input")))

    data = log(0)
    graph = train("gru", data, units=6)
    assert graph.interface.details["uses_cell"] == [True, False, True]
    scores = assess("gru", graph, data, log(2)).scores
    assert [score.value for score in scores] == pytest.approx([0.11] * 3, abs=0.03)
    assert_same_bits(lowered(graph, data), "c", tmp_path)


def test_a_prediction_uses_nothing_later_than_its_horizon(bent_data):
    runner = Runner(lowered(train("lstm", bent_data, horizon=2, streaming=True, lags=6), bent_data))
    signal = bent(60, 1)
    altered = np.r_[signal[:40], signal[40:] + 0.5]
    before, after = (part[:, 0] for part in family("lstm").predict(runner, dataset(signal, altered).recordings))
    assert np.flatnonzero(np.isnan(before)).tolist() == list(range(7))
    assert np.flatnonzero(before[7:] != after[7:])[0] + 7 == 42


@pytest.mark.parametrize("model", ["lstm", "gru"])
def test_a_long_stream_stays_with_the_float_model(model, bent_data):
    graph = train(model, bent_data, streaming=True)
    program, run = lowered(graph, bent_data), {"in": bent(3000, 1)[:, None]}
    with run_on_host(program) as machine:
        (result,) = Runner(program, machine).run([run])
    assert not (result[STATUS].astype(int) & graph.interface.mask(SATURATED)).any()
    assert np.abs(result["out"] - simulate(graph, [run])[0]["out"]).max() < 0.005


@pytest.mark.parametrize("streaming", [False, True])
def test_the_line_beside_a_cell_is_lengthened_only_when_that_pays(streaming):
    rng = np.random.default_rng(0)
    tones = np.sin(np.arange(3000)[:, None] * [0.3, 0.7, 1.1]).sum(axis=1) + rng.normal(0, 0.3, 3000)
    lags = [
        train("gru", dataset(x), streaming=streaming, epochs=1).interface.details["lags"]
        for x in (tones, ringing(3000, 0))
    ]
    assert lags[0] >= 32
    assert lags[1] == 5


def test_rounding_is_not_amplified_on_a_smooth_signal():
    rng = np.random.default_rng(0)
    runs = [rng.uniform(1, 5) * np.sin(np.arange(40) * rng.uniform(0.06, 0.3) + rng.uniform(0, 7)) for _ in range(40)]
    data = dataset(*runs[:30])
    assert assess("lstm", train("lstm", data), data, dataset(*runs[30:])).scores[0].value < 0.002


def test_the_seed_decides_the_model(bent_data, guarded):
    run = [{"in": bent(50, 1)[:, None]}]
    graphs = guarded, train("lstm", bent_data), train("lstm", bent_data, seed=1)
    first, again, other = (simulate(graph, run)[0]["out"] for graph in graphs)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_baselines_are_exact_on_a_sine_and_share_their_rows():
    data, test = (dataset(3 + np.sin(0.2 * np.arange(200) + phase)) for phase in (0, 1))
    predicted, truth = baselines(data, test, 4, 5, 5)[0], test.recordings[0].outputs
    assert all(np.isnan(values[:8]).all() for values in predicted.values())
    np.testing.assert_allclose(predicted["linear"][8:], truth[8:], atol=1e-8)
    np.testing.assert_allclose(predicted["AR(16)"][8:], truth[8:], atol=1e-8)
    np.testing.assert_array_equal(predicted["persistence"][8:], truth[4:-4])


def test_predict_accepts_only_horizons_that_the_model_meets(bent_data):
    runner = Runner(lowered(train("lstm", bent_data, horizon=3, epochs=1), bent_data))
    recordings, predict = dataset(bent(30, 1)).recordings, family("lstm").predict
    for horizon in (1, 3):
        np.testing.assert_array_equal(predict(runner, recordings, horizon), predict(runner, recordings))
    with pytest.raises(FixwingError, match="Set horizon = 4"):
        predict(runner, recordings, 4)
    with pytest.raises(FixwingError, match="cannot free-run"):
        predict(runner, recordings, free_run=10)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("lstm", dataset(np.arange(5.0)), {}, "no training run has the 6 rows"),
        ("lstm", dataset(np.arange(20.0)), {}, "too short to learn 'x0'"),
        ("lstm", dataset(np.ones((99, 20))), {"units": 32}, "limit is 6,000"),
        ("lstm", dataset(np.ones((99, 20))), {"lags": 120}, "limit of 2,048"),
        ("twin-lstm", replace(dataset(np.ones(99)), outputs=(Signal("y"),)), {}, "'y' must be an input"),
        ("twin-lstm", dataset(np.ones(999)), {"horizon": 200}, "horizon to 127"),
    ],
)
def test_refusals_name_their_cause(model, data, options, message):
    with pytest.raises(FixwingError, match=message):
        train(model, data, **options)


@pytest.mark.parametrize("model", ["lstm", "twin-lstm"])
@pytest.mark.parametrize("linear_path", [False, True])
def test_a_constant_signal_predicts_itself(model, linear_path):
    data = dataset(np.full(100, 2.5))
    assert assess(model, train(model, data, linear_path=linear_path), data, data).scores[0].value < 1e-3


def test_a_cell_alone_fits_finely_on_the_papers_600_windows():
    amplitudes, periods, phases = np.random.default_rng(0).uniform([0.5, 20, 0], [5, 100, 7], (900, 3)).T[..., None]
    windows = amplitudes * np.sin(2 * np.pi * np.arange(6) / periods + phases)
    graph = family("lstm").train(dataset(*windows[:600]), CellOptions(linear_path=False), no_progress)
    results = Runner(lowered(graph, dataset(*windows[:600]))).run([{"in": x[:5, None]} for x in windows[600:]])
    errors = np.abs([result["out"][-1, 0] for result in results] - windows[600:, 5])
    assert np.quantile(errors, 0.98) < 0.018  # the very worst hangs on the draw, and on a machine's last bits
    assert errors.max() < 0.04


def test_a_cell_alone_still_stops_early_on_a_short_noisy_log():
    graph = train("lstm", dataset(ringing(300, 0)), linear_path=False, epochs=None)
    assert graph.interface.details["epochs"] < 30
