"""Measures for how long a model remembers a fault, by running the float graph with it and without."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.compile.closed_loop import sensors
from fixwing_codegen.graph.evaluate import WATCHED, Run, heads, run_length, simulate
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Entry
from fixwing_codegen.ir.holds import MOST_DOUBT, MOST_PARTS, Fading
from fixwing_codegen.quantize.calibrate import Calibration
from fixwing_codegen.quantize.guards import CLAMPED, LOST, OVERFLOWED, UNCORRECTED, Cause, possible_causes
from fixwing_codegen.verify import quickest
from fixwing_codegen.verify.accuracy import distance

_SHARE = 0.5  # of the tolerance, that a fault may still use when its flag clears; rounding has the rest
_BEYOND = 3.0  # a clamped value is taken to have been up to so many times the end of its format
_BURSTS = (1, 4, 16, 64)  # bad samples in a row
_RUNS, _LEAD = 4, 16  # and the ticks between the warm-up and the fault
_CLASSIFIER_RUNS = 32  # its evidence forgets slowest where classes are close, which few runs are
_HORIZONS = (96, 512, 2048)  # ticks followed after it, until it has faded
_MOST_WORK = 2e8  # multiply-adds in one of those runs
_TRACE = 1e-3  # of its peak: an error that stays above this is being kept
_SLOWEST = 1e6  # a time constant beyond this is taken for no fading at all
_DRIFT = 0.25  # of the tolerance: how far a learner's measurement may move from its model in each step unseen
_FINAL = Fading(is_final=True)

# From a run, its number and the ticks of a fault: the run without the fault, and with it.
_Spoil = Callable[[Run, int, slice], tuple[Run, Run]]


@dataclass
class _Recovery:
    """After some bursts of a fault."""

    steps: dict[int, float]  # by the burst's length: until the output is right again
    time_constant: float = 0.0
    is_final: bool = False


class Memory:
    def __init__(
        self, graph: Graph, stimuli: Sequence[Run], usual: Calibration, allowed: Mapping[str, Floats], headroom: float
    ) -> None:
        """``allowed`` is the tolerance of each element of each output argument."""
        self.graph, self.usual, self.allowed, self.headroom = graph, usual, allowed, headroom
        self.interface, self.lead = graph.interface, graph.interface.warm_up + _LEAD
        self.stimuli = list(stimuli[:: max(len(stimuli) // _RUNS, 1)][:_RUNS])
        self.to_clamp = list(islice(cycle(stimuli), _CLASSIFIER_RUNS)) if self.interface.classifies else self.stimuli
        self.unlearning, self.learning_delay = _without_learning(graph), _learning_delay(graph)
        self._overflows: dict[frozenset[str], Fading] = {}

    @property
    def settling(self) -> int | None:
        """Steps until a change of the inputs has run its course; None if it never does."""
        found = self._after_clamped
        return None if found.is_final else int(max(*found.steps.values(), 6 * found.time_constant)) + 1

    def fadings(self, clampable: frozenset[str]) -> dict[Cause, Fading]:
        if clampable not in self._overflows:
            self._overflows[clampable] = self._after_overflow(clampable)
        return self._fadings | {OVERFLOWED: self._overflows[clampable]}

    @cached_property
    def _fadings(self) -> dict[Cause, Fading]:
        causes, warm_up = possible_causes(self.interface), self.interface.warm_up
        if not self.graph.states:
            return {}
        found = {CLAMPED: _fitted(self._after_clamped, warm_up, self.learning_delay)}
        if LOST in causes:
            found[LOST] = _fitted(self._after_inputs(1.0, self.stimuli), warm_up, self.learning_delay)
        if UNCORRECTED in causes:
            found[UNCORRECTED] = _fitted(self._after_gaps(), max(warm_up, 1))
        return found

    @cached_property
    def _after_clamped(self) -> _Recovery:
        return self._after_inputs(_BEYOND * self.headroom, self.to_clamp)

    def _after_inputs(self, reach: float, stimuli: Sequence[Run]) -> _Recovery:
        """With the inputs at ``reach`` times the ends of their range: each on its far side, then at random sides."""
        argument, ids = self.interface.arguments["in"], self.graph.inputs["in"].ids
        centre, half = (self.usual.high + self.usual.low)[ids] / 2, (self.usual.high - self.usual.low)[ids] / 2
        is_needed = np.array([not signal.optional for signal in argument.signals for _ in range(signal.size)])
        for signal, span in argument.spans():
            half[span] = 0.24 * np.ptp(signal.wraps) / reach if signal.wraps else half[span]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(stimuli), len(ids)))

        def spoil(run: Run, number: int, fault: slice) -> tuple[Run, Run]:
            sides = signs[number] if number % 2 else np.where(run["in"][fault.start] > centre, -1.0, 1.0)
            spoilt = run["in"].copy()
            spoilt[fault] = np.where(is_needed, centre + reach * half * sides, spoilt[fault])
            return run, run | {"in": spoilt}

        return self._after_bursts(self.unlearning, spoil, stimuli)

    def _after_gaps(self, rate: float = _DRIFT) -> _Recovery:
        found = sensors(self.interface)

        def spoil(run: Run, number: int, fault: slice) -> tuple[Run, Run]:
            measured = {name: values.copy() for name, values in run.items()}
            drift = np.clip(np.arange(run_length(run)) - fault.start + 1, 0, fault.stop - fault.start) * (-1) ** number
            for argument, place, output in found:
                if self.interface.arguments[argument].like:
                    measured[argument][:, place] += rate * self.allowed["out"][output] * drift
            absent = {name: values.copy() for name, values in measured.items()}
            for argument, place, _ in found:
                absent[argument][fault, place] = np.nan
            return measured, absent

        recovery = self._after_bursts(self.graph, spoil, self.stimuli)
        # A shift so large that it is never believed needs no hold, since each refusal raises the flag anew.
        is_endless = recovery.is_final or recovery.time_constant > _HORIZONS[-1]
        return self._after_gaps(rate / 16) if is_endless and rate == _DRIFT else recovery

    def _after_bursts(self, graph: Graph, spoil: _Spoil, stimuli: Sequence[Run]) -> _Recovery:
        """Every burst ends on the same tick, so that all run side by side."""
        end = self.lead + _BURSTS[-1]
        for horizon in self._horizons(graph, end):
            runs = [_lengthened(run, end + horizon) for run in stimuli]
            pairs = [spoil(run, n, slice(end - burst, end)) for burst in _BURSTS for n, run in enumerate(runs)]
            results = quickest.simulate(graph, [run for pair in pairs for run in pair])
            errors = self._errors(results[::2], results[1::2])[:, end:].reshape(len(_BURSTS), len(runs), -1)
            envelopes = [_lasting(each.max(axis=0)) for each in errors]
            if _has_faded(envelopes[-1]):
                break
        return self._recovery(dict(zip(_BURSTS, envelopes, strict=True)))

    def _after_overflow(self, names: frozenset[str]) -> Fading:
        """Each of these states in turn is put well past its range."""
        graph, states = self.unlearning, self.interface.states
        moved = [name for name in states if name in names and not states[name].learned and not states[name].adaptive]
        if not moved:
            return Fading()
        ids, usual = graph.state_ids, self.usual
        centre, half = (usual.high + usual.low)[ids] / 2, (usual.high - usual.low)[ids] / 2
        settled = [r[WATCHED][-1] for r in simulate(graph, heads(self.stimuli[:2], self.lead + 1), watched=ids)]
        starts = []
        for name in moved:
            reach = 1.0 if states[name].format.low is not None else _BEYOND * self.headroom
            is_moved = np.isin(ids, graph.states[name].ids)
            starts += [
                np.where(is_moved, centre + side * reach * half, x) for side, x in zip((1, -1), settled, strict=False)
            ]
        for horizon in self._horizons(graph, self.lead):
            runs = [_lengthened(run, self.lead + horizon) for run in self.stimuli[: len(settled)]]
            runs = [{name: values[self.lead :] for name, values in run.items()} for run in runs]
            results = quickest.simulate(graph, runs * (1 + len(moved)), np.array([*settled, *starts]))
            envelope = _lasting(self._errors(results[: len(runs)] * len(moved), results[len(runs) :]).max(axis=0))
            if _has_faded(envelope):
                break
        found = self._recovery({1: envelope})
        steps = min(int(np.ceil(found.steps[1])) + 1 + self.learning_delay, MOST_DOUBT)
        return _FINAL if found.is_final else Fading(steps, steps)

    def _horizons(self, graph: Graph, start: int) -> Sequence[int]:
        """Measurements that follow the model cannot be played again, so they last only as long as the stimuli."""
        read = {name for entry in graph.interface.routine for name in graph.interface.entries[entry].inputs}
        is_measured = any(argument in read for argument, _, _ in sensors(self.interface))
        affordable = [ticks for ticks in _HORIZONS if ticks * graph.work <= _MOST_WORK] or _HORIZONS[:1]
        return [run_length(self.stimuli[0]) - start] if is_measured else affordable

    def _errors(self, clean: Sequence[Run], spoilt: Sequence[Run]) -> Floats:
        """[runs, ticks], of the worst output, where 1 is what a fault may leave."""
        worst = np.zeros((len(clean), run_length(clean[0])))
        for name in self.allowed.keys() & clean[0].keys():
            a, b = (np.stack([result[name] for result in side]) for side in (clean, spoilt))
            for signal, span in self.interface.arguments[name].spans():
                error = distance(signal, a[..., span], b[..., span]) / (_SHARE * self.allowed[name][span])
                worst = np.maximum(worst, np.where(np.isfinite(a[..., span]), error, 0.0).max(axis=2))
        return worst

    def _recovery(self, envelopes: dict[int, Floats]) -> _Recovery:
        """What has not faded by the end goes on at the rate that it has there."""
        longest = max(envelopes)
        worst, quarter = envelopes[longest], len(envelopes[longest]) // 4
        steps = {burst: float((envelope > 1).sum()) for burst, envelope in envelopes.items()}
        early, late = worst[2 * quarter], worst[3 * quarter]
        # A trained model's decisions can part ways for a while, which is not the fault lasting.
        is_noise = self.interface.family is not None and late <= 1 / _SHARE
        if _has_faded(worst) or is_noise:
            floor = max(1.0, 1.25 * late)
            steps = {burst: float((envelope > floor).sum()) for burst, envelope in envelopes.items()}
            return _Recovery(steps, steps[longest] / max(np.log(max(worst[0] / floor, 1.0)), 1.0))
        if early <= late * np.exp(quarter / _SLOWEST):
            return _Recovery(steps, is_final=True)
        time_constant = quarter / np.log(early / late)
        sizes = {burst: envelope[3 * quarter] for burst, envelope in envelopes.items()}
        if longest > 1 and time_constant > longest:
            sizes[int(time_constant)] = late * time_constant / longest * (1 - np.exp(-1))
        for burst, size in sizes.items():
            later = 3 * quarter + time_constant * np.log(max(size, 1e-300))
            steps[burst] = max(later, 0.0) if size > 1 or burst not in steps else steps[burst]
        return _Recovery(steps, time_constant)


def _without_learning(graph: Graph) -> Graph:
    """As the code runs while its inputs are in doubt."""
    interface, plain = graph.interface, copy.copy(graph)
    entries = {name: replace(e, routine=e.routine and not e.updates) for name, e in interface.entries.items()}
    step = interface.entries["step"]
    entries["step"] = replace(step, updates={n: t for n, t in step.updates.items() if not interface.states[n].adaptive})
    plain.interface = replace(interface, entries=entries)
    return plain


def _learning_delay(graph: Graph) -> int:
    """The steps for which a value waits, in a delay line that no output reads, before an adaptive state learns from it.

    Learning must not start again until what a fault spoilt has left that line.
    """
    states, step = graph.interface.states, graph.interface.entries["step"]

    def read_by(entry: Entry) -> set[int]:
        return {int(own) for node in graph.nodes_of(entry) for ids in node.operands for own in ids.ravel()}

    adaptive = {name: tensor for name, tensor in step.updates.items() if states[name].adaptive}
    if not adaptive:
        return 0
    sources = {
        int(kept): int(source)
        for name in step.updates.keys() - adaptive
        for kept, source in zip(graph.states[name].ids.flat, graph.results[step.updates[name]].ids.flat, strict=True)
    }
    waiting = (read_by(replace(step, updates=adaptive)) - read_by(replace(step, updates={}))) & sources.keys()
    for delay in range(len(sources)):
        if not waiting:
            return delay
        waiting = {sources[kept] for kept in waiting} & sources.keys()
    return len(sources)


def _lengthened(run: Run, ticks: int) -> Run:
    """Played forwards and backwards in turn."""
    return {name: np.pad(x, ((0, max(ticks - len(x), 0)), (0, 0)), "symmetric")[:ticks] for name, x in run.items()}


def _lasting(errors: Floats) -> Floats:
    """At each tick, the worst that is still to come."""
    return np.maximum.accumulate(errors[::-1])[::-1]


def _has_faded(envelope: Floats) -> bool:
    return bool(envelope[3 * len(envelope) // 4] <= min(1.0, _TRACE * envelope[0]))


def _fitted(found: _Recovery, least: int, delay: int = 0) -> Fading:
    """The doubt that lasts as long as each burst matters, or ``least`` steps, then ``delay``. The bad step counts."""
    if found.is_final:
        return _FINAL
    steps = {burst: max(int(np.ceil(count)), least) + delay + 1 for burst, count in found.steps.items()}
    longest, is_level = max(steps.values()), 4 * found.time_constant <= _BURSTS[-1]
    if is_level and longest <= 1.5 * steps[1]:
        return Fading(longest, longest)
    # The quickest fading that is no quicker than the model's, and whose counts fit.
    for parts, shift in ((parts, shift) for shift in range(3, 31) for parts in range(MOST_PARTS, MOST_PARTS // 2, -1)):
        share = parts / 2**shift
        if share * found.time_constant > 1:
            continue
        with np.errstate(over="ignore"):
            needed = {burst: _doubt_that_lasts(count - 1, share) for burst, count in steps.items()}
        built = {burst: -np.expm1(burst * np.log1p(-share)) / share for burst in steps}
        size = max((needed[burst] + built[burst] - 1) / built[burst] for burst in steps)
        most = max(needed.values()) if is_level else max(size / share, *needed.values())
        if most < MOST_DOUBT:
            return Fading(int(np.ceil(min(size, most) - 1e-6)), int(np.ceil(most - 1e-6)), parts, shift)
    return _FINAL


def _doubt_that_lasts(steps: int, share: float) -> float:
    """A step takes off ``1 + floor(share * doubt)``, so the steps grow as the harmonic numbers of ``share * doubt``."""
    spans = -steps * np.log1p(-share)
    return float(min(np.expm1(spans), np.exp(spans - np.euler_gamma) + 0.5) / share + 1)
