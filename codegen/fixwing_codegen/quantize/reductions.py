"""Lowers sums, extremes and their places to a ``Reduce``, whose terms must share a format."""

from dataclasses import replace
from typing import cast

import numpy as np

from fixwing_codegen.arrays import Ints
from fixwing_codegen.graph import nodes
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.expr import Load
from fixwing_codegen.ir.stages import Reduce, ReduceOp, View, reduce_bounds
from fixwing_codegen.quantize.fixed import INT32_BUDGET, Fixed, ceil_log2, even_out, is_power_of_two, power_of_two
from fixwing_codegen.quantize.values import Values


class ReductionLowering:
    def __init__(self, computed: Values) -> None:
        self.computed, self.stages, self.arithmetic = computed, computed.stages, computed.stages.arithmetic

    def lower(self, node: nodes.Reduce) -> Fixed:
        ids, op = node.operands[0], cast(ReduceOp, node.op)
        unique, places = np.unique(ids, return_inverse=True)
        if op == "sum" and len(unique) < ids.size:
            unique, places = ids.ravel(), np.arange(ids.size)
        order = self.computed.storage_order(unique)
        x, places = self.computed.get(unique[order]), np.argsort(order)[places].reshape(ids.shape)
        x = self._in_one_format(x, places, op)
        stored = self.stages.stored(x, "terms")
        view = View(stored.buffer, stored.index[places])
        out = Buffer(node.name or op, "scratch", *reduce_bounds(op, view.bounds))
        self.stages.list.append(Reduce(node.stage, op, view, out))
        result, first = self.computed.blank(node.ids), places[:, 0]
        if op.startswith("arg"):
            return result.recoded(Load(out, np.arange(out.size)), 1.0)
        offset = x.offset[places].sum(axis=1) if op == "sum" else x.offset[first]
        result = result.recoded(Load(out, np.arange(out.size)), x.scale[first], offset)
        out.meaning = self.computed.meaning(node.ids, result.scale, result.offset)
        return replace(result, resolution=x.resolution[places].min(axis=1))

    def _in_one_format(self, x: Fixed, places: Ints, op: ReduceOp) -> Fixed:
        """``x`` with one scale in each row of ``places``, at which the result fits 32 bits; for a sum, any offsets."""
        first = places[:, :1]
        same_offset = op == "sum" or (x.offset[places] == x.offset[first]).all()
        reference = x.offset if same_offset else np.zeros(x.size)
        magnitude = np.max([np.abs(end - reference) for end in x.proven], axis=0)[places]
        needed = (magnitude.sum(axis=1) if op == "sum" else magnitude.max(axis=1)) / INT32_BUDGET
        anchor = x.scale[first[:, 0]]
        exact = same_offset and is_power_of_two(x.scale[places] / x.scale[first])
        finest = x.scale[places].min(axis=1) if exact else needed * 2
        coarsest = np.maximum(x.resolution[places].min(axis=1), finest)
        shifts = ceil_log2(np.minimum(np.maximum(needed, finest), coarsest) / anchor)
        # Rows that must lose bits have 31, and can spare a few more for one shift in common.
        wanted = anchor * power_of_two(even_out(shifts, 4) if shifts.min() > 0 else shifts)
        scale = np.zeros(x.size)
        scale[places] = wanted[:, None]
        if (scale[places] != wanted[:, None]).any():  # overlapping windows disagree
            scale[:] = wanted.max()
        # Bits far below the terms' range are not worth an instruction to round.
        rounded = np.isfinite(x.resolution).any() or (self.arithmetic.reach(x) < scale * 2**20).all()
        return self.arithmetic.rescale(x, scale, reference, rounded=bool(rounded))
