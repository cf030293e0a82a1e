"""Lowers a linear layer to a ``Dot``, with the scales that suit whatever reads it."""

from collections.abc import Hashable

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import nodes
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.expr import Load
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.ir.stages import Dot, View, column_bounds, dot_bounds
from fixwing_codegen.quantize import grids
from fixwing_codegen.quantize.arithmetic import FAST
from fixwing_codegen.quantize.covariances import can_be_bytes, layer_key
from fixwing_codegen.quantize.fixed import Fixed
from fixwing_codegen.quantize.free_scales import free_reaches
from fixwing_codegen.quantize.precision import Precision
from fixwing_codegen.quantize.values import Values
from fixwing_codegen.quantize.weights import Columns, IntegerLayer, quantize_layer, whole_widths

_HARMLESS_BEFORE_SQUASHING = 2.0**-12  # about a ten-thousandth of the range of tanh, at its steepest


class LayerLowering:
    def __init__(self, computed: Values, precision: Precision) -> None:
        graph, calibration = computed.graph, computed.calibration
        self.computed, self.graph, self.calibration, self.precision = computed, graph, calibration, precision
        self.stages, self.arithmetic = computed.stages, computed.stages.arithmetic
        self._is_quantised = graph.is_quantised
        self._layers: dict[Hashable, tuple[IntegerLayer, Interval]] = {}
        self._free_reaches = free_reaches(graph, calibration)
        self._readers: list[set[type]] = [set() for _ in graph.nodes]
        self._functions: list[set[str]] = [set() for _ in graph.nodes]  # that each node is an argument of
        for place, node in reversed(list(enumerate(graph.nodes))):
            # What is only added to or clipped on its way into a function is that function's argument too.
            passes_on = isinstance(node, nodes.Affine | nodes.Clip) or getattr(node, "op", "") == "add"
            fed = {node.op} if isinstance(node, nodes.Function) else self._functions[place] if passes_on else set()
            for index in {int(i) for ids in node.operands for i in np.unique(graph.owner_indices(ids))}:
                self._readers[index] |= {type(node), nodes.Function} if fed else {type(node)}
                self._functions[index] |= fed

    def lower(self, node: nodes.Linear, narrowed: Values) -> Fixed:
        """``narrowed`` holds its operand."""
        arithmetic, ids, rows = self.arithmetic, node.operands[0], len(node.bias)
        views, scale, offset = narrowed.columns(ids, together=node.groups > 1)
        result = self.computed.blank(node.ids)
        if self._is_quantised and (exact := self._exact_layer(node, scale, offset, column_bounds(views))):
            return self._summed(node, views, *exact, np.zeros(rows))
        place = int(self.graph.owner_indices(node.ids[0]))
        readers, is_squashed = self._readers[place], self._functions[place] <= {"tanh", "sigmoid"}
        # Rows far from zero keep their centre as an offset, unless a reader would only have to add it back.
        centre, half = (result.low + result.high)[:rows] / 2, (result.high - result.low)[:rows] / 2
        centre = np.where((readers <= {nodes.Linear, nodes.Affine}) & (np.abs(centre) > 3 * half), centre, 0.0)
        centre = centre.astype(np.float16 if np.abs(centre).max() < 6e4 else np.float32).astype(float)
        codes = column_bounds(views)
        is_bytes = node.stage in self.precision.byte_stages and can_be_bytes(node)
        x = Columns(scale, offset, self.calibration.mean[ids[0]], whole_widths(codes))
        wide_sum = node.wide or arithmetic.level > FAST or codes.bits > 16
        reach = self._free_reaches.get(node) if arithmetic.level == FAST else None
        result_scale = None if reach is None else arithmetic.headroom * reach / 2**15
        parts = (node.weights, node.bias, centre, x.scale, x.offset, *x.codes)
        key = (
            wide_sum,
            arithmetic.level,
            is_bytes,
            node.weights.shape,
            reach is None,
            *(part.tobytes() for part in parts),
        )
        if key not in self._layers:
            spread = 0 if arithmetic.level > FAST else None if nodes.Function in readers else 2 if readers else 0
            layer = quantize_layer(
                node.weights,
                node.bias - centre,
                x,
                weight_bits=8 if is_bytes else arithmetic.bits,
                wide_sum=wide_sum,
                spread=spread,
                harmless_error=_HARMLESS_BEFORE_SQUASHING if is_squashed else 0.0,
                result_scale=result_scale,
                covariance=self.precision.covariances.get(layer_key(node)) if is_bytes else None,
            )
            self._layers[key] = layer, dot_bounds(layer.weights, layer.bias, x.codes)
        return arithmetic.fit_word(self._summed(node, views, *self._layers[key], centre))

    def _exact_layer(
        self, node: nodes.Linear, scale: Floats, offset: Floats, codes: Interval
    ) -> tuple[IntegerLayer, Interval] | None:
        layer = grids.exact_layer(node.weights, node.bias, scale, offset, codes.bits)
        if layer is None:
            return None
        sums = dot_bounds(layer.weights, layer.bias, codes)
        readers = self._readers[int(self.graph.owner_indices(node.ids[0]))]
        return (layer, sums) if sums.bits <= 32 or readers == {nodes.Round} else None

    def _summed(
        self, node: nodes.Linear, views: tuple[View, ...], layer: IntegerLayer, sums: Interval, centre: Floats
    ) -> Fixed:
        positions, result = len(node.operands[0]), self.computed.blank(node.ids)
        out = Buffer(node.name or "sums", "scratch", np.tile(sums.lo, positions), np.tile(sums.hi, positions))
        self.stages.list.append(Dot(node.stage, views, layer.weights, layer.bias, out))
        sums_read = Load(out, np.arange(out.size))
        result = result.recoded(sums_read, np.tile(layer.scale, positions), np.tile(centre, positions))
        out.meaning = self.computed.meaning(node.ids, result.scale, result.offset)
        return result
