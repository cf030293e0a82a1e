"""Reads a spec's logs, and divides them into training and test data."""

import glob
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from fixwing.logs.cleaning.fixes import why_unfixed
from fixwing.logs.condition import Condition
from fixwing.logs.formats import open_tables
from fixwing.logs.notes import Notes
from fixwing.logs.sampling import Sampler
from fixwing.logs.selection import DataSpec
from fixwing.logs.signals.meaning import describe_signals
from fixwing.logs.signals.names import find_name, label_key, name_key, natural_order
from fixwing.logs.table import LogTable
from fixwing.logs.timing.timeline import is_slower, model_period
from fixwing.logs.topics import TopicReader, signal_units
from fixwing_codegen.errors import FixwingError, nearest_hint
from fixwing_codegen.graph.interface import Signal
from fixwing_trainer.data import Dataset, Recording
from fixwing_trainer.splits import hold_out, hold_out_by_class

_MOST_LABELS = 256
_CLASSIFIER_STAND_IN = 8  # rows: a break would cost its averages a long warm-up, and they hardly feel a held sample
_NO_LABEL = {"nan", "n/a", "#n/a"}


@dataclass(eq=False)
class _Run:
    path: Path
    name: str  # as its file has it
    recordings: list[Recording]


def load_split(spec: DataSpec, folder: Path, classifies: bool) -> tuple[Dataset, Dataset]:
    """The training and the test data. Paths are relative to ``folder``."""
    _check_names(spec, classifies)
    notes = Notes()
    train_files, test_files = _files(spec.train, folder), _files(spec.test, folder)
    units: dict[str, str] = {}  # the first log that states one settles it
    files = dict.fromkeys(train_files + test_files)
    samplers = {path: _sampler(path, spec, classifies, notes, units) for path in files}
    _check_unit_keys(spec, samplers.values())
    _check_kept(spec.where, [[samplers[path] for path in side] for side in (train_files, test_files) if side])
    labels = _labels(samplers.values(), spec.outputs[0], notes) if classifies else ()
    period = 1 / spec.rate if spec.rate else model_period([samplers[path].timeline for path in train_files])
    for path in train_files:
        if not spec.rate and path not in test_files and is_slower(samplers[path].timeline.period, period):
            notes.count(f"Rows of {path.name}, a short and slower log, left out", samplers.pop(path).lead.row_count)
    numbers = {name: units[name] for name in spec.inputs + (() if classifies else spec.outputs)}
    signals = describe_signals(numbers, spec, list(samplers.values()), notes)
    for sampler in samplers.values():
        sampler.screen(signals.values())
        sampler.agree(signals.values())
    runs = _runs(samplers.values(), period, labels)

    tested = []
    if spec.test or spec.test_runs:
        tested = _matching(runs, test_files or train_files, spec.test_runs, "test_runs")
    offered = _matching(runs, train_files, spec.train_runs, "train_runs")
    if spec.train_runs and not spec.test_runs and set(offered) < set(tested):
        tested = _without(tested, offered)  # one file on both sides, divided by train_runs
    trained = _without(offered, tested)
    if spec.train_runs or not spec.test_runs:
        notes.count("Runs named for both training and testing, used only for testing", len(offered) - len(trained))
    trained = _without_copies(trained, tested, notes)
    if not trained:
        raise FixwingError("All the training data is also test data, so nothing is left to train on.")

    data = Dataset(
        [recording for run in trained for recording in run.recordings],
        tuple(signals[name] for name in spec.inputs),
        tuple(signals.get(name) or Signal(name, labels=labels) for name in spec.outputs),
        period,
        notes.lines(),
    )
    if tested:
        train = data
        test = replace(data, recordings=[recording for run in tested for recording in run.recordings])
    elif classifies:
        train, test = hold_out_by_class(data, spec.test_share)
    else:
        train, test = hold_out(data, spec.test_share)
    _check_measured(train, "training")
    _check_measured(test, "test")
    return train, test


