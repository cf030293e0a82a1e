"""Turns a linear layer into integer weights whose sums provably fit."""

from dataclasses import dataclass

import numpy as np

from fixwing_codegen.arrays import Floats, Ints, by_row
from fixwing_codegen.ir.expr import bit_length
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.quantize.fixed import INT32_BUDGET, ceil_log2, power_of_two

_DAMPING = 0.03  # of the mean variance of a layer's columns


@dataclass(frozen=True)
class Columns:
    """What a layer's input codes mean."""

    scale: Floats
    offset: Floats
    mean: Floats
    codes: Interval


@dataclass(frozen=True)
class IntegerLayer:
    weights: Ints
    bias: Ints
    scale: Floats  # of each row's sum


def whole_widths(codes: Interval) -> Interval:
    """Ranges rounded out to whole bits, so that a layer gets the same weights at every time step."""
    top = 1 << bit_length(np.maximum(codes.hi, -codes.lo - 1))
    return Interval(np.where(codes.lo < 0, -top, 0), top)


def _like_weights(x: Columns, weights: Floats) -> Columns:
    scale, offset, mean, lo, hi = (by_row(figures, weights) for figures in (x.scale, x.offset, x.mean, *x.codes))
    return Columns(scale, offset, mean, Interval(lo, hi))


def _binary_scales(finest: Floats, spread: int | None, harmless: float) -> Floats:
    exponents = ceil_log2(finest)
    exponents = np.where(finest > 0, exponents, exponents.max() if finest.any() else 0)
    lost = exponents.max() - exponents
    is_harmless = 2.0 ** exponents.max() <= harmless
    if (is_harmless or np.median(lost) <= 2) if spread is None else lost.max() <= spread:
        exponents = np.full_like(exponents, exponents.max())
    return power_of_two(exponents)


def _one_shift_from(wanted: Floats, finest: Floats) -> Floats:
    """A row that the shift does not suit gives up bits of its weights or of its result, whichever is in excess."""
    shift = ceil_log2(np.quantile(wanted / finest, 0.75, method="higher"))
    scale = np.maximum(finest, wanted / power_of_two(shift))
    return _on_a_grid(scale)


def _on_a_grid(scale: Floats) -> Floats:
    """A coarse one, so that machines' last digits do not decide the weights."""
    step = power_of_two(ceil_log2(scale) - 5)
    return np.ceil(scale / step) * step


def _rounded_together(exact: Floats, covariance: Floats, most: int) -> Floats:
    """Rounds a column at a time, and moves the later ones to undo that for likely inputs, as GPTQ does.

    ``covariance`` is that of the columns' codes. Damping keeps the error small for unlikely inputs too.
    """
    groups, columns, _ = covariance.shape
    variance = np.einsum("gii->gi", covariance)
    order = np.argsort(-np.round(np.log2(np.maximum(variance.sum(axis=0), 1.0))), kind="stable")
    damping = _DAMPING * np.maximum(variance.mean(axis=1), 1.0)[:, None, None] * np.eye(columns)
    # Of the matrix in reverse order, so that each column's row weighs the errors of those before it.
    lower = np.linalg.cholesky((covariance[:, order[:, None], order] + damping)[:, ::-1, ::-1])[:, ::-1, ::-1]
    carried = np.ascontiguousarray((lower / np.einsum("gii->gi", lower)[:, None, :]).swapaxes(1, 2))
    wanted = np.ascontiguousarray(exact.reshape(groups, -1, columns).swapaxes(1, 2)[:, order])
    errors = np.zeros_like(wanted)
    for k in range(columns):
        moved = wanted[:, k] + (carried[:, k, None, :k] @ errors[:, :k])[:, 0]
        errors[:, k] = wanted[:, k] - np.clip(np.round(moved), -most, most)
    return np.round(wanted - errors)[:, np.argsort(order)].swapaxes(1, 2).reshape(exact.shape)


def quantize_layer(
    weights: Floats,
    bias: Floats,
    x: Columns,
    *,
    weight_bits: int,
    wide_sum: bool,
    spread: int | None,
    harmless_error: float = 0.0,
    result_scale: Floats | None = None,
    covariance: Floats | None = None,
) -> IntegerLayer:
    """Each row gets the finest power-of-two scale that fits, or all get one if that costs at most ``spread`` bits.

    With no ``spread`` the rows feed one activation, where only absolute error counts: the typical row then decides.
    They also get one scale if rounding to it moves a sum by no more than ``harmless_error`` RMS, at full scale.

    ``result_scale`` is the best for each row's narrowed result, if its readers take any scale for free. The rows'
    scales are then no powers of two, and one shift leads from all of them to about those.

    Weights of 8 bits have none to spare, so each row takes its finest scale. ``covariance`` is that of their columns.
    """
    column_scale = x.scale.reshape(-1, 1, weights.shape[1])
    x = _like_weights(x, weights)
    per_code = weights * x.scale
    bias = bias + (weights * x.offset).sum(axis=1)
    lo, hi = per_code * x.codes.lo, per_code * x.codes.hi
    worst = np.maximum(np.maximum(lo, hi).sum(axis=1), -np.minimum(lo, hi).sum(axis=1)) + np.abs(bias)
    # Rounding can add half a code to every weight.
    budget = (2.0**56 if wide_sum else INT32_BUDGET) - x.codes.magnitude.sum(axis=1)
    largest = np.abs(per_code).max(axis=1)
    finest = np.maximum(worst / np.maximum(budget, 2.0**16), largest / (2 ** (weight_bits - 1) - 1))
    if weight_bits == 8 and finest.any():
        scale = _on_a_grid(np.maximum(finest, finest.max() * 2.0**-12))
    elif result_scale is None or not finest.all():
        error_in_codes = np.linalg.norm(x.codes.magnitude.astype(float), axis=1).max() / np.sqrt(12)
        scale = _binary_scales(finest, spread, harmless_error / max(error_in_codes, 1.0))
    else:
        scale = _one_shift_from(result_scale, finest)
    exact = per_code / scale[:, None]
    if covariance is None:
        rounded = np.round(exact)
    else:
        of_codes = covariance / column_scale / column_scale.swapaxes(1, 2)
        rounded = _rounded_together(exact, of_codes, 2 ** (weight_bits - 1) - 1)
    # The bias takes back what rounding the weights does to a typical input.
    typical = np.clip(np.round((x.mean - x.offset) / x.scale / 64) * 64, x.codes.lo, x.codes.hi)
    corrected = bias / scale + ((exact - rounded) * typical).sum(axis=1)
    return IntegerLayer(rounded.astype(np.int64), np.round(corrected).astype(np.int64), scale)
