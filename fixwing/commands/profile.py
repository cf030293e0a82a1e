"""``profile``: what a build folder's files cost, as they are now."""

from os import PathLike
from pathlib import Path
from typing import Any

from fixwing.folder.contents import BuildFolder
from fixwing.spec.settings import Budget, Settings
from fixwing_codegen import verify as targets
from fixwing_codegen.backends.fpga.fit import check_synthesis
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.verify.cortex_m import require_emulator
from fixwing_codegen.verify.episodes import standard_episodes
from fixwing_codegen.verify.thumb_cost import SLOW_MULTIPLY
from fixwing_codegen.verify.toolchain import Toolchain
from fixwing_trainer.data import Progress, no_progress

BUDGET_UNITS = {
    "microseconds": "microseconds",
    "instructions": "instructions",
    "flash": "bytes of flash",
    "ram": "bytes of RAM",
}


def profile(
    folder: str | PathLike[str],
    *,
    clock_mhz: float | None = None,
    cc: str | None = None,
    cflags: str | None = None,
    progress: Progress = no_progress,
) -> dict[str, dict[str, Any]]:
    """The cost of each target, by its name. With a clock, cycles are also given as microseconds.

    ``cc`` and ``cflags`` are your own compiler for Cortex-M and its flags.
    """
    if clock_mhz is not None and not 0 < clock_mhz < 1e5:
        raise FixwingError("The clock must be a positive number of megahertz.")
    built = BuildFolder(Path(folder))
    return profile_targets(built, built.settings.targets, clock_mhz, progress, Toolchain(cc, cflags, prefers_arm=True))


def measure_against_budget(built: BuildFolder, progress: Progress) -> dict[str, dict[str, Any]]:
    """The cost of the microcontroller targets. Raises if any is over its budget."""
    settings, limits = built.settings, built.settings.budget.limits
    names = budgeted_targets(settings)
    if names:
        require_emulator()
    costs = profile_targets(built, names, None, progress)
    if over := [excess for target, cost in costs.items() for excess in excesses(target, cost, limits, settings.budget)]:
        raise FixwingError(f"Over budget: {'; '.join(over)}.")
    return costs


def budgeted_targets(settings: Settings) -> tuple[str, ...]:
    names = tuple(target for target in settings.targets if target.startswith("cortex-"))
    if not names and "c" in settings.targets:
        return ("c",)
    if settings.budget.limits and not names:
        raise FixwingError("A budget applies to the C targets, and there are none.")
    return names


def excesses(target: str, cost: dict[str, Any], limits: dict[str, float], budget: Budget) -> list[str]:
    """Each limit that a target passes, in words."""
    over = []
    for key, limit in limits.items():
        if cost[key] > limit:
            over.append(f"{target} needs {cost[key]:,.6g} {BUDGET_UNITS[key]} and may have {limit:,.6g}")
            if key == "microseconds" and "cycles_caveat" in cost:
                over[-1] += f" ({cost['cycles_caveat']})"
            if key == "microseconds" and "multiplier_cycles" in cost and not budget.multiplier_cycles:
                over[-1] += (
                    f", if its multiplier takes {SLOW_MULTIPLY} cycles. If your part's takes one, it needs "
                    f"{cost['cycles'] / cost['clock_mhz']:,.6g}: say so with multiplier_cycles = 1 under [budget]"
                )
    return over


def profile_targets(
    built: BuildFolder,
    names: tuple[str, ...],
    clock_mhz: float | None,
    progress: Progress,
    toolchain: Toolchain | None = None,
) -> dict[str, dict[str, Any]]:
    episodes = standard_episodes(built.program, built.model.test)
    clock_mhz = clock_mhz or built.settings.budget.clock_mhz
    costs: dict[str, dict[str, Any]] = {}
    for target in names:
        progress("Profiling", len(costs) / len(names))
        folder = built.path / target
        cost = costs[target] = targets.profile(built.program, target, folder, episodes, built.symbols, toolchain)
        if toolchain and toolchain.suits(target):
            cost["flags"] = toolchain.flags
        if target in ("hls", "verilog") and built.manifest.get("names_part"):
            check_synthesis(target, cost, built.settings.fpga.part)
        if clock_mhz and cost.get("cycles"):
            cost |= {"clock_mhz": clock_mhz, "microseconds": cost["cycles"] / clock_mhz}
            if "cycles_slow_multiplier" in cost and built.settings.budget.multiplier_cycles != 1:
                cost |= {"microseconds": cost["cycles_slow_multiplier"] / clock_mhz, "multiplier_cycles": SLOW_MULTIPLY}
    progress("Profiling", 1.0)
    return costs
