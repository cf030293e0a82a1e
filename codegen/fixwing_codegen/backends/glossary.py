"""A name and a meaning for every value of a program, derived from those that its graph gave."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fixwing_codegen.arrays import Ints
from fixwing_codegen.backends.meanings import Meanings
from fixwing_codegen.backends.names import identifier, romanised
from fixwing_codegen.backends.truths import Truths
from fixwing_codegen.ir import expr as ops
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.expr import Expr
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Dot, Map, Reduce, Stage

_LONGEST, _LONGEST_PURPOSE = 28, 40
_FEWEST_OPS = 2
_OF_A_LAYER = re.compile(r"[a-z]+\d+(_|$)")
# Lowering's own words, and the op types after which an imported model's values are named.
_SAYS_NOTHING = re.compile(
    r"(|in|out|values?|terms|joined|window|sums?|add|sub|mul|div|neg|pow|cast|where|chosen|scaled|product|identity|reshape"
    r"|transpose|concat|gather|slice|split|(un)?squeeze|flatten|gemm|matmul|conv|less|greater|equal|missing)(_\d+)?"
)
_SAYS_ONLY_THE_OP = re.compile(
    r"(\w*relu|elu|gelu|tanh|\w*sigmoid|soft\w+|exp|log|erf|sqrt|abs|clip|(arg|reduce)?(min|max)|reduce\w+|\w+pool"
    r"|\w+normalization|reciprocal|scaler|total)(_\d+)?"
)
_PLUMBING = ("", "inputs", "outputs", "state")  # the stages that every model has
_VERBS = ("is_", "was_", "has_", "had_")  # a name that starts with one already reads as a condition
_ARGUMENTS = {"in": "input", "out": "output"}
# By op: the word between its operands' names and, where that would be too long, the word after the subject.
_BINARY_WORDS = {
    ops.Add: ("plus", "total"),
    ops.Subtract: ("minus", "gap"),
    ops.Multiply: ("times", "weighted"),
    ops.ShiftRight: ("shifted_by", "quotient"),
    ops.Maximum: ("at_least", "floored"),
    ops.Minimum: ("at_most", "capped"),
    ops.Select: ("or", "choice"),
}
_SUFFIXES = {
    ops.Add: "offset",
    ops.Subtract: "offset",
    ops.Multiply: "fine",
    ops.ShiftRight: "coarse",
    ops.Maximum: "floored",
    ops.Minimum: "capped",
    ops.Select: "gated",
    ops.Clamp: "limited",
    ops.Absolute: "size",
    ops.BitLength: "octave",
    ops.Mantissa: "mantissa",
}


@dataclass(frozen=True)
class _Name:
    text: str
    subject: str  # what it is about, from which the names of values that follow are made

    @classmethod
    def of(cls, subject: str, suffix: str = "") -> "_Name":
        return cls(f"{subject}_{suffix}" if suffix else subject, subject)


def word(text: str) -> str:
    """``dense 1`` becomes ``dense1``, so that a number after an underscore is always an element's or a repeat's."""
    return re.sub(r"(?<=[a-z])_(\d+)$", r"\1", identifier(romanised(text)).lower())


def chief_stages(stage: Stage) -> list[str]:
    """The titles of the model's own stages that a fused one holds, those with the most ops first."""
    titles = [title for title in stage.title.split(", ") if title not in _PLUMBING]
    counts = _ops_by_stage(stage)
    return sorted(titles, key=lambda title: -counts[title])


def _ops_by_stage(stage: Stage) -> Counter[str]:
    return Counter(expr.meaning.stage for expr in stage.exprs if expr.meaning) if isinstance(stage, Map) else Counter()


def joint_name(names: list[str], link: str, otherwise: str) -> str:
    """For what several values or stages share."""
    distinct = list(dict.fromkeys(names))
    return distinct[0] if len(distinct) == 1 else _fitting(f"_{link}_".join(distinct), otherwise)


