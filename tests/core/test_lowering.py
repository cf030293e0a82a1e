"""Each builder op, taken through ONNX and lowered, stays close to what onnxruntime computes."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fixwing_codegen.graph import ops
from fixwing_codegen.graph.evaluate import simulate
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import Format, Signal
from fixwing_codegen.graph.runtime import run_float
from fixwing_codegen.quantize.lower import Precision
from fixwing_codegen.verify.runner import STATUS, Runner
from support.programs import assert_same_bits, compile_graph, single_steps, stateless_graph

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(5, 6))
# Mixed units, and offsets far from zero.
SAMPLES = RNG.uniform(-1, 1, (300, 6)) * [1, 3, 0.01, 200, 2, 1] + [0, 1, 0, 1400, 5, 0]
UNIT = {"gain": [1, 1 / 3, 100, 1 / 200, 0.5, 1], "shift": [0, -1 / 3, 0, -7, -2.5, 0]}


def convolve(x):
    padded = ops.pack(ops.concatenate([np.zeros((2, 2)), ops.tanh(x.affine(**UNIT)).reshape(3, 2)]))
    windows = sliding_window_view(padded.ids, 3, axis=0).transpose(0, 2, 1).reshape(3, 6)
    return ops.reduce("max", ops.maximum(ops.linear(Tensor(x.graph, windows), WEIGHTS), 0.0), 0)


CASES = {
    "identity": lambda x: x,
    "affine": lambda x: x * [2, -3, 0.5, 1e-3, 7, -1] + 10,
    "zero gain on a part": lambda x: ops.concatenate([x[:1], x[1:2] * x[4:5]]) * [0, 2] + x[:2],
    "coarse beside fine": lambda x: ops.tanh(
        abs(ops.concatenate([x[3:4] - 1399, ops.select(x[:1] < 0, 0.5, 1.0)])) * [0.005, 1]
    ),
    "sum of unlike scales": lambda x: x[:3] + x[3:],
    "difference": lambda x: x[3] - x[4] * 280,
    "product": lambda x: x[:3] * x[3:],
    "square": lambda x: x * x,
    "quotient": lambda x: x[:3] / x[4],
    "quotient by a negative": lambda x: x[:3] / -x[3],
    "reciprocal": lambda x: 1.0 / x[3:5],
    "absolute": lambda x: abs(x - [0, 0, 0, 1400, 5, 0]),
    "extremes": lambda x: ops.maximum(x[0], x[1]) - ops.minimum(x[4], x[1] * 2),
    "clip": lambda x: ops.clip(x, [-0.5, 0, -1, 1300, 4, 0], [0.5, 2, 0, 1500, 9, 1]),
    "select": lambda x: ops.select((x[0] > 0.2) | ~(x[5] < 0.5) & (x[1] >= 0), x[3], x[4]),
    "select of constants": lambda x: ops.select(x[0] < 0, 0.3, -700.0),
    "floor": lambda x: ops.floor(ops.select(x[0] < 0, -2.5, 3.25)) + x[0],
    "linear": lambda x: ops.linear(x.affine(**UNIT), WEIGHTS, np.arange(5) * 1000),
    "wide linear": lambda x: ops.linear(x, WEIGHTS, wide=True),
    "rectifier": lambda x: ops.linear(ops.maximum(ops.linear(x.affine(**UNIT), WEIGHTS), 0.0), WEIGHTS.T),
    "convolution": convolve,
    "softmax": lambda x: ops.softmax(ops.linear(x.affine(**UNIT), WEIGHTS * 2)),
    "square root": lambda x: ops.sqrt(ops.reduce("sum", x[:2] * x[:2]) + 0.01),
    "inverse square root": lambda x: ops.power(x[4:5], -0.5),
    "log": lambda x: ops.function("log", x[4:5] - 2.9),
    "sum": lambda x: ops.reduce("sum", x.reshape(2, 3), 0),
    "least": lambda x: ops.reduce("min", x.affine(**UNIT)),
    "pinned": lambda x: ops.quantize(x[3] * 3, bits=24) * ops.quantize(x[0], -0.5, 0.5),
    **{
        name: lambda x, name=name: ops.function(name, x[::5] * 2)
        for name in ("tanh", "sigmoid", "exp", "sin", "cos", "atan", "erf")
    },
}


def relative_error(model, program, runs):
    floats, integers = (
        np.concatenate([r["out"] for r in side]) for side in (run_float(model, runs), Runner(program).run(runs))
    )
    return (np.abs(floats - integers).max(axis=0) / np.ptp(floats, axis=0)).max()


@pytest.mark.parametrize("case", CASES)
def test_an_op_is_within_a_thousandth_of_its_range_and_raises_no_flag(case):
    runs = single_steps(SAMPLES)
    model, program = compile_graph(stateless_graph(CASES[case], 6), runs)
    assert relative_error(model, program, runs) < 1e-3
    assert not any(result[STATUS].any() for result in Runner(program).run(runs))


@pytest.mark.parametrize("case", CASES)
def test_wider_arithmetic_is_no_worse(case):
    runs = single_steps(SAMPLES)
    wide = Precision(levels=dict.fromkeys(["", "inputs", "outputs"], 2))
    model, program = compile_graph(stateless_graph(CASES[case], 6), runs, precision=wide)
    assert relative_error(model, program, runs) < 3e-4


def test_a_declared_range_clips_without_a_flag_however_far_the_value_goes():
    graph = stateless_graph(lambda x: ops.quantize((x[0] - x[1]) / 0.013, -4.0, 4.0), 2)
    program = compile_graph(graph, single_steps(SAMPLES[:, :1] + SAMPLES[:, 1:3] * [0.0, 1.0]))[1]
    (result,) = Runner(program).run(single_steps([[0.9, -0.9]]))
    assert (result["out"].item(), result[STATUS].item()) == (pytest.approx(4.0, abs=1e-3), 0)


def test_a_cube_has_headroom_for_an_input_beyond_its_range():
    program = compile_graph(stateless_graph(lambda x: x * x * x, 1), single_steps(SAMPLES[:, :1]))[1]
    (result,) = Runner(program).run(single_steps([[1.9]]))
    assert result["out"] == pytest.approx(1.9**3, abs=0.01)


def test_all_ops_together_give_the_same_bits_in_c(tmp_path):
    graph = stateless_graph(lambda x: ops.concatenate([case(x).reshape(-1) for case in CASES.values()]), 6)
    assert_same_bits(compile_graph(graph, single_steps(SAMPLES))[1], "c", tmp_path, real=single_steps(SAMPLES))


def filter_graph():
    """A slow average that coasts when its sample is missing, a delay line, and a far-off 32-bit position."""
    graph = Graph(double=True)
    sample = graph.input("in", [Signal("level", optional=True), Signal("speed")])
    average = graph.state("average", [20.0], Format(bits=32))
    delayed = graph.state("delayed", np.zeros(3))
    metres = Format(32, -2e6, 2e6, 2.0**-10)
    position = graph.state("position", [1e5], metres)
    level = ops.select(ops.is_missing(sample[:1]), average, sample[:1])
    average, position = average + (level - average) / 300, position + sample[1:] * 0.1
    signals = [Signal("average"), Signal("delayed"), Signal("position", format=metres)]
    updates = {"average": average, "delayed": ops.concatenate([delayed[1:], sample[1:]]), "position": position}
    graph.entry(
        "step", "A test.", ["in"], {"out": (signals, ops.concatenate([average, delayed[:1], position]))}, updates
    )
    graph.entry("restart", "Forget the average.", updates={"average": 20.0}, routine=False)
    return graph


def test_state_keeps_its_precision_in_closed_loop(tmp_path):
    rng = np.random.default_rng(1)
    samples = np.column_stack([25 + rng.normal(size=1500), rng.uniform(-5, 9, 1500)])
    samples[rng.random(1500) < 0.2, 0] = np.nan
    runs, graph = [{"in": samples}], filter_graph()
    model, program = compile_graph(graph, runs)
    expected = run_float(model, runs)[0]["out"]
    np.testing.assert_allclose(simulate(graph, runs)[0]["out"], expected, atol=1e-9)
    result = Runner(program).run(runs)[0]
    assert (np.abs(result["out"] - expected).max(axis=0) < [1e-3, 3e-4, 0.05]).all()
    assert not result[STATUS].any()
    assert_same_bits(program, "c", tmp_path, real=runs)


def averaging_program(new_of):
    graph = Graph()
    sample = graph.input("in", [Signal("near_zero"), Signal("far_off")])
    average = ops.quantize(new_of(graph.state("average", [1.0, 1400.0], Format(24)), sample), bits=24)
    results = {"out": ([Signal("average", (2,))], ops.quantize(average))}
    graph.entry("step", "A test.", ["in"], results, {"average": average})
    runs = [{"in": SAMPLES[:, [1, 3]]}]
    model, program = compile_graph(graph, runs)
    assert relative_error(model, program, runs) < 1e-3
    assert not Runner(program).run(runs)[0][STATUS].any()
    return program


@pytest.mark.parametrize("length", [2, 10, 16, 256])
def test_an_average_keeps_its_inputs_format(length):
    program = averaging_program(lambda last, sample: last * (1 - 1 / length) + sample / length)
    state, given = program.states["average"], program.arguments["in"]
    np.testing.assert_array_equal([state.scale * 256, state.offset], [given.scale, given.offset])
    widest = max(expr.bounds.bits for stage in program.functions["step"] for expr in stage.exprs)
    assert widest <= 32 or length not in (2, 16)


def test_a_filter_that_overshoots_its_input_gets_a_range_of_its_own():
    program = averaging_program(lambda last, sample: sample * 1.75 - last * 0.75)
    assert (program.states["average"].scale * 256 > program.arguments["in"].scale).all()
