"""The classifier on the Crazyflie flights: accuracy, delay, another airframe, and what it costs."""

import tempfile
import time
from pathlib import Path

import numpy as np

import fixwing
from benchmarks.pages import SPECS, table, update_section
from benchmarks.timing import FIXWING, timed
from fixwing.families.wind import WindFamily
from fixwing.folder.contents import BuildFolder
from fixwing.logs import load_split
from fixwing.spec.file import read_spec
from fixwing_codegen.graph.runtime import run_float
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import STATUS, Runner
from fixwing_trainer.data import Dataset
from fixwing_trainer.wind.classifier import Rows
from fixwing_trainer.wind.clusters import discretise, fuzzy_thresholds
from fixwing_trainer.wind.features import Features
from fixwing_trainer.wind.model import UNFAMILIAR
from fixwing_trainer.wind.options import Options
from fixwing_trainer.wind.rough import DecisionTable

PAGE = "results/class.md"
SETS = ("direction", "level")
SETTLING_ROWS = 100  # 2 s


def spec_of(name: str) -> Path:
    return SPECS / f"crazyflie_hover_{name}.toml"


def data_of(spec: Path) -> tuple[Dataset, Dataset]:
    return load_split(read_spec(spec).data, spec.parent, classifies=True)


def measure(spec: Path, folder: Path) -> dict[str, object]:
    result = fixwing.build(spec, folder / "build", force=True)
    built, test = BuildFolder(folder / "build"), data_of(spec)[1]
    runs, interface = [{"in": recording.inputs} for recording in test.recordings], built.program.interface

    def settled(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([part[SETTLING_ROWS:, 0] for part in parts])

    with run_on_host(built.program) as machine:
        runner = Runner(built.program, machine)
        results, delay = runner.run(runs), np.median(WindFamily().delays(runner, test))
    decided, status = (settled([result[name] for result in results]) for name in ("out", STATUS))
    in_float = settled([result["out"] for result in run_float(built.model, runs)])
    cost, details = result.cost["cortex-m4"], interface.details
    return {
        "Accuracy, %": f"{100 * (decided == settled([r.outputs for r in test.recordings])).mean():.2f}",
        "Median time to follow a change, s": delay * test.sample_period,
        "Same class as the float model, %": f"{100 * (decided == in_float).mean():.3f}",
        "Flagged unfamiliar, %": f"{100 * (status.astype(int) & interface.mask(UNFAMILIAR) > 0).mean():.2f}",
        "Features, hidden units": f"{details['features']}, {details['hidden']}",
        "Cortex-M4 instructions a step": cost["instructions"],
        "Flash, state in bytes": f"{cost['flash']:,}, {cost['state']}",
    }


def training_cost(spec: Path, folder: Path) -> dict[str, object]:
    usage = timed(*FIXWING, "train", spec, "-o", folder / "model.onnx")
    return {"`fixwing train`, CPU s": usage.cpu, "Its peak memory, MB": usage.megabytes}


def on_other_airframe(name: str, trained: str, tested: str, folder: Path) -> list[object]:
    text = spec_of(name).read_text().replace('"../', f'"{SPECS.as_posix()}/../')
    spec = folder / "other.toml"
    spec.write_text(text.replace('test_runs = ["*_[45]"]', f'train_runs = ["{trained}_*"]\ntest_runs = ["{tested}_*"]'))
    figures = measure(spec, folder)
    return [name, trained, tested, figures["Accuracy, %"], figures["Flagged unfamiliar, %"]]


def reduction_times() -> list[list[object]]:
    """The longer table repeats the flights with fresh noise, so that its new rows are not mere duplicates."""
    data, rng, found = data_of(spec_of("direction"))[0], np.random.default_rng(0), []
    rows = Rows.of(data, Features.of(data, ("mean", "spread")).smoothed(data, 8), Options())
    for copies in (1, 10):
        values = np.tile(rows.values, (copies, 1))
        values += 0.1 * rows.values.std(axis=0) * rng.standard_normal(values.shape, np.float32)
        start = time.process_time()
        whole = DecisionTable(discretise(values, fuzzy_thresholds(values, 4)), np.tile(rows.classes, copies))
        clean = whole[whole.clean_rows()[0]]
        clean.significances(reduct := clean.reduct())
        clean.project(reduct).rules(2000)
        found.append([len(whole), len(clean), time.process_time() - start])
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory counts its parent's at the fork, so these go first.
        costs = [training_cost(spec_of(name), folder) for name in SETS]
        columns = [measure(spec_of(name), folder) | cost for name, cost in zip(SETS, costs, strict=True)]
        update_section(PAGE, "flights", table(["", *SETS], ([k, *(c[k] for c in columns)] for k in columns[0])))
        pairs = (("drone1", "drone2"), ("drone2", "drone1"))
        crossed = [on_other_airframe(name, *pair, folder) for name in SETS for pair in pairs]
    header = ["Set", "Trained on", "Tested on", "Accuracy, %", "Flagged unfamiliar, %"]
    update_section(PAGE, "airframes", table(header, crossed))
    update_section(PAGE, "reduction", table(["Rows", "Clean rows", "CPU s"], reduction_times()))


if __name__ == "__main__":
    main()
