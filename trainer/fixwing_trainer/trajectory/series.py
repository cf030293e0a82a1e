"""What the signals are, and the recordings laid end to end in the form that the nets read."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_trainer import circle
from fixwing_trainer.data import Dataset


@dataclass(frozen=True)
class Heading:
    column: int  # among the inputs
    turn: float  # one turn from the plane's first axis towards its second, in the column's unit; it may be negative


@dataclass(frozen=True)
class Angle:
    """A signal that wraps."""

    column: int
    turn: float
    centre: float = 0.0  # where it mostly is
    follows: int | None = None  # of an output: an input angle, such as its setpoint, from which its level counts


@dataclass(frozen=True)
class MotionLayout:
    """The net models each output's *rate*: its increment if it integrates, and else the output itself."""

    integrating: tuple[bool, ...]
    frame: Literal["heading", "track", "fixed"] = "fixed"
    plane: int = 0  # this output and the next are horizontal, and turn with the frame
    heading: Heading | None = None  # only its changes are features, whatever the frame
    # The net reads each of these inputs as three controls: its move in its own place, and last its cosine and sine.
    input_angles: tuple[Angle, ...] = ()
    input_arcs: tuple[Angle, ...] = ()  # these stay near their centres, and are read as plain numbers around them
    output_angles: tuple[Angle, ...] = ()

    @property
    def turns(self) -> bool:
        return self.frame != "fixed"

    @property
    def axes(self) -> Bools:
        """The outputs that integrate and are no angles."""
        angles = [angle.column for angle in self.output_angles]
        return np.array([kind and column not in angles for column, kind in enumerate(self.integrating)], bool)

    @property
    def is_path(self) -> bool:
        return bool(self.axes.sum() >= 2)

    def warm_up(self, delays: int) -> int:
        return max(delays, 1) + (1 if any(self.integrating) else 0)

    def steady_inputs(self, count: int) -> Ints:
        """Of so many controls, those whose value matters, and not only its changes."""
        return np.array([column for column in range(count) if not self.heading or column != self.heading.column], int)

    def planned_inputs(self, count: int) -> Ints:
        """Of so many controls, those that a plan gives: none that comes from an angle."""
        steady = self.steady_inputs(count - 2 * len(self.input_angles))
        return steady[~np.isin(steady, [angle.column for angle in self.input_angles + self.input_arcs])]

    def controls(self, inputs: Floats) -> Floats:
        """One recording's inputs as the net reads them."""
        controls = np.hstack(
            [inputs, *(circle.unit_vector(inputs[:, angle.column], angle.turn) for angle in self.input_angles)]
        )
        for angle in self.input_angles:
            values = inputs[:, angle.column]
            controls[:, angle.column] = circle.shorter_way(np.diff(values, prepend=values[0]), angle.turn)
        for arc in self.input_arcs:
            controls[:, arc.column] = circle.shorter_way(inputs[:, arc.column] - arc.centre, arc.turn)
        return controls

    def unwrapped(self, outputs: Floats) -> Floats:
        """One recording's outputs, with each angle starting near its centre and never wrapping."""
        outputs = outputs.astype(float)
        for angle in self.output_angles:
            near = circle.shorter_way(outputs[:, angle.column] - angle.centre, angle.turn)
            outputs[:, angle.column] = angle.centre + circle.unwrapped(near, angle.turn)
        return outputs

    def followed(self, inputs: Floats, unwrapped: Floats) -> Floats:
        """For one recording's ``unwrapped`` outputs, the input angle that each follows, in the same turn; or zero."""
        followed = np.zeros_like(unwrapped)
        for angle in self.output_angles:
            if angle.follows is not None:
                values = circle.unwrapped(inputs[:, angle.follows], angle.turn)
                apart = unwrapped[:, angle.column] - values
                first_apart = apart[np.isfinite(apart)][:1].sum()
                followed[:, angle.column] = values + angle.turn * np.round(first_apart / angle.turn)
        return followed

    def rates(self, inputs: Floats, outputs: Floats) -> Floats:
        """Of one recording, from its second row on."""
        outputs = self.unwrapped(outputs)
        return np.where(self.integrating, np.diff(outputs, axis=0), (outputs - self.followed(inputs, outputs))[1:])

    def direction(self, controls: Floats, rate: Floats) -> Floats:
        """The frame's angle from the plane's first axis."""
        if self.frame == "heading" and self.heading:
            return controls[..., self.heading.column] * (2 * np.pi / self.heading.turn)
        if self.frame == "track":
            return np.arctan2(rate[..., self.plane + 1], rate[..., self.plane])
        return np.zeros(rate.shape[:-1])

    def turned(self, vectors: Floats, angle: Floats, axis: int = -1) -> Floats:
        """``vectors`` as seen from the frame. ``angle`` has their leading axes; its negative turns them back."""
        if not self.turns:
            return vectors
        first, second = self.horizontal(vectors, axis)
        angle = angle.reshape(angle.shape + (1,) * (first.ndim - angle.ndim))
        cos = np.cos(angle)
        sin = np.sin(angle)
        result = vectors.copy()
        ahead, across = self.horizontal(result, axis)
        ahead[...] = cos * first + sin * second
        across[...] = cos * second - sin * first
        return result

    def horizontal(self, vectors: Floats, axis: int = -1) -> tuple[Floats, Floats]:
        """Views of the two horizontal components, which lie along the last axis or the one before it."""
        if axis == -1:
            return vectors[..., self.plane], vectors[..., self.plane + 1]
        return vectors[..., self.plane, :], vectors[..., self.plane + 1, :]


