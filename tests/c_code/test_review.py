"""What a code review would look for: warnings, MISRA findings, dependencies, and code that can be read."""

import re
from functools import cache
from importlib.metadata import version

import numpy as np
import onnx
import pytest

import fixwing
from fixwing.folder.contents import BuildFolder
from fixwing_codegen import backends, verify
from fixwing_codegen.backends.options import TargetOptions
from fixwing_codegen.backends.page import fitted
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Signal
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.ir.reference import Episode, Reference
from fixwing_codegen.ir.stages import Map
from fixwing_codegen.ir.storage import dump_program, load_program
from fixwing_codegen.nest.preparation import prepare_step
from fixwing_codegen.quantize.calibrate import calibrate
from fixwing_codegen.quantize.lower import lower
from fixwing_codegen.verify.compare import Comparison
from fixwing_codegen.verify.episodes import standard_episodes
from support import reading
from support.harness import STRICT, run
from support.models import small_learner, windowed_lstm
from support.needs import ROOT
from support.programs import assert_same_bits, compile_graph, single_steps, stateless_graph, write_target
from support.random_bytes import random_byte_nest
from support.random_nests import random_nest
from support.random_programs import random_program

NESTS = (0, 11)  # between them: an arena in the state, a ring, groups and a depthwise layer
COMPILERS = [
    ("c", ["gcc"]),
    ("c", ["clang"]),
    ("c", ["avr-gcc", "-mmcu=atmega1284p"]),
    *(("cortex-m0", ["arm-none-eabi-gcc", "-mthumb", f"-mcpu=cortex-{core}"]) for core in ("m0", "m3", "m23")),
    *(("cortex-m4", ["arm-none-eabi-gcc", "-mthumb", f"-mcpu=cortex-{core}"]) for core in ("m4", "m7", "m33")),
    ("cortex-m7", ["arm-none-eabi-gcc", "-mthumb", "-mcpu=cortex-m7"]),
    ("cortex-m55", ["arm-none-eabi-gcc", "-mcpu=cortex-m55"]),
]


def deviations():
    return set(re.findall(r"^\| (\d+\.\d+) \|", (ROOT / "docs" / "guarantees.md").read_text(), re.MULTILINE))


def misra_findings(source):
    done = run("cppcheck", "--addon=misra", "--std=c99", "--platform=arm32-wchar_t4", "--enable=style", "-q", source)
    return set(re.findall(r"misra-c2012-([\d.]+)", done.stderr))


@pytest.mark.parametrize(("target", "compiler"), COMPILERS, ids=lambda value: "".join(value))
def test_no_warnings(tmp_path, target, compiler):
    programs = [small_learner(), windowed_lstm()[1], *map(random_program, range(4)), *map(random_nest, NESTS)]
    programs.append(random_byte_nest(31))
    for number, program in enumerate(programs):
        write_target(program, target, tmp_path, TargetOptions(optimize=["speed", "size"][number % 2]))
        run(*compiler, "-std=c99", "-O2", *STRICT, "-c", f"{program.name}.c", cwd=tmp_path)


def test_misra_findings_are_the_documented_deviations(tmp_path):
    programs = [small_learner(), windowed_lstm()[1], random_program(2), random_program(9), *map(random_nest, NESTS)]
    programs.append(random_byte_nest(31))
    found = [misra_findings(write_target(program, "c", tmp_path) / f"{program.name}.c") for program in programs]
    assert set().union(*found) == deviations()


def test_portable_code_has_no_mutable_globals_and_calls_no_library(tmp_path):
    write_target(small_learner(), "c", tmp_path)
    run("arm-none-eabi-gcc", "-mthumb", "-mcpu=cortex-m4", "-mfloat-abi=soft", "-O2", "-c", "learner.c", cwd=tmp_path)
    symbols = [line.split()[-2:] for line in run("arm-none-eabi-nm", tmp_path / "learner.o").stdout.splitlines()]
    assert {name for kind, name in symbols if kind not in "TtRr"} <= {"memcpy", "memmove", "memset"}
    assert all(name.startswith("learner_") for kind, name in symbols if kind.isupper() and kind != "U")


def test_the_dsp_code_says_so_when_the_core_lacks_dsp(tmp_path):
    write_target(small_learner(), "cortex-m4", tmp_path)
    with pytest.raises(AssertionError, match="use the target c"):
        run("arm-none-eabi-gcc", "-mthumb", "-mcpu=cortex-m3", "-c", "learner.c", cwd=tmp_path)


