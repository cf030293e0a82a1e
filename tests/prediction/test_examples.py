import numpy as np

import fixwing
from examples import gimbal
from support.needs import ROOT


def test_the_example_trains_a_cell_within_the_papers_error(tmp_path):
    result = fixwing.build(ROOT / "examples" / "sines.toml", tmp_path / "out")
    predicted = fixwing.predict(tmp_path / "out", ROOT / "examples" / "sines.csv")[:, 0]
    measured = np.loadtxt(ROOT / "examples" / "sines.csv", delimiter=",", skiprows=1)[:, 2]
    assert result.passed
    assert result.assessment.scores[0].value < 0.005
    assert np.isnan(predicted).sum() == 120 * 5
    assert np.nanpercentile(np.abs(predicted - measured), 99) < 0.018


def test_generated_feedforward_steadies_the_gimbal_best(tmp_path):
    gimbal.write_boat_log(tmp_path / "boat.csv", rows=2500)
    none, linear, generated = gimbal.run(tmp_path / "boat.csv", 5, tmp_path).values()
    assert generated < 0.7 * linear < 0.2 * none
    assert (tmp_path / "pointing_error.png").stat().st_size > 0
