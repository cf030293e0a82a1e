"""Users' own models: accuracy, the time of ``generate``, and the same bits on every target."""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import fixwing
from benchmarks.pages import ROOT, table, update_section
from benchmarks.timing import FIXWING, Usage, timed
from fixwing.folder.contents import BuildFolder
from fixwing.model_files.summary import summarize_model
from fixwing_codegen.graph.interface import SATURATED
from fixwing_codegen.ir.program import Program
from fixwing_codegen.verify.runner import STATUS, Runner

MODELS = ROOT / "benchmarks" / "models"
TARGETS = ("c", "cortex-m0", "cortex-m4", "hls")
EXPORTERS = {"PyTorch": ("bench_", "pt_"), "Keras": ("keras_",), "scikit-learn": ("sk_",)}  # by file name


def target_share(name: str) -> float:
    return 0.001 if name.startswith("bench") else 0.005


def worst_share(path: Path, program: Program, states: dict[str, str]) -> tuple[float, int]:
    """The worst error on the test samples over each element's own range, and how many steps were excused.

    It shares no code with the build's own verdict: the file goes to onnxruntime as it is, state fed back.
    """
    session, arrays = onnxruntime.InferenceSession(path), np.load(path.with_suffix(".npz"))
    inputs, outputs = (program.interface.arguments[name] for name in ("in", "out"))
    samples = {signal.name: arrays[f"test.{signal.name}"] for signal in inputs.signals}
    rows = np.hstack([values.reshape(len(values), -1) for values in samples.values()]).astype(float)
    state, floats = {name: 0 * arrays[f"test.{name}"][0] for name in states}, []
    for step in range(len(rows)):
        given = session.run(None, state | {name: values[step] for name, values in samples.items()})
        results = {port.name: value for port, value in zip(session.get_outputs(), given, strict=True)}
        state = {name: results[output] for name, output in states.items()}
        plain = [list(v[0].values()) if isinstance(v := results[s.name], list) else v for s in outputs.signals]
        floats.append(np.concatenate([np.ravel(value) for value in plain]))
    runs = Runner(program).run([{"in": rows}] if states else [{"in": row[None]} for row in rows])
    actual, status = (np.concatenate([run[key] for run in runs]) for key in ("out", STATUS))
    port, status, expected = program.arguments["in"], status[:, 0].astype(int), np.array(floats)
    beyond = ((rows < port.decode(port.lo)) | (rows > port.decode(port.hi))).any(axis=1)
    excused = (status & program.interface.mask(SATURATED) > 0) | (beyond & (status > 0))
    is_probability = np.concatenate([np.full(signal.size, signal.format.high == 1) for signal in outputs.signals])
    shares = np.abs(actual - expected) / np.where(is_probability, 1.0, np.ptp(expected, axis=0))
    return float(shares[~excused].max(initial=0.0)), int(excused.sum())


def _generate(path: Path, folder: Path, states: dict[str, str]) -> Usage:
    options = [f"--state={name}={output}" for name, output in states.items()]
    samples = ["--calibration", path.with_suffix(".npz")]
    return timed(*FIXWING, "generate", path, "-o", folder, "--name=model", *samples, *options)


class Export(NamedTuple):
    error: float | None  # None if every test step is flagged
    is_widened: bool
    seconds: float


def _export(path: Path, folder: Path) -> Export:
    states = summarize_model(path).states
    seconds = _generate(path, folder, states).cpu
    share, excused = worst_share(path, BuildFolder(folder).program, states)
    samples = path.with_suffix(".npz")
    result = fixwing.generate(path, folder, calibration=samples, name="model", states=states, targets=TARGETS)
    if not all(verdict.passed for verdict in fixwing.verify(folder).bits.values()):
        raise SystemExit(f"The targets of {path.name} differ from the reference.")
    if 0 < excused < 128:
        raise SystemExit(f"{path.name} flags {excused} test steps, which the table would not show.")
    export = Export(None if excused else share, any(note.startswith("Wider") for note in result.notes), seconds)
    print(path.stem, export, file=sys.stderr)
    return export


def _exports_table(exports: dict[str, Export]) -> str:
    rows = []
    for title, prefixes in EXPORTERS.items():
        own = [export for name, export in exports.items() if name.startswith(prefixes)]
        errors = [export.error for export in own if export.error is not None]
        widened, slowest = sum(export.is_widened for export in own), max(export.seconds for export in own)
        rows.append(
            [title, len(own), len(errors), f"{median(errors):.2%}", f"{max(errors):.2%}", widened, f"{slowest:.1f}"]
        )
    return table(["From", "Models", "Judged", "Median error", "Worst error", "Widened", "Slowest, s"], rows)


def _large_model(path: Path, window: int, sizes: tuple[int, ...]) -> int:
    """An ELU policy, or with a window an LSTM under one, with random weights. Returns how many."""
    rng, nodes, weights, x = np.random.default_rng(0), [], [], "x"

    def weight(*shape: int, fan_in: int) -> str:
        values = rng.normal(size=shape) * (1.5 / fan_in) ** 0.5
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{len(weights)}"))
        return weights[-1].name

    shape = (window, 1, sizes[0]) if window else (1, sizes[0])
    if window:
        matrices = [weight(1, 4 * sizes[1], width, fan_in=sizes[0] + sizes[1]) for width in sizes[:2]]
        nodes.append(helper.make_node("LSTM", [x, *matrices], ["", x := "h"], hidden_size=sizes[1]))
    for k, (before, after) in enumerate(pairwise(sizes[bool(window) :])):
        nodes.append(helper.make_node("MatMul", [x, weight(before, after, fan_in=before)], [f"sums{k}"]))
        nodes.append(helper.make_node("Elu", [f"sums{k}"], [x := f"layer{k}"]))
    ports = [[helper.make_tensor_value_info(n, 1, s)] for n, s in (("x", shape), (nodes[-1].input[0], None))]
    graph = helper.make_graph(nodes[:-1], "large", ports[0], ports[1], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    samples = rng.normal(size=(384, *shape)).astype(np.float32)
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **{"calib.x": samples[:256], "test.x": samples[256:]})
    return sum(int(np.prod(tensor.dims)) for tensor in weights)


def _large_row(title: str, window: int, sizes: tuple[int, ...], scratch: Path) -> list[object]:
    path, folder = scratch / "large.onnx", scratch / "large"
    count = _large_model(path, window, sizes)
    usage = _generate(path, folder, {})
    compiling = timed("gcc", "-O2", "-c", folder / "c" / "model.c", "-o", scratch / "model.o")
    share, _ = worst_share(path, BuildFolder(folder).program, {})
    return [title, count, f"{share:.3%}", f"{usage.cpu:.1f}", usage.megabytes, f"{compiling.cpu:.1f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        large = [
            _large_row("ELU policy 48-512-256-160-12", 0, (48, 512, 256, 160, 12), scratch),
            _large_row("LSTM 32-208-4, 32 steps", 32, (32, 208, 4), scratch),
            _large_row("ELU policy 256-1024-512-384-12", 0, (256, 1024, 512, 384, 12), scratch),
        ]
        paths = sorted(MODELS.glob("*.onnx"))
        exports = {path.stem: _export(path, scratch / path.stem) for path in paths}
    sections = {
        "exports": _exports_table(exports),
        "large": table(["Model", "Weights", "Worst error", "`generate`, s", "Peak MB", "`gcc -O2`, s"], large),
    }
    for section, markdown in sections.items():
        update_section("results/own-models.md", section, markdown)


if __name__ == "__main__":
    main()