def _check_names(spec: DataSpec, classifies: bool) -> None:
    if classifies and len(spec.outputs) > 1:
        raise FixwingError("A classifier has one output: the column of labels.")
    if classifies and name_key(spec.outputs[0]) in map(name_key, spec.inputs):
        raise FixwingError(f"The label {spec.outputs[0]!r} is also an input, so the model would be told its answer.")


def _check_unit_keys(spec: DataSpec, samplers: Iterable[Sampler]) -> None:
    clocks = [spec.time, *(topic.time_name for sampler in samplers for topic in sampler.topics)]
    conditions = Condition(spec.where).names if spec.where else []
    signals = dict.fromkeys(filter(None, (*spec.inputs, *spec.outputs, *clocks, *conditions)))
    for name in spec.units:
        if name_key(name) not in map(name_key, signals):
            raise FixwingError(f"`units` names {name!r}, which the spec does not use. {nearest_hint(name, signals)}")


def log_files(spec: DataSpec, folder: Path) -> list[Path]:
    return _files(spec.train + spec.test, folder)


def _files(patterns: Sequence[str], folder: Path) -> list[Path]:
    files: dict[Path, None] = {}
    for pattern in patterns:
        exact = folder / Path(pattern).expanduser()
        matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
        found = [exact] if exact.exists() else [folder / name for name in sorted(matches, key=natural_order)]
        if not found:
            near = sorted(path.name for path in exact.parent.iterdir()) if exact.parent.is_dir() else []
            raise FixwingError(f"No file matches {exact}. {nearest_hint(exact.name, near) if near else ''}".strip())
        files |= dict.fromkeys(path.parent.resolve() / path.name for path in found)  # a link keeps its extension
    return list(files)


def _sampler(path: Path, spec: DataSpec, classifies: bool, notes: Notes, units: dict[str, str]) -> Sampler:
    numbers, texts = (spec.inputs, spec.outputs) if classifies else (spec.inputs + spec.outputs, ())
    where = Condition(spec.where) if spec.where else None
    with open_tables(path, spec, notes) as tables:
        if where:
            numbers, texts = _with_condition(numbers, texts, where, tables, path)
        topics = TopicReader(tables, path, spec, notes, agreed_units=units).read(numbers, texts)
    return Sampler(path, topics, spec.inputs, spec.outputs, spec, notes, spec.span, where)


