"""The second verdict: how far the integer program is from the float model, in each signal's own unit."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_codegen.graph.evaluate import Run, in_columns, parted, run_length
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import INPUT_LOST, MODES, OUT_OF_RANGE, SATURATED, WARMING_UP, Interface, Signal
from fixwing_codegen.graph.model import FloatModel
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.graph.rounding import RoundingNoise
from fixwing_codegen.graph.runtime import FLOAT_MODEL, has_roundings, reference_name, run_float
from fixwing_codegen.ir.program import Program
from fixwing_codegen.verify import quickest
from fixwing_codegen.verify.as_seen import IN_DOUBT, as_seen, flag_bits, type_ends, with_doubt
from fixwing_codegen.verify.classes import Agreement, Decisions
from fixwing_codegen.verify.runner import STATUS
from fixwing_codegen.verify.ties import after_ties, gate_tensors, gate_ties, runs_near_a_tie

Tolerances = Mapping[str, float | Agreement]  # by ``signal_title``

DEFAULT_TOLERANCE = 0.01  # of an element's range; for a class, the share of steps that may differ
MOST_FLAGGED = 0.05  # of the steps after the warm-up
_ENOUGH_STEPS = 20  # to show an output's range, and to forgive one class decided on a near tie
_CONSTANT = 1e-6  # a value that moves by less than this share of its size or its format
_RUNTIME_STEPS = 2048  # onnxruntime takes one step a call, so it is the yardstick for no more than these


@dataclass
class SignalError:
    name: str
    unit: str
    worst: float  # for a class, the share of steps that differ
    rms: float
    share_of_range: float  # the worst element's error over its own range
    tolerance: float | None  # as the user stated it, or as the roundings of a quantised model give it
    is_class: bool
    passed: bool
    share_of_allowed: float = 0.0  # it passes up to 1
    by_rms: bool = False  # and not by its worst step
    reference: str = FLOAT_MODEL  # what it was compared with
    rms_tolerance: float | None = None  # set if both tolerances come from the model's own roundings
    agreement: float | None = None  # as the user stated it for a class
    score_error: float | None = None  # the worst, of scores that are judged only by their class
    bound: float | None = None  # proven, for every input in the calibrated range
    bound_share_of_allowed: float | None = None


@dataclass
class StressError:
    """The output that fared worst on one kind of input that samples seldom hold."""

    kind: str
    steps: int
    judged_steps: int
    signal: SignalError | None  # None if the code flagged every step


@dataclass
class ErrorVerdict:
    steps: int
    saturated_steps: int  # beyond the headroom, and flagged by the code itself
    signals: list[SignalError]
    excused_steps: int = 0  # left out of the errors, since the status says not to trust them
    ties: int = 0  # readings at the very edge of a gate, which only one of the two models refused
    warm_steps: int = 0  # those after the warm-up
    flagged_steps: int = 0  # of those, with a flag that casts any doubt
    flags: dict[str, int] = field(default_factory=dict)  # how many of those raised each
    is_synthetic: bool = False  # the steps were the model's own stimuli, and no user's samples
    stress: list[StressError] = field(default_factory=list)

    @property
    def judged_steps(self) -> int:
        return self.warm_steps - self.excused_steps

    @property
    def flagged_share(self) -> float:
        return self.flagged_steps / max(self.warm_steps, 1)

    @property
    def failures(self) -> list[SignalError]:
        every = [*self.signals, *(stress.signal for stress in self.stress if stress.signal)]
        return [signal for signal in every if not signal.passed]

    @property
    def gates_differ(self) -> bool:
        """On more readings than rounding explains."""
        return self.ties > max(DEFAULT_TOLERANCE * self.warm_steps, 1)

    @property
    def passed(self) -> bool:
        return self.judged_steps > 0 and not self.failures and not self.gates_differ


@dataclass
class Deviation:
    """A program beside the float model, step by step, over runs joined end to end."""

    status: Ints
    warm: Bools
    saturated: Bools
    ties: Bools
    judged: Bools
    expected: dict[str, Floats]  # by output argument
    actual: dict[str, Floats]


def measure_error(model: FloatModel, program: Program, tolerances: Tolerances) -> ErrorVerdict:
    """On every step of the model's own test runs."""
    return Yardstick(model, model.test, tolerances, is_synthetic=model.is_synthetic).measure(program)


