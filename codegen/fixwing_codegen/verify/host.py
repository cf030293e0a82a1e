"""This machine's own compilers, and the libraries that they make for this process to load."""

import importlib.util
import logging
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import cffi

from fixwing_codegen.errors import FixwingError
from fixwing_codegen.verify.tools import run_tool, work_folder

_C_COMPILERS, _CPP_COMPILERS = ("cc", "gcc", "clang"), ("c++", "g++", "clang++")
# What -dumpmachine must say for each Windows Python. PATH there often has a 32-bit MinGW, Cygwin, or a clang for Arm.
_WINDOWS_MACHINES = {"win-amd64": r"x86_64-.*(mingw|windows-[gm])", "win-arm64": r"aarch64-.*(mingw|windows-[gm])"}
_TRIAL = "#include <math.h>\ndouble fixwing_trial(double x) { return tanh(x); }\n"


def ziglang(driver: str) -> list[str]:
    """The command for the clang in that package, as ``cc`` or ``c++``. Empty if it is not installed."""
    return [sys.executable, "-P", "-m", "ziglang", driver] if importlib.util.find_spec("ziglang") else []


def host_compiler() -> list[str]:
    return _compiler(_C_COMPILERS, "Running the generated C")


def host_cpp_compiler(purpose: str) -> list[str]:
    return _compiler(_CPP_COMPILERS, purpose)


def _compiler(names: Sequence[str], purpose: str) -> list[str]:
    found = list(filter(None, map(shutil.which, names)))
    for path in filter(_suits_this_python, found):
        return [path]
    if command := ziglang(names[0]):
        # Unlike the others, it would use all of this processor's instructions, and write paths into its output.
        return [*command, "-mcpu=baseline", "-g0", "-s"]
    unsuited = f" {found[0]} makes no code for this Python ({sysconfig.get_platform()})." if found else ""
    raise FixwingError(
        f"{purpose} needs {' or '.join(names)} on PATH.{unsuited} Install one, or a compiler that comes as a Python"
        " package: pip install ziglang"
    )


def _suits_this_python(compiler: str) -> bool:
    wanted = _WINDOWS_MACHINES.get(sysconfig.get_platform())
    try:
        return not wanted or bool(re.match(wanted, run_tool([compiler, "-dumpmachine"], f"Running {compiler}")))
    except FixwingError:
        return False


def compile_library(arguments: Sequence[str | Path], work: Path, doing: str) -> Path:
    """``arguments`` are C99 sources and flags. On Windows, only what the sources export can be called."""
    if sys.platform == "win32":  # where clang refuses -fPIC, and the C library has the mathematics
        library, linking = work / "library.dll", []
    else:
        library, linking = work / "library.so", ["-fPIC", "-lm"]
    # A fused multiply-add rounds once, and clang makes them wherever the processor has one, as Apple's do.
    flags = ["-std=c99", "-ffp-contract=off", "-shared"]
    run_tool([*host_compiler(), *flags, *arguments, *linking, "-o", library.name], doing, work)
    return library


@contextmanager
def loaded(library: Path, declarations: str) -> Iterator[tuple[cffi.FFI, Any]]:
    """It is unloaded afterwards, since Windows deletes no library that is loaded."""
    ffi = cffi.FFI()
    ffi.cdef(declarations)
    try:
        functions = ffi.dlopen(str(library))
    except OSError as error:
        raise FixwingError(f"The compiled code cannot be loaded: {error}") from error
    try:
        yield ffi, functions
    finally:
        ffi.dlclose(functions)


def can_load_c() -> bool:
    """For work that C only speeds up, which a missing or broken compiler must not stop."""
    try:
        return _passes_trial(tuple(host_compiler()))
    except FixwingError:
        return False


@cache
def _passes_trial(compiler: tuple[str, ...]) -> bool:
    try:
        with work_folder() as work:
            (work / "trial.c").write_text(_TRIAL, encoding="utf-8")
            with loaded(compile_library(["trial.c"], work, f"Trying {' '.join(compiler)}"), ""):
                return True
    except FixwingError as failure:
        logging.getLogger("fixwing").warning("Note: NumPy stands in for the C compiler, which is slower. %s", failure)
        return False
