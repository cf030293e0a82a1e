"""Trajectory prediction and system identification: an Elman-NARX net with Bayesian regularisation."""

from dataclasses import replace

import numpy as np

from fixwing_codegen.arrays import Floats, Ints
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.graph import Graph
from fixwing_trainer.data import Dataset, Progress, Recording
from fixwing_trainer.splits import hold_out_evenly
from fixwing_trainer.trajectory.details import Geodetic, NetRecord, TrajectoryDetails
from fixwing_trainer.trajectory.firmware import build_graph
from fixwing_trainer.trajectory.formats import MotionRanges
from fixwing_trainer.trajectory.gate import fit_gate
from fixwing_trainer.trajectory.heads import FittedHeads, example_rows, fit_heads
from fixwing_trainer.trajectory.options import Options
from fixwing_trainer.trajectory.search import NetSearch, NetTrial, usual_path_net
from fixwing_trainer.trajectory.series import MotionSeries
from fixwing_trainer.trajectory.structure import recognise

__all__ = ["Options", "train", "try_forecasts"]

_LEAST_ROWS = 40
_LEAST_RUN = 12
_LEAST_EXAMPLES = 20
_MOST_SIGNALS = 64
_HORIZON_ROWS = (1, 2, 5, 10, 15, 20, 30)
_HORIZON_SECONDS = (0.2, 0.5, 1.0, 1.5, 2.0, 3.0)  # of a path
_PATH_HEAD_DELAYS = 10
# In metres. However small and clean the logs, a position reaches 32 km, and 260 km if it comes from degrees.
_LEAST_STEP = 2.0**-16
_LEAST_GEODETIC_STEP = 2.0**-13


def train(data: Dataset, options: Options, progress: Progress, geodetic: Geodetic | None = None) -> Graph:
    data = usable(data)
    layout = recognise(data, options)
    kept, held = hold_out_evenly(data, 0.25)
    whole = MotionSeries(data, layout)
    least_steps = _least_steps(data, options, geodetic) if layout.is_path else 0.0
    ranges = MotionRanges.of(whole, options.reach, least_steps)
    horizons = _horizons(whole, data.sample_period, options)
    chosen, trials = NetSearch(MotionSeries(kept, layout), MotionSeries(held, layout), whole, options).run(progress)
    net = chosen.fitted.net
    if chosen.damped:
        data.notes.append(
            "No fitted net was stable in free run, so the step was damped towards constant velocity. It will coast "
            "less accurately; the forecasts are not affected. More or longer flights would help."
        )
    progress("Fitting forecasts", 0.0)
    heads = _forecasts(whole, ranges, horizons, net.shape.delays, options).heads
    progress("Fitting forecasts", 1.0)
    graph = build_graph(data, net, heads, ranges)
    gate = None
    if layout.is_path:
        gate = fit_gate(
            graph, [np.hstack([recording.inputs, recording.outputs]) for recording in data.recordings], layout
        )
        graph = build_graph(data, net, heads, ranges, gate)
    # A free run carries rounding forward, and at rest the track has no direction for float and integer to agree on.
    details = TrajectoryDetails(
        layout=layout,
        horizons=horizons.tolist(),
        horizon=options.horizon,
        net=_record(chosen),
        search=tuple(map(_record, trials)),
        gate=gate,
        geodetic=geodetic,
    )
    details.store(graph.interface)
    return graph


def try_forecasts(data: Dataset, options: Options, geodetic: Geodetic | None = None) -> tuple[Graph, Floats]:
    """Of a path, with no search for the step's net: a graph of the usual size, and the cross-validated forecasts.

    Those are errors, [rows, horizons, outputs], of the recordings end to end, and NaN where none was made.
    """
    data = usable(data)
    whole = MotionSeries(data, recognise(data, options))
    ranges = MotionRanges.of(whole, options.reach, _least_steps(data, options, geodetic))
    net = usual_path_net(whole, options)
    horizons = _horizons(whole, data.sample_period, options)
    heads, rows, held_out = _forecasts(whole, ranges, horizons, net.shape.delays, options)
    errors = np.full((data.rows, *held_out.shape[1:]), np.nan)
    errors[rows] = np.where(whole.measured[rows[:, None] + horizons], held_out, np.nan)
    return build_graph(data, net, heads, ranges), errors


