"""What each number format holds, what calibration saw, and what the test data used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fixwing.output.wording import number
from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph.evaluate import Run, in_columns
from fixwing_codegen.ir.program import Port, Program

_MOST_LISTED = 4  # a signal with more elements is shown by one of them


@dataclass
class Extent:
    low: float
    high: float

    def __str__(self) -> str:
        """With enough digits to tell the ends apart, as a latitude needs."""
        size = max(abs(self.low), abs(self.high))
        width = self.high - self.low
        digits = 3 + (max(int(math.log10(size / width)), 0) if 0 < width < math.inf else 0)
        return f"{number(self.low, digits)} to {number(self.high, digits)}"

    def within(self, whole: "Extent") -> tuple[float, float]:
        """Where it starts and how wide it is, in percent of the whole, and no further than its ends."""
        start, end = np.interp([self.low, self.high], sorted([whole.low, whole.high]), [0, 100])
        return round(float(start), 1), round(float(end - start), 1)


@dataclass
class RangeRow:
    name: str
    role: str
    unit: str
    elements: int  # that it stands for
    bits: int
    step: float
    held: Extent
    expected: Extent  # calibrated, or declared
    seen: Extent | None  # in the test data; inputs only
    outside: float  # the share of test samples beyond ``expected``
    clipped: float  # and beyond ``held``


def port_ranges(program: Program, runs: Sequence[Run]) -> list[RangeRow]:
    """Those whose test samples stray furthest come first."""
    interface, samples = program.interface, in_columns(runs)
    ranges = []
    for name, argument in interface.arguments.items():
        port = program.arguments[name]
        names = argument.element_names()
        values = samples.get(name, np.zeros((0, argument.size)))
        outside = _share_beyond(port, values, port.valid_lo, port.valid_hi)
        clipped = _share_beyond(port, values, port.lo, port.hi)
        for signal, span in argument.spans():
            listed = range(span.start, span.stop)
            if signal.size > _MOST_LISTED:
                worst = span.start + int((outside + 2 * clipped)[span].argmax())
                listed = range(worst, worst + 1)
            for element in listed:
                known = values[np.isfinite(values[:, element]), element]
                seen = Extent(float(known.min()), float(known.max())) if len(known) else None
                about = names[element], name, signal.unit, signal.size // len(listed)
                ranges.append(
                    RangeRow(*about, *_format(port, element), seen, float(outside[element]), float(clipped[element]))
                )
    for name, port in program.states.items():
        element = int(np.abs(port.scale).argmax())
        label = f"{name}[{element}]" if port.buffer.size > 1 else name
        ranges.append(RangeRow(label, "state", "", port.buffer.size, *_format(port, element), None, 0.0, 0.0))
    return sorted(ranges, key=lambda row: (-row.clipped, -row.outside))


def _format(port: Port, element: int) -> tuple[int, float, Extent, Extent]:
    low, high, valid_low, valid_high = (
        float(port.offset[element] + port.scale[element] * codes[element])
        for codes in (port.lo, port.hi, port.valid_lo, port.valid_hi)
    )
    bits = int(port.hi[element] - port.lo[element]).bit_length()
    return bits, float(port.scale[element]), Extent(low, high), Extent(valid_low, valid_high)


def _share_beyond(port: Port, values: Floats, low: np.ndarray, high: np.ndarray) -> Floats:
    beyond = (values < port.decode(low) - port.scale / 2) | (values > port.decode(high) + port.scale / 2)
    return beyond.sum(axis=0) / max(len(values), 1)
