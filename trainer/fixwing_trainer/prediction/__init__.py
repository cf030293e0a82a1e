"""Predicts signals some samples ahead, or estimates those that have no sensor: a line, which a net may correct."""

from fixwing_codegen.graph.graph import Graph
from fixwing_trainer.data import Dataset, Progress
from fixwing_trainer.prediction.cell_training import train_cells
from fixwing_trainer.prediction.mlp_training import train_mlp
from fixwing_trainer.prediction.options import LineOptions
from fixwing_trainer.prediction.task import Task

__all__ = ["train_cells", "train_line", "train_mlp"]

_ANGLE_WINDOW = 5


def train_line(logged: Dataset, options: LineOptions, progress: Progress) -> Graph:
    progress("Training", 0.0)
    task = Task.of(logged, options.horizon, _ANGLE_WINDOW)
    ridge = task.ridge(options)
    graph = task.graph(task.line(ridge), options.model_dump(mode="json") | ridge._asdict())
    progress("Training", 1.0)
    return graph
