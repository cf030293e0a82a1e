"""Repeats the experiments of the Online-RBFNN paper: frozen rivals under wear, maturity, and a change of engine.

python -m benchmarks.engine_paper
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.engine_tools import PAGE, built, rms, scored, simulated_spec
from benchmarks.pages import ROOT, SPECS, table, update_section
from examples.simulate_engine import simulate
from fixwing.families.engine import wear_curve
from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import evaluate
from fixwing_codegen.verify.runner import STATUS, Runner
from fixwing_trainer.adam import Adam
from fixwing_trainer.data import Dataset, no_progress
from fixwing_trainer.engine.basis import place_centres
from fixwing_trainer.engine.entries import GROWING
from fixwing_trainer.prediction import train_cells
from fixwing_trainer.prediction.options import CellOptions
from fixwing_trainer.splits import hold_out

METHODS = {"Online, default": "fitted", "Online, paper's method": "paper"}
_LAGS, _HIDDEN, _BATCH, _UPDATES = 4, 32, 128, 20_000


def _joined(data: Dataset) -> tuple[Floats, Floats]:
    return data.input_rows(), data.output_rows()


def frozen_rbf(train: Dataset, test: Dataset) -> list[Floats]:
    """32 Gaussians and linear terms by least squares, at the width that validates best."""

    def fitted(data: Dataset, width: float, others: Dataset) -> list[Floats]:
        x, y = _joined(data)
        basis = replace(place_centres(x, 32, 0.0, 0), width=width)
        weights = np.linalg.lstsq(basis.features(x), y[:, 0], rcond=1e-6)[0]
        return [basis.features(r.inputs) @ weights for r in others.recordings]

    kept, held = hold_out(train, 0.25)
    width = min((1.0, 2.0, 4.0), key=lambda w: rms(np.concatenate(fitted(kept, w, held)) - _joined(held)[1][:, 0]))
    return fitted(train, width, test)


def lagged_mlp(train: Dataset, test: Dataset) -> list[Floats]:
    """One tanh layer over the present and the last few inputs, by mini-batch Adam."""
    inputs, outputs = _joined(train)

    def lagged(x: Floats) -> Floats:
        x = (x - inputs.mean(axis=0)) / inputs.std(axis=0)
        rows = np.maximum(np.arange(len(x))[:, None] - np.arange(_LAGS + 1), 0)
        return np.c_[x[rows].reshape(len(x), -1), np.ones(len(x))]

    x, y = np.vstack([lagged(r.inputs) for r in train.recordings]), (outputs[:, 0] - outputs.mean()) / outputs.std()
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.1, (x.shape[1] + 1, _HIDDEN))  # the last row is the output layer
    adam = Adam(weights, forgetting=0.001)
    for update in range(_UPDATES):
        rows = rng.integers(len(x), size=_BATCH)
        hidden = np.tanh(x[rows] @ weights[:-1])
        error = hidden @ weights[-1] - y[rows]
        gradient = np.vstack([x[rows].T @ (np.outer(error, weights[-1]) * (1 - hidden**2)), error @ hidden])
        adam.step(gradient, 0.003 * (1 - update / _UPDATES))
    return [
        np.tanh(lagged(r.inputs) @ weights[:-1]) @ weights[-1] * outputs.std() + outputs.mean() for r in test.recordings
    ]


def lstm(train: Dataset, test: Dataset) -> list[Floats]:
    """Fixwing's own, which predicts one row ahead. So the outputs move down a row, and it sees the present inputs."""
    shifted = [replace(r[1:], outputs=r.outputs[:-1]) for r in train.recordings]
    options = CellOptions(linear_path=False, guard=False, epochs=60)
    graph = train_cells("lstm", replace(train, recordings=shifted), options, no_progress)
    warm_up = graph.interface.warm_up
    runs = [{"in": np.pad(r.inputs, ((warm_up, 0), (0, 0)), "edge")} for r in test.recordings]
    return [results["out"][warm_up:, 0] for results in evaluate.simulate(graph, runs)]


