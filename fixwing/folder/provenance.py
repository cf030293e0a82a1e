"""What made a model and its code. It holds no path and no time, so the same inputs give the same bytes."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any

from fixwing.logs.split import log_files
from fixwing.spec.file import Spec
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.verify.cortex_m import CORTEX_M4, cross_compiler, require_emulator
from fixwing_codegen.verify.host import host_compiler
from fixwing_codegen.verify.tools import run_tool
from fixwing_trainer.data import Dataset, by_run

_PACKAGES = ("fixwing", "numpy", "onnx", "onnxruntime")


def of_training(spec: Spec, spec_path: Path, train: Dataset, test: Dataset) -> dict[str, Any]:
    stated = spec.model_dump(mode="json", by_alias=True, exclude_unset=True)
    for side in {"train", "test"} & stated["data"].keys():
        stated["data"][side] = [PureWindowsPath(pattern).name for pattern in stated["data"][side]]  # either slash
    return {
        "spec": stated,
        "logs": digests(log_files(spec.data, spec_path.parent)),
        "train_runs": _runs(train),
        "test_runs": _runs(test),
        "trained_with": f"fixwing {version('fixwing')}",
    }


def digests(paths: Iterable[Path]) -> list[dict[str, str]]:
    found = []
    for path in dict.fromkeys(paths):
        with path.open("rb") as file:
            found.append({"name": path.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()})
    return found


def versions(*, compiles: bool) -> dict[str, str]:
    """Only a command that ``compiles`` the code names its compilers."""
    found = {package: version(package) for package in _PACKAGES}
    if compiles:
        found["C compiler"] = _release(host_compiler())
        with suppress(FixwingError):  # the build itself says so, if it misses these tools
            require_emulator()
            found["Arm compiler"] = _release(cross_compiler(CORTEX_M4))
    return found


def _release(compiler: list[str]) -> str:
    return run_tool([*compiler, "--version"], f"Running {compiler[0]}").partition("\n")[0].strip()


def _runs(data: Dataset) -> list[dict[str, Any]]:
    """One run may lie on both sides, so each gives the first and the last row of its log that it takes."""
    return [
        {
            "name": name,
            "rows": sum(map(len, parts)),
            "first_row": int(min(part.rows.min() for part in parts)),
            "last_row": int(max(part.rows.max() for part in parts)),
        }
        for name, parts in by_run(data.recordings).items()
    ]
