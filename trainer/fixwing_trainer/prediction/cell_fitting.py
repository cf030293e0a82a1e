"""Trains the cells on what a fixed line leaves unexplained."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer import levenberg
from fixwing_trainer.prediction import cell_network
from fixwing_trainer.prediction.cell_network import SequenceBatch, Weights
from fixwing_trainer.prediction.cells import CellLayout
from fixwing_trainer.prediction.guard import BLOCKS
from fixwing_trainer.prediction.linear import Line
from fixwing_trainer.prediction.recurrent import Cell
from fixwing_trainer.prediction.series import SampleSeries, at_most, in_chunks

BATCH = 1 << 14  # residuals in one step's batch, which bounds its time
_CHUNK = 1 << 10  # and in one chunk of the Jacobian, which bounds its memory
_TRAINING_SPAN = 64  # rows that a streaming cell is scored on in one go
_RUN_IN = 64  # and before those, the most that it reads unscored, however long the line is
_HELD_SPAN = 2048  # long, to show up a state that wanders off
# Two different pasts of _PAST samples must, _MEMORY samples later, leave hidden states within _FORGOTTEN.
_PAST = 64
_MEMORY = 256
_FORGOTTEN = 1e-3


@dataclass(frozen=True)
class FitSchedule:
    epochs: int
    patience: int
    decay: float  # for targets scaled to an RMS of 1
    input_spread: float  # of the first input weights; the smaller, the more nearly linear the cell starts
    gate_decay: float | None = None  # in place of ``decay``, on what moves the gates
    validates: bool = True  # if not, the fit ends where its own objective stops falling


# What a line leaves is mostly noise. A cell alone must fit finely; its decay only keeps table errors from growing.
BESIDE_LINE = FitSchedule(epochs=40, patience=8, decay=1.0, input_spread=0.5)
ALONE = FitSchedule(epochs=100, patience=25, decay=1e-5, input_spread=0.15)
# With no noise to overfit, the worst errors lie at the edge of the data, so every row and many steps are worth more
# than validation. Gates that hardly move keep the cell smooth out there.
ALONE_ON_CLEAN = FitSchedule(epochs=200, patience=40, decay=1e-6, input_spread=0.15, gate_decay=1e-3, validates=False)


@dataclass
class Solution:
    """In the signals' own units."""

    gates: Floats
    heads: Floats
    epochs: int
    corrections: Floats  # [held-out rows, outputs]: what the cells add to the line
    wanted: Floats  # what they should have added; both are NaN where that is not known


