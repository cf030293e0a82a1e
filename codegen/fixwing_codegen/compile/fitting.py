"""Chooses a program's number formats and floors, on ordinary samples, on stress and on what a search finds."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.bound import Prover
from fixwing_codegen.compile.closed_loop import sensors
from fixwing_codegen.compile.costs import Cost, work_by_stage
from fixwing_codegen.compile.envelope import with_room_for_state
from fixwing_codegen.compile.memory import Memory
from fixwing_codegen.compile.narrowing import narrow, weights_by_stage
from fixwing_codegen.compile.probe import Probe
from fixwing_codegen.compile.search import SEARCH, worst_inputs
from fixwing_codegen.compile.stress import HOLDS, stress
from fixwing_codegen.compile.summary import stored_ranges
from fixwing_codegen.compile.trials import Examiner, Outcome
from fixwing_codegen.graph.evaluate import Run, heads, run_length
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import HALF_WIDTH, Interface
from fixwing_codegen.graph.model import FloatModel
from fixwing_codegen.graph.ranges import Ranges
from fixwing_codegen.ir.program import Program
from fixwing_codegen.quantize.arithmetic import WIDE
from fixwing_codegen.quantize.budget import Trial, widen
from fixwing_codegen.quantize.calibrate import Calibration, calibration_of
from fixwing_codegen.quantize.covariances import column_covariances
from fixwing_codegen.quantize.floors import Floors
from fixwing_codegen.quantize.forests import feature_stages
from fixwing_codegen.quantize.lower import lower
from fixwing_codegen.quantize.outliers import guess_constant_ranges
from fixwing_codegen.quantize.precision import Precision
from fixwing_codegen.quantize.taps import Taps
from fixwing_codegen.quantize.witness import Witness
from fixwing_codegen.verify import quickest
from fixwing_codegen.verify.accuracy import (
    DEFAULT_TOLERANCE,
    Tolerances,
    is_class,
    signal_title,
)
from fixwing_codegen.verify.classes import Agreement
from fixwing_codegen.verify.runner import Runner

_AIM_STRESS, _AIM_SEARCH = 0.7, 0.8  # of the allowed error; these are nearer to the worst than ordinary samples
_PROBE_WORK = 4e7  # multiply-adds and values in one trial of the budget
_PROBE_STEPS, _PROBE_TICKS = 1024, 256
_GLIMPSE_WORK = 6000  # nodes times ticks
_MOST_GROWTH = 16.0  # of a range, for what constant inputs lead to
_LEAST_AXIS = 0.01  # of the widest output in the same unit
_BOX_MARGIN = 1.02  # for the integer code's own error
_SEARCHES, _FLOOR_ROUNDS = 3, 3


@dataclass(frozen=True)
class Choices:
    """An imported model stores these, under the same names."""

    levels: Mapping[str, int] = field(default_factory=dict)  # as in ``Precision``
    floors: Mapping[str, float] = field(default_factory=dict)
    is_roomy: bool = False  # the formats hold what constant inputs lead to, or more of a state that never settles
    byte_stages: Sequence[str] = ()
    covers_box: bool = False  # the formats hold what any input in the calibrated range can lead to


@dataclass
class Candidate:
    choices: Choices
    program: Program
    outcome: Outcome  # on stress
    trial: Trial


class Fitter:
    def __init__(
        self,
        model: FloatModel,
        graph: Graph,
        name: str,
        headroom: float,
        tolerances: Tolerances,
        samples: Sequence[Run],
    ) -> None:
        """``samples`` are ordinary runs: the user's, or else the model's stimuli."""
        self.model, self.graph, self.name, self.headroom = model, graph, name, headroom
        ranges, self.steps = stored_ranges(model, graph), _affordable_steps(graph)
        usual, spreads = self._calibration(ranges), _output_ranges(graph, ranges)
        self.memory = Memory(graph, model.calibration, usual, _allowed(model.interface, spreads, tolerances), headroom)
        made = stress(graph, model.calibration, usual, self.memory.settling if graph.states else 0, self.steps // 2)
        self.stress_runs = made.runs | ({} if model.interface.family else {"synthetic samples": model.test})
        ranges = _covering(graph, ranges, made.fitting)
        self._ranges = ranges
        self.calibrations = {False: self._calibration(ranges) if made.fitting else usual}  # by ``is_roomy``
        if made.settled:
            self.calibrations[True] = self._calibration(_covering(graph, ranges, made.settled, _MOST_GROWTH))
        self._never_settles = bool(graph.states) and model.interface.family is None and self.memory.settling is None
        if self._never_settles:
            self.calibrations[True] = self._calibration(with_room_for_state(graph, ranges, _MOST_GROWTH))
        self.examiner = Examiner(model, graph, tolerances, spreads)
        runs, is_synthetic = _probe(graph, samples, self.steps), samples is model.calibration
        self.probe = Probe(self.examiner.yardstick(runs, by_runtime=False, is_synthetic=is_synthetic), samples)
        self.stress = self.examiner.trial({} if self.probe.gives_only_classes else self.stress_runs)
        self.floors = Floors(graph, usual, [*model.calibration, *([] if is_synthetic else runs)], made.ordinary)
        self.taps, self._costs = Taps(graph), dict[Hashable, Cost]()

    def choose(self, weight_bits: int = 16) -> Candidate:
        # With bytes, the user asks to spend the budget.
        self.probe.spends_freely = weight_bits == 8
        chosen = self._with_enough_bits()
        return self._with_bytes(chosen) if weight_bits == 8 and chosen.trial.error <= 1 else chosen

    def costs(self, chosen: Candidate) -> tuple[Cost, Cost, Cost]:
        """With the default arithmetic, once widened, and with its bytes too."""
        widened = replace(chosen.choices, byte_stages=())
        plain, wide, final = map(self._cost, (replace(widened, levels={}), widened, chosen.choices))
        return plain, wide, final

    def _cost(self, choices: Choices) -> Cost:
        if _widths(choices) not in self._costs:
            self._lower(self.graph, choices)
        return self._costs[_widths(choices)]

    def _with_bytes(self, plain: Candidate) -> Candidate:
        tried: dict[tuple[str, ...], Candidate] = {(): plain}

        def attempt(stages: tuple[str, ...]) -> Trial:
            choices = replace(plain.choices, byte_stages=stages)
            program = self._lower(self.graph, choices)
            candidate = self._judged(choices, program, self.stress.outcome(program))
            searched = self._search(candidate) if candidate.trial.error <= 1 else None
            if searched:
                candidate.trial.error = max(candidate.trial.error, searched.share_of_allowed / _AIM_SEARCH)
            tried[stages] = _with_search(candidate, searched)
            return candidate.trial

        return tried[narrow(attempt, weights_by_stage(self.graph, plain.choices.levels))]

    def _with_enough_bits(self) -> Candidate:
        """What the search finds joins the stress, and the formats are fitted again."""
        found: list[Run] = []
        levels: Mapping[str, int] = dict.fromkeys(feature_stages(self.graph), WIDE)
        for _ in range(_SEARCHES):
            widened = self._widened(levels)
            chosen, levels = self._with_room(widened), widened.choices.levels
            searched = self._search(chosen)
            # A second search is worth its time only where wider arithmetic has served so far.
            if searched is None or searched.share_of_allowed <= _AIM_SEARCH or not chosen.trial.error <= 1:
                break
            found += searched.runs
            self.stress = self.examiner.trial(self.stress_runs | {SEARCH: found})
        return _with_search(chosen, searched)

    def repeat(self, choices: Choices) -> Candidate:
        program = self._lower(self.graph, choices)
        chosen = self._judged(choices, program, self.stress.outcome(program))
        return _with_search(chosen, self._search(chosen))

    def _calibration(self, ranges: Ranges) -> Calibration:
        calibration = calibration_of(self.graph, ranges)
        if self.model.interface.family is None:
            guess_constant_ranges(self.graph, calibration)
        return calibration

    def prover(self, choices: Choices) -> Prover:
        witness = Witness()
        return Prover(self.graph, self._lower(self.graph, choices, witness), witness, self.calibrations[False].channel)

    @cached_property
    def _box_calibration(self) -> Calibration:
        """The headroom counts toward holding the proven ranges. Those of the inputs stay what they are."""
        ranges, (least, most) = self._ranges, self.prover(Choices()).reach
        with np.errstate(invalid="ignore"):
            middle = (ranges.low + ranges.high) / 2
            half = np.maximum(middle - least, most - middle) * _BOX_MARGIN / self.headroom
            half[np.concatenate([tensor.ids for tensor in self.graph.inputs.values()])] = np.nan
            half[~np.isfinite(half)] = np.nan
            low, high = np.maximum(middle - half, least), np.minimum(middle + half, most)
        proven = replace(ranges, low=np.fmin(low, ranges.low), high=np.fmax(high, ranges.high)).rounded()
        is_wider = (low < ranges.low) | (high > ranges.high)
        low, high = np.where(is_wider, [proven.low, proven.high], [ranges.low, ranges.high])
        return self._calibration(replace(ranges, low=low, high=high))

    def _lower(self, graph: Graph, choices: Choices, witness: Witness | None = None) -> Program:
        covariances = self._covariances if choices.byte_stages else {}
        precision = Precision(self.headroom, choices.levels, choices.floors, choices.byte_stages, covariances)
        calibration = self.calibrations.get(choices.is_roomy, self.calibrations[False])
        calibration = self._box_calibration if choices.covers_box else calibration
        program = lower(graph, calibration, self.name, precision, fadings=self.memory.fadings, witness=witness)
        if graph is self.graph:
            self._costs[_widths(choices)] = Cost.of(program)
        return program

    @cached_property
    def _covariances(self) -> dict[Hashable, Floats]:
        """On the stimuli, which a stored model keeps, so that it gives the same weights again."""
        return column_covariances(self.graph, self.model.calibration)

    def _with_room(self, plain: Candidate) -> Candidate:
        """Room for what constant inputs lead to costs bits. Where a wide state cannot spare them, a flag must do."""
        is_cramped = any(e.kind == HOLDS and e.judged_steps < e.steps for e in plain.outcome.errors)
        options = [plain.choices.levels, {**plain.choices.levels, "state": WIDE}] if is_cramped else []
        if self._never_settles:
            # No room is ever enough, so none is worth more instructions. But one clamp holds its flag until init.
            options = [plain.choices.levels] if plain.choices.levels.get("state") == WIDE else []
        for levels in options if True in self.calibrations else ():
            choices = replace(plain.choices, levels=levels, is_roomy=True)
            program = self._lower(self.graph, choices)
            outcome = self.stress.outcome(program) if self.probe.error(program) <= 1 else None
            if outcome and outcome.share_of_allowed <= _AIM_STRESS:
                return self._judged(choices, program, outcome)
        return plain

    def _widened(self, start: Mapping[str, int]) -> Candidate:
        tried: dict[Hashable, Candidate] = {}

        def attempt(levels: Mapping[str, int]) -> Trial:
            if (key := _widths(Choices(levels))) not in tried:
                tried[key] = self._with_floors(Choices(levels))
            return tried[key].trial

        trial = widen(attempt, start, work_by_stage(self.graph))
        return next(candidate for candidate in tried.values() if candidate.trial is trial)

    def _with_floors(self, choices: Choices) -> Candidate:
        """A flag on inputs that are far from ordinary costs less than wider arithmetic, so floors come first."""
        for rounds_left in reversed(range(_FLOOR_ROUNDS)):
            program = self._lower(self.graph, choices)
            outcome = self.stress.outcome(program)
            if outcome.share_of_allowed <= _AIM_STRESS or not rounds_left:
                break
            wrong = [shares > _AIM_STRESS for shares in outcome.shares]
            floors = self.floors.raised_over(outcome.runs, wrong, choices.floors)
            if floors == choices.floors:
                break
            choices = replace(choices, floors=floors)
        return self._judged(choices, program, outcome)

    def _judged(self, choices: Choices, program: Program, outcome: Outcome) -> Candidate:
        ordinary, runs, warm_up = self.probe.error(program), self.probe.runs, program.interface.warm_up
        error = max(ordinary, outcome.share_of_allowed / _AIM_STRESS)
        if error <= 1:
            # Only the report needs the sources now, and the start of each run will do.
            runs = heads(runs, warm_up + max(_GLIMPSE_WORK // len(self.graph.nodes), 16))
        elif error > ordinary:
            runs = outcome.worst_runs(2 if self.graph.states else 8, warm_up + 2 * _PROBE_TICKS)
        results = Runner(self._lower(self.taps.graph, choices)).run(runs)
        sources = self.taps.shares(runs, results, self.probe.yardstick.allowed(program))
        return Candidate(choices, program, outcome, Trial(choices.levels, error, sources))

    def _search(self, chosen: Candidate) -> Outcome | None:
        """Where decisions feed back, it would find only their ties."""
        if self.examiner.decisions_feed_back or self.probe.gives_only_classes:
            return None
        ticks = self.model.interface.warm_up + 16 if self.graph.states else 1
        population = int(np.clip(self.steps // ticks // 3, 8, 192))
        seeds = [*chosen.outcome.worst_runs(population // 4, ticks), *self.model.calibration]
        worst = worst_inputs(self.examiner, chosen.program, seeds, population)
        return self.examiner.trial({SEARCH: worst}).outcome(chosen.program)


def _widths(choices: Choices) -> Hashable:
    return frozenset(choices.levels.items()), tuple(choices.byte_stages)


def _with_search(chosen: Candidate, searched: Outcome | None) -> Candidate:
    if searched:
        errors = [*chosen.outcome.errors, *searched.errors]
        worst = max((e for e in errors if e.kind == SEARCH), key=lambda e: e.signal.share_of_allowed if e.signal else 0)
        chosen.outcome.errors = [error for error in errors if error.kind != SEARCH or error is worst]
    return chosen


def _covering(graph: Graph, ranges: Ranges, runs: Sequence[Run], growth: float = np.inf) -> Ranges:
    """The inputs' own range stays what it is, and no other grows more than so many times."""
    if not runs:
        return ranges
    wider = ranges.covering(quickest.survey(graph, runs).rounded())
    with np.errstate(invalid="ignore"):
        reach = np.nan_to_num((growth - 1) / 2 * (ranges.high - ranges.low), nan=np.inf, posinf=np.inf, neginf=np.inf)
        reach[np.concatenate([tensor.ids for tensor in graph.inputs.values()])] = 0
        return replace(wider, low=np.fmax(wider.low, ranges.low - reach), high=np.fmin(wider.high, ranges.high + reach))


