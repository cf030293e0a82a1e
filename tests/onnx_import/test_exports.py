"""Real exports, and files that need a clear refusal."""

import json

import pytest

import fixwing
from benchmarks.imported import MODELS, target_share, worst_share
from fixwing.model_files.summary import summarize_model
from fixwing_codegen.errors import FixwingError
from support import cli
from support.harness import run
from support.imported import Converted

REFUSED = {
    "empty": "is empty",
    "truncated": "cut short",
    "lfs_pointer": "git lfs pull",
    "missing_external_data": r"missing_external_data\.onnx\.data.*beside the model",
    "nan_weight": r"'0\.weight' is NaN at \[3, 2\]",
    "unsupported_nms": "NonMaxSuppression.*'suppress'",
    "keras_normalization_inputs": "Sub/y:0.*Sqrt/x:0.*Rescaling",
}


def generate(name, folder):
    path = MODELS / f"{name}.onnx"
    return fixwing.generate(path, folder, calibration=path.with_suffix(".npz"), name="model")


@pytest.mark.parametrize("name", [path.stem for path in sorted(MODELS.glob("*.onnx"))])
def test_an_export_is_within_its_target(name):
    path = MODELS / f"{name}.onnx"
    states = summarize_model(path).states
    assert bool(states) == name.endswith("_stream")
    converted = Converted(path, path.with_suffix(".npz"), states)
    share, excused = worst_share(path, converted.program, states)
    assert share <= target_share(name)
    assert excused <= 2 or name == "pt_lstm_state_stream"
    assert not (name.startswith("bench") and "Wider" in converted.notes)


def test_the_stream_that_leaves_its_range_is_accurate_with_more_headroom():
    path, states = MODELS / "pt_lstm_state_stream.onnx", {"h0": "hn", "c0": "cn"}
    share, excused = worst_share(path, Converted(path, path.with_suffix(".npz"), states, headroom=8).program, states)
    assert share <= 0.005
    assert not excused


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_and_leaves_nothing(name, tmp_path):
    with pytest.raises(FixwingError, match=REFUSED[name]):
        generate(f"bad/{name}", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_an_open_length_comes_from_the_samples_or_is_refused(tmp_path):
    assert "time = 9" in " ".join(generate("bad/unresolved_sequence", tmp_path / "out").notes)
    done = cli.fixwing("generate", MODELS / "bad/unresolved_sequence.onnx", "-o", tmp_path / "none")
    cli.assert_refused(done, "'x'", "time")


def test_awkward_names_change_nothing(tmp_path):
    results = [generate(name, tmp_path / name[-4:]) for name in ("bad/awkward_names", "pt_mlp_two_in_two_out")]
    assert [s.worst for s in results[0].error.signals] == [s.worst for s in results[1].error.signals]
    folder = tmp_path / "ames"
    assert [s["name"] for s in json.loads((folder / "manifest.json").read_text())["outputs"]] == ["lift.N", "lift_N"]
    run("gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-c", folder / "c" / "model.c", "-o", tmp_path / "model.o")


def test_degenerate_scales_convert_with_a_warning(tmp_path):
    result = generate("bad/degenerate_scales", tmp_path / "out")
    assert result.error.signals[0].share_of_range < 0.005
    assert "'input[1]' is always 1.25" in " ".join(result.notes)
