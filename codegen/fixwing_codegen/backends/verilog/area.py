"""What the parts of a core cost in six-input LUTs, as yosys maps them. The estimates only have to rank designs."""

from collections.abc import Sequence
from typing import NamedTuple

from fixwing_codegen.backends.verilog.flow import Kind
from fixwing_codegen.backends.verilog.packing import ArrayShape

DSP_LUTS = 40  # what a multiplier is taken to be worth
TABLE_LUTS = 130
PARKING_LUTS = 24  # a row's RAM of partial sums
RAM_PORT_INPUTS = 3  # of a multiplexer, which cost as much as to read a state's RAM
_CONTROL_LUTS = 2.0  # a bit of a control signal, which shares its column of the schedule
_SMALL_MULTIPLEXERS = (0, 0, 0.7, 1, 1.1, 1.8, 2, 2.5)  # a bit, by the number of inputs


class OperandShape(NamedTuple):
    bits: int
    is_constant: bool


def array_luts(array: ArrayShape) -> int:
    weights, pairing = 12 * array.columns, (16 * array.columns + 32) * array.is_paired
    return array.rows * (60 + (32 + DSP_LUTS) * array.products + weights + pairing) + 50 * array.columns


def unit_luts(kind: Kind, bits: int, operands: Sequence[OperandShape]) -> float:
    """Without the multiplexers before it. ``bits`` is the width of its result."""
    widest = max(operand.bits for operand in operands)
    has_constant = any(operand.is_constant for operand in operands)
    comparison = widest * (0.25 if has_constant else 0.7)
    match kind.op:
        case "multiply" | "lookup":
            return DSP_LUTS + TABLE_LUTS * bool(kind.table)
        case "copy":
            return 0
        case "add":
            return 1 if has_constant else widest
        case "subtract":
            return 1 if operands[1].is_constant else widest
        case "less" | "equal":
            return comparison
        case "check":
            return sum(widest * (0.15 if bound.is_constant else 0.7) for bound in operands[1:]) + 2
        case "maximum" | "minimum":
            return comparison + bits
        case "shift" | "bit_length":
            return 3 * widest
        # These two partly share the LUTs of the multiplexer after them. A constant may need only a flip-flop's reset.
        case "select":
            return bits * (0.25 if has_constant else 0.7) + 1
        case "clamp":
            return bits * 0.7 + 2
    return bits + 2


def multiplexer_luts(bits: int, variables: int, constants: int) -> float:
    """One constant is free, since a flip-flop can be set or reset. Several make one more input."""
    inputs = variables + (constants > 1)
    each = _SMALL_MULTIPLEXERS[inputs] if inputs < len(_SMALL_MULTIPLEXERS) else 0.45 * inputs
    table = min(bits, 2 * (constants - 1)) if constants else 0
    control = (variables - 1).bit_length() + constants.bit_length() if variables + constants > 1 else 0
    return bits * each + table + _CONTROL_LUTS * control


def waiting_luts(bits: int, values: int) -> float:
    """A few values wait in a register, and more in a RAM."""
    return min(_CONTROL_LUTS * (2 * values - 1), 0.7 * bits + 10)