FAMILIES = ("t50", "gimbal", "wind", "track")
MODELS = (*FAMILIES, "lstm", "classifier", "stored")
C_TARGETS = ("c", "cortex-m0", "cortex-m4", "cortex-m55")
CLASSIFIER = """<ir_version: 8, opset_import: ["" : 17]>
net (float[1, 2, 8] imu) => (float[1, 3] odds) {
    maps = Conv(imu, taps)
    active = Relu(maps)
    flat = Flatten(active)
    normal = LayerNormalization(flat, gain)
    scores = MatMul(normal, weights)
    odds = Softmax(scores)
}"""


def write_classifier(folder):
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(CLASSIFIER)
    for name, shape in {"taps": (3, 2, 3), "gain": (18,), "weights": (18, 3)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("f"), name))
    onnx.save(model, folder / "classifier.onnx")
    np.savez(folder / "classifier.npz", imu=rng.normal(size=(200, 1, 2, 8)).astype("f"))
    return folder / "classifier.onnx"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def build(name):
        if name == "stored":
            return BuildFolder(ROOT / "tests/building/stored/format_1/folder")
        folder, options = tmp_path_factory.mktemp(name), {}
        model = ROOT / "firmware" / "models" / f"{name}.onnx"
        if name not in FAMILIES:
            model = ROOT / "benchmarks/models/bench_lstm_1_6_1_t5.onnx" if name == "lstm" else write_classifier(folder)
            options = {"calibration": model.with_suffix(".npz")}
        fixwing.generate(model, folder / "out", name=name, **options)
        return BuildFolder(folder / "out")

    return build


@cache
def rendered(program, target, optimize="speed"):
    return backends.render(program, target, TargetOptions(optimize=optimize))


def c_sources(program):
    return [rendered(program, t, goal)[f"{program.name}.c"] for t in C_TARGETS for goal in ("speed", "size")]


def assert_fits_and_says_what_made_it(program, target):
    for name, text in rendered(program, target).items():
        if "_vectors." not in name:
            assert [line for line in text.splitlines() if len(line) > 120] == [], name
            opening = text.removeprefix("CAPI=2:\n").partition("\n")[0]  # FuseSoC knows its files by that line
            assert f"Generated by Fixwing {version('fixwing')} for the target {target}." in opening
            assert "Settings: optimize=speed" in text[:400]


@pytest.mark.parametrize("name", MODELS)
def test_functions_are_few_in_parameters_and_locals_are_named(built, name):
    program = built(name).program
    for source in c_sources(program):
        kernels = reading.kernels(source)
        assert max(len(parameters) for parameters, _ in kernels.values()) <= 8
        assert not [kernel for kernel in kernels if re.search(r"_(inputs|state|outputs)_\d+$", kernel)]
        assert reading.generic_share(reading.local_names(source)) <= 0.25
        assert max(map(len, source.splitlines())) <= 120
    design = rendered(program, "hls")[f"{program.name}.cpp"]
    assert max(len(parameters) for parameters, _ in reading.kernels(design).values()) <= 8
    assert reading.generic_share(reading.local_names(design)) <= 0.25


@pytest.mark.parametrize("name", MODELS)
def test_every_file_fits_the_page_and_says_what_made_it(built, name):
    for target in backends.TARGETS if name in ("wind", "classifier", "stored") else backends.TARGETS[:-1]:
        assert_fits_and_says_what_made_it(built(name).program, target)


@pytest.mark.parametrize("name", MODELS)
def test_conditions_are_not_arithmetic(built, name):
    for source in c_sources(built(name).program):
        bodies = "".join(body for _, body in reading.kernels(source).values())
        verb = "(?:is|was|has|had)_"
        sums = rf"\(1 - {verb}|{verb}\w+ \* |(?<!/)\* {verb}|INT32_C\(0\)\) \*"
        assert not re.search(rf"{sums}|imum32\({verb}\w+[,)]|imum32\(\({verb}\w+ \? INT32_C", bodies)
        assert all(re.match(verb, local) for local in re.findall(r"const bool (\w+)", bodies))