class Yardstick:
    """The float model's outputs on some runs, against which any number of programs can be judged."""

    def __init__(
        self,
        model: FloatModel,
        runs: Sequence[Run],
        tolerances: Tolerances,
        graph: Graph | None = None,
        *,
        by_runtime: bool = True,
        is_synthetic: bool = False,
        calibrated: Mapping[str, Floats] | None = None,
        at_least_calibrated: bool = False,
    ) -> None:
        """``graph`` is the model's, if it is at hand. Without ``by_runtime``, onnxruntime is never used.

        The default tolerance is a share of each output element's range on these runs. ``calibrated`` has its own
        range in calibration, by argument.
        """
        self.model, self.runs = model, runs
        self.tolerances = {title: most for title, most in tolerances.items() if not isinstance(most, Agreement)}
        self.agreements = {title: least.share for title, least in tolerances.items() if isinstance(least, Agreement)}
        self.calibrated, self.at_least_calibrated = calibrated or {}, at_least_calibrated
        self.inputs, self.is_synthetic = in_columns(runs), is_synthetic
        self.reference = reference_name(model.proto) if by_runtime else FLOAT_MODEL
        self._by_runtime = by_runtime and (run_length(self.inputs) <= _RUNTIME_STEPS or self.reference != FLOAT_MODEL)
        self.found: Deviation | None = None  # for the program that was judged last
        if graph is not None:
            self.graph = graph

    @cached_property
    def graph(self) -> Graph:
        return import_graph(self.model)

    @cached_property
    def _noise(self) -> RoundingNoise | None:
        is_quantised = has_roundings(self.model.proto) and self.graph.is_quantised
        return RoundingNoise(self.graph, self.runs) if is_quantised else None

    @cached_property
    def expected(self) -> dict[str, Floats]:
        return self._outputs(self._results)

    @cached_property
    def _results(self) -> dict[str, Floats]:
        return self._float_results(self.runs)

    def measure(self, program: Program) -> ErrorVerdict:
        # Compiled code leaves the interpreter free, so on long runs the two models take a core each.
        with quickest.runner(program, self.runs) as runner, ThreadPoolExecutor(1) as pool:
            results = pool.submit(runner.run, self.runs)
            if not self._needs_stand_ins(program):
                _ = self.expected
            return self.judge(program, results.result())

    def judge(self, program: Program, results: Sequence[Mapping[str, Floats]]) -> ErrorVerdict:
        """``results`` are the program's on these runs."""
        interface, found = program.interface, self.deviation(program, results)
        self.found, status = found, found.status[found.warm]
        counts = {flag: int(np.count_nonzero(status & interface.mask(flag))) for flag in interface.flags}
        return ErrorVerdict(
            len(found.status),
            int(found.saturated.sum()),
            self.signal_errors(program, found, found.judged),
            int((found.warm & ~found.judged).sum()),
            int(found.ties.sum()),
            len(status),
            int(np.count_nonzero(status & ~flag_bits(interface, *MODES))),
            {flag: count for flag, count in counts.items() if count},
            self.is_synthetic,
        )

    def deviation(self, program: Program, results: Sequence[Mapping[str, Floats]]) -> Deviation:
        """Within the headroom the code still follows the float model, so an out-of-range step is judged too."""
        interface, actual = program.interface, in_columns(results)
        calls = actual.pop(STATUS).astype(np.int64)
        status = np.bitwise_or.reduce(calls, axis=1)
        warm = status & interface.mask(WARMING_UP) == 0
        clipped = self._clipped(program) & (status & interface.mask(OUT_OF_RANGE) > 0)
        saturated = warm & (clipped | (status & interface.mask(SATURATED) > 0))
        judged = warm & ~saturated & (status & flag_bits(interface, INPUT_LOST) == 0)
        starts = np.cumsum([0, *map(run_length, self.runs[:-1])])
        if self._needs_stand_ins(program) or (interface.stands_in and saturated.any()):
            # The state remembers a sample that the code could not take, so both models get what the code took.
            floats = self._float_results(parted(as_seen(program, self.inputs, calls[:, 0], starts), self.runs))
        else:
            floats = self._results
        expected, ties = self._outputs(floats), judged & gate_ties(interface, status, floats)
        judged &= ~after_ties(program, ties, starts)
        if self.is_synthetic:
            # Made-up inputs can lie where the float model itself has no answer.
            judged &= np.all([np.isfinite(values).all(axis=1) for values in expected.values()], axis=0)
        if self.is_synthetic and interface.classifies:
            judged &= ~runs_near_a_tie(expected["out"], actual["out"], starts)
        return Deviation(status, warm, saturated, ties, judged, expected, actual)

    def signal_errors(self, program: Program, found: Deviation, steps: Bools) -> list[SignalError]:
        errors = []
        for name in found.expected if steps.any() else ():
            for signal, span in self.model.interface.arguments[name].spans():
                # Picking rows would undo the order of ``in_columns``.
                given, wanted = (
                    side[name][:, span].T.compress(steps, axis=1).T for side in (found.actual, found.expected)
                )
                error = distance(signal, given, wanted)
                spread = self._range(program, name, signal, span, wanted)
                summary = replace(self._summary(name, signal, error, spread), reference=self.reference)
                if summary.name in self.agreements:
                    summary = self._by_agreement(summary, signal, given, wanted)
                elif summary.tolerance is None and self._noise:
                    summary = _by_roundings(summary, self._noise, signal, span, error, spread)
                errors.append(summary)
        return errors

    def is_judged_by_class(self, argument: str, signal: Signal) -> bool:
        return is_class(self.model.interface, signal) or signal_title(argument, signal) in self.agreements

    def _by_agreement(self, plain: SignalError, signal: Signal, actual: Floats, wanted: Floats) -> SignalError:
        share, least, score_error = plain.worst, self.agreements[plain.name], None
        if not plain.is_class:
            decisions = Decisions(signal, wanted)
            # Made-up inputs lie near a tie more often than real ones. A fault would show far from one too.
            is_judged = decisions.margins >= (np.median(decisions.margins) if self.is_synthetic else 0.0)
            share, score_error = float(decisions.differ(actual)[is_judged].mean()), plain.worst
        used = share / (1 - least)
        judged = SignalError(plain.name, "", share, share, share, None, True, used <= 1 + 1e-9, used)
        return replace(judged, reference=plain.reference, agreement=least, score_error=score_error)

    def allowed(self, program: Program) -> dict[str, Floats]:
        """For each element of each output argument, about how much error would pass. A class gets 1."""
        allowed = {name: np.ones(expected.shape[1]) for name, expected in self.expected.items()}
        for name, expected in self.expected.items():
            for signal, span in self.model.interface.arguments[name].spans():
                if not is_class(self.model.interface, signal):
                    spread = self._range(program, name, signal, span, expected[:, span])
                    allowed[name][span] = self.tolerances.get(signal_title(name, signal)) or DEFAULT_TOLERANCE * spread
        return allowed

    def _range(self, program: Program, argument: str, signal: Signal, span: slice, expected: Floats) -> Floats:
        port = program.arguments[argument]
        floor = (port.scale * (port.valid_hi - port.valid_lo))[span] * (0.1 if len(expected) >= _ENOUGH_STEPS else 1.0)
        if argument not in self.calibrated:
            return _range(signal, expected, floor)
        own = self.calibrated[argument][span]
        # An element may share its format with far larger ones, whose range says nothing of its own.
        seen = _range(signal, expected, np.where(own > _CONSTANT * floor, np.minimum(floor, own), floor))
        return np.maximum(seen, own) if self.at_least_calibrated else seen

    def _float_results(self, runs: Sequence[Run]) -> dict[str, Floats]:
        if IN_DOUBT in runs[0]:
            results = quickest.simulate(with_doubt(self.graph), runs)
        else:
            results = run_float(self.model, runs) if self._by_runtime else quickest.simulate(self.graph, runs)
        wanted = {*self.model.interface.arguments, *gate_tensors(self.model.interface)} & results[0].keys()
        return in_columns([{name: result[name] for name in wanted} for result in results])

    def _outputs(self, results: Mapping[str, Floats]) -> dict[str, Floats]:
        return {output.name: results[output.name] for output in self.model.interface.outputs if output.name in results}

    def _clipped(self, program: Program) -> Bools:
        ends = {name: type_ends(program.arguments[name]) for name in self.inputs}
        return np.any([((x < ends[n][0]) | (x > ends[n][1])).any(axis=1) for n, x in self.inputs.items()], axis=0)

    def _needs_stand_ins(self, program: Program) -> bool:
        if not program.states:
            return False
        arguments = program.interface.arguments
        needed = [x[:, span] for n, x in self.inputs.items() for s, span in arguments[n].spans() if not s.optional]
        return not all(np.isfinite(x).all() for x in needed) or bool(self._clipped(program).any())

    def _summary(self, argument: str, signal: Signal, error: Floats, spread: Floats) -> SignalError:
        title = signal_title(argument, signal)
        tolerance = self.tolerances.get(title)
        if is_class(self.model.interface, signal):
            share = float((error > 0.5).mean())
            used = share / max(DEFAULT_TOLERANCE, 1 / error.size if error.size >= _ENOUGH_STEPS else 0)
            return SignalError(title, "", share, share, share, None, True, used <= 1 + 1e-9, used)
        worst, rms = error.max(axis=0), np.sqrt(np.einsum("ij,ij->j", error, error) / len(error))
        # A classifier's confidence sums hundreds of rounded steps, and jumps where the class does.
        by_rms = self.model.interface.classifies and tolerance is None
        used = float(((rms if by_rms else worst) / (tolerance or DEFAULT_TOLERANCE * spread)).max())
        figures = float(worst.max()), float(rms.max()), float((worst / spread).max())
        return SignalError(title, signal.unit, *figures, tolerance, False, used <= 1, used, by_rms)


