"""Packs the control signals into the sequencer's memory.

Most signals matter in only a few cycles. Bits that never have to differ share one column of the memory.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fixwing_codegen.arrays import Bools
from fixwing_codegen.backends.verilog.nets import Field

_MOST_WORDS_IN_LUTS = 192  # a longer schedule takes over three LUTs for each bit of its word


def cycle_mask(cycles: Sequence[int]) -> int:
    """A bit for each of the cycles."""
    flags = np.zeros(max(cycles, default=0) + 1, bool)
    flags[list(cycles)] = True
    return _as_number(flags)


def _as_number(flags: Bools) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


@dataclass
class _Column:
    """The cycles in which a bit must be high, and those in which it must be low."""

    ones: int
    zeros: int


class Control:
    def __init__(self, fields: list[Field], length: int) -> None:
        self._length = length
        needs = {(field, bit): need for field in fields for bit, need in enumerate(self._needs(field))}
        self._columns: list[_Column] = []
        fussiest_first = sorted(needs, key=lambda key: -(needs[key].ones | needs[key].zeros).bit_count())
        places = {key: self._place(needs[key]) for key in fussiest_first}
        self.bits = len(self._columns)
        # Each field's bits in the word, the highest first.
        self.places = {field: [places[field, bit] for bit in reversed(range(field.bits))] for field in fields}

    def _needs(self, field: Field) -> Iterable[_Column]:
        values, matters = np.zeros(self._length, np.int64), np.full(self._length, field.quiet is None)
        for span in field.quiet or ():
            matters[span.start : span.stop] = True
        values[list(field.values)], matters[list(field.values)] = list(field.values.values()), True
        for bit in range(field.bits):
            is_high = (values >> bit & 1).astype(bool)
            yield _Column(_as_number(is_high), _as_number(matters & ~is_high))

    def _place(self, need: _Column) -> int:
        for place, column in enumerate(self._columns):
            if not (column.ones & need.zeros or column.zeros & need.ones):
                column.ones |= need.ones
                column.zeros |= need.zeros
                return place
        self._columns.append(_Column(need.ones, need.zeros))
        return len(self._columns) - 1

    @property
    def suits_block_ram(self) -> bool:
        """Such a core reuses its units much, and is built for size. Its tables of curves go there too."""
        return self._length > _MOST_WORDS_IN_LUTS

    @property
    def words(self) -> list[int]:
        size = -(-self._length // 8)
        packed = np.array([np.frombuffer(column.ones.to_bytes(size, "little"), np.uint8) for column in self._columns])
        return [_as_number(word) for word in np.unpackbits(packed, axis=1, count=self._length, bitorder="little").T]
