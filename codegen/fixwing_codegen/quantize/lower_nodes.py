"""Lowers each kind of graph node to stages of the integer program, one op a stage."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.graph import nodes
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import SATURATED, Format
from fixwing_codegen.ir import compose
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.expr import Expr, Load, Maximum, Minimum
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.quantize import floors, functions, grids
from fixwing_codegen.quantize.arithmetic import BITS_WORTH_A_PROOF, FAST, Arithmetic
from fixwing_codegen.quantize.calibrate import Calibration
from fixwing_codegen.quantize.fixed import Fixed, ceil_log2, is_power_of_two, power_of_two
from fixwing_codegen.quantize.forests import ForestLowering
from fixwing_codegen.quantize.layers import LayerLowering
from fixwing_codegen.quantize.ports import binary_encoding
from fixwing_codegen.quantize.precision import Precision
from fixwing_codegen.quantize.reductions import ReductionLowering
from fixwing_codegen.quantize.values import Stages, Values
from fixwing_codegen.quantize.witness import Pairing

_MOST_THIN_COLUMNS = 32


class NodeLowering:
    def __init__(self, graph: Graph, calibration: Calibration, precision: Precision) -> None:
        self.graph, self.calibration, self.precision = graph, calibration, precision
        self.arithmetic = Arithmetic(precision.headroom, graph.interface.mask(SATURATED))
        convolutions = [node for node in graph.nodes if isinstance(node, nodes.Linear) and node.slides]
        self.arithmetic.is_convolutional = bool(convolutions)
        self._thin_stages = {node.stage for node in convolutions if node.weights.shape[1] <= _MOST_THIN_COLUMNS}
        self._is_quantised = graph.is_quantised
        self.stages = Stages(self.arithmetic)
        self.computed = Values(graph, calibration, self.stages, lazy=True)
        self.missing = Values(graph, calibration, self.stages)
        self._layers = LayerLowering(self.computed, precision)
        self._reductions, self._forests = ReductionLowering(self.computed), ForestLowering(self.computed)
        self.pairings: dict[Expr | Buffer, Pairing] = {}
        self._narrowed: dict[tuple[int, bool], Values] = {}
        self.channel_scales: dict[Hashable, np.ndarray] = {}
        self._proven_scales: dict[Hashable, float] = {}

    def enter(self, stage: str) -> None:
        self.stages.title, self.arithmetic.level = stage, self.precision.levels.get(stage, FAST)
        # A convolutional network is deep, so it gives up bits to spare a clamp only where its sums cost little more.
        can_spare = not self.arithmetic.is_convolutional or stage in self._thin_stages
        self.arithmetic.proof_bits = BITS_WORTH_A_PROOF if can_spare else 0

    def lower(self, node: nodes.Node) -> None:
        self.enter(node.stage)
        match node:
            case nodes.Source() | nodes.Constant():
                pass
            case nodes.Linear():
                operand = self.narrowed(node.operands[0], centred=True)
                self.computed.put(node.ids, self._layers.lower(node, operand), node.name)
            case nodes.Pack():
                self._pack(node)
            case nodes.Round():
                self._round(node)
            case nodes.Reduce():
                result = self._reductions.lower(node)
                assert isinstance(result.expr, Load)
                self.pairings[result.expr.buffer] = Pairing(node, np.arange(node.size), result, ())
                self.computed.put(node.ids, result, node.name)
            case nodes.Forest():
                self.computed.put(node.ids, self._forests.lower(node), node.name)
            case nodes.Affine():
                for places, x in self.computed.pieces(node.operands[0]):
                    value = _affine(x, node.gain[places], node.shift[places], self.computed.blank(node.ids[places]))
                    self.computed.put(node.ids[places], value, node.name)
            case _:
                order = self.computed.storage_order(node.operands[0])
                for part in self._like_sized(node, order):
                    result = self._elementwise(node, part)
                    own, *operands = self.arithmetic.paired.pop() if self.arithmetic.paired else (result,)
                    self.pairings[own.expr] = Pairing(node, part, own, tuple(operands))
                    self.computed.put(node.ids[part], result, node.name)

    def _pack(self, node: nodes.Pack) -> None:
        ids = node.operands[0]
        packed = self.narrowed(ids, centred=True).pack(ids)
        self.computed.put(node.ids, packed)
        if self._is_quantised:
            # The copy has the same codes, so later readers, such as a residual sum, need no array of their own.
            for values in (self.computed, *self._narrowed.values()):
                values.prefer_copy(ids.ravel(), packed)

    def _round(self, node: nodes.Round) -> None:
        order = self.computed.storage_order(node.operands[0])
        ids = node.operands[0][order]
        if terms := self._terms_of_sum(ids):
            parts = [(order, terms)]
        else:
            parts = [(order[places], [x]) for places, x in self.computed.pieces(ids)]
        for places, terms in parts:
            rounded = grids.rounded_sum(terms, node.grid, self.computed.blank(node.ids[places]))
            self.computed.put(node.ids[places], rounded, node.name)

    def _terms_of_sum(self, ids: Ints) -> list[Fixed]:
        """If the elements are sums of two narrow values, those. Each then needs only one factor to reach a grid."""
        owner, *others = self.graph.owners(ids)
        if others or not isinstance(owner, nodes.Elementwise) or owner.op != "add":
            return []
        terms = [self.computed.get(operand[ids - owner.start]) for operand in owner.operands]
        return terms if all(x.expr.bounds.bits <= 17 and x.constant is None for x in terms) else []

    def _like_sized(self, node: nodes.Node, order: Ints) -> list[Ints]:
        """A table has one scale, so where precision is wanted, elements of unlike size get a table each."""
        if self.arithmetic.level == FAST or not isinstance(node, nodes.Function) or node.op in ("tanh", "sigmoid"):
            return [order]
        size = np.maximum(-self.calibration.low, self.calibration.high)
        exponents = ceil_log2(size[np.array([node.ids[order], node.operands[0][order]])])
        bands = np.minimum(exponents.max(axis=1, keepdims=True) - exponents, 24) // 4
        _, group = np.unique(bands, axis=1, return_inverse=True)
        return [order[group.ravel() == number] for number in range(group.max() + 1)]

    def narrowed(self, ids: Ints, *, centred: bool) -> Values:
        """The elements narrowed, once for all their readers. Unless ``centred``, they also lose their offset."""
        key = (self.arithmetic.bits, centred)
        if key not in self._narrowed:
            self._narrowed[key] = Values(self.graph, self.calibration, self.stages)
        values = self._narrowed[key]
        pending = np.unique(ids[~values.has(ids)])
        owners = self.graph.owner_indices(pending)
        for owner in np.unique(owners):
            some = pending[owners == owner]
            some = some[self.computed.storage_order(some)]
            x = self.computed.get(some)
            offset = self.arithmetic.natural_offset(x) if centred else np.zeros(x.size)
            bits = max(self.arithmetic.bits, x.bits)
            if x.expr.bounds.bits <= bits and (centred or not x.offset.any()):
                values.put(some, x)
            elif centred and not offset.any():
                values.put(some, self.narrowed(some, centred=False).get(some))
            else:
                values.put(some, self._narrow(some, x, bits, offset), self.graph.nodes[owner].name)
        return values

    def _narrow(self, ids: Ints, x: Fixed, bits: int, offset: np.ndarray) -> Fixed:
        if not self.calibration.repeated[ids].all():
            return self.arithmetic.narrow(x, bits, offset)
        # Every time step takes the first one's format, so that all can share their weights and their code.
        key = (bits, self.calibration.channel[ids].tobytes(), bool(offset.any()))
        proven = (x.scale * power_of_two(self.arithmetic.proven_shifts(x, bits, offset))).max()
        self._proven_scales[key] = max(proven, self._proven_scales.get(key, 0.0))
        if key not in self.channel_scales:
            shifts = self.arithmetic.narrowing_shifts(x, bits, offset, repeated=True)
            self.channel_scales[key] = x.scale * power_of_two(shifts)
        return self.arithmetic.narrow(x, bits, offset, ceil_log2(self.channel_scales[key] / x.scale))

    def scales_worth_a_proof(self) -> dict[Hashable, np.ndarray]:
        """Formats for values that outgrew their first step's, such as a window's cell state, but only just."""
        chosen = self.channel_scales
        return {
            key: np.full_like(chosen[key], proven)
            for key, proven in self._proven_scales.items()
            if chosen[key].max() < proven <= chosen[key].min() * 2**BITS_WORTH_A_PROOF
        }

    def _elementwise(self, node: nodes.Node, order: Ints) -> Fixed:
        arithmetic, result = self.arithmetic, self.computed.blank(node.ids[order])
        operands = [ids[order] for ids in node.operands]
        if isinstance(node, nodes.Elementwise) and node.op == "is_missing":
            known = self.missing.has(operands[0]).all()
            return self.missing.get(operands[0]) if known else result.recoded(compose.const(0), 1.0)
        if isinstance(node, nodes.Elementwise) and node.op == "multiply":
            factors = self.narrowed(np.concatenate(operands), centred=False)
            a = factors.get(operands[0])
            return arithmetic.multiply(a, a if (operands[0] == operands[1]).all() else factors.get(operands[1]), result)
        x, *others = (self.computed.get(ids) for ids in operands)
        if floors.is_steep_near_zero(node) and (share := self.precision.floors.get(floors.key(node))):
            floors.watch(arithmetic, (x, *others)[-1], share)
        match node:
            case nodes.Clip():
                after_layer = all(isinstance(owner, nodes.Linear) for owner in self.graph.owners(operands[0]))
                return arithmetic.clip(x, node.low[order], node.high[order], result, narrow=after_layer)
            case nodes.Quantize():
                return self._quantize(node, order, x, result)
            case nodes.Function():
                return functions.apply_function(arithmetic, node, x, result)
            case nodes.Elementwise(op="divide"):
                return functions.divide(arithmetic, x, others[0], result)
            case nodes.Elementwise(op="maximum" | "minimum"):
                return arithmetic.choose(Maximum if node.op == "maximum" else Minimum, x, others[0], result)
            case nodes.Elementwise():
                return getattr(arithmetic, node.op)(x, *others, result)
        raise NotImplementedError(node)

    def _quantize(self, node: nodes.Quantize, order: Ints, x: Fixed, result: Fixed) -> Fixed:
        low, high, step = (None if v is None else tuple(v[order]) for v in (node.low, node.high, node.step))
        bits = node.bits if step else max(node.bits, self.arithmetic.bits)
        if low is None and step is None and np.isfinite(x.resolution).all() and not is_power_of_two(x.scale):
            # An average is in its input's scale, from which a binary one is a 64-bit product away.
            kept = self.arithmetic.narrow(x, bits, x.offset)
            return replace(kept, resolution=kept.scale if node.bits > 16 else result.resolution, bits=bits)
        format = Format(bits, low, high, step)
        encoding = binary_encoding(format, bits, result.low, result.high, self.arithmetic.headroom, centred=False)
        if low is not None and x.expr.bounds.bits > 16 and not is_power_of_two(x.scale / encoding.scale):
            # Rescaling narrows first, and what lies beyond the declared range must not count as saturation there.
            x = self.arithmetic.clip(x, encoding.low, encoding.high, result, narrow=False)
        converted = self.arithmetic.rescale(x, encoding.scale, encoding.offset).expr
        if low is None:
            expr = self.arithmetic.saturate(converted, *Interval.signed(bits))
        else:
            ends = (np.round((end - encoding.offset) / encoding.scale) for end in (encoding.low, encoding.high))
            expr = compose.clamp(converted, *(np.clip(end, *Interval.signed(bits)) for end in ends))
        resolution = encoding.scale if node.bits > 16 else result.resolution
        return replace(result.recoded(expr, encoding.scale, encoding.offset), resolution=resolution, bits=bits)


def _affine(x: Fixed, gain: np.ndarray, shift: np.ndarray, result: Fixed) -> Fixed:
    signs = np.sign(gain)
    expr = compose.subtract(0, x.expr) if (signs < 0).all() else compose.multiply(x.expr, signs)
    size = np.where(gain == 0, np.abs(gain).max() or 1.0, np.abs(gain))
    numerator = _leak_numerator(x, gain)
    value = result.recoded(compose.multiply(expr, numerator), x.scale * size / numerator, x.offset * gain + shift)
    return replace(value, resolution=x.resolution * np.maximum(size, 1.0), bits=x.bits)


def _leak_numerator(x: Fixed, gain: Floats) -> int:
    """15 for a wide state times 15/16, and so on, or else 1. Multiplying by it keeps the scale a shift from its own."""
    if not np.isfinite(x.resolution).all() or np.ptp(gain) or not 0.5 < gain[0] < 1 or not is_power_of_two(1 - gain):
        return 1
    numerator = round(gain[0] / (1 - gain[0]))
    return numerator if x.expr.bounds.bits + numerator.bit_length() < 32 else 1
