"""What every trainer is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel, ConfigDict

from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_codegen.graph.interface import Signal

UNLABELLED = -1  # the class of a row that has no label

# Told what is being done, and the share of it that is finished.
Progress = Callable[[str, float], None]


def no_progress(task: str, done: float) -> None:
    pass


class TrainerOptions(BaseModel):
    """The spec's ``[options]``. Each trainer adds its own."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = 0


@dataclass
class Recording:
    """Evenly spaced samples with no gap: a run, or an unbroken part of one."""

    name: str  # of the run; its parts share it
    inputs: Floats  # [rows, inputs], all finite
    outputs: Floats  # [rows, outputs]; NaN where a measurement is absent; for a classifier, the label's index
    rows: Ints  # where each sample stands in its log
    lost: Bools | None = None  # [rows, inputs]: where the log had no usable value, and ``inputs`` has a stand-in

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, part: slice) -> "Recording":
        lost = None if self.lost is None else self.lost[part]
        return Recording(self.name, self.inputs[part], self.outputs[part], self.rows[part], lost)


@dataclass
class Dataset:
    recordings: list[Recording]
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]  # a classifier's one output has ``labels``
    sample_period: float | None = None  # seconds
    notes: list[str] = field(default_factory=list)  # what reading the logs found and did

    @property
    def rows(self) -> int:
        return sum(map(len, self.recordings))

    @property
    def reads_outputs(self) -> bool:
        """Whether any output is also an input."""
        return not {signal.name for signal in self.inputs}.isdisjoint(signal.name for signal in self.outputs)

    def input_rows(self) -> Floats:
        """Of all the recordings, end to end."""
        return np.concatenate([recording.inputs for recording in self.recordings])

    def output_rows(self) -> Floats:
        return np.concatenate([recording.outputs for recording in self.recordings])

    def classes(self) -> Ints:
        return np.concatenate([classes_of(recording) for recording in self.recordings])


def classes_of(recording: Recording) -> Ints:
    return np.nan_to_num(recording.outputs[:, 0], nan=UNLABELLED).astype(np.int64)


def by_run(recordings: Sequence[Recording]) -> dict[str, list[Recording]]:
    runs: dict[str, list[Recording]] = {}
    for recording in recordings:
        runs.setdefault(recording.name, []).append(recording)
    return runs


def run_numbers(data: Dataset) -> Ints:
    """For each row of the joined recordings, its run."""
    numbers = {name: number for number, name in enumerate(by_run(data.recordings))}
    lengths = [len(recording) for recording in data.recordings]
    return np.repeat([numbers[recording.name] for recording in data.recordings], lengths)


def end_to_end(parts: Sequence[Recording]) -> Recording:
    """Parts of one run as one recording, whatever lay between them."""
    return Recording(
        parts[0].name,
        np.concatenate([part.inputs for part in parts]),
        np.concatenate([part.outputs for part in parts]),
        np.concatenate([part.rows for part in parts]),
    )


def split_like(rows: np.ndarray, recordings: Sequence[Recording]) -> list[np.ndarray]:
    """From a value for each row of all the recordings, those of each."""
    return np.split(rows, np.cumsum([len(recording) for recording in recordings])[:-1])
