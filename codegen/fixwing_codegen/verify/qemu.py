"""Runs a linked program on QEMU's Cortex-M55, since Unicorn has no Helium. Each call is one run of QEMU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fixwing_codegen.backends.templates import write_template
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.verify.cortex_m import Core, Linked
from fixwing_codegen.verify.qemu_log import CONSTANTS, Replay
from fixwing_codegen.verify.tools import find_tool, run_tool

_CODE, _STACK_TOP, _CALL = 0x6000_0000, 0x7000_0000, 0x7000_0000  # all in the board's DDR memory
_HEADER_WORDS, _FAULT_WORD = 16, 10  # see an547.S.jinja
_RESULTS, _LOG = "results.bin", "blocks.log"
_FAULTS = {1 << 16: "an undefined instruction", 1 << 24: "an unaligned access", 0xFFFF: "a bad address"}  # in CFSR


def find_qemu() -> str:
    remedy = "Install QEMU 7.2 or later, which Debian calls qemu-system-arm."
    return find_tool(["qemu-system-arm"], "Running the target cortex-m55", remedy)


class QemuImage(Linked):
    """It stands in for Unicorn's ``Image``. Hooks on its ``cpu`` are called afterwards, from QEMU's log."""

    unicorn = registers = CONSTANTS

    def __init__(self, core: Core, command: Sequence[str], work: Path, entry: str, roots: Sequence[str] = ()) -> None:
        self.qemu = find_qemu()
        start, layout = work / "an547.S", work / "an547.ld"
        write_template(start, "verify/an547.S.jinja", call=hex(_CALL), file_name=_RESULTS)
        write_template(layout, "verify/an547.ld.jinja", start=hex(_CODE))
        super().__init__(core, [*command, str(start), "-T", str(layout)], work, entry, [*roots, "fixwing_start"])
        self.memory = bytearray(self.end - _CODE)
        for address, data in self.sections:
            self.memory[address - _CODE : address - _CODE + len(data)] = data
        self._directory = work / entry
        self._directory.mkdir(exist_ok=True)
        (self._directory / "program.bin").write_bytes(self.memory)
        handlers = [self.symbols[name][0] | 1 for name in ["fixwing_start"] + ["fixwing_fault"] * 14]
        np.array([_STACK_TOP, *handlers], "<u4").tofile(self._directory / "vectors.bin")
        self.reset()

    def reset(self) -> None:
        self.cpu = Replay(self.memory, _CODE)

    def call(self, function: str, arrays: Sequence[np.ndarray], time_limit_s: int = 300) -> None:
        """Call a function on pointers to these arrays, at most eight, and copy back what it left in them."""
        padded = [array.tobytes() + bytes(-array.nbytes % 8) for array in arrays]
        starts = np.cumsum([4 * _HEADER_WORDS, *map(len, padded)])
        header = np.zeros(_HEADER_WORDS, "<u4")
        header[: len(arrays) + 1] = self.symbols[function][0] | 1, *(_CALL + starts[:-1])
        header[9], header[12] = starts[-1], self.offset_table
        (self._directory / "call.bin").write_bytes(b"".join([header.tobytes(), *padded]))
        (self._directory / _RESULTS).write_bytes(b"")
        command = [self.qemu, "-M", "mps3-an547", "-display", "none", "-monitor", "none", "-serial", "none"]
        command += ["-nic", "none", "-semihosting", "-kernel", "vectors.bin"]
        for name, address in (("program.bin", _CODE), ("call.bin", _CALL)):
            command += ["-device", f"loader,file={name},addr={address:#x},force-raw=on"]
        command += self.cpu.options(self.qemu, _LOG)
        run_tool(command, f"Running the code on QEMU's {self.core.name}", self._directory, time_limit_s)
        results = (self._directory / _RESULTS).read_bytes()
        if len(results) != starts[-1]:
            raise FixwingError(f"The code did not return on the emulated {self.core.name}.")
        place, status = np.frombuffer(results, "<u4", 2, 4 * _FAULT_WORD).tolist()
        if place:
            cause = next((words for bits, words in _FAULTS.items() if status & bits), f"CFSR is {status:#x}")
            where = self.function_at(place - 1)
            raise FixwingError(f"The code faulted on the emulated {self.core.name}, in {where}: {cause}.")
        for start, array in zip(starts, arrays, strict=False):
            array[...] = np.frombuffer(results, array.dtype, array.size, start).reshape(array.shape)
        self.cpu.play(self._directory / _LOG)
