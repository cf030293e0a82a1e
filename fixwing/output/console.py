"""What the terminal shows: a few lines of verdicts and costs."""

import math
import re
from collections.abc import Iterable
from typing import Any

from fixwing.families.scores import Score
from fixwing.output import findings
from fixwing.output.findings import Mark
from fixwing.output.result import Result
from fixwing.output.wording import counted, number, printable, quantity, shortened
from fixwing_codegen.verify.compare import BitVerdict

_MOST_ROWS = 6
_LINE = 120
_WIDEST_COLUMN = 30  # a wider subject gets a line to itself
_LONGEST_SUBJECT = 100
_MARKS = {"pass": "PASS", "warn": "WARN", "fail": "FAIL", "open": "  - "}

_Row = tuple[Mark, str, str]  # with its subject, and what was found


def verdict_lines(result: Result) -> list[str]:
    scores = result.assessment.scores if result.assessment else []
    sections: dict[str, list[_Row]] = {
        "error": _error_rows(result),
        "bound": _bound_rows(result),
        "flags": _flag_rows(result),
        "bits": _bit_rows(result),
        "cover": [("open", "c", findings.describe_coverage(result.coverage))] if result.coverage else [],
        "score": _few([_score_row(score) for score in scores], "score"),
        "cost": _cost_rows(result),
        "meets": [(findings.requirement_mark(own), own.id, own.describe()) for own in result.requirements],
    }
    width = _column_width(subject for rows in sections.values() for _, subject, _ in rows)
    lines = []
    for title, rows in sections.items():
        for mark, subject, text in rows:
            start = f"{_MARKS[mark]}  {title:5}  "
            line = start + _columns(subject, text, width)
            if len(printable(subject)) > width:
                lines.append(start + shortened(subject, _LONGEST_SUBJECT))
                line = " " * len(start) + _columns("", text, width)
            lines += _folded(line, len(start) + width + 2) if title in ("score", "cost", "meets") else [line]
    notes = [result.search.summary, *result.notes] if result.search else result.notes
    return lines + [f"Note: {printable(note)}" for note in notes]


def cost_lines(costs: dict[str, dict[str, Any]]) -> list[str]:
    """Each target, and under it each entry point, if there are several."""
    rows = []
    for target, cost in costs.items():
        rows.append((target, findings.describe_cost(cost)))
        entries = cost.get("functions") or cost.get("entries") or {}
        if len(entries) < 2:
            continue
        for name, entry in entries.items():
            parts = [quantity(value, findings.COST_UNITS[key]) for key, value in findings.figures(entry).items()]
            rows.append((f"  {name}", ", ".join(parts)))
    width = _column_width(subject for subject, _ in rows)
    return [line for subject, text in rows for line in _folded(_columns(subject, text, width), width + 2)]


def _column_width(subjects: Iterable[str]) -> int:
    widths = (len(printable(subject)) for subject in subjects)
    return max((width for width in widths if width <= _WIDEST_COLUMN), default=0)


def _columns(subject: str, text: str, width: int) -> str:
    return f"{printable(subject):{width}}  {printable(text)}"


def _folded(line: str, indent: int) -> list[str]:
    """Broken only after a figure, so that each stays beside its name."""
    first, *items = re.split(r"(?<=\)[,;]) ", line)
    lines = [first]
    for item in items:
        if len(lines[-1]) + len(item) < _LINE:
            lines[-1] += f" {item}"
        else:
            lines.append(" " * indent + item)
    return lines


def _few(rows: list[_Row], noun: str) -> list[_Row]:
    """Bad news is the last to be left out, and the line that stands for the rest bears the worst of their marks."""
    if len(rows) <= _MOST_ROWS + 1:
        return rows
    rows = sorted(rows, key=lambda row: ("fail", "warn", "pass", "open").index(row[0]))
    rest = rows[_MOST_ROWS:]
    return [*rows[:_MOST_ROWS], (rest[0][0], "", f"and {counted(len(rest), f'more {noun}')}; --json lists them all")]


def _error_rows(result: Result) -> list[_Row]:
    error = result.error
    rows = [
        (findings.mark_of(signal.passed), signal.name, findings.describe_error(signal))
        for signal in findings.worst_first(error)
    ]
    rows = _few(rows, "output")
    if stress := findings.worst_stress(error):
        kind, signal = stress
        rows.append((findings.mark_of(signal.passed), "under stress", f"{findings.describe_error(signal)}, on {kind}"))
    return rows


def _bound_rows(result: Result) -> list[_Row]:
    bounded = [signal for signal in result.error.signals if signal.bound is not None]
    return _few([(findings.bound_mark(s), s.name, findings.describe_bound(s)) for s in bounded], "bound")


def _flag_rows(result: Result) -> list[_Row]:
    error = result.error
    if error.is_synthetic and error.judged_steps:
        return [
            ("open", "", "not counted: the error is on the model's synthetic stimuli, since it holds no logged row")
        ]
    return [(findings.flags_mark(error), "", findings.describe_flags(error))]


def _describe_bits(verdict: BitVerdict) -> str:
    parts = [verdict.difference or f"same bits as the reference on {verdict.steps:,} steps", verdict.where]
    parts += [f"{name} took at most {quantity(cycles, 'cycles')}" for name, cycles in verdict.cycles.items()]
    return ", ".join(filter(None, parts))


def _bit_rows(result: Result) -> list[_Row]:
    rows: list[_Row] = [
        (
            findings.mark_of(verdict.passed),
            target,
            _describe_bits(verdict),
        )
        for target, verdict in result.bits.items()
    ]
    if waiting := [target for target in result.targets if target not in result.bits]:
        rows.append(("open", ", ".join(waiting), "not run; `fixwing verify` compiles and checks the code"))
    return rows


def _score_row(score: Score) -> _Row:
    groups = {
        "equals": [name for name in score.unbeaten if score.is_baseline(name)],
        "does not beat": [name for name in score.unbeaten if not score.is_baseline(name)],
        "beats": [name for name in score.rivals if name not in score.unbeaten],
    }
    parts = [f"{score.metric} {quantity(score.value, score.unit, 4)}"]
    for verb, names in groups.items():
        if names:
            parts.append(f"{verb} " + ", ".join(f"{name} ({_baseline_figure(score, name)})" for name in names))
    if score.rivals:
        rival = findings.closest_rival(score)
        if lead := findings.describe_lead(score, rival):
            parts.append(f"against {rival}, {lead}")
    return findings.score_mark(score), score.subject, "; ".join(parts)


def _baseline_figure(score: Score, name: str) -> str:
    """The same model can score worse in integers, where the test data saturates it."""
    figure = score.baselines[name]
    is_apart = score.is_baseline(name) and not math.isclose(figure, score.value, rel_tol=0.01)
    return f"{number(figure, 4)} in float" if is_apart else number(figure, 4)


def _cost_rows(result: Result) -> list[_Row]:
    rows: list[_Row] = []
    for target, cost in result.cost.items():
        within = [used <= limit for name, _, used, limit in findings.against_budget(result) if name == target]
        described = findings.describe_cost(cost)
        if not within:
            rows.append(("open", target, described))
        elif all(within):
            rows.append(("pass", target, f"{described}; within budget"))
        else:
            rows.append(("fail", target, f"{described}; over budget"))
    estimated = {target: found for target, found in result.footprints.items() if target not in result.cost}
    rows += [("open", target, findings.describe_footprint(found)) for target, found in estimated.items()]
    if waiting := [target for target in result.targets if target not in result.cost and target not in estimated]:
        rows.append(("open", ", ".join(waiting), "not measured; `fixwing profile` does that"))
    return rows
