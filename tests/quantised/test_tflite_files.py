import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import fixwing
from fixwing.model_files.loading import open_model
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.tflite_in import litert
from fixwing_codegen.graph.tflite_in.file import parse
from support import tflite_cases as cases
from support.imported import Converted
from support.tflite_damage import damaged, sound_files
from support.tflite_models import Model, packed


def test_inspect_lists_codes_state_and_ops(saved):
    summary = fixwing.inspect(saved(cases.streaming_model().as_written())[0])
    text = "\n".join(summary.lines())
    assert "input   x  [1, 1, 2] int8 (scale 0.05, zero point -3)" in text
    assert "state   stream/states  [1, 3, 2] int8" in text
    assert summary.ops["VAR_HANDLE"] == 2 and not summary.unsupported and not summary.states


def test_ops_that_are_lacking_are_named_before_samples_are_asked_for(saved):
    model = Model()
    spectrum = model.op("RFFT2D", model.input((1, 8)), [1, 8], dtype="complex64")
    model.give(model.op("CUSTOM", spectrum))
    model.model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    path, _ = saved(model.as_written())
    with pytest.raises(FixwingError, match=r"not supported: RFFT2D .*custom op TFLite_Detection_PostProcess"):
        open_model(path, None, {})
    assert len(fixwing.inspect(path).unsupported) == 2


def test_a_float_model_needs_samples(saved):
    with pytest.raises(FixwingError, match=r"needs samples of 'x' \[1, 6, 5, 4\]"):
        open_model(*saved(cases.small_classifier().converted()), {})


def test_weights_of_four_bits_come_low_half_first():
    model = Model()
    weights = model.constant([0x7F, 0x08, 0x03], "uint8", (0.5, 0))
    model.table.tensors[weights].shape, model.table.tensors[weights].type = [1, 5], 17
    model.give(model.op("FULLY_CONNECTED", model.input((1, 5)), weights, None))
    assert parse(model.as_written()).subgraphs[0].tensors[weights].data.tolist() == [[-1, 7, -8, 0, 3]]


def test_a_bias_is_read_as_kernels_read_it_whatever_its_scales_say(saved):
    model = schema.ModelT.InitFromPackedBuf(cases.small_classifier().converted("int8"), 0)
    graph = model.subgraphs[0]
    bias = graph.tensors[graph.operators[1].inputs[2]].quantization
    bias.quantizedDimension, bias.scale = 3, bias.scale * 2
    assert Converted(*saved(packed(model))).result.error.signals[0].reference == "LiteRT"


def test_without_litert_the_user_is_told_what_was_checked(saved, no_litert):
    converted = Converted(*saved(cases.small_classifier().converted("int8")))
    assert converted.result.error.signals[0].reference == "onnxruntime"
    assert "LiteRT is not installed" in converted.notes and ".[litert]" in converted.notes


def test_a_form_that_only_tflite_micro_runs_is_converted_with_a_note(saved):
    model = Model()
    model.give(cases.int8_svdf(model, "int8"))
    assert "LiteRT has no kernel for an SVDF with an 8-bit state" in Converted(*saved(model.as_written())).notes


def test_a_crash_of_litert_is_an_error_and_no_more(saved, tmp_path, monkeypatch):
    (tmp_path / "litert_process.py").write_text("import os; os._exit(139)")
    monkeypatch.setattr(litert, "__file__", str(tmp_path / "litert.py"))
    with pytest.raises(FixwingError, match=r"LiteRT cannot run the model.*it crashed"):
        open_model(*saved(cases.streaming_model().as_written()), {})


@pytest.mark.parametrize("content", [b"\x1c\0\0\0TFL3", b"\xff\xff\xff\x7fTFL3" + bytes(64), b"<html>not found</html>"])
def test_a_file_that_is_no_model_is_called_damaged(saved, content):
    with pytest.raises(FixwingError, match=r"model\.tflite is not a readable \.tflite file"):
        open_model(*saved(content), {})


def test_a_small_file_cannot_describe_a_vast_model(saved):
    model = Model()
    model.give(model.op("RELU", model.input((2**20, 2**20))))
    with pytest.raises(FixwingError, match="values in one tensor, and the limit is"):
        open_model(*saved(model.as_written()), {})


@pytest.mark.filterwarnings("error")
def test_damaged_files_open_or_get_a_clear_error(saved, no_litert):
    files, refusals = sound_files(), 0
    for seed in range(100):
        path, _ = saved(damaged(files[seed % len(files)], np.random.default_rng(seed)))
        try:
            fixwing.inspect(path)
            open_model(path, None, {})
        except FixwingError:
            refusals += 1
    assert 30 < refusals < 100