def _by_roundings(
    plain: SignalError, noise: RoundingNoise, signal: Signal, span: slice, error: Floats, spread: Floats
) -> SignalError:
    """The verdict on a quantised model with no stated tolerance. An output off any grid keeps the usual one too."""
    if plain.is_class:
        most = noise.share_of_changes(span)
        used = min(plain.share_of_allowed, plain.worst / most if most else np.inf)
        return replace(plain, tolerance=most or None, passed=used <= 1 + 1e-9, share_of_allowed=used)
    allowed = noise.allowance(span, signal.format.grid)
    usual = 0.0 if signal.format.grid else DEFAULT_TOLERANCE * float(spread.max())
    worst, rms, found = allowed.worst + usual, allowed.rms + usual, float(np.sqrt(np.square(error).mean()))
    used = max(plain.worst / worst, found / rms)
    return replace(plain, rms=found, tolerance=worst, rms_tolerance=rms, passed=used <= 1 + 1e-6, share_of_allowed=used)


def is_class(interface: Interface, signal: Signal) -> bool:
    return bool(signal.labels) or (interface.family is None and signal.format.step == 1 and not signal.format.grid)


def distance(signal: Signal, a: Floats, b: Floats) -> Floats:
    """For an angle, by the shorter way round. A value that is not a number is far from everything."""
    with np.errstate(invalid="ignore"):
        apart = np.subtract(a, b, dtype=float)
        if signal.wraps:
            turn = signal.wraps[1] - signal.wraps[0]
            apart -= turn * np.round(apart / turn)
    return np.fmin(np.abs(apart, out=apart), 1e38, out=apart)


def signal_title(argument: str, signal: Signal) -> str:
    """How verdicts and tolerances name an output."""
    return signal.name if argument == "out" else f"{argument}.{signal.name}"


def _range(signal: Signal, expected: Floats, floor: Floats) -> Floats:
    """Each element's range on the judged steps. Where it hardly moves there, calibration gives a floor."""
    if (signal.format.low, signal.format.high) == (0, 1):
        return np.ones(signal.size)
    if grid := signal.format.grid:
        return np.full(signal.size, max(grid.high - grid.low, grid.step))
    if not np.isfinite(expected).all():
        expected = np.nan_to_num(expected, posinf=0.0, neginf=0.0)
    least, most = expected.min(axis=0), expected.max(axis=0)
    spread = most - least
    if signal.format.low is None:
        spread = np.maximum(spread, floor)
    size = np.maximum(-least, most)
    # A constant has no range, so it is held to its own size.
    return np.where(spread > _CONSTANT * size, spread, np.where(size > 0, size, size.max() or 1.0))
