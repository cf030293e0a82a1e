"""8-bit weights within a budget, a budget stated as agreement on the class, and what widening is said to cost."""

import re

import numpy as np
import pytest

import fixwing
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.interface import Format, Signal
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.ir.stages import Dot
from fixwing_codegen.quantize.weights import Columns, quantize_layer
from fixwing_codegen.verify.accuracy import Yardstick
from fixwing_codegen.verify.classes import Agreement, Decisions
from support.imported import Converted, float_outputs, normal, save_model, save_samples, small_mlp, uniform
from support.needs import need_module

X = uniform(1000, 1, 16)
LAYERS = "a = MatMul(x, W) h = Relu(a) s = MatMul(h, V)"


def network(folder, last="y = Identity(s)", outputs="float[1,4] y", first=None, second=None):
    first = normal(16, 32, scale=0.5) if first is None else first
    second = normal(32, 4) if second is None else second
    path = save_model(folder, f"(float[1,16] x) => ({outputs})", f"{LAYERS} {last}", W=first, V=second)
    return path, save_samples(folder, x=X)


def in_bytes(converted):
    dots = [stage for stage in converted.program.functions["step"] if isinstance(stage, Dot)]
    return [dot.title for dot in dots if np.abs(dot.weights).max() <= 127]


def test_weights_are_bytes_only_if_asked_for_and_within_the_tolerance(tmp_path):
    files = network(tmp_path)
    assert in_bytes(Converted(*files, tolerance=2.0)) == []
    loose = Converted(*files, tolerance=2.0, weights=8)
    assert in_bytes(loose) == ["dense 1", "dense 2"]
    assert "640 B in place of 1,280" in loose.notes
    tight = Converted(*files, tolerance=0.03, weights=8)
    assert in_bytes(tight) == []
    assert "No layer has 8-bit weights" in tight.notes


def test_a_layer_that_cannot_spare_its_bits_keeps_them(tmp_path):
    # The second layer takes the differences of nearly equal units, which magnifies the first one's rounding.
    first = np.repeat(normal(16, 16), 2, axis=1) + normal(16, 32, seed=1, scale=0.05)
    second = np.repeat(normal(16, 4), 2, axis=0) * np.float32([1, -1] * 16)[:, None]
    path, samples = network(tmp_path, first=first, second=second)
    converted = Converted(path, samples, tolerance=0.3, weights=8)
    assert in_bytes(converted) == ["dense 2"]
    assert np.abs(converted.run(X)[0] - float_outputs(path, X)).max() < 0.3


@pytest.mark.parametrize(("function", "is_shared"), [("Tanh", True), ("Sin", False)])
def test_rows_share_a_scale_where_a_squashing_function_hides_the_cost(tmp_path, function, is_shared):
    weights = uniform(3, 9) / np.abs(uniform(3, 9)).max(axis=0) * np.float32(2.0 ** -np.repeat([1, 5, 9], 3))
    body = f"a = MatMul(x, W) y = {function}(a)"
    path = save_model(tmp_path, "(float[N,3] x) => (float[N,9] y)", body, W=weights)
    program = Converted(path, save_samples(tmp_path, x=uniform(256, 1, 3)), tolerance=0.005).program
    (dot,) = (stage for stage in program.functions["step"] if isinstance(stage, Dot))
    largest = np.abs(dot.weights).max(axis=1)
    assert (largest.min() < largest.max() / 64) == is_shared


def test_weights_make_up_for_each_others_rounding():
    codes = np.round(normal(2000, 6) @ normal(6, 48, scale=2000) + normal(2000, 48, scale=200))
    weights, zeros = normal(20, 48).astype(float), np.zeros(48)
    columns = Columns(np.ones(48), zeros, zeros, Interval.of(zeros - 2**15, zeros + 2**15))

    def error(covariance):
        options = {"weight_bits": 8, "wide_sum": False, "spread": 0, "covariance": covariance}
        layer = quantize_layer(weights, np.zeros(20), columns, **options)
        assert np.abs(layer.weights).max() <= 127
        return (codes @ (layer.weights * layer.scale[:, None] - weights).T).std()

    assert error(np.cov(codes.T)[None]) < error(None) / 2


