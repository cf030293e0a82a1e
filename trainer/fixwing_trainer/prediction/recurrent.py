"""LSTM and GRU cells in NumPy, with their derivatives. They match ``fixwing_codegen.graph.cells``.

Weights act on ``[h, x, 1]``. Everything also runs on complex numbers, so that a complex step can check it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph.nodes import sigmoid
from fixwing_trainer.regression import with_ones

# Each is [sequences, units]. Derivatives with respect to them are [sequences, derivatives, units].
State = tuple[Floats, ...]


@dataclass
class Step:
    state: State  # the hidden state comes first
    operands: tuple[Floats, ...]  # what each block of rows was multiplied by
    back: Callable[[State, Floats], State]  # to the previous state's derivatives; writes those of the sums


@dataclass
class Cell:
    units: int
    blocks: ClassVar[tuple[int, ...]]  # how many gates share each operand
    state_count: ClassVar[int]

    @property
    def rows(self) -> int:
        return sum(self.blocks) * self.units

    def step(self, weights: Floats, sample: Floats, state: State) -> Step:
        raise NotImplementedError

    def run(self, weights: Floats, samples: Floats) -> Iterator[Step]:
        """From a zero state, over ``samples`` [sequences, steps, inputs]."""
        state: State = (np.zeros((len(samples), self.units), weights.dtype),) * self.state_count
        for sample in with_ones(samples).swapaxes(0, 1):
            step = self.step(weights, sample, state)
            yield step
            state = step.state

    def jacobian(self, steps: list[Step], seeds: Floats) -> Floats:
        """The derivatives, [sequences, span, outputs, weights], of ``seeds . h`` at each of the last ``span`` steps.

        ``seeds`` is [sequences, span, outputs, units]. One pass backwards in time carries all of them.
        """
        count, span, outputs, _ = seeds.shape
        carried = [np.zeros((count, span * outputs, self.units), seeds.dtype) for _ in range(self.state_count)]
        carried[0][:] = seeds.reshape(carried[0].shape)
        sums = np.zeros((count, span * outputs, len(steps), self.rows), seeds.dtype)
        for time in reversed(range(len(steps))):
            later = slice(max(time - (len(steps) - span), 0) * outputs, None)
            before = steps[time].back(tuple(part[:, later] for part in carried), sums[:, later, time])
            for part, value in zip(carried, before, strict=True):
                part[:, later] = value
        blocks = np.split(sums.swapaxes(2, 3), np.cumsum(self.blocks[:-1], dtype=int) * self.units, axis=2)
        operands = (np.stack(each, axis=1)[:, None] for each in zip(*(step.operands for step in steps), strict=True))
        products = [block @ operand for block, operand in zip(blocks, operands, strict=True)]
        return np.concatenate(products, axis=2).reshape(count, span, outputs, -1)


@dataclass
class Lstm(Cell):
    limit: float = np.inf  # the cell state is clipped to this on its way to the next step
    blocks = (4,)
    state_count = 2

    def step(self, weights: Floats, sample: Floats, state: State) -> Step:
        hidden, previous = state
        units = self.units
        joined = np.concatenate([hidden, sample], axis=1)
        sums = weights.reshape(4, units, -1) @ joined.T
        input_gate, output_gate, forget_gate = sigmoid(sums[:3]).swapaxes(1, 2)
        candidate = np.tanh(sums[3]).T
        cell = input_gate * candidate + forget_gate * previous
        squashed = np.tanh(cell)
        inside = np.abs(cell.real) < self.limit

        def back(after: State, d_sums: Floats) -> State:
            d_hidden = after[0]
            d_cell = after[1] * inside[:, None] + d_hidden * (output_gate * (1 - squashed**2))[:, None]
            by_gate = (
                (d_cell, candidate * input_gate * (1 - input_gate)),
                (d_hidden, squashed * output_gate * (1 - output_gate)),
                (d_cell, previous * forget_gate * (1 - forget_gate)),
                (d_cell, input_gate * (1 - candidate**2)),
            )
            for gate, (source, slope) in enumerate(by_gate):
                np.multiply(source, slope[:, None], out=d_sums[..., gate * units : (gate + 1) * units])
            return d_sums @ weights[:, :units], d_cell * forget_gate[:, None]

        clipped = np.where(inside, cell, cell.real.clip(-self.limit, self.limit))
        return Step((output_gate * squashed, clipped), (joined,), back)


class Gru(Cell):
    """The reset gate scales the hidden state before the product."""

    blocks = (2, 1)
    state_count = 1

    def step(self, weights: Floats, sample: Floats, state: State) -> Step:
        (hidden,) = state
        units = self.units
        gates, rows = weights[: 2 * units], weights[2 * units :]
        joined = np.concatenate([hidden, sample], axis=1)
        update, reset = sigmoid(gates.reshape(2, units, -1) @ joined.T).swapaxes(1, 2)
        remembered = np.concatenate([reset * hidden, sample], axis=1)
        candidate = np.tanh(rows @ remembered.T).T

        def back(after: State, d_sums: Floats) -> State:
            (d_hidden,) = after
            d_sums[..., 2 * units :] = d_hidden * ((1 - update) * (1 - candidate**2))[:, None]
            d_remembered = d_sums[..., 2 * units :] @ rows[:, :units]
            d_sums[..., :units] = d_hidden * ((hidden - candidate) * update * (1 - update))[:, None]
            d_sums[..., units : 2 * units] = d_remembered * (hidden * reset * (1 - reset))[:, None]
            direct = d_hidden * update[:, None] + d_remembered * reset[:, None]
            return (direct + d_sums[..., : 2 * units] @ gates[:, :units],)

        return Step((update * hidden + (1 - update) * candidate,), (joined, remembered), back)
