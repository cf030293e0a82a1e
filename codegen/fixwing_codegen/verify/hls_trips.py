"""The time of the hls target as far as its source decides it: the trips and fills of pipelined loops, as they run."""

import re
from itertools import count
from pathlib import Path
from typing import Any

from fixwing_codegen.backends.fpga.packets import Packets
from fixwing_codegen.backends.symbols import Symbols, named_api
from fixwing_codegen.backends.templates import write_template
from fixwing_codegen.ir.program import Program
from fixwing_codegen.verify.tools import run_tool

_FIGURES = ("latency_trips", "latency_fills", "interval_trips", "interval_fills")
_PIPELINED_LOOP = re.compile(r"(for \(.*\{)\s*#pragma HLS PIPELINE II=(\d+).*")
_BEAT = re.compile(r"\b(\w+)\.(read|write)\(")


def count_trips(
    program: Program, folder: Path, work: Path, symbols: Symbols, compiler: list[str], takes_packets: bool
) -> dict[str, Any]:
    """The latency is the step's, and the interval that of all the calls for one sample."""
    api, driver, counter = named_api(program, symbols), work / "fixwing_count.cpp", work / "fixwing_count.exe"
    source = (folder / f"{program.name}.cpp").read_text(encoding="utf-8")
    (work / "fixwing_counted.cpp").write_text(_with_counters(source), encoding="utf-8")
    packets = Packets(api) if takes_packets else None
    write_template(driver, "hls/counters.cpp.jinja", api=api, symbols=symbols, packets=packets)
    run_tool([*compiler, "-iquote", folder, driver, "-o", counter], f"Compiling {folder.name}")
    lines = run_tool([counter], "Counting the trips of the HLS source").splitlines()
    entries = {
        entry.name: dict(zip(_FIGURES, map(int, line.split()), strict=True))
        for entry, line in zip(api.entries, lines, strict=True)
    }
    interval = {key: sum(entries[entry][key] for entry in program.interface.per_sample) for key in _FIGURES[2:]}
    return {**entries["step"], **interval, "entries": entries}


def _with_counters(source: str) -> str:
    """One in each pipelined loop, and one at each stream."""
    numbers = count()

    def counted(loop: re.Match[str]) -> str:
        flag = f"fixwing_is_filled_{next(numbers)}"
        return f"bool {flag} = false; {loop[1]} fixwing_count::Trip fixwing_trip({loop[2]}, {flag});"

    return _BEAT.sub(r"fixwing_count::before_\2(\1).\2(", _PIPELINED_LOOP.sub(counted, source))
