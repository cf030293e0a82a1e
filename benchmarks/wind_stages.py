"""What each of the paper's stages costs and gives on the Crazyflie direction flights, with our features and net."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.pages import table, update_section
from benchmarks.wind import PAGE, SETTLING_ROWS, data_of, spec_of
from fixwing_trainer.data import Dataset
from fixwing_trainer.wind.classifier import Classifier, Rows
from fixwing_trainer.wind.decision import decide
from fixwing_trainer.wind.features import Features
from fixwing_trainer.wind.options import Options
from fixwing_trainer.wind.search import ClassifierSearch

SEEDS, HIDDEN = range(5), 11
STAGES = ("genetic", "reduct", "drop_rows")


def our_choices(train: Dataset) -> tuple[Features, Options, int]:
    """The features, options and hysteresis that a default build settles on."""
    search = ClassifierSearch(train, Options())
    rows, trial = search.affordable(*search.smoothing())
    return rows.features, search.options, trial.hysteresis


def timed_fit(train: Dataset, features: Features, options: Options) -> tuple[Classifier, float]:
    """The CPU time is of all that follows computing the features."""
    rows, start = Rows.of(train, features, options), time.process_time()
    if options.reduct:
        rows = rows.keep(rows.reduct(options))
    return Classifier.fit(rows, HIDDEN, len(train.outputs[0].labels), options), time.process_time() - start


def accuracies(classifier: Classifier, test: Dataset, hystereses: list[int]) -> np.ndarray:
    length, skip = min(map(len, test.recordings)), classifier.features.warm_up
    scores = np.stack([classifier.scores(recording.inputs)[skip:length] for recording in test.recordings])
    truth = np.stack([recording.outputs[SETTLING_ROWS:length, 0] for recording in test.recordings])
    return 100 * (decide(scores, hystereses)[:, :, SETTLING_ROWS - skip :] == truth).mean(axis=(1, 2))


def spread(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}"


def compare(
    train: Dataset, test: Dataset, features: Features, options: Options, hysteresis: int, seeds: range = SEEDS
) -> list[object]:
    """Rows kept, CPU seconds, and the accuracy without and with hysteresis."""
    fits = [timed_fit(train, features, options.model_copy(update={"seed": seed})) for seed in seeds]
    scores = np.array([accuracies(classifier, test, [0, hysteresis]) for classifier, _ in fits])
    return [fits[0][0].rows_kept, float(np.mean([seconds for _, seconds in fits])), *map(spread, scores.T)]


def main() -> None:
    train, test = data_of(spec_of("direction"))
    features, options, hysteresis = our_choices(train)
    cases = {"None": options} | {f"`{stage}`": options.model_copy(update={stage: True}) for stage in STAGES}
    rows = [[title, *compare(train, test, features, own, hysteresis)] for title, own in cases.items()]
    update_section(PAGE, "stages", table(["Stage", "Rows kept", "CPU s", "Each sample", "With hysteresis"], rows))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
