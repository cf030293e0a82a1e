"""The arena, the rings, and the header's account of them."""

import re

import numpy as np
import pytest

from fixwing_codegen import backends
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Signal
from fixwing_codegen.nest.rings import Rings
from fixwing_codegen.verify import cortex_m, cortex_m_cost
from fixwing_codegen.verify.episodes import standard_episodes
from support.harness import STRICT, run, run_main
from support.needs import need_module
from support.programs import assert_same_bits, compile_graph, write_target


def wide_model(units):
    """With a delay line, and a query that needs as much working memory as the step."""
    rng, graph = np.random.default_rng(0), Graph()
    sample, line = graph.input("in", [Signal("x", (2,))]), graph.state("line", np.zeros((50, 2)))
    hidden = ops.tanh(ops.linear(line[:3].reshape(-1), rng.normal(size=(units, 6))))
    results = [([Signal("y")], ops.linear(hidden, rng.normal(size=(1, units)))) for _ in range(2)]
    graph.entry("step", "A test.", ["in"], {"out": results[0]}, {"line": ops.concatenate([sample[None], line[:-1]])})
    graph.entry("forecast", "A query.", outputs={"ahead": results[1]})
    return compile_graph(graph, [{"in": rng.normal(size=(80, 2))}])[1]


def delay_line(frames, taps):
    rng, graph = np.random.default_rng(1), Graph()
    sample, line = graph.input("in", [Signal("x", (3,))]), graph.state("line", np.zeros((3, frames)))
    result = ops.linear(line[:, taps].reshape(-1), rng.normal(size=(2, line[:, taps].size)))
    shifted = ops.concatenate([line[:, 1:], sample[:, None]], axis=1)
    graph.entry("step", "A test.", ["in"], {"out": ([Signal("y", (2,))], result)}, {"line": shifted})
    return compile_graph(graph, [{"in": rng.normal(size=(frames + 20, 3))}])[1]


def stated_bytes(folder):
    found = re.search(r"RAM: (\d+) bytes of state.* up to (\d+) bytes", (folder / "model.h").read_text())
    return int(found[1]), int(found[2])


def m4_cost(program, folder):
    need_module("unicorn")
    write_target(program, "cortex-m4", folder)
    return cortex_m_cost.profile(cortex_m.CORTEX_M4, program, folder, folder, standard_episodes(program)[:1])


@pytest.mark.parametrize(("units", "is_in_state"), [(400, False), (600, True)])
def test_working_memory_leaves_the_stack_past_a_kilobyte(tmp_path, units, is_in_state):
    cost = m4_cost(wide_model(units), tmp_path)
    state, stack = stated_bytes(tmp_path)
    assert cost["state"] == state
    assert (state > 2 * units) == is_in_state == (cost["functions"]["step"]["stack"] < 2 * units)
    assert 2 * units <= stack <= cost["stack"] <= stack + 200


def test_a_query_still_takes_a_const_state_and_the_self_test_can_use_the_callers(tmp_path):
    write_target(wide_model(600), "c", tmp_path)
    body = """
        static const model_state_t fixed = {0};
        static model_state_t state;
        model_ahead_t ahead[1];
        (void)model_forecast(&fixed, ahead);
        memset(&state, 0xA5, sizeof state);
        printf("%d %d %d", model_self_test(), model_self_test_on(&state), (int)sizeof state);"""
    assert run_main(tmp_path, ["model"], body).split() == ["0", "0", str(stated_bytes(tmp_path)[0])]
    run("gcc", "-std=c99", "-O2", *STRICT, "-c", "model.c", cwd=tmp_path)


def test_a_step_costs_the_same_however_long_its_delay_line_is(tmp_path):
    short, long = (m4_cost(delay_line(n, [0, n // 2, n - 1]), tmp_path) for n in (40, 400))
    assert long["instructions"] <= short["instructions"] + 10
    assert long["state"] <= 2 * 3 * 400 + 8


@pytest.mark.parametrize("target", ["c", "cortex-m0", "cortex-m4"])
@pytest.mark.parametrize("taps", [slice(None), [0, 1, 12, 24]], ids=["dense", "dilated"])
def test_a_ring_gives_the_bits_and_the_state_of_a_shift(tmp_path, target, taps):
    need_module("unicorn")
    program = delay_line(25, taps)
    assert list(Rings(program).by_state) == ["line"]
    assert_same_bits(program, target, tmp_path)


def test_a_short_line_just_shifts():
    assert "ring" not in backends.render(delay_line(5, [0, 4]), "c")["model.h"].split()


def test_no_start_takes_a_ring_out_of_its_array(tmp_path):
    write_target(delay_line(25, slice(None)), "c", tmp_path)
    body = """
        const int32_t starts[] = {INT32_MIN, INT32_MIN + 24, -1, 24, 25, 26, INT32_MAX};
        model_state_t state;
        model_input_t in[3] = {1, 2, 3};
        model_output_t out[2];
        for (int k = 0; k < 7; k++) {
            model_init(&state);
            state.line_start[0] = starts[k];
            (void)model_step(&state, in, out);
            printf("%d ", model_get_line(&state, 74));
        }"""
    assert (
        run_main(tmp_path, ["model"], body, ["-fsanitize=undefined", "-fno-sanitize-recover=all"]).split() == ["3"] * 7
    )
