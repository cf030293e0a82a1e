"""Scores a candidate, in float, on training data that it was not fitted to."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fixwing.auto.job import Job
from fixwing.families import family
from fixwing.families.trajectory.places import LocalData
from fixwing_codegen.arrays import Floats
from fixwing_codegen.compile.costs import rough_instructions
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.verify.quickest import simulate
from fixwing_trainer import circle, trajectory
from fixwing_trainer.data import Dataset, Recording, by_run, no_progress, split_like
from fixwing_trainer.prediction.series import at_most
from fixwing_trainer.splits import equal_stretches, folds_by_run, hold_out, hold_out_by_class
from fixwing_trainer.trajectory.baselines import HISTORY

_FOLDS = 4
_BLOCKS = 48  # in all the folds
_LEAST_BLOCK_ROWS = 16
_LEAST_FOLD = 0.1  # of the rows
_CLASS_SHARE, _LEAST_SPELLS = 0.3, 8
_PIECE_ROWS, _PIECE_LEADS, _CLASS_PIECE_ROWS = 512, 3, 4096
_MOST_HELD_ROWS = 1 << 16  # in one fold
_CODES_IN_RANGE = 1 << 15


class Candidate(NamedTuple):
    model: str
    options: dict[str, Any]


@dataclass(eq=False)
class Trial:
    """Of one candidate, on the folds that it has been through."""

    candidate: Candidate
    instructions: int = 0
    losses: list[Floats] = field(default_factory=list)  # by fold, [blocks, outputs]: mean squared error, or share wrong
    refusal: str = ""  # why it could not be trained


@dataclass
class Fold:
    kept: Dataset
    pieces: list[Recording]  # of the held-out data, all of one length, so that they run side by side


@dataclass
class Validation:
    job: Job
    folds: list[Fold]

    @classmethod
    def of(cls, job: Job, lead: int) -> Self:
        """No candidate is scored on the first ``lead`` rows of a piece, in which some are warming up."""
        if job.kind == "a path":
            return cls(job, [Fold(job.data, [])])  # its trainer cross-validates
        if job.kind == "a class":
            kept, held = _class_split(job.data)
            return cls(job, [Fold(kept, _pieces(held, 0, _CLASS_PIECE_ROWS))])
        length = max(_PIECE_ROWS, _PIECE_LEADS * (lead + job.horizon))
        folds = [
            Fold(kept, _pieces(_rounded(held, job.data), lead + job.horizon, length)) for kept, held in _folds(job.data)
        ]
        return cls(job, [fold for fold in folds if fold.pieces])

    def run(self, order: tuple[Candidate, int]) -> Trial:
        """One candidate on one fold."""
        candidate, fold = order[0], self.folds[order[1]]
        chosen = family(candidate.model)
        options, data = chosen.Options(**candidate.options), replace(fold.kept, notes=[])
        try:
            if isinstance(options, trajectory.Options) and self.job.kind == "a path":
                return _try_path(candidate, data, options)
            graph = chosen.train(data, options, no_progress)
        except FixwingError as error:
            return Trial(candidate, refusal=str(error))
        losses = _block_means(self._losses(candidate.model, graph, fold.pieces), _BLOCKS // len(self.folds))
        return Trial(candidate, rough_instructions(graph, ("step",)), [losses])

    def _losses(self, model: str, graph: Graph, pieces: list[Recording]) -> Floats:
        """[rows, outputs], for the rows that are to be scored, and NaN where the model gives nothing yet."""
        results = simulate(graph, [{"in": piece.inputs} for piece in pieces])
        predicted = np.concatenate([family(model).align(graph.interface, result) for result in results])
        measured = np.concatenate([piece.outputs for piece in pieces])
        scored = np.isfinite(measured).any(axis=1)
        predicted, measured = predicted[scored], measured[scored]
        if self.job.kind != "a class":
            return circle.differences(predicted, measured, self.job.data.outputs) ** 2
        _, classes, counts = np.unique(measured[:, 0], return_inverse=True, return_counts=True)
        weights = counts.mean() / counts[classes, None]  # every class counts alike
        return np.where(np.isnan(predicted), np.nan, weights * (predicted != measured))


def _try_path(candidate: Candidate, data: Dataset, options: trajectory.Options) -> Trial:
    graph, errors = trajectory.try_forecasts(data, options, data.geodetic if isinstance(data, LocalData) else None)
    ages = np.concatenate([np.arange(len(recording)) for recording in trajectory.usable(data).recordings])
    squares = np.where(ages >= min(HISTORY, ages.max() // 3), (errors**2).sum(axis=(1, 2)), np.nan)
    return Trial(candidate, rough_instructions(graph, ("step", "forecast")), [_block_means(squares[:, None], _BLOCKS)])


def usual_spell(data: Dataset) -> float | None:
    """The median rows from one change of class to the next, if the runs have enough such changes."""
    classes = split_like(data.classes(), data.recordings)
    spells = [end - start for own in classes for start, end in equal_stretches(own)[1:-1]]
    return float(np.median(spells)) if len(spells) >= _LEAST_SPELLS else None


def _class_split(data: Dataset) -> tuple[Dataset, Dataset]:
    """If it can, it leaves the changes of class in the held-out part, so that a slow answer is charged for."""
    kept, held = hold_out(data, _CLASS_SHARE)
    if usual_spell(data) and np.array_equal(np.unique(kept.classes()), np.unique(held.classes())):
        return kept, held
    return hold_out_by_class(data, _CLASS_SHARE)


def _folds(data: Dataset) -> list[tuple[Dataset, Dataset]]:
    """Whole runs are left out in turn, as the next flight will be new too. Runs too few or unequal are cut."""
    parts = folds_by_run(data.recordings, _FOLDS)
    rows = np.bincount([fold for fold, _ in parts], [len(part) for _, part in parts])
    if len(by_run(data.recordings)) < _FOLDS or rows.min() < _LEAST_FOLD * data.rows:
        parts = folds_by_run([replace(part, name="") for part in data.recordings], _FOLDS)
    return [
        (
            replace(data, recordings=[part for fold, part in parts if fold != held]),
            replace(data, recordings=[part for fold, part in parts if fold == held]),
        )
        for held in reversed(range(_FOLDS))
    ]


def _rounded(held: Dataset, whole: Dataset) -> Dataset:
    """As the code will get its inputs, since a model that amplifies their rounding looks perfect in float."""
    steps = np.ptp(whole.input_rows(), axis=0) / _CODES_IN_RANGE
    rng = np.random.default_rng(0)
    noisy = [
        replace(part, inputs=part.inputs + steps * rng.uniform(-0.5, 0.5, part.inputs.shape))
        for part in held.recordings
    ]
    return replace(held, recordings=noisy)


def _pieces(held: Dataset, lead: int, length: int) -> list[Recording]:
    """They overlap by ``lead`` rows. Those, and the padding of a short one, have no outputs to be scored on."""
    if not (length := min(length, max(map(len, held.recordings), default=0))) > lead:
        return []
    starts = [(part, start) for part in held.recordings for start in range(0, len(part) - lead, length - lead)]
    pieces = []
    for place in at_most(_MOST_HELD_ROWS // length, np.arange(len(starts)), np.random.default_rng(0)):
        whole, start = starts[place]
        part = whole[start : start + length]
        outputs = np.full((length, part.outputs.shape[1]), np.nan)
        outputs[lead : len(part)] = part.outputs[lead:]
        inputs = np.pad(part.inputs, ((0, length - len(part)), (0, 0)), "edge")
        pieces.append(Recording(part.name, inputs, outputs, np.arange(length)))
    return pieces


def _block_means(losses: Floats, most: int) -> Floats:
    """Neighbouring rows are not independent, but long blocks of them nearly are. NaN for a block with no loss."""
    blocks = np.array_split(losses, int(np.clip(len(losses) // _LEAST_BLOCK_ROWS, 1, most)))
    counts = np.array([(~np.isnan(block)).sum(axis=0) for block in blocks])
    return np.array([np.nansum(block, axis=0) for block in blocks]) / np.where(counts, counts, np.nan)
