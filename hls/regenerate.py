"""Rewrites the component in this folder from the benchmark LSTM: python hls/regenerate.py"""

import tempfile
from pathlib import Path

import fixwing

HERE = Path(__file__).parent
MODEL = HERE.parent / "benchmarks/models/bench_lstm_1_12_1_t5.onnx"


def component() -> dict[str, str]:
    """The text of each file, by name."""
    with tempfile.TemporaryDirectory() as scratch:
        build = Path(scratch, "build")
        fixwing.generate(MODEL, build, calibration=MODEL.with_suffix(".npz"), name="feedforward", targets=["hls"])
        return {file.name: file.read_text(encoding="utf-8") for file in (build / "hls").iterdir()}


if __name__ == "__main__":
    for name, text in component().items():
        (HERE / name).write_text(text, encoding="utf-8", newline="\n")
