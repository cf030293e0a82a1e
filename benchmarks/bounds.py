"""Proves the benchmark models' errors, and writes the table in docs/results/own-models.md."""

import tempfile
import time
from pathlib import Path

import numpy as np

import fixwing
from benchmarks.pages import table, update_section
from benchmarks.speed.ours import MODELS
from fixwing.model_files.loading import open_model
from fixwing_codegen.graph.evaluate import joined
from fixwing_codegen.graph.runtime import run_float

SHAPES = {
    "MLP 6-11-4": ("bench_mlp_6_11_4", None),
    "MLP 36-12-3": ("bench_mlp_36_12_3", None),
    "MLP 64-64-64-8": ("bench_mlp_64_64_64_8", None),
    "LSTM 1-12-1 x5": ("bench_lstm_1_12_1_t5", 0.02),
}


def row(title: str, name: str, share: float | None) -> list[str]:
    model, samples = MODELS / f"{name}.onnx", MODELS / f"{name}.npz"
    opened, _ = open_model(model, samples, {})
    spread = float(np.ptp(joined(run_float(opened, opened.test))["out"], axis=0).min())
    counts = []
    for options in ({}, {"prove": True, "tolerance": share and share * spread}):
        with tempfile.TemporaryDirectory() as work:
            start = time.process_time()
            result = fixwing.generate(model, Path(work), calibration=samples, targets=["cortex-m4"], **options)
            seconds = time.process_time() - start
            counts.append(f"{fixwing.profile(work)['cortex-m4']['instructions']:,}")
    (signal,) = result.error.signals
    return [
        title,
        f"{(signal.bound or np.inf) / spread:.2%}",
        f"{signal.worst / spread:.3%}",
        *counts,
        f"{seconds:.0f}",
    ]


if __name__ == "__main__":
    header = ["Model", "Proven, of range", "Worst seen", "M4 instructions", "With `--prove`", "CPU seconds"]
    update_section(
        "results/own-models.md", "bounds", table(header, [row(title, *own) for title, own in SHAPES.items()])
    )
