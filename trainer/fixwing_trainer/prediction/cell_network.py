"""What is trained: cells with linear heads, whose sum corrects a fixed line."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_trainer.prediction.recurrent import Cell
from fixwing_trainer.regression import with_ones


@dataclass
class SequenceBatch:
    """Sequences, each scored at its last ``span`` steps."""

    samples: Floats  # [sequences, steps, inputs], as the cells read them
    factors: Floats  # [sequences, span, cells, outputs]: what each cell's head is multiplied by
    targets: Floats  # [sequences, span, outputs]: what the fixed line leaves; NaN where there is none

    def split(self, residuals: int) -> list["SequenceBatch"]:
        size = max(residuals // self.targets[0].size, 1)
        arrays = self.samples, self.factors, self.targets
        return [
            SequenceBatch(*(array[first : first + size] for array in arrays))
            for first in range(0, len(self.samples), size)
        ]


@dataclass
class Weights:
    gates: Floats  # [cells, rows, units + inputs + 1]
    heads: Floats  # [cells, outputs, units + 1]

    def flatten(self) -> Floats:
        return np.concatenate([self.gates.ravel(), self.heads.ravel()])

    def like(self, flat: Floats) -> "Weights":
        gates, heads = np.split(flat, [self.gates.size])
        return Weights(gates.reshape(self.gates.shape), heads.reshape(self.heads.shape))


def predict(cell: Cell, weights: Weights, batch: SequenceBatch) -> Floats:
    """[sequences, span, outputs]"""
    unscored = batch.samples.shape[1] - batch.targets.shape[1]
    total = np.zeros(batch.targets.shape, weights.heads.dtype)
    for number, (gates, head) in enumerate(zip(weights.gates, weights.heads, strict=True)):
        hidden = np.stack([step.state[0] for step in islice(cell.run(gates, batch.samples), unscored, None)], axis=1)
        total += np.tensordot(with_ones(hidden), head.T, 1) * batch.factors[:, :, number]
    return total


def linearise(cell: Cell, weights: Weights, batch: SequenceBatch) -> tuple[Floats, Floats]:
    """The Jacobian and the residuals, for the targets that are known."""
    count, span, outputs = batch.targets.shape
    own = np.eye(outputs, dtype=batch.samples.dtype)[..., None]  # a head's row moves only its own output
    total = np.zeros(batch.targets.shape, weights.heads.dtype)
    by_gates, by_heads = [], []
    for number, (gates, head) in enumerate(zip(weights.gates, weights.heads, strict=True)):
        steps = list(cell.run(gates, batch.samples))
        factors = batch.factors[:, :, number, :, None]
        scaled = with_ones(np.stack([step.state[0] for step in steps[-span:]], axis=1))[:, :, None] * factors
        total += (scaled * head).sum(axis=-1)
        by_gates.append(cell.jacobian(steps, head[:, :-1] * factors))
        by_heads.append(own * scaled[:, :, :, None])
    jacobian = np.concatenate([part.reshape(count * span * outputs, -1) for part in by_gates + by_heads], axis=1)
    residuals = (total - batch.targets).ravel()
    known = np.isfinite(batch.targets).ravel()
    return (jacobian, residuals) if known.all() else (jacobian[known], residuals[known])
