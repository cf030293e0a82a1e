"""The cost of the hls target, which only Vitis can tell: runs its synthesis and reads the report."""

import shutil
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fixwing_codegen.backends.hls import CONFIG, SCRIPT
from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.ir.program import Program
from fixwing_codegen.verify.tools import require_files, run_tool

_LATENCY, _AREA = "PerformanceEstimates/SummaryOfOverallLatency", "AreaEstimates/Resources"
_COUNTS = {
    "cycles": f"{_LATENCY}/Worst-caseLatency",
    "best_cycles": f"{_LATENCY}/Best-caseLatency",
    "interval": f"{_LATENCY}/Interval-max",
    "dsp": f"{_AREA}/DSP",
    "lut": f"{_AREA}/LUT",
    "ff": f"{_AREA}/FF",
    "bram_18k": f"{_AREA}/BRAM_18K",
    "uram": f"{_AREA}/URAM",
}


def synthesise(program: Program, folder: Path, work: Path, symbols: Symbols) -> dict[str, Any]:
    """Vitis's own estimates. It runs on a copy, so that it leaves nothing in the user's folder."""
    compiler, older = shutil.which("v++"), shutil.which("vitis_hls")
    if not (compiler or older):
        return {"synthesised": False, "reason": "neither v++ nor vitis_hls is on PATH, so cycles and area are unknown"}
    require_files(folder, f"{program.name}.cpp", CONFIG, SCRIPT)
    for file in folder.iterdir():
        if file.is_file():
            shutil.copy(file, work)
    # Releases from before vitis-run have a v++ too, but one with no HLS mode.
    if compiler and (shutil.which("vitis-run") or not older):
        command = [compiler, "-c", "--mode", "hls", "--config", CONFIG, "--work_dir", "component"]
        report = work / "component/hls/syn/report/csynth.xml"
    else:
        (work / "synthesise.tcl").write_text(f"set synthesis_only 1\nsource {SCRIPT}\n", encoding="utf-8")
        command = [str(older), "-f", "synthesise.tcl"]
        report = work / f"project/solution/syn/report/{symbols.hls_top}_csynth.xml"
    run_tool(command, "Synthesis in Vitis", cwd=work)
    return {"synthesised": True, **_read_report(report)}


def _read_report(path: Path) -> dict[str, Any]:
    """A figure that Vitis gives as "undef", or not at all, is left out."""
    try:
        report = ElementTree.parse(path)
        period = float(report.findtext("PerformanceEstimates/SummaryOfTimingAnalysis/EstimatedClockPeriod", ""))
    except (OSError, ElementTree.ParseError, ValueError) as error:
        raise FixwingError(f"Vitis finished, but left no readable report in {path.name}: {error}") from error
    texts = {key: report.findtext(place, "").strip() for key, place in _COUNTS.items()}
    clock = {"fmax_mhz": round(1000 / period, 1)} if period > 0 else {}
    return {key: int(text) for key, text in texts.items() if text.isdigit()} | clock