def _forecasts(
    whole: MotionSeries, ranges: MotionRanges, horizons: Ints, step_delays: int, options: Options
) -> FittedHeads:
    delays = options.forecast_delays or max(step_delays, 2)
    is_open = options.delays is None and options.forecast_delays is None
    if whole.layout.is_path and is_open and _have_examples(whole, horizons, _PATH_HEAD_DELAYS):
        delays = max(delays, _PATH_HEAD_DELAYS)
    while not _have_examples(whole, horizons, delays) and delays > 2:
        delays -= 1
    return fit_heads(whole, ranges, horizons, delays, options.forecast_hidden, options.seed)


def usable(data: Dataset) -> Dataset:
    """The recordings that are long enough to learn from. It refuses data that no model can be made of."""
    if shared := {signal.name for signal in data.inputs} & {signal.name for signal in data.outputs}:
        raise FixwingError(
            f"{', '.join(sorted(shared))} is among both the inputs and the outputs. elman-narx feeds its outputs back "
            "by itself, so list only the controls as inputs."
        )
    if len(data.inputs) + len(data.outputs) > _MOST_SIGNALS:
        raise FixwingError(f"elman-narx takes at most {_MOST_SIGNALS} inputs and outputs together.")
    data = replace(
        data, recordings=[recording for recording in data.recordings if _measured_rows(recording) >= _LEAST_RUN]
    )
    if (rows := sum(map(_measured_rows, data.recordings))) < _LEAST_ROWS:
        raise FixwingError(
            f"The log is too short: training needs {_LEAST_ROWS} rows in which every output is measured, "
            f"in runs of {_LEAST_RUN} or more, and has {rows}."
        )
    outputs = data.output_rows()
    if (np.nanmin(outputs, axis=0) == np.nanmax(outputs, axis=0)).all():
        raise FixwingError("The outputs are constant in the training data, so there is nothing to learn.")
    return data


def _least_steps(data: Dataset, options: Options, geodetic: Geodetic | None) -> Floats:
    from_degrees = (geodetic.east, geodetic.north) if geodetic and not options.reach else ()
    steps = np.zeros(len(data.outputs))
    for output, signal in enumerate(data.outputs):
        if signal.name in from_degrees:
            steps[output] = _LEAST_GEODETIC_STEP
        elif signal.unit == "m":
            steps[output] = _LEAST_STEP
    return steps


def _measured_rows(recording: Recording) -> int:
    return int(np.isfinite(recording.outputs).all(axis=1).sum())


def _horizons(whole: MotionSeries, period: float | None, options: Options) -> Ints:
    if options.stated_horizons:
        horizons = np.unique(options.stated_horizons)
    elif whole.layout.is_path and period and 0.005 <= period <= 0.2:
        horizons = np.unique([1, *(round(seconds / period) for seconds in _HORIZON_SECONDS)])
    else:
        horizons = np.array(_HORIZON_ROWS)
    while not _have_examples(whole, horizons, 2):
        if options.stated_horizons or len(horizons) == 1:
            raise FixwingError(
                f"The log is too short to forecast {horizons[-1]} rows ahead: it needs {_LEAST_EXAMPLES} measured rows "
                "that have so many after them in their run."
            )
        horizons = horizons[:-1]
    return horizons


def _have_examples(whole: MotionSeries, horizons: Ints, delays: int) -> bool:
    return len(example_rows(whole, horizons, delays)) >= _LEAST_EXAMPLES


def _record(trial: NetTrial) -> NetRecord:
    net = trial.fitted.net
    return NetRecord(
        kind=net.shape.name,
        hidden=net.shape.hidden,
        delays=net.shape.delays,
        weights=net.weights.size,
        effective_parameters=trial.fitted.effective_parameters,
        error=min(trial.error, 1e9),
        stable=bool(trial.stable),
    )
