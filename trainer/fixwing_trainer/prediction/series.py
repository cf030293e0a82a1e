"""Recordings joined into one table, from which windows are cut on demand. No window spans two recordings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer.angles import Angles
from fixwing_trainer.data import Dataset


@dataclass
class SampleSeries:
    samples: Floats  # [rows, inputs]
    targets: Floats  # [rows, outputs]: what a prediction made in this row is for; NaN where that is not known
    age: Ints  # how many rows of its recording come before each row

    @classmethod
    def join(cls, inputs: list[Floats], outputs: list[Floats], horizon: int) -> Self:
        targets = [
            np.pad(own[horizon:], ((0, min(horizon, len(own))), (0, 0)), constant_values=np.nan) for own in outputs
        ]
        return cls(
            np.concatenate(inputs), np.concatenate(targets), np.concatenate([np.arange(len(own)) for own in inputs])
        )

    @classmethod
    def of(cls, data: Dataset, horizon: int) -> Self:
        return cls.join(
            [recording.inputs for recording in data.recordings],
            [recording.outputs for recording in data.recordings],
            horizon,
        )

    @cached_property
    def mean(self) -> Floats:
        """Exact for an input that never moves, which would otherwise be left with rounding errors to fit."""
        return np.where(np.ptp(self.samples, axis=0) > 0, self.samples.mean(axis=0), self.samples[0])

    def usable(self, context: int, output: int | slice = slice(None)) -> Ints:
        """The rows that end ``context`` samples of one recording, and have a target."""
        known = np.isfinite(self.targets[:, output]).reshape(len(self.age), -1).any(axis=1)
        return np.flatnonzero(known & (self.age >= context - 1))

    def windows(self, rows: Ints, length: int) -> Floats:
        """[rows, length, inputs]: the samples up to each row, oldest first."""
        return self.samples.take(rows[:, None] + np.arange(1 - length, 1), axis=0, mode="clip")

    def stretches(self, context: int, span: int) -> Ints:
        """The first rows of stretches of ``span`` rows that cover the usable ones."""
        rows = self.usable(context)
        return np.unique(rows - (self.age[rows] - (context - 1)) % span)

    def cut(self, firsts: Ints, context: int, span: int) -> tuple[Floats, Ints, Floats]:
        """Each stretch's samples, [count, context - 1 + span, inputs]; its rows; and their targets."""
        rows = np.minimum(firsts[:, None] + np.arange(span), len(self.age) - 1)
        same_recording = self.age[rows] == self.age[firsts, None] + np.arange(span)
        targets = np.where(same_recording[..., None], self.targets[rows], np.nan)
        return self.windows(firsts + span - 1, context - 1 + span), rows, targets


def plain_data(data: Dataset, angles: Angles) -> Dataset:
    """With no angles, and without each recording's first row if that would need a step from the one before."""
    plain = angles.plain(data)
    return replace(plain, recordings=[recording[1:] for recording in plain.recordings]) if angles.steps else plain


def at_most(count: int, rows: Ints, rng: np.random.Generator) -> Ints:
    """A random choice, in order. An even stride could lock on to one phase of a vibration."""
    return rows if len(rows) <= count else np.sort(rng.choice(rows, count, replace=False, shuffle=False))


def in_chunks(rows: Ints, size: int = 4096) -> list[Ints]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]
