"""What C costs on a Cortex-M core: the costliest call of each entry point, and its flash and RAM."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fixwing_codegen.backends.c.memory import TICKET_BYTES
from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode
from fixwing_codegen.verify import m7_cycles
from fixwing_codegen.verify.cortex_m import Core, EmulatedMachine, Linked
from fixwing_codegen.verify.thumb_cost import SLOW_MULTIPLY, CallCost

_PROFILED_RUNS, _PROFILED_TICKS = 4, 12
_PROFILED_BLOCKS = 40_000  # of one episode: hooks run in Python, so a large model gets fewer calls
_MOST_WATCHED_INSTRUCTIONS = 100_000  # following the data is slow, so longer calls are only counted
_EVERY_TICK = 0xFF
_WORST_CASE = {True: "bound", False: "largest seen"}


def profile(
    core: Core,
    program: Program,
    folder: Path,
    work: Path,
    episodes: list[Episode],
    compiler: Sequence[str] = (),
    symbols: Symbols | None = None,
    machine_type: type[EmulatedMachine] = EmulatedMachine,
) -> dict[str, Any]:
    """The costliest call seen of each entry point. The totals are for one sample, queries left out."""
    symbols = symbols or Symbols.of(program)
    machine, names = machine_type(core, program, folder, work, compiler, symbols), dict(symbols.functions)
    core, prepare = machine.image.core, f"{program.name}_prepare"
    costs = _costliest_calls(machine, names, episodes, prepared=0)
    latency = None
    if prepare in machine.image.symbols:
        names["prepare"] = prepare
        parts = _costliest_calls(machine, names, episodes, prepared=_EVERY_TICK)
        latency, costs["prepare"] = parts["step"], parts["prepare"]
        costs["step"] = costs["step"].or_worse(latency)
    routine = [costs[name] for name in program.interface.per_sample]
    is_watched = sum(cost.instructions for cost in costs.values()) <= _MOST_WATCHED_INSTRUCTIONS
    bounded = _fixed_paths(machine, names, episodes[-1]) if is_watched else dict.fromkeys(names, False)
    alone = [*machine.command, str(folder / f"{program.name}.c")]
    state = machine.image.symbols["fixwing_state"][1]
    stack = max(cost.stack for cost in costs.values())
    cycles, multiplies = sum(cost.cycles for cost in routine), sum(cost.multiplies for cost in routine)
    return {
        "core": core.name,
        "compiler": "clang" if "ziglang" in machine.command else Path(machine.command[0]).name,
        "instructions": sum(cost.instructions for cost in routine),
        "worst_case": _WORST_CASE[all(bounded[name] for name in program.interface.per_sample)],
        "cycles": cycles,
        **(m7_cycles.provenance() if core.name == "cortex-m7" else {}),
        **({"cycles_slow_multiplier": cycles + (SLOW_MULTIPLY - 1) * multiplies} if core.is_m0 else {}),
        **({"latency_instructions": latency.instructions, "latency_cycles": latency.cycles} if latency else {}),
        "flash": Linked(core, alone, work, symbols.init, list(names.values())).flash,
        "ram": state + stack,
        "state": state,
        "stack": stack,
        "functions": {name: vars(cost) | {"worst_case": _WORST_CASE[bounded[name]]} for name, cost in costs.items()},
    }


def _costliest_calls(
    machine: EmulatedMachine, names: dict[str, str], episodes: list[Episode], prepared: int
) -> dict[str, CallCost]:
    machine.image.reset()
    meter = machine.meter_type(machine.image, machine.image.core.is_m0, list(names.values()), "fixwing_play")
    machine.play(machine.image, replace(episodes[0].part(slice(1), slice(1)), prepared=prepared))
    calls, seen = min(_PROFILED_BLOCKS // meter.blocks, _PROFILED_RUNS * _PROFILED_TICKS), {episodes[0].calls}
    for episode in episodes:
        if calls or episode.calls not in seen:
            ticks = max(min(calls, _PROFILED_TICKS, episode.shape[1]), 1)
            part = episode.part(slice(max(calls // ticks, 1)), slice(ticks))
            machine.play(machine.image, replace(part, prepared=prepared))
            seen.add(episode.calls)
    return {name: meter.worst[symbol] for name, symbol in names.items()}


def _fixed_paths(machine: EmulatedMachine, names: dict[str, str], episode: Episode) -> dict[str, bool]:
    """Whether the step is prepared is the caller's choice, and no data. Both of its paths must be fixed."""
    fixed, entries = dict.fromkeys(names, True), tuple(machine.program.functions)
    state = machine.image.symbols["fixwing_state"][0]
    chosen = range(state, state + TICKET_BYTES * ("prepare" in names))
    for prepared in (0, _EVERY_TICK) if chosen else (0,):
        machine.image.reset()
        watcher = machine.watcher_type(machine.image, list(names.values()), "fixwing_play", chosen)
        machine.play(machine.image, Episode(entries, episode.part(slice(1), slice(1)).inputs, prepared=prepared))
        fixed = {name: fixed[name] and watcher.fixed_path.get(symbol, True) for name, symbol in names.items()}
    return fixed
