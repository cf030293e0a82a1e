"""``lstm``, ``gru`` and ``twin-lstm``: a small recurrent net corrects the line."""

import math

import numpy as np

from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.graph import Graph
from fixwing_trainer.data import Dataset, Progress
from fixwing_trainer.prediction.cell_fitting import ALONE, ALONE_ON_CLEAN, BATCH, BESIDE_LINE, Problem
from fixwing_trainer.prediction.cells import CellLayout, Cells
from fixwing_trainer.prediction.lags import Ridge
from fixwing_trainer.prediction.linear import Line
from fixwing_trainer.prediction.options import CellKind, CellOptions
from fixwing_trainer.prediction.recurrent import Gru, Lstm
from fixwing_trainer.prediction.task import Task

_CLEAN = 1e-3  # of an output's deviation
# A streaming cell state is clipped, in training too, so that no length of run can take it out of its number format.
_CELL_LIMIT = 8.0
_MOST_WEIGHTS = 6000  # the normal equations grow with its square
_MOST_TWIN_HORIZON = 127


def train_cells(kind: CellKind, logged: Dataset, options: CellOptions, progress: Progress) -> Graph:
    progress("Training", 0.0)
    twin_of = _twin_inputs(logged, options.horizon) if kind == "twin-lstm" else None
    task = Task.of(logged, options.horizon, options.window)
    units = math.ceil(options.units / 2) if twin_of else options.units
    cell = Gru(units) if kind == "gru" else Lstm(units, _CELL_LIMIT if options.streaming else np.inf)
    ridge = Ridge(options.window, 0.0)
    layout = CellLayout(
        cell, task.horizon, options.window, 1, options.streaming, task.whole.mean, task.gain, twin_of, task.angles
    )
    _check_size(layout, task)
    if options.linear_path:
        ridge = task.ridge(options, options.window)
    layout.lags = ridge.lags
    fitted, held = task.split(layout.context)
    line = task.line(ridge) if options.linear_path else _plain_line(layout, task)
    schedule = BESIDE_LINE if options.linear_path else ALONE
    if not options.linear_path and _is_short_and_clean(task, options.window):
        schedule, fitted, held = ALONE_ON_CLEAN, task.whole, task.whole
    problem = Problem(layout, line, fitted, held, task.steps, options.seed)
    solution = problem.solve(options.epochs, schedule, lambda done: progress("Training", done))
    settings = options.model_dump(mode="json") | ridge._asdict() | {"epochs": solution.epochs}
    if not options.linear_path:
        return task.graph(line, settings, Cells(layout, solution.gates, solution.heads))
    # Beside a linear path, a cell counts only as far as it has proved itself, and stays under guard.
    trust = task.trust(line, solution.corrections, solution.wanted)
    cells = Cells(layout, solution.gates, solution.heads * trust[:, None]) if trust.any() else None
    guard = task.guard(solution.corrections * trust, solution.wanted) if options.guard else None
    return task.graph(line, settings, cells, guard)


def _is_short_and_clean(task: Task, window: int) -> bool:
    """Whether one batch holds every window, and a line's held-out error shows that there is next to no noise."""
    targets = task.whole.targets
    if targets[task.whole.usable(window)].size > BATCH:
        return False
    return bool((task.line_error(window) < _CLEAN * np.nanstd(targets, axis=0)).all())


def _twin_inputs(data: Dataset, horizon: int) -> list[int]:
    names = [signal.name for signal in data.inputs]
    for signal in data.outputs:
        if signal.name not in names:
            raise FixwingError(f"twin-lstm continues a signal's own swing, so {signal.name!r} must be an input too.")
    if horizon > _MOST_TWIN_HORIZON:
        raise FixwingError(f"twin-lstm looks as far back as ahead, which limits its horizon to {_MOST_TWIN_HORIZON}.")
    return [names.index(signal.name) for signal in data.outputs]


def _plain_line(layout: CellLayout, task: Task) -> Line:
    """With no linear path: the mean, or for twin cells a steady sine of no frequency, which is a straight line."""
    if not layout.twin_of:
        return task.mean_line()
    outputs = len(task.means)
    weights = np.zeros((layout.horizon + 1, len(layout.mean), outputs))
    weights[-1, layout.twin_of, range(outputs)] = 2.0
    weights[0, layout.twin_of, range(outputs)] = -1.0
    for target in layout.angles.targets:  # an angle moves on by as much as its last steps add up to
        weights[:, target.reference, target.output] = np.arange(len(weights)) > 0
    return Line(weights, np.zeros(outputs))


def _check_size(layout: CellLayout, task: Task) -> None:
    cell = layout.cell
    inputs = len(task.data.inputs)
    outputs = len(task.data.outputs)
    weights = (2 if layout.twin_of else 1) * (cell.rows * (cell.units + inputs + 1) + outputs * (cell.units + 1))
    if weights > _MOST_WEIGHTS:
        raise FixwingError(
            f"The cell would have {weights:,} weights, and the limit is {_MOST_WEIGHTS:,}. Use fewer units or signals."
        )
    task.check_size(layout.context)
