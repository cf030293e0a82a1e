"""From a spec to a verified folder, and the messages for a spec that is wrong."""

import shutil
import subprocess
import sys

import onnxruntime
import pytest

import fixwing
from support.needs import ROOT, need_module

SPEC = """
name = "gimbal"
model = "lstm"

[data]
train = ["sines.csv"]
inputs = ["angle_deg"]
outputs = ["angle_deg"]
run = "run"
time = "time_s"

[options]
units = 3
epochs = 3
"""


@pytest.fixture
def spec(tmp_path):
    shutil.copy(ROOT / "examples" / "sines.csv", tmp_path)
    (tmp_path / "spec.toml").write_text(SPEC)
    return tmp_path / "spec.toml"


def test_train_then_generate_gives_the_same_code_as_build(spec, tmp_path):
    result = fixwing.build(spec, tmp_path / "built")
    assert result.passed
    assert result.bits["c"].steps > 1000
    model = fixwing.train(spec, tmp_path / "gimbal.onnx")
    assert onnxruntime.InferenceSession(model).get_inputs()[0].name == "angle_deg"
    fixwing.generate(model, tmp_path / "generated")
    assert (tmp_path / "built/c/gimbal.c").read_text() == (tmp_path / "generated/c/gimbal.c").read_text()


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("inputs", "imputs", "Did you mean 'inputs'"),
        ("units", "unit", "Did you mean 'units'"),
        ('model = "lstm"', 'model = "lsmt"', "Did you mean 'lstm'"),
        ('model = "lstm"', 'model = "lstm"\ntargets = ["cortex_m4"]', "Did you mean 'cortex-m4'"),
        ('model = "lstm"', "", "'model' is missing"),
        ('inputs = ["angle_deg"]', 'inputs = ["angel_deg"]', "angle_deg"),
        ("units = 3", "units = 0", "units"),
        ("units = 3", "window = 40", "short"),
        ('"gimbal"', '"3-axis"', "C names"),
        ("sines.csv", "absent.csv", "absent.csv"),
        ("[data]", "[data", "TOML"),
        ("[data]", "version = 2\n[data]", "newer"),
    ],
)
def test_a_wrong_spec_gets_a_message_that_names_the_cause(spec, tmp_path, right, wrong, words):
    spec.write_text(SPEC.replace(right, wrong))
    with pytest.raises(fixwing.FixwingError, match=words):
        fixwing.build(spec, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sines.csv", "spec.toml"]


@pytest.mark.parametrize("name", ["spec.toml", "sines.csv"])
def test_train_does_not_overwrite_its_inputs(spec, tmp_path, name):
    before = (tmp_path / name).read_bytes()
    with pytest.raises(fixwing.FixwingError):
        fixwing.train(spec, tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


def test_the_wheel_builds_the_example_with_no_extras(tmp_path):
    need_module("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    extras = ["unicorn", "elftools", "capstone", "ziglang", "hls4ml", "pymavlink", "orangebox", "python_calamine"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({extras}))
sys.path.insert(0, "site")
import fixwing, fixwing_templates
assert "site" in fixwing_templates.__file__
assert fixwing.build({str(ROOT / "examples" / "vibration.toml")!r}, "out").passed
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
