"""Runs a C target in the RAM of a real Cortex-M, and counts its cycles there."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.backends.templates import write_template
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.verify.cortex_m import Core, Linked
from fixwing_codegen.verify.flat import FlatEpisode, driver_sources, time_limit_s
from fixwing_codegen.verify.gdb import Refused, Remote
from fixwing_codegen.verify.tools import run_tool

CYCLE_COUNTER = 0xE000_1004  # DWT_CYCCNT
_CPUID, _FAULT_STATUS = 0xE000_ED00, 0xE000_ED28
_THUMB_STATE, _EXCEPTION_NUMBER = 1 << 24, 0x1FF  # in xPSR
_PLAIN, _DSP = ("c", "cortex-m0"), ("c", "cortex-m0", "cortex-m4", "cortex-m7")
# By CPUID's part number: the core, and the targets that it runs.
_CORES = {
    0xC20: ("cortex-m0", _PLAIN),
    0xC60: ("cortex-m0plus", _PLAIN),
    0xC23: ("cortex-m3", _PLAIN),
    0xD20: ("cortex-m23", _PLAIN),
    0xC24: ("cortex-m4", _DSP),
    0xC27: ("cortex-m7", _DSP),
    0xD21: ("cortex-m33", _DSP),
    0xD22: ("cortex-m55", (*_DSP, "cortex-m55")),
    0xD23: ("cortex-m55", (*_DSP, "cortex-m55")),  # an M85, which gcc 12 does not know
}
_FAULTS = {
    0: "that RAM cannot hold code",
    8: "an instruction could not be fetched",
    9: "a bus error",
    10: "a bus error",
    16: "an undefined instruction",
    17: "a jump out of Thumb state",
    19: "the core lacks a coprocessor that the code uses",
    24: "an unaligned access",
}  # by bit of the CFSR
_NEVER_RAM = {
    range(0x0800_0000, 0x0900_0000): "flash on most parts",
    range(0x4000_0000, 0x6000_0000): "peripherals",
    range(0xA000_0000, 1 << 32): "devices",
}
_TABLE_ALIGNMENT, _SPARE_STACK, _USUAL_VECTOR_BYTES = 1024, 512, 16_384
_LEAST_TIME_S, _LOOKING_S = 5, 1.0
_SIZE_UNITS = {"": 1, "k": 1024, "m": 1024**2}


@dataclass(frozen=True)
class Ram:
    address: int = 0x2000_0000
    size: int | None = None  # else as much as is needed, if it is there

    @classmethod
    def parse(cls, text: str) -> "Ram":
        number = "0x[0-9a-f]{1,8}|[1-9][0-9]{0,9}|0"
        if not (parts := re.fullmatch(rf"({number}):({number})(?:([km])i?b?)?", text.lower())):
            raise FixwingError(f"--ram takes ADDRESS:SIZE, such as 0x24000000:512K, and not {text!r}.")
        ram = cls(int(parts[1], 0), int(parts[2], 0) * _SIZE_UNITS[parts[3] or ""])
        for span, what in _NEVER_RAM.items():
            if ram.address < span.stop and span.start < ram.address + (ram.size or 0):
                raise FixwingError(f"--ram {text} reaches {max(ram.address, span.start):#x}, which holds {what}.")
        return ram


class Board:
    def __init__(self, remote: Remote, ram: Ram) -> None:
        self.remote, self.ram, identity = remote, ram, 0
        with suppress(Refused):
            identity = remote.word(_CPUID)
        if identity >> 4 & 0xFFF not in _CORES:
            raise FixwingError(
                f"The processor at {remote.server} is no Cortex-M that Fixwing knows: CPUID {identity:#x}."
            )
        name, self.targets = _CORES[identity >> 4 & 0xFFF]
        self.core = Core(name, "")

    def usable_bytes(self, start: int, wanted: int) -> int:
        """Writes from the top down, so that memory which only mirrors a lower address is found out."""
        if self.ram.size is not None:
            wanted = max(min(wanted, self.ram.address + self.ram.size - start), 0)
        stride = max(256, 1 << (wanted // 64).bit_length())
        ends, good = [*range(stride, wanted - 3, stride), wanted & ~3], 0
        for end in reversed(ends if wanted > 3 else []):
            with suppress(Refused):
                self.remote.write(start + end - 4, (~end & 0xFFFF_FFFF).to_bytes(4, "little"))
        with suppress(Refused):
            for end in ends if wanted > 3 else []:
                if self.remote.word(start + end - 4) != ~end & 0xFFFF_FFFF:
                    break
                good = end
        return good


class BoardMachine:
    """In RAM lie the program, its stack, and as many test vectors at a time as there is room for."""

    def __init__(
        self, board: Board, program: Program, folder: Path, work: Path, compiler: Sequence[str], symbols: Symbols | None
    ) -> None:
        self.board, self.remote, self.program = board, board.remote, program
        start = board.ram.address + -board.ram.address % _TABLE_ALIGNMENT
        self.image = _link(board.core, program, folder, work, compiler, symbols, start)
        stack = _stack_bytes(compiler, folder / f"{program.name}.c", work)
        self._vectors = (self.image.end + stack + 7) & ~7  # the stack grows down from here
        least = self._bytes_for(1, 1)
        needed = self._vectors - start + least
        self.remote.reset()
        usable = board.usable_bytes(start, needed + max(_USUAL_VECTOR_BYTES - least, 0))
        if usable < needed and (usable := board.usable_bytes(start, needed)) < needed:
            raise FixwingError(
                f"{folder.name} needs {needed:,} bytes of RAM for its code, its data and one test step, and there are "
                f"{usable:,} at {start:#x}. Name a larger RAM with --ram ADDRESS:SIZE."
            )
        self._room = start + usable - self._vectors
        for address, data in self.image.sections:
            self.remote.write(address, data)
        if any(self.remote.read(address, len(data)) != data for address, data in self.image.sections):
            raise FixwingError(f"The RAM at {start:#x} did not keep what was written to it.")
        self.remote.stop_at(self._address("fixwing_done"), self._address("fixwing_fault"))

    @property
    def cycles(self) -> dict[str, int]:
        """The most that a call of each entry point took. Empty if the core counts none."""
        entries = list(self.program.functions)
        counts = np.frombuffer(self.remote.read(self._address("fixwing_cycles"), 4 * len(entries)), "<u4")
        return {entry: count for entry, count in zip(entries, counts.tolist(), strict=True) if count}

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        """A run that does not fit goes in pieces, each from the state that the last one left."""
        whole, (runs, ticks) = FlatEpisode(self.program, episode, True), episode.shape
        ticks_at_once = next(count for count in range(ticks, 0, -1) if self._bytes_for(1, count) <= self._room)
        runs_at_once = next(
            count for count in range(runs, 0, -1) if self._bytes_for(count, ticks_at_once) <= self._room
        )
        rows, recorded = whole.arrays[3:]
        for run in range(0, runs, runs_at_once):
            for tick in range(0, ticks, ticks_at_once):
                at = slice(run, run + runs_at_once), slice(tick, tick + ticks_at_once)
                part = episode.part(*at)
                part = replace(part, state=recorded[at[0], tick - 1].astype(np.int64)) if tick else part
                rows[at], recorded[at] = self._play(part).arrays[3:]
        return whole.trace()

    def _bytes_for(self, runs: int, ticks: int) -> int:
        """At most, whichever entry points a tick calls."""
        interface, state = self.program.interface, len(self.program.initial_state)
        results = sum(1 + sum(interface.arguments[n].size for n in e.outputs) for e in interface.entries.values())
        row = sum(argument.size for argument in interface.inputs) + results + state
        return 4 * (6 + len(interface.entries) + runs * (state + ticks * row))

    def _play(self, episode: Episode) -> FlatEpisode:
        flat, remote = FlatEpisode(self.program, episode, True), self.remote
        starts = self._vectors + np.cumsum([0, *(array.nbytes for array in flat.arrays)])
        remote.write(self._vectors, b"".join(array.tobytes() for array in flat.arrays[:3]))
        remote.write(self._address("fixwing_arrays"), starts[:5].astype("<u4").tobytes())
        registers = {"xpsr": _THUMB_STATE, "sp": self._vectors, "pc": self._address("fixwing_start")}
        for name, value in (dict.fromkeys(("r9", "r10"), self.image.offset_table) | registers).items():
            remote.set_register(name, value)
        limit = time_limit_s(self.program, episode, _LEAST_TIME_S)
        deadline = time.monotonic() + limit
        # An M0 cannot move its vector table, so a fault there ends in the firmware's handler.
        while not remote.run(_LOOKING_S) and not remote.register("xpsr") & _EXCEPTION_NUMBER:
            if time.monotonic() > deadline:
                place = self.image.function_at(remote.register("pc"))
                raise FixwingError(f"The code did not return in {limit} s on the board, and is in {place}.")
        if remote.register("pc") != self._address("fixwing_done"):
            raise self._fault()
        flat.fill(remote.read(int(starts[3]), int(starts[5] - starts[3])))
        return flat

    def _fault(self) -> FixwingError:
        place, status = "an unknown place", 0
        with suppress(Refused):
            place = self.image.function_at(self.remote.word(self.remote.register("sp") + 24))  # the stacked pc
            status = self.remote.word(_FAULT_STATUS) if self.board.targets != _PLAIN else 0
        causes = dict.fromkeys(cause for bit, cause in _FAULTS.items() if status >> bit & 1)
        why = f": {' and '.join(causes)}" if causes else ""
        return FixwingError(f"The code faulted on the board's {self.board.core.name}, in {place}{why}.")

    def _address(self, symbol: str) -> int:
        return self.image.symbols[symbol][0]


def _link(
    core: Core, program: Program, folder: Path, work: Path, compiler: Sequence[str], symbols: Symbols | None, start: int
) -> Linked:
    startup, script = work / "fixwing_board.c", work / "fixwing_board.ld"
    write_template(startup, "verify/board.c.jinja", entries=len(program.functions), counter=CYCLE_COUNTER)
    write_template(script, "verify/board.ld.jinja", start=start)
    sources = [*driver_sources(program, folder, work, symbols), str(startup)]
    return Linked(core, [*compiler, "-DFIXWING_ON_BOARD", "-T", str(script), *sources], work, "fixwing_start")


def _stack_bytes(compiler: Sequence[str], source: Path, work: Path) -> int:
    """No function calls itself, so all frames together are a bound."""
    usage = work / "frames.su"
    is_gcc = "clang" not in run_tool([*compiler, "--version"], "Running the compiler")
    asking = ["-fstack-usage"] if is_gcc else ["-Xclang", "-stack-usage-file", "-Xclang", str(usage)]
    compiling = [word for word in compiler if not word.endswith(".a")]
    run_tool([*compiling, "-w", "-fno-lto", *asking, "-c", source, "-o", work / "frames.o"], f"Compiling {source.name}")
    frames = (line.split("\t") for line in usage.read_text(encoding="utf-8", errors="replace").splitlines())
    return _SPARE_STACK + sum(int(size) for name, size, _ in frames if "_self_test" not in name.rpartition(":")[2])
