"""What a predictor has to beat. All are in float, and none reads a signal that the model does not."""

from collections.abc import Sequence

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_trainer import circle
from fixwing_trainer.angles import Angles
from fixwing_trainer.data import Dataset
from fixwing_trainer.prediction.lags import Ridge
from fixwing_trainer.prediction.linear import Line, fit_line, iterate
from fixwing_trainer.prediction.options import LineOptions
from fixwing_trainer.prediction.series import SampleSeries
from fixwing_trainer.prediction.task import Task

AR_ORDER = 16


def baselines(
    train: Dataset, test: Dataset, horizon: int, lags: int, context: int, angles: Angles | None = None
) -> tuple[dict[str, Floats], Ridge]:
    """Predictions for the test recordings, joined, each in the row that it is for; made after ``context`` samples.

    With them come the settings of the ridge. A baseline that does not apply to an output has NaN there.
    """
    task = Task(train, horizon, angles or Angles())
    tested, plain = (SampleSeries.of(data, horizon) for data in (test, task.angles.plain(test)))
    rows = tested.usable(context)
    measured = test.output_rows()
    ridge = task.ridge(LineOptions())
    linear = np.full((len(measured), len(task.means)), np.nan)
    linear[rows + horizon] = fit_line(task.whole, lags).predict(plain, rows)
    # Until a run has filled the ridge's window the shorter line stands in, so that all are scored on the same rows.
    ridged, filled = linear.copy(), tested.usable(max(context, ridge.lags + bool(task.angles.steps)))
    ridged[filled + horizon] = task.line(ridge).predict(plain, filled)
    autoregressive, persistence, mean = np.full((3, *measured.shape), np.nan)
    inputs = [signal.name for signal in test.inputs]
    for output, signal in enumerate(test.outputs):
        if signal.name not in inputs:
            known = train.output_rows()[:, output]
            level = np.nanmean(known) if signal.wraps is None else circle.mean(known, circle.turn_of(signal.wraps))
            mean[rows + horizon, output] = level
            continue
        persistence[rows + horizon, output] = measured[rows, output]
        pieces = [piece for recording in train.recordings for piece in _measured_pieces(recording.outputs[:, output])]
        if signal.wraps is None:
            predicted = _continued(pieces, measured[:, output], tested.age, rows, [horizon])
        else:  # an angle is continued by its steps
            turn = circle.turn_of(signal.wraps)
            moves = range(1, horizon + 1)
            pieces = [circle.shorter_way(np.diff(piece), turn) for piece in pieces]
            steps = circle.shorter_way(np.diff(measured[:, output], prepend=np.nan), turn)
            moved = _continued(pieces, steps, tested.age - 1, rows, moves)
            predicted = circle.wrapped(measured[rows, output] + moved, signal.wraps)
        autoregressive[rows + horizon, output] = predicted
    lines = {"linear": linear, "ridge": ridged}
    found = {name: task.angles.restored(values, tested.samples) for name, values in lines.items()}
    return found | {f"AR({AR_ORDER})": autoregressive, "persistence": persistence, "mean": mean}, ridge


def _continued(pieces: list[Floats], values: Floats, age: Ints, rows: Ints, horizons: Sequence[int]) -> Floats:
    """From its own past up to each row: the sum of a signal's values at these horizons."""
    columns = [piece[:, None] for piece in pieces]
    past = SampleSeries.join(columns, columns, 1)
    own = SampleSeries(values[:, None], values[:, None], age)
    # Until a run has given 16 samples the order is lower, so that every baseline is scored on the same rows.
    orders = np.minimum(age[rows] + 1, AR_ORDER)
    predicted = np.full(len(rows), np.nan)
    for order in np.unique(orders[orders > 0]):
        if len(past.usable(order)) > 2 * order:
            one_ahead = fit_line(past, order)
            lines = [iterate(one_ahead, steps) for steps in horizons]
            total = Line(
                np.sum([line.weights for line in lines], axis=0), np.sum([line.bias for line in lines], axis=0)
            )
            predicted[orders == order] = total.predict(own, rows[orders == order])[:, 0]
    return predicted


def _measured_pieces(values: Floats) -> list[Floats]:
    edges = np.flatnonzero(np.diff(np.isfinite(values), prepend=False, append=False))
    return np.split(values, edges)[1::2]
