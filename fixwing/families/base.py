"""What a family of models must provide, and the plain data in which it reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fixwing.families.scores import Measure, Score
from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.evaluate import Run
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import WARMING_UP, Interface
from fixwing_codegen.graph.model import FloatModel
from fixwing_codegen.verify.runner import STATUS, Runner
from fixwing_trainer.data import Dataset, Progress, Recording, TrainerOptions


@dataclass
class ReportTable:
    title: str
    header: list[str]
    rows: list[list[str | float | int]]
    note: str = ""


@dataclass
class Plot:
    """Each series is one array for each axis. A ``path`` has two or three axes, drawn to one scale.

    Of ``points``, the last series is ringed.
    """

    title: str
    axes: list[str]
    series: dict[str, list[Floats]]
    kind: Literal["line", "log-y", "path", "points"] = "line"
    has_log_x: bool = False


@dataclass
class Assessment:
    scores: list[Score]
    tables: list[ReportTable] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)  # beside those of the scores


@dataclass
class Prediction:
    """For one recording."""

    values: Floats  # [rows, outputs], with NaN where there is none
    status: Ints  # [rows]: the flags of the calls behind each row
    half_widths: Floats | None = None  # [rows, outputs], of a 95% interval, from a model that gives one

    def __getitem__(self, rows: slice) -> "Prediction":
        half_widths = None if self.half_widths is None else self.half_widths[rows]
        return Prediction(self.values[rows], self.status[rows], half_widths)


def as_passed(interface: Interface, recording: Recording) -> Floats:
    """The inputs as firmware would pass them: a lost sample as missing, to code that takes that."""
    if recording.lost is None or not interface.stands_in:
        return recording.inputs
    return np.where(recording.lost, np.nan, recording.inputs)


def status_of(results: dict[str, Floats]) -> Ints:
    """Of all calls in each tick."""
    return np.bitwise_or.reduce(results[STATUS].astype(np.int64), axis=1)


def delayed(status: Ints, rows: int, interface: Interface) -> Ints:
    """A row that no call has reached yet counts as warming up."""
    return np.concatenate([np.full(min(rows, len(status)), interface.mask(WARMING_UP)), status])[: len(status)]


class Family:
    Options: type[TrainerOptions] = TrainerOptions
    measures: tuple[str, ...] = ("rmse", "worst_error")  # the names of those that ``assess`` gives
    classifies = False  # its one output column holds labels

    def prepared(self, train: Dataset, test: Dataset, options: Any) -> tuple[Dataset, Dataset]:
        """The data as the model takes it, if that is not as the logs have it."""
        return train, test

    def train(self, data: Dataset, options: Any, progress: Progress) -> Graph:
        raise NotImplementedError

    def renewed(self, model: FloatModel) -> FloatModel:
        """A stored model that still carries logged rows, with what training has since learned to add."""
        return model

    def samples(self, interface: Interface, recording: Recording) -> Run:
        """What firmware would pass to the entry points for each row."""
        return {"in": as_passed(interface, recording)}

    def align(self, interface: Interface, results: dict[str, Floats]) -> Floats:
        """From the output arguments of a pass over ``samples``: [rows, outputs], each in the row that it is for."""
        return results["out"]

    def delay(self, interface: Interface) -> int:
        """How many rows after its call a prediction stands."""
        return 0

    def replay(
        self, runner: Runner, recordings: list[Recording], horizon: int | None = None, free_run: int | None = None
    ) -> list[Prediction]:
        if horizon is not None or free_run is not None:
            raise FixwingError("This model reads no measured outputs, so --horizon and --free-run do not apply.")
        interface = runner.interface
        delay = self.delay(runner.interface)
        every = runner.run([self.samples(interface, recording) for recording in recordings])
        return [
            Prediction(self.align(interface, results), delayed(status_of(results), delay, interface))
            for results in every
        ]

    def predict(
        self, runner: Runner, recordings: list[Recording], horizon: int | None = None, free_run: int | None = None
    ) -> list[Floats]:
        return [prediction.values for prediction in self.replay(runner, recordings, horizon, free_run)]

    def assess(self, runner: Runner, train: Dataset, test: Dataset) -> Assessment:
        """Score the integer code on ``test``. ``train`` is there to fit the baselines."""
        raise NotImplementedError


def rmse(predicted: Floats, measured: Floats) -> float:
    """Over the rows in which both are known."""
    return float(np.sqrt(np.nanmean((predicted - measured) ** 2)))
