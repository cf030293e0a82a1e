"""A small multilayer perceptron for regression, beside a direct linear path, fitted by Adam."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_trainer.adam import Adam

Activation = Literal["tanh", "relu"]

BATCH = 128
_RATE = 0.006
_FIRST_SPREAD = {"tanh": 0.5, "relu": 1.0}  # of a unit's sum, at the start


@dataclass(frozen=True)
class Perceptron:
    """Each matrix is [inputs, outputs]. Those of ``hidden`` and ``direct`` end with a row for the bias."""

    hidden: list[Floats]
    readout: Floats
    direct: Floats
    activation: Activation

    def units(self, terms: Floats) -> list[Floats]:
        """The values of each hidden layer. ``terms`` ends with a column of ones."""
        layers = [self._activated(terms @ self.hidden[0])]
        for weights in self.hidden[1:]:
            layers.append(self._activated(layers[-1] @ weights[:-1] + weights[-1]))
        return layers

    def predict(self, terms: Floats) -> Floats:
        return self.units(terms)[-1] @ self.readout + terms @ self.direct

    def _activated(self, sums: Floats) -> Floats:
        return np.tanh(sums) if self.activation == "tanh" else np.maximum(sums, 0)

    def slopes(self, units: Floats) -> Floats:
        return 1 - units**2 if self.activation == "tanh" else np.sign(units)


def fit_perceptron(
    terms: Floats,
    targets: Floats,
    sizes: Sequence[int],
    *,
    steps: int,
    decay: float,
    seed: int,
    activation: Activation = "tanh",
    outlier: float = np.inf,
) -> Perceptron:
    """``terms`` are of about unit size, then a column of ones. A target that is NaN is not known.

    An error beyond ``outlier`` pulls no harder than that, which is Huber's loss.
    """
    rng = np.random.default_rng(seed)
    known = np.isfinite(targets)
    terms, targets = terms.astype(np.float32), np.nan_to_num(targets).astype(np.float32)
    inputs, outputs = terms.shape[1], targets.shape[1]
    shapes = [(inputs, sizes[0]), *((before + 1, after) for before, after in pairwise(sizes))]
    shapes += [(sizes[-1], outputs), (inputs, outputs)]
    ends = np.cumsum([rows * columns for rows, columns in shapes])

    def arranged(flat: Floats) -> Perceptron:
        *hidden, readout, direct = map(np.reshape, np.split(flat, ends[:-1]), shapes)
        return Perceptron(hidden, readout, direct, activation)

    weights, gradient = np.zeros((2, ends[-1]), np.float32)
    net, by = arranged(weights), arranged(gradient)
    for layer in net.hidden:
        layer[:] = rng.normal(0, _FIRST_SPREAD[activation] / np.sqrt(len(layer)), layer.shape)
    adam = Adam(weights, forgetting=0.002, epsilon=1e-6, plain_start=True)
    for step in range(1, steps + 1):
        batch = rng.integers(len(terms), size=BATCH)
        seen = terms[batch]
        units = net.units(seen)
        error = (units[-1] @ net.readout + seen @ net.direct - targets[batch]).clip(-outlier, outlier) * known[batch]
        by.readout[:] = units[-1].T @ error
        by.direct[:] = seen.T @ error
        back = error @ net.readout.T * net.slopes(units[-1])
        for depth in range(len(sizes) - 1, 0, -1):
            by.hidden[depth][:-1] = units[depth - 1].T @ back
            by.hidden[depth][-1] = back.sum(axis=0)
            back = back @ net.hidden[depth][:-1].T * net.slopes(units[depth - 1])
        by.hidden[0][:] = seen.T @ back
        rate = _RATE * (1 - step / steps)
        weights[: ends[-2]] *= 1 - rate * decay
        adam.step(gradient, rate)
    return arranged(weights.astype(float))
