"""The trips and fills of HLS cores, by lanes and by model: ``python -m benchmarks.hls``.

They are counted by running the generated source, and are not results of synthesis.
"""

import tempfile
from pathlib import Path

import fixwing
from benchmarks.pages import FPGA_PAGE, ROOT, table, update_section
from fixwing.folder.contents import BuildFolder
from fixwing_codegen import backends, verify
from fixwing_codegen.backends.cfamily.api import Api
from fixwing_codegen.backends.hls.design import Design
from fixwing_codegen.backends.options import FpgaOptions, TargetOptions
from fixwing_codegen.ir.program import Program

LANES = (1, 4, 16, 32, 64, 256)
IMPORTED = ("lstm_1_12_1_t5", "gru_1_12_1_t5", "lstm_8_32_1_t16", "mlp_64_64_64_8")
TRAINED = {"engine": "t50", "trajectory": "track", "wind": "wind"}


def measure(program: Program, lanes: int | None = None) -> tuple[Design, dict]:
    options = TargetOptions(fpga=FpgaOptions(lanes=lanes))
    with tempfile.TemporaryDirectory() as folder:
        for name, text in backends.render(program, "hls", options).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        return Design(Api(program), options), verify.profile(program, "hls", Path(folder), [])


def lanes_row(program: Program, lanes: int) -> list[object]:
    design, cost = measure(program, lanes)
    block = f"{design.engine.block.rows} x {design.engine.block.columns}"
    return [lanes, block, design.multipliers, cost["interval_trips"], cost["interval_fills"]]


def model_row(title: str, program: Program) -> list[object]:
    design, cost = measure(program)
    times = (cost[f"{span}_{unit}"] for span in ("latency", "interval") for unit in ("trips", "fills"))
    return [title, design.multipliers, *times]


def programs(scratch: Path) -> dict[str, Program]:
    folders = {}
    for name in IMPORTED:
        model = ROOT / f"benchmarks/models/bench_{name}.onnx"
        folders[f"`{model.stem}`"] = scratch / name
        fixwing.generate(model, scratch / name, calibration=model.with_suffix(".npz"))
    folders["`examples/vibration.toml`"] = scratch / "vibration"
    fixwing.build(ROOT / "examples/vibration.toml", scratch / "vibration")
    for example, name in TRAINED.items():
        folders[f"`examples/{example}.toml`"] = scratch / name
        fixwing.generate(ROOT / f"firmware/models/{name}.onnx", scratch / name)
    return {title: BuildFolder(folder).program for title, folder in folders.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        built = programs(Path(scratch))
    lstm = built.pop(f"`bench_{IMPORTED[0]}`")
    rows = [lanes_row(lstm, lanes) for lanes in LANES]
    update_section(FPGA_PAGE, "lanes", table(["Lanes", "Rows x columns", "Multipliers in all", "Trips", "Fills"], rows))
    header = ["Model", "Multipliers", "Latency, trips", "Fills", "Interval, trips", "Fills"]
    update_section(FPGA_PAGE, "models", table(header, [model_row(*pair) for pair in built.items()]))
