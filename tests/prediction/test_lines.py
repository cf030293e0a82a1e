import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixwing.families import family
from fixwing_trainer.data import no_progress
from fixwing_trainer.prediction.moments import lagged_moments
from fixwing_trainer.prediction.options import LineOptions
from fixwing_trainer.prediction.series import SampleSeries
from support.predictors import assess, dataset, ringing


def train(data, **options):
    return family("linear").train(data, LineOptions(**options), no_progress)


def echoing(rows, seed, delay=200):
    x = np.random.default_rng(seed).normal(0, 0.1, rows)
    for k in range(delay, rows):
        x[k] += 0.9 * x[k - delay]
    return x


@settings(max_examples=30)
@given(st.integers(1, 6), st.integers(1, 3), st.floats(0.2, 1.0))
def test_moments_are_those_of_the_windows_whatever_rows_are_left_out(lags, inputs, share):
    rng = np.random.default_rng(lags)
    runs = [rng.normal(size=(rows, inputs)) for rows in (30, 4, 25)]
    series = SampleSeries.join(runs, [run[:, :2] ** 2 for run in runs], 1)
    rows = series.usable(lags)
    rows = rows[rng.random(len(rows)) < share]
    windows = series.windows(rows, lags)[:, ::-1].reshape(len(rows), -1)
    columns = np.column_stack([np.ones(len(rows)), windows, series.targets[rows]])
    np.testing.assert_allclose(lagged_moments(series, rows, lags), columns.T @ columns, atol=1e-9)


def test_a_line_reaches_back_past_128_samples_for_an_echo():
    data = dataset(echoing(6000, 0))
    graph = train(data)
    (score,) = assess("linear", graph, data, dataset(echoing(2000, 1))).scores
    assert graph.interface.details["lags"] == 256
    assert 0.09 < score.value < 0.11 < score.baselines["AR(16)"]
    assert score.is_baseline("ridge") and not score.is_baseline("AR(16)")


@pytest.mark.parametrize(("rows", "most"), [(60, 16), (700, 70)])
def test_the_warm_up_stays_under_a_tenth_of_a_run_or_16_rows(rows, most):
    rng = np.random.default_rng(0)
    tones = [np.sin(0.3 * np.arange(rows) + rng.uniform(0, 7)) + rng.normal(0, 1, rows) for _ in range(20_000 // rows)]
    assert most / 2 <= train(dataset(*tones)).interface.warm_up + 1 <= most


def test_a_penalty_is_chosen_only_where_there_is_noise_to_overfit():
    noise = np.random.default_rng(0).normal(size=(400, 12))
    assert train(dataset(noise), lags=4).interface.details["penalty"] >= 0.1
    assert train(dataset(ringing(3000, 0)), lags=4).interface.details["penalty"] <= 1e-3
