"""A quantised model's folder, as its user meets it."""

import json
import re
from itertools import pairwise

import fmpy
import numpy as np
import pytest

import fixwing
from fixwing.folder.contents import BuildFolder
from fixwing.output.console import verdict_lines
from fixwing_codegen.ir.expr import Add, Clamp, Const, Load, Multiply, ShiftRight
from fixwing_codegen.ir.stages import Dot
from support.harness import STRICT, run, run_main
from support.tflite_models import Model, open_interpreter


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("quantised"), Model()
    model.give(model.dense(model.op("RESHAPE", model.conv(model.input((1, 4, 1, 3)), (40, 3, 1, 3)), [1, 160]), 160, 2))
    (folder / "net.tflite").write_bytes(content := model.converted("int8"))
    return (
        folder / "out",
        content,
        fixwing.generate(folder / "net.tflite", folder / "out", targets=["c", "cortex-m4", "fmu"]),
    )


def test_a_layer_is_an_exact_dot_and_one_high_multiply(built):
    stages = BuildFolder(built[0]).program.functions["step"]
    dot, rescale = next((a, b) for a, b in pairwise(stages) if isinstance(a, Dot))
    assert dot.x[0].buffer.bounds.hull == (-128, 127) and dot.sum_bits <= 32 and not rescale.checks
    match rescale.stores[0].value:
        case Clamp(x=Add(a=ShiftRight(a=Add(a=Multiply(a=Load(), b=factor), b=Const(half)), b=Const(shift)))):
            assert (half, shift) == (2**31, 32) and factor.bounds.bits <= 32 and len(set(factor.value)) == 40
        case other:
            pytest.fail(f"the rescaling is {other}")


def test_the_code_takes_and_gives_the_models_own_codes(built):
    folder, content, _ = built
    interpreter, codes = (
        open_interpreter(content),
        np.array([-128, 127, 0, 5, -90, 33, 7, 7, -1, 64, -64, 100], np.int8),
    )
    (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(given["index"], codes.reshape(given["shape"]))
    interpreter.invoke()
    step, zero_point = given["quantization"]
    values = ", ".join(f"{value:.6f}f" for value in [-1e3, 1e3, *(step * (codes[2:] - float(zero_point)))])
    body = f"""static net_state_t state; const float values[] = {{{values}}}; int8_t in[12], out[2];
        for (int i = 0; i < 12; i++) printf("%d ", in[i] = net_input_from_float(i, values[i]));
        net_init(&state);
        int status = net_step(&state, in, out);
        printf("%d %d %d %d", out[0], out[1], status, net_self_test());"""
    *seen, first, second, status, self_test = map(int, run_main(folder / "c", ["net"], body, STRICT).split())
    assert seen == codes.tolist() and status == self_test == 0
    assert np.abs(interpreter.get_tensor(taken["index"]) - np.array([first, second])).max() <= 1
    (signal,) = json.loads((folder / "manifest.json").read_text())["inputs"]
    assert set(signal["scale"]) == {step} and set(signal["offset"]) == {-step * zero_point}


@pytest.mark.parametrize(("value", "is_trusted"), [("-1e3f", 1), ("NAN", 0), ("-INFINITY", 0)])
def test_the_example_trusts_the_least_code_and_no_nan(built, value, is_trusted):
    body = f"""float values[12] = {{0}}, outputs[2];
        int net_example_start(void), net_example_sample(const float *, float *);
        values[7] = {value};
        printf("%d", net_example_start() + net_example_sample(values, outputs));"""
    assert int(run_main(built[0] / "c", ["net"], body, [built[0] / "c/net_example.c", *STRICT])) == 1 + is_trusted


def test_the_unit_for_simulators_flags_a_nan(built):
    path = str(built[0] / "fmu/net.fmu")
    names = [own.name for own in fmpy.read_model_description(path).modelVariables if own.causality == "input"]
    for value, is_flagged in ((-1e3, False), (np.nan, True)):
        values = dict.fromkeys(names, 0.0) | {names[7]: value}
        assert bool(fmpy.simulate_fmu(path, stop_time=2, start_values=values)["status"][-1]) == is_flagged


def test_flash_and_ram_are_printed_with_no_compiler(built, tmp_path):
    folder, _, result = built
    assert re.search(r"cortex-m4 +about [\d,]+ B flash, [\d,]+ B RAM", "\n".join(verdict_lines(result)))
    run("arm-none-eabi-gcc", "-O2", "-mcpu=cortex-m4", "-c", folder / "cortex-m4/net.c", "-o", tmp_path / "net.o")
    sizes = dict(re.findall(r"\.(text|rodata) +(\d+)", run("arm-none-eabi-size", "-A", tmp_path / "net.o").stdout))
    estimate = result.footprints["cortex-m4"]
    assert estimate.constants == pytest.approx(int(sizes["rodata"]), rel=0.1)
    assert estimate.flash == pytest.approx(sum(map(int, sizes.values())), rel=0.4)


def test_verify_and_predict_need_only_the_folder(built, tmp_path):
    result = fixwing.verify(built[0])
    assert result.passed and len(result.bits) == 3 and result.error.signals[0].reference == "LiteRT"
    rows = np.random.default_rng(0).normal(size=(20, 3))
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="a,b,c", comments="")
    predicted = fixwing.predict(built[0], tmp_path / "log.csv")
    assert np.isnan(predicted[:3]).all() and np.ptp(predicted[3:], axis=0).all()
