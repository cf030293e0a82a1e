import json

import numpy as np
import pytest

import fixwing
from fixwing.families.scores import Score, class_score, error_score
from fixwing.output.console import verdict_lines

ONE_RUN = np.zeros(4000, int)


def noise(seed, size=4000):
    return np.random.default_rng(seed).normal(size=size)


def test_a_steady_lead_passes_by_runs_or_by_blocks():
    for runs, parts in ((ONE_RUN, (10, "block")), (np.arange(4000) // 200, (20, "run"))):
        score = error_score("y", "", 0.8 * noise(0), {"linear": noise(1)}, runs)
        assert score.passed and (score.parts, score.part) == parts
        assert score.leads["linear"].mean == pytest.approx(20, abs=3)


def test_the_scatter_is_students_interval_of_paired_leads():
    ours = np.repeat([0.9, 0.8, 0.7], 10)
    lead = error_score("y", "", ours, {"b": np.ones(30)}, np.arange(30) // 10).leads["b"]
    assert (lead.mean, lead.scatter) == pytest.approx((20, 4.303 * 10 / 3**0.5), rel=1e-3)


def test_a_lead_that_one_run_makes_is_no_pass():
    runs = np.arange(4000) // 400
    score = error_score("y", "", noise(0), {"linear": noise(0) * np.where(runs == 3, 3.0, 0.99)}, runs)
    assert score.value < 0.8 * score.baselines["linear"] and score.unbeaten == ["linear"]


def test_one_rough_run_does_not_hide_a_lead_in_every_run():
    runs = np.arange(4000) // 400
    theirs = noise(0) * np.where(runs == 3, 100.0, 1.0)
    assert error_score("y", "", theirs / 2, {"linear": theirs, "diverged": theirs * np.inf}, runs).passed


def test_a_slight_lead_is_a_tie_however_steady():
    assert not error_score("y", "", 0.9999 * noise(0), {"linear": noise(0)}, ONE_RUN).passed
    assert not Score("y", "RMSE", "", 0.10431, {"linear": 0.10434}).passed


def test_equal_predictors_seldom_pass():
    passes = [error_score("y", "", noise(k, 400), {"b": noise(k + 999, 400)}, ONE_RUN[:400]).passed for k in range(300)]
    assert np.mean(passes) < 0.05


@pytest.mark.parametrize(("runs", "classes"), [(2, 2), (4, 2), (6, 2), (12, 2), (3, 3), (9, 3), (40, 4)])
def test_guesses_that_last_a_whole_run_seldom_beat_chance(runs, classes):
    rng, numbers = np.random.default_rng(0), np.repeat(np.arange(runs), 100)
    guesses = (rng.integers(classes, size=runs)[numbers] for _ in range(300))
    scores = [class_score("y", guess, {}, numbers % classes, numbers, balanced=True) for guess in guesses]
    assert np.mean([score.passed for score in scores]) < 0.04
    assert {(score.parts, score.part) for score in scores} == {(runs, "run")}


def test_labels_that_change_within_a_run_count_as_blocks():
    truth = np.arange(4000) // 100 % 2
    score = class_score("y", truth, {"commonest class": 0 * truth}, truth, ONE_RUN, balanced=False)
    assert score.passed and score.part == "block" and score.baselines == {"commonest class": 50, "chance": 50}


def build(folder, model, columns, inputs, output, options=""):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(folder / "log.csv", rows, "%.6g", ",", header=",".join(columns), comments="")
    (folder / "spec.toml").write_text(
        f'name = "m"\nmodel = "{model}"\n[data]\ntrain = "log.csv"\ninputs = {inputs}\noutputs = "{output}"\n{options}'
    )
    return fixwing.build(folder / "spec.toml", folder / "out", jobs=1)


def test_random_labels_do_not_pass(tmp_path):
    rng, run = np.random.default_rng(1), np.repeat(np.arange(16), 120)
    columns = {
        "run": run,
        "a": rng.normal(size=16)[run] + noise(2, len(run)) / 3,
        "label": rng.permutation(16)[run] % 2,
    }
    result = build(tmp_path, "rs-ga-bp", columns, ["a"], "label")
    assert result.passed and not any(line.startswith("PASS  score") for line in verdict_lines(result))
    assert all("chance" in score["unbeaten"] for score in result.as_dict()["scores"][:2])
    assert fixwing.generate(tmp_path / "out" / "model.onnx", tmp_path / "again").passed


@pytest.mark.parametrize(("options", "baseline"), [("", "ridge"), ("[options]\npenalty = 0", "linear")])
def test_a_linear_path_alone_equals_its_baseline(tmp_path, options, baseline):
    result = build(tmp_path, "gru", {"y": np.sin(np.arange(1500) / 3) + noise(0, 1500) / 99}, ["y"], "y", options)
    (score,) = json.loads(json.dumps(result.as_dict()))["scores"]
    assert (score["passed"], score["equals"]) == (False, baseline) and result.passed
    assert f"equals {baseline} (" in "".join(verdict_lines(result))
    assert "equals the model" in (tmp_path / "out/report.html").read_text()
