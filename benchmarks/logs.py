"""Times reading logs, predict and --help: ``python -m benchmarks.logs [reading] [commands]``."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.pages import ROOT, SHARED, table, update_section
from benchmarks.timing import FIXWING, timed

HEADER = ["Job", "Wall time (s)", "CPU time (s)", "Peak memory (MB)"]
LOAD = """
import sys, pathlib
from fixwing.logs import DataSpec, load_split
spec = DataSpec(train=[sys.argv[1]], inputs=["angle_deg", "a", "b", "c", "d"], outputs=["angle_deg"])
assert sum(side.rows for side in load_split(spec, pathlib.Path(), False)) == int(sys.argv[2])
"""


def measure(job: str, *command: object, repeats: int = 1) -> list[object]:
    """The fastest of some runs of a fresh process, imports included."""
    fastest = min(timed(*command) for _ in range(repeats))
    return [job, fastest.elapsed, fastest.cpu, fastest.megabytes]


def write_log(path: Path, rows: int) -> Path:
    """A run name, a time and five signals at 50 Hz, in runs of 100,000 rows."""
    waves = ", ".join(
        f"round(3 * sin(k * {0.11 + n / 50}), 4) AS {name}" for n, name in enumerate(("angle_deg", *"abcd"))
    )
    query = f"SELECT 'flight' || k // 100000 AS run, k % 100000 / 50 AS time_s, {waves} FROM range({rows}) t(k)"
    # In a process of its own: a child's peak memory starts from its parent's.
    statement = f"COPY ({query}) TO '{path}'"
    subprocess.run(
        [sys.executable, "-c", "import sys, duckdb; duckdb.sql(sys.argv[1])", statement],
        check=True,
        capture_output=True,
    )
    return path


def reading(folder: Path) -> list[list[object]]:
    results = []
    for rows in (1_000_000, 10_000_000):
        log = write_log(folder / "log.csv", rows)
        job = f"Load and split a CSV of {rows:,} rows and 7 columns ({log.stat().st_size / 1e6:.0f} MB)"
        results.append(measure(job, sys.executable, "-c", LOAD, log, rows))
    return results


def commands(folder: Path) -> list[list[object]]:
    subprocess.run([*FIXWING, "build", ROOT / "examples/sines.toml", "-o", folder / "lstm"], check=True)
    log = write_log(folder / "log.csv", 1_000_000)
    job = "`predict`, 1,000,000 rows through the LSTM of `examples/sines.toml`"
    return [
        measure("`--help`", *FIXWING, "--help", repeats=5),
        measure(job, *FIXWING, "predict", folder / "lstm", log, "-o", folder / "out.csv"),
        *(
            measure(f"`inspect`, {path.suffix} of {path.stat().st_size / 1e6:.1f} MB", *FIXWING, "inspect", path)
            for path in sorted((SHARED / "data/raw_logs").iterdir())
        ),
    ]


def main() -> None:
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    for part in (reading, commands):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                figures = table(HEADER, part(Path(folder)))
            setting = f"{machine}, DuckDB {duckdb.__version__}."
            update_section("results/logs.md", part.__name__, f"{figures}\n\n{setting}")


if __name__ == "__main__":
    main()
