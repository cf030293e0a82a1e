import numpy as np
import pytest
from scipy.signal import lfilter

import fixwing
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import STATUS, Runner
from fixwing_trainer import circle
from support.logs import csv

K = np.arange(2000)
SIGNED = (-180, 180)


def noise(seed):
    return np.random.default_rng(seed).normal(size=len(K))


def slow(seed):
    values = lfilter([1], [1, -1.9, 0.9025], noise(seed))
    return values / values.std()


def swing(seed):
    return 25 * np.sin(K / 20 + seed) + 10 * np.sin(K / 7.3) + 0.5 * noise(seed)


@pytest.fixture
def build(tmp_path):
    def build(model, train, test, inputs, outputs, options="", name="out"):
        (tmp_path / "train.csv").write_text(csv(**train))
        (tmp_path / "test.csv").write_text(csv(**test))
        (tmp_path / "spec.toml").write_text(
            f'name = "m"\nmodel = "{model}"\n[data]\ntrain = "train.csv"\ntest = "test.csv"\n'
            f"inputs = {inputs}\noutputs = {outputs}\n[options]\n{options}"
        )
        result = fixwing.build(tmp_path / "spec.toml", tmp_path / name, jobs=1)
        assert result.passed and result.error.flagged_share < 0.05
        return result.assessment.scores

    return build


@pytest.mark.parametrize(("model", "options"), [("lstm", ""), ("twin-lstm", "linear_path = false")])
def test_a_heading_that_wraps_is_predicted_as_well_as_one_that_does_not(build, tmp_path, model, options):
    options, yaw = f"horizon = 5\nunits = 4\nepochs = 8\n{options}", ["yaw_deg"]
    (plain,) = build(model, {"yaw_deg": swing(0)}, {"yaw_deg": swing(1)}, yaw, yaw, options, "plain")
    unseen = 260 + swing(1)  # and in the other convention
    (score,) = build(model, {"yaw_deg": circle.wrapped(180 + swing(0), SIGNED)}, {"yaw_deg": unseen}, yaw, yaw, options)
    assert score.value < 1.3 * plain.value and max(score.baselines.values()) < 7
    predicted = fixwing.predict(tmp_path / "out", tmp_path / "test.csv")[:, 0]
    assert np.sqrt(np.nanmean((predicted - (unseen - 360)) ** 2)) == pytest.approx(score.value)


def turning(seed, rows):
    """In radians, with a turn rate that no linear model predicts well."""
    kicks, rate = np.random.default_rng(seed).normal(0, 0.1, rows), np.zeros(rows)
    for k in range(2, rows):
        rate[k] = 1 - 1.5 * abs(rate[k - 1]) + 0.2 * rate[k - 2] + kicks[k] if abs(rate[k - 1]) < 2 else 0.0
    return np.radians(np.cumsum(5 + 3 * rate) % 360)


@pytest.mark.parametrize(("model", "streaming"), [("lstm", "false"), ("gru", "true")])
def test_the_code_follows_a_thousand_turns(build, tmp_path, model, streaming):
    logs, yaw = ({"yaw_rad": turning(seed, 2000)} for seed in (0, 1)), ["yaw_rad"]
    (score,) = build(model, *logs, yaw, yaw, f"horizon = 2\nunits = 4\nepochs = 12\nstreaming = {streaming}")
    assert score.passed and score.value < 0.7 * score.baselines["linear"]
    program, angles = BuildFolder(tmp_path / "out").program, turning(2, 70_000)
    with run_on_host(program) as machine:
        (result,) = Runner(program, machine).run([{"in": angles[:, None]}])
    errors = circle.shorter_way(result["out"][-5002:-2, 0] - angles[-5000:], 2 * np.pi)
    assert errors.std() < 1.3 * score.value and result[STATUS][100:].astype(bool).mean() < 0.01
    assert result["out"].min() >= 0 and result["out"].max() <= 2 * np.pi


def circling(seed):
    heading, load = np.cumsum(2 * slow(seed) + 1), slow(seed + 1)
    radians = np.radians(heading)
    return {
        "heading_deg": heading % 360,
        "load": load,
        "mx": np.cos(radians) + 0.01 * noise(seed + 2),
        "my": np.sin(radians) + 0.01 * noise(seed + 3),
        "course_deg": circle.wrapped(heading + 20 + 8 * load + 0.3 * noise(seed + 4), SIGNED),
        "egt": 600 + 20 * np.cos(radians - 1) + 30 * load + 0.3 * noise(seed + 5),
    }


@pytest.mark.parametrize(("model", "options"), [("gru", "units = 2\nepochs = 2"), ("online-rbf", "centres = 8")])
@pytest.mark.parametrize(("inputs", "output"), [(["heading_deg", "load"], "egt"), (["mx", "my"], "heading_deg")])
def test_an_angle_may_be_an_input_or_an_output_alone(build, model, options, inputs, output):
    score = build(model, circling(0), circling(10), inputs, [output], options)[0]
    rival = "persistence" if model == "online-rbf" else "ridge"  # a predictor's baselines read only its inputs
    assert score.value < 1.5 and score.baselines[rival] < 4


def test_an_engine_model_holds_at_headings_that_it_never_saw(build):
    def log(seed, centre):
        heading, load = centre + 10 * slow(seed), slow(seed + 1)
        angles = {"heading_deg": heading, "course_deg": heading + 5 * load, "vane_deg": 180 + 8 * load}
        return {"load": load} | {n: circle.wrapped(x + 0.1 * noise(len(n)), SIGNED) for n, x in angles.items()}

    scores = build(
        "online-rbf", log(0, 180), log(5, 40), ["heading_deg", "load"], ["course_deg", "vane_deg"], "centres = 8"
    )
    assert max(score.value for score in scores) < 0.25


@pytest.mark.parametrize(("shift", "roughness", "test_heading"), [(0, 2, 20), (30, 0, 180)])
def test_a_classifier_reads_how_an_angle_moves_or_where_it_points(build, shift, roughness, test_heading):
    def log(seed, heading):
        label = K // 250 % 2
        yaw = heading + shift * (label - 0.3) + 3 * slow(seed) + (1 + roughness * label) * noise(seed + 1)
        return {"run": K // 250, "yaw_deg": circle.wrapped(yaw, SIGNED), "label": label}

    assert build("rs-ga-bp", log(0, 180), log(5, test_heading), ["yaw_deg"], ["label"], "hidden = 4")[0].value > 95
