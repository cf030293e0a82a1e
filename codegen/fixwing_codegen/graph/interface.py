"""What a model shows to its caller: signals, state, entry points and status flags.

This is plain data. It is stored in trained models and in saved programs, under the tags in ``storage.py``.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fixwing_codegen.arrays import Floats

PerElement = float | tuple[float, ...] | None

WARMING_UP, OUT_OF_RANGE, SATURATED = "warming_up", "out_of_range", "saturated"
STANDARD_FLAGS = {
    WARMING_UP: "Too few samples since init: do not use the output yet.",
    OUT_OF_RANGE: "An input lies outside the calibrated range.",
    SATURATED: "A value ran out of headroom and was clamped.",
}
INPUT_LOST, COASTING = "input_lost", "coasting"  # the compiler adds these to a trained model
REJECTED = "rejected"  # a model's own flag for a measurement that it refuses
HALF_WIDTH = "half_width"  # the argument with an interval around each output, which is judged as finely as they are
MODES = ("growing", "frozen")  # a learner's flags that say what it is doing, and cast no doubt on its output


@dataclass(frozen=True)
class Format:
    """What a model's author fixes of a number format. Calibration settles the rest.

    ``low`` and ``high`` are a known range, used as it is, with no headroom. ``step`` is the value of one code.
    A quantised model also fixes the ``zero_point``, the code of 0, and so leaves nothing to settle.
    """

    bits: int = 16
    low: PerElement = None
    high: PerElement = None
    step: PerElement = None
    zero_point: int | None = field(default=None, kw_only=True)

    @property
    def grid(self) -> "Grid | None":
        if self.zero_point is None:
            return None
        assert isinstance(self.step, float) and isinstance(self.low, float) and isinstance(self.high, float)
        least, most = (round(end / self.step) + self.zero_point for end in (self.low, self.high))
        return Grid(self.step, self.zero_point, least, most)


@dataclass(frozen=True)
class Grid:
    """The values of a quantised tensor: ``step * (code - zero_point)``, for the codes from ``least`` to ``most``."""

    step: float
    zero_point: int
    least: int
    most: int

    @property
    def low(self) -> float:
        return self.step * (self.least - self.zero_point)

    @property
    def high(self) -> float:
        return self.step * (self.most - self.zero_point)

    @property
    def type_name(self) -> str:
        """If the codes fill their type."""
        return f"{'int' if self.least else 'uint'}{(self.most - self.least).bit_length()}"

    @property
    def format(self) -> Format:
        """In the narrowest signed type that holds the codes as they are."""
        bits = next(bits for bits in (8, 16, 32) if max(-self.least - 1, self.most) < 1 << (bits - 1))
        return Format(bits, self.low, self.high, self.step, zero_point=self.zero_point)

    def nearest(self, values: Floats) -> Floats:
        ends = self.least - self.zero_point, self.most - self.zero_point
        return self.step * np.clip(np.rint(values / self.step), *ends)


@dataclass(frozen=True)
class Signal:
    """A named part of an argument."""

    name: str
    shape: tuple[int, ...] = (1,)
    unit: str = ""
    format: Format = Format()
    optional: bool = False  # may be absent: NaN in float, NAME_MISSING in integers
    labels: tuple[str, ...] = ()  # when set, the value is a class and indexes these
    tensor: str = ""  # its name in the ONNX model
    wraps: tuple[float, float] | None = None  # of an angle: the two ends of its turn, such as -180 and 180
    full_scale: tuple[float, float] | None = None  # what the sensor can give; the input's format holds all of it

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Argument:
    """One array that an entry point reads or writes: its signals, flattened and joined in order."""

    name: str
    signals: tuple[Signal, ...]
    is_output: bool = False
    like: str | None = None  # another argument whose type and scales this one shares

    @cached_property
    def size(self) -> int:
        return sum(signal.size for signal in self.signals)

    def spans(self) -> list[tuple[Signal, slice]]:
        spans, start = [], 0
        for signal in self.signals:
            spans.append((signal, slice(start, start + signal.size)))
            start += signal.size
        return spans

    def element_names(self) -> list[str]:
        return [s.name if s.size == 1 else f"{s.name}[{i}]" for s in self.signals for i in range(s.size)]


@dataclass(frozen=True)
class State:
    """A vector that lasts from one call to the next."""

    name: str
    initial: tuple[float, ...]
    shape: tuple[int, ...]
    tensor: str
    format: Format = Format()
    learned: bool = False  # part of what is saved across a power cycle
    doc: str = ""
    adaptive: bool = False  # follows the model's own errors, so it stands still while those are in doubt


@dataclass(frozen=True)
class Entry:
    """A function of the generated API. ``updates`` and ``flags`` give the ONNX tensor for each state and flag."""

    name: str
    doc: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    updates: dict[str, str] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    routine: bool = True  # calibrated and judged on every sample, in the order of definition; a reset, say, is not


@dataclass
class Interface:
    arguments: dict[str, Argument] = field(default_factory=dict)
    states: dict[str, State] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=lambda: dict(STANDARD_FLAGS))  # name -> meaning, lowest bit first
    sample_period: float | None = None  # seconds
    warm_up: int = 0  # steps that report WARMING_UP after init
    family: str | None = None  # the trainer that made the model
    details: dict[str, Any] = field(default_factory=dict)  # the trainer's own record; JSON values only
    usual_gap: int = 0  # a slow sensor gives no measurement for so many steps in a row, which is no fault
    stands_in: bool = False  # any input may be missing: where the model cannot do without, its last value stands in
    ancestor_sha256: str = ""  # of the model that this one was upgraded from, whose learned state it still loads

    def mask(self, flag: str) -> int:
        return 1 << list(self.flags).index(flag)

    @property
    def classifies(self) -> bool:
        """Whether a trainer made it to give a class. Its evidence for that builds up from step to step."""
        return self.family is not None and any(signal.labels for signal in self.arguments["out"].signals)

    @property
    def inputs(self) -> list[Argument]:
        return [argument for argument in self.arguments.values() if not argument.is_output]

    @property
    def outputs(self) -> list[Argument]:
        return [argument for argument in self.arguments.values() if argument.is_output]

    @property
    def routine(self) -> tuple[str, ...]:
        """The entry points that one sample goes through."""
        return tuple(name for name, entry in self.entries.items() if entry.routine)

    @property
    def per_sample(self) -> tuple[str, ...]:
        """The routine without the queries, such as a forecast, which change nothing and are called when wanted."""
        return tuple(name for name in self.routine if name == "step" or self.entries[name].updates)

    def may_be_missing(self, signal: Signal) -> bool:
        """Of an input."""
        return signal.optional or self.stands_in

    def result_tensors(self, entry: Entry) -> list[str]:
        outputs = [signal.tensor for name in entry.outputs for signal in self.arguments[name].signals]
        return [*outputs, *entry.updates.values(), *entry.flags.values()]
