"""The named predictors on every set: ``python -m benchmarks.prediction [SECTION ...]``."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import fixwing
from benchmarks.building import timed_build, write_spec
from benchmarks.pages import PREDICTION_PAGE, ROOT, SHARED, table, update_section
from examples import gimbal
from fixwing.folder.contents import BuildFolder
from fixwing.logs import load_split
from fixwing.spec.file import read_spec
from fixwing_codegen.graph.interface import SATURATED
from fixwing_codegen.graph.runtime import run_float
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import STATUS, Runner

LOGS = {
    "buoy_morro": "Buoy roll, 5 ahead (deg)",
    "beam_shaker": "Beam, 5 ahead (g)",
    "betaflight_gyro_500hz": "Betaflight roll rate, 5 ahead (deg/s)",
    "px4_quad_a": "`quad_a`, 3 ahead (deg/s)",
    "px4_quad_b": "`quad_b`, 3 ahead (deg/s)",
    "uav_airspeed": "Airspeed (m/s)",
    "uav_current": "Motor current (A)",
}
BASELINES = ("linear", "ridge", "AR(16)")
ALONE = {"linear_path": False}
MILLION = 1_000_000


def build(folder, *arguments, **keywords):
    """The result, each predictor's RMSE and worst error, and the trainer's record."""
    result = fixwing.build(write_spec(folder, *arguments, **keywords), folder / "out", force=True)
    errors = {row[1]: row[2:4] for row in result.assessment.tables[0].rows}
    return result, errors, BuildFolder(folder / "out").program.interface.details


def length(scores, baseline=None):
    """The RMS of the error's length, over the outputs."""
    values = [score.baselines.get(baseline) if baseline else score.value for score in scores]
    return None if None in values else float(np.linalg.norm(values))


def named(folder):
    rows = []
    for name, title in LOGS.items():
        row = [title]
        for model in ("mlp", "lstm"):
            result, _, _ = build(folder, name, model)
            row += [length(result.assessment.scores), result.cost["cortex-m4"]["instructions"]]
        rows.append([*row, *(length(result.assessment.scores, baseline) for baseline in BASELINES)])
    return table(["Job", "`mlp`", "Instructions", "`lstm`", "Instructions", "Linear", "Ridge", "AR(16)"], rows)


def cells(folder):
    cases = {f"`{model}`": (model, {}) for model in ("linear", "lstm", "gru", "twin-lstm")}
    cases |= {f"`{model}`, streaming": (model, {"streaming": True}) for model in ("lstm", "gru")}
    rows = []
    for title, case in (cases | {"`lstm`, no linear path": ("lstm", ALONE)}).items():
        result, errors, _ = build(folder, "buoy_morro", *case)
        rows.append([title, *errors["integer code"], result.cost["cortex-m4"]["instructions"]])
    return table(["Model", "RMSE", "Worst", "Instructions"], rows)


def drift(folder):
    """The beam's two records in turn, again and again, with no init between them."""
    build(folder, "beam_shaker", "lstm", {"streaming": True, "lags": 64}, targets=["c"])
    parts = load_split(read_spec(folder / "spec.toml").data, folder, False)
    lap = np.concatenate([recording.inputs for data in parts for recording in data.recordings])
    run, built = {"in": np.resize(lap, (MILLION, 1))}, BuildFolder(folder / "out")
    with run_on_host(built.program) as machine:
        (integer,) = Runner(built.program, machine).run([run])
    differences = np.abs(integer["out"] - run_float(built.model, [run])[0]["out"])
    saturated = np.count_nonzero(integer[STATUS].astype(int) & built.program.interface.mask(SATURATED))
    ends = (float(np.sqrt(np.mean(part**2))) for part in (differences[: len(lap)], differences[-len(lap) :]))
    row = [*ends, float(differences.max()), int(saturated)]
    return table(["RMS, first lap", "RMS, last lap", "Worst", "Saturated steps"], [row])


def loop(folder):
    boat = gimbal.run(None, 5, folder)
    shutil.copy(folder / "pointing_error.png", ROOT / "docs" / "images" / "gimbal.png")
    buoy = gimbal.run(SHARED / "data" / "vibration" / "buoy_morro.csv", 5, folder)
    return table(["Base", *map(str.capitalize, boat)], [["Simulated boat", *boat.values()], ["Buoy", *buoy.values()]])


def builds(folder):
    """Whole builds by the command line."""
    rng, log = np.random.default_rng(0), folder / "long.csv"
    swings = lfilter([0.1], [1, -1.9, 0.95], rng.normal(size=(MILLION, 3)), axis=0)
    np.savetxt(
        log, np.c_[np.arange(MILLION) / 10, np.tanh(swings / 3)], "%.5f", ",", header="time_s,x,y,z", comments=""
    )
    long = {"train": [str(log)], "inputs": ["x", "y", "z"], "outputs": ["x"]}
    cases = {
        "Buoy, `lstm`": ("buoy_morro",),
        "Beam, `lstm`": ("beam_shaker",),
        "A million rows of 3 simulated signals, `lstm`": ("buoy_morro", "lstm", {}, long),
        "The same, with `auto`": ("buoy_morro", "auto", {}, long),
    }
    rows = [[title, *timed_build(write_spec(folder, *case), folder / "out")[1:]] for title, case in cases.items()]
    return table(["Build, to `c` and `cortex-m4`", "CPU (s)", "Elapsed (s)", "Peak memory (MB)"], rows)


# A child's peak memory counts its parent's at the fork, so builds comes first.
SECTIONS = {"builds": builds, "named": named, "cells": cells, "drift": drift, "loop": loop}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        raise SystemExit(f"No section {', '.join(unknown)}. There are: {', '.join(SECTIONS)}.")
    for section, measure in SECTIONS.items():
        if section in (sys.argv[1:] or SECTIONS):
            with tempfile.TemporaryDirectory() as scratch:
                update_section(PREDICTION_PAGE, section, measure(Path(scratch)))
