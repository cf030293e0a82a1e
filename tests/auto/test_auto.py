import html
import re
import tomllib

import numpy as np
import pytest
from joblib import parallel_config

import fixwing
from fixwing.auto.job import recognise
from fixwing.auto.options import AutoOptions
from fixwing.auto.ranking import Ranking
from fixwing.auto.validation import Candidate, Trial
from fixwing.commands.train import fit
from fixwing.spec.file import read_spec
from fixwing_codegen.errors import FixwingError
from fixwing_trainer.data import no_progress
from support.needs import ROOT, need_module
from support.predictors import motor, write_job

LINES = 'models = ["linear"]'


def tones(rows=3000):
    noise = np.random.default_rng(0).normal(0, 0.3, rows)
    return {"x": np.sin(np.arange(rows)[:, None] * [0.3, 0.7, 1.1]).sum(axis=1) + noise}


def searched(spec, jobs=None):
    return fit(read_spec(spec), spec, jobs, no_progress).search


def test_a_virtual_sensor_is_found_and_the_reports_spec_trains_it_again(tmp_path):
    need_module("unicorn")
    budget = "[budget]\ninstructions = 700"
    spec, tasks = write_job(tmp_path, motor(1500, 0), "auto", ["throttle"], ["current_A"], budget), set()
    result = fixwing.build(spec, tmp_path / "out", progress=lambda task, _: tasks.add(task))
    (score,) = result.assessment.scores
    assert result.search.job == "a virtual sensor"
    assert {trial.model for trial in result.search.trials} >= {"linear", "mlp", "gru", "lstm", "free-run-narx"}
    assert 0.018 < score.value < 0.2 * score.baselines["ridge"]
    assert result.cost["c"]["instructions"] <= 700
    assert {"Trying lines", "Trying sizes"} <= tasks

    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Validation error against cost" in report
    (tmp_path / "pinned.toml").write_text(html.unescape(re.search("<pre.*?>(.*?)</pre>", report, re.DOTALL)[1]))
    assert fixwing.build(tmp_path / "pinned.toml", tmp_path / "again").search is None
    np.testing.assert_array_equal(*(fixwing.predict(tmp_path / out, tmp_path / "log.csv") for out in ("out", "again")))


def test_the_test_data_has_no_say(tmp_path):
    log = tones()
    first = searched(write_job(tmp_path, log, "auto", ["x"], ["x"], LINES))
    log["x"][2200:] *= 0.5
    assert searched(write_job(tmp_path, log, "auto", ["x"], ["x"], LINES)).trials == first.trials


def test_processes_and_dask_give_the_same_search(tmp_path):
    need_module("distributed")
    from distributed import Client

    spec = write_job(tmp_path, tones(1000), "auto", ["x"], ["x"], LINES)
    alone = searched(spec)
    assert searched(spec, jobs=2) == alone
    local = {"processes": False, "n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(**local, protocol="inproc://") as client, parallel_config(backend="dask"):
        assert searched(spec) == alone
        assert len(client.cluster.scheduler.transition_log) > 0


@pytest.mark.parametrize("budget", ["ram = 200", "clock_mhz = 100\nmicroseconds = 4"])
def test_a_budget_shortens_the_line(budget, tmp_path):
    need_module("unicorn")
    spec = write_job(tmp_path, tones(), "auto", ["x"], ["x"], f"{LINES}\n[budget]\n{budget}")
    search = fixwing.build(spec, tmp_path / "out").search  # which fails over budget
    best = min(search.trials, key=lambda trial: trial.error)
    assert 8 <= search.winner.options["lags"] < best.options["lags"]


def test_a_budget_that_nothing_meets_is_named(tmp_path):
    need_module("unicorn")
    spec = write_job(tmp_path, tones(500), "auto", ["x"], ["x"], f"{LINES}\n[budget]\ninstructions = 5")
    with pytest.raises(FixwingError, match=r"needs \d+ instructions and may have 5"):
        fixwing.build(spec, tmp_path / "out")


@pytest.mark.parametrize(("lead", "choice"), [(0.003, "cheap"), (0.05, "costly")])
def test_a_costlier_model_must_lead_by_more_than_the_scatter(lead, choice):
    losses = np.random.default_rng(0).uniform(1, 2, (48, 1))
    cheap = Trial(Candidate("cheap", {}), 100, [losses])
    costly = Trial(Candidate("costly", {}), 900, [losses * (1 - lead) ** 2])
    assert Ranking([costly, cheap], classifies=False).choice.candidate.model == choice


def test_labels_make_a_classifier(tmp_path):
    rng = np.random.default_rng(0)
    sides = np.repeat(rng.permutation(np.arange(24) % 3), 50)
    log = {"tilt": sides + rng.normal(0, 0.4, len(sides)), "other": rng.normal(size=len(sides))}
    labels = np.array(["calm", "east", "west"])[sides].tolist()
    write_job(tmp_path, log | {"wind": labels}, "auto", list(log), ["wind"])
    spec = fixwing.init(tmp_path / "log.csv", "auto", tmp_path / "wind.toml")
    assert tomllib.loads(spec.read_text())["data"]["outputs"] == ["wind"]
    result = fixwing.build(spec, tmp_path / "out")
    assert (result.search.job, result.search.winner.model) == ("a class", "rs-ga-bp")
    assert np.mean(fixwing.predict(tmp_path / "out", tmp_path / "log.csv")[:, 0] == sides) > 0.8


@pytest.mark.parametrize(
    ("inputs", "outputs", "options", "kind", "horizon"),
    [
        (["throttle", "current_A"], ["current_A"], {}, "a prediction ahead", 1),
        (["throttle"], ["current_A"], {}, "a virtual sensor", 0),
        (["throttle"], ["current_A"], {"horizon": 2}, "a prediction ahead", 2),
        (["throttle"], ["gear"], {}, "a class", 0),
        (["throttle"], ["gear"], {"models": ["mlp"]}, "a virtual sensor", 0),
    ],
)
def test_the_job_is_recognised(inputs, outputs, options, kind, horizon, tmp_path):
    log = motor(500, 0)
    spec = write_job(tmp_path, log | {"gear": np.floor(3 * log["throttle"])}, "auto", inputs, outputs)
    job = recognise(read_spec(spec).data, tmp_path, AutoOptions(**options))
    assert (job.kind, job.horizon) == (kind, horizon)


def test_positions_that_are_inputs_and_outputs_make_a_path():
    data = read_spec(ROOT / "examples" / "trajectory.toml").data
    job = recognise(data.model_copy(update={"inputs": data.inputs + data.outputs}), ROOT / "examples", AutoOptions())
    assert (job.kind, job.models, job.spec.inputs) == ("a path", ("elman-narx",), data.inputs)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (20, "", "too short"),
        (500, 'models = ["elman-narx"]', "models may name linear, mlp"),
        (500, "units = 4", "units"),
    ],
)
def test_refusals_name_their_cause(rows, options, message, tmp_path):
    with pytest.raises(FixwingError, match=message):
        searched(write_job(tmp_path, tones(rows), "auto", ["x"], ["x"], options))
