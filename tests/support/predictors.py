"""Signals to predict, and the steps from a trained graph to its scores."""

import numpy as np
import tomli_w
from scipy.signal import lfilter

from fixwing.families import family
from fixwing_codegen.graph.interface import Signal
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer.data import Dataset, Recording
from support.logs import csv
from support.programs import compile_graph


def dataset(*runs, outputs=(0,)):
    runs = [np.reshape(run, (len(run), -1)) for run in runs]
    signals = tuple(Signal(f"x{k}") for k in range(runs[0].shape[1]))
    recordings = [Recording(str(k), run, run[:, outputs], np.arange(len(run))) for k, run in enumerate(runs)]
    return Dataset(recordings, signals, tuple(signals[k] for k in outputs), 0.01)


def bent(rows, seed):
    """A process that no linear model predicts well, with noise of 0.1."""
    noise, x = np.random.default_rng(seed).normal(0, 0.1, rows), np.zeros(rows)
    for k in range(2, rows):
        x[k] = 1 - 1.5 * abs(x[k - 1]) + 0.2 * x[k - 2] + noise[k] if abs(x[k - 1]) < 2 else 0.0
    return x


def ringing(rows, seed):
    noise, x = np.random.default_rng(seed).normal(0, 0.1, rows), np.zeros(rows)
    for k in range(2, rows):
        x[k] = 1.8 * x[k - 1] - 0.9 * x[k - 2] + noise[k]
    return x


def lowered(graph, data):
    return compile_graph(graph, [{"in": r.inputs[:300]} for r in data.recordings])[1]


def assess(model, graph, data, test):
    program = lowered(graph, data)
    with run_on_host(program) as machine:
        return family(model).assess(Runner(program, machine), data, test)


def motor(rows, seed):
    """Columns of a log. The current follows the square of the throttle with a lag, and has noise of 0.02."""
    rng = np.random.default_rng(seed)
    throttle, voltage = np.repeat(rng.uniform(0, 1, rows // 10), 10), 12 + rng.normal(0, 0.1, rows)
    current = 10 * lfilter([0.25], [1, -0.75], throttle - 0.5) ** 2 + rng.normal(0, 0.02, rows)
    return {"throttle": throttle, "voltage_V": voltage, "current_A": current}


def write_job(folder, log, model, inputs, outputs, rest=""):
    """A log, and a spec of which ``rest`` follows ``[options]``."""
    (folder / "log.csv").write_text(csv(**log))
    head = {"name": "job", "model": model, "data": {"train": ["log.csv"], "inputs": inputs, "outputs": outputs}}
    (folder / "spec.toml").write_text(f"{tomli_w.dumps(head)}\n[options]\n{rest}\n")
    return folder / "spec.toml"
