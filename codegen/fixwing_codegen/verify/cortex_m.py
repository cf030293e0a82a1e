"""Cross-compiles C for a Cortex-M core, and runs it in the Unicorn emulator."""

import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.errors import FixwingError, NotInstalledError, import_extra, install_hint
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.verify.alignment import AlignmentWatcher
from fixwing_codegen.verify.flat import FlatEpisode, driver_sources, time_limit_s
from fixwing_codegen.verify.host import ziglang
from fixwing_codegen.verify.taint import PathWatcher
from fixwing_codegen.verify.thumb_cost import CostMeter
from fixwing_codegen.verify.tools import run_tool

_PURPOSE = "Running Cortex-M code"
_PAGE = 0x1000
_STACK_TOP, _STACK_SIZE = 0x3000_0000, 0x100_0000
_ARRAYS, _RETURN = 0x6000_0000, 0x1FFF_0000
_WRITABLE, _ALLOCATED, _EXECUTABLE = 1, 2, 4  # flags of an ELF section
_CHECKED_TRANSFERS = 4_000  # of one episode: hooks run in Python, so a large model gets fewer calls
_MODELS = {
    name: f"UC_CPU_ARM_CORTEX_{model}"
    for model, names in {"M0": "m0 m0plus m1", "M3": "m3", "M4": "m4", "M7": "m7", "M33": "m23 m33 m35p"}.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Core:
    name: str  # as -mcpu takes it
    model: str  # Unicorn's constant

    @property
    def is_m0(self) -> bool:
        return self.model == _MODELS["m0"]

    def as_compiled(self, command: Sequence[str]) -> "Core":
        """The core that the last -mcpu names."""
        named = [word[6:].replace("_", "-").partition("+")[0] for word in command if word.startswith("-mcpu=")]
        if not named or named[-1] == self.name:
            return self
        if not (model := _MODELS.get(named[-1].removeprefix("cortex-"))):
            raise FixwingError(f"This target's emulator cannot run code for {named[-1]}. `verify --gdb` can.")
        return Core(named[-1], model)


CORTEX_M0 = Core("cortex-m0plus", "UC_CPU_ARM_CORTEX_M0")
CORTEX_M4 = Core("cortex-m4", "UC_CPU_ARM_CORTEX_M4")
CORTEX_M7 = Core("cortex-m7", "UC_CPU_ARM_CORTEX_M7")


def require_emulator() -> None:
    for module in ("unicorn", "elftools.elf.elffile", "capstone"):
        import_extra(module, "cortex-m", _PURPOSE)
    cross_compiler(CORTEX_M4)


def cross_compiler(core: Core, prefer_clang: bool = False) -> list[str]:
    """The command that compiles and links for a core: arm-none-eabi-gcc if on PATH, else ziglang's clang."""
    if not prefer_clang and (gcc := shutil.which("arm-none-eabi-gcc")):
        return [gcc, f"-mcpu={core.name}", "-mthumb", "-nostartfiles"]
    if not (clang := ziglang("cc")):
        raise NotInstalledError(f"{_PURPOSE} needs arm-none-eabi-gcc on PATH, or ziglang. {install_hint('cortex-m')}")
    target = ["-target", "thumb-freestanding-eabi", f"-mcpu={core.name.replace('-', '_')}", "-fomit-frame-pointer"]
    return [*clang, *target, "-g", "-fno-sanitize=undefined", "-fno-unwind-tables"]


class Linked:
    """A program that has been compiled and linked for a core."""

    def __init__(self, core: Core, command: Sequence[str], work: Path, entry: str, roots: Sequence[str] = ()) -> None:
        """``command`` is the compiler with its flags and sources. Only what ``entry`` and ``roots`` reach is kept."""
        elffile = import_extra("elftools.elf.elffile", "cortex-m", _PURPOSE)
        self.core, path = core, work / f"{entry}.elf"
        keep = [f"-Wl,-e,{entry}", "-Wl,--gc-sections", *(f"-Wl,-u,{root}" for root in roots)]
        run_tool([*command, "-ffunction-sections", "-fdata-sections", *keep, "-o", path], f"Compiling for {core.name}")
        with path.open("rb") as file:
            elf = elffile.ELFFile(file)
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            self.symbols = {symbol.name: (symbol["st_value"] & ~1, symbol["st_size"]) for symbol in symbols}
            placed = [section for section in elf.iter_sections() if section["sh_flags"] & _ALLOCATED]
            stored = [section for section in placed if section["sh_type"] == "SHT_PROGBITS"]
            self.sections = [(section["sh_addr"], section.data()) for section in placed]  # zeroed ones too
            self.code = [(s["sh_addr"], s.data()) for s in stored if s["sh_flags"] & _EXECUTABLE]
            self.flash = sum(section["sh_size"] for section in stored)
            self.static_ram = sum(section["sh_size"] for section in placed if section["sh_flags"] & _WRITABLE)
            fixed = (section for section in stored if not section["sh_flags"] & _WRITABLE)
            self._constant = [range(s["sh_addr"], s["sh_addr"] + s["sh_size"]) for s in fixed]
            got = elf.get_section_by_name(".got")
            self.offset_table = got["sh_addr"] if got else 0  # where position-independent code finds its data
        self.end = max(start + len(data) for start, data in self.sections)

    def is_constant(self, address: int) -> bool:
        return any(address in span for span in self._constant)

    def function_at(self, address: int) -> str:
        found = (name for name, (start, size) in self.symbols.items() if start <= address < start + size)
        return next(found, f"the code at {address:#x}")


class Image(Linked):
    """A linked program, loaded in the emulator."""

    def __init__(self, core: Core, command: Sequence[str], work: Path, entry: str, roots: Sequence[str] = ()) -> None:
        self.unicorn = import_extra("unicorn", "cortex-m", _PURPOSE)
        self.registers = self.unicorn.arm_const
        super().__init__(core.as_compiled(command), command, work, entry, roots)
        self.reset()

    def reset(self) -> None:
        """A fresh processor, with no hooks."""
        # In M-class mode Unicorn ignores the CPU model.
        self.cpu = self.unicorn.Uc(self.unicorn.UC_ARCH_ARM, self.unicorn.UC_MODE_THUMB)
        self.cpu.ctl_set_cpu_model(getattr(self.registers, self.core.model))
        self.cpu.mem_map(0, _whole_pages(self.end))
        for start, data in self.sections:
            self.cpu.mem_write(start, data)
        self.cpu.mem_map(_STACK_TOP - _STACK_SIZE, _STACK_SIZE)
        self.cpu.mem_map(_RETURN, _PAGE)

    def call(self, function: str, arrays: Sequence[np.ndarray], time_limit_s: int = 300) -> None:
        """Call a function on pointers to these arrays, at most eight, and copy back what it left in them."""
        cpu, registers = self.cpu, self.registers
        starts = (_ARRAYS + np.cumsum([0] + [_whole_pages(array.nbytes + 1) for array in arrays])).tolist()
        cpu.mem_map(_ARRAYS, starts[-1] - _ARRAYS)
        for start, array in zip(starts, arrays, strict=False):
            cpu.mem_write(start, array.tobytes())
        for number, start in enumerate(starts[:4]):
            cpu.reg_write(registers.UC_ARM_REG_R0 + number, start)
        cpu.mem_write(_STACK_TOP - 32, np.array(starts[4:8], "<u4").tobytes())
        cpu.reg_write(registers.UC_ARM_REG_SP, _STACK_TOP - 32)
        for base in (registers.UC_ARM_REG_R9, registers.UC_ARM_REG_R10):
            cpu.reg_write(base, self.offset_table)
        cpu.reg_write(registers.UC_ARM_REG_LR, _RETURN | 1)
        # Unicorn's own timeout polls the clock, which adds a third to the CPU time.
        watchdog = threading.Timer(time_limit_s, cpu.emu_stop)
        try:
            watchdog.start()
            cpu.emu_start(self.symbols[function][0] | 1, _RETURN)
            if cpu.reg_read(registers.UC_ARM_REG_PC) != _RETURN:
                raise FixwingError(f"The code did not return in {time_limit_s} s on the emulated {self.core.name}.")
            for start, array in zip(starts, arrays, strict=False):
                array[...] = np.frombuffer(cpu.mem_read(start, array.nbytes), array.dtype).reshape(array.shape)
        except self.unicorn.UcError as error:
            place = self.function_at(cpu.reg_read(registers.UC_ARM_REG_PC))
            raise FixwingError(f"The code faulted on the emulated {self.core.name}, in {place}: {error}") from error
        finally:
            watchdog.cancel()
            cpu.mem_unmap(_ARRAYS, starts[-1] - _ARRAYS)


def _whole_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


class EmulatedMachine:
    image_type: Any = Image
    meter_type, watcher_type = CostMeter, PathWatcher

    def __init__(
        self,
        core: Core,
        program: Program,
        folder: Path,
        work: Path,
        compiler: Sequence[str] = (),
        symbols: Symbols | None = None,
    ) -> None:
        """``compiler`` is the command with its optimisation level; by default ``cross_compiler`` at -O2."""
        self.program = program
        self.command = list(compiler) or [*cross_compiler(core), "-O2"]
        sources = driver_sources(program, folder, work, symbols)
        self.image = self.image_type(core, [*self.command, *sources], work, "fixwing_play")
        self._alignment: AlignmentWatcher | None = None
        self._transfers_a_tick = 0

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        trace = self.play(self.image, episode, states)
        self._check_alignment(episode)
        return trace

    def play(self, image: Image, episode: Episode, states: bool = False) -> Trace:
        flat = FlatEpisode(self.program, episode, states)
        image.call("fixwing_play", flat.arrays, time_limit_s(self.program, episode))
        return flat.trace()

    def _check_alignment(self, episode: Episode) -> None:
        """Addresses depend on the data only through rings, so the first ticks stand for the rest."""
        if not self._alignment:
            self._alignment = AlignmentWatcher(self.image)
            self.play(self._alignment.image, episode.part(slice(1), slice(1)))
            self._transfers_a_tick = self._alignment.checked
        if ticks := _CHECKED_TRANSFERS // max(self._transfers_a_tick, 1):
            self.play(self._alignment.image, episode.part(slice(1), slice(ticks)))
