"""A gimbal holds its aim on a rolling base, through a loop with delay. How much does feedforward help?

    python examples/gimbal.py                  # a simulated boat
    python examples/gimbal.py LOG.csv          # time in seconds, the base's angle in degrees, then any other signals

Fixwing trains on the first 70% of the log. The loop is driven by the rest, and the prediction comes from the
generated C, as an FMU. That needs FMPy: pip install fmpy.
"""

import argparse
import json
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import fmpy
import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

import fixwing

WINDOW, TEST_SHARE = 5, 0.3
WARMING_UP = 1  # in the status


def write_boat_log(path: Path, rows: int = 18_000, period: float = 0.1, substeps: int = 10) -> None:
    """Roll in random waves, with a righting moment that stiffens as the hull heels, seen by noisy sensors."""
    rng, dt = np.random.default_rng(0), period / substeps
    wave = wave_rate = roll = rate = 0.0
    states = []
    for gust in rng.normal(0, 6 / dt**0.5, rows * substeps).tolist():
        wave_rate += dt * (gust - 0.4 * wave_rate - 4 * wave)
        wave += dt * wave_rate
        rate += dt * (wave - 0.3 * rate - 1.5 * roll - 0.25 * roll**3)
        roll += dt * rate
        states.append((roll, rate))
    measured = np.array(states[::substeps]) + rng.normal(0, (0.02, 0.05), (rows, 2))
    table = np.c_[np.arange(rows) * period, measured]
    np.savetxt(path, table, "%.4f", ",", header="time_s,roll_deg,rate_deg_s", comments="")


def build_unit(log: Path, signals: list[str], delay: int, folder: Path) -> Path:
    spec = folder / "gimbal.toml"
    spec.write_text(
        f'name = "gimbal"\nmodel = "lstm"\ntargets = ["c", "fmu"]\n\n'
        f"[data]\ntrain = {json.dumps([str(log.resolve())])}\n"
        f"inputs = {json.dumps(signals)}\noutputs = {json.dumps(signals[:1])}\ntest_share = {TEST_SHARE}\n\n"
        f"[options]\nhorizon = {delay}\nwindow = {WINDOW}\n",
        encoding="utf-8",
    )
    fixwing.build(spec, folder / "build")
    return folder / "build" / "fmu" / "gimbal.fmu"


def commands_from(unit: Path, times: np.ndarray, signals: np.ndarray, delay: int) -> Iterator[tuple[int, float]]:
    """Steps the FMU as the loop asks for more. Gives each row, and its angle as predicted ``delay`` rows earlier."""
    description = fmpy.read_model_description(unit)
    *inputs, angle, status = (variable.valueReference for variable in description.modelVariables)
    period = float(description.defaultExperiment.stepSize)
    with tempfile.TemporaryDirectory() as unzipped:
        fmu = fmpy.instantiate_fmu(fmpy.extract(unit, unzipped), description)
        for run in np.split(np.arange(len(times)), np.flatnonzero(np.diff(times) > 1.5 * period) + 1):
            fmu.reset()  # after a gap in the log, the window has to fill again
            fmu.enterInitializationMode()
            fmu.exitInitializationMode()
            for step, row in enumerate(run[:-delay].tolist()):
                fmu.setReal(inputs, signals[row].tolist())
                fmu.doStep(step * period, period)
                if not fmu.getInteger([status])[0] & WARMING_UP:
                    yield row + delay, fmu.getReal([angle])[0]
        fmu.freeInstance()


def linear_prediction(signals: np.ndarray, delay: int, trained_rows: int) -> np.ndarray:
    """The same by least squares, on the same window."""
    first = WINDOW - 1 + delay
    windows = sliding_window_view(signals[:-delay], WINDOW, axis=0).reshape(len(signals) - first, -1)
    windows = np.c_[windows, np.ones(len(windows))]
    weights = np.linalg.lstsq(windows[: trained_rows - first], signals[first:trained_rows, 0])[0]
    return np.r_[np.full(first, np.nan), windows @ weights]


def pointing_error(base: np.ndarray, commands: Iterable[tuple[int, float]], delay: int) -> dict[int, float]:
    """By row. The joint obeys a command ``delay`` samples after it is given, so feedback has to be slow."""
    gain, feedback, errors = 0.1 / delay, deque([0.0] * delay), {}
    for row, feedforward in commands:
        errors[row] = base[row] - (feedforward + feedback[0])
        feedback.append(feedback[-1] + gain * errors[row])
        feedback.popleft()
    return errors


def plot(times: np.ndarray, errors: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    whole, close = figure.subplots(2, sharex=True)
    for (name, error), colour in zip(errors.items(), ("0.6", "tab:orange", "tab:blue"), strict=True):
        whole.plot(times, error[: len(times)], color=colour, linewidth=1, label=name)
        if name != "no feedforward":
            close.plot(times, error[: len(times)], color=colour, linewidth=1)
    figure.legend(ncols=3, loc="outside upper center", frameon=False)
    figure.supylabel("Pointing error (deg)", fontsize="medium")
    close.set(xlabel="Time (s)", xlim=(times[0], times[-1]))
    close.set_title("Enlarged", loc="left", fontsize="medium")
    figure.savefig(path, dpi=90)


def run(log: Path | None, delay: int, folder: Path) -> dict[str, float]:
    """The RMS pointing error of each loop. Leaves the spec, the build and pointing_error.png in ``folder``."""
    folder.mkdir(parents=True, exist_ok=True)
    if log is None:
        write_boat_log(log := folder / "boat.csv")
    with log.open(encoding="utf-8-sig") as file:
        names, table = file.readline().strip().split(","), np.loadtxt(file, delimiter=",")
    times, signals = table[:, 0], table[:, 1:]
    first = round(len(table) * (1 - TEST_SHARE))
    commands = commands_from(build_unit(log, names[1:], delay, folder), times, signals, delay)
    generated = pointing_error(signals[:, 0], ((row, angle) for row, angle in commands if row >= first), delay)
    rows = np.array(list(generated))  # all three loops skip the same rows
    others = {"no feedforward": np.zeros(len(table)), "linear predictor": linear_prediction(signals, delay, first)}
    loops = {
        name: pointing_error(signals[:, 0], zip(rows, own[rows], strict=True), delay) for name, own in others.items()
    }
    errors = {name: np.array(list(loop.values())) for name, loop in (loops | {"generated code": generated}).items()}
    plot(times[rows[:400]] - times[first], errors, folder / "pointing_error.png")
    return {name: float(np.sqrt(np.mean(error**2))) for name, error in errors.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", nargs="?", type=Path)
    parser.add_argument("--delay", type=int, default=5, help="of the loop, in samples (default 5)")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/gimbal"))
    arguments = parser.parse_args()
    if arguments.delay < 1:
        parser.error("--delay must be at least 1")
    try:
        results = run(arguments.log, arguments.delay, arguments.output)
    except (fixwing.FixwingError, OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
    for loop, rms in results.items():
        print(f"{loop:>18}: {rms:.3f} deg RMS")
    print(f"Wrote {arguments.output / 'pointing_error.png'}")
