"""Accuracy, faults, cost, endurance and training time of online-rbf.

python -m benchmarks.engine [accuracy] [faults] [cost] [endurance] [training]
"""

import gzip
import os
import subprocess
import sys
import tempfile
import tomllib
from itertools import groupby
from pathlib import Path

import numpy as np

import fixwing
from benchmarks.engine_tools import PAGE, built, rms, scored, simulated_spec
from benchmarks.pages import ROOT, SPECS, table, update_section
from examples.simulate_engine import simulate
from fixwing.families.engine import EngineFamily
from fixwing.output.wording import number
from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph.runtime import run_float
from fixwing_codegen.ir.reference import Episode
from fixwing_trainer.data import Recording

SETS = {"citation_turbofan": "degC", "cmapss_fd002": "degR", "gas_turbine": "degC"}
_INTERVAL = ("interval_half_width", "interval_coverage")


def _rmse(predicted: list[Floats], recordings: list[Recording]) -> float:
    return rms(scored([part - r.outputs for part, r in zip(predicted, recordings, strict=True)]))


def accuracy(work: Path) -> str:
    rows, family = [], EngineFamily()
    for name, unit in SETS.items():
        spec = SPECS / f"{name}.toml"
        with built(spec) as (trained, runner):
            test = trained.test.recordings
            floats = run_float(trained.model, [family.samples(runner.interface, r) for r in test])
            integer, in_float = _rmse(family.predict(runner, test), test), _rmse([f["out"] for f in floats], test)
            ahead = _rmse(family.predict(runner, test, horizon=60), test)
            simple = family.assess(runner, trained.train, trained.test).scores[0].baselines
        variants = []
        for options in ({"centre_rate": 0.002}, {"method": "paper"}):
            with built(spec, **options) as (_, runner):
                variants.append(_rmse(family.predict(runner, test), test))
        best = min(simple, key=lambda baseline: simple[baseline])
        gap = f"{integer / in_float - 1:+.1%}"
        rows.append([f"{name} ({unit})", integer, gap, ahead, *variants, f"{simple[best]:.3g}, {best}"])
    header = ["Set", "Default", "Against float", "`--horizon 60`", "`centre_rate = 0.002`", '`method = "paper"`']
    return table([*header, "Best simple baseline"], rows)


def _halved_flight(work: Path) -> Path:
    """The Citation's spec, on a log in which each run of flight 2 is two: ``..._early`` and ``..._late``."""
    spec = SPECS / "citation_turbofan.toml"
    (log,) = tomllib.loads(spec.read_text())["data"]["train"]
    header, *lines = gzip.decompress((SPECS / log).read_bytes()).decode().splitlines()
    renamed = [header]
    for run, own in groupby(lines, lambda line: line.partition(",")[0]):
        rows = list(own)
        for place, row in enumerate(rows):
            half = "_early" if place < len(rows) // 2 else "_late"
            renamed.append(row.replace(run, run + half) if run.startswith("flight2") else row)
    (work / "halved.csv").write_text("\n".join(renamed) + "\n")
    (work / "halved.toml").write_text(spec.read_text().replace(log, "halved.csv"))
    return work / "halved.toml"


def faults(work: Path) -> str:
    """The figures of each build's own report."""
    citation, halved = SPECS / "citation_turbofan.toml", _halved_flight(work)
    columns = {
        "Flight 2": (citation, None),
        "Flight 1": (citation, ["flight1_*"]),
        "Flight 2, first half": (halved, ["*_early"]),
        "Flight 2, second half": (halved, ["*_late"]),
        "C-MAPSS": (SPECS / "cmapss_fd002.toml", None),
        "Gas turbine": (SPECS / "gas_turbine.toml", None),
    }
    found = []
    for spec, test_runs in columns.values():
        with built(spec, test_runs) as (trained, runner):
            measures = EngineFamily().assess(runner, trained.train, trained.test).measures
        found.append({(m.name, m.subject.partition(", ")[2].replace(" samples", " s")): m.value for m in measures})
    rows = {
        "RMSE with the sensor": [("tracking_error", "with the sensor")],
        "In outages of 60; factory model": [(name, "60 s outage") for name in ("outage_error", "factory_error")],
        "In outages of 600; factory model": [(name, "600 s outage") for name in ("outage_error", "factory_error")],
        "With no sensor": [("outage_error", "no sensor")],
        "Half-width with the sensor; coverage": [(name, "with the sensor") for name in _INTERVAL],
        "The same after 60 without it": [(name, "after 60 s without it") for name in _INTERVAL],
        "The same with no sensor": [(name, "no sensor") for name in _INTERVAL],
        "Healthy rows with a fault flag": [("false_alarms", "")],
        "Smallest bias that is always flagged": [("smallest_bias", "")],
        "Drift when flagged, at worst": [("detection_size", "drift")],
        "Delay at worst: stuck; bad input": [("detection_delay", fault) for fault in ("stuck", "bad input")],
    }
    cells = [
        [title, *("; ".join(_figure(key[0], own[key]) for key in keys) for own in found)]
        for title, keys in rows.items()
    ]
    return table(["Tested on", *columns], cells)


