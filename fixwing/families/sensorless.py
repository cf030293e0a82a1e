"""The plant model and the engine model as virtual sensors: ``free-run-narx`` and ``fixed-rbf``."""

from typing import Literal

import numpy as np

from fixwing.families.prediction import PredictionFamily
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.evaluate import simulate
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.sensorless import without_sensors
from fixwing_trainer import circle, engine, trajectory
from fixwing_trainer.data import Dataset, Progress
from fixwing_trainer.prediction.details import PredictorDetails
from fixwing_trainer.prediction.lags import most_context
from fixwing_trainer.prediction.task import Task

_DOC = "Take one sample, and estimate the outputs at that moment."
_STARTS = 8
_SETTLED = 0.01  # of an output's range
_LONGEST_WARM_UP = 2048


class NarxOptions(trajectory.Options):
    horizon: Literal[0] = 0


class RbfOptions(engine.Options):
    horizon: Literal[0] = 0


def train_narx(data: Dataset, options: NarxOptions, progress: Progress) -> Graph:
    task = Task.of(data, 0, 1)
    plant = options.model_dump() | {"horizon": 1, "integrating": (), "forecast_hidden": 0}
    return _as_virtual_sensor(trajectory.train(data, trajectory.Options(**plant), progress), task)


def train_rbf(data: Dataset, options: RbfOptions, progress: Progress) -> Graph:
    task = Task.of(data, 0, 1)
    return _as_virtual_sensor(engine.train(data, options, progress), task)


def _as_virtual_sensor(measured: Graph, task: Task) -> Graph:
    graph = without_sensors(measured, _DOC, _settling(without_sensors(measured, _DOC), task))
    uses_net = [True] * len(task.logged.outputs)
    PredictorDetails(horizon=0, lags=1, uses_cell=uses_net, angles=task.angles).store(graph.interface)
    return graph


def _settling(graph: Graph, task: Task) -> int:
    """The steps after which an estimate no longer shows when the model was started."""
    data, most = task.logged, min(most_context(task.whole), _LONGEST_WARM_UP)
    longest = max(data.recordings, key=len).inputs
    lead = min(most, len(longest) // 3)
    starts = np.linspace(lead, max(len(longest) - most - 1, lead), _STARTS, dtype=int)
    early = simulate(graph, [{"in": longest[start - lead : start + most + 1]} for start in starts])
    late = simulate(graph, [{"in": longest[start : start + most + 1]} for start in starts])
    apart = [circle.differences(a["out"][lead:], b["out"], data.outputs) for a, b in zip(early, late, strict=True)]
    ranges = np.nanmax(data.output_rows(), axis=0) - np.nanmin(data.output_rows(), axis=0)
    unsettled = np.flatnonzero((np.abs(apart) > _SETTLED * ranges).any(axis=(0, 2)))
    if (steps := int(unsettled.max(initial=-1)) + 1) > most:
        raise FixwingError(
            f"With no sensor, this model's estimate still depends on its start after {most:,} rows, which is the"
            ' longest warm-up that runs of this length allow. Train on longer runs, or try model = "auto".'
        )
    return steps


FAMILIES = {
    "free-run-narx": PredictionFamily(NarxOptions, train_narx),
    "fixed-rbf": PredictionFamily(RbfOptions, train_rbf),
}
