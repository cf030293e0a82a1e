"""Keeps flags raised for as long as a bad sample still matters.

A check can raise a *cause*: a status bit above the flags, which the caller never sees. Each cause has a hold, which
keeps a count of doubt in the state. Every routine entry point ends by updating its holds.
"""

from dataclasses import dataclass

import numpy as np

from fixwing_codegen.arrays import Ints

MOST_DOUBT, MOST_PARTS = 2**28 - 1, 7  # so that all arithmetic on a count fits 32 bits


@dataclass(frozen=True)
class Fading:
    """Each event adds ``size`` to the doubt, up to ``most``. Each step takes off 1, and ``parts`` in ``2**shift``.

    With no ``parts`` that is a countdown, which suits a window. With some, doubt builds and fades as a filter's error
    does. The share is at most 1, so a step never takes the doubt below -1.
    """

    size: int = 1
    most: int = 1
    parts: int = 0
    shift: int = 0
    is_final: bool = False  # it never fades

    @property
    def bits(self) -> int:
        """Only so many low bits of the stored count are read, so any bytes in the state are a valid count."""
        return self.most.bit_length()

    @property
    def steps_after_one(self) -> int:
        return self._steps(self.size)

    def describe(self) -> str:
        if self.is_final:
            return "until init"
        once, most = self.steps_after_one, self._steps(self.most)
        if not most:
            return "for that step alone"
        return f"for {once:,} more step{'s' * (once != 1)}" + (f", and up to {most:,} after many" * (most > once))

    def _steps(self, doubt: int) -> int:
        """That follow the one with this much doubt, and have some left."""
        steps = 0
        while share := doubt * self.parts >> self.shift:  # a stretch over which each step takes the same off
            lowest = -(-(share << self.shift) // self.parts)
            count = (doubt - lowest) // (share + 1) + 1
            doubt, steps = doubt - count * (share + 1), steps + count
        return max(steps + doubt - 1, 0)

    def after_step(self, doubt: Ints) -> Ints:
        if self.is_final:
            return doubt
        return np.maximum(doubt - 1 - (doubt * self.parts >> self.shift), 0)

    def after_events(self, doubt: Ints, events: Ints) -> Ints:
        return np.minimum(doubt + events * self.size, self.most)


@dataclass(frozen=True)
class Hold:
    state: str  # one 32-bit element: the doubt
    cause: int  # the status bit that adds to it
    flags: int  # raised while there is any
    fading: Fading

    def update(self, stored: Ints, status: Ints, is_step: bool) -> tuple[Ints, Ints]:
        """The next stored count, and the status as the caller gets it."""
        doubt = stored & ((1 << self.fading.bits) - 1)
        doubt = self.fading.after_step(doubt) if is_step else doubt
        doubt = self.fading.after_events(doubt, status // self.cause & 1)
        return doubt, status & ~self.cause | np.where(doubt > 0, self.flags, 0)
