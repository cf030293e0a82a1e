"""Runs the portable C on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from fixwing_codegen.backends.c import render_for_host
from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.backends.templates import write_template
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.verify import cortex_m, cortex_m_cost
from fixwing_codegen.verify.flat import FlatEpisode, driver_sources, time_limit_s
from fixwing_codegen.verify.host import compile_library, host_compiler, loaded
from fixwing_codegen.verify.tools import run_tool, work_folder

_PLAY = "void fixwing_play(int32_t *, int32_t *, int32_t *, int32_t *, int32_t *);"


class ChildMachine:
    """A driver in a process of its own, so that code which crashes or hangs cannot take Fixwing with it."""

    def __init__(self, program: Program, command: Sequence[str | Path], work: Path, title: str) -> None:
        """``command`` is the compiler with its flags and the sources that define ``fixwing_play``."""
        self.program, self.work, self.title = program, work, title
        main, self.executable = work / "fixwing_main.c", work / "fixwing_play.exe"
        write_template(main, "verify/main.c.jinja")
        run_tool([*command, main, "-o", self.executable], f"Compiling {title}")

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        flat, given, results = FlatEpisode(self.program, episode, states), self.work / "given", self.work / "results"
        with given.open("wb") as file:
            for place, array in enumerate(flat.arrays):
                np.uint64(array.size).tofile(file)
                if place < 3:
                    array.tofile(file)
        doing = f"Running the {self.title} code on the {episode.title or 'inputs'}"
        run_tool([self.executable, given, results], doing, time_limit_s=time_limit_s(self.program, episode))
        flat.fill(results.read_bytes())
        return flat.trace()


class HostMachine(ChildMachine):
    def __init__(
        self, program: Program, folder: Path, work: Path, symbols: Symbols | None = None, compiler: Sequence[str] = ()
    ) -> None:
        command = [
            *(compiler or [*host_compiler(), "-std=c99", "-O2"]),
            *driver_sources(program, folder, work, symbols),
        ]
        super().__init__(program, command, work, folder.name)


open_machine = HostMachine


class LoadedMachine:
    """Code that was generated a moment ago, loaded into this process, where a call costs least."""

    def __init__(self, program: Program, ffi: cffi.FFI, library: Any) -> None:
        self.program, self._ffi, self._library = program, ffi, library

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        flat = FlatEpisode(self.program, episode, states)
        self._library.fixwing_play(*(self._ffi.from_buffer("int32_t[]", array) for array in flat.arrays))
        return flat.trace()


@contextmanager
def run_on_host(program: Program) -> Iterator[LoadedMachine]:
    """The program as portable C, whatever its targets: the same bits as the reference, and far faster."""
    with work_folder() as work:
        for name, text in render_for_host(program).items():
            (work / name).write_text(text, encoding="utf-8")
        sources = driver_sources(program, work, work)
        library = compile_library(["-O2", "-ftree-vectorize", *sources], work, "Compiling the model")
        with loaded(library, _PLAY) as (ffi, functions):
            yield LoadedMachine(program, ffi, functions)


CORE = cortex_m.CORTEX_M4  # portable code has no core of its own, so it is counted on this one
profile = partial(cortex_m_cost.profile, CORE)