def test_the_gate_is_called_a_gate_and_its_thresholds_are_in_degrees(built):
    folder = built("t50")
    kernels = reading.kernels(rendered(folder.program, "c")["t50.c"])
    ((name, (parameters, body)),) = [item for item in kernels.items() if "T50_REJECTED" in item[1][1]]
    assert "gate" in name.split("_")
    assert parameters[0] == "t50_state_t *state"
    assert " && " in body
    assert " || " in body
    step = folder.program.arguments["out"].scale.item()
    thresholds = re.findall(r"error_size\w* > (\d+); /\* \d+ is (\S+) degR", body)
    assert thresholds
    assert all(float(degrees) == pytest.approx(int(code) * step, rel=1e-5) for code, degrees in thresholds)
    # The residual's mean is filtered by a factor, which is no change of unit. Its state has 8 more bits than an output.
    code, degrees = re.search(r"If above (\d+) = (\S+) degR\.", body).groups()
    assert float(degrees) == pytest.approx(int(code) * step / 256, rel=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_no_value_leaves_the_range_beside_it(built, name, tmp_path):
    program = built(name).program
    comparison = Comparison(program, standard_episodes(program, built(name).model.test))
    for target, optimize in [("c", "speed"), ("c", "size")] + [("cortex-m4", "speed")] * (name in ("lstm", "t50")):
        folder = write_target(program, target, tmp_path / f"{target}-{optimize}", TargetOptions(optimize=optimize))
        source = folder / f"{program.name}.c"
        assert len(reading.stated_ranges(source.read_text())) > 8
        source.write_text(reading.trapping_outside_ranges(source.read_text()))
        with verify.open_machine(program, target, folder) as machine:
            assert comparison.check(machine).passed


@pytest.mark.parametrize("name", MODELS)
def test_every_stated_range_has_proven_ends(built, name):
    program = built(name).program
    stages = [stage for stages in program.functions.values() for stage in stages]
    if preparation := prepare_step(program.functions["step"], []):
        stages += preparation.prepare + preparation.finish
    proven = [view.buffer.bounds for stage in stages for view in stage.writes]
    proven += [expr.bounds for stage in stages if isinstance(stage, Map) for expr in stage.exprs]
    lows, highs = ({end for bounds in proven for end in np.unique(bounds[side]).tolist()} for side in (0, 1))
    for source in c_sources(program):
        for local, lo, hi in reading.stated_ranges(source):
            shift = 16 if "_word" in local else 0
            assert lo >> shift in lows, local
            assert hi >> shift in highs, local


def test_straight_code_states_each_elements_own_range_and_scale():
    weights = np.array([[1.0, 0.3], [0.01, 0.02], [-5.0, 0.1]])
    graph = stateless_graph(lambda x: abs(ops.linear(x, weights).named("lift")).named("load"), 2)
    program = compile_graph(graph, single_steps(np.random.default_rng(0).normal(size=(50, 2))))[1]
    (load,) = [e for s in program.functions["step"] if isinstance(s, Map) for e in s.exprs if e.name == "load"]
    source = rendered(program, "c")["model.c"]
    stated = {name: (lo, hi) for name, lo, hi in reading.stated_ranges(source)}
    assert [stated[f"load_{k}"] for k in range(3)] == list(zip(*load.bounds, strict=True))
    assert len({stated[f"load_{k}"] for k in range(3)}) == 3
    port, seen = program.arguments["in"], {}
    codes = port.encode(np.array([0.7, -1.2]))
    Reference(program, seen.__setitem__).run(Episode(("step",), {"in": codes[None, None]}))
    for k, expected in enumerate(np.abs(weights @ port.decode(codes))):
        scale = re.search(rf"load_{k} =[^;]*; /\* \[.*\] \* (\S+) \*/", source)[1]
        scale = 2.0 ** int(scale[2:]) if scale.startswith("2^") else float(scale)
        assert seen[load].ravel()[k] * scale == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("name", ["t50", "classifier"])
def test_a_saved_program_keeps_what_its_values_stand_for(built, name):
    program = built(name).program
    assert rendered(load_program(dump_program(program)), "c") == rendered(program, "c")
    assert len(re.findall(r"\] \* \S", rendered(program, "c")[f"{name}.c"])) > 40


def test_a_values_name_changes_no_bit(built):
    model = built("t50").model
    programs = []
    for rename in (lambda node: node.name, lambda node: "", lambda node: f"a_rather_long_name_for_{node.start % 3}"):
        graph = import_graph(model)
        for node in graph.nodes:
            node.name = rename(node) if node.operands else node.name
        programs.append(lower(graph, calibrate(graph, model.calibration), "t50"))
    for episode in standard_episodes(programs[0]):
        first, *others = (Reference(program).run(episode, states=True) for program in programs)
        for other in others:
            assert np.array_equal(first.states, other.states)
            assert np.array_equal(first.status, other.status)
            assert all(np.array_equal(first.outputs[name], other.outputs[name]) for name in first.outputs)


def test_the_same_inputs_give_the_same_bytes_and_state_the_settings(tmp_path):
    model, texts = write_classifier(tmp_path), []
    for folder in ("here", "there"):
        fixwing.generate(model, tmp_path / folder, calibration=model.with_suffix(".npz"), headroom=3, tolerance=0.5)
        texts.append({path.name: path.read_text() for path in (tmp_path / folder / "c").iterdir()})
    assert texts[0] == texts[1]
    assert all("Settings: optimize=speed, headroom=3.0, tolerance=0.5." in text for text in texts[0].values())


def test_a_shared_table_is_named_for_all_its_users(built):
    source = rendered(built("lstm").program, "c", "size")["lstm.c"]
    (table,) = re.findall(r"static const int32_t (\w+_table)\[", source)
    assert {"tanh", "sigmoid"} <= set(table.split("_"))


@pytest.mark.parametrize("target", C_TARGETS)
@pytest.mark.parametrize("size", [1, 3, 40, 90])
def test_a_kernel_with_many_arrays_takes_them_together(tmp_path, size, target):
    """By size, they lie in a struct of scalars, in one of arrays, in an arena on the stack, and in the state."""
    rng = np.random.default_rng(size)

    def branches(x):
        parts = [ops.reduce("max", (x * gain).reshape(size, 2)) for gain in rng.uniform(-1, 1, (10, 2 * size))]
        return sum(parts[1:], parts[0])

    program = compile_graph(stateless_graph(branches, 2 * size), single_steps(rng.normal(size=(30, 2 * size))))[1]
    stages = program.functions["step"]
    assert max(len({view.buffer for view in stage.reads + stage.writes}) for stage in stages) > 8
    assert max(len(parameters) for parameters, _ in reading.kernels(rendered(program, target)["model.c"]).values()) <= 8
    assert_same_bits(program, target, tmp_path)


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "cortex-m7", "cortex-m55"])
def test_the_longest_name_breaks_no_macro_of_a_wide_layer(tmp_path, target):
    rng = np.random.default_rng(0)
    graph = stateless_graph(
        lambda x: ops.linear(ops.tanh(ops.linear(x, rng.normal(size=(64, 64)))), np.ones((3, 64))), 64
    )
    write_target(compile_graph(graph, single_steps(rng.normal(size=(20, 64))), "m" * 48)[1], target, tmp_path)
    run("arm-none-eabi-gcc", f"-mcpu={target}", "-mthumb", "-fsyntax-only", tmp_path / f"{'m' * 48}.c")