def _output_ranges(graph: Graph, ranges: Ranges) -> dict[str, Floats]:
    interface, widths = graph.interface, np.nan_to_num(ranges.high - ranges.low, neginf=0.0)
    names = [name for entry in interface.routine for name in interface.entries[entry].outputs]
    found = {name: widths[graph.output_ids(name)] for name in names}
    for name in names if sensors(interface) else ():
        # The height of a level flight hardly moves, and is still one axis of a position that does.
        units = np.array([signal.unit for signal in interface.arguments[name].signals for _ in range(signal.size)])
        for is_alike in (units == unit for unit in set(units) - {""}):
            found[name][is_alike] = np.maximum(found[name][is_alike], _LEAST_AXIS * found[name][is_alike].max())
    if interface.family and HALF_WIDTH in found:
        found[HALF_WIDTH] = found["out"]
    return found


def _allowed(interface: Interface, ranges: Mapping[str, Floats], tolerances: Tolerances) -> dict[str, Floats]:
    """Before there is a program. A class may not move at all, and a constant is held to a range of 1."""
    allowed = {name: DEFAULT_TOLERANCE * np.where(widths > 0, widths, 1.0) for name, widths in ranges.items()}
    for name, values in allowed.items():
        for signal, span in interface.arguments[name].spans():
            stated = tolerances.get(signal_title(name, signal))
            if is_class(interface, signal):
                values[span] = 0.5
            elif stated and not isinstance(stated, Agreement):
                values[span] = stated
    return allowed


def _affordable_steps(graph: Graph) -> int:
    """As many as can be tried again and again."""
    return min(max(int(_PROBE_WORK / graph.work), 32), _PROBE_STEPS)


def _probe(graph: Graph, runs: Sequence[Run], steps: int) -> list[Run]:
    """Runs of one length from all over the calibration."""
    ticks = min(graph.interface.warm_up + _PROBE_TICKS, max(map(run_length, runs)))
    runs = [run for run in runs if run_length(run) >= ticks]
    count = min(max(steps // ticks, 2), len(runs))
    return heads([runs[k * len(runs) // count] for k in range(count)], ticks)
