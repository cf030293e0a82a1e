"""``predict``: runs a build's integer code over a log."""

import logging
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from fixwing.families import family
from fixwing.families.imported import selection_for
from fixwing.folder.contents import BuildFolder
from fixwing.folder.files import FileKind, replacing
from fixwing.logs import load_log, write_predictions
from fixwing.logs.selection import Selection
from fixwing.logs.table import Text
from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.interface import Argument, Signal
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer.data import Progress, no_progress


@dataclass
class Predicted:
    """For each row of a log."""

    values: Floats  # [rows, outputs], NaN where there is no prediction
    status: Ints  # the flags of the calls behind the row
    flags: dict[str, int]  # each one's bit, by name
    half_widths: Floats | None = None  # like ``values``, of a 95% interval, from a model that gives one

    @property
    def flag_counts(self) -> dict[str, int]:
        """How many rows raised each flag."""
        return {flag: int(np.count_nonzero(self.status & mask)) for flag, mask in self.flags.items()}

    @property
    def status_names(self) -> Text:
        distinct, places = np.unique(self.status, return_inverse=True)
        names = ["|".join(flag.upper() for flag, mask in self.flags.items() if bits & mask) for bits in distinct]
        return Text(places.astype(np.int32), names)


def predict(
    folder: str | PathLike[str],
    log: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    horizon: int | None = None,
    free_run: int | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> Floats:
    """The values of ``predict_with_status``."""
    return predict_with_status(
        folder, log, output, horizon=horizon, free_run=free_run, force=force, progress=progress
    ).values


def predict_with_status(
    folder: str | PathLike[str],
    log: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    horizon: int | None = None,
    free_run: int | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> Predicted:
    """The predictions and their flags, also written as CSV if ``output`` is given.

    What was found in the log, such as gaps, goes to the logger ``fixwing`` as warnings.
    """
    if horizon is not None and free_run is not None:
        raise FixwingError("Give --horizon or --free-run, not both.")
    if (horizon is not None and horizon < 1) or (free_run is not None and free_run < 0):
        raise FixwingError("--horizon must be at least 1, and --free-run at least 0.")
    built = BuildFolder(Path(folder))
    program = built.program
    interface = program.interface
    trained = interface.family is not None
    selection = Selection(**interface.details["data"]) if trained else selection_for(interface, Path(log))
    progress("Reading the log", 0.0)
    table = load_log(Path(log), selection, interface)
    progress("Reading the log", 1.0)
    recordings = table.data.recordings
    progress("Predicting", 0.0)
    with run_on_host(program) as machine:
        parts = family(interface.family).replay(Runner(program, machine), recordings, horizon, free_run)
    rows = np.concatenate([recording.rows for recording in recordings])
    values, status = np.concatenate([part.values for part in parts]), np.concatenate([part.status for part in parts])
    # A row that was held for several steps keeps the first prediction, made before the model had seen it.
    first = np.append(True, rows[1:] != rows[:-1])
    flags = {flag: interface.mask(flag) for flag in interface.flags}
    no_values = np.full((table.row_count, values.shape[1]), np.nan)
    predicted = Predicted(no_values, np.zeros(table.row_count, np.int64), flags)
    predicted.values[rows[first]], predicted.status[rows[first]] = values[first], status[first]
    if half_widths := [part.half_widths for part in parts if part.half_widths is not None]:
        predicted.half_widths = np.full_like(no_values, np.nan)
        predicted.half_widths[rows[first]] = np.concatenate(half_widths)[first]
    progress("Predicting", 1.0)
    for note in table.data.notes:
        logging.getLogger("fixwing").warning("Note: %s", note)
    if np.isnan(predicted.values).all():
        raise FixwingError(
            f"{log} is too short for any prediction: its longest unbroken stretch has "
            f"{max(map(len, recordings)):,} rows, and the model's window does not fill."
        )
    if output is not None:
        progress("Writing", 0.0)
        kind = FileKind("prediction", b"_predicted")
        with replacing(Path(output), Path(log), *built.sources, kind=kind, force=force) as staged:
            outputs = () if trained else _elements(interface.arguments["out"])
            write_predictions(staged, table, predicted.values, predicted.status_names, outputs, predicted.half_widths)
        progress("Writing", 1.0)
    return predicted


def _elements(argument: Argument) -> list[Signal]:
    labels = [signal.labels for signal in argument.signals for _ in range(signal.size)]
    return [Signal(name, labels=own) for name, own in zip(argument.element_names(), labels, strict=True)]
