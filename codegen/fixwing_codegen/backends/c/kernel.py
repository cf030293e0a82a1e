"""Writes each kernel as a static C function. Kernels with the same code share one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fixwing_codegen.backends.c.checks import Checks
from fixwing_codegen.backends.c.memory import ArraySlice
from fixwing_codegen.backends.c.reductions import reduction
from fixwing_codegen.backends.c.rescales import RescalingPrinter
from fixwing_codegen.backends.c.scope import Place, Scope, loop
from fixwing_codegen.backends.c.sums import Batch, DepthwiseSums, Sums
from fixwing_codegen.backends.c.walks import walk
from fixwing_codegen.backends.cfamily.definitions import Definitions, without_names
from fixwing_codegen.backends.cfamily.expressions import Printer, bare
from fixwing_codegen.backends.cfamily.wording import Wording
from fixwing_codegen.backends.glossary import Glossary, chief_stages
from fixwing_codegen.backends.options import TargetOptions
from fixwing_codegen.backends.remarks import Remark
from fixwing_codegen.backends.templates import macros
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.expr import Const, Expr, Load, Table
from fixwing_codegen.ir.stages import Reduce, Store, Walk
from fixwing_codegen.nest.nodes import Kernel

_UNROLLED_OPS, _STRAIGHT_OPS = 16, 128  # how many scalar ops a trip, or a whole short loop, may be unrolled to
_BORDER_STORES = 4  # in a trip
_FEWEST_POSITIONS_APART = 8
# For an entry point. The self-test would otherwise test a copy, and be a second caller of each kernel, which slows it.
NEVER_COPIED = "__attribute__((noinline))\n"


@dataclass
class KernelCall:
    name: str
    arguments: list[tuple[ArraySlice, int]]  # each an array, and the element of it
    raises_flags: bool


class Dialect:
    """Portable C99. A subclass changes the printer, the sums and the helpers' template."""

    target = "c"
    printer: type[Printer] = RescalingPrinter
    helper_template = "c/helpers.jinja"
    preamble_template: str | None = None
    scratch_attribute = ""
    entry_attribute = ""
    apart_attribute = ""  # keeps a long kernel out of its caller, whose values would take its registers
    fewest_weights_apart: float = 2048  # that make a dense layer long
    multiplies_freely = False  # it has a one-cycle multiply-subtract
    unrolled_ops = _UNROLLED_OPS  # in a trip of a loop with no sums

    def __init__(self, prefix: str, options: TargetOptions) -> None:
        self.compact = options.optimize == "size"
        self.definitions = Definitions(prefix)
        self.flag_names: dict[int, str] = {}
        self._curves: list[Table] = []

    def sums(self, scope: Scope, step: Kernel) -> Sums:
        return (DepthwiseSums if step.is_depthwise else Sums)(scope, step, self.compact)

    def special_body(self, scope: Scope, step: Kernel, checks: Checks) -> list[str] | None:
        """The body for a kernel that the dialect has a better way to do as a whole."""
        return None

    def special_reduction(self, scope: Scope, step: Reduce) -> list[str] | None:
        return None

    def store_pair(self, first: str, value: Expr, printers: list[Printer]) -> str | None:
        """One statement that stores two neighbouring 16-bit elements, if the dialect has a better one than two."""
        return None

    def elements_together(self, step: Kernel) -> int:
        """How many elements of a trip are worked out before any is stored. It is even."""
        return 2

    def before_loop(self, sums: Sums, trips: int) -> list[str]:
        """Advice to the compiler on a layer's loop over elements."""
        return []

    def declarations(self, printers: list[Printer], scope: Scope) -> list[str]:
        return [line for printer in printers for line in printer.lines]

    def helper(self, macro: str, *arguments: Any) -> str:
        own = macros(self.helper_template)
        write = getattr(own if hasattr(own, macro) else macros(Dialect.helper_template), macro)
        if arguments and isinstance(table := arguments[0], Table):
            name, arguments = table.name, (self._curve(table), *arguments[1:])
        else:
            name = macro + "_".join(str(argument) for argument in arguments if isinstance(argument, int))
            name = arguments[0] if macro == "dsp_multiply" else name
        return self.definitions.function(name, (macro, str(arguments)), lambda given: write(given, *arguments))

    def _curve(self, table: Table) -> dict[str, Any]:
        """What a lookup helper needs to know. To save flash, a table that is another plus a constant uses that one."""
        twins = [
            other
            for other in self._curves
            if self.compact
            and (other.segments, other.fraction_bits) == (table.segments, table.fraction_bits)
            and np.ptp(table.knots - other.knots) == 0
        ]
        stored = twins[0] if twins else table
        self._curves += [] if twins else [table]
        what = f"{table.name}: each word holds a segment's start in its top half and its slope in the bottom."
        words = self.definitions.table(f"{table.name}_table", stored.words, what, "int32_t")
        lift = int(table.knots[0] - stored.knots[0])
        return {"words": words, "half": table.segments // 2, "bits": table.fraction_bits, "lift": lift}

    def kernel(
        self, step: Kernel | Reduce, arrays: dict[Buffer, ArraySlice], glossary: Glossary, *, is_repeated: bool
    ) -> KernelCall:
        stage, layer = (step, "") if isinstance(step, Reduce) else (step.map, step.title)
        glossary.read(stage)
        names = glossary.purposes(stage, [view.buffer for view in step.writes], layer)
        scope = Scope(self.definitions, glossary, arrays, step, names[0], is_repeated=is_repeated)
        checks = Checks(scope.wording, self.flag_names, self.definitions.prefix, self.multiplies_freely)
        if isinstance(step, Walk):
            body = walk(scope, step)
        elif isinstance(step, Reduce):
            body = self.special_reduction(scope, step) or reduction(scope, step, self.compact)
        else:
            body = [
                line
                for border in step.borders
                for line in self.special_body(scope, border, checks)
                or _KernelWriter(self, scope, border, checks).body(_BORDER_STORES)
            ]
            body += self.special_body(scope, step, checks) or _KernelWriter(self, scope, step, checks).body()
        body = scope.pointers + checks.declarations() + body + ([f"return {checks.status()};"] if checks.words else [])
        signature, arguments = scope.signature()
        titles = list(dict.fromkeys(title for title in (layer, *stage.title.split(", ")) if title))
        results = ", ".join(dict.fromkeys(glossary.name(view.buffer) for view in step.writes))
        doc = f"{', '.join(titles) or 'status'}: {f'gives {results}' if results else 'raises flags'}."
        code = without_names("\n".join([signature, *body]), scope.namer.given)
        given = [array.name for array in scope.parameters] + [e.name for e in getattr(stage, "exprs", ())]
        write, result = macros("c/kernel.jinja").kernel, "uint32_t" if checks.words else "void"
        is_long = isinstance(step, Kernel) and self._is_long(step)
        name = self.definitions.kernel(
            names,
            (code, layer, *chief_stages(stage), *filter(None, given)),
            lambda name: write(result, name, signature, body, doc, self.apart_attribute if is_long else ""),
            scope.wording.remarks,
        )
        return KernelCall(name, arguments, bool(checks.words))

    def _is_long(self, step: Kernel) -> bool:
        is_large_layer = len(step.rows) == 1 and step.rows[0].weights.size >= self.fewest_weights_apart
        return is_large_layer or (bool(step.rows) and step.positions >= _FEWEST_POSITIONS_APART)


class _KernelWriter:
    def __init__(self, dialect: Dialect, scope: Scope, step: Kernel, checks: Checks) -> None:
        self.dialect, self.scope, self.step, self.checks = dialect, scope, step, checks
        scope.enter(step.shape, step.trips, has_groups=step.groups > 1)
        self.sums = dialect.sums(scope, step) if step.rows else None
        self.totals = {
            store: scope.wording.fresh(scope.wording.glossary.name(out)) for store, out in step.totals.items()
        }
        # The compiler cannot know that no store changes a scalar that all elements share.
        shared = [load for load in step.loads if step.map.length > 1 and not np.ptp(load.index)]
        self.hoisted = {load: scope.wording.name(load) for load in shared}

    def body(self, most_unrolled: int | None = None) -> list[str]:
        step, unroll = self.step, min(self._unroll(), most_unrolled or self.step.elements)
        trips = step.elements // unroll
        looped = trips * unroll if trips > 1 and not (self.sums and self.sums.is_straight) else 0
        lines = loop("i", looped, self._trip(Place("i"), unroll, trips), unroll) if looped else []
        lines = self.dialect.before_loop(self.sums, trips) + lines if looped and self.sums else lines
        for first in range(looped, step.elements, unroll):
            lines += self._trip(Place(None, first), min(unroll, step.elements - first), 1)
        lines = (self.sums or self.scope).at_each_position(lines)
        before, after, wording = [], [], self.scope.wording
        for load, name in self.hoisted.items():
            type = f"int{32 if load.bounds.bits <= 32 else 64}_t"
            code = self.scope.element(load.buffer, load.index[None, :1], Place(None))
            if wording.glossary.truths.holds(load):
                before.append(macros("c/kernel.jinja").local("bool", name, f"{code} != 0", ""))
            else:
                remark = wording.cite(wording.range_of(load))
                before.append(macros("c/kernel.jinja").local(type, name, f"({type}){code}", remark))
        for store, name in self.totals.items():
            out = step.totals[store]
            whole = Remark(*out.bounds.hull, (out.meaning,))
            before.append(f"int{max(out.bits, 32)}_t {name} = 0; /* {wording.cite(whole)} */")
            after.append(
                f"{self.scope.element(out, np.zeros((1, 1), np.int64), Place(None))} = (int{out.bits}_t){name};"
            )
        return before + lines + after

    def _unroll(self) -> int:
        """How many elements a trip of the loop takes."""
        step = self.step
        ops = sum(not isinstance(expr, Const) for expr in step.map.exprs) + len(step.map.stores)
        if self.sums:
            most = max(self.sums.most_sums // len(step.rows), 1)
            is_long = self.dialect.compact and 3 * ops > _UNROLLED_OPS
            return min(most, self.sums.most_compact_elements) if is_long else most
        if self.dialect.compact:
            return 1
        # Unrolled, constants and indices that vary by element become part of the instructions.
        varied = sum(isinstance(expr, Const) and expr.value.ndim for expr in step.map.exprs)
        if step.elements * ops <= _STRAIGHT_OPS * (3 if varied > 1 else 1):
            return step.elements
        return min(max(self.dialect.unrolled_ops // ops, 1), 4)

    def _trip(self, first: Place, count: int, trips: int) -> list[str]:
        rows, lines = self.step.rows, []
        summed: list[dict[Expr, str]] = [{} for _ in range(count)]
        wordings = [self._wording(first.offset + offset, count, trips) for offset in range(count)]
        if self.sums:
            for names, wording in zip(summed, wordings, strict=True):
                names |= {row.load: wording.name(row.load) for row in rows}
            elements = slice(first.offset, first.offset + trips * count)
            shape = (self.step.groups * trips, count * len(rows))
            weights = np.stack([row.weights[:, elements] for row in rows], axis=2).reshape(*shape, -1)
            bias = np.stack([row.bias[:, elements] for row in rows], axis=2).reshape(shape)
            types = [self.sums.accumulator(f"int{row.bits}_t") for row in rows] * count
            flat = [name for names in summed for name in names.values()]
            lines += self.sums.sum(Batch(flat, types, weights, bias, first, count))
            for names, wording in zip(summed, wordings, strict=True):
                lines += [f"/* {name}: {wording.cite(wording.range_of(load))} */" for load, name in names.items()]
        together = self.dialect.elements_together(self.step)
        for start in range(0, count, together):
            places = [Place(first.variable, first.offset + offset) for offset in range(count)[start:][:together]]
            printers = list(map(self._element, places, summed[start:], wordings[start:]))
            lines += self.dialect.declarations(printers, self.scope)
            for pair in (slice(at, at + 2) for at in range(0, len(places), 2)):
                lines += [
                    line for store in self.step.map.stores for line in self._store(store, places[pair], printers[pair])
                ]
        return lines

    def _wording(self, first: int, stride: int, trips: int) -> Wording:
        """For the code of one element of a trip, which serves that element of every trip at every position."""
        step = self.step
        elements = step.elements * np.arange(step.positions)[:, None] + first + stride * np.arange(trips)
        is_alone = stride == 1 and trips == step.elements
        return self.scope.wording.for_elements(elements.ravel(), "" if is_alone else f"_{first}")

    def _store(self, store: Store, places: list[Place], printers: list[Printer]) -> list[str]:
        if store in self.totals:
            return [f"{self.totals[store]} += {bare(printer.code[store.value])};" for printer in printers]
        index = store.index.reshape(self.step.positions, -1)
        targets = [self.scope.element(store.buffer, index, place) for place in places]
        neighbours = len(places) == 2 and store.buffer.bits == 16 and (np.diff(index) == 1).all()
        if neighbours and (both := self.dialect.store_pair(targets[0], store.value, printers)):
            return [both]
        values = (_stored(printer, store.value, store.buffer) for printer in printers)
        return [f"{target} = {value};" for target, value in zip(targets, values, strict=True)]

    def _element(self, place: Place, summed: dict[Expr, str], wording: Wording) -> Printer:
        scope, stage, positions = self.scope, self.step.map, self.step.positions

        def leaf(expr: Expr) -> str:
            if isinstance(expr, Const):
                return scope.constant(np.broadcast_to(expr.value, stage.length).reshape(positions, -1), place)
            assert isinstance(expr, Load)
            if expr in self.hoisted and printer.truths.holds(expr):
                return printer.as_number(expr, self.hoisted[expr])
            if expr in self.hoisted:
                return self.hoisted[expr]
            if expr in summed:
                bits = next(row.bits for row in self.step.rows if row.load is expr)
                same = self.sums and self.sums.accumulator(f"int{bits}_t") == printer.type_of(expr)
                return summed[expr] if same else f"(int32_t){summed[expr]}"
            code = scope.element(expr.buffer, expr.index.reshape(positions, -1), place)
            code = code if expr.buffer.bits == printer.width(expr) else f"({printer.type_of(expr)}){code}"
            # All loads come before the stores that could overwrite them.
            overwritten = scope.parameter(expr.buffer).is_written and len(stage.stores) > 1
            return printer.local(expr, code) if overwritten else code

        printer = self.dialect.printer(self.dialect.helper, wording, leaf)
        checked = [operand for check in stage.checks for operand in self.checks.operands(check)]
        widened = [store.value for store, out in self.step.totals.items() if out.bits > 32]  # these get a local
        printer.declare([store.value for store in stage.stores] + checked + widened)
        printer.lines += [self.checks.fold(check, printer) for check in stage.checks]
        return printer


def _stored(printer: Printer, value: Expr, buffer: Buffer) -> str:
    code = printer.code[value]
    if printer.width(value) == buffer.bits:
        return bare(code)
    is_copy = isinstance(value, Load) and value.buffer.bits == buffer.bits and code.startswith("(int")
    return code.split(")", 1)[1] if is_copy else f"(int{buffer.bits}_t){code}"