def test_the_longest_names_still_fit_and_compile(tmp_path):
    graph, words = Graph(), "exhaust gas temperature behind the low pressure turbine, station five " * 3
    x = graph.input("in", [Signal(f"{k} {words}", unit=words[:60]) for k in range(2)])
    past = graph.state(words.replace(" ", "_").replace(",", "")[:60], np.zeros(2), doc=words)
    with graph.stage(words):
        y = ops.select((x > past).named(words), ops.tanh(x), past * 0.5).named(words)
    graph.entry("step", words, ["in"], {"out": ([Signal(words, (2,))], y)}, {next(iter(graph.states)): y})
    program = compile_graph(graph, [{"in": np.random.default_rng(0).normal(size=(50, 2))}], "m" * 48)[1]
    for target in backends.TARGETS:
        assert_fits_and_says_what_made_it(program, target)
    assert_same_bits(program, "c", tmp_path)
    run("gcc", "-std=c99", *STRICT, "-fsyntax-only", *tmp_path.glob("*.c"))


def test_breaking_a_line_keeps_strings_macros_and_comments_whole():
    lines = fitted(f'#define A f("{"a /* b " * 9}", {"x + " * 20}1) /* {"why " * 40}*/').splitlines()
    assert max(map(len, lines)) <= 120
    assert lines[0].startswith("/* why")
    assert lines[1].endswith("why */")
    assert lines[2] == f'#define A f("{"a /* b " * 9}", \\'