def _with_condition(
    numbers: tuple[str, ...], texts: tuple[str, ...], where: Condition, tables: Sequence[LogTable], path: Path
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The signals to read as numbers and as text, with those of the condition."""
    units = {name: unit for table in tables for name, unit in signal_units(table).items()}
    for name in where.names:
        if not (column := find_name(name, units, path)):
            raise FixwingError(
                f"where: {path} has no column {name!r}. Text belongs in quotes. {nearest_hint(name, units)}"
            )
        if name in where.compared_with_text or any(
            column in table.units and table.holds_text(column) for table in tables
        ):
            if name not in texts:
                texts += (name,)
        elif name not in numbers + texts:
            numbers += (name,)
    return numbers, texts


def _check_kept(where: str | None, sides: list[list[Sampler]]) -> None:
    for side in sides:
        if not any(sampler.kept is None or sampler.kept.any() for sampler in side):
            others = f", nor of {len(side) - 1} more logs," if len(side) > 1 else ""
            raise FixwingError(f"where: no row of {side[0].path}{others} meets {where!r}.")


def _labels(samplers: Iterable[Sampler], name: str, notes: Notes) -> tuple[str, ...]:
    """Each in its most common spelling."""
    counts: Counter[str] = Counter()
    for sampler in samplers:
        topic = next(topic for topic in sampler.topics if name in topic.texts)
        text = topic.texts[name]
        rows = sampler.timeline.rows if sampler.kept is None else np.flatnonzero(sampler.kept)
        codes, uses = np.unique(text.codes[rows] if topic is sampler.lead else text.codes, return_counts=True)
        counts.update({text.values[code]: int(count) for code, count in zip(codes, uses, strict=True) if code >= 0})
    labels: dict[str, str] = {}
    for label, count in counts.most_common():
        if label_key(label) not in _NO_LABEL and (usual := labels.setdefault(label_key(label), label)) != label:
            notes.count(f"Labels {label!r} taken as {usual!r}", count)
    if not 0 < len(labels) <= _MOST_LABELS:
        raise FixwingError(f"{name!r} has {len(labels):,} different labels. A classifier takes 2 to {_MOST_LABELS}.")
    return tuple(sorted(labels.values(), key=natural_order))


def _runs(samplers: Iterable[Sampler], period: float | None, labels: Sequence[str]) -> list[_Run]:
    runs: dict[tuple[Path, str], _Run] = {}
    for sampler in samplers:
        if period and sampler.timeline.seconds is None and not sampler.reading.rate:
            raise FixwingError(f"{sampler.path} has no time column, so its rate cannot be compared with the others'.")
        for recording in sampler.recordings(period, labels, _CLASSIFIER_STAND_IN if labels else 0):
            key = sampler.path, recording.name
            runs.setdefault(key, _Run(*key, [])).recordings.append(recording)
    # Trainers tell runs apart by name, and files may reuse one.
    uses = Counter(name for _, name in runs)
    files = _short_names({path for path, _ in runs})
    for run in runs.values():
        if uses[run.name] > 1:
            for recording in run.recordings:
                recording.name = f"{files[run.path]}:{run.name}"
    return list(runs.values())


def _short_names(paths: set[Path]) -> dict[Path, str]:
    """Each with no more of its folders than tell it from the others, since run names reach the report."""
    names: dict[Path, str] = {}
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        ends = Counter(path.parts[-depth:] for path in paths)
        names = {path: "/".join(path.parts[-depth:]) for path in paths if ends[path.parts[-depth:]] == 1} | names
    return names


def _matching(runs: list[_Run], files: list[Path], patterns: Sequence[str], key: str) -> list[_Run]:
    paths = set(files)
    runs = [run for run in runs if run.path in paths]
    chosen: set[_Run] = set()
    for pattern in patterns:
        found = [
            run
            for run in runs
            if any(name == pattern or fnmatchcase(name, pattern) for name in (run.name, run.recordings[0].name))
        ]
        if not found:
            hint = nearest_hint(pattern, dict.fromkeys(run.name for run in runs))
            raise FixwingError(f"{key}: no run matches {pattern!r}. {hint}")
        chosen.update(found)
    return [run for run in runs if run in chosen or not patterns]


def _without(runs: list[_Run], others: list[_Run]) -> list[_Run]:
    excluded = set(others)
    return [run for run in runs if run not in excluded]


def _without_copies(trained: list[_Run], tested: list[_Run], notes: Notes) -> list[_Run]:
    """A log saved under two names must not end up on both sides."""

    def fingerprint(run: _Run) -> tuple[int, bytes, bytes]:
        first = run.recordings[0]
        stride = len(first) // 1000 + 1
        return sum(map(len, run.recordings)), first.inputs[::stride].tobytes(), first.outputs[::stride].tobytes()

    if len({run.path for run in trained + tested}) == 1:
        return trained
    homes = {fingerprint(run): run.path for run in tested}
    kept = [run for run in trained if homes.setdefault(fingerprint(run), run.path) == run.path]
    notes.count("Training runs that are copies of runs in another file, left out", len(trained) - len(kept))
    return kept


def _check_measured(data: Dataset, side: str) -> None:
    if data.rows < 2:
        raise FixwingError(f"The log is too short: it leaves {data.rows} of its rows as {side} data.")
    for column, signal in enumerate(data.outputs):
        if all(np.isnan(recording.outputs[:, column]).all() for recording in data.recordings):
            raise FixwingError(f"The output {signal.name!r} is empty in all the {side} data.{why_unfixed(data.notes)}")
