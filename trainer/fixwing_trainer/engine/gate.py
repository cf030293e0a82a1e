"""The parts of the graph that judge the sensor: the gate on each reading, and the watch for drift."""

from dataclasses import dataclass

import numpy as np

from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_trainer.engine.formats import FINE_OUTPUT, OUTPUT, WHOLE, Updates, held, is_set
from fixwing_trainer.engine.limits import GATE_INTERVALS, LEAST_REPEATS, Limits
from fixwing_trainer.engine.rule import LEVEL_SAMPLES, OUTPUT_LIMIT, OUTPUT_STEP

_MOST_REFUSALS = 2  # in a row
_RELEASE = 0.75  # of the drift limit: the level must fall to this before the flag clears
_JUMP_SAMPLES = 300  # readings that do not show a jump, after which it is no longer flagged


@dataclass
class Verdict:
    accepted: Tensor
    jumped: Tensor  # accepted only because it has lasted
    stuck: Tensor


class SensorGate:
    """Refuses dropouts, spikes and stuck readings.

    What lasts is believed, so a healthy sensor cannot be locked out. Only a reading that repeats itself, or that is far
    from both the model and all of the training data, is refused for longer.
    """

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph = graph
        self.limits = limits
        zeros = np.zeros_like(limits.floor)
        self.refusals = graph.state("refusals", zeros, WHOLE, doc="Readings in a row that were beyond the gate")
        self.reading = graph.state("reading", zeros - OUTPUT_LIMIT, OUTPUT, doc="The latest measurement, if any")
        self.travel = graph.state("travel", zeros, FINE_OUTPUT, doc="The model's move since the reading last changed")
        self.suspect = graph.state("suspect", zeros, WHOLE, doc="Readings in a row that were the same and suspect")

    def advance(self, move: Tensor) -> Updates:
        """``move`` is how far the inputs moved the model's output."""
        with self.graph.stage("gate"):
            return {"travel": held(self.travel + move, FINE_OUTPUT)}

    def judge(
        self, reading: Tensor, error: Tensor, present: Tensor, half_width: Tensor, was_measured: Tensor
    ) -> tuple[Verdict, Updates]:
        limits = self.limits
        with self.graph.stage("gate"):
            size = abs(error)
            far = ((size > limits.ceiling) & (abs(reading) > limits.envelope)).named("far")
            at_rail = (abs(reading) > OUTPUT_LIMIT - 8 * OUTPUT_STEP).named("at_rail")
            absurd = (far | at_rail).named("absurd")
            # A transient widens the gate, but cannot hide a spike or a jump that is larger than any one sample's error.
            is_bounded = (was_measured | is_set(self.refusals, "was_refused")).named("is_bounded")
            is_unlikely = (size > half_width * GATE_INTERVALS + limits.floor).named("is_unlikely")
            beyond_gate = is_unlikely | (is_bounded & (size > limits.widest))
            beyond_gate.named("beyond_gate")
            has_lasted = (self.refusals > _MOST_REFUSALS - 0.5).named("has_lasted")
            wild = (absurd | (beyond_gate & ~has_lasted)).named("wild")
            repeated = (abs(reading - self.reading) < OUTPUT_STEP / 2).named("repeated")
            # A coarse sensor repeats itself when it is healthy, so that alone must not keep it out after a jump.
            patience = np.where(limits.repeats > LEAST_REPEATS, _MOST_REFUSALS, 0) + 0.5
            overdue = ((self.suspect > patience) | (abs(self.travel) > limits.travel)).named("due_to_move")
            suspect = (wild | (repeated & overdue)).named("suspect")
            count = ops.clip(ops.select(suspect, ops.select(repeated, self.suspect + 1.0, 1.0), 0.0), 0, limits.repeats)
            count = ops.select(present, count, self.suspect).named("suspects")
            accepted = (present & ~suspect).named("plausible")
            refusals = ops.clip(ops.select(beyond_gate, self.refusals + 1.0, 0.0), 0, _MOST_REFUSALS)
            updates: Updates = {
                "refusals": ops.select(present & ~absurd, refusals, self.refusals),
                "reading": ops.select(present, reading, self.reading),
                "travel": ops.select((present & ~repeated).named("fresh"), 0.0, self.travel),
                "suspect": count,
            }
            return Verdict(
                accepted, (accepted & beyond_gate).named("has_jumped"), count > limits.repeats - 0.5
            ), updates


