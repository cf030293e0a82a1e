"""The candidates of each round of a search. A round starts from what the one before it found."""

from itertools import pairwise
from typing import Any

from fixwing.auto.job import CLASSIFIER, PATH_MODEL, Job
from fixwing.auto.validation import Candidate, usual_spell
from fixwing_trainer.prediction.lags import Ridge, lag_choices, most_context
from fixwing_trainer.prediction.options import MOST_LAGGED, LineOptions
from fixwing_trainer.prediction.task import Task
from fixwing_trainer.wind.search import usual_delay

_LEAST_LEAD = 64
_PROBE = (24, 16)  # the net with which features are compared
_SIZES = ((4,), (8,), (16,), (32,), _PROBE, (32, 32), (48, 32), (64, 48), (96, 64), (128, 96))
_LEAST_PRODUCT = 0.7  # instructions for a multiply-add
_WINDOWS, _FILTERS = (2, 4, 8, 16), ((), (4, 16), (4, 16, 64))
_DECAYS = (0.15, 1.5)
_FORECASTS = ((0, 10), (12, 5), (12, 10), (24, 10), (24, 16), (48, 10))  # hidden units, and delays
_DELAY_SHARES = (0.02, 0.1)  # of a usual spell of one class
_CLASS_LIMITS = ({"max_features": 6, "hidden": 6}, {"max_features": 48})


class PredictorCandidates:
    """For a prediction ahead, or a virtual sensor."""

    def __init__(self, job: Job) -> None:
        self.job, self.task = job, Task.of(job.data, job.horizon, 1)
        self.most_context = most_context(self.task.whole)
        longest = self.task.ridge(LineOptions()).lags
        self.lags = [lags for lags in lag_choices(self.task.whole, 1) if lags <= longest]

    @property
    def lead(self) -> int:
        """Rows in which a candidate may be warming up."""
        return min(self.most_context, max(self.lags[-1], _LEAST_LEAD))

    def lines(self) -> list[Candidate]:
        return [self._candidate("linear", **self.task.ridge(LineOptions(lags=lags))._asdict()) for lags in self.lags]

    def features(self, line: Ridge, instructions: float) -> list[Candidate]:
        """One size of net, on each thing that it might read. The plainest come first."""
        windows = [window for window in _WINDOWS if window <= self.most_context]
        filters = [lengths for lengths in _FILTERS if max(lengths, default=0) <= self.most_context]
        ways: list[dict[str, Any]]
        if self.job.data.reads_outputs:
            beside_line = line._asdict() | {"clamp": False, "check": False}
            ways = [beside_line | {"window": window, "filters": ()} for window in windows or [1]]
            ways += [way | {"filters": filters[-1]} for way in ways[1:2] if filters[-1]]
        else:
            alone: dict[str, Any] = {"linear_path": False, "clamp": True, "window": 1}
            ways = [alone | {"filters": lengths} for lengths in filters]
            ways += [alone | {"filters": filters[-1][:2], "clamp": False}]
            ways += [alone | {"window": window, "filters": filters[-1][:2]} for window in windows[:2]]
            ways += [
                line._asdict() | {"clamp": False, "check": False, "window": w, "filters": ()} for w in windows[2:3]
            ]
        found = [self._sized(way, instructions) for way in ways]
        return [next((net for net in sizes if net.options["hidden"] == _PROBE), sizes[-1]) for sizes in found if sizes]

    def settings(self, net: Candidate) -> list[Candidate]:
        activation = "relu" if self.job.data.reads_outputs else "tanh"  # the one that is not usual for the job
        changes: list[dict[str, Any]] = [{"activation": activation}, *({"decay": decay} for decay in _DECAYS)]
        return [Candidate(net.model, net.options | change) for change in changes]

    def sizes(self, net: Candidate, instructions: float) -> list[Candidate]:
        return self._sized(net.options, instructions)

    def slow_to_fit(self, line: Ridge) -> list[Candidate]:
        beside_line = line._asdict() | {"window": min(5, max(self.most_context, 2)), "epochs": 20}
        return [
            self._candidate("gru", **beside_line, units=10),
            self._candidate("lstm", **beside_line, streaming=True),
            self._candidate("free-run-narx", hidden=4, delays=(3,), context=False),
            self._candidate("fixed-rbf"),
        ]

    def _sized(self, options: dict[str, Any], instructions: float) -> list[Candidate]:
        """Every size of net whose products alone are not over the budget."""
        features = (options["window"] + len(options["filters"])) * len(self.task.data.inputs)
        products = {sizes: sum(a * b for a, b in pairwise((features, *sizes))) for sizes in _SIZES}
        fitting = [sizes for sizes, count in products.items() if count * _LEAST_PRODUCT < instructions]
        return [self._candidate("mlp", **options | {"hidden": sizes}) for sizes in fitting if features <= MOST_LAGGED]

    def _candidate(self, model: str, **options: Any) -> Candidate:
        return Candidate(model, {"horizon": self.job.horizon} | options)


def path_candidates(job: Job) -> list[Candidate]:
    """They differ in the forecast. The cheapest has a linear step too."""
    forecasts = [{"forecast_hidden": hidden, "forecast_delays": delays} for hidden, delays in _FORECASTS]
    cheapest = {"hidden": 0, "delays": 3, "forecast_hidden": 0, "forecast_delays": 3}
    return [Candidate(PATH_MODEL, {"horizon": job.horizon} | options) for options in (cheapest, *forecasts)]


def class_delays(job: Job) -> list[Candidate]:
    """Where the class changes quickly, the usual delay would be a large part of each spell."""
    spell, usual = usual_spell(job.data), usual_delay(job.data)
    delays = {max(round(spell * share), 2) for share in _DELAY_SHARES} if spell else set()
    return [
        Candidate(CLASSIFIER, {}),
        *(Candidate(CLASSIFIER, {"delay": own}) for own in sorted(delays) if own < usual),
    ]


def class_sizes(timed: Candidate) -> list[Candidate]:
    """The trainer searches smoothing, features and size itself, within these limits."""
    return [Candidate(CLASSIFIER, timed.options | limits) for limits in _CLASS_LIMITS]
