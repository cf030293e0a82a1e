"""Prints the gates of a circuit on ``ap_int``: each is a wire of its proven width, or a ``bool``."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fixwing_codegen.backends.cfamily.expressions import bare
from fixwing_codegen.backends.cfamily.wording import Wording
from fixwing_codegen.backends.glossary import as_condition
from fixwing_codegen.backends.hls.grids import Grids
from fixwing_codegen.backends.hls.outlines import is_switch
from fixwing_codegen.backends.hls.storage import ap_int
from fixwing_codegen.backends.remarks import Remark
from fixwing_codegen.backends.templates import macros
from fixwing_codegen.ir import expr as ops
from fixwing_codegen.ir.expr import Expr, Table
from fixwing_codegen.ir.interval import Interval

_EXACT = {ops.Add: "+", ops.Subtract: "-", ops.Multiply: "*"}  # ap_int widens these, so they cannot wrap
_TESTS = {ops.Less: "<", ops.Equal: "==", ops.Minimum: "<", ops.Maximum: ">"}
_LOGIC = {ops.Multiply: "&&", ops.Minimum: "&&", ops.Maximum: "||"}

Twins = dict[int, Any]  # what runs on one gate, by use; the first names the gate


@dataclass(frozen=True)
class Wire:
    text: str
    bits: int
    is_condition: bool = False
    is_constant: bool = False  # then the text is a plain integer, or an element of a table of them

    @property
    def number(self) -> str:
        return self.at(self.bits)

    def at(self, bits: int) -> str:
        is_typed = not (self.is_condition or self.is_constant) and ap_int(bits) == ap_int(self.bits)
        return self.text if is_typed else f"{ap_int(bits)}({self.text})"

    @property
    def condition(self) -> str:
        if self.is_constant and self.text.isdigit():
            return "true" if int(self.text) else "false"
        return self.text if self.is_condition else f"({self.text} != 0)"


def _hull(exprs: Iterable[Expr]) -> tuple[int, int]:
    lows, highs = zip(*(expr.bounds.hull for expr in exprs), strict=True)
    return min(lows), max(highs)


def _width(exprs: Iterable[Expr]) -> int:
    return Interval.of(*_hull(exprs)).bits


def first_of(twins: Twins) -> Any:
    return next(iter(twins.values()))


class WirePrinter:
    """A wire is wide enough for every use that needs it. In the others it idles, and nothing takes its value."""

    def __init__(self, wording: Wording, grids: Grids) -> None:
        self.wording, self.grids, self.truths = wording, grids, wording.glossary.truths
        self.lines: list[str] = []

    def operand(self, twins: Twins, wires: dict[int, Wire | None]) -> Wire:
        """From the wire that has it in each use, which is None for a constant."""
        turns: dict[Wire | None, list[int]] = {}
        for use, wire in wires.items():
            turns.setdefault(wire, []).append(use)
        options = [(wire or self._constant({use: twins[use] for use in uses}), uses) for wire, uses in turns.items()]
        (usual, usual_uses), *others = sorted(options, key=lambda option: -len(option[1]))
        if not others:
            return usual
        is_condition, bits = all(wire.is_condition for wire, _ in options), _width(twins.values())
        code = usual.text if is_condition else usual.at(bits)
        for wire, uses in others:
            code = f"({self.grids.among(uses)}) ? {wire.text if is_condition else wire.at(bits)} : {code}"
        named = next(use for use in (*usual_uses, *twins) if wires[use])
        return self._declare({named: twins[named]} | twins, code, is_condition)

    def load(self, twins: Twins, element: str) -> Wire:
        is_condition = self.truths.holds(first_of(twins))
        return self._declare(twins, f"{element} != 0" if is_condition else element, is_condition)

    def gate(self, twins: Twins, operands: list[Wire]) -> Wire:
        expr = first_of(twins)
        if self.truths.follows(expr):
            return self._declare(twins, f"!{operands[0].condition}", True)
        if self.truths.is_test(expr):
            return self._comparison(twins, *operands)
        if self.truths.holds(expr):
            conditions = [operand.condition for operand in operands]
            pattern = "{} ? {} : {}" if isinstance(expr, ops.Select) else f"{{}} {_LOGIC[type(expr)]} {{}}"
            return self._declare(twins, pattern.format(*conditions), True)
        return self._declare(twins, self._operation(twins, *operands), False)

    def _constant(self, twins: Twins) -> Wire:
        code = self.grids.constant({use: twin.value for use, twin in twins.items()})
        return Wire(code, _width(twins.values()), is_constant=True)

    def _declare(self, twins: Twins, code: str, is_condition: bool, remark: str = "") -> Wire:
        # The number keeps a user's word apart from every keyword, and from the macros of the system's headers.
        name, bits = f"{self.wording.glossary.name(first_of(twins))}_{len(self.lines) + 1}", _width(twins.values())
        if is_condition:
            name = as_condition(name)
        else:
            remark = str(Remark.covering(map(self.wording.range_of, twins.values())))
        type = "bool" if is_condition else ap_int(bits)
        self.lines.append(macros("hls/kernel.jinja").wire(type, name, bare(code), remark))
        return Wire(name, bits, is_condition)

    def _comparison(self, twins: Twins, a: Wire, b: Wire) -> Wire:
        """A threshold stands on the right, and the remark says what it stands for."""
        sign, pairs, remark = _TESTS[type(first_of(twins))], [twin.operands for twin in twins.values()], ""
        if a.is_constant:
            a, b, sign, pairs = b, a, sign.replace("<", ">"), [pair[::-1] for pair in pairs]
        value, limit = pairs[0]
        is_missing_code = sign == "==" and isinstance(value, ops.Load) and limit.bounds.hull[0] == value.bounds.hull[0]
        if b.is_constant and not is_missing_code:
            sentence = f"{b.text if b.text.lstrip('-').isdigit() else 'The constant'} is {{}}"
            remark = str(Remark.covering(self.wording.threshold(x, at, sentence) for x, at in pairs))
        return self._declare(twins, f"{a.number} {sign} {b.number}", True, remark)

    def _operation(self, twins: Twins, a: Wire, *others: Wire) -> str:
        """Both arms of a ``?:`` are cast to the result's width: the one that is chosen always fits."""
        expr, bits, b = first_of(twins), _width(twins.values()), others[0] if others else a
        match expr:
            case ops.Multiply() if is_switch(expr.a) or is_switch(expr.b):
                switch, value = (b, a) if is_switch(expr.b) else (a, b)
                return f"{switch.condition} ? {value.at(bits)} : {ap_int(bits)}(0)"
            case ops.Add() | ops.Subtract() | ops.Multiply():
                return f"{a.number} {_EXACT[type(expr)]} {b.number}"
            case ops.Minimum() | ops.Maximum():
                return f"({a.number} {_TESTS[type(expr)]} {b.number}) ? {a.at(bits)} : {b.at(bits)}"
            case ops.Select():
                return f"{a.condition} ? {b.at(bits)} : {others[1].at(bits)}"
            case ops.ShiftRight():
                # Wider than any count, so that synthesis is not trusted with a shift that C leaves undefined.
                least, most = _hull(twin.b for twin in twins.values())
                is_fixed = b.is_constant and least == most
                count = least if is_fixed else f"ap_uint<{max(most.bit_length(), 1)}>({b.text})"
                return f"{a.at(max(a.bits, most + 1))} >> {count}"
            case ops.Absolute():
                return f"({a.number} < 0) ? {ap_int(bits)}(-{a.number}) : {a.at(bits)}"
            case ops.Clamp():
                return self._clamp(twins, bits, a)
            case ops.BitLength():
                return f"{self._helper('bit_length')}({a.number})"
            case ops.Mantissa():
                return f"{self._helper('normalise', self._helper('bit_length'))}({a.number}) >> {31 - expr.bits}"
            case ops.Lookup():
                shifts = {use: twin.shift for use, twin in twins.items()}
                count = self.grids.constant(shifts, "shifts")
                count = f"ap_uint<5>({count})" if len(set(shifts.values())) > 1 else count
                return f"{self._helper('lookup', expr.table)}({a.at(32)} >> {count})"
        raise NotImplementedError(expr)

    def _clamp(self, twins: Twins, bits: int, x: Wire) -> str:
        (least, most), code = _hull(twin.x for twin in twins.values()), x.at(bits)
        for field, test in (("hi", ">"), ("lo", "<")):
            limits = {use: getattr(twin, field) for use, twin in twins.items()}
            ends = min(limits.values()), max(limits.values())
            if (most > ends[0]) if field == "hi" else (least < ends[1]):
                limit = Wire(self.grids.constant(limits, "limits"), Interval.of(*ends).bits, is_constant=True)
                code = f"({x.number} {test} {limit.number}) ? {limit.at(bits)} : {code}"
        return code

    def _helper(self, macro: str, *arguments: Any) -> str:
        name, definitions = macro, self.grids.definitions
        if arguments and isinstance(table := arguments[0], Table):
            name = f"{table.name}_lookup"
            starts = definitions.table(f"{table.name}_starts", table.knots[:-1], f"{table.name}: where segments start.")
            rises = definitions.table(f"{table.name}_rises", np.diff(table.knots), f"{table.name}: how far they rise.")
            arguments = starts, rises, table.segments, table.fraction_bits
        write = getattr(macros("hls/helpers.jinja"), macro)
        return definitions.function(name, (macro, arguments), lambda given: write(given, *arguments))
