"""Runs the Verilog in Verilator, through the test bench in its folder."""

import atexit
import re
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fixwing_codegen.arrays import Ints
from fixwing_codegen.backends.cfamily.api import Api
from fixwing_codegen.backends.fpga.packets import Packets
from fixwing_codegen.backends.fpga.protocol import Protocol
from fixwing_codegen.backends.fpga.script import Script
from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.backends.verilog.vectors import Action, Layout, as_text
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.ir.stages import Dot
from fixwing_codegen.verify import verilog_synthesis
from fixwing_codegen.verify.host import host_cpp_compiler
from fixwing_codegen.verify.packets import PacketPort
from fixwing_codegen.verify.tools import find_tool, require_files, run_tool, work_folder

_PURPOSE = "Running the generated Verilog"
_INTERVAL = r"Call (\d+) has an interval of (\d+) cycles"
_WORTH_OPTIMISING = 10_000  # multiply-adds a call; below it, the compiler takes longer than the simulation


def _verilator() -> str:
    """The first is a Perl script around the second, and Windows cannot start a script."""
    return find_tool(
        ["verilator", "verilator_bin"], _PURPOSE, "Install Verilator 5, from your system's packages or conda-forge."
    )


@cache
def simulation_compiler() -> list[str]:
    include = Path(run_tool([_verilator(), "--getenv", "VERILATOR_ROOT"], "Finding Verilator").strip(), "include")
    # Without VL_TIME_CONTEXT the library leaves a weak symbol undefined, which only Linux's linkers allow.
    flags = ["-std=c++17", "-w", "-pthread", "-DVL_TIME_CONTEXT", f"-I{include}", f"-I{include / 'vltstd'}"]
    return [*host_cpp_compiler(_PURPOSE), *flags]


@cache
def _runtime() -> Path:
    """Verilator's own library, which takes longer to compile than most models. It lasts for as long as Python runs."""
    held = ExitStack()
    atexit.register(held.close)
    work = held.enter_context(work_folder())
    sources = '#include "verilated.cpp"\n#include "verilated_threads.cpp"\n'
    (work / "runtime.cpp").write_text(sources, encoding="utf-8")
    run_tool([*simulation_compiler(), "-c", "runtime.cpp", "-o", "runtime.o"], "Compiling Verilator's library", work)
    return work / "runtime.o"


class VerilatorMachine:
    """Every run starts with a call that a reset cuts short, and both handshakes stall at random."""

    def __init__(self, program: Program, folder: Path, work: Path, symbols: Symbols | None = None) -> None:
        self.program, self.work, self.layout = program, work, Layout(program)
        self.cycles: dict[str, int] = {}  # the longest seen of each entry point
        self.is_calm = False  # no stalls, so that intervals can be measured
        self.intervals: dict[str, int] = {}
        symbols = symbols or Symbols.of(program)
        self.top, bench = symbols.verilog_top, symbols.verilog_bench
        require_files(folder, f"{self.top}.v", f"{bench}.v", f"{bench}.cpp")
        # Verilator expands $ in paths and the synthesis tools see only their own folder, so all work on copies.
        sources = [Path(shutil.copy(path, work)).name for path in sorted(folder.glob(f"{program.name}_*.v"))]
        self.design = [name for name in sources if name != f"{bench}.v"]
        flags = ["--cc", "-Wno-fatal", "--prefix", "Vbench", "--top-module", bench, "--Mdir", "model"]
        run_tool([_verilator(), *flags, *sources], f"Compiling {folder.name}", work)
        shutil.copy(folder / f"{bench}.cpp", work / "model" / "main.cpp")
        includes = (f'#include "model/{path.name}"\n' for path in work.glob("model/*.cpp"))
        (work / "all.cpp").write_text("".join(includes), encoding="utf-8")
        dots = [stage for stages in program.functions.values() for stage in stages if isinstance(stage, Dot)]
        level = "-O1" if sum(dot.weights.size * dot.positions for dot in dots) > _WORTH_OPTIMISING else "-O0"
        run_tool(
            [*simulation_compiler(), level, "all.cpp", _runtime(), "-o", "bench.exe"], f"Compiling {folder.name}", work
        )

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        layout, entries = self.layout, self.program.interface.entries
        (self.work / "vectors.txt").write_text(as_text(self._vectors(episode)), encoding="utf-8")
        self._simulate()
        results = np.loadtxt(self.work / "results.txt", np.int64).reshape(*episode.shape, len(episode.calls), -1)
        outputs: dict[str, Ints] = {}
        for place, call in enumerate(episode.calls):
            self.cycles[call] = max(self.cycles.get(call, 0), int(results[:, :, place, 0].max()))
            outputs |= {name: results[:, :, place, layout.arguments[name]] for name in entries[call].outputs}
        return Trace(outputs, results[..., layout.status], results[:, :, -1, layout.state] if states else None)

    def _simulate(self) -> None:
        command = [
            str(self.work / "bench.exe"),
            "+vectors=vectors.txt",
            "+results=results.txt",
            *["+calm"] * self.is_calm,
        ]
        entries = list(self.program.interface.entries)
        for call, cycles in re.findall(_INTERVAL, run_tool(command, "Simulating the Verilog", self.work)):
            self.intervals[entries[int(call)]] = int(cycles)

    def _vectors(self, episode: Episode) -> Ints:
        layout, (runs, ticks) = self.layout, episode.shape
        calls: Ints = np.zeros((runs, ticks, len(episode.calls), layout.size), np.int64)
        calls[..., 1] = [list(self.program.interface.entries).index(call) for call in episode.calls]
        for name, codes in episode.inputs.items():
            calls[..., layout.arguments[name]] = codes[:, :, None]
        calls = calls.reshape(runs, -1, layout.size)
        interrupt = calls[np.arange(runs), np.arange(runs) % len(episode.calls)][:, None]
        interrupt[..., 0] = Action.INTERRUPT
        opening = [interrupt]
        if episode.state is not None:
            opening.append(np.zeros_like(interrupt))
            opening[-1][:, 0, 0], opening[-1][:, 0, layout.state] = Action.SET_STATE, episode.state
        return np.concatenate([*opening, calls], axis=1).reshape(-1, layout.size)


