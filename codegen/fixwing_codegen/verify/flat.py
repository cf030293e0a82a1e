"""An episode and its trace as the flat int32 arrays that the C driver reads and fills."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixwing_codegen.backends.symbols import Symbols, named_api
from fixwing_codegen.backends.templates import write_template
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.ir.stages import stage_work
from fixwing_codegen.verify.tools import require_files

_SLOWEST_OPS_A_SECOND = 1e5


def driver_sources(program: Program, folder: Path, work: Path, symbols: Symbols | None = None) -> list[str]:
    """The compiler's arguments for the generated code and its driver, ``fixwing_play``."""
    require_files(folder, f"{program.name}.c", f"{program.name}.h")
    driver, symbols = work / "fixwing_driver.c", symbols or Symbols.of(program)
    write_template(driver, "verify/driver.c.jinja", api=named_api(program, symbols), symbols=symbols)
    return ["-iquote", str(folder), str(folder / f"{program.name}.c"), str(driver)]


def time_limit_s(program: Program, episode: Episode, least: int = 30) -> int:
    """Far more than the episode needs, even in an emulator or on a slow board."""
    work = sum(stage_work(stage) for call in episode.calls for stage in program.functions[call])
    return least + int(work * math.prod(episode.shape) / _SLOWEST_OPS_A_SECOND)


class FlatEpisode:
    """``arrays`` are the five arguments of ``fixwing_play``, in order. It fills the last two."""

    def __init__(self, program: Program, episode: Episode, states: bool) -> None:
        self.program, self.episode, self.records_states = program, episode, states
        interface, (runs, ticks) = program.interface, episode.shape
        calls = [list(interface.entries).index(call) for call in episode.calls]
        inputs = np.zeros((runs, ticks, sum(argument.size for argument in interface.inputs)), np.int32)
        column = 0
        for argument in interface.inputs:
            inputs[..., column : column + argument.size] = episode.inputs.get(argument.name, 0)
            column += argument.size
        written = [interface.arguments[name].size for call in episode.calls for name in interface.entries[call].outputs]
        self.arrays: list[NDArray[np.int32]] = [
            np.array([runs, ticks, episode.state is not None, states, len(calls), *calls, episode.prepared], np.int32),
            np.zeros(0, np.int32) if episode.state is None else np.ascontiguousarray(episode.state, np.int32),
            inputs,
            np.zeros((runs, ticks, len(calls) + sum(written)), np.int32),
            np.zeros((runs, ticks, len(program.initial_state) if states else 0), np.int32),
        ]

    def fill(self, results: bytes) -> None:
        """With the last two arrays as another process or processor left them, joined."""
        rows, states = self.arrays[3:]
        words = np.frombuffer(results, np.int32)
        rows[...], states[...] = words[: rows.size].reshape(rows.shape), words[rows.size :].reshape(states.shape)

    def trace(self) -> Trace:
        rows, states = (array.astype(np.int64) for array in self.arrays[3:])
        outputs, status_columns, column = {}, [], 0
        for call in self.episode.calls:
            status_columns.append(column)
            column += 1
            for name in self.program.interface.entries[call].outputs:
                size = self.program.arguments[name].buffer.size
                outputs[name] = rows[..., column : column + size]
                column += size
        return Trace(outputs, rows[..., status_columns], states if self.records_states else None)
