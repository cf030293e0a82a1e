"""The LSTM paper's experiment in integer code: the cell alone, 600 windows to train on and 300 to test on."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from benchmarks.pages import PAPERS_PAGE, SHARED, table, update_section
from benchmarks.prediction import ALONE, build
from fixwing_codegen.graph.interface import Signal
from fixwing_codegen.quantize.calibrate import calibrate
from fixwing_codegen.quantize.lower import lower
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer.data import Dataset, Recording, no_progress
from fixwing_trainer.prediction import train_cells
from fixwing_trainer.prediction.options import CellOptions

SIGNALS = {  # the file, the units and the paper's worst error
    "One sine": ("sines_fixed", 6, "near 0"),
    "Random period": ("sines_period", 6, 0.03),
    "Random period and amplitude": ("sines_period_amplitude", 12, 0.018),
}
MODELS = ("lstm", "gru", "twin-lstm")
TRAIN, TEST, RUN, WINDOW, RATE = 600, 300, 35, 6, 50
DRAWS = range(10)


def windows_of(runs):
    return sliding_window_view(runs, WINDOW, axis=1).reshape(-1, WINDOW)


def built_error(folder, train, test, model, options):
    """The worst, of a whole build, on logs in which each window is a run of its own."""
    files = {"train": [str(folder / "train.csv")], "test": [str(folder / "test.csv")], "test_runs": []}
    for side, windows, first in (("train", train, 0), ("test", test, TRAIN)):
        runs, samples = np.indices(windows.shape).reshape(2, -1)
        log = np.c_[first + runs, samples / RATE, windows.ravel()]
        np.savetxt(files[side][0], log, "%.9g", ",", header="run,time_s,angle_deg", comments="")
    return build(folder, "sines_fixed", model, ALONE | options, files, ["c"])[1]["integer code"][1]


def signals(folder):
    rows = []
    for title, (name, units, published) in SIGNALS.items():
        log = np.loadtxt(SHARED / "data" / "vibration" / f"{name}.csv", delimiter=",", skiprows=1)
        train, test = map(windows_of, np.split(log[:, 2].reshape(-1, RUN), [90]))
        rng = np.random.default_rng(0)
        sides = train[rng.choice(len(train), TRAIN, replace=False)], test[rng.choice(len(test), TEST, replace=False)]
        rows.append([title, units, published, *(built_error(folder, *sides, m, {"units": units}) for m in MODELS)])
    return table(["Signal", "Units", "Paper", *(f"`{model}`" for model in MODELS)], rows)


def sines(count, rng):
    amplitudes, periods, phases = rng.uniform([0.5, 0.4, 0], [5, 2, 2 * np.pi], (count, 3)).T[..., None]
    return amplitudes * np.sin(2 * np.pi * np.arange(RUN) / RATE / periods + phases)


def one_record(rng):
    windows = rng.permutation(windows_of(sines(120, rng)))
    return windows[:TRAIN], windows[TRAIN : TRAIN + TEST]


def other_sines(rng):
    return rng.permutation(windows_of(sines(90, rng)))[:TRAIN], rng.permutation(windows_of(sines(30, rng)))[:TEST]


def few_sines(rng):
    return windows_of(sines(20, rng)), windows_of(sines(10, rng))


def lowered_error(train, test, options):
    """The worst, in integers with a build's first choice of formats. That takes a fraction of a build's time."""
    angle = (Signal("angle"),)
    recordings = [Recording(str(k), x[:, None], x[:, None], np.arange(WINDOW)) for k, x in enumerate(train)]
    graph = train_cells("lstm", Dataset(recordings, angle, angle), CellOptions(**options), no_progress)
    program = lower(graph, calibrate(graph, [{"in": recording.inputs} for recording in recordings]), "sines")
    results = Runner(program).run([{"in": window[:-1, None]} for window in test])
    return np.abs([result["out"][-1, 0] for result in results] - test[:, -1]).max()


def fresh_draws():
    splits = {
        "The paper's: both from the same 120 sines": one_record,
        "Ours: from 90 sines, tested on 30 others": other_sines,
        "Ours: all of 20 sines, tested on 10 others": few_sines,
    }
    _, units, published = SIGNALS["Random period and amplitude"]
    rows = []
    for title, split in splits.items():
        errors = np.array(
            [
                lowered_error(*split(np.random.default_rng(seed)), ALONE | {"units": units, "seed": seed})
                for seed in DRAWS
            ]
        )
        met = f"{(errors <= published).sum()} of {len(errors)}"
        rows.append([title, met, *np.quantile(errors, [0, 0.5, 1]).tolist()])
    return table(["Windows", f"Within {published}", "Best draw", "Median", "Worst draw"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        update_section(PAPERS_PAGE, "vibration draws", fresh_draws())
    with tempfile.TemporaryDirectory() as scratch:
        update_section(PAPERS_PAGE, "vibration signals", signals(Path(scratch)))
