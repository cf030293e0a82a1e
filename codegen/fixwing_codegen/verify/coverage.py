"""The lines and branches of the portable C that the test vectors reach, by gcov."""

import json
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode
from fixwing_codegen.ir.stages import stage_work
from fixwing_codegen.verify.c import HostMachine
from fixwing_codegen.verify.tools import find_tool, run_tool, work_folder

_MOST_QUICK_WORK = 1e8  # scalar ops; counted code is not optimised


@dataclass
class Coverage:
    """Of the model itself: ``init``, the entry points and all that they call."""

    lines: int
    lines_reached: int
    branches: int
    branches_reached: int
    missed_lines: list[int]
    not_counted: list[str]  # the functions after those, such as the self-test, which no vector calls


def is_quick(program: Program, episodes: Sequence[Episode]) -> bool:
    work = sum(stage_work(stage) for stages in program.functions.values() for stage in stages)
    steps = sum(math.prod(episode.shape) for episode in episodes)
    return work * steps <= _MOST_QUICK_WORK and all(map(shutil.which, ("gcc", "gcov")))


def measure_coverage(program: Program, folder: Path, episodes: Sequence[Episode], symbols: Symbols) -> Coverage:
    gcc, gcov = (find_tool([name], "Measuring coverage", "Install gcc.") for name in ("gcc", "gcov"))
    with work_folder() as work:
        machine = HostMachine(
            program, folder.resolve(), work, symbols, [gcc, "-std=c99", "-O0", "--coverage", "-DFIXWING_COVERAGE"]
        )
        for episode in episodes:
            machine.run(episode, states=True)
        counts = map(str, work.glob("*.gcda"))
        printed = run_tool([gcov, "--branch-probabilities", "--json-format", "--stdout", *counts], "Running gcov")
    files = (file for line in printed.splitlines() if line.startswith("{") for file in json.loads(line)["files"])
    source = next((file for file in files if Path(file["file"]).name == f"{program.name}.c"), None)
    if source is None:
        raise FixwingError(f"{gcov} has no counts for {program.name}.c. It must come from the same release as {gcc}.")
    entries = set(symbols.functions.values())
    end = max(function["end_line"] for function in source["functions"] if function["name"] in entries)
    lines = [line for line in source["lines"] if line["line_number"] <= end]
    branches = [branch["count"] for line in lines for branch in line["branches"]]
    missed = sorted(line["line_number"] for line in lines if not line["count"])
    others = sorted(function["name"] for function in source["functions"] if function["start_line"] > end)
    return Coverage(len(lines), len(lines) - len(missed), len(branches), sum(map(bool, branches)), missed, others)