@pytest.mark.parametrize(
    ("last", "outputs"),
    [
        ("y = Softmax(s)", "float[1,4] y"),
        ("y = Identity(s)", "float[1,4] y"),
        ("y = Softmax(s) c = ArgMax<axis=1>(s)", "float[1,4] y, int64[1,1] c"),
    ],
)
def test_an_agreement_holds_a_classifier_only_to_its_class(tmp_path, last, outputs):
    path, samples = network(tmp_path, last, outputs)
    converted, fresh = Converted(path, samples, agreement=0.97, weights=8), uniform(2000, 1, 16, seed=1)
    assert in_bytes(converted) == ["dense 1", "dense 2"]
    assert (
        converted.run(fresh)[0][:, :4].argmax(axis=1) == float_outputs(path, fresh)[:, :4].argmax(axis=1)
    ).mean() > 0.97
    assert all(signal.is_class and signal.agreement == 0.97 for signal in converted.result.error.signals)


def test_a_stricter_agreement_keeps_16_bits_and_a_missed_one_fails(tmp_path):
    files = network(tmp_path, "y = Softmax(s)")
    assert in_bytes(Converted(*files, agreement=0.9995, weights=8)) == []
    converted = Converted(*files, agreement=0.9, weights=8)
    (last,) = (
        stage for stage in converted.program.functions["step"] if stage.title == "dense 2" and isinstance(stage, Dot)
    )
    last.weights[:] = last.weights[::-1]
    vars(last).pop("_weights_as_floats", None)
    for is_synthetic in (False, True):
        yardstick = Yardstick(converted.model, converted.model.test, {"y": Agreement(0.9)}, is_synthetic=is_synthetic)
        assert not yardstick.measure(converted.program).passed


def test_probabilities_decide_along_the_axis_on_which_they_sum_to_one_or_else_alone():
    signal = Signal("p", (2, 2), format=Format(low=0.0, high=1.0))
    by_column = Decisions(signal, np.array([[0.6, 0.7, 0.4, 0.3]]))
    assert by_column.differ(np.array([[0.4, 0.6, 0.6, 0.4]])).tolist() == [[True, False]]
    alone = Decisions(signal, np.array([[0.6, 0.7, 0.9, 0.1]]))
    assert alone.differ(np.array([[0.4, 0.9, 0.6, 0.2]])).tolist() == [[True, False, False, False]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"agreement": 99}, "agreement"), ({"weights": 4}, "weights"), ({"agreement": 0.9, "tolerance": 1}, "either")],
)
def test_wrong_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(FixwingError, match=message):
        fixwing.generate(
            small_mlp(tmp_path), tmp_path / "out", calibration=save_samples(tmp_path, x=X[..., :3]), **settings
        )


def test_an_agreement_needs_a_classifier(tmp_path):
    with pytest.raises(FixwingError, match="is for a classifier"):
        Converted(*network(tmp_path, "y = ReduceSum(s)", "float[1,1] y"), agreement=0.99)


def test_the_folder_verifies_and_its_model_gives_the_same_code_again(tmp_path):
    path, samples = network(tmp_path, "y = Softmax(s)")
    settings = {"name": "net", "agreement": 0.97, "weights": 8}
    fixwing.generate(path, tmp_path / "first", calibration=samples, **settings)
    assert fixwing.verify(tmp_path / "first").passed
    fixwing.generate(tmp_path / "first" / "model.onnx", tmp_path / "second", **settings)
    first, second = ((tmp_path / folder / "c" / "net.c").read_text() for folder in ("first", "second"))
    assert first == second
    assert re.search(r"int8_t \w+\[512\]", first)


def test_the_stated_cost_of_widening_is_near_the_counted_one(tmp_path):
    need_module("unicorn")
    (path, samples), counted = network(tmp_path), []
    for tolerance in (1.0, 1e-3):
        out = tmp_path / str(tolerance)
        result = fixwing.generate(path, out, calibration=samples, tolerance=tolerance, targets=["cortex-m4"])
        counted.append(fixwing.profile(out)["cortex-m4"]["instructions"])
    stated = re.search(r"\(([\d,]+) in place of ([\d,]+)\)", " ".join(result.notes)).groups()
    assert [int(count.replace(",", "")) for count in stated[::-1]] == pytest.approx(counted, rel=0.35)
