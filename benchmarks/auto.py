"""What ``auto`` reaches on real logs: ``python -m benchmarks.auto [SET ...]``.

Each is built by the command line and scored from the file that ``predict`` writes. Naming sets only prints their rows.
"""

import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import duckdb

import fixwing
from benchmarks.building import timed_build, write_spec
from benchmarks.pages import PREDICTION_PAGE, table, update_section
from fixwing.folder.contents import BuildFolder


class Reach(NamedTuple):
    title: str
    spec: str
    horizon: int
    scored: str  # which rows: age counts from a run's start, and share is how far through the run a row lies


_LAST_PART = "share >= 0.7 + 200 / rows"
_ON_FIXES = "run LIKE 'f0710b%' AND age >= 19 + {horizon} AND gps_fix = 1 AND lag(gps_fix, {horizon}) OVER own = 1"
SETS = {
    "airspeed": Reach("Airspeed with no pitot (m/s)", "uav_airspeed", 0, "run = 'f0710b' AND age >= 100"),
    "current": Reach("Motor current with no sensor (A)", "uav_current", 0, "run = 'f0710b' AND age >= 100"),
    "path_1s": Reach("Fixed-wing path, 1 s ahead (m)", "uav_path", 5, _ON_FIXES),
    "path_3s": Reach("The same, 3 s ahead (m)", "uav_path", 15, _ON_FIXES),
    "quad_a": Reach("PX4 gyros 3 ahead, `quad_a` (deg/s)", "px4_quad_a", 3, f"run = 'quad_a' AND {_LAST_PART}"),
    "quad_b": Reach("The same, `quad_b` (deg/s)", "px4_quad_b", 3, f"run = 'quad_b' AND {_LAST_PART}"),
    "betaflight": Reach("Betaflight roll rate 5 ahead (deg/s)", "betaflight_gyro_500hz", 5, "share >= 0.7"),
    "beam": Reach("Beam 5 ahead (g)", "beam_shaker", 5, "run = 'test2' AND age >= rows / 10"),
}
HEADER = ["Job", "RMSE", "Chosen", "M4 instructions", "Warm-up", "CPU (s)", "Memory (MB)"]


def rmse(reach, data, predictions):
    """Of the error's length. Every scored row must have a prediction."""
    squares = " + ".join(f"({name} - {name}_predicted) ** 2" for name in data["outputs"])
    query = f"""
        WITH joined AS (
            SELECT *, row_number() OVER () AS place
            FROM (SELECT *{"" if "run" in data else ", '' AS run"} FROM read_csv($log))
            POSITIONAL JOIN (SELECT COLUMNS('_predicted$')::DOUBLE FROM read_csv($predictions))
        ), aged AS (
            SELECT *, place - min(place) OVER own AS age, count(*) OVER own AS rows, age / rows AS share
            FROM joined WINDOW own AS (PARTITION BY run)
        ), scored AS (
            SELECT {squares} AS square FROM aged WINDOW own AS (PARTITION BY run ORDER BY age)
            QUALIFY row_number() OVER own > 0 AND {reach.scored.format(horizon=reach.horizon)}
        )
        SELECT sqrt(avg(square)), count(*) - count(square) FROM scored
    """
    error, unanswered = duckdb.execute(query, {"log": data["train"][0], "predictions": str(predictions)}).fetchone()
    if unanswered:
        raise SystemExit(f"{reach.title}: {unanswered} rows have no prediction")
    return error


def row(reach, folder, build):
    data = tomllib.loads((folder / "spec.toml").read_text())["data"]
    fixwing.predict(folder / "out", data["train"][0], folder / "predicted.csv", horizon=reach.horizon or None)
    search, cost = build.result["search"], build.result["cost"]["cortex-m4"]
    winner = next(trial for trial in search["trials"] if trial["outcome"] == "chosen")
    sizes = winner["options"].get("hidden") or winner["options"].get("lags") or ""
    calls = [cost["functions"][name]["instructions"] for name in ("step", "forecast") if name in cost["functions"]]
    return [
        reach.title,
        rmse(reach, data, folder / "predicted.csv"),
        f"`{winner['model']}` {sizes}".strip(),
        sum(calls),
        BuildFolder(folder / "out").program.interface.warm_up,
        round(build.cpu_s),
        build.peak_mb,
    ]


def build(reach, folder):
    folder.mkdir(exist_ok=True)
    return timed_build(write_spec(folder, reach.spec, "auto", {"horizon": reach.horizon}), folder / "out")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        builds = {name: build(SETS[name], Path(scratch, name)) for name in sys.argv[1:] or SETS}
        rows = table(HEADER, [row(SETS[name], Path(scratch, name), own) for name, own in builds.items()])
    if sys.argv[1:]:
        print(rows)
    else:
        update_section(PREDICTION_PAGE, "auto", rows)