class MotionSeries:
    """Arrays of [rows, signals]. Absent measurements are interpolated to fill delay lines, but are never targets."""

    def __init__(self, data: Dataset, layout: MotionLayout) -> None:
        self.layout = layout
        recordings = data.recordings
        lengths = np.array([len(recording) for recording in recordings])
        self.length: Ints = np.repeat(lengths, lengths)  # of each row's recording
        self.age: Ints = np.concatenate([np.arange(length) for length in lengths])  # its rows before this one
        self.controls = np.concatenate([layout.controls(recording.inputs) for recording in recordings])
        self.measured: Bools = np.concatenate([recording.measured for recording in recordings])
        self._logged = np.isfinite(data.output_rows()).all(axis=1)
        outputs = [layout.unwrapped(recording.outputs) for recording in recordings]
        followed = [layout.followed(recording.inputs, own) for recording, own in zip(recordings, outputs, strict=True)]
        levels = np.concatenate([_interpolated(own - base) for own, base in zip(outputs, followed, strict=True)])
        self.followed = np.concatenate(followed)
        self.outputs = levels + self.followed
        self.moves = self._differences(self.controls, 1)
        if heading := layout.heading:
            moves = self.moves[:, heading.column]
            moves -= heading.turn * np.round(moves / heading.turn)
        self.rate = np.where(layout.integrating, self._differences(levels, 1), levels)
        self.change = self._differences(self.rate, 1 + np.array(layout.integrating))
        self.angle = layout.direction(self.controls, self.rate)

    def origins(self, delays: int, ahead: int = 1) -> Ints:
        """Rows to predict from: measured, with a full delay line behind them and ``ahead`` rows in front."""
        history = self.layout.warm_up(delays)
        complete = self.measured.all(axis=1)
        rows = np.flatnonzero(complete & (self.age >= history - 1) & (self.length - self.age > ahead))
        absent = np.r_[0, np.cumsum(~self._logged)]
        unbroken = rows[absent[rows + 1] == absent[rows + 1 - history]]
        return unbroken if 4 * len(unbroken) >= len(rows) else rows

    def motion(self, rows: Ints, delays: int) -> Floats:
        """[*rows, delays, outputs]: the rate, then its changes from the newest to the oldest."""
        return np.concatenate([self.rate[rows][..., None, :], _lags(self.change, rows, delays - 1)], axis=-2)

    def commands(self, rows: Ints, delays: int) -> Floats:
        """[*rows, features]: the controls, then their moves from the newest to the oldest."""
        steady = self.controls[rows][..., self.layout.steady_inputs(self.controls.shape[1])]
        return np.concatenate([steady, _lags(self.moves, rows, delays).reshape(*rows.shape, -1)], axis=-1)

    def features(self, rows: Ints, delays: int, lead: int) -> Floats:
        """What is known after ``rows``, in the frame, with the controls of ``lead`` rows later."""
        angle = self.layout.direction(self.controls[rows + lead], self.rate[rows])
        motion = self.layout.turned(self.motion(rows, delays), angle)
        return np.hstack([motion.reshape(len(rows), -1), self.commands(rows + lead, delays)])

    def departures(self, rows: Ints, horizons: Ints) -> Floats:
        """[rows, horizons, outputs]: how far the outputs will be from where a steady rate would take them."""
        steady = self.outputs[rows, None] + horizons[:, None] * (self.rate[rows] * self.layout.integrating)[:, None]
        return self.layout.turned(self.outputs[rows[:, None] + horizons] - steady, self.angle[rows])

    def _differences(self, values: Floats, first: int | Ints) -> Floats:
        return np.where(self.age[:, None] >= first, np.diff(values, axis=0, prepend=values[:1]), 0.0)


def thinned(rows: Ints, most: int) -> Ints:
    """At most so many, one from each equal stretch. Even spacing could fall in step with a periodic signal."""
    if len(rows) <= most:
        return rows
    places = np.arange(most) + np.random.default_rng(0).random(most)
    return rows[(places * len(rows) / most).astype(int)]


def _lags(values: Floats, rows: Ints, count: int) -> Floats:
    return values[np.maximum(rows[..., None] - np.arange(count), 0)]


def _interpolated(outputs: Floats) -> Floats:
    filled, rows = np.nan_to_num(outputs), np.arange(len(outputs))
    for column, known in zip(filled.T, np.isfinite(outputs).T, strict=True):
        if known.any():
            column[~known] = np.interp(rows[~known], rows[known], column[known])
    return filled
