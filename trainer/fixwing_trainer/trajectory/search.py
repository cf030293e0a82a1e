"""Chooses the net's shape by its free run on held-out data. Candidates are fitted side by side through joblib."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from fixwing_codegen.errors import FixwingError
from fixwing_trainer.data import Progress
from fixwing_trainer.parallel import in_parallel
from fixwing_trainer.trajectory.fitting import Fitted, Objective, improve, is_stable, start_network
from fixwing_trainer.trajectory.network import ElmanNarx, Shape, averaged
from fixwing_trainer.trajectory.options import MOST_DELAYS, Options
from fixwing_trainer.trajectory.series import MotionSeries

_PLANT_DELAYS = (2, 3, 5, 8, 13, MOST_DELAYS)
_PATH_DELAYS = (3, 6)
_PLANT_UNITS = 4
_PATH_UNITS = 8
_GROWN_UNITS = 10
_PLANT_ROWS = (100, 1000)
_PATH_ROWS = 30
_FINALISTS = 2
_MEMBERS = 4
_SCARCE_ROWS = 2500
_JOLTED_ROWS = 150  # a shorter run is over before even a quick plant has forgotten a kick
_DITHER = 0.05
_SEARCHED_WEIGHTS = 900
MOST_WEIGHTS = 3000


@dataclass(frozen=True)
class NetTrial:
    fitted: Fitted
    error: float  # of held-out free runs, as a share of the error of a steady rate
    fit_error: float  # the same on the rows that it was fitted to
    stable: bool
    damped: bool = False

    @property
    def score(self) -> float:
        """A short held-out part says little alone, so the fit counts too. A larger net must earn its weights."""
        return self.error ** (2 / 3) * self.fit_error ** (1 / 3) * self.fitted.net.weights.size**0.02


@dataclass(frozen=True)
class NetSearch:
    kept: MotionSeries
    held: MotionSeries
    whole: MotionSeries
    options: Options

    def run(self, progress: Progress) -> tuple[NetTrial, list[NetTrial]]:
        """The chosen net, fitted again to all the data, and every trial."""
        trials = self._in_parallel(self._first_fits, self._delays(), "Searching", progress)
        if not self._is_scarce:
            trials += self._in_parallel(self._second_fit, self._finalists(trials), "Refining", progress)
        trials.sort(key=lambda trial: (not trial.stable, trial.score))
        if not trials[0].stable and self.kept.layout.is_path:
            return self._damped(trials[0].fitted.net), trials
        best = trials[0]
        if not best.stable:
            raise FixwingError(
                f"None of the {len(trials)} nets tried is stable in free run on the logged inputs. The plant may be "
                "unstable without its controller: if so, give the controller's setpoints as the inputs. If an output "
                "only accumulates, as a position does, name it in [options] integrating."
            )
        if self._is_scarce and best.fitted.net.shape.hidden:
            last = self._committee(best.fitted.net.shape.delays, progress)
        else:
            [last] = self._in_parallel(self._last_fit, [best], "Training", progress)
        # It has now seen the held-out data, so a larger error there means that the fit went astray.
        if last.stable and last.error < 1.1 * best.error:
            best = replace(best, fitted=last.fitted)
        return best, trials

    @property
    def _is_scarce(self) -> bool:
        """Whether the log is so short that what one net learns depends much on how it started."""
        open_choice = self.options.hidden is None and not self.options.context and not self.kept.layout.is_path
        return open_choice and len(self.whole.age) < min(_SCARCE_ROWS, 12 * self.rows)

    @cached_property
    def rows(self) -> int:
        """The length of the free runs that the net is fitted to: for a plant, several times its slowest mode."""
        if self.options.segment or self.kept.layout.is_path:
            return self.options.segment or _PATH_ROWS
        growth = start_network(self.kept, Shape(0, 12 if self._fits(12) else 1)).growth
        return int(np.clip(6 / max(1 - growth, 1e-6), *_PLANT_ROWS))

    @property
    def _units(self) -> tuple[int, ...]:
        options = self.options
        linear = (0,) if options.linear_path and not options.context else ()
        return _listed(options.hidden, (*linear, _PATH_UNITS if self.kept.layout.is_path else _PLANT_UNITS))

    def _delays(self) -> list[int]:
        options = self.options
        layout = self.kept.layout
        # Twenty measured rows are always enough to start from.
        usual = _PATH_DELAYS if layout.is_path else _PLANT_DELAYS
        most = MOST_DELAYS - 1 if any(layout.integrating) else MOST_DELAYS
        wanted = _listed(options.delays, tuple(min(count, most) for count in usual))
        sizes = {delays: self._size(max(self._units), delays) for delays in wanted if self._fits(delays)}
        if not sizes:
            raise FixwingError(
                f"The log is too short: {min(wanted)} delays need runs of more than {layout.warm_up(min(wanted)) + 1} "
                "rows with measured outputs, in the training data and in the quarter of it that is held out."
            )
        limit = max(_SEARCHED_WEIGHTS, min(sizes.values())) if options.delays is None else max(sizes.values())
        if limit > MOST_WEIGHTS:
            raise FixwingError(
                f"The net would have about {limit:,} weights, and the limit is {MOST_WEIGHTS:,}. "
                "Use fewer signals, delays or hidden units."
            )
        return [delays for delays, size in sizes.items() if size <= limit]

    def _finalists(self, trials: list[NetTrial]) -> list[NetTrial]:
        """The best nets so far, each also with more units and with a context, where the options leave that open."""
        options = self.options
        finalists = []
        ranked = sorted(trials, key=lambda trial: (not trial.fitted.net.shape.hidden, trial.score))
        for place, trial in enumerate(ranked[:_FINALISTS]):
            net = trial.fitted.net
            nets = [net]
            affordable = self._size(_GROWN_UNITS, net.shape.delays) <= _SEARCHED_WEIGHTS
            if options.hidden is None and affordable and not net.layout.is_path:
                nets.append(net.with_units(_GROWN_UNITS, options.seed))
            if options.context is None and net.shape.hidden and not place:
                nets += [each.with_context() for each in nets]
            finalists += [replace(trial, fitted=Fitted(each)) for each in nets]
        return finalists

    def _fits(self, delays: int) -> bool:
        return all(len(series.origins(delays, 2)) for series in (self.kept, self.held))

    def _size(self, hidden: int, delays: int) -> int:
        outputs = self.kept.outputs.shape[1]
        return (hidden + outputs) * ((outputs + self.kept.controls.shape[1]) * (delays + 1) + hidden)

    def _first_fits(self, delays: int) -> list[NetTrial]:
        """The best linear model, and nets that start from it."""
        linear = self._linear(self.kept, delays)
        seed = self.options.seed
        return [self._judged(self._grown(self.kept, linear, units, seed) if units else linear) for units in self._units]

    def _linear(self, series: MotionSeries, delays: int) -> Fitted:
        options = self.options
        shape = Shape(0, delays, bool(options.context), options.linear_path, options.context_decay)
        stage = (30, 20_000, 3) if series.layout.is_path else (300, 6000, 8)
        return self._through(series, start_network(series, shape), [stage])

    def _grown(self, series: MotionSeries, linear: Fitted, units: int, seed: int) -> Fitted:
        """Short runs come first, because the error of a long one has many false minima."""
        stages = [(1, 4000, 10), (30, 20_000, 4)] if series.layout.is_path else [(20, 4000, 15), (120, 7000, 18)]
        return self._through(series, linear.net.anchored().with_units(units, seed), stages)

    def _through(self, series: MotionSeries, net: ElmanNarx, stages: list[tuple[int, int, int]]) -> Fitted:
        fitted = Fitted(net)
        for rows, work, epochs in stages:
            objective = Objective(fitted.net, series, min(rows, self.rows), work, dither=_DITHER)
            fitted = improve(fitted.net, [objective], epochs, self.options.regularisation)
        return fitted

    def _second_fit(self, trial: NetTrial) -> list[NetTrial]:
        return [self._continued(trial, self.kept, 1, 6 if self.kept.layout.is_path else 25)]

    def _last_fit(self, trial: NetTrial) -> list[NetTrial]:
        return [self._continued(trial, self.whole, 2, self.options.epochs or (8 if self.kept.layout.is_path else 30))]

    def _continued(self, trial: NetTrial, series: MotionSeries, effort: int, epochs: int) -> NetTrial:
        net = trial.fitted.net
        # A few long runs teach a path where its speed settles, which short ones cannot see.
        parts = [(1, 20_000), (15, 8000)] if net.layout.is_path else [(1, 12_000)]
        dither = min(_DITHER, trial.error / 2)  # it must not become the larger part of the error
        objectives = [Objective(net, series, self.rows * times, work * effort, dither=dither) for times, work in parts]
        return self._judged(improve(net, objectives, epochs, self.options.regularisation))

    def _damped(self, net: ElmanNarx) -> NetTrial:
        """A path's forecasts do not need the net, so it is drawn towards constant velocity until it is stable."""
        for share in (0.95, 0.8, 0.5, 0.0):
            matrix = net.matrix.copy()
            matrix[net.shape.hidden :] *= share
            if (trial := self._judged(Fitted(replace(net, matrix=matrix)))).stable:
                break
        return replace(trial, damped=True)

    def _committee(self, delays: int, progress: Progress) -> NetTrial:
        """The mean of several nets, each fitted to all the data from its own start."""
        linear = self._linear(self.whole, delays)
        starts = [(linear, self.options.seed + number) for number in range(_MEMBERS + 1)]
        trials = sorted(self._in_parallel(self._member, starts, "Training", progress), key=lambda trial: trial.score)
        members = [trial.fitted for trial in trials[:_MEMBERS]]
        counts = [fitted.effective_parameters or 0.0 for fitted in members]
        mean = self._judged(Fitted(averaged([fitted.net for fitted in members]), float(np.mean(counts)) or None))
        return mean if mean.stable and mean.score < 3 * trials[0].score else trials[0]

    def _member(self, start: tuple[Fitted, int]) -> list[NetTrial]:
        trial = self._judged(self._grown(self.whole, start[0], _PLANT_UNITS, start[1]))
        return [self._continued(trial, self.whole, 1, self.options.epochs or 10)]

    def _judged(self, fitted: Fitted) -> NetTrial:
        net = fitted.net
        plant = not self.kept.layout.is_path
        steady = replace(net, matrix=np.zeros_like(net.matrix))
        errors = []
        rows = 3 * max(self.rows, _PLANT_ROWS[0]) if plant else self.rows
        jolted = plant and self.held.length.max() >= _JOLTED_ROWS
        for series in (self.held, self.kept):
            objective = Objective(steady, series, rows, 16_000, jolted=jolted)
            errors.append(float(np.sqrt(objective.loss(net) / max(objective.counted.sum(), 1))))
        return NetTrial(fitted, errors[0], errors[1], bool(np.isfinite(errors).all()) and is_stable(net, self.whole))

    def _in_parallel(
        self, fit: Callable[[Any], list[NetTrial]], candidates: Sequence[Any], task: str, progress: Progress
    ) -> list[NetTrial]:
        return list(chain(*in_parallel(fit, candidates, self.options.jobs, partial(progress, task))))


def usual_path_net(series: MotionSeries, options: Options) -> ElmanNarx:
    """One of the size that a search tends to end at, but not trained."""
    delays, units = max(_listed(options.delays, _PATH_DELAYS)), max(_listed(options.hidden, (_PATH_UNITS,)))
    linear = start_network(series, Shape(0, delays))
    if not units:
        return linear
    net = linear.with_units(units, options.seed)
    return replace(net, matrix=np.where(net.trainable, 1.0, net.matrix))


def _listed(given: int | tuple[int, ...] | None, default: tuple[int, ...]) -> tuple[int, ...]:
    if given is None:
        return default
    return (given,) if isinstance(given, int) else given
