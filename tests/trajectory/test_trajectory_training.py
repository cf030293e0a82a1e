"""The trainer of ``elman-narx``: its derivatives, what it recognises, its search and its refusals."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from joblib import parallel_config
from scipy.signal import lfilter

from benchmarks.trajectory_plants import PLANTS
from fixwing.families import family
from fixwing.families.trajectory.replay import Replay
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.evaluate import simulate
from fixwing_codegen.graph.interface import Signal
from fixwing_trainer import trajectory
from fixwing_trainer.data import Dataset, Recording, no_progress
from fixwing_trainer.splits import hold_out
from fixwing_trainer.trajectory import Options
from fixwing_trainer.trajectory.firmware import build_graph
from fixwing_trainer.trajectory.fitting import LEAD_IN, Objective, improve, is_stable, start_network
from fixwing_trainer.trajectory.formats import MotionRanges
from fixwing_trainer.trajectory.heads import fit_heads
from fixwing_trainer.trajectory.network import FreeRun, Segments, Shape, averaged
from fixwing_trainer.trajectory.rolling import RollingPredictor
from fixwing_trainer.trajectory.search import NetSearch
from fixwing_trainer.trajectory.series import Heading, MotionLayout, MotionSeries
from fixwing_trainer.trajectory.structure import recognise
from support.needs import need_module

LAYOUTS = {
    "track": ("aircraft", MotionLayout((True,) * 3, "track")),
    "mixed": ("aircraft", MotionLayout((True, True, False))),
    "heading": ("multirotor", MotionLayout((True, True), "heading", 0, Heading(2, -360.0))),
    "level": ("spring", MotionLayout((False,))),
}
SHAPES = [Shape(3, 3, True), Shape(3, 1), Shape(3, 0, True), Shape(3, 2, linear_path=False)]


def one_run(inputs, outputs):
    signals = (tuple(Signal(f"{c}{k}") for k in range(x.shape[1])) for c, x in (("u", inputs), ("y", outputs)))
    return Dataset([Recording("run", inputs, outputs, np.arange(len(inputs)))], *signals)


def random_net(series, shape, seed=0):
    net = start_network(series, shape).with_units(shape.hidden, seed)
    return net.with_weights(net.weights + np.random.default_rng(seed).normal(0, 0.02, net.weights.size))


def search(data, **options):
    parts = (MotionSeries(part, MotionLayout((False,))) for part in (*hold_out(data, 0.25), data))
    return NetSearch(*parts, Options(**options)).run(no_progress)


def slope_along(function, net, direction):
    ahead, behind = (function(net.with_weights(net.weights + sign * 1e-5 * direction)) for sign in (1, -1))
    return (ahead - behind) / 2e-5


@pytest.mark.parametrize("case", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_jacobian_is_exact(logs, case, shape):
    series = MotionSeries(logs[LAYOUTS[case][0]], LAYOUTS[case][1])
    net, scored = random_net(series, shape), np.array([0, 3, 6])
    if case == "level":
        net = replace(net, limits=np.array([[49.7], [50.3]]))
    segments = Segments(series, np.array([5, 140]), 7, 4)
    direction = np.random.default_rng(1).normal(size=net.weights.size)
    expected = slope_along(lambda net: FreeRun(net, segments).predicted[:, scored], net, direction)
    actual = FreeRun(net, segments).jacobian(scored) @ direction
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("delays", [1, 4])
def test_the_gradient_of_the_spectral_radius_is_exact(logs, delays):
    net = random_net(MotionSeries(logs["spring"], MotionLayout((False,))), Shape(2, delays))
    direction = np.random.default_rng(1).normal(size=net.weights.size)
    assert net.growth_gradient() @ direction == pytest.approx(slope_along(lambda net: net.growth, net, direction), 1e-4)


@pytest.mark.parametrize("case", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
def test_the_graph_computes_what_was_trained(logs, case, shape):
    data, layout = logs[LAYOUTS[case][0]], LAYOUTS[case][1]
    series = MotionSeries(data, layout)
    net = random_net(series, shape)
    ranges = MotionRanges.of(series, None)
    heads = fit_heads(series, ranges, np.array([1]), 2, 0, 0).heads
    if shape.delays < 2:
        net = replace(net, shape=replace(net.shape, context_decay=0.0))  # the heads make the graph wait longer
    graph = build_graph(data, net, heads, ranges)
    rows = np.hstack([series.controls, series.outputs])[:36]
    rows[31:, len(data.inputs) :] = np.nan
    plan = np.zeros((len(rows), graph.inputs["plan"].size))
    expected = FreeRun(net, Segments(series, np.array([30]), 5, 2 * LEAD_IN + 6)).predicted[0]
    np.testing.assert_allclose(
        simulate(graph, [{"in": rows, "plan": plan}])[0]["out"][31:], expected, atol=1e-6, rtol=0
    )


def test_growing_and_averaging_keep_the_function(logs):
    series = MotionSeries(logs["spring"], MotionLayout((False,)))

    def next_row(net):
        return FreeRun(net, Segments(series, np.array([50, 90]), 1, 5)).predicted

    nets = [random_net(series, Shape(3, 2), seed) for seed in range(3)]
    np.testing.assert_allclose(next_row(nets[0].with_context().with_units(7, 0)), next_row(nets[0]))
    np.testing.assert_allclose(next_row(averaged(nets)), np.mean([next_row(net) for net in nets], axis=0))


def test_frames_are_recognised_without_names(logs):
    assert recognise(logs["aircraft"], Options()) == LAYOUTS["track"][1]
    assert recognise(logs["multirotor"], Options()) == LAYOUTS["heading"][1]
    radians = [replace(r, inputs=r.inputs * [1, 1, -np.pi / 180]) for r in logs["multirotor"].recordings]
    assert recognise(replace(logs["multirotor"], recordings=radians), Options()).heading == Heading(2, 2 * np.pi)


@pytest.mark.parametrize("plant", PLANTS, ids=lambda plant: plant.title)
def test_only_the_servo_integrates(plant):
    inputs, measured, _ = plant.record(3)
    assert any(recognise(one_run(inputs, measured), Options()).integrating) == plant.title.startswith("Servo")


@pytest.mark.parametrize("regularisation", ["grouped", "bayesian"])
def test_the_evidence_finds_that_a_linear_plant_needs_few_weights(regularisation):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(300, 1))
    y = lfilter([1], [1, -0.6], u + rng.normal(0, 0.2, u.shape), axis=0)
    series = MotionSeries(one_run(u, y), MotionLayout((False,)))
    net = start_network(series, Shape(0, 2)).with_units(8, 0)
    fitted = improve(net, [Objective(net, series, 1, 1000)], 40, regularisation)
    assert 2 < fitted.effective_parameters < net.weights.size / 3


def test_memory_does_not_grow_with_the_rows_times_the_weights():
    rng, peaks = np.random.default_rng(0), []
    for rows in (10_000, 50_000):
        series = MotionSeries(one_run(*rng.normal(size=(2, rows, 1))), MotionLayout((False,)))
        net = random_net(series, Shape(8, 8))
        objective = Objective(net, series, 1, rows)
        tracemalloc.start()
        objective.linearise(net)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 40_000 * net.weights.size * 8


def test_the_search_finds_a_dead_time():
    u = np.random.default_rng(0).normal(size=(600, 1))
    best, _ = search(one_run(u, lfilter([0] * 17 + [1], [1, -0.5], u, axis=0)), hidden=0, segment=10)
    assert best.fitted.net.shape.delays == 20
    assert best.error < 0.05


def test_a_dask_cluster_takes_the_search_unchanged(logs):
    need_module("distributed")
    from distributed import Client

    options = {"hidden": (0, 2), "delays": (2, 3), "context": False, "segment": 5, "epochs": 2}
    alone, _ = search(logs["spring"], **options)
    local = {"processes": False, "n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(**local, protocol="inproc://") as client, parallel_config(backend="dask"):
        shared, _ = search(logs["spring"], **options)
        assert len(client.cluster.scheduler.transition_log) > 0
    np.testing.assert_array_equal(shared.fitted.net.matrix, alone.fitted.net.matrix)


def test_a_plant_that_is_unstable_without_its_controller_is_refused():
    rng = np.random.default_rng(0)
    push = rng.normal(size=(500, 1))
    y = lfilter([0, 1], [1, -0.5], push, axis=0)
    data = one_run(push - 0.8 * y, y)  # y' = 1.3 y + u
    with pytest.raises(FixwingError, match="stable in free run"):
        trajectory.train(data, Options(hidden=0, delays=1, segment=1), no_progress)


def test_a_net_that_runs_away_is_not_stable(logs):
    series = MotionSeries(logs["aircraft"], LAYOUTS["track"][1])
    net = start_network(series, Shape(0, 2))
    assert is_stable(net, series)
    net.matrix[0, 0] += 2.0
    assert not is_stable(net, series)


def test_code_that_runs_away_on_the_test_data_is_not_delivered(spring, monkeypatch):
    steps = Replay.steps

    def growing(replay):
        predicted, status = steps(replay)
        return predicted * 1.001 ** np.arange(len(predicted))[:, None], status

    monkeypatch.setattr(Replay, "steps", growing)
    with pytest.raises(FixwingError, match="unstable in free run"):
        family("elman-narx").assess(spring.runner, spring.data, spring.data)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"integrating": ("travl",)}, "not an output.*travel"),
        ({"frame": "track"}, "two integrating outputs"),
        ({"horizons": (1500,)}, "too short to forecast 1500"),
        ({"integrating": ("travel",), "reach": 1e-3}, "reach"),
    ],
)
def test_impossible_options_are_refused(logs, options, words):
    with pytest.raises(FixwingError, match=words):
        trajectory.train(logs["spring"], Options(**options), no_progress)


def test_unusable_logs_are_refused(logs):
    spring = logs["spring"]
    first = spring.recordings[0]
    for data, words in [
        (replace(spring, recordings=[first[:30]]), "too short"),
        (replace(spring, inputs=spring.outputs), "both the inputs and the outputs"),
        (replace(spring, recordings=[replace(first, outputs=first.outputs * 0)]), "constant"),
    ]:
        with pytest.raises(FixwingError, match=words):
            trajectory.train(data, Options(), no_progress)


@pytest.mark.parametrize("name", ["aircraft", "spring"])
def test_awkward_logs_still_train(logs, name):
    """A short run, a run with a slower sensor, one with a long gap, a constant control and a stub of a run."""
    runs = [
        replace(r, inputs=np.c_[r.inputs, np.ones(len(r))], outputs=r.outputs.copy()) for r in logs[name].recordings
    ]
    runs[0].outputs[1::2] = runs[1].outputs[20:60] = np.nan
    data = replace(logs[name], inputs=(*logs[name].inputs, Signal("idle")))
    data.recordings = [runs[0][:100], runs[1][:100], runs[2][:60], replace(runs[2][:1], name="stub")]
    graph = trajectory.train(data, Options(hidden=0, delays=2, forecast_hidden=0), no_progress)
    assert graph.interface.details["net"]["stable"]
    assert graph.interface.details["net"]["error"] <= 1.01


def test_the_rolling_refit_follows_a_flight_and_coasts(logs):
    flight = logs["aircraft"].recordings[0][100:152]
    predictor = RollingPredictor(flight.inputs[:40], flight.outputs[:40], window=45)
    first, errors = predictor.fitted.net.matrix, []
    for k in range(40, 52):
        errors.append(predictor.predict(flight.inputs[k]) - flight.outputs[k])
        predictor.update(flight.inputs[k], flight.outputs[k] * (np.nan if k == 50 else 1))
    steady_error = np.abs(np.diff(flight.outputs[38:], 2, axis=0)).max()
    assert np.abs(errors[:-1]).max() < 0.2 * steady_error
    assert np.abs(errors[-1]).max() < steady_error
    assert len(predictor.outputs) == 45
    assert (predictor.fitted.net.matrix != first).any()