def _online(runner: Runner, inputs: list[Floats], outputs: list[Floats]) -> tuple[list[Floats], list[int]]:
    """Each run's errors, and how many of its samples were in growth."""
    results = runner.run([{"in": x, "measured": y} for x, y in zip(inputs, outputs, strict=True)])
    growing = [
        np.count_nonzero(result[STATUS][:, 0].astype(int) & runner.interface.mask(GROWING)) for result in results
    ]
    return [(result["out"] - y)[:, 0] for result, y in zip(results, outputs, strict=True)], growing


def under_wear(spec: Path) -> tuple[dict[str, list[Floats]], Dataset]:
    errors = {}
    for name, method in METHODS.items():
        with built(spec, method=method) as (trained, runner):
            runs = trained.test.recordings
            errors[name], _ = _online(runner, [r.inputs for r in runs], [r.outputs for r in runs])
    for name, rival in {"Frozen RBF": frozen_rbf, "Lagged MLP": lagged_mlp, "LSTM": lstm}.items():
        predicted = rival(trained.train, trained.test)
        errors[name] = [part - r.outputs[:, 0] for part, r in zip(predicted, runs, strict=True)]
    return errors, trained.test


def wear(specs: dict[str, Path]) -> str:
    figure, rows = Figure(figsize=(9, 3.4), layout="constrained"), []
    for axes, (title, spec) in zip(figure.subplots(1, len(specs)), specs.items(), strict=True):
        errors, test = under_wear(spec)
        variance = np.var(scored([r.outputs for r in test.recordings]))
        for name, parts in errors.items():
            error = scored(parts)
            adjusted = 1 - rms(error) ** 2 / variance * (len(error) - 1) / (len(error) - len(test.inputs) - 1)
            late = rms(np.concatenate([part[-len(part) // 10 :] for part in parts]))
            rows.append([title, name, float(np.abs(error).mean()), rms(error), f"{adjusted:.4f}", late])
            axes.semilogy(*wear_curve(parts), label=name)
        axes.set(title=title, xlabel="Share of the engine's life (%)", ylabel="RMSE of T50 (degR)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(ROOT / "docs" / "images" / "engine-wear.png", dpi=90)
    return table(["Data", "Model", "MAE", "RMSE", "Adjusted R²", "RMSE, last tenth of life"], rows)


def transfer(spec: Path) -> str:
    engines = {
        "Same envelope": simulate(20, 20_000, wear=60, ceiling=25),
        "Up to 40,000 ft": simulate(21, 20_000, wear=60, ceiling=40),
        "Up to 10,000 ft, drifting colder": simulate(22, 20_000, wear=-60, ceiling=10),
    }
    rows = []
    for name, method in METHODS.items():
        with built(spec, method=method) as (_, runner):
            found = _online(
                runner, [run[:, :-1] for run in engines.values()], [run[:, -1:] for run in engines.values()]
            )
        for title, error, growing in zip(engines, *found, strict=True):
            mature = error[growing:]
            figures = [growing, rms(mature), f"{mature.min():.0f} to {mature.max():+.0f}"] if len(mature) else ["never"]
            rows.append([name, title, *figures])
    return table(["Model", "Engine", "Samples to maturity", "RMSE after it", "Range of the error"], rows)


if __name__ == "__main__":
    (ROOT / "docs" / "images").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        new = [simulate(seed, 4000, wear=5, ceiling=25) for seed in range(4)]
        worn = [simulate(seed, 10_000, wear=60, ceiling=25) for seed in (10, 11)]
        simulated = simulated_spec(Path(folder), new, worn)
        update_section(PAGE, "wear", wear({"C-MAPSS FD002": SPECS / "cmapss_fd002.toml", "Simulated": simulated}))
        update_section(PAGE, "transfer", transfer(simulated))
