"""The user's own compiler and flags, in the place of the defaults."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from fixwing_codegen.errors import FixwingError
from fixwing_codegen.verify.cortex_m import Core, cross_compiler
from fixwing_codegen.verify.host import host_compiler
from fixwing_codegen.verify.tools import run_tool

_ARM_FLAGS = ("-mcpu=cortex-m", "-mthumb", "-march=armv")
_ARM_MACHINES = ("arm-none", "arm-unknown-none", "arm-zephyr", "arm-nuttx", "armv6m", "armv7m", "armv7em", "thumb")
_NOT_A_PROGRAM = ("-c", "-S", "-E", "-o")


class Toolchain:
    def __init__(self, cc: str | None = None, cflags: str | None = None, *, prefers_arm: bool = False) -> None:
        """``prefers_arm`` settles it where they would suit this machine and a Cortex-M alike."""
        self.cc = [cc] if cc and shutil.which(cc) else _words("--cc", cc)  # a path may have spaces in it
        self.flags = _words("--cflags", cflags)
        if refused := [flag for flag in self.flags if flag in _NOT_A_PROGRAM]:
            raise FixwingError(f"Leave {refused[0]} out of --cflags: Fixwing links the code with a driver of its own.")
        if self.cc and not shutil.which(self.cc[0]):
            raise FixwingError(f"There is no compiler {self.cc[0]!r} on PATH.")
        self.is_clang = bool(self.cc) and "clang" in run_tool([*self.cc, "--version"], f"Running {self.cc[0]}")
        if self.cc and not self.is_clang:
            self.is_for_arm = self._machine().startswith(_ARM_MACHINES)
        else:
            names_arm = any(flag.startswith(_ARM_FLAGS) for flag in self.flags)
            self.is_for_arm = prefers_arm or names_arm or (self.is_clang and self._machine().startswith(_ARM_MACHINES))

    def __bool__(self) -> bool:
        return bool(self.cc or self.flags)

    def __str__(self) -> str:
        return shlex.join([*self.cc, *self.flags])

    def suits(self, target: str) -> bool:
        return bool(self) and (target == "c" or (self.is_for_arm and target.startswith("cortex-")))

    def host_command(self) -> list[str]:
        return [*(self.cc or host_compiler()), "-O2", *self.flags]

    def arm_command(self, core: Core) -> list[str]:
        """The user's flags come last, so that they overrule ours."""
        if not self.cc:
            return [*cross_compiler(core), "-O2", *self.flags]
        if not self.is_for_arm:
            raise FixwingError(
                f"{self.cc[0]} makes code for {self._machine()}, and this needs a compiler for Cortex-M."
            )
        own = [] if any(flag.startswith("-march=") for flag in self.flags) else [f"-mcpu={core.name}"]
        own += ["-mthumb", "-O2"]
        if not self.is_clang:
            return [*self.cc, *own, "-nostartfiles", *self.flags]
        return [*self.cc, "--target=arm-none-eabi", *own, *self.flags, *self._libraries(own)]

    def _libraries(self, own: Sequence[str]) -> list[str]:
        """A clang that was built for this machine brings none for Arm, so it borrows gcc's."""
        if not (gcc := shutil.which("arm-none-eabi-gcc")):
            return ["-nostartfiles"]
        variant = [flag for flag in (*own, *self.flags) if flag.startswith((*_ARM_FLAGS, "-mfloat-abi=", "-mfpu="))]
        found = (
            run_tool([gcc, *variant, f"-print-file-name=lib{name}.a"], "Finding libraries") for name in ("c", "gcc")
        )
        return ["-nostdlib", *(path for path in map(str.strip, found) if Path(path).is_file())]

    def _machine(self) -> str:
        targets = self.flags if self.is_clang else []
        return run_tool([*self.cc, *targets, "-w", "-dumpmachine"], f"Running {self.cc[0]}").strip()


def _words(option: str, text: str | None) -> list[str]:
    words = shlex.shlex(text or "", posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = words.escape.replace(os.sep, "")  # on Windows a backslash belongs to a path
    try:
        return list(words)
    except ValueError as error:
        raise FixwingError(f"{option} cannot be split into words: {str(error).lower()}.") from error