class Drift:
    """Compares the measurements with the factory model, which no fault can have taught.

    A slow drift must pass all that healthy data does. A jump is told by its suddenness, so it may be much smaller.
    """

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph = graph
        self.limits = limits
        zeros = np.zeros_like(limits.drift)
        self.level = graph.state(
            "offset", zeros, FINE_OUTPUT, adaptive=True, doc="The mean of measured less factory estimate"
        )
        self.jump = graph.state("jump", zeros, OUTPUT, doc="The latest that was believed, unless it was undone")
        self.life = graph.state("jump_life", zeros, WHOLE, doc="Readings that may yet fail to show it")
        self.before = graph.state("offset_before", zeros, OUTPUT, doc="The offset before that jump")
        self.drifted = graph.state("drifted", zeros, WHOLE, doc="Whether the offset or the jump is too large")

    def excess(self) -> Tensor:
        """By how much the offset is beyond what is usual."""
        with self.graph.stage("interval"):
            return held(ops.maximum(abs(self.level) - self.limits.usual_offset, 0.0), OUTPUT).named("excess_offset")

    def watch(self, offset: Tensor, error: Tensor, counted: Tensor, jumped: Tensor | None) -> tuple[Tensor, Updates]:
        """Whether each output has drifted. With no gate, nothing has ``jumped``."""
        limits = self.limits
        with self.graph.stage("drift"):
            level = self.level + ops.select(counted, offset - self.level, 0.0) / LEVEL_SAMPLES
            updates: Updates = {}
            if jumped is not None:
                is_sudden, has_jump, updates = self._follow_jumps(offset, error, counted, jumped & counted)
                level = ops.select(is_sudden, offset, level)
            level = held(level, FINE_OUTPUT)
            limit = ops.select(is_set(self.drifted, "had_drifted"), _RELEASE * limits.drift, limits.drift)
            drifted = (abs(level) > limit.named("drift_limit")).named("is_beyond_limit")
            if jumped is not None:
                drifted = drifted | has_jump
            return drifted.named("has_drifted"), updates | {"offset": level, "drifted": drifted}

    def _follow_jumps(
        self, offset: Tensor, error: Tensor, counted: Tensor, jumped: Tensor
    ) -> tuple[Tensor, Tensor, Updates]:
        """Whether the readings have just jumped, either way, and whether a jump still stands."""
        size, is_down = abs(self.jump), (self.jump < 0.0).named("is_down")
        stands = is_set(self.life, "had_jump")
        before = ops.select(stands, self.before, held(self.level, OUTPUT))
        shown = held(offset - before, OUTPUT).named("shown")
        is_hidden = (ops.minimum(ops.select(is_down, -shown, shown), abs(offset)) < size / 4).named("is_hidden")
        # The way back need not pass the gate, which a transient may widen. Nor is it a new jump once the flag is down.
        is_opposed = (ops.select(is_down, error, -error) > size / 2).named("is_opposed")
        is_back = ((size > self.limits.jump) & is_opposed).named("is_back")
        is_undone = (is_back & (jumped | (counted & stands))).named("is_undone")
        # The return from a spike that was let through is a jump too, but leaves nothing to show.
        grown = ops.maximum(ops.minimum(ops.select(stands, self.jump, 0.0) + error, abs(shown)), -abs(shown))
        jump = held(ops.select(is_undone, 0.0, ops.select(jumped, grown, self.jump)), OUTPUT).named("jump")
        life = ops.clip(ops.select(jumped, _JUMP_SAMPLES, self.life - (counted & is_hidden)), 0, _JUMP_SAMPLES)
        life = ops.select(abs(jump) > self.limits.jump, life, 0.0).named("jump_life")
        return jumped | is_undone, is_set(life, "has_jump"), {"jump": jump, "jump_life": life, "offset_before": before}
