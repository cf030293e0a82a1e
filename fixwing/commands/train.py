"""``train``: from a spec to a float model."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from fixwing.auto.options import AutoOptions
from fixwing.auto.record import SearchRecord
from fixwing.families import AUTO, family
from fixwing.folder.files import FileKind, replacing
from fixwing.folder.provenance import of_training
from fixwing.logs import load_split
from fixwing.spec.file import Spec, read_spec
from fixwing.spec.validation import validate
from fixwing_codegen.compile.summary import summarised
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.evaluate import Run
from fixwing_codegen.graph.model import FloatModel
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.quantize.guards import guarded
from fixwing_codegen.quantize.outliers import without_outliers
from fixwing_trainer.data import Dataset, Progress, Recording, TrainerOptions, no_progress

Options = TypeVar("Options", bound=TrainerOptions)

_EXCERPTS, _EXCERPT_ROWS = 32, 320  # of the training data, which give the model its ranges and its stimuli


@dataclass
class Trained:
    model: FloatModel
    train: Dataset
    test: Dataset
    search: SearchRecord | None = None  # that chose it

    @cached_property
    def test_runs(self) -> list[Run]:
        """Every test row, as firmware would pass it."""
        interface = guarded(self.model.interface)
        return [family(interface.family).samples(interface, recording) for recording in self.test.recordings]


def train(
    spec: str | PathLike[str],
    output: str | PathLike[str],
    *,
    jobs: int | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> Path:
    """Train the model that a spec describes, and write it as ONNX. It carries its own ranges, and no logged row."""
    spec_path, path = Path(spec), Path(output)
    if path.suffix.lower() != ".onnx":  # which also keeps a slip from overwriting the spec or a log
        raise FixwingError(f"A model's name ends in .onnx, and {path} does not.")
    settings = read_spec(spec_path)
    with replacing(
        path, *settings.sources(spec_path), kind=FileKind("model", b"fixwing.format"), force=force
    ) as staged:
        staged.write_bytes(fit(settings, spec_path, jobs, progress).model.proto.SerializeToString())
    return path


def fit(spec: Spec, spec_path: Path, jobs: int | None, progress: Progress) -> Trained:
    if spec.model != AUTO:
        return _fit_named(spec, spec_path, jobs, progress)
    from fixwing.commands.choose import choose  # it imports every trainer

    def fit_choice(named: Spec) -> tuple[FloatModel, Trained]:
        trained = _fit_named(named, spec_path, jobs, progress)
        return trained.model, trained

    trained, record = choose(spec, spec_path, _options(AutoOptions, spec, spec_path, jobs), fit_choice, progress)
    return replace(trained, search=record)


def _options(kind: type[Options], spec: Spec, spec_path: Path, jobs: int | None) -> Options:
    parallel = {"jobs": jobs} if jobs is not None and "jobs" in kind.model_fields else {}
    return validate(kind, spec.options | parallel, f"{spec_path}, [options]")


def _fit_named(spec: Spec, spec_path: Path, jobs: int | None, progress: Progress) -> Trained:
    chosen = family(spec.model)
    options = _options(chosen.Options, spec, spec_path, jobs)
    progress("Reading logs", 0.0)
    train, test = chosen.prepared(*load_split(spec.data, spec_path.parent, chosen.classifies), options)
    progress("Reading logs", 1.0)
    # Matrices this small gain nothing from threads, whose number would also change the last bits of the result.
    with threadpool_limits(1):
        graph = chosen.train(train, options, progress)
    interface = graph.interface
    interface.family = spec.model
    interface.sample_period = train.sample_period
    interface.details["data"] = spec.data.selection.model_dump(mode="json")
    excerpts = [chosen.samples(interface, part) for part in _excerpts(train, interface.warm_up)]
    everything = [chosen.samples(interface, recording) for recording in train.recordings]
    excerpts, notes = without_outliers(interface, excerpts)
    train.notes += notes
    model = FloatModel.from_graph(graph, excerpts, [])
    model = summarised(model, import_graph(model), excerpts, everything).described()
    return Trained(model.with_provenance(of_training(spec, spec_path, train, test)), train, test)


def _excerpts(data: Dataset, warm_up: int) -> list[Recording]:
    """Stretches around every signal's extremes and steepest steps, and more spread evenly over the rest."""
    lead = max(warm_up, _EXCERPT_ROWS // 2)
    length = lead + _EXCERPT_ROWS // 2
    if data.rows <= _EXCERPTS * _EXCERPT_ROWS and len({len(recording) for recording in data.recordings}) < 8:
        return data.recordings
    ends = np.cumsum([len(recording) for recording in data.recordings])
    values = np.hstack([data.input_rows(), data.output_rows()])
    steps = np.abs(np.diff(values, axis=0, prepend=values[:1]))
    steps[ends[:-1]] = 0
    extremes = [np.nan_to_num(measure, nan=-np.inf).argmax(axis=0) for measure in (values, -values, steps)]
    rows = [*np.concatenate(extremes), *np.linspace(0, data.rows - 1, _EXCERPTS, dtype=int)]
    starts: dict[tuple[int, int], None] = {}
    for row in rows:
        number = int(np.searchsorted(ends, row, side="right"))
        size = len(data.recordings[number])
        # The row comes late in its excerpt, when windows and filters have filled.
        start = (row - (ends[number] - size)) // 64 * 64 - lead
        starts[number, int(max(min(start, size - length), 0))] = None
    return [data.recordings[number][start : start + length] for number, start in starts]
