"""The error verdict covers every test step, and the share of flagged steps has a verdict of its own."""

import numpy as np
import pytest
from scipy.signal import lfilter

import fixwing
from fixwing.compiler import compile_model
from fixwing.model_files.loading import open_model
from fixwing.output import findings
from fixwing.output.console import verdict_lines
from fixwing.spec.settings import Settings
from fixwing_codegen.graph import evaluate
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.verify.accuracy import Yardstick, measure_error
from fixwing_codegen.verify.float_c import CompiledGraph
from fixwing_codegen.verify.ties import after_ties
from support.imported import Converted, normal, save_model, save_samples
from support.logs import csv
from support.needs import need_tool


def build(folder, test, data=""):
    rng = np.random.default_rng(0)
    (folder / "train.csv").write_text(csv(x=np.sin(np.arange(3000) / 4) + rng.normal(0, 0.01, 3000)))
    (folder / "test.csv").write_text(csv(x=test))
    (folder / "spec.toml").write_text(
        'name = "net"\nmodel = "lstm"\n[data]\ntrain = ["train.csv"]\ntest = ["test.csv"]\ntime = "time_s"\n'
        f'inputs = ["x"]\noutputs = ["x"]\n{data}\n[options]\nlags = 5\nunits = 2\nepochs = 2\n'
    )
    return fixwing.build(folder / "spec.toml", folder / "out", jobs=1)


def swelling(rows, middle, width, peak):
    steps = np.arange(rows)
    return np.sin(steps / 4) * (0.8 + peak * np.exp(-(((steps - middle) / width) ** 2)))


def test_a_short_burst_in_a_long_test_log_is_seen(tmp_path):
    error = build(tmp_path, swelling(20_000, 13_100, 40, 5)).error
    assert error.steps > 19_990
    assert error.flags["saturated"] > 20
    assert findings.flags_mark(error) == "pass"
    flagged = np.flatnonzero(fixwing.predict_with_status(tmp_path / "out", tmp_path / "test.csv").status[50:]) + 50
    assert len(flagged) == error.flagged_steps
    assert 13_000 < flagged.min() < flagged.max() < 13_200


def test_many_flagged_steps_are_a_warning_and_the_folder_is_written(tmp_path):
    result = build(tmp_path, swelling(2000, 1000, 200, 5))
    assert result.passed and (tmp_path / "out" / "c" / "net.c").exists()
    assert any(line.startswith("WARN  flags") for line in verdict_lines(result))


def test_full_scale_makes_the_formats_hold_the_burst(tmp_path):
    error = build(tmp_path, swelling(2000, 1000, 200, 5), "full_scale = { x = 6 }").error
    assert error.passed and "saturated" not in error.flags


def test_a_build_with_nothing_left_to_judge_fails(tmp_path):
    with pytest.raises(fixwing.FixwingError, match="nothing is left to judge"):
        build(tmp_path, 40 + np.sin(np.arange(500) / 4))
    assert not (tmp_path / "out" / "c").exists()


def test_every_kind_of_stress_is_tried_and_judged(tmp_path):
    signature = "(float[1,1] x, float[1,1] h) => (float[1,1] y, float[1,1] ho)"
    path = save_model(tmp_path, signature, "a = Mul(h, k) b = Add(a, x) ho = Tanh(b) y = Neg(ho)", k=np.float32(0.7))
    stress = Converted(path, save_samples(tmp_path, x=normal(600, 1, 1)), {"h": "ho"}).result.error.stress
    assert {"quiet inputs", "constant inputs", "steps", "the worst input found"} <= {kind.kind for kind in stress}
    assert all(kind.judged_steps and kind.signal.passed for kind in stress)


@pytest.mark.parametrize("name", ["gimbal", "t50", "track"])
def test_the_compiled_float_model_gives_what_numpy_does(pytestconfig, name):
    need_tool("gcc")
    model, _ = open_model(pytestconfig.rootpath / "firmware" / "models" / f"{name}.onnx", None, {})
    graph, runs = import_graph(model), model.test[:2]
    for compiled, plain in zip(CompiledGraph(graph).simulate(runs), evaluate.simulate(graph, runs), strict=True):
        assert compiled["out"] == pytest.approx(plain["out"], rel=1e-9, abs=1e-9)


def test_a_tie_at_a_gate_excuses_only_the_steps_that_it_moves(pytestconfig):
    model, _ = open_model(pytestconfig.rootpath / "firmware" / "models" / "t50.onnx", None, {})
    program = compile_model(model, Settings(name="t50"))[0]
    (hold,) = (hold for hold in program.holds if hold.flags & program.interface.mask("coasting"))
    ties = np.isin(np.arange(300), [20, 199])
    excused = np.flatnonzero(after_ties(program, ties, starts=np.array([0, 200])))
    assert excused.tolist() == [*range(20, 21 + hold.fading.steps_after_one), 199]


def test_a_learner_is_held_to_its_tolerance_on_every_step(pytestconfig):
    model, _ = open_model(pytestconfig.rootpath / "firmware" / "models" / "t50.onnx", None, {})
    program, result, _ = compile_model(model, Settings(name="t50"))
    signal, *_ = result.error.signals  # the estimate, before its interval and the factory model
    assert not measure_error(model, program, {signal.name: (signal.rms + signal.worst) / 2}).passed
    assert measure_error(model, program, {signal.name: signal.worst * 1.01}).passed


def test_the_float_model_adapts_on_the_same_steps_as_the_code(tmp_path):
    """A guarded model stops adapting after a fault. A yardstick that stops one step apart would drift from it."""
    rng = np.random.default_rng(0)
    (tmp_path / "log.csv").write_text(csv(x=np.tanh(lfilter([0.1], [1, -1.9, 0.95], rng.normal(size=20_000)) / 1.5)))
    (tmp_path / "spec.toml").write_text(
        'name = "net"\nmodel = "lstm"\n[data]\ntrain = ["log.csv"]\ntime = "time_s"\ninputs = ["x"]\noutputs = ["x"]\n'
        "[options]\nunits = 8\nhorizon = 5\nepochs = 15\n"
    )
    model, _ = open_model(fixwing.train(tmp_path / "spec.toml", tmp_path / "net.onnx"), None, {})
    program = compile_model(model, Settings(name="net"))[0]
    rough = rng.uniform(-1, 1, (8, 300, 1))
    rough[:, 100], rough[:, 200] = np.nan, 50
    verdict = Yardstick(model, [{"in": run} for run in rough], {}).measure(program)
    assert "trust" in program.states and verdict.saturated_steps > 100
    assert verdict.signals[0].share_of_range < 0.001
