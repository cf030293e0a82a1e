"""For ``model = "auto"``: runs the search, and holds its choice to the budget by compiling and measuring it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from fixwing.auto.job import Job, recognise
from fixwing.auto.options import AutoOptions
from fixwing.auto.pinning import as_toml, pinned
from fixwing.auto.record import SearchRecord
from fixwing.auto.search import OverBudget, Search
from fixwing.auto.validation import Candidate, Trial
from fixwing.commands.generate import write_code
from fixwing.commands.profile import BUDGET_UNITS, budgeted_targets, excesses, profile_targets
from fixwing.commands.verify import require_tools
from fixwing.folder.contents import BuildFolder
from fixwing.spec.file import Spec
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.model import FloatModel
from fixwing_codegen.verify.cortex_m import require_emulator
from fixwing_codegen.verify.tools import work_folder
from fixwing_trainer.data import Progress, no_progress

Fitted = TypeVar("Fitted")

DEFAULT_INSTRUCTIONS = 5000
_M4 = "cortex-m4"


def choose(
    spec: Spec, path: Path, options: AutoOptions, fit: Callable[[Spec], tuple[FloatModel, Fitted]], progress: Progress
) -> tuple[Fitted, SearchRecord]:
    """``fit`` trains the model that a spec names."""
    budget = spec.budget
    if budget.limits:
        require_tools(spec.model_copy(update={"targets": budgeted_targets(spec)}))
    progress("Reading logs", 0.0)
    job = recognise(spec.data, path.parent, options)
    progress("Reading logs", 1.0)
    pinned(spec, job, Candidate(job.models[0], {}), str(path))  # a requirement that cannot be judged is refused now
    cycles = budget.microseconds * budget.clock_mhz if budget.microseconds and budget.clock_mhz else None
    stated = [limit for limit in (budget.instructions, cycles) if limit]
    search = Search(job, options, min(stated, default=DEFAULT_INSTRUCTIONS), progress)

    def build(trial: Trial) -> tuple[Fitted, float]:
        named = pinned(spec, job, trial.candidate, str(path))
        model, fitted = fit(named)
        progress("Measuring the choice", 0.0)
        share = _share_of_budget(model, named, job, trial, has_default=not stated)
        progress("Measuring the choice", 1.0)
        return fitted, share

    winner, fitted = search.deliver(build)
    limits = [f"{limit:,.6g} {BUDGET_UNITS[key]}" for key, limit in budget.limits.items()]
    limits += [] if stated else [f"{DEFAULT_INSTRUCTIONS:,} instructions of the {_M4} target"]
    text = as_toml(pinned(spec, job, winner.candidate, str(path)))
    return fitted, SearchRecord(job.kind, _measure(job), " and ".join(limits), search.records(winner), text)


def _share_of_budget(model: FloatModel, spec: Spec, job: Job, trial: Trial, *, has_default: bool) -> float:
    """It raises over budget, or if the model cannot be compiled."""
    limits = {target: spec.budget.limits for target in budgeted_targets(spec) if spec.budget.limits}
    if has_default:
        limits[_M4] = limits.get(_M4, {}) | {"instructions": DEFAULT_INSTRUCTIONS}
    with work_folder() as folder:
        write_code(folder, model, spec.model_copy(update={"targets": tuple(limits) or ("c",)}), no_progress)
        try:
            require_emulator()
            costs = profile_targets(BuildFolder(folder), tuple(limits), None, no_progress)
        except FixwingError:
            if spec.budget.limits:
                raise
            costs = {_M4: {"instructions": trial.instructions}}  # the default budget needs no tools
    for cost in costs.values():
        if job.kind != "a path" or "functions" not in cost:
            continue
        # A path's answer takes both calls.
        step, forecast = (cost["functions"][name] for name in ("step", "forecast"))
        for key, spent in (("instructions", "instructions"), ("microseconds", "cycles")):
            if key in cost:
                cost[key] *= 1 + forecast[spent] / step[spent]
    over = [excess for target, own in limits.items() for excess in excesses(target, costs[target], own, spec.budget)]
    share = max((costs[target][key] / limit for target, own in limits.items() for key, limit in own.items()), default=0)
    if over:
        raise OverBudget(f"Over budget: {'; '.join(over)}.", share)
    return float(share)


def _measure(job: Job) -> str:
    units = {signal.unit for signal in job.data.outputs}
    if job.kind == "a class":
        return "Wrong class (%)"
    return f"Typical RMSE ({unit})" if len(units) == 1 and (unit := units.pop()) else "Typical RMSE"
