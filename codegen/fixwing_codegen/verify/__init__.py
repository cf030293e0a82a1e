"""Runs each target for real, compares it with the reference, and counts its cost.

A target is a module here with ``open_machine(program, folder, work, symbols)`` and
``profile(program, folder, work, episodes, symbols)``. ``folder`` holds its files, and ``work`` is an empty scratch
directory. ``symbols`` are the names in those files: by default, those of code that is generated today. A C
target also names its ``CORE``, and both its functions take a ``compiler``.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from fixwing_codegen.backends import target_module
from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Machine
from fixwing_codegen.verify.cortex_m import EmulatedMachine
from fixwing_codegen.verify.toolchain import Toolchain
from fixwing_codegen.verify.tools import work_folder


@contextmanager
def open_machine(
    program: Program, target: str, folder: Path, symbols: Symbols | None = None, toolchain: Toolchain | None = None
) -> Iterator[Machine]:
    """Compile the files in ``folder`` as they are now, with the user's ``toolchain`` if it suits the target."""
    module = target_module(__name__, target)
    opener, options = module.open_machine, {}
    if toolchain and toolchain.is_for_arm and hasattr(module, "CORE"):
        opener = partial(EmulatedMachine, module.CORE) if target == "c" else opener
        options = {"compiler": toolchain.arm_command(module.CORE)}
    elif toolchain and target == "c":
        options = {"compiler": toolchain.host_command()}
    with work_folder() as work:
        yield opener(program, folder.resolve(), work, symbols=symbols, **options)


def profile(
    program: Program,
    target: str,
    folder: Path,
    episodes: list[Episode],
    symbols: Symbols | None = None,
    toolchain: Toolchain | None = None,
) -> dict[str, Any]:
    module = target_module(__name__, target)
    options = {"compiler": toolchain.arm_command(module.CORE)} if toolchain and hasattr(module, "CORE") else {}
    with work_folder() as work:
        return module.profile(program, folder.resolve(), work, episodes, symbols=symbols, **options)
