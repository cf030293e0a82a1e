"""Scores an ``elman-narx`` model: its free runs and its forecasts, beside the baselines."""

from dataclasses import dataclass, replace

import numpy as np

from fixwing.families.base import Assessment, Plot, ReportTable
from fixwing.families.response import residual_table, response_plots
from fixwing.families.scores import Measure, Score, error_score, measure
from fixwing.families.trajectory.replay import Replay
from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.interface import SATURATED, Interface, Signal
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer import circle
from fixwing_trainer.data import Dataset, Recording, run_numbers
from fixwing_trainer.trajectory import baselines
from fixwing_trainer.trajectory.details import TrajectoryDetails
from fixwing_trainer.trajectory.fitting import rate_range, stays_near
from fixwing_trainer.trajectory.series import MotionSeries, thinned

_WARM_ROWS = 50
_SCORED_ROWS = 100_000
_PLOTTED_ROWS = 2000
_LISTED_RUNS = 4
_COASTED_ROWS = 300  # an aircraft flown on replayed sticks does not stay in its envelope for ever either
_FORECAST = "forecast"

_Errors = dict[str, Floats]  # by predictor: [rows, horizons, outputs]


def assess(runner: Runner, train: Dataset, test: Dataset) -> Assessment:
    layout = TrajectoryDetails.of(runner.interface).layout
    warm_rows = max(min(_WARM_ROWS, max(map(len, test.recordings)) // 4), runner.interface.warm_up)
    test = replace(
        test,
        recordings=[recording for recording in test.recordings if np.isfinite(recording.outputs[warm_rows:]).any()],
    )
    if not test.recordings:
        raise FixwingError(f"No test run has a measurement after the {warm_rows} rows that start the model.")
    known, unseen = MotionSeries(train, layout), MotionSeries(test, layout)
    free = _stable_free_runs(runner, test, known, unseen, warm_rows)
    assessment = Assessment([]) if layout.is_path else _assess_free_runs(train, test, free, warm_rows)
    _assess_forecasts(assessment, runner, test, known, unseen)
    if not layout.is_path:
        _assess_plant(assessment, runner, train, test, warm_rows)
    assessment.tables += _model_tables(runner.interface, train)
    return assessment


def _stable_free_runs(
    runner: Runner, test: Dataset, known: MotionSeries, unseen: MotionSeries, warm_rows: int
) -> list[Floats]:
    ranges = np.array([rate_range(known), rate_range(unseen)])
    layout = known.layout
    envelope = np.array([ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)])
    results = []
    for whole in test.recordings:
        recording = whole[: warm_rows + _COASTED_ROWS] if layout.is_path else whole
        free, status = Replay(runner, recording, warm_rows).steps()
        is_saturated = status & runner.interface.mask(SATURATED) > 0
        if is_saturated.any():
            is_saturated &= Replay(runner, recording).steps()[1] & runner.interface.mask(SATURATED) == 0
        rates = layout.rates(recording.inputs, free)
        # Integers cannot run away as floats do: they end up against their limits.
        stuck = is_saturated.mean() > 0.5
        if stuck or not stays_near(rates[np.isfinite(rates).all(axis=1)], envelope):
            raise FixwingError(
                f"The model is unstable in free run on the test run {recording.name}, so it is not delivered. "
                "Train on logs that cover that run's conditions, or try fewer [options] hidden units or delays."
            )
        free[:warm_rows] = np.nan
        results.append(free)
    return results


def _assess_free_runs(train: Dataset, test: Dataset, free: list[Floats], warm_rows: int) -> Assessment:
    linear = baselines.arx_free_run(train, test, warm_rows)
    names = np.concatenate([np.full(len(recording), recording.name) for recording in test.recordings])
    measured = test.output_rows()
    runs = list(dict.fromkeys(names.tolist()))
    parts: dict[str, Bools | slice] = {"": slice(None)}
    if 1 < len(runs) <= _LISTED_RUNS:
        parts = {f" on {run}": names == run for run in runs}
    assessment = Assessment([])
    shown = test.recordings[0][:_PLOTTED_ROWS]
    numbers = run_numbers(test)
    for output, signal in enumerate(test.outputs):
        for title, rows in parts.items():
            ours, theirs = (
                circle.difference(np.vstack(side)[rows, output], measured[rows, output], signal.wraps)
                for side in (free, linear)
            )
            subject = f"{signal.name}, free run{title}"
            assessment.scores.append(error_score(subject, signal.unit, ours, {"linear ARX": theirs}, numbers[rows]))
        time, axis = _times(np.arange(len(shown)), test)
        curves = {"measured": shown.outputs, "free run": free[0], "linear ARX": linear[0]}
        series = {name: [time, _as_logged(values[: len(shown), output], signal)] for name, values in curves.items()}
        assessment.plots.append(Plot(f"Free run on {shown.name}", [f"Time ({axis})", signal.name], series))
    return assessment


def _assess_plant(assessment: Assessment, runner: Runner, train: Dataset, test: Dataset, warm_rows: int) -> None:
    def free_runs(recordings: list[Recording]) -> list[Floats]:
        return [Replay(runner, recording, warm_rows).steps()[0] for recording in recordings]

    assessment.plots += response_plots(free_runs, train, 2 * warm_rows, "phase at the operating point")
    next_rows = [Replay(runner, recording).steps()[0] for recording in test.recordings]
    for predicted in next_rows:
        predicted[:warm_rows] = np.nan
    assessment.tables.append(
        residual_table(test, circle.differences(np.vstack(next_rows), test.output_rows(), test.outputs), 1)
    )


def _as_logged(values: Floats, signal: Signal) -> Floats:
    return circle.wrapped(values, signal.wraps) if signal.wraps else values


def _assess_forecasts(
    assessment: Assessment, runner: Runner, test: Dataset, known: MotionSeries, unseen: MotionSeries
) -> None:
    layout = known.layout
    horizons = np.array(TrajectoryDetails.of(runner.interface).horizons)
    history = max(min(baselines.HISTORY, int(unseen.length.max()) // 3), runner.interface.warm_up)
    rows = unseen.origins(2, horizons[-1])
    rows = thinned(rows[unseen.age[rows] >= history], _SCORED_ROWS)
    counted = unseen.measured[rows[:, None] + horizons]
    scored = np.flatnonzero(counted.all(axis=2).any(axis=0))  # a slower sensor never has a fix at some horizons
    if not len(scored):
        return
    starts = np.cumsum([0, *map(len, test.recordings)])
    forks = [
        fork
        for recording, first, end in zip(test.recordings, starts, starts[1:], strict=False)
        for fork in Replay(runner, recording).forks(rows[(first <= rows) & (rows < end)] - first)
    ]
    truth = np.where(counted, unseen.outputs[rows[:, None] + horizons], np.nan)

    def forecast(*, planned: bool) -> Floats:
        return np.concatenate([fork.forecasts(planned=planned) for fork in forks]) - truth

    def coasted(*, planned: bool) -> Floats:
        return np.concatenate([fork.coasts(horizons.tolist(), planned=planned) for fork in forks]) - truth

    def linear_arx(*, planned: bool) -> Floats:
        return np.where(counted, baselines.direct_arx_errors(known, unseen, rows, horizons, planned=planned), np.nan)

    def on_the_circle(errors: _Errors) -> _Errors:
        return {
            name: circle.differences(error, np.zeros_like(error), test.outputs)[:, scored]
            for name, error in errors.items()
        }

    blind = {_FORECAST: forecast(planned=False), "step, controls held": coasted(planned=False)}
    degrees = {"constant velocity": 1, "constant acceleration": 2} if any(layout.integrating) else {"persistence": 0}
    simple = {
        name: baselines.extrapolated(known, unseen, rows, horizons, degree) - truth for name, degree in degrees.items()
    }
    simple["linear ARX"] = linear_arx(planned=False)
    simple["ridge"] = np.where(counted, baselines.ridge_errors(known, unseen, rows, horizons), np.nan)
    planned = {"step": coasted(planned=True)}
    if "forecast_plan" in runner.interface.entries:
        planned["forecast_plan"] = forecast(planned=True)
    planned["linear ARX"] = linear_arx(planned=True)

    errors = _ForecastErrors(test, rows, horizons[scored], *map(on_the_circle, (blind, simple, planned)))
    last = len(scored) - 1
    headlines = sorted({0, len(scored) // 2, last}, reverse=True) if layout.is_path else [0]
    for subject, columns in _subjects(test, known).items():
        assessment.scores += [errors.score(subject, columns, place) for place in headlines]
        assessment.measures += [errors.outage(subject, columns, place) for place in range(len(scored))]
        assessment.tables += errors.tables(subject, columns)
        assessment.plots.append(errors.plot(subject, columns))
    if layout.is_path:
        assessment.plots.insert(0, _path_plot(runner, test, known, unseen, int(scored[last]), errors.labels[last]))


@dataclass
class _ForecastErrors:
    """Of the forecasts made at these rows of the test data. A subject is the outputs in ``columns``, as a distance."""

    test: Dataset
    rows: Ints
    horizons: Ints
    blind: _Errors  # ours, with the controls unknown
    simple: _Errors  # the baselines', likewise
    planned: _Errors  # everyone's, with the logged controls as the plan

    @property
    def labels(self) -> list[str]:
        times, unit = _times(self.horizons, self.test)
        return [f"{time:g} {unit}" for time in times]

    def score(self, subject: str, columns: list[int], place: int) -> Score:
        """At one of the horizons."""
        return error_score(
            f"{subject}, {self.labels[place]} ahead",
            self.test.outputs[columns[0]].unit,
            self.blind[_FORECAST][:, place, columns],
            {name: error[:, place, columns] for name, error in self.simple.items()},
            run_numbers(self.test)[self.rows],
            horizon=int(self.horizons[place]),
        )

    def outage(self, subject: str, columns: list[int], place: int) -> Measure:
        """Of ``step``, given the logged controls and no measurement for one of the horizons."""
        distances = np.linalg.norm(self.planned["step"][:, place, columns], axis=1)
        title, unit = f"{subject}, {self.labels[place]} outage", self.test.outputs[columns[0]].unit
        return measure("outage_error", title, unit, distances, run_numbers(self.test)[self.rows], "rms")

    def tables(self, subject: str, columns: list[int]) -> list[ReportTable]:
        unit = self.test.outputs[columns[0]].unit
        measure = f"RMSE in {unit}" if unit else "RMSE"
        note = f"{measure} of the integer code, from {len(self.rows):,} held-out rows."
        cases = {"controls unknown": self.blind | self.simple, "logged controls as the plan": self.planned}
        tables = []
        for title, errors in cases.items():
            curves = _rms_distances(errors, columns)
            lines: list[list[str | float | int]] = [
                [label, *(float(curve[place]) for curve in curves.values())] for place, label in enumerate(self.labels)
            ]
            tables.append(ReportTable(f"Error of {subject} by horizon, {title}", ["Ahead", *curves], lines, note))
        return tables

    def plot(self, subject: str, columns: list[int]) -> Plot:
        unit = self.test.outputs[columns[0]].unit
        times, time_unit = _times(self.horizons, self.test)
        series = {name: [times, curve] for name, curve in _rms_distances(self.blind | self.simple, columns).items()}
        axes = [f"Ahead ({time_unit})", f"RMSE ({unit})" if unit else "RMSE"]
        return Plot(f"Error of {subject} by horizon", axes, series, "log-y")


def _rms_distances(errors: _Errors, columns: list[int]) -> dict[str, Floats]:
    """For each predictor, at each horizon."""
    return {name: np.sqrt(np.nanmean((error[..., columns] ** 2).sum(axis=2), axis=0)) for name, error in errors.items()}


def _subjects(test: Dataset, known: MotionSeries) -> dict[str, list[int]]:
    """The axes of a path are scored together, as a distance."""
    path = _path_axes(test, known) if known.layout.is_path else []
    others = {signal.name: [output] for output, signal in enumerate(test.outputs) if output not in path}
    return ({"position": path} if path else {}) | others


def _path_axes(data: Dataset, known: MotionSeries) -> list[int]:
    """Two, the horizontal ones if there are such, and a third unless it has another unit."""
    axes = np.flatnonzero(known.layout.axes).tolist()
    plane = known.layout.plane
    first, second, *others = sorted(axes, key=lambda output: known.layout.turns and output not in (plane, plane + 1))
    units = [signal.unit for signal in data.outputs]
    pace = np.abs(known.rate).mean(axis=0)
    # An autopilot that logs 1e-7 degrees logs millimetres beside them, and seldom says so.
    alike = [
        output
        for output in others
        if units[output] == units[first] or (not units[output] and pace[output] < pace[first] + pace[second])
    ]
    return [first, second, *alike[:1]]


def _path_plot(
    runner: Runner, test: Dataset, known: MotionSeries, unseen: MotionSeries, place: int, label: str
) -> Plot:
    """Of the run that strays most from a straight line, and its forecasts at the horizon in this place."""
    axes = _path_axes(test, known)
    starts = np.flatnonzero(unseen.age == 0)
    tracks = [track[:_PLOTTED_ROWS, axes] for track in np.split(unseen.outputs, starts[1:])]
    number = int(np.argmax([np.linalg.svdvals(track - track.mean(axis=0))[1] for track in tracks]))
    shown = test.recordings[number][:_PLOTTED_ROWS]
    farthest = Replay(runner, shown).forecasts()[:, place]
    horizon = TrajectoryDetails.of(runner.interface).horizons[place]
    paths = {"measured": shown.outputs, f"forecast {label} before": farthest[: max(len(shown) - horizon, 0)]}
    series = {name: list(path[np.isfinite(path).all(axis=1)].T[axes]) for name, path in paths.items()}
    return Plot(f"Path of {shown.name}", [test.outputs[output].name for output in axes], series, "path")


def _times(rows: Ints, data: Dataset) -> tuple[Floats, str]:
    return (np.round(rows * data.sample_period, 6), "s") if data.sample_period else (rows.astype(float), "rows")


def _model_tables(interface: Interface, data: Dataset) -> list[ReportTable]:
    details = TrajectoryDetails.of(interface)
    layout, net = details.layout, details.net
    integrating = [signal for signal, kind in zip(data.outputs, layout.integrating, strict=True) if kind]
    facts: list[list[str | float | int]] = [
        ["Net", f"{net.kind}, {net.hidden} hidden units, {net.delays} delays"],
        ["Weights", net.weights],
        ["Effective parameters", round(net.effective_parameters or net.weights)],
        ["Integrating outputs", ", ".join(signal.name for signal in integrating) or "none"],
        ["Frame", layout.frame + (f" (heading: {data.inputs[layout.heading.column].name})" if layout.heading else "")],
    ]
    if details.gate:
        limits = (
            f"{signal.name} {limit:.2g} {signal.unit}".strip()
            for signal, limit in zip(integrating, details.gate.limits, strict=True)
        )
        facts.append(["Largest plausible miss of a fix", ", ".join(limits)])
    trials = [
        [trial.kind, trial.hidden, trial.delays, trial.weights, trial.error, "yes" if trial.stable else "no"]
        for trial in details.search
    ]
    header = ["Net", "Hidden", "Delays", "Weights", "Error", "Stable"]
    note = "Free-run error on a held-out quarter of the training data, as a share of the error of a steady rate."
    return [ReportTable("The model", ["Property", "Value"], facts), ReportTable("The search", header, trials, note)]
