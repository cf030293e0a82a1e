"""Cycles, area and clock of the verilog target: ``python -m benchmarks.fpga [lstm] [examples]``.

Routing takes some minutes a core.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import fixwing
from benchmarks.pages import FPGA_PAGE, ROOT, table, update_section
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.compile.summary import summarised
from fixwing_codegen.graph import cells, ops
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Format, Signal
from fixwing_codegen.graph.model import FloatModel
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.verify import open_machine
from fixwing_codegen.verify.episodes import standard_episodes
from fixwing_codegen.verify.verilog import timing
from fixwing_codegen.verify.verilog_synthesis import area

WINDOW = ROOT / "benchmarks/models/bench_lstm_1_12_1_t5.onnx"
AREA = {"dsp": "DSP", "lut": "LUT", "ff": "FF", "bram18": "BRAM18"}


def streaming_lstm(units: int = 12) -> FloatModel:
    """One cell step a sample. Its weights are random: the schedule depends only on the model's shape and ranges."""
    rng = np.random.default_rng(0)
    graph = Graph()
    sample = graph.input("in", [Signal("x")])
    hidden, cell = graph.state("hidden", np.zeros(units), Format(16, -1.0, 1.0)), graph.state("cell", np.zeros(units))
    weights, bias = rng.normal(0, 0.4, (4 * units, units + 1)), rng.normal(0, 0.3, 4 * units)
    hidden, cell = cells.lstm_step(sample, hidden, cell, weights, bias)
    outputs = {"out": ([Signal("y")], ops.linear(hidden, rng.normal(0, 0.4, (1, units))))}
    graph.entry("step", "Take one sample.", ["in"], outputs, {"hidden": hidden, "cell": cell})
    runs = [{"in": np.sin(np.arange(256) / period)[:, None]} for period in (2, 5, 11)]
    model = FloatModel.from_graph(graph, runs, runs)
    return summarised(model, import_graph(model), runs).described()


def lstm_row(title: str, build: Path) -> list[object]:
    if not fixwing.verify(build).passed:
        raise SystemExit(f"{title} fails verification")
    cost = fixwing.profile(build)["verilog"]
    print(title, cost, flush=True)
    return [title, *(cost[key] for key in ("cycles", *AREA, "fmax_mhz"))]


def measure_lstm(scratch: Path) -> None:
    rows = []
    build, streaming, samples = scratch / "build", scratch / "stream.onnx", WINDOW.with_suffix(".npz")
    streaming.write_bytes(streaming_lstm().proto.SerializeToString())
    for title, model, settings in (
        ("Window of 5", WINDOW, {"calibration": samples}),
        ("Window of 5, `--lanes 28`", WINDOW, {"calibration": samples, "fpga": {"lanes": 28}}),
        ("Window of 5, `--optimize size`", WINDOW, {"calibration": samples, "optimize": "size"}),
        ("Streaming", streaming, {}),
    ):
        fixwing.generate(model, build, name="lstm", targets=["verilog"], **settings)
        rows.append(lstm_row(title, build))
    update_section(FPGA_PAGE, "lstm", table(["Core", "Cycles", *AREA.values(), "MHz"], rows))


def example_row(spec: Path) -> list[object]:
    """The example as it stands, but for its targets. Building verifies it."""
    spec.write_text('targets = ["verilog"]\n' + re.sub(r"(?m)^targets = .*", "", spec.read_text()))
    fixwing.build(spec, spec.with_suffix(""))
    built = BuildFolder(spec.with_suffix(""))
    with open_machine(built.program, "verilog", built.path / "verilog") as machine:
        cost = timing(machine, standard_episodes(built.program)) | area(machine.design, machine.top, machine.work)
    print(spec.name, cost, flush=True)
    return [f"`{spec.name}`", *(cost[key] for key in ("latency", "interval", *AREA))]


def measure_examples(scratch: Path) -> None:
    examples = shutil.copytree(ROOT / "examples", scratch / "examples")
    rows = [example_row(examples / f"{name}.toml") for name in ("vibration", "engine", "trajectory", "wind")]
    update_section(FPGA_PAGE, "examples", table(["Example", "Latency", "Interval", *AREA.values()], rows))


if __name__ == "__main__":
    tables = {"lstm": measure_lstm, "examples": measure_examples}
    for chosen in sys.argv[1:] or tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[chosen](Path(folder))
