"""No input may err by more than the proven bound, whatever the graph and whatever is wrong with its lowering."""

import numpy as np
import pytest

from fixwing_codegen import bound
from fixwing_codegen.bound import NoBound, Prover, curves
from fixwing_codegen.bound.boxes import Pass
from fixwing_codegen.bound.forms import Form
from fixwing_codegen.graph import cells, ops
from fixwing_codegen.graph.evaluate import joined, simulate
from fixwing_codegen.ir.expr import Table
from fixwing_codegen.quantize import fixed, layers, tables
from fixwing_codegen.quantize.calibrate import calibrate
from fixwing_codegen.quantize.lower import lower
from fixwing_codegen.quantize.precision import Precision
from fixwing_codegen.quantize.witness import Witness
from fixwing_codegen.verify.runner import Runner
from support.programs import single_steps, stateless_graph
from support.random_graphs import random_graph

WIDEST = Precision(levels=dict.fromkeys(["", "inputs", "state", "outputs"], 2))


class Lowered:
    def __init__(self, graph, runs, precision=None):
        self.graph, self.witness, self.calibration = graph, Witness(), calibrate(graph, runs)
        self.program = lower(graph, self.calibration, "model", precision, witness=self.witness)
        port = self.program.arguments["in"]
        self.low, self.high = port.decode(port.valid_lo), port.decode(port.valid_hi)

    def prover(self):
        return Prover(self.graph, self.program, self.witness, self.calibration.channel)

    def errors(self, inputs):
        """Of inputs that are [runs, ticks, size]: each run's worst, by element."""
        runs = [{"in": run} for run in inputs]
        apart = joined(Runner(self.program).run(runs))["out"] - joined(simulate(self.graph, runs))["out"]
        return np.abs(apart).reshape(*inputs.shape[:2], -1).max(axis=1)

    def worst_found(self, ticks=1, population=96, generations=5):
        """An evolution from corners, held inputs and noise."""
        rng = np.random.default_rng(0)
        shares = rng.random((population, ticks, len(self.low)))
        shares[::3], shares[1::3] = shares[::3].round(), shares[1::3, :1]
        worst = 0.0
        for _ in range(generations):
            errors = self.errors(self.low + shares * (self.high - self.low))
            worst = np.maximum(worst, errors.max(axis=0))
            parents = shares[errors.argmax(axis=0)][rng.integers(errors.shape[1], size=population)]
            steps = rng.normal(size=shares.shape) * 2.0 ** rng.uniform(-14, -2, (population, 1, 1))
            shares = np.clip(parents + steps, 0, 1)
        return worst


def test_random_graphs_stay_inside_their_bounds(seeds=range(40)):
    useful = 0
    for seed in seeds:
        lowered = Lowered(*random_graph(seed), WIDEST if seed % 2 else None)
        try:
            proven = lowered.prover().at_once
        except NoBound:
            continue
        found = lowered.worst_found(ticks=8, generations=2)
        assert (found <= proven).all(), seed
        useful += bool((proven <= 30 * found).all())
    assert useful >= len(seeds) / 4


def test_small_boxes_where_the_bound_is_tight_hold_too(seeds=range(60)):
    ratios = []
    for seed in seeds:
        lowered, rng = Lowered(*random_graph(seed), WIDEST if seed % 2 else None), np.random.default_rng(seed)
        span, graph, state = lowered.high - lowered.low, lowered.graph, lowered.program.states["kept"]
        width = span * 2.0 ** rng.uniform(-12, -3, (1 if seed % 3 else 6, 1))
        low = lowered.low + rng.random(width.shape) * (span - width)
        drift = np.abs(state.decode(lowered.program.initial["kept"])) + 1e-300
        sides = (np.hstack([end, np.zeros((len(low), 4))]) for end in (low, low + width))
        with np.errstate(all="ignore"):
            proven = Pass(graph, lowered.program, lowered.witness, *sides, drift).output_errors()
        inputs = low[:, None] + rng.random((len(low), 128, 4)) * width[:, None]
        found = lowered.errors(inputs.reshape(-1, 1, 4)).reshape(len(low), 128, -1).max(axis=1)
        assert (found <= proven).all(), seed
        ratios.append(np.max(found / (proven + 1e-300)))
    assert np.median(ratios) > 0.5


