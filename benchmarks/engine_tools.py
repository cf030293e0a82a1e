"""What the two engine benchmarks share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from examples.simulate_engine import COLUMNS, write
from fixwing.commands.train import Trained, fit
from fixwing.compiler import compile_model
from fixwing.spec.file import read_spec
from fixwing_codegen.arrays import Floats
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer.data import no_progress

PAGE = "results/engine.md"


@contextmanager
def built(path: Path, test_runs: list[str] | None = None, **options: Any) -> Iterator[tuple[Trained, Runner]]:
    """A spec trained with these options, and its C code ready to run."""
    spec = read_spec(path).model_copy(update={"options": options})
    if test_runs:
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"test_runs": tuple(test_runs)})})
    trained = fit(spec, path, None, no_progress)
    program, _, _ = compile_model(trained.model, spec)
    with run_on_host(program) as machine:
        yield trained, Runner(program, machine)


def simulated_spec(folder: Path, train: list[Floats], test: list[Floats]) -> Path:
    write(folder / "train.csv", train)
    write(folder / "test.csv", test)
    path = folder / "simulated.toml"
    path.write_text(
        'name = "t50"\nmodel = "online-rbf"\n[data]\ntrain = ["train.csv"]\ntest = ["test.csv"]\nrun = "run"\n'
        f"inputs = {list(COLUMNS[:-1])}\noutputs = {list(COLUMNS[-1:])}\n"
    )
    return path


def scored(errors: list[Floats]) -> Floats:
    """All runs' errors, but for each run's first row."""
    return np.concatenate([error[1:] for error in errors])


def rms(values: Floats) -> float:
    return float(np.sqrt(np.nanmean(values**2)))
