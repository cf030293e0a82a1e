"""What a result means, in words. The terminal and the report both take their verdicts from here."""

from dataclasses import dataclass
from typing import Any, Literal

from fixwing.families.scores import Score
from fixwing.output.requirements import RequirementVerdict
from fixwing.output.result import Result
from fixwing.output.wording import counted, number, percent, quantity
from fixwing_codegen.backends.c.footprint import Footprint
from fixwing_codegen.graph.interface import MODES
from fixwing_codegen.verify.accuracy import DEFAULT_TOLERANCE, MOST_FLAGGED, ErrorVerdict, SignalError
from fixwing_codegen.verify.coverage import Coverage

Mark = Literal["pass", "warn", "fail", "open"]  # "open": not run, not measured, or nothing to hold it to

# The figures of a profile, in the order shown, each with the words that follow its number.
COST_UNITS = {
    "instructions": "instructions",
    "cycles": "cycles",
    "port_cycles": "cycles at the AXI port",
    "microseconds": "microseconds",
    "flash": "B flash",
    "ram": "B RAM",
    "dsp": "DSP",
    "lut": "LUT",
    "ff": "FF",
    "bram18": "BRAM18",
    "bram_18k": "BRAM18",
    "uram": "URAM",
    "fmax_mhz": "MHz",
}


@dataclass
class Answer:
    mark: Mark
    headline: str
    details: list[str]


def mark_of(passed: bool) -> Mark:
    return "pass" if passed else "fail"


def worst_first(error: ErrorVerdict) -> list[SignalError]:
    return sorted(error.signals, key=lambda signal: (signal.passed, -signal.share_of_allowed))


def allowance(signal: SignalError) -> str:
    if signal.agreement:
        return f"{number(100 * (1 - signal.agreement), 6)}% of steps"
    if signal.is_class:
        return f"{percent(max(DEFAULT_TOLERANCE, signal.tolerance or 0))} of steps, or one"
    if signal.tolerance and signal.rms_tolerance:
        return f"{quantity(signal.tolerance, signal.unit)}, and {quantity(signal.rms_tolerance, signal.unit)} RMS"
    limit = quantity(signal.tolerance, signal.unit) if signal.tolerance else f"{DEFAULT_TOLERANCE:.0%} of range"
    return f"{limit}, RMS" if signal.by_rms else limit


def describe_error(signal: SignalError) -> str:
    if signal.is_class:
        scores = (
            "" if signal.score_error is None else f" (the values are within {number(signal.score_error)}, not judged)"
        )
        return f"{signal.reference}'s class on {number(100 * (1 - signal.worst), 6)}% of steps{scores}"
    worst = quantity(signal.worst, signal.unit)
    if signal.by_rms:
        return f"{quantity(signal.rms, signal.unit)} RMS from the float model (judged by RMS; at worst {worst})"
    if signal.rms_tolerance:
        found = f"within {worst} of {signal.reference}, {quantity(signal.rms, signal.unit)} RMS"
        return f"{found} (its roundings allow {allowance(signal)})"
    return f"within {worst} of {signal.reference} ({percent(signal.share_of_range)} of range)"


def describe_bound(signal: SignalError) -> str:
    return f"proven within {quantity(signal.bound or 0, signal.unit)} of the float model, for every input in range"


def bound_mark(signal: SignalError) -> Mark:
    """One that was not asked for may be above the tolerance, and then shows nothing wrong."""
    return "pass" if (signal.bound_share_of_allowed or 0) <= 1 else "open"


def describe_flags(error: ErrorVerdict) -> str:
    raised = ", ".join(f"{flag} {count:,}" for flag, count in error.flags.items() if flag not in MODES)
    text = f"{error.flagged_steps:,} of {counted(error.warm_steps, 'test step')} flagged"
    left_out = f"; {error.excused_steps:,} left out of the error" if error.excused_steps else ""
    return f"{text} ({percent(error.flagged_share)}): {raised}{left_out}" if error.flagged_steps else text


def flags_mark(error: ErrorVerdict) -> Mark:
    """Stimuli say nothing of how often real flights are flagged."""
    if not error.judged_steps:
        return "fail"
    if error.is_synthetic:
        return "open"
    return "warn" if error.flagged_share > MOST_FLAGGED else "pass"


