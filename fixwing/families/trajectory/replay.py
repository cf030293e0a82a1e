"""Calls an ``elman-narx`` model's integer code as firmware would: live, coasting and forecasting."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from fixwing.families.base import Prediction, as_passed, delayed
from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.evaluate import Run
from fixwing_codegen.graph.interface import WARMING_UP, Interface
from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer import circle
from fixwing_trainer.data import Recording
from fixwing_trainer.trajectory.details import TrajectoryDetails
from fixwing_trainer.trajectory.heads import plan_of

_ROWS_AT_ONCE = 8192
_STEPS_AT_ONCE = 1 << 17
_LEAST_KNOTS = 4


def samples(interface: Interface, recording: Recording) -> Run:
    """The plan is the log's own future. Only ``forecast_plan`` reads it, and no prediction comes from that."""
    return {"in": _step_inputs(interface, recording), **_plan(interface, recording)}


def _controls(interface: Interface, recording: Recording) -> Floats:
    controls, heading = recording.inputs.copy(), TrajectoryDetails.of(interface).layout.heading
    if heading:
        controls[:, heading.column] %= abs(heading.turn)
    return controls


def _step_inputs(interface: Interface, recording: Recording) -> Floats:
    is_lost = np.isnan(as_passed(interface, recording))
    return np.hstack([np.where(is_lost, np.nan, _controls(interface, recording)), recording.outputs])


def _plan(interface: Interface, recording: Recording) -> Run:
    if "plan" not in interface.arguments:
        return {}
    details, controls = TrajectoryDetails.of(interface), _controls(interface, recording)
    planned = controls[:, details.layout.planned_inputs(controls.shape[1] + 2 * len(details.layout.input_angles))]
    plan = plan_of(planned, np.arange(len(planned)), np.array(details.horizons))
    return {"plan": plan.transpose(0, 2, 1).reshape(len(planned), -1)}


class Replay:
    """One recording, from init. Every result has NaN where the code says that it is still warming up."""

    def __init__(self, runner: Runner, recording: Recording, measured_rows: int | None = None) -> None:
        self.runner = runner
        self.ports = runner.program.arguments
        self.rows = len(recording)
        self.controls = recording.inputs.shape[1]
        self.outputs = recording.outputs.shape[1]
        self.details = TrajectoryDetails.of(runner.interface)
        self.recording, self.given = recording, _step_inputs(runner.interface, recording)
        if measured_rows is not None:
            self.given[measured_rows:, self.controls :] = np.nan
        for signal, values in zip(runner.interface.arguments["in"].signals, self.given.T, strict=True):
            low, high = np.array([signal.format.low, signal.format.high], float).reshape(2, -1)
            if signal.format.bits == 32 and ((values < low) | (values > high)).any():
                raise FixwingError(
                    f"In run {recording.name}, {signal.name} leaves the range that the model's positions hold, "
                    f"{low[0]:,.6g} to {high[0]:,.6g}. Move the origin, or build with a larger [options] reach."
                )

    @cached_property
    def run(self) -> Run:
        """With the plan, which takes longer to make than all the steps do."""
        return {"in": self.given, **_plan(self.runner.interface, self.recording)}

    def steps(self) -> tuple[Floats, Ints]:
        """What ``step`` predicts for each row, and its status."""
        traces = (trace for _, trace in self._traces(("step",)))
        parts = [(_decoded(self.runner, trace, "out")[0], trace.status[0, :, 0]) for trace in traces]
        predicted, status = zip(*parts, strict=True)
        return np.concatenate(predicted), np.concatenate(status)

    def forecasts(self, *, planned: bool = False) -> Floats:
        """[rows, horizons, outputs], in the row that they are made at."""
        return np.concatenate([fork.forecasts(planned=planned) for fork in self.forks(np.arange(self.rows))])

    def forks(self, rows: Ints) -> Iterator["Fork"]:
        """The state after each of these rows' steps, a stretch at a time."""
        for first, trace in self._traces(("step",), states=True):
            assert trace.states is not None
            own = rows[(first <= rows) & (rows < first + _ROWS_AT_ONCE)]
            if len(own):
                yield Fork(self, own, trace.states[0, own - first])

    def ahead(self, horizon: int) -> Prediction:
        """Each row as it was foreseen ``horizon`` rows before, with the status of the step and the forecast then."""
        predicted = np.full((self.rows, self.outputs), np.nan)
        known = self.details.horizons
        raised = [np.bitwise_or.reduce(trace.status[0], axis=1) for _, trace in self._traces(("step", "forecast"))]
        status = delayed(np.concatenate(raised), horizon, self.runner.interface)
        if horizon >= self.rows:
            return Prediction(predicted, status)
        smooth = self.details.layout.is_path and len(known) >= _LEAST_KNOTS
        if horizon in known:
            made = self._between(np.equal(known, horizon), self.forecasts())
        elif smooth and known[0] < horizon < known[-1]:
            made = self._between(CubicSpline(known, np.eye(len(known)))(horizon), self.forecasts())
        else:
            made = np.concatenate([fork.coasts([horizon])[:, 0] for fork in self.forks(np.arange(self.rows))])
        predicted[horizon:] = made[:-horizon]
        return Prediction(predicted, status)

    def _between(self, shares: Floats, forecasts: Floats) -> Floats:
        """A weighted sum of the horizons, which for an angle must not go the long way round."""
        made = shares @ forecasts
        for output, signal in enumerate(self.runner.interface.arguments["out"].signals):
            if signal.wraps:
                unwrapped = np.unwrap(forecasts[..., output], period=circle.turn_of(signal.wraps))
                made[:, output] = circle.wrapped(unwrapped @ shares, signal.wraps)
        return made

    def _traces(self, calls: tuple[str, ...], *, states: bool = False) -> Iterator[tuple[int, Trace]]:
        """A stretch at a time, so that the record of the states stays small."""
        state = None
        for first in range(0, self.rows, _ROWS_AT_ONCE):
            stretch = self.given[None, first : first + _ROWS_AT_ONCE]
            episode = Episode(calls, {"in": self.ports["in"].encode(stretch)}, state)
            trace = self.runner.machine.run(episode, states=states or first + _ROWS_AT_ONCE < self.rows)
            state = None if trace.states is None else trace.states[:, -1]
            yield first, trace


