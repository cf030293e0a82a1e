"""The integer program: what every target implements, bit for bit."""

from dataclasses import dataclass

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.graph.interface import Interface
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.holds import Hold
from fixwing_codegen.ir.stages import Map, Stage


@dataclass(eq=False)
class Port:
    """An argument or a state, and what its codes mean: ``value = offset + scale * code``."""

    buffer: Buffer
    scale: Floats
    offset: Floats
    lo: Ints  # the codes that stand for values; the type's least is left out where it means "missing"
    hi: Ints
    valid_lo: Ints  # the calibrated or declared range, in codes
    valid_hi: Ints
    has_every_code: bool = False  # a quantised model's: each code from ``lo`` to ``hi`` is a value

    @property
    def missing(self) -> int:
        return -(1 << (self.buffer.bits - 1))

    @property
    def input_ends(self) -> tuple[int, int]:
        """Where the conversion of an input saturates."""
        return (
            (int(self.lo.min()), int(self.hi.max())) if self.has_every_code else (self.missing + 1, -self.missing - 1)
        )

    @property
    def has_no_spare_code(self) -> bool:
        """Even the type's least code is a value, so none can stand for NaN."""
        return self.input_ends[0] == self.missing

    def encode(self, values: Floats) -> Ints:
        """The nearest codes, saturated. As in NAME_float.h, NaN and the infinities give the type's least code."""
        lo, hi = self.input_ends if self.buffer.kind == "input" else (self.lo, self.hi)
        # In place, since on a long log fresh memory costs more than the arithmetic.
        with np.errstate(over="ignore"):
            codes = np.subtract(values, self.offset, dtype=float)
            codes /= self.scale
        codes += 0.5
        np.clip(np.floor(codes, out=codes), lo, hi, out=codes)
        np.copyto(codes, self.missing, where=~np.isfinite(values))
        return codes.astype(np.int64)

    def decode(self, codes: Ints) -> Floats:
        return self.offset + self.scale * codes


@dataclass(eq=False)
class Program:
    name: str
    model_sha256: str
    interface: Interface
    arguments: dict[str, Port]
    states: dict[str, Port]
    initial: dict[str, Ints]
    functions: dict[str, tuple[Stage, ...]]  # by entry point
    holds: tuple[Hold, ...] = ()

    def causes_of(self, entry: str) -> int:
        """The causes that an entry point can raise."""
        masks = {check.mask for stage in self.functions[entry] if isinstance(stage, Map) for check in stage.checks}
        return sum(hold.cause for hold in self.holds if hold.cause in masks)

    def updates(self, entry: str, hold: Hold) -> bool:
        """Whether an entry point writes a hold's count. The other routine ones only read it."""
        return entry == "step" or bool(self.causes_of(entry) & hold.cause)

    @property
    def initial_state(self) -> Ints:
        """All states, joined in order. Targets are compared in this layout."""
        return np.concatenate([np.zeros(0, np.int64), *(self.initial[name] for name in self.states)])

    @property
    def state_spans(self) -> dict[str, slice]:
        ends = np.cumsum([port.buffer.size for port in self.states.values()], dtype=int).tolist()
        ports = self.states.items()
        return {name: slice(end - port.buffer.size, end) for (name, port), end in zip(ports, ends, strict=True)}