def worst_stress(error: ErrorVerdict) -> tuple[str, SignalError] | None:
    judged = [(stress.kind, stress.signal) for stress in error.stress if stress.signal]
    return max(judged, key=lambda pair: pair[1].share_of_allowed, default=None)


def accuracy(result: Result) -> Answer:
    error = result.error
    signal = worst_first(error)[0]
    which = f"Output {signal.name}" + (f", the worst of {len(error.signals):,}" if len(error.signals) > 1 else "")
    details = [f"{which}: {describe_error(signal)}."]
    if result.assessment and result.assessment.scores:
        score = result.assessment.scores[0]
        details.append(f"On the logs, {score.subject}: {score.metric} {quantity(score.value, score.unit, 4)}.")
    else:
        details.append("Not scored against measurements.")
    if error.flagged_steps and not error.is_synthetic:
        details.append(f"{describe_flags(error)}.")
    if not error.passed:
        return Answer("fail", "Too far from float", details)
    if flags_mark(error) == "warn":
        return Answer("warn", "Many steps are flagged", details)
    return Answer("pass", "Close to float", details)


def requirement_mark(verdict: RequirementVerdict) -> Mark:
    return "warn" if verdict.passed and verdict.is_close else mark_of(verdict.passed)


def describe_coverage(coverage: Coverage) -> str:
    missed = ", ".join(map(str, coverage.missed_lines[:8])) + ", ..." * (len(coverage.missed_lines) > 8)
    return (
        f"the vectors reach {coverage.lines_reached:,} of the model's {counted(coverage.lines, 'line')} and"
        f" {coverage.branches_reached:,} of its {coverage.branches:,} branches{f'; not line {missed}' * bool(missed)}"
    )


def score_mark(score: Score) -> Mark:
    if score.passed is None:
        return "open"
    return "pass" if score.passed else "warn"


def describe_lead(score: Score, rival: str) -> str:
    """Empty where the scatter decides nothing: the model is behind, or is that baseline."""
    lead = score.leads.get(rival)
    parts = counted(score.parts, f"test {score.part}")
    if lead is None or lead.mean <= 0 or score.is_baseline(rival):
        return ""
    unit = "points" if score.higher_is_better else "%"
    if lead.scatter is None:
        return f"{parts} cannot tell a lead of {quantity(lead.mean, unit, 2)} from luck"
    return f"lead {quantity(lead.mean, unit, 2)}, scatter {quantity(lead.scatter, unit, 2)} over {parts}"


def closest_rival(score: Score) -> str:
    """The baseline that decides the verdict."""
    return (score.unbeaten or score.rivals)[0]


def baselines(result: Result) -> Answer:
    if result.assessment is None:
        return Answer("open", "Not compared", ["Baselines need logs with measured outputs, which only a build has."])
    scores = [score for score in result.assessment.scores if score.rivals]
    if not scores:
        return Answer("open", "Not compared", ["No baseline could be scored on the test data."])
    lost = [score for score in scores if score.unbeaten]
    score = (lost or scores)[0]
    rival = closest_rival(score)
    ours, theirs = (quantity(value, score.unit, 4) for value in (score.value, score.baselines[rival]))
    which = f"the best baseline, {rival}" if rival == score.rivals[0] else rival
    details = [f"{score.subject}: {score.metric} {ours}, against {theirs} for {which}."]
    if score.equals:
        details.append(f"The model equals the {score.equals} baseline.")
    if lead := describe_lead(score, rival):
        details.append(f"{lead.capitalize()}.")
    if not lost:
        return Answer("pass", "Yes" if len(scores) == 1 else "Yes, on every score", details)
    won = len(scores) - len(lost)
    return Answer("warn", f"On {won} of {len(scores)} scores" if won else "No", details)


