"""The float alternatives, each as C that defines ``void infer(const float *in, float *out)``."""

import subprocess
import sys
import tempfile
from pathlib import Path

import jinja2
import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.speed.ours import machine_type
from fixwing_codegen.graph.runtime import open_session
from fixwing_codegen.verify import cortex_m
from fixwing_codegen.verify.toolchain import Toolchain

HARD_FLOAT = {
    "cortex-m4": ["-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"],
    "cortex-m7": ["-mfloat-abi=hard", "-mfpu=fpv5-d16"],
    "cortex-m55": ["-mfloat-abi=hard"],
    "cortex-m0plus": [],
}
VECTORISING = "clang-19", "-mfloat-abi=hard -O3 -ffast-math"  # without which no float sum is vectorised
DRIVER = """
void infer(const float *in, float *out);
void play(const int *sizes, const float *in, float *out)
{
    for (int k = 0; k < sizes[0]; k++) infer(in + k * sizes[1], out + k * sizes[2]);
}
"""
COUNTED_SAMPLES = 4


def _layers(path):
    """The recurrent layer, if any, as (op, [W R], biases), and the dense layers as (weights, bias, activation)."""
    graph = onnx.load(path).graph
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    recurrent, dense = None, []
    for node in graph.node:
        if node.op_type in ("LSTM", "GRU"):
            inputs, hidden, biases = (tensors[name][0] for name in node.input[1:4])
            recurrent = {"op": node.op_type, "input": inputs, "hidden": hidden, "biases": biases.reshape(2, -1)}
        elif node.op_type == "Gemm":
            dense.append({"weights": tensors[node.input[1]], "bias": tensors[node.input[2]], "activation": "identity"})
        elif node.op_type in ("Tanh", "Sigmoid", "Relu"):
            dense[-1]["activation"] = node.op_type.lower()
    steps = graph.input[0].type.tensor_type.shape.dim[1].dim_value
    return recurrent, dense, steps


def tuned_float(path, work):
    recurrent, dense, steps = _layers(path)
    template = jinja2.Template((Path(__file__).parent / "tuned_float.c.jinja").read_text(), trim_blocks=True)
    knots = np.tanh(np.linspace(-8, 8, 257))
    slopes = np.pad(np.diff(knots)[1:-1], 1)  # flat at both ends, so that only the index needs a clamp
    table = np.column_stack([knots[:-1] - slopes * np.arange(256), slopes])
    (work / "peer.c").write_text(template.render(recurrent=recurrent, dense=dense, steps=steps, table=table))
    return []


def emx_onnx_cgen(path, work):
    command = [sys.executable, "-m", "emx_onnx_cgen", "compile", "--large-weight-threshold", "0"]
    command += ["--large-temp-threshold", "1000000"]  # else it calls malloc
    subprocess.run([*command, "--model-name", "model", path, work / "model.c"], check=True, capture_output=True)
    call = "void infer(const float *in, float *out) { model((const void *)in, (void *)out); }"
    (work / "peer.c").write_text(f'#include "model.c"\n{call}\n')
    return []


def emlearn(path, work):
    """It has no recurrent layers."""
    import emlearn.net

    recurrent, dense, _ = _layers(path)
    if recurrent:
        return None
    activations = [layer["activation"].replace("sigmoid", "logistic") for layer in dense]
    weights, biases = [layer["weights"].T for layer in dense], [layer["bias"] for layer in dense]
    code = emlearn.net.c_generate_net_loadable(activations, weights, biases, "net")
    call = f"net_regress(in, {len(weights[0])}, out, {len(biases[-1])});"
    (work / "peer.c").write_text(f"{code}\nvoid infer(const float *in, float *out) {{ {call} }}\n")
    return ["-I", emlearn.includedir]


PEERS = {"Tuned float C": tuned_float, "emx-onnx-cgen": emx_onnx_cgen, "emlearn": emlearn}


def measure(peer, path, core, vectorised=False):
    """The same figures as ``fixwing profile``, and the error; ``None`` if the peer cannot take the model."""
    samples = np.load(path.with_suffix(".npz"))["test.input"]
    machine = machine_type(core)
    session = open_session(onnx.load(path))
    expected = np.stack([session.run(None, {"input": sample})[0].ravel() for sample in samples])
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        flags = peer(path, work)
        if flags is None:
            return None
        (work / "driver.c").write_text(DRIVER)
        command = [*cortex_m.cross_compiler(core), "-O2", *HARD_FLOAT[core.name], "--specs=nano.specs", *flags]
        command = Toolchain(*VECTORISING, prefers_arm=True).arm_command(core) if vectorised else command
        command += [str(work / "peer.c"), *["-lm"] * (not vectorised)]
        alone = cortex_m.Linked(core, command, work, "infer")
        image = machine.image_type(core, [*command, str(work / "driver.c")], work, "play")
        return _run(image, machine.meter_type, samples, expected, alone)


def _run(image, meter_type, samples, expected, alone):
    actual = np.zeros_like(expected)
    image.call("play", [np.array([len(samples), samples[0].size, expected.shape[1]], np.int32), samples.copy(), actual])
    image.reset()
    meter = meter_type(image, image.core.is_m0, ["infer"], "play")
    sizes = np.array([COUNTED_SAMPLES, samples[0].size, expected.shape[1]], np.int32)
    image.call("play", [sizes, samples.copy(), actual.copy()])
    worst = meter.worst["infer"]
    return vars(worst) | {
        "flash": alone.flash,
        "ram": alone.static_ram + worst.stack,
        "error": (np.abs(actual - expected).max(axis=0) / np.ptp(expected, axis=0)).max(),
    }
