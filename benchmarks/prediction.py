"""Every vibration model on every set: ``python -m benchmarks.vibration [SECTION ...]``."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import fixwing
from benchmarks.pages import ROOT, SHARED, SPECS, table, update_section
from examples import gimbal
from fixwing.folder.contents import BuildFolder
from fixwing.logs import load_split
from fixwing.spec.file import read_spec
from fixwing_codegen.graph.interface import SATURATED
from fixwing_codegen.graph.runtime import run_float
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import STATUS, Runner

PAGE = "vibration.md"
SINES = ("sines_fixed", "sines_period", "sines_period_amplitude")
LOGS = ("buoy_morro", "beam_shaker", "betaflight_gyro_500hz")
VARIANTS = (("lstm", False), ("gru", False), ("twin-lstm", False), ("lstm", True), ("gru", True))
ALONE = {"linear_path": False}
MILLION = 1_000_000


def write_spec(folder, name, model="lstm", options=None, data=None, targets=("c", "cortex-m4")):
    """One of our specs, with changes."""
    spec = tomllib.loads((SPECS / f"{name}.toml").read_text())
    paths = {"train": [str((SPECS / path).resolve()) for path in spec["data"]["train"]]}
    sections = {
        "": {"name": spec["name"], "model": model, "targets": targets},
        "[data]": spec["data"] | paths | (data or {}),
        "[options]": spec.get("options", {}) | (options or {}),
    }
    lines = [
        [title, *(f"{key} = {json.dumps(value)}" for key, value in keys.items())] for title, keys in sections.items()
    ]
    (folder / "spec.toml").write_text("\n".join(line for section in lines for line in section))
    return folder / "spec.toml"


def build(folder, *arguments, **keywords):
    """The result, each predictor's RMSE and worst error, and the trainer's record."""
    result = fixwing.build(write_spec(folder, *arguments, **keywords), folder / "out", force=True)
    errors = {row[1]: row[2:4] for row in result.assessment.tables[0].rows}
    return result, errors, BuildFolder(folder / "out").program.interface.details


def variants(name, folder):
    """On clean sines every default comes down to the linear path, so there the variants are compared alone."""
    usual = name in LOGS
    cases = [(model, streaming, usual) for model, streaming in VARIANTS] + [("lstm", False, not usual)]
    rows = []
    for model, streaming, linear_path in cases:
        result, errors, details = build(folder, name, model, {"streaming": streaming, "linear_path": linear_path})
        title = f"`{model}`" + ", streaming" * streaming + ", alone" * (not linear_path)
        title += " (cell left out)" * (not any(details["uses_cell"]))
        baselines = (errors[baseline][0] for baseline in ("linear", "AR(16)", "persistence"))
        instructions = result.cost["cortex-m4"]["instructions"]
        rows.append([title, *errors["integer code"], instructions, details["lags"], *baselines])
    return table(["Model", "RMSE", "Worst", "Instr.", "Lags", "Linear", "AR(16)", "Persistence"], rows)


def outputs(folder):
    result, _, _ = build(folder, "buoy_morro", data={"outputs": ["roll_deg", "pitch_deg"]})
    rows = [[score.subject, score.value, *score.baselines.values()] for score in result.assessment.scores]
    instructions = result.cost["cortex-m4"]["instructions"]
    header = ["Output", "RMSE", "Linear", "AR(16)", "Persistence"]
    return f"{table(header, rows)}\n\nThat takes {instructions:,} instructions."


def drift(folder):
    """The beam's two records in turn, again and again, with no init between them."""
    build(folder, "beam_shaker", targets=["c"])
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
        "buoy_morro.toml": ("buoy_morro",),
        "beam_shaker.toml": ("beam_shaker",),
        "A million rows of 3 simulated signals": ("buoy_morro", "lstm", {}, long),
        "The same, streaming": ("buoy_morro", "lstm", {"streaming": True}, long),
    }
    rows = []
    for title, case in cases.items():
        command = [sys.executable, "-m", "fixwing", "build", write_spec(folder, *case), "-o", folder / "out", "--force"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"{title}: the build failed")
        rows.append([title, usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss // 1024])
    return table(["Build, to `c` and `cortex-m4`", "CPU (s)", "Elapsed (s)", "Peak memory (MB)"], rows)


# A child's peak memory counts its parent's at the fork, so builds comes first.
SECTIONS = {"builds": builds} | {name: partial(variants, name) for name in (*SINES, *LOGS)}
SECTIONS |= {"outputs": outputs, "drift": drift, "loop": loop}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        raise SystemExit(f"No section {', '.join(unknown)}. There are: {', '.join(SECTIONS)}.")
    for section, measure in SECTIONS.items():
        if section in (sys.argv[1:] or SECTIONS):
            with tempfile.TemporaryDirectory() as scratch:
                update_section(PAGE, section, measure(Path(scratch)))