class WrappedMachine(VerilatorMachine):
    """Runs the core through its AXI wrapper, which the folder's bench then drives."""

    def __init__(self, program: Program, folder: Path, work: Path, symbols: Symbols | None, wrapper: str) -> None:
        require_files(folder, f"{wrapper}.v")
        super().__init__(program, folder, work, symbols)
        self.top = wrapper
        script = Script(Protocol(Packets(Api(program))), has_reset_pin=True, is_framed=wrapper.endswith("lite"))
        self._port = PacketPort(script, work, lambda _: self._simulate())

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        trace = self._port.run(episode, states=states)
        self.cycles = {name: max(core for core, _ in calls) for name, calls in self._port.figures.items()}
        return trace

    def port_cycles(self, episodes: list[Episode]) -> dict[str, int]:
        """From the start of a request to the end of its reply, with the core at rest and no stall, by entry point."""
        self._port.figures.clear()
        _run_calmly(self, episodes)
        return {name: min(whole for _, whole in calls) for name, calls in self._port.figures.items()}


def open_machine(program: Program, folder: Path, work: Path, symbols: Symbols | None = None) -> VerilatorMachine:
    """Through whichever module the folder's bench drives."""
    bench = f"{(symbols or Symbols.of(program)).verilog_bench}.v"
    require_files(folder, bench)
    if wrapper := re.search(rb"^ *(\w+_axi_(?:packet|lite)) top\b", (folder / bench).read_bytes(), re.MULTILINE):
        return WrappedMachine(program, folder, work, symbols, wrapper[1].decode())
    return VerilatorMachine(program, folder, work, symbols)


def _run_calmly(machine: VerilatorMachine, episodes: list[Episode]) -> None:
    """Each entry point twice, since only a later call shows when the core was ready for it."""
    machine.is_calm, seen = True, set[str]()
    for episode in episodes:
        if not seen >= set(episode.calls):
            seen.update(episode.calls)
            machine.run(Episode(episode.calls, {name: codes[:1, [0, 0]] for name, codes in episode.inputs.items()}))
    machine.is_calm = False


def timing(machine: VerilatorMachine, episodes: list[Episode]) -> dict[str, Any]:
    """Cycles from the clock edge that takes a call's inputs to the first that can take its results, or another call."""
    sample = machine.program.interface.per_sample
    figures: dict[str, Any] = {}
    if isinstance(machine, WrappedMachine):
        at_port = machine.port_cycles(episodes)
        figures["port_cycles"] = sum(at_port[name] for name in sample)
        # A wrapper takes the next request while the core prepares, so the slower of the two sets the pace.
        intervals = {name: max(count, at_port[name]) for name, count in machine.intervals.items()}
    else:
        _run_calmly(machine, episodes)
        intervals = machine.intervals
    cycles = machine.cycles
    entries = {name: {"cycles": count} for name, count in cycles.items()}
    if intervals:  # the test bench in a folder of the first release does not time them
        figures["interval"] = sum(intervals[name] for name in sample)
        entries = {name: entry | {"interval": intervals[name]} for name, entry in entries.items()}
    return {"cycles": sum(cycles[name] for name in sample), "latency": cycles["step"], **figures, "entries": entries}


def profile(
    program: Program, folder: Path, work: Path, episodes: list[Episode], symbols: Symbols | None = None
) -> dict[str, Any]:
    verilog_synthesis.require_tools()
    machine = open_machine(program, folder, work, symbols)
    return {
        **timing(machine, episodes),
        **verilog_synthesis.area(machine.design, machine.top, work),
        **verilog_synthesis.clock(machine.design, machine.top, work),
    }
