import numpy as np
import pytest

import fixwing
from fixwing.families import family
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.graph.evaluate import simulate
from fixwing_codegen.graph.interface import SATURATED
from fixwing_codegen.verify.runner import STATUS, Runner
from fixwing_trainer.data import no_progress
from fixwing_trainer.prediction.options import MlpOptions
from support.predictors import assess, bent, dataset, ringing, write_job


def train(data, **options):
    return family("mlp").train(data, MlpOptions(**{"hidden": 8} | options), no_progress)


@pytest.mark.parametrize("options", [{}, {"activation": "relu", "hidden": (8, 4), "filters": (4,), "clamp": True}])
def test_integer_code_learns_what_a_line_cannot(options):
    data = dataset(bent(2000, 0))
    (score,) = assess("mlp", train(data, **options), data, dataset(bent(1000, 1))).scores
    assert 0.09 < score.value < 0.6 * score.baselines["ridge"]  # below the noise it would have seen its target


def test_a_net_that_adds_nothing_is_left_out():
    assert train(dataset(ringing(3000, 0))).interface.details["uses_cell"] == [False]


def test_filters_start_afresh_in_each_run():
    runs = [bent(300, seed) + 5 * seed for seed in range(6)]
    graph = train(dataset(*runs), filters=(4, 16), window=2, linear_path=False, hidden=16)
    predicted = simulate(graph, [{"in": runs[5][:, None]}])[0]["out"][15:-1, 0]
    assert np.abs(predicted - runs[5][16:])[:20].mean() < 1


def test_the_guard_learns_nothing_from_a_prediction_that_a_clamp_spoilt(tmp_path):
    options = "horizon = 6\nwindow = 2\nlags = 2\nhidden = 8\ncheck = false"
    fixwing.build(write_job(tmp_path, {"x": bent(2000, 0)}, "mlp", ["x"], ["x"], options), tmp_path / "out")
    program, samples = BuildFolder(tmp_path / "out").program, bent(80, 1)
    samples[40] = 1e3
    (result,) = Runner(program).run([{"in": samples[:, None]}])
    held = np.flatnonzero(result[STATUS].astype(int) & program.interface.mask(SATURATED))
    assert held[0] == 40
    assert held[-1] >= 41 + 6  # when the last spoilt prediction meets its sample