class Problem:
    def __init__(
        self, layout: CellLayout, line: Line, fitted: SampleSeries, held: SampleSeries, steps: Floats, seed: int
    ) -> None:
        """``steps`` is the value of one input code."""
        self.layout = layout
        self.line = line
        self.fitted = fitted
        self.steps = steps
        self.rng = np.random.default_rng(seed)
        self.span = self._span(fitted, _TRAINING_SPAN)
        held_span = self._span(held, _HELD_SPAN)
        self.stretches = fitted.stretches(layout.context, self.span)
        # One batch in the signals' units gives the sizes by which all others are scaled.
        self.target_size = self.factor_size = np.ones(len(line.bias))
        unscaled = self._training_batch()
        self.target_size = _rms(unscaled.targets)
        self.factor_size = _rms(unscaled.factors)
        self.held = self._batch(held, held.stretches(layout.context, held_span), held_span, 2 * BATCH)

    def solve(self, epochs: int | None, schedule: FitSchedule, progress: Callable[[float], None]) -> Solution:
        cell = self.layout.cell
        start = self._first_weights(schedule.input_spread)
        batch = self.held
        probe = self._probe()
        decay = self._decays(start, schedule)

        def weights(flat: Floats) -> Weights:
            return start.like(flat.astype(np.float32))

        def linearise(flat: Floats) -> levenberg.NormalEquations:
            nonlocal batch
            batch = self._training_batch()
            chunks = (cell_network.linearise(cell, weights(flat), chunk) for chunk in batch.split(_CHUNK))
            return levenberg.NormalEquations.accumulate(len(flat), chunks)

        def loss(flat: Floats, batch: SequenceBatch) -> float:
            errors = (cell_network.predict(cell, weights(flat), batch) - batch.targets)[np.isfinite(batch.targets)]
            return float(np.square(errors, dtype=float).sum())

        def score(flat: Floats) -> float:
            sound = not self.layout.streaming or all(forgets(cell, gates, probe) for gates in weights(flat).gates)
            penalty = 0.0 if schedule.validates else float(decay @ flat**2)
            return loss(flat, self.held) + penalty if sound else np.inf

        fit = levenberg.minimise(
            start.flatten(),
            linearise,
            lambda flat: loss(flat, batch),
            steps=epochs or schedule.epochs,
            decay=decay,
            held_out=score,
            patience=schedule.patience,
            progress=progress,
        )
        best = start.like(fit.weights)
        wanted = self.held.targets.reshape(-1, len(self.target_size)) * self.target_size
        corrections = (
            cell_network.predict(cell, weights(fit.weights), self.held).reshape(wanted.shape) * self.target_size
        )
        heads = best.heads * (self.target_size / self.factor_size)[..., None]
        return Solution(best.gates, heads, fit.step, np.where(np.isfinite(wanted), corrections, np.nan), wanted)

    def _decays(self, like: Weights, schedule: FitSchedule) -> Floats:
        decays = like.like(np.full(like.flatten().shape, schedule.decay))
        if schedule.gate_decay:
            decays.gates[:, : -self.layout.cell.units, :-1] = schedule.gate_decay  # the last rows are the candidate's
        return decays.flatten()

    def _probe(self) -> Floats:
        """A few stretches of the log as the cells read it, from silent to twice as loud."""
        firsts = np.linspace(0, len(self.fitted.age), 4, endpoint=False, dtype=int)
        samples = self.fitted.samples.take(firsts[:, None] + np.arange(_PAST + _MEMORY), axis=0, mode="wrap")
        read = (samples - self.layout.mean) * self.layout.gain
        return np.concatenate([read * loudness for loudness in (0, 1 / 8, 1 / 4, 1 / 2, 1, 2)], dtype=np.float32)

    def _span(self, series: SampleSeries, most: int) -> int:
        context = self.layout.context
        return min(most, int(series.age[series.usable(context)].max()) - context + 2) if self.layout.streaming else 1

    def _training_batch(self) -> SequenceBatch:
        return self._batch(self.fitted, self.stretches, self.span, BATCH)

    def _batch(self, series: SampleSeries, stretches: Ints, span: int, residuals: int) -> SequenceBatch:
        firsts = at_most(max(residuals // (span * len(self.target_size)), BLOCKS), stretches, self.rng)
        parts = [self._arrays(series, some, span) for some in in_chunks(firsts, max(_CHUNK // span, 1))]
        joined: list[np.ndarray] = [np.concatenate(arrays, dtype=np.float32) for arrays in zip(*parts, strict=True)]
        return SequenceBatch(*joined)

    def _arrays(self, series: SampleSeries, firsts: Ints, span: int) -> tuple[Floats, Floats, Floats]:
        layout = self.layout
        line = self.line
        context = min(layout.context, max(layout.window, _RUN_IN, layout.horizon + 1 if layout.twin_of else 0))
        samples, rows, targets = series.cut(firsts, context, span)
        # Noise as large as the inputs' rounding, new every time, keeps the weights from amplifying it.
        noise = (self.rng.random(samples.shape) - 0.5) * self.steps
        samples += noise
        newest = line.weights[-context:]
        lagged_noise = sliding_window_view(noise, len(newest), axis=1)[:, -span:].swapaxes(2, 3)
        left = targets - line.predict(series, rows.ravel()).reshape(targets.shape) - np.tensordot(lagged_noise, newest)
        factors = np.ones_like(targets[:, :, None])
        if twin_of := layout.twin_of:
            latest = samples[:, -span:, twin_of]
            earlier = samples[:, -span - layout.horizon : -layout.horizon, twin_of]
            factors = np.stack([latest - layout.mean[twin_of], latest - earlier], axis=2)
        read = samples[:, 0 if layout.streaming else -layout.window :]
        return (read - layout.mean) * layout.gain, factors / self.factor_size, left / self.target_size

    def _first_weights(self, spread: float) -> Weights:
        cell = self.layout.cell
        inputs = len(self.steps)
        cells, outputs = len(self.factor_size), len(self.target_size)
        spreads = np.r_[np.full(cell.units, 0.5 / cell.units**0.5), np.full(inputs, spread / inputs**0.5), 0.6 * spread]
        return Weights(
            self.rng.normal(size=(cells, cell.rows, len(spreads))) * spreads,
            self.rng.normal(size=(cells, outputs, cell.units + 1)) * 0.1,
        )


def forgets(cell: Cell, gates: Floats, samples: Floats) -> bool:
    """Whether the state comes to depend on recent samples alone.

    A cell that latches or oscillates on its own would carry a rounding error, or a glitch, for ever.
    """
    other = samples.copy()
    other[:, :_PAST] = -samples[::-1, :_PAST]
    (last,) = deque(cell.run(gates, np.concatenate([samples, other])), maxlen=1)
    return bool(np.abs(np.subtract(*np.split(last.state[0], 2))).max() < _FORGOTTEN)


def _rms(values: Floats) -> Floats:
    """Over the first two axes, where known; 1 in place of 0."""
    squares = np.nansum(np.square(values, dtype=float), axis=(0, 1))
    return np.where(squares > 0, np.sqrt(squares / np.isfinite(values).sum(axis=(0, 1)).clip(1)), 1.0)
