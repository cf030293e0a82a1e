"""Joins the parts into the entry points: step and learn, the queries, and the calls that steer the learning."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import HALF_WIDTH, REJECTED, SATURATED, Format, Signal
from fixwing_trainer.angles import STATES, Angles
from fixwing_trainer.circle import with_format
from fixwing_trainer.engine.basis import Basis
from fixwing_trainer.engine.carry import Carry
from fixwing_trainer.engine.envelope import EDGE, Relation
from fixwing_trainer.engine.factory_graph import FactoryModel
from fixwing_trainer.engine.formats import FINE_OUTPUT, INPUT, OUTPUT, WHOLE, Updates, held, is_set
from fixwing_trainer.engine.ftrl import Learner
from fixwing_trainer.engine.gate import Drift, SensorGate
from fixwing_trainer.engine.intervals import Interval, IntervalFit
from fixwing_trainer.engine.limits import Limits
from fixwing_trainer.engine.monitors import Health, Maturity
from fixwing_trainer.engine.network import RbfNetwork
from fixwing_trainer.engine.rule import OUTPUT_LIMIT, OUTPUT_STEP, LearningRule
from fixwing_trainer.engine.terms import Terms

INTERVAL = "interval"
GROWING = "growing"
FROZEN = "frozen"
SENSOR_STUCK = "sensor_stuck"
RESIDUAL_HIGH = "residual_high"
UNPAIRED = "unpaired"
DRIFTED = "drifted"
UNFAMILIAR = "unfamiliar"
_FLAGS = {
    GROWING: "Adjusted R^2 has not yet reached its threshold. Once this is clear, the model is mature.",
    FROZEN: "Learning is frozen.",
    REJECTED: "A measurement was implausible, and was not learned.",
    SENSOR_STUCK: "A measurement keeps repeating itself when it should have moved.",
    RESIDUAL_HIGH: "The measurements have stayed far from the model.",
    UNPAIRED: "Nothing was learned: learn must follow a step, once, with the same inputs.",
}
_FACTORY_FLAGS = {
    DRIFTED: "The measurements have left the factory model, and are still followed: a sensor fault, or wear.",
    UNFAMILIAR: "The inputs disagree with each other as they never did in training, so one of them may be bad.",
}
# These follow the inputs, not the engine's wear, and a frozen model must not start to learn unasked.
_KEPT_BY_RESET = {"started", "scaled", "frozen", "sample", "motion", *STATES}
_KEPT_BY_RESET |= {"last_terms", "delayed", "high_pass", "factory", "novelty", "unfamiliar", "strange"}
_CLEARED_BY_ROLLBACK = ("carried", "trend", "staleness", "anchor", "pending")


@dataclass(frozen=True)
class EngineDesign:
    """All that training settles. A scaled output is ``(value - middle) / scale``."""

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    middle: Floats
    scale: Floats
    basis: Basis
    terms: Terms | None  # None with no factory model
    weights: Floats
    relation: Relation | None
    rule: LearningRule
    limits: Limits
    interval: IntervalFit
    gated: bool
    learns_out_of_range: bool
    angles: Angles = field(default_factory=Angles)  # all but the signals is of the plain numbers that stand for them


def build_graph(design: EngineDesign) -> Graph:
    parts = _Parts(design)
    graph = parts.graph
    graph.interface.flags |= _FLAGS | (_FACTORY_FLAGS if design.terms else {})
    parts.add_step()
    parts.add_learn()
    for name, frozen, doc in (
        ("freeze", 1.0, "Stop learning. Measurements are still checked, but no longer affect predictions."),
        ("resume", 0.0, "Learn again, after freeze."),
    ):
        graph.entry(name, doc, updates={"frozen": frozen}, routine=False)
    checkpoint, rollback = _checkpoint(graph)
    factory = _initial(graph, graph.states.keys() - _KEPT_BY_RESET)
    graph.entry("reset", "Forget all that was learned: back to the factory weights.", updates=factory, routine=False)
    parts.add_queries()
    graph.entry("checkpoint", "Keep what has been learned so far, for rollback.", updates=checkpoint, routine=False)
    graph.entry(
        "rollback",
        "Forget what was learned since the latest checkpoint, or all of it if there was none.",
        updates=rollback | _initial(graph, _CLEARED_BY_ROLLBACK),
        routine=False,
    )
    return graph


def _initial(graph: Graph, names: Collection[str]) -> Updates:
    return {name: np.reshape(s.initial, s.shape) for name, s in graph.interface.states.items() if name in names}


def _checkpoint(graph: Graph) -> tuple[Updates, Updates]:
    """Adds a copy of each state that shapes the estimate, in the bits that it reads. Returns both ways."""
    checkpoint, rollback = Updates(), Updates()
    for name, state in list(graph.interface.states.items()):
        format = {"wear": OUTPUT, "centres": INPUT, "diameter": state.format}.get(name)
        if format := OUTPUT if name.endswith("_weights") else format:
            initial = np.reshape(state.initial, state.shape)
            rollback[name] = graph.state(f"kept_{name}", initial, format, learned=True, doc="At the checkpoint")
            with graph.stage("checkpoint"):
                checkpoint[f"kept_{name}"] = held(graph.states[name], format)
    return checkpoint, rollback


def _output_format(middle: float, scale: float) -> Format:
    return Format(16, middle - OUTPUT_LIMIT * scale, middle + OUTPUT_LIMIT * scale, scale * OUTPUT_STEP)


class _Parts:
    def __init__(self, design: EngineDesign) -> None:
        self.design = design
        self.graph = Graph(double=True)
        graph = self.graph
        zeros = np.zeros(len(design.middle))
        self.outputs = [
            with_format(replace(signal, format=_output_format(middle, scale)))
            for signal, middle, scale in zip(
                design.outputs, design.middle.tolist(), design.scale.tolist(), strict=False
            )
        ]
        self.sample = graph.input("in", list(map(with_format, design.inputs)))
        self.started = graph.state("started", 0.0, WHOLE, doc="Whether step has run since init")
        self.network = RbfNetwork(graph, design.basis)
        self.factory = design.terms and FactoryModel(graph, design.basis, design.terms, design.weights, design.relation)
        self.learner = Learner(graph, design.basis.groups, design.rule)
        self.model = graph.state("model", zeros, FINE_OUTPUT, doc="The weights' output for the latest inputs")
        self.carry = Carry(graph, design.rule)
        self.interval = Interval(graph, design.interval, design.terms is not None)
        self.gate = SensorGate(graph, design.limits) if design.gated else None
        self.drift = Drift(graph, design.limits) if design.terms else None
        self.health = Health(graph, design.limits)
        self.maturity = Maturity(graph, design.limits, len(design.basis.mean))
        usual = [np.mean(signal.wraps or design.basis.mean[column]) for column, signal in enumerate(design.inputs)]
        self.stepped = graph.state("sample", usual, doc="The latest inputs")
        self.pending = graph.state("pending", 0.0, WHOLE, doc="Whether a step is waiting for its measurement")
        self.frozen = graph.state("frozen", 0.0, WHOLE, doc="Whether learning is frozen")

    def add_step(self) -> None:
        design = self.design
        graph = self.graph
        plain, last_angles = design.angles.read(self.sample)
        features, updates = self.network.advance(plain)
        flags = {GROWING: self.maturity.mature < 0.5, FROZEN: is_set(self.frozen, "is_frozen")}
        has_started = is_set(self.started, "has_started")
        factory, stale, is_dropped, widening = graph.constant(0.0), self.interval.stale, None, None
        if self.factory and self.drift:
            factory, novelty, advanced = self.factory.advance(plain, features, has_started)
            updates |= advanced
            flags |= {DRIFTED: is_set(self.drift.drifted, "had_drifted"), UNFAMILIAR: novelty.is_unfamiliar}
            with graph.stage("envelope"):
                # What was carried while an input was bad made up for that input, and is wrong once it is mended.
                is_dropped = (
                    novelty.has_jumped_back | (novelty.has_returned & (stale[0] > 0.125).named("was_unmeasured"))
                ).named("is_dropped")
                stale, widening = ops.select(is_dropped, 1.0, stale), ops.maximum(novelty.size, 1.0)
        excess = self.drift.excess() if self.drift else None
        first, *others = self.learner.terms(features)
        with graph.stage("prediction"):
            learned = sum(others, first)
            model = held(learned + factory, FINE_OUTPUT).named("model")
            carried, advanced = self.carry.advance(is_dropped)
            lapsed: Tensor | float = 0.0
            if excess is not None and design.rule.lapse.any():
                # No fold shows that an offset larger than any of theirs passes. It is taken for wear, and kept.
                is_worn = (excess > design.limits.usual_offset).named("is_worn")
                lapsed = self.carry.lapsed(learned, ops.select(is_worn, 0.0, stale[-1]))
            predicted = held(model + carried + lapsed, OUTPUT).named("predicted")
            clamped = abs(predicted) > OUTPUT_LIMIT - 2 * OUTPUT_STEP
            move = ops.select(has_started, model - self.model, 0.0).named("move")
        updates |= advanced | self.interval.advance(self.model, move, stale, widening, excess)
        updates |= {"started": 1.0, "model": model, "sample": self.sample, "pending": 1.0, **last_angles}
        result, aimless = design.angles.write(predicted * design.scale + design.middle, self.sample)
        if self.gate:
            updates |= self.gate.advance(move)
        graph.entry(
            "step",
            "Take one sample of the inputs, and predict the outputs. It needs no measurement.",
            ["in"],
            {"out": (self.outputs, result)},
            updates,
            {SATURATED: ops.concatenate([clamped, *aimless])} | flags,
        )

    def add_queries(self) -> None:
        design = self.design
        count = len(design.outputs)
        unit, half_width = design.scale[:count].copy(), self.interval.half_width
        widths = [half_width[[output]] for output in range(count)]
        for number, vector in enumerate(design.angles.vectors):  # an error across a unit vector is one in radians
            unit[vector.output] *= vector.turn / (2 * np.pi)
            ratio = design.scale[count + number] / design.scale[vector.output]
            widths[vector.output] = held(
                ops.maximum(widths[vector.output], half_width[[count + number]] * ratio), OUTPUT
            )
        signals = [
            Signal(signal.name, unit=signal.unit, format=_output_format(0.0, own))
            for signal, own in zip(design.outputs, unit.tolist(), strict=True)
        ]
        self.graph.entry(
            INTERVAL,
            "Half the width of a 95% interval around each output of the latest step.",
            outputs={HALF_WIDTH: (signals, ops.concatenate(widths) * unit)},
        )
        if self.factory:
            estimate, _ = design.angles.write(self.factory.estimate * design.scale + design.middle, self.stepped)
            self.graph.entry(
                "factory",
                "The factory model's estimate for the latest step, which no measurement has changed.",
                outputs={"estimate": (self.outputs, estimate)},
            )

    def _surprise(self, error: Tensor, measured: Tensor) -> Tensor:
        """What the gate judges. A predicted vector of the wrong length says nothing against the sensor."""
        design = self.design
        if not design.angles.vectors:
            return error
        with self.graph.stage("angles"):
            predicted = (self.model + self.carry.carried) * design.scale + design.middle
            return held(design.angles.across(error * design.scale, predicted, measured) / design.scale, OUTPUT)

    def add_learn(self) -> None:
        design = self.design
        graph = self.graph
        measured = graph.input("measured", [replace(signal, optional=True) for signal in self.outputs], like="out")
        updates: Updates = {"pending": 0.0}
        flags: dict[str, Tensor] = {FROZEN: is_set(self.frozen, "is_frozen")}
        with graph.stage("residual"):
            is_pending = is_set(self.pending, "is_pending")
            paired = (is_pending & ops.reduce("min", ops.equal(self.sample, self.stepped))).named("paired")
            accepted = present = paired & ~ops.is_missing(measured)[design.angles.output_sources(measured.size)]
            present.named("present")
            plain = design.angles.measure(measured, self.sample)
            reading = held(ops.select(present, (plain - design.middle) / design.scale, 0.0), OUTPUT).named("reading")
            residual = held(reading - self.model, OUTPUT).named("residual")
            error = held(reading - self.model - self.carry.carried, OUTPUT).named("error")
            was_measured, jumped = self.interval.was_measured, None
        if self.gate:
            surprise = self._surprise(error, plain)
            verdict, judged = self.gate.judge(reading, surprise, present, self.interval.half_width, was_measured)
            accepted, jumped = verdict.accepted, verdict.jumped
            flags |= {SENSOR_STUCK: verdict.stuck, REJECTED: present & ~accepted}
            updates |= judged
        allowed = followed = (accepted & ~flags[FROZEN]).named("following")
        if self.factory and self.drift:
            envelope = self.factory.envelope
            with graph.stage("residual"):
                offset = held(reading - self.factory.estimate, OUTPUT).named("offset")
                is_familiar = (envelope.unfamiliar < 0.5).named("is_familiar")
                is_fit = is_familiar if design.learns_out_of_range else envelope.novelty < EDGE
                allowed = (followed & is_fit).named("learning")
            # While an input is bad, the residual says nothing of the sensor.
            present = present & is_familiar
            flags[DRIFTED], watched = self.drift.watch(offset, error, accepted & is_familiar, jumped)
            updates |= self.interval.watch_unrest(offset - self.drift.level, followed & is_familiar)
            updates |= watched | (self.carry.learn(offset, allowed) if design.rule.lapse.any() else {})
        learned, change = self.learner.learn(self.network.latest, residual, allowed)
        updates |= self.carry.correct(error - change, followed, jumped, was_measured)
        with graph.stage("carried residual"):
            updates["model"] = model = held(self.model + change, FINE_OUTPUT)
        updates |= self.interval.correct(model, error, followed)
        flags[RESIDUAL_HIGH], level = self.health.watch(residual, present)
        mature, scores = self.maturity.watch(reading, error, allowed)
        graph.entry(
            "learn",
            "Learn from the measurements that belong to the latest step. Pass the same inputs as to that step.",
            ["in", "measured"],
            updates=updates | learned | level | scores | self.network.learn(ops.reduce("max", allowed)),
            flags=flags | {GROWING: ~mature, UNPAIRED: ~paired},
        )
