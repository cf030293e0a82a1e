"""The learner's number formats. All are declared: a few excerpts of a log cannot show what years of learning reach."""

from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Operand, Tensor
from fixwing_codegen.graph.interface import Format
from fixwing_trainer.engine.basis import INPUT_LIMIT
from fixwing_trainer.engine.rule import ERROR_LIMIT, OUTPUT_LIMIT
from fixwing_trainer.engine.terms import POSITION_LIMIT

Updates = dict[str, Operand]  # new values, by state

WHOLE = Format(step=1.0)
FRACTION = Format(16, 0.0, 1.0)
INPUT = Format(16, -INPUT_LIMIT, INPUT_LIMIT)
FINE_INPUT = Format(28, -INPUT_LIMIT, INPUT_LIMIT)
POSITION = Format(16, -POSITION_LIMIT, POSITION_LIMIT)
MONOMIAL = Format(16, -2.0, 2.0)
OUTPUT = Format(16, -OUTPUT_LIMIT, OUTPUT_LIMIT)
FINE_OUTPUT = Format(24, -OUTPUT_LIMIT, OUTPUT_LIMIT)
PARTIAL = Format(28, -16 * OUTPUT_LIMIT, 16 * OUTPUT_LIMIT)  # a term of an output, which others may cancel
WEIGHT = Format(30, -OUTPUT_LIMIT, OUTPUT_LIMIT)
ERROR = Format(16, -ERROR_LIMIT, ERROR_LIMIT)


def held(value: Tensor, format: Format) -> Tensor:
    """``value`` clamped to a format, and rounded to it in integers."""
    return ops.quantize(value, format.low, format.high, bits=format.bits)


def is_set(state: Tensor, name: str) -> Tensor:
    """Whether a WHOLE state is above 0, under the name that the generated code gives that."""
    return (state > 0.5).named(name)