class Glossary:
    """A target may reshape the program's stages, so it has each map ``read`` before it asks about its values."""

    def __init__(self, program: Program) -> None:
        self.program, self.meanings, self.truths = program, Meanings(program), Truths()
        self._names: dict[Expr | Buffer, _Name] = {}
        self._read: set[Stage] = set()
        self._flags = {program.interface.mask(flag): flag for flag in program.interface.flags}
        self._destinations: dict[Buffer, _Name] = {}
        for name, port in program.arguments.items():
            first, *others = program.interface.arguments[name].signals
            is_plain = others or name not in _ARGUMENTS or len(first.name) < 3 or not _given(first.name, name)
            self._names[port.buffer] = _Name.of(_ARGUMENTS.get(name, word(name)) if is_plain else word(first.name))
        for stages in program.functions.values():
            self._find_destinations(stages)
            for stage in stages:
                self.read(stage)

    def name(self, value: Expr | Buffer) -> str:
        return self._known(value).text

    def signal(self, load: ops.Load, elements: Ints) -> str | None:
        """The name of the input signal that these elements of a load all belong to, if there are several."""
        argument, index = self.program.interface.arguments.get(load.buffer.name), load.index[elements]
        spans = list(argument.spans()) if argument and load.buffer.kind == "input" and not argument.like else []
        found = [signal.name for signal, span in spans if span.start <= index.min() and index.max() < span.stop]
        return word(found[0]) if found and len(spans) > 1 else None

    def purposes(self, stage: Stage, written: list[Buffer], layer: str = "") -> list[str]:
        """Names for a function that does the stage, after any linear ``layer``: the plainest first."""
        titles, counts = [layer, *chief_stages(stage)], _ops_by_stage(stage)
        titles = [title for title in dict.fromkeys(titles) if title not in _PLUMBING]
        reads_inputs = "inputs" in stage.title.split(", ")
        # A stage that only takes its operands from this one, as the next layer does, is not what it is for.
        always = 0 if reads_inputs and not layer else 1
        own = [word(t) for place, t in enumerate(titles) if place < always or not counts or counts[t] >= _FEWEST_OPS]
        results = [self.name(buffer).removeprefix("is_") for buffer in written]
        if own:
            title = _fitting("_and_".join(["inputs", *own] if reads_inputs and len(own) == 1 else own[:2]), own[0])
            news = (
                [part for part in results[0].split("_") if part not in [*own[0].split("_"), "new"]]
                if results
                else ["check"]
            )
            detailed = textwrap.shorten(" ".join([own[0], *(news or ["result"])]), _LONGEST_PURPOSE, placeholder="")
            detailed = detailed.replace(" ", "_") or own[0]
            return (
                [_fitting(detailed, f"{own[0]}_{stage.op}"), detailed]
                if isinstance(stage, Reduce)
                else [title, detailed]
            )
        read = [self.name(view.buffer) for view in stage.reads]
        if any(view.buffer.kind == "input" for view in stage.reads) and isinstance(stage, Map):
            verb = "check" if stage.checks else "read"
            return [f"{verb}_inputs", f"{verb}_inputs_for_{results[0]}" if results else f"{verb}_{read[0]}"]
        if not written:
            return [f"check_{read[0]}" if read else "raise_flags"]
        verb = {"state": "update" if read else "set", "output": "write"}.get(written[0].kind, "find")
        return [f"{verb}_{joint_name(results, 'and', f'{results[0]}_and_others')}"]

    def read(self, stage: Stage) -> None:
        if stage in self._read:
            return
        self._read.add(stage)
        self.meanings.read(stage)
        layer = word(next(iter(chief_stages(stage)), stage.title or "status"))
        if isinstance(stage, Dot):
            self._names[stage.out] = _given(stage.out.name, layer) or _Name.of(layer, "sum")
        elif isinstance(stage, Reduce):
            terms = self._known(stage.x.buffer)
            derived = _Name.of(terms.text if len(terms.text) < _LONGEST - 8 else terms.subject, stage.op)
            self._names[stage.out] = (stage.out.name != stage.op and _given(stage.out.name, layer)) or derived
        else:
            self._name_from_results(stage, layer)
            results = {self._names[expr].text for expr in stage.exprs if expr in self._names}
            for expr in stage.exprs:
                if expr not in self._names and not isinstance(expr, ops.Const):
                    name = self._from_operands(expr, layer)
                    is_replaced = isinstance(expr, ops.Load) and name.text in results and not self.truths.holds(expr)
                    self._names[expr] = _Name.of(f"old_{name.text}") if is_replaced else name
            for store in stage.stores:
                if store.buffer.kind == "scratch":
                    stored = self._names.get(store.value) or self._destinations.get(store.buffer) or _Name.of(layer)
                    self._names.setdefault(store.buffer, stored)

    def _known(self, value: Expr | Buffer) -> _Name:
        return self._names.get(value) or _Name.of(word(value.name or "constant"))

    def _find_destinations(self, stages: Iterable[Stage]) -> None:
        """Scratch that is only copied to the state or to an output is named for that."""
        for stage in stages:
            for store in stage.stores if isinstance(stage, Map) else ():
                if store.buffer.kind != "scratch":
                    name = self.name(store.buffer)
                    self._destinations[store.buffer] = _Name.of(f"new_{name}" if store.buffer.kind == "state" else name)
                    if isinstance(store.value, ops.Load) and store.value.buffer.kind == "scratch":
                        self._destinations.setdefault(store.value.buffer, self._destinations[store.buffer])

    def _name_from_results(self, stage: Map, layer: str) -> None:
        """Values that the graph named, or that go somewhere with a name; then the steps that only reformat them."""
        names = self._names
        for expr in stage.exprs:
            if expr.operands and (given := _given(expr.name, _layer_of(expr, layer))):
                names.setdefault(expr, given)
        for store in stage.stores:
            if store.value.operands and store.buffer in self._destinations and not self.truths.is_test(store.value):
                names.setdefault(store.value, self._destinations[store.buffer])
        for check in stage.checks:
            if self.truths.holds(check.value) and check.value.operands and check.hi.bounds.hull[1] == 0:
                alone = sum(other.mask == check.mask for other in stage.checks) == 1
                if alone and check.mask in self._flags:
                    names.setdefault(check.value, _Name.of(word(self._flags[check.mask])))
        for expr in reversed(stage.exprs):
            source = _only_variable(expr)
            if expr not in names or source is None or not source.operands or self.truths.holds(source):
                continue
            if isinstance(expr, ops.Clamp):
                names.setdefault(source, _Name.of(names[expr].subject, "raw"))
            elif isinstance(expr, ops.ShiftRight):
                names.setdefault(source, _Name.of(names[expr].subject, "fine"))
        for expr in stage.exprs:
            if expr in names and self.truths.holds(expr):
                names[expr] = _condition(names[expr].text)

    def _from_operands(self, expr: Expr, layer: str) -> _Name:
        if isinstance(expr, ops.Load):
            name = self._known(expr.buffer)
            return _condition(name.text) if self.truths.holds(expr) else name
        values = expr.operands[1:] if isinstance(expr, ops.Select) else expr.operands
        known = [self._known(value) for value in values if not isinstance(value, ops.Const)]
        if self.truths.holds(expr) and known:
            return _condition(self._question(expr, known, layer))
        if not known:
            return _Name.of(self._known(expr.operands[0]).subject, "level")
        first, last = known[0], known[-1]
        if isinstance(expr, ops.Lookup):
            return _following(first.subject, word(expr.table.name), _layer_of(expr, layer))
        if len(known) == 1:
            is_negation = isinstance(expr, ops.Subtract) and isinstance(expr.a, ops.Const)
            suffix = "negated" if is_negation else _SUFFIXES[type(expr)]
            if isinstance(expr, ops.Absolute | ops.BitLength | ops.Mantissa) or is_negation:  # another quantity
                return _following(first.subject, suffix, _layer_of(expr, layer))
            return _Name.of(first.subject if len(first.subject) < _LONGEST - 4 else _layer_of(expr, layer), suffix)
        if values[0] is values[1] and isinstance(expr, ops.Multiply):
            return _Name.of(_fitting(f"{first.subject}_squared", f"{layer}_squared"))
        between, after = _BINARY_WORDS[type(expr)]
        both = f"{first.subject}_{between}_{last.subject}"
        if first.subject != last.subject and len(both) <= _LONGEST:
            return _Name.of(both)
        return _following(first.subject.removesuffix(f"_{after}"), after, _layer_of(expr, layer))

    def _question(self, expr: Expr, known: list[_Name], layer: str) -> str:
        """What a condition asks."""
        first, last = known[0].subject, known[-1].subject
        if follows := self.truths.follows(expr):
            subject = self._known(follows[0]).subject
            return f"not_{subject}".removeprefix("not_not_") if follows[1] else subject
        match expr:
            case ops.Select():
                return f"{first}_gated" if len(first) < _LONGEST - 6 else f"{_layer_of(expr, layer)}_outcome"
            case ops.Equal(a=ops.Load(buffer=buffer), b=ops.Const(value=code)) if _is_least(code, buffer):
                return f"{first}_missing"
            case ops.Equal(a=ops.Subtract(a=term), b=ops.Const(value=code)) if not code.any():
                return f"{self._known(term).subject}_same"
            case ops.Equal(b=ops.Const(value=code)) if not code.any():
                return f"{first}_zero"
            case ops.Equal():
                return _fitting(f"{first}_equal_to_{last}", f"{first}_same") if len(known) > 1 else f"{first}_at_mark"
            case ops.Less(a=ops.Const(value=limit)):
                return f"{first}_high" if limit.any() else f"{first}_positive"
            case ops.Less(b=ops.Const(value=limit)):
                return f"{first}_low" if limit.any() else f"{first}_negative"
            case ops.Less():
                return _fitting(f"{first}_below_{last}", f"{first}_lower")
        between, after = ("or", "any") if isinstance(expr, ops.Maximum) else ("and", "all")
        return _fitting(f"{first}_{between}_{last}", f"{after}_of_{_layer_of(expr, layer)}")


