"""Builds our specs, with changes, as a user would."""

import json
import os
import subprocess
import sys
import time
import tomllib
from typing import NamedTuple

import tomli_w

from benchmarks.pages import SPECS


class TimedBuild(NamedTuple):
    result: dict
    cpu_s: float
    elapsed_s: float
    peak_mb: int


def write_spec(folder, name, model="lstm", options=None, data=None, targets=("c", "cortex-m4")):
    spec = tomllib.loads((SPECS / f"{name}.toml").read_text())
    spec["data"] |= {"train": [str((SPECS / path).resolve()) for path in spec["data"]["train"]]} | (data or {})
    spec |= {"model": model, "targets": targets, "options": spec.get("options", {}) | (options or {})}
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    return folder / "spec.toml"


def timed_build(spec, output):
    """By the command line. A child's peak memory counts its parent's at the fork, so call this while that is small."""
    command = [sys.executable, "-m", "fixwing", "build", spec, "-o", output, "--force", "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{spec}: the build failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    return TimedBuild(json.loads(printed), cpu_s, time.perf_counter() - start, usage.ru_maxrss // 1024)