def _figure(name: str, value: float) -> str:
    if np.isinf(value):
        return "missed"
    return f"{value:.1%}" if name in ("interval_coverage", "false_alarms") else number(value)


def cost(work: Path) -> str:
    rows, text = [], (ROOT / "examples" / "engine.toml").read_text()
    text = text.replace('"engine.csv"', repr(str(ROOT / "examples" / "engine.csv")))
    for method in ("fitted", "paper"):
        (work / "cost.toml").write_text(f'{text}\n[options]\nmethod = "{method}"\n')
        model = fixwing.train(work / "cost.toml", work / f"{method}.onnx")
        fixwing.generate(model, work / method, targets=["cortex-m4", "cortex-m0"])
        for target, found in fixwing.profile(work / method).items():
            calls = (found["functions"][name]["instructions"] for name in ("step", "learn"))
            sizes = (found[key] for key in ("state", "stack", "flash"))
            rows.append([method, target, *calls, found["instructions"], found["cycles"] / 48, *sizes])
    return table(["Method", "Target", "Step", "Learn", "Both", "µs at 48 MHz", "State (B)", "Stack", "Flash"], rows)


def endurance(work: Path) -> str:
    """Each stretch is another simulated engine, 100,000 samples long, and the state is never reset."""
    with built(ROOT / "examples" / "engine.toml") as (_, runner):
        ports, state, rows = runner.program.arguments, runner.program.initial_state[None], []
        probes = [simulate(seed, 4000, wear=60) for seed in range(1000, 1016)]

        def play(samples: Floats, calls: tuple[str, ...], start: np.ndarray) -> tuple[Floats, np.ndarray]:
            codes = {"in": ports["in"].encode(samples[:, :-1]), "measured": ports["measured"].encode(samples[:, -1:])}
            trace = runner.machine.run(Episode(calls, {k: v[None] for k, v in codes.items()}, start), states=True)
            assert trace.states is not None
            return ports["out"].decode(trace.outputs["out"][0])[:, 0] - samples[:, -1], trace.states[:, -1].copy()

        for stretch in range(101):
            if stretch in (0, 10, 100):
                found = []
                for probe in probes:
                    errors, worn = play(probe[:3500], ("step", "learn"), state)
                    coasting = (rms(play(probe[3500:], ("step",), start)[0]) for start in (worn, state))
                    found.append([rms(errors[500:]), *coasting])
                rows.append([stretch * 100_000, *map(rms, np.transpose(found))])
            for part in np.split(simulate(stretch, 100_000), 20):
                _, state = play(part, ("step", "learn"), state)
    return table(["Samples learned before", "RMSE (degR)", "Then without the sensor", "Had it not adapted"], rows)


def training(work: Path) -> str:
    rows = []
    for count in (45_000, 450_000):
        spec = simulated_spec(work, [simulate(seed, count // 6) for seed in range(6)], [simulate(6, 2000)])
        process = subprocess.Popen([sys.executable, "-m", "fixwing", "train", spec, "-o", work / "trained.onnx"])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("Training failed.")
        rows.append([count, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024])
    return table(["Rows", "CPU time (s)", "Peak memory (MB)"], rows)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (training, accuracy, faults, cost, endurance)}
    for section in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as folder:
            update_section(PAGE, section, sections[section](Path(folder)))
