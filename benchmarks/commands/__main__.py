import os
import platform
import pty
import select
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from benchmarks.pages import table, update_section
from benchmarks.timing import FIXWING, timed

FAMILIES = {"lstm": "plant", "elman-narx": "plant", "online-rbf": "engine", "rs-ga-bp": "hover"}  # and their logs
NETWORKS = {"dense": "Dense", "recurrent": "LSTM", "convolutional": "Convolutional"}


class Timer:
    """Runs each command with a terminal for its progress bars, and notes the longest that it stood still."""

    def __init__(self) -> None:
        self.longest_pause = 0.0

    def __call__(self, *arguments: object) -> str:
        reader, terminal = pty.openpty()
        writes = [time.perf_counter()]
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(timed, *FIXWING, *arguments, stderr=terminal)
            while not running.done():
                if select.select([reader], [], [], 0.1)[0] and os.read(reader, 1 << 16):
                    writes.append(time.perf_counter())
        os.close(reader)
        os.close(terminal)
        usage, pause = running.result(), max(b - a for a, b in pairwise([*writes, time.perf_counter()]))
        self.longest_pause = max(self.longest_pause, pause)
        print(*arguments, f"{usage.cpu:.1f} s, {usage.megabytes} MB, still for {pause:.1f} s", file=sys.stderr)
        return f"{usage.cpu:.1f} ({usage.megabytes:,})"


def logs(folder: Path, cost: Timer) -> str:
    files = [folder / f"plant_{rows}.csv" for rows in (10_000, 100_000, 1_000_000, 10_000_000)]
    spec = ["--model", "lstm", "-o", folder / "new.toml", "--force"]
    rows = [
        ["`inspect`", *(cost("inspect", log) for log in files)],
        ["`init`", *(cost("init", log, *spec) for log in files)],
    ]
    return table(["Rows", "10,000", "100,000", "1,000,000", "10,000,000"], rows)


def builds(folder: Path, cost: Timer) -> str:
    def build(stem: str) -> str:
        return cost("build", folder / f"{stem}.toml", "-o", folder / stem, "--jobs", 1)

    columns = {}
    for model, log in (FAMILIES | {"path": "sorties"}).items():
        built, test_logs = folder / f"{model}_usual", (folder / f"{log}_{rows}.csv" for rows in (5000, 1_000_000))
        columns[f"`{model}`" if model in FAMILIES else "`elman-narx`, a path"] = [
            build(built.name),
            build(f"{model}_large") if model in FAMILIES else None,
            build(f"{model}_million"),
            cost("generate", built / "model.onnx", "-o", folder / f"{model}_again"),
            cost("verify", built),
            cost("profile", built),
            *(cost("predict", built, test, "-o", folder / "predicted.csv", "--force") for test in test_logs),
        ]
    jobs = ["`build`", "`build`, 100,000 training rows", "`build`, 1,000,000 test rows", "`generate`", "`verify`"]
    jobs += ["`profile`", "`predict`", "`predict`, 1,000,000 rows"]
    return table(["", *columns], zip(jobs, *columns.values(), strict=True))


def models(folder: Path, cost: Timer) -> str:
    rows = []
    for stem, title in NETWORKS.items():
        for size in ("usual", "large"):
            model, built = folder / f"{stem}_{size}.onnx", folder / f"{stem}_{size}"
            options = ["--calibration", model.with_suffix(".npz"), "--target", "c", "--target", "cortex-m4"]
            costs = [cost("inspect", model), cost("generate", model, "-o", built, *options)]
            costs += [cost("verify", built), cost("profile", built)]
            rows.append([title, round(model.stat().st_size / 4000) * 1000, *costs])
    return table(["Model", "Weights", "`inspect`", "`generate`", "`verify`", "`profile`"], rows)


def main() -> None:
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    with tempfile.TemporaryDirectory() as folder:
        timed(sys.executable, "-m", "benchmarks.commands.inputs", folder)
        for part in (logs, builds, models):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                timer = Timer()
                figures = part(Path(folder), timer)
                setting = f"{machine}. The terminal stood still for {timer.longest_pause:.1f} s at the most."
                update_section("results/commands.md", part.__name__, f"{figures}\n\n{setting}")


if __name__ == "__main__":
    main()
