"""Builds each trajectory and system-identification spec, and scores its integer code on the test runs.

With the argument ``plants``, it does so for simulated plants instead.
"""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import fixwing
from benchmarks.pages import SPECS, table, update_section
from benchmarks.trajectory_gate import HEADER, gate_row
from benchmarks.trajectory_plants import PLANTS
from fixwing.families import family
from fixwing.families.base import rmse
from fixwing.folder.contents import BuildFolder
from fixwing.logs import load_split
from fixwing.spec.file import read_spec
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer.trajectory.baselines import arx_free_run
from fixwing_trainer.trajectory.details import TrajectoryDetails

PAGE = "results/path.md"
FLIGHTS = ("dji_piloted", "dji_piloted_no_attitude", "f16_simulated", "arducopter_loiter")
# For each plant: its unit and how many make one of the log's, the rows to start from, and its tests.
SYSTEMS = {
    "silverbox": (
        ("mV", 1000, 50),
        [("multisine", 0, None), ("arrow", 1, None), ("arrow, no extrapolation", 1, 32_000)],
    ),
    "cascaded_tanks": (("V", 1, 50), [("test", 0, None)]),
    "emps": (("mm", 1000, 20), [("test", 0, None)]),
}
PLANT_WARM_ROWS = 50


def describe(folder):
    net = TrajectoryDetails.of(BuildFolder(folder).program.interface).net
    return f"{net.kind}, {net.hidden} units, {net.delays} delays"


def free_runs(spec, folder, warm_rows):
    """The test data, and on each of its runs the integer code and a linear ARX model."""
    train, test = load_split(read_spec(spec).data, spec.parent, False)
    program = BuildFolder(folder).program
    with run_on_host(program) as machine:
        ours = family("elman-narx").predict(Runner(program, machine), test.recordings, free_run=warm_rows)
    return test, ours, arx_free_run(train, test, warm_rows)


def flight_rows(name, result):
    scores = {score.subject: score for score in result.assessment.scores}
    for ahead in ("1 s", "3 s"):
        score = scores[f"position, {ahead} ahead"]
        others = (score.baselines[key] for key in ("linear ARX", "ridge", "constant velocity"))
        yield [name, f"{ahead} ahead", "m", float(score.value), *others]


def system_rows(name, folder):
    (unit, factor, warm_rows), tests = SYSTEMS[name]
    test, *sides = free_runs(SPECS / f"{name}.toml", folder, warm_rows)
    for title, run, end in tests:
        rows = slice(warm_rows, end)
        ours, linear = (factor * rmse(side[run][rows], test.recordings[run].outputs[rows]) for side in sides)
        yield [name, f"free run, {title}", unit, ours, linear, None, None]


def measure(name):
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work, name)
        result = fixwing.build(SPECS / f"{name}.toml", folder)
        usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        seconds, megabytes = sum(part.ru_utime + part.ru_stime for part in usage), usage[0].ru_maxrss // 1024
        cost, net = result.cost["cortex-m4"], TrajectoryDetails.of(BuildFolder(folder).program.interface).net
        calls = [cost["functions"][entry]["instructions"] for entry in ("step", "forecast")]
        sizes = [net.weights, round(net.effective_parameters)]
        accuracy = list(flight_rows(name, result) if name in FLIGHTS else system_rows(name, folder))
        gate = gate_row(SPECS / f"{name}.toml", folder) if name in FLIGHTS else None
        return accuracy, [name, describe(folder), *sizes, *calls, cost["flash"], round(seconds), megabytes], gate


def measure_plant(plant):
    with tempfile.TemporaryDirectory() as work:
        spec, folder = Path(work, "plant.toml"), Path(work, "plant")
        for part, seed in (("train", 11), ("test", 12)):
            inputs, measured, true = plant.record(seed)
            us, ys = ([f"{letter}{k}" for k in range(x.shape[1])] for letter, x in (("u", inputs), ("y", measured)))
            np.savetxt(
                Path(work, f"{part}.csv"), np.c_[inputs, measured], "%.9g", ",", header=",".join(us + ys), comments=""
            )
        data = f"train = ['train.csv']\ntest = ['test.csv']\ninputs = {us}\noutputs = {ys}"
        spec.write_text(f"name = 'plant'\nmodel = 'elman-narx'\n[data]\n{data}\n")
        fixwing.build(spec, folder)
        _, *sides = free_runs(spec, folder, PLANT_WARM_ROWS)
        true, spread = true[PLANT_WARM_ROWS:], true.std(axis=0)
        errors = [100 * rmse(side[0][PLANT_WARM_ROWS:] / spread, true / spread) for side in sides]
        return [plant.title, plant.rows, 100 * plant.noise, describe(folder), *errors]


def each_in_a_process(function, cases):
    """So that time and memory are one build's own."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for result in pool.map(function, cases):
            print(result, file=sys.stderr)
            yield result


def main():
    if sys.argv[1:] == ["plants"]:
        header = ["Plant", "Rows", "Noise (%)", "Chosen net", "Error (%)", "Linear ARX (%)"]
        update_section(PAGE, "plants", table(header, map(measure_plant, PLANTS)))
        return
    accuracy, costs, gates = zip(*each_in_a_process(measure, [*FLIGHTS, *SYSTEMS]), strict=True)
    update_section(PAGE, "gate", table(HEADER, filter(None, gates)))
    header = ["Set", "Test", "Unit", "RMSE", "Linear ARX", "Ridge", "Constant velocity"]
    update_section(PAGE, "accuracy", table(header, [row for rows in accuracy for row in rows]))
    header = [
        "Set",
        "Chosen net",
        "Weights",
        "Effective",
        "`step`",
        "`forecast`",
        "Flash (B)",
        "Build (s)",
        "Memory (MB)",
    ]
    update_section(PAGE, "cost", table(header, costs))


if __name__ == "__main__":
    main()
