import numpy as np
import pytest

import fixwing
from fixwing_codegen.errors import FixwingError
from support.logs import csv
from support.predictors import motor, write_job

INPUTS, OUTPUTS = ["throttle", "voltage_V"], ["current_A"]
MODELS = {
    "mlp": "hidden = 8",
    "lstm": "units = 4\nepochs = 10",
    "gru": "units = 4\nepochs = 10\nstreaming = true",
    "free-run-narx": "hidden = 4\ndelays = 3\ncontext = false\nepochs = 4",
    "fixed-rbf": "",
}


@pytest.mark.parametrize("model", MODELS)
def test_a_signal_is_estimated_from_a_log_that_lacks_it(model, tmp_path):
    spec = write_job(tmp_path, motor(3000, 0), model, INPUTS, OUTPUTS, f"horizon = 0\n{MODELS[model]}")
    (score,) = fixwing.build(spec, tmp_path / "out").assessment.scores
    assert list(score.baselines) == ["linear", "ridge", "mean"]
    flight = motor(600, 1)
    truth = flight.pop("current_A")
    (tmp_path / "flight.csv").write_text(csv(**flight))
    errors = (fixwing.predict(tmp_path / "out", tmp_path / "flight.csv")[:, 0] - truth)[300:]
    assert 0.018 < np.sqrt(np.mean(errors**2)) < 0.6 * score.baselines["ridge"]


def test_a_line_on_one_sample_needs_no_warm_up(tmp_path):
    log = motor(500, 0)
    log["current_A"] = 3 * log["throttle"] - log["voltage_V"]
    fixwing.build(write_job(tmp_path, log, "linear", INPUTS, OUTPUTS, "horizon = 0"), tmp_path / "out")
    np.testing.assert_allclose(
        fixwing.predict(tmp_path / "out", tmp_path / "log.csv")[:, 0], log["current_A"], atol=1e-3
    )


@pytest.mark.parametrize("leak", ["current_A", "copy"])
@pytest.mark.parametrize("model", ["linear", "lstm", "auto"])
def test_an_input_that_is_the_answer_is_refused(model, leak, tmp_path):
    log = motor(500, 0)
    spec = write_job(tmp_path, log | {"copy": log["current_A"]}, model, [*INPUTS, leak], OUTPUTS, "horizon = 0")
    with pytest.raises(FixwingError, match=f"{leak!r} would tell it the answer"):
        fixwing.train(spec, tmp_path / "model.onnx")
