"""Seeded logs, specs and models to time the commands on: ``python -m benchmarks.commands.inputs DIR``."""

import json
import runpy
import sys
from pathlib import Path

import duckdb
import numpy as np
import onnx

from benchmarks import trajectory_plants
from benchmarks.pages import ROOT
from benchmarks.speed.convolutions import Network

ENGINE, WIND = (runpy.run_path(str(ROOT / "examples" / name)) for name in ("simulate_engine.py", "make_wind_log.py"))
SORTIE_INPUTS, SORTIE_OUTPUTS = ["stick_lon", "stick_lat", "throttle", "pedal"], ["east_m", "north_m", "up_m"]
_SAMPLES = 512


def plant(rng, rows, _number):
    inputs, outputs = trajectory_plants.coupled(rng, rows)
    outputs += 0.02 * outputs.std(axis=0) * rng.normal(size=outputs.shape)
    return dict(zip("uwab", np.c_[inputs, outputs].T, strict=True))


def engine(rng, rows, _number):
    return dict(zip(ENGINE["COLUMNS"], ENGINE["simulate"](rng.integers(1 << 30), rows).T, strict=True))


def hover(rng, rows, number):
    label = list(WIND["WINDS"])[number % len(WIND["WINDS"])]
    readings = WIND["fly"](WIND["WINDS"][label], rows, rng)
    return dict(zip(WIND["INPUTS"], readings.T, strict=True)) | {"wind": np.full(rows, label)}


def write_log(path, simulate, rows, runs):
    rng, each = np.random.default_rng([rows, runs]), rows // runs
    parts = [{"run": np.full(each, k), "time_s": np.arange(each) / 50, **simulate(rng, each, k)} for k in range(runs)]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    duckdb.register(
        "log", {name: x.round(6) if x.dtype == float else x.astype(object) for name, x in columns.items()}
    ).table("log").write_csv(str(path))


def write_laps(path, source, laps):
    """A log again and again, each time as new runs."""
    named = f"SELECT lap || '_' || run AS run, * EXCLUDE (run, lap) FROM '{source}', range({laps}) laps(lap)"
    duckdb.sql(f"{named} ORDER BY 1, time_s").write_csv(str(path))


def write_spec(path, model, inputs, outputs, train, test, options=""):
    data = {"train": [str(train)], "test": [test], "inputs": inputs, "outputs": outputs, "run": "run", "time": "time_s"}
    lines = [f"{key} = {json.dumps(value)}" for key, value in data.items()]
    path.write_text("\n".join(['name = "model"', f'model = "{model}"', "[data]", *lines, "[options]", options]))


def write_specs(folder):
    families = {
        "lstm": (plant, 5, ["u", "w", "a", "b"], ["a", "b"], "horizon = 3"),
        "elman-narx": (plant, 5, ["u", "w"], ["a", "b"], ""),
        "online-rbf": (engine, 5, list(ENGINE["COLUMNS"][:-1]), [ENGINE["COLUMNS"][-1]], ""),
        "rs-ga-bp": (hover, 20, list(WIND["INPUTS"]), ["wind"], ""),
    }
    for model, (simulate, runs, inputs, outputs, options) in families.items():
        logs = {rows: f"{simulate.__name__}_{rows}.csv" for rows in (5000, 10_000, 100_000, 1_000_000)}
        for rows in (5000, 10_000, 100_000):
            write_log(folder / logs[rows], simulate, rows, runs)
        write_laps(folder / logs[1_000_000], folder / logs[100_000], 10)
        for size, rows in {"usual": (10_000, 5000), "large": (100_000, 5000), "million": (10_000, 1_000_000)}.items():
            write_spec(folder / f"{model}_{size}.toml", model, inputs, outputs, *map(logs.get, rows), options)
    sorties = ROOT / "examples" / "f16_sorties.csv.gz"
    duckdb.sql(f"FROM '{sorties}' WHERE run < 'sortie14'").write_csv(str(folder / "sorties.csv"))
    duckdb.sql(f"FROM '{sorties}' WHERE run >= 'sortie14'").write_csv(str(folder / "sorties_5000.csv"))
    write_laps(folder / "sorties_1000000.csv", folder / "sorties_5000.csv", 223)
    for size, rows in {"usual": 5000, "million": 1_000_000}.items():
        logs = "sorties.csv", f"sorties_{rows}.csv"
        write_spec(folder / f"path_{size}.toml", "elman-narx", SORTIE_INPUTS, SORTIE_OUTPUTS, *logs)
    write_laps(folder / "plant_10000000.csv", folder / "plant_100000.csv", 100)


def dense(width):
    network = Network((width,))
    for _ in range(2):
        network.classes(width).op("Tanh")
    return network.classes(10)


def recurrent(width):
    """On a window of 12 steps."""
    network = Network((12, 6)).op("Transpose", perm=[1, 0, 2])
    weights = (network.rng.normal(0, columns**-0.5, (1, 4 * width, columns)) for columns in (6, width))
    return network.op("LSTM", *weights, hidden_size=width).op("Transpose", perm=[1, 0, 2, 3]).classes(3)


def convolutional(width):
    network = Network((3, 200)).conv(width, [5], strides=[2])
    return network.conv(width, [5], strides=[2]).conv(width, [3]).op("GlobalAveragePool").classes(5)


def write_models(folder):
    for layers, widths in {dense: (100, 320), recurrent: (30, 110), convolutional: (32, 110)}.items():
        for size, width in zip(("usual", "large"), widths, strict=True):
            network, stem = layers(width), folder / f"{layers.__name__}_{size}"
            onnx.save(onnx.shape_inference.infer_shapes(network.model()), stem.with_suffix(".onnx"))
            np.savez(stem.with_suffix(".npz"), x=np.float32(network.rng.normal(size=(_SAMPLES, *network.shape))))


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
    write_specs(Path(sys.argv[1]))
