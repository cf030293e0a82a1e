"""Recognises what a spec asks for, and reads its logs to suit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from fixwing.auto.options import AutoOptions
from fixwing.families.trajectory.places import LENGTHS, prepared
from fixwing.logs import DataSpec, load_split
from fixwing.logs.formats.layout import holds_text
from fixwing.logs.signals.geodesy import find_pairs
from fixwing.logs.signals.names import name_key
from fixwing.logs.table import ColumnError
from fixwing_codegen.errors import FixwingError
from fixwing_trainer import trajectory
from fixwing_trainer.data import Dataset
from fixwing_trainer.trajectory.structure import integrating_layout

JobKind = Literal["a prediction ahead", "a virtual sensor", "a path", "a class"]

CLASSIFIER, PATH_MODEL = "rs-ga-bp", "elman-narx"
_PREDICTORS = ("linear", "mlp", "gru", "lstm")
_MODELS: dict[JobKind, tuple[str, ...]] = {
    "a prediction ahead": _PREDICTORS,
    "a virtual sensor": (*_PREDICTORS, "free-run-narx", "fixed-rbf"),
    "a path": (PATH_MODEL,),
    "a class": (CLASSIFIER,),
}
_MOST_NUMBERED_CLASSES = 16


@dataclass
class Job:
    kind: JobKind
    horizon: int
    models: tuple[str, ...]  # that suit it, and that the options allow
    spec: DataSpec  # as those take it
    data: Dataset  # for training and validation; the search never holds the test data


def recognise(spec: DataSpec, folder: Path, options: AutoOptions) -> Job:
    def allows(model: str) -> bool:
        return model in (options.models or [model])

    def job(kind: JobKind, horizon: int, spec: DataSpec, data: Dataset) -> Job:
        if not (models := tuple(filter(allows, _MODELS[kind]))):
            raise FixwingError(f"The job is {kind}, for which [options] models may name {', '.join(_MODELS[kind])}.")
        return Job(kind, horizon, models, spec, data)

    def classes(labelled: Dataset | None = None) -> Job:
        if options.horizon:
            raise FixwingError(
                f"{spec.outputs[0]!r} holds labels, and a classifier gives the class now. Leave out horizon."
            )
        return job("a class", 0, spec, labelled or load_split(spec, folder, True)[0])

    if options.models == (CLASSIFIER,):
        return classes()
    try:
        data = load_split(spec, folder, False)[0]
    except ColumnError:
        if labelled := _with_text_labels(spec, folder):
            return classes(labelled)
        raise
    horizon = int(data.reads_outputs) if options.horizon is None else options.horizon
    if not horizon:
        is_class = allows(CLASSIFIER) and _are_numbered_classes(data)
        return classes() if is_class else job("a virtual sensor", 0, spec, data)
    if allows(PATH_MODEL) and (path := _as_path(spec, folder, data)):
        return job("a path", horizon, *path)
    return job("a prediction ahead", horizon, spec, data)


def _with_text_labels(spec: DataSpec, folder: Path) -> Dataset | None:
    """By the labels of all the logs, since one log's may all be "none"."""
    try:
        data = load_split(spec, folder, True)[0]
    except FixwingError:
        return None
    return data if holds_text(list(data.outputs[0].labels)) else None


def _are_numbered_classes(data: Dataset) -> bool:
    if len(data.outputs) > 1 or data.outputs[0].unit or data.reads_outputs:
        return False
    values = np.unique(data.output_rows())
    values = values[np.isfinite(values)]
    return 2 <= len(values) <= _MOST_NUMBERED_CLASSES and bool((values == values.round()).all())


def _as_path(spec: DataSpec, folder: Path, data: Dataset) -> tuple[DataSpec, Dataset] | None:
    """The path model feeds its positions back by itself, so they leave the inputs."""
    outputs = set(map(name_key, spec.outputs))
    controls = tuple(name for name in spec.inputs if name_key(name) not in outputs)
    lengths = [signal for signal in data.outputs if signal.unit in ("", *LENGTHS)]
    are_read = len(controls) + len(outputs) == len(spec.inputs)
    if not (controls and are_read and (len(lengths) >= 2 or find_pairs(spec.outputs))):
        return None
    spec, options = spec.model_copy(update={"inputs": controls}), trajectory.Options()
    train = load_split(spec, folder, False)[0]
    train, _ = prepared(train, train, options)
    return (spec, train) if integrating_layout(trajectory.usable(train), options).is_path else None
