"""Trajectory prediction and system identification: ``elman-narx``."""

from itertools import chain, islice

import numpy as np

from fixwing.families.base import Assessment, Family, Prediction
from fixwing.families.trajectory import assessment
from fixwing.families.trajectory.places import LocalData, legs, local_options, prepared
from fixwing.families.trajectory.replay import Replay, samples
from fixwing_codegen.arrays import Floats
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.evaluate import Run
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Interface
from fixwing_codegen.graph.model import FloatModel
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer import trajectory
from fixwing_trainer.data import Dataset, Progress, Recording
from fixwing_trainer.trajectory.details import TrajectoryDetails
from fixwing_trainer.trajectory.retrofit import with_gate


class TrajectoryFamily(Family):
    Options = trajectory.Options
    measures = ("rmse", "worst_error", "outage_error")

    def prepared(self, train: Dataset, test: Dataset, options: trajectory.Options) -> tuple[Dataset, Dataset]:
        return prepared(train, test, options)

    def train(self, data: Dataset, options: trajectory.Options, progress: Progress) -> Graph:
        geodetic = data.geodetic if isinstance(data, LocalData) else None
        return trajectory.train(data, local_options(options, data), progress, geodetic)

    def renewed(self, model: FloatModel) -> FloatModel:
        details = TrajectoryDetails.of(model.interface)
        if details.gate or not details.layout.is_path:
            return model
        return FloatModel.from_graph(with_gate(import_graph(model), model.calibration), model.calibration, model.test)

    def samples(self, interface: Interface, recording: Recording) -> Run:
        return samples(interface, recording)

    def align(self, interface: Interface, results: dict[str, Floats]) -> Floats:
        return np.where(np.arange(len(results["out"]))[:, None] < interface.warm_up, np.nan, results["out"])

    def replay(
        self, runner: Runner, recordings: list[Recording], horizon: int | None = None, free_run: int | None = None
    ) -> list[Prediction]:
        if free_run is not None and free_run < 2 and any(TrajectoryDetails.of(runner.interface).layout.integrating):
            raise FixwingError(
                "A free run of a position needs two measured ones to start from: give --free-run 2 or more."
            )
        if horizon is None and free_run is None:
            horizon = TrajectoryDetails.of(runner.interface).horizon
        if not (geodetic := TrajectoryDetails.of(runner.interface).geodetic):
            return self._replay(runner, recordings, horizon, free_run)
        flown = [list(legs(recording, geodetic)) for recording in recordings]
        local = [leg.recording for leg in chain(*flown)]
        predicted = iter(self._replay(runner, local, horizon, free_run))
        joined = []
        for own_legs in flown:
            parts = list(islice(predicted, len(own_legs)))
            values = [leg.as_logged(part.values) for leg, part in zip(own_legs, parts, strict=True)]
            joined.append(Prediction(np.concatenate(values), np.concatenate([part.status for part in parts])))
        return joined

    def _replay(
        self, runner: Runner, recordings: list[Recording], horizon: int | None, free_run: int | None
    ) -> list[Prediction]:
        if horizon is not None:
            return [Replay(runner, recording).ahead(horizon) for recording in recordings]
        if free_run is None:
            return [Prediction(*Replay(runner, recording).steps()) for recording in recordings]
        # A gap in the log does not start a new run, so it brings no new measurements.
        predicted = []
        seen = dict[str, int]()
        for recording in recordings:
            before = seen.get(recording.name, 0)
            predicted.append(Prediction(*Replay(runner, recording, max(free_run - before, 0)).steps()))
            seen[recording.name] = before + len(recording)
        return predicted

    def assess(self, runner: Runner, train: Dataset, test: Dataset) -> Assessment:
        return assessment.assess(runner, train, test)


FAMILIES = {"elman-narx": TrajectoryFamily()}
