"""Public .tflite and QDQ models: what ``generate`` takes, and the code's accuracy beside its own runtime's."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.pages import SHARED, SPEED_PAGE, table, update_section
from benchmarks.timing import FIXWING, timed
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.graph.runtime import run_float
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import Runner

MODELS = SHARED / "public-models"


def generate(model: Path, folder: Path) -> tuple[dict, float, int]:
    """Its result, its CPU seconds with LiteRT's, and its peak memory in MB."""
    command = ["generate", model, "--calibration", model.with_suffix(".npz"), "--target", "cortex-m4", "-o", folder]
    usage = timed(*FIXWING, *command, "--json")
    return json.loads(usage.printed), usage.cpu, usage.megabytes


def accuracies(built: BuildFolder, samples: Path) -> list[str | None]:
    """Of the C code and of the reference, each sample from init."""
    arrays = np.load(samples)
    if "labels" not in arrays:
        return [None, None]
    (signal,) = built.program.interface.arguments["in"].signals
    runs = [{"in": sample.reshape(1, -1).astype(float)} for sample in arrays[f"test.{signal.name}"]]
    with run_on_host(built.program) as machine:
        sides = Runner(built.program, machine).run(runs), run_float(built.model, runs)
    return [f"{np.mean([r['out'].argmax() for r in side] == arrays['labels']):.2%}" for side in sides]


def main() -> None:
    rows = []
    for model in sorted([*MODELS.glob("*.tflite"), *MODELS.glob("*_qdq.onnx")]):
        with tempfile.TemporaryDirectory() as work:
            result, seconds, megabytes = generate(model, Path(work, "out"))
            (error,), scores = (
                result["error"]["signals"],
                accuracies(BuildFolder(Path(work, "out")), model.with_suffix(".npz")),
            )
        errors = error["worst"], error["tolerance"], error["rms"], error["rms_tolerance"]
        rows.append([model.name, *scores, *errors, seconds, megabytes])
    header = ["Model", "Accuracy", "Reference's", "Worst error", "Allowed", "RMS", "Allowed", "CPU s", "MB"]
    update_section(SPEED_PAGE, "public-models", table(header, rows))


if __name__ == "__main__":
    main()