@dataclass
class Fork:
    """Copies of the state at some rows of a replay. Results are [rows, horizons, outputs]."""

    replay: Replay
    rows: Ints
    states: Ints

    def forecasts(self, *, planned: bool = False) -> Floats:
        entry, argument = ("forecast_plan", "planned_path") if planned else ("forecast", "path")
        paths = _decoded(self.replay.runner, self._call(entry), argument)
        return paths.reshape(len(self.rows), self.replay.outputs, -1).transpose(0, 2, 1)

    def coasts(self, horizons: list[int], *, planned: bool = False) -> Floats:
        """By stepping with no measurements, and the controls held or as logged."""
        replay, ticks = self.replay, max(horizons)
        port, first = replay.ports["in"], self.rows[0]
        codes = port.encode(replay.given[first : self.rows[-1] + ticks + 1])
        codes[:, replay.controls :] = port.missing
        coming = np.arange(1, ticks + 1) if planned else np.zeros(ticks, int)  # the rows whose controls each step gets
        size, parts = max(_STEPS_AT_ONCE // ticks, 1), []
        for start in range(0, len(self.rows), size):
            some = slice(start, start + size)
            rows = np.minimum(self.rows[some, None] - first + coming, len(codes) - 1)
            stepped = replay.runner.machine.run(Episode(("step",), {"in": codes[rows]}, self.states[some]))
            parts.append(replay.ports["out"].decode(stepped.outputs["out"][:, np.array(horizons) - 1]))
        return np.where(_unready(replay.runner, self._call("forecast")), np.nan, np.concatenate(parts))

    def _call(self, entry: str) -> Trace:
        replay = self.replay
        run = replay.run if entry == "forecast_plan" else {"in": replay.given}
        codes = {name: replay.ports[name].encode(values[self.rows, None]) for name, values in run.items()}
        return replay.runner.machine.run(Episode((entry,), codes, self.states))


def _unready(runner: Runner, trace: Trace) -> np.ndarray:
    return (trace.status[..., -1:] & runner.interface.mask(WARMING_UP)) > 0


def _decoded(runner: Runner, trace: Trace, argument: str) -> Floats:
    values = runner.program.arguments[argument].decode(trace.outputs[argument])
    return np.where(_unready(runner, trace), np.nan, values)
