"""Rewrites generated/ from models/. With --train, it first trains those again from the examples' specs."""

import sys
import tempfile
from pathlib import Path

import fixwing

HERE = Path(__file__).parent
EXAMPLES = {"t50": "engine", "gimbal": "sines", "wind": "wind", "track": "trajectory"}
CORES = ["cortex-m0", "cortex-m4"]


def generate(name: str, folder: Path) -> dict[Path, str]:
    """Makes a build folder, and returns the text that each committed source should have."""
    fixwing.generate(HERE / "models" / f"{name}.onnx", folder, name=name, targets=CORES)
    files = [Path(core, f"{name}.{suffix}") for core in CORES for suffix in "ch"]
    return {HERE / "generated" / file: (folder / file).read_text(encoding="utf-8") for file in files}


if __name__ == "__main__":
    for name, example in EXAMPLES.items():
        if "--train" in sys.argv:
            fixwing.train(HERE.parent / "examples" / f"{example}.toml", HERE / "models" / f"{name}.onnx", force=True)
        with tempfile.TemporaryDirectory() as scratch:
            for path, text in generate(name, Path(scratch)).items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8", newline="\n")