def network(activation=ops.tanh):
    rng = np.random.default_rng(1)
    first, second = rng.normal(0, 0.4, (12, 20)), rng.normal(0, 0.4, (3, 12))
    graph = stateless_graph(lambda x: ops.linear(activation(ops.linear(x, first, rng.normal(size=12))), second), 20)
    return graph, single_steps(rng.uniform(-1, 1, (200, 20)))


@pytest.mark.parametrize(
    "activation", [ops.tanh, lambda x: ops.maximum(x, 0.0), lambda x: ops.softmax(x.reshape(6, 2)).reshape(12)]
)
def test_a_network_is_bounded_not_far_above_the_worst_input_found(activation):
    lowered = Lowered(*network(activation), Precision(headroom=4))
    found, proven = lowered.worst_found(), lowered.prover().at_once
    assert (found <= proven).all()
    assert (proven <= 200 * found).all()


def test_splitting_tightens_the_bound_of_a_cell_and_keeps_it_one(monkeypatch):
    monkeypatch.setattr(bound, "_SPLITTING_WORK", 2e7)
    rng = np.random.default_rng(2)
    weights, bias = rng.normal(0, 1.0, (16, 5)), rng.normal(0, 0.3, 16)

    def window(x):
        hidden = cell = x.graph.constant(np.zeros(4))
        for step in range(3):
            hidden, cell = cells.lstm_step(x[step : step + 1], hidden, cell, weights, bias)
        return hidden

    lowered = Lowered(stateless_graph(window, 3), single_steps(rng.uniform(-1, 1, (64, 3))))
    prover = lowered.prover()
    proven = prover.by_splitting(np.full(4, 1e-6))
    assert (lowered.worst_found() <= proven).all()
    assert proven.max() < prover.at_once.max() / 2


def one_wrong_weight(monkeypatch):
    right = layers.quantize_layer

    def wrong(*arguments, **options):
        layer = right(*arguments, **options)
        layer.weights[0, 0] += 900
        return layer

    monkeypatch.setattr(layers, "quantize_layer", wrong)


def one_wrong_knot(monkeypatch):
    table, width = tables.tanh_table(False)
    knots = table.knots - 700 * (np.arange(len(table.knots)) == 150)
    monkeypatch.setattr(tables, "tanh_table", lambda _: (Table("tanh", knots, table.fraction_bits), width))


def a_shift_off_by_one(monkeypatch):
    right = fixed.compose.round_shift
    monkeypatch.setattr(fixed.compose, "round_shift", lambda x, bits: right(x, bits + (np.asarray(bits) > 0)))


def a_table_of_the_wrong_width(monkeypatch):
    table, width = tables.tanh_table(False)
    monkeypatch.setattr(tables, "tanh_table", lambda _: (table, 2 * width))


@pytest.mark.parametrize("plant", [one_wrong_weight, one_wrong_knot, a_shift_off_by_one, a_table_of_the_wrong_width])
def test_a_fault_in_the_lowering_raises_the_bound_with_the_error(monkeypatch, plant):
    healthy = Lowered(*network()).prover().at_once
    plant(monkeypatch)
    lowered = Lowered(*network())
    found = lowered.worst_found()
    assert (found > healthy).any()
    assert (found <= lowered.prover().at_once).all()


@pytest.mark.parametrize("op", ["tanh", "sigmoid", "erf", "atan", "exp", "log", "sin", "cos", "power"])
def test_a_curve_holds_its_values_its_slopes_and_its_secant_form(op):
    rng, curve = np.random.default_rng(3), curves.function_curve(op, -0.5)
    lo = rng.uniform(0.01 if op in ("log", "power") else -8, 8, (1, 200))
    hi = lo + 2.0 ** rng.uniform(-6, 3, lo.shape)
    x, along = Form.between(lo, hi), np.linspace(-1, 1, 401)[:, None]
    form = curve.of(Form(x.centre, x.spread[..., None], 0 * lo, lo, hi))
    points = x.centre + along * (hi - lo) / 2
    values = curve.value(points)
    slopes = np.diff(values, axis=0) / np.diff(points, axis=0)
    for found, (least, most) in [(values, curve.values(lo, hi)), (slopes, curve.slopes(lo, hi))]:
        assert ((least - 1e-7 <= found) & (found <= most + 1e-7)).all()
    assert (np.abs(values - form.centre - along * form.terms[..., 0]) <= form.spread + 1e-7).all()