def bits(result: Result) -> Answer:
    if wrong := [f"{target}: {verdict.difference}." for target, verdict in result.bits.items() if not verdict.passed]:
        return Answer("fail", "No", wrong)
    details = [f"{target}: same bits on {counted(verdict.steps, 'step')}." for target, verdict in result.bits.items()]
    if waiting := [target for target in result.targets if target not in result.bits]:
        advice = f"No compiler has run on {', '.join(waiting)}. Run fixwing verify on this folder."
        return Answer("open", "Not all run" if details else "Not run", [*details, advice])
    return Answer("pass", "Yes", details)


def figures(cost: dict[str, Any]) -> dict[str, float]:
    return {key: cost[key] for key in COST_UNITS if cost.get(key) is not None}


def describe_cost(cost: dict[str, Any]) -> str:
    if not figures(cost) and "interval_trips" in cost:
        return f"{_describe_trips(cost)}; {cost['reason']}"
    if not figures(cost):
        return f"not measured: {cost.get('reason', 'the tool gave no figures')}"
    parts = {key: quantity(value, COST_UNITS[key]) for key, value in figures(cost).items()}
    if "instructions" in parts:  # counted in an emulator, which has no clock
        parts |= {key: f"about {parts[key]}" for key in ("cycles", "microseconds") if key in parts}
        parts["instructions"] += f" on {cost['core']} ({cost['worst_case']})"
    if caveat := cost.get("cycles_caveat"):
        parts["cycles"] += f" ({caveat})"
    if "latency" in cost:
        spans = ", ".join(f"{key} {number(cost[key])}" for key in ("latency", "interval") if key in cost)
        parts["cycles"] += f" ({spans})"
    if slow := cost.get("cycles_slow_multiplier"):
        parts["cycles"] += f" ({number(slow)} with the 32-cycle multiplier)"
    if "microseconds" in parts:
        parts["microseconds"] += f" at {cost['clock_mhz']:g} MHz" + " with that one" * ("multiplier_cycles" in cost)
    if latency := cost.get("latency_instructions"):
        parts["latency"] = f"{quantity(latency, 'instructions')} from sample to answer if prepared"
    if device := cost.get("fmax_device"):
        parts["fmax_mhz"] = f"{parts.get('fmax_mhz', 'no clock')} ({device})"
    if "interval_trips" in cost:
        parts["trips"] = _describe_trips(cost)
    return ", ".join(parts.values())


def describe_footprint(found: Footprint) -> str:
    return f"about {found.flash:,} B flash, {found.ram:,} B RAM; `fixwing profile` measures them, and the time"


def _describe_trips(cost: dict[str, Any]) -> str:
    latency, interval = (
        f"{counted(cost[f'{span}_trips'], 'loop trip')} and {counted(cost[f'{span}_fills'], 'pipeline fill')}"
        for span in ("latency", "interval")
    )
    return f"{latency} from sample to answer, {'the same' if interval == latency else interval} for a whole sample"


def against_budget(result: Result) -> list[tuple[str, str, float, float]]:
    """Target, figure, what it takes and what it may take. A budget is for processors, not for FPGAs."""
    rows = []
    for target, cost in result.cost.items():
        if "instructions" in cost:
            rows += [(target, key, cost[key], limit) for key, limit in result.budget.items() if key in cost]
    return rows


def unmeasured(result: Result) -> list[str]:
    return [target for target in result.targets if not figures(result.cost.get(target, {}))]


def fit(result: Result) -> Answer:
    held = against_budget(result)
    missing = unmeasured(result)
    rest = [f"Not measured: {', '.join(missing)}. Run fixwing profile on this folder."] if missing else []
    if len(missing) == len(result.targets):
        return Answer("open", "Not measured", rest)
    if not held or {key for _, key, _, _ in held} != result.budget.keys():
        costs = [f"{target}: {describe_cost(cost)}." for target, cost in result.cost.items() if figures(cost)]
        return Answer("open", "Budget not checked" if result.budget else "No budget stated", costs + rest)
    target, key, used, limit = max(held, key=lambda row: row[2] / row[3])
    tightest = f"{target} takes {number(used)} of {quantity(limit, COST_UNITS[key])} ({percent(used / limit)})"
    details = [f"Tightest: {tightest}.", *rest]
    if used > limit:
        return Answer("fail", "Over budget", details)
    return Answer("pass", "Yes, where measured" if missing else "Yes, within budget", details)
