"""Faults planted in the generator, each of which one of the checks must catch."""

import numpy as np
import pytest

from core.test_lowering import filter_graph
from fixwing_codegen.backends.cfamily import expressions
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.ir import expr as ops
from fixwing_codegen.ir import stages
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.ir.reference import Reference
from fixwing_codegen.nest import build
from fixwing_codegen.quantize import fixed, lower
from fixwing_codegen.quantize.calibrate import calibrate
from fixwing_codegen.verify.accuracy import measure_error
from fixwing_codegen.verify.episodes import standard_episodes
from support.models import small_learner, windowed_lstm
from support.programs import assert_same_bits, compile_graph


def assert_bits_differ(program, folder):
    with pytest.raises(AssertionError, match="should be"):
        assert_same_bits(program, "c", folder)


def test_a_shift_off_by_one_in_the_printer(monkeypatch, tmp_path):
    right = expressions.Printer.operation

    def wrong(self, expr, width, a, b=""):
        code = right(self, expr, width, a, b)
        return f"({code} >> 1)" if isinstance(expr, ops.ShiftRight) else code

    monkeypatch.setattr(expressions.Printer, "operation", wrong)
    assert_bits_differ(windowed_lstm()[1], tmp_path)


def test_a_dropped_clamp(monkeypatch, tmp_path):
    monkeypatch.setattr(expressions.Printer, "clamp", lambda self, expr, width, x: x)
    assert_bits_differ(small_learner(), tmp_path)


def test_two_gates_swapped_in_the_printer(monkeypatch, tmp_path):
    right = build._with_layers

    def wrong(stage, dots):
        step = right(stage, dots)
        step.rows[0].load, step.rows[-1].load = step.rows[-1].load, step.rows[0].load
        return step

    monkeypatch.setattr(build, "_with_layers", wrong)
    assert_bits_differ(windowed_lstm()[1], tmp_path)


def test_state_not_written_back_by_the_printer(monkeypatch, tmp_path):
    from fixwing_codegen.backends.c.kernel import _KernelWriter

    right = _KernelWriter._store
    monkeypatch.setattr(
        _KernelWriter, "_store", lambda self, store, *rest: right(self, store, *rest) * (store.buffer.kind != "state")
    )
    assert_bits_differ(small_learner(), tmp_path)


# All targets would agree on a fault in the lowering, so these fall to the comparison with onnxruntime.
def is_accurate(model):
    graph = import_graph(model)
    program = lower.lower(graph, calibrate(graph, model.calibration), "model")
    return measure_error(model, program, {}).passed


def test_a_shift_off_by_one_in_the_lowering(monkeypatch):
    model, right = windowed_lstm()[0], fixed.compose.round_shift
    assert is_accurate(model)
    monkeypatch.setattr(
        fixed.compose, "round_shift", lambda x, bits: right(x, np.asarray(bits) + (np.asarray(bits) > 0))
    )
    assert not is_accurate(model)


def test_state_not_written_back_by_the_lowering(monkeypatch):
    runs = [{"in": np.random.default_rng(0).uniform(10, 30, (200, 2))}]
    model = compile_graph(filter_graph(), runs)[0]
    assert is_accurate(model)
    monkeypatch.setattr(lower._EntryLowering, "_updates", lambda self: [])
    assert not is_accurate(model)


def test_an_interval_too_narrow(monkeypatch):
    right = stages.dot_bounds
    monkeypatch.setattr(
        "fixwing_codegen.quantize.layers.dot_bounds", lambda *a: Interval(*(end // 2 for end in right(*a)))
    )
    with pytest.raises(AssertionError, match="can store"):
        windowed_lstm()


def test_an_interval_too_narrow_in_the_proof_itself(monkeypatch):
    right, outside = ops.Multiply.interval, []
    monkeypatch.setattr(ops.Multiply, "interval", lambda *a: Interval(*(end // 2 for end in right(*a))))
    program = windowed_lstm()[1]
    reference = Reference(program, lambda source, values: outside.append(np.any(values > source.bounds.hi)))
    for episode in standard_episodes(program):
        reference.run(episode)
    assert any(outside)
