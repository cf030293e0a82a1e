"""The range that counts as calibrated: wide enough that fresh samples of the same kind seldom leave it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph.evaluate import Run, joined, parted
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Format
from fixwing_codegen.graph.nodes import Function
from fixwing_codegen.graph.ranges import Ranges
from fixwing_codegen.quantize.calibrate import channels

_RARE = 0.002  # the share of fresh steps that may pass each of the two limits
_BLOCKS, _FEWEST_SAMPLES = 10, 32
_TAIL = 0.1  # the share of an element's samples that show how far its tail reaches
_LEAST_TAIL, _MOST_TAILS = 0.02, 8.0  # of the element's range; of a margin, in tails
_MOST_ROWS = 1 << 16
_LEAST_IN_TIME = 0.04  # of the range: a signal that dwells, as a throttle does, has few independent samples


def with_margins(graph: Graph, ranges: Ranges, runs: Sequence[Run]) -> Ranges:
    """Elements that share a format, such as a signal at each step of a window, share their samples too."""
    low, high, rows, channel = ranges.low.copy(), ranges.high.copy(), joined(runs), channels(graph)
    argument, ids, values = graph.interface.arguments["in"], graph.inputs["in"].ids, rows["in"]
    for signal, span in argument.spans():
        if signal.wraps:
            low[ids[span]], high[ids[span]] = signal.wraps
    is_free = [s.format == Format(s.format.bits) and not s.wraps for s in argument.signals for _ in range(s.size)]
    varying = np.flatnonzero(np.array(is_free) & (high[ids] > low[ids]))
    if not len(varying) or len(values) < _FEWEST_SAMPLES:
        return replace(ranges, low=low, high=high)
    varying = varying[np.argsort(channel[ids[varying]], kind="stable")]
    ids, values = ids[varying], values[:: -(-len(values) // _MOST_ROWS), varying]
    _, firsts, group = np.unique(channel[ids], return_index=True, return_inverse=True)
    values = np.where(np.isnan(values), ranges.mean[ids], np.clip(values, low[ids], high[ids]))
    below, above = _margins(np.minimum.reduceat(values, firsts, axis=1), np.maximum.reduceat(values, firsts, axis=1))
    least = _LEAST_IN_TIME * (high - low)[ids] if graph.states else 0.0
    low[ids] -= np.maximum(below[group], least)
    high[ids] += np.maximum(above[group], least)
    return replace(ranges, low=low, high=high)


def stretched(graph: Graph, runs: Sequence[Run], seen: Ranges, wider: Ranges) -> list[Run]:
    """The runs, moved out from their mean until they fill the wider range. They show what the margins lead to."""
    rows = joined(runs)
    for name, values in rows.items():
        ids = graph.inputs[name].ids
        mean, is_above = seen.mean[ids], values > seen.mean[ids]
        with np.errstate(all="ignore"):
            up, down = (
                (new[ids] - mean) / (old[ids] - mean) for new, old in ((wider.high, seen.high), (wider.low, seen.low))
            )
        gains = np.nan_to_num(np.where(is_above, up, down), nan=1.0, posinf=1.0, neginf=1.0)
        rows[name] = np.clip(mean + (values - mean) * gains, wider.low[ids], wider.high[ids])
    return parted(rows, runs)


def with_room_for_state(graph: Graph, ranges: Ranges, growth: float) -> Ranges:
    """So many times as wide, for the state and for all that follows from it short of an activation.

    A cell that the samples never set counting shows little of how far it can go.
    """
    grows = np.zeros(graph.size, bool)
    grows[graph.state_ids] = True
    for node in graph.nodes:
        if not isinstance(node, Function) and any(grows[ids].any() for ids in node.operands):
            grows[node.ids] = True
    reach = np.zeros(graph.size)
    np.subtract(ranges.high, ranges.low, out=reach, where=grows & (ranges.high > ranges.low))
    reach *= (growth - 1) / 2
    return replace(ranges, low=ranges.low - reach, high=ranges.high + reach)


def _margins(lows: Floats, highs: Floats) -> Floats:
    """Below and above each channel, from its least and its most in each sample.

    There are two limits, and the nearer counts: one a multiple of the channel's tail beyond its end, and one a multiple
    of its deviation from its middle. Each multiple comes from leaving out each block of samples in turn, and seeing
    what the others would have needed to hold it.
    """
    count, width, sides = len(lows), highs.max(axis=0) - lows.min(axis=0), np.hstack([-lows, highs])
    least = np.maximum(_LEAST_TAIL * np.tile(width, 2), 1e-300)
    middle, shoulder = np.quantile(sides, [0.5, 1 - _TAIL], axis=0)
    blocks = np.array_split(sides - middle, _BLOCKS)
    ends, squares = (np.array([of(block) for block in blocks]) for of in (_ends, _upper_squares))
    end, deviation = ends.max(axis=0), np.maximum(np.sqrt(squares.sum(axis=0) / count), least)
    tail, by_tail, by_deviation = np.maximum(end + middle - shoulder, (end > 0) * deviation / 2), [], []
    for number, block in enumerate(blocks):
        others = np.delete(ends, number, axis=0).max(axis=0)
        spread = np.sqrt(np.delete(squares, number, axis=0).sum(axis=0) / (count - len(block)))
        # A channel that moves in this block alone, as a switch may, says nothing of how far tails reach.
        spread = np.where(others > 0, np.maximum(spread, least), np.inf)
        by_tail.append(((block - others) / np.maximum(others + middle - shoulder, spread / 2)).max(axis=1))
        by_deviation.append((block / spread).max(axis=1))
    tails, deviations = (np.quantile(np.concatenate(x), 1 - _RARE, method="higher") for x in (by_tail, by_deviation))
    # A few samples may show no excess by chance, so a margin is at least what an exponential tail would need.
    fewest_tails = max(np.log(2 / (_RARE * count)) / np.log(_TAIL * count), 0.0)
    tails = np.clip(tails * (1.2 + 4 / np.sqrt(count)), fewest_tails, _MOST_TAILS)
    reach = deviations * (1 + 1.5 / np.sqrt(count)) * deviation
    return np.clip(reach - end, fewest_tails * tail, tails * tail).reshape(2, -1)


def _ends(block: Floats) -> Floats:
    return block.max(axis=0)


def _upper_squares(block: Floats) -> Floats:
    return np.square(np.maximum(block, 0)).sum(axis=0)
