"""Cycles on a Cortex-M7: the instructions that a call executed, through LLVM's model of the core's pipeline.

The model has no caches or wait states, and predicts every branch.
"""

import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from fixwing_codegen.errors import FixwingError
from fixwing_codegen.verify.tools import run_tool, work_folder

Block = tuple[int, int]  # address and size
Decoded = Sequence[tuple[str, str]]  # each instruction's mnemonic and operands

_NAMES = ("llvm-mca-19", "llvm-mca", *(f"llvm-mca-{version}" for version in range(20, 30)))
_OPTIONS = ["-mtriple=thumbv7em-none-eabihf", "-mcpu=cortex-m7", "-iterations=1"]
_OPTIONS += ["-all-views=false", "-summary-view", "-skip-unsupported-instructions=lack-sched"]  # the last is new in 19
# A longer call goes in pieces, most of which recur. Each starts with an empty pipeline, which adds a cycle or two.
_LONGEST_WHOLE, _PIECE = 150_000, 2000  # instructions
_CONDITIONS = ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"]
_SUMMARY = re.compile(r"^Instructions: +(\d+)\nTotal Cycles: +(\d+)", re.MULTILINE)


@cache
def _release(path: str) -> str:
    """Empty unless it runs, is recent enough, and was built with Arm."""
    try:
        text = run_tool([path, "--version"], "Running llvm-mca")
    except FixwingError:
        return ""
    version = re.search(r"LLVM version (\d+)", text)
    return version[1] if version and int(version[1]) >= 19 and "thumb" in text else ""


def find_analyser() -> str | None:
    return next((path for path in map(shutil.which, _NAMES) if path and _release(path)), None)


def provenance() -> dict[str, str]:
    """For a profile: what its cycles come from and, if that is second best, what a reader must know."""
    if analyser := find_analyser():
        return {"cycle_model": f"llvm-mca {_release(analyser)}"}
    caveat = "by an M4's timings, which overstate an M7's; install llvm-mca 19 or later"
    return {"cycle_model": "cortex-m4", "cycles_caveat": caveat}


def cycles_of(analyser: str, paths: Sequence[Sequence[Block]], blocks: Mapping[Block, Decoded]) -> list[int]:
    """For each path: the blocks that a call went through."""
    source = {block: list(_rewritten(decoded)) for block, decoded in blocks.items()}
    pieces = [Counter(_pieces(path, blocks)) for path in paths]
    distinct = list(dict.fromkeys(piece for some in pieces for piece in some))
    texts = [[line for block in piece for line in source[block]] for piece in distinct]
    with work_folder() as work:
        trace = work / "trace.s"
        trace.write_text(
            "".join("# LLVM-MCA-BEGIN\n{}\n# LLVM-MCA-END\n".format("\n".join(text)) for text in texts),
            encoding="utf-8",
        )
        summaries = _SUMMARY.findall(run_tool([analyser, *_OPTIONS, trace], "Counting cycles"))
    if len(summaries) != len(texts):
        raise FixwingError(f"{analyser} did not report the cycles of every call.")
    cycles = {}
    for piece, text, (counted, total) in zip(distinct, texts, summaries, strict=True):
        # It leaves out what it has no timing for, and every IT. Each of those is charged a cycle.
        unknown = sum(not line.startswith("it ") for line in text) - int(counted)
        its = sum(mnemonic.startswith("it") for block in piece for mnemonic, _ in blocks[block])
        cycles[piece] = int(total) + unknown + its
    return [sum(cycles[piece] * count for piece, count in some.items()) for some in pieces]


def _pieces(path: Sequence[Block], blocks: Mapping[Block, Decoded]) -> Iterator[tuple[Block, ...]]:
    lengths, start, length = [len(blocks[block]) for block in path], 0, 0
    for end, more in enumerate(lengths if sum(lengths) > _LONGEST_WHOLE else [], 1):
        length += more
        if length >= _PIECE and end < len(path):
            yield tuple(path[start:end])
            start, length = end, 0
    yield tuple(path[start:])


def _rewritten(decoded: Decoded) -> Iterator[str]:
    """The model would charge a call 100 cycles, and any number of registers one."""
    conditional = 0
    for mnemonic, operands in decoded:
        name, dot, suffix = mnemonic.partition(".")
        if name.startswith("it"):
            conditional = len(name) - 1
            continue
        condition = name[-2:] if conditional and name[-2:] in _CONDITIONS else ""
        conditional = max(conditional - 1, 0)
        for plain, rest in _simple(name.removesuffix(condition), operands):
            yield from [f"it {condition}"] * bool(condition)
            yield f"{plain}{condition}{dot + suffix if name == plain + condition else ''} {rest}"


def _simple(name: str, operands: str) -> Iterable[tuple[str, str]]:
    if name in ("bl", "blx"):
        return [("b", ".")]
    if name in ("b", "cbz", "cbnz") or (name[0] == "b" and name[1:] in _CONDITIONS):
        return [(name, operands.rpartition("#")[0] + ".")]
    if not name.removeprefix("v").startswith(("ldm", "stm", "push", "pop")):
        return [(name, operands)]
    base = operands.partition(",")[0].rstrip("!") if "m" in name else "sp"
    registers, kind = (
        operands.partition("{")[2].rstrip("}").split(", "),
        "ldr" if "ld" in name or "pop" in name else "str",
    )
    if name.startswith("v"):  # a double register or two single ones a cycle
        moved = registers if registers[0].startswith("d") else [f"d{int(single[1:]) // 2}" for single in registers[::2]]
        return [(f"v{kind}", f"{register}, [{base}]") for register in moved]
    data = [register for register in registers if register != "pc"]
    pairs = (data[at : at + 2] for at in range(0, len(data), 2))
    transfers = [(kind + "d" * (len(pair) - 1), f"{', '.join(pair)}, [{base}]") for pair in pairs]
    return transfers + [("ldr", f"lr, [{base}]"), ("bx", "lr")] * ("pc" in registers)
