"""How far a net's correction is trusted: first on held-out rows, then on board.

A net that has learned one operating point can be worse than no net at another. The linear path has no such fault.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Tensor
from fixwing_codegen.graph.interface import Format

BLOCKS = 16
_STANDARD_ERRORS = 2.0
_SLIGHT = 0.02  # of the mean squared error
_TIME_CONSTANT = 512  # samples, while corrections are as large as on held-out rows
_MARGIN = 1.0  # of the training range, on each side of it
_OUTLIER = 4.0  # times the RMS: no sample counts for more, so that a glitch cannot switch the net off


def earned_trust(correction: Floats, wanted: Floats, rounding: float) -> float:
    """The share of a correction to apply: the best on held-out rows, or none if its gain there could be chance.

    Neighbouring rows are not independent, so the gain's standard error comes from long blocks of them. Nor is a
    net worth its cost for a slight gain, or for one below ``rounding``, the variance that rounded inputs cause.
    """
    known = np.isfinite(wanted)
    correction = correction[known]
    wanted = wanted[known]
    if len(wanted) < BLOCKS or not correction.any():
        return 0.0
    share = float(np.clip(correction @ wanted / (correction @ correction), 0.0, 1.0))
    gains = [block.mean() for block in np.array_split(wanted**2 - (wanted - share * correction) ** 2, BLOCKS)]
    chance = _STANDARD_ERRORS * np.std(gains, ddof=1) / BLOCKS**0.5
    return share if np.mean(gains) > max(chance, _SLIGHT * np.mean(wanted**2), rounding) else 0.0


@dataclass
class Guard:
    """A gain from 0 to 1 on each correction, which follows the errors of past predictions by least mean squares."""

    outputs: list[int]
    inputs: list[int]  # where each of those outputs is measured
    turning: list[bool]  # whether it is an angle: its input is then a step, and its prediction the sum of those to come
    horizon: int
    limits: Floats  # [2, outputs]: of a stored prediction, in float too, so that no clamp can mislead the gain
    correction_rms: Floats
    error_rms: Floats

    @classmethod
    def of(
        cls,
        outputs: list[int],
        inputs: list[int],
        turning: list[bool],
        horizon: int,
        targets: Floats,
        corrections: Floats,
        wanted: Floats,
    ) -> Self:
        sizes = (np.sqrt(np.nanmean(values[:, outputs] ** 2, axis=0)) for values in (corrections, wanted - corrections))
        low, high = np.nanmin(targets[:, outputs], axis=0), np.nanmax(targets[:, outputs], axis=0)
        limits = np.array([low, high]) + np.outer([-_MARGIN, _MARGIN], high - low)
        return cls(outputs, inputs, turning, horizon, limits, *sizes)

    def scale(self, correction: Tensor) -> Tensor:
        """Add the state ``trust``, and apply it."""
        doc = "How much of the cell's correction is applied"
        trust = correction.graph.state(
            "trust", np.ones(len(self.outputs)), Format(24, 0.0, 1.0), adaptive=True, doc=doc
        )
        scaled = trust * correction[self.outputs]
        return ops.stack(
            [
                scaled[self.outputs.index(output)] if output in self.outputs else correction[output]
                for output in range(correction.size)
            ]
        )

    def learn(self, sample: Tensor, prediction: Tensor, correction: Tensor, resting: Floats) -> dict[str, Tensor]:
        """The state updates. The prediction made ``horizon`` samples ago was for ``sample``."""
        graph = sample.graph
        first = np.tile(resting[self.outputs], (self.horizon, 1))
        limits = Format(16, *(tuple(np.tile(end, self.horizon).tolist()) for end in self.limits))
        predictions = graph.state("predictions", first, limits, doc="Those not yet measured, oldest first")
        doc = "The cell's part in each, over its usual size"
        corrections = graph.state("corrections", np.zeros_like(first), Format(low=-_OUTLIER, high=_OUTLIER), doc=doc)
        miss = sample[self.inputs] - predictions[0]
        error = ops.quantize(miss / self.error_rms, -_OUTLIER, _OUTLIER).named("error")
        # A power of two, which costs no multiply.
        rate = 2.0 ** np.round(np.log2(self.error_rms / self.correction_rms / _TIME_CONSTANT))
        latest = ops.quantize(correction[self.outputs] / self.correction_rms, -_OUTLIER, _OUTLIER)
        waiting = predictions[1:]
        if any(self.turning) and self.horizon > 1:
            waiting = ops.clip(waiting - sample[self.inputs] * np.array(self.turning, float), *self.limits)
        return {
            "trust": ops.clip(graph.states["trust"] + rate * (corrections[0] * error), 0.0, 1.0),
            "predictions": ops.concatenate([waiting, ops.clip(prediction[self.outputs], *self.limits)[None]]),
            "corrections": ops.concatenate([corrections[1:], latest[None]]),
        }