def _following(subject: str, suffix: str, layer: str) -> _Name:
    """For a new quantity. It is named for its own layer, rather than for the one before or at too great a length."""
    return _Name.of(
        f"{layer}_{suffix}" if _OF_A_LAYER.match(subject) else _fitting(f"{subject}_{suffix}", f"{layer}_{suffix}")
    )


def _layer_of(expr: Expr, otherwise: str) -> str:
    return word(expr.meaning.stage) if expr.meaning and expr.meaning.stage not in _PLUMBING else otherwise


def _given(name: str, layer: str) -> _Name | None:
    plain = identifier(romanised(name), "").lower() if name else ""
    if _SAYS_NOTHING.fullmatch(plain) or not plain[:1].isalpha():
        return None
    if _SAYS_ONLY_THE_OP.fullmatch(plain):
        return _Name.of(f"{layer}_{'result' if layer.startswith(plain) else word(plain)}")
    return _Name.of(word(plain))


def as_condition(name: str) -> str:
    return name if name.startswith(_VERBS) else f"is_{name}"


def _condition(text: str) -> _Name:
    return _Name(as_condition(text), text.removeprefix("is_"))


def _fitting(*names: str) -> str:
    return next((name for name in names if len(name) <= _LONGEST), names[-1])


def _only_variable(expr: Expr) -> Expr | None:
    variables = [operand for operand in expr.operands if not isinstance(operand, ops.Const)]
    return variables[0] if len(variables) == 1 else None


def _is_least(code: Ints, buffer: Buffer) -> bool:
    """Whether it is the code by which an input says that it is missing."""
    return buffer.kind == "input" and bool((code == buffer.lo[0]).all())
