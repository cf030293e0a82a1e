"""Brings a log's positions into the form that a path model takes, and back: metres, in stretches with no jump."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fixwing.logs.signals import geodesy
from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.interface import Signal
from fixwing_trainer import circle, trajectory
from fixwing_trainer.data import Dataset, Recording
from fixwing_trainer.trajectory.details import Geodetic
from fixwing_trainer.trajectory.jumps import cut_at_jumps, usual_jolts
from fixwing_trainer.trajectory.structure import integrating_layout

_FARTHEST = 250_000.0  # metres from an origin, where the plane shortens a step by 0.08%
_AGREEING = 5  # fixes that settle an origin, and that show the vehicle to have left it
_BLOCK_ROWS = 4096
_TELLING_ROWS = 50
LENGTHS = {"m", "cm", "mm", "km", "ft"}


@dataclass
class LocalData(Dataset):
    """Its latitude and longitude have become north and east."""

    geodetic: Geodetic | None = None
    names: dict[str, str] = field(default_factory=dict)  # theirs, by the log's


@dataclass
class Leg:
    """Part of a recording, in metres from an origin of its own."""

    recording: Recording
    geodetic: Geodetic
    origin: Floats
    unit: float  # of the log, in radians
    ends: circle.Ends  # of the log's longitudes, in radians

    def as_logged(self, predicted: Floats) -> Floats:
        """[rows, outputs] in the log's order and unit."""
        result = predicted[:, np.argsort(_order(self.geodetic, predicted.shape[1]))]
        columns = _columns(self.geodetic)
        latitude, longitude = geodesy.to_geodetic(result[:, columns[1]], result[:, columns[0]], self.origin)
        result[:, columns] = np.c_[latitude, circle.wrapped(longitude, self.ends)] / self.unit
        if self.unit == geodesy.COUNT:
            result[:, columns] = result[:, columns].round()
        return result


def prepared(train: Dataset, test: Dataset, options: trajectory.Options) -> tuple[Dataset, Dataset]:
    """In metres, and for a path cut at its jumps. The training data says what is a jump."""
    if geodetic := _find_geodetic(train):
        train, test = _localised(train, geodetic), _localised(test, geodetic)
    known = trajectory.usable(train)
    lengths = [output for output, signal in enumerate(known.outputs) if not signal.wraps]
    if len(lengths) < 2:
        return train, test
    usual = dict(zip(lengths, usual_jolts(known, lengths), strict=True))
    smooth, jumps = _cut(known, usual)
    _, test_jumps = _cut(test, usual)
    if not jumps + test_jumps:
        return train, test
    # A jump can hide that an output is a position, so that is asked of data which is cut at every output's jumps.
    mostly_whole = sum(len(part) for part in smooth.recordings if len(part) >= _TELLING_ROWS) > known.rows / 2
    layout = integrating_layout(trajectory.usable(smooth) if mostly_whole else known, local_options(options, train))
    if not layout.is_path:
        return train, test
    usual = {output: usual[output] for output in np.flatnonzero(layout.axes).tolist()}
    train, jumps = _cut(train, usual)
    test, test_jumps = _cut(test, usual)
    if count := jumps + test_jumps:
        train.notes.append(f"Jumps in position, as when an estimator is reset, which no window spans: {count:,}.")
    return train, test


def local_options(options: trajectory.Options, data: Dataset) -> trajectory.Options:
    """With the model's names for latitude and longitude."""
    if not isinstance(data, LocalData) or options.integrating is None:
        return options
    return options.model_copy(update={"integrating": tuple(data.names.get(name, name) for name in options.integrating)})


def _cut(data: Dataset, usual: dict[int, float]) -> tuple[Dataset, int]:
    parts = [recording[part] for recording in data.recordings for part in cut_at_jumps(recording, usual)]
    cuts = len(parts) - len(data.recordings)
    usable = [part for part in parts if len(part) > 1]
    return replace(data, recordings=usable or parts), cuts


def _find_geodetic(data: Dataset) -> Geodetic | None:
    names = [signal.name for signal in data.outputs]
    if not (pairs := geodesy.find_pairs(names)):
        return None
    if len(pairs) > 1:
        raise FixwingError(f"A model follows one position, and {pairs[0].latitude} and {pairs[1].latitude} are two.")
    prefix, latitude, longitude = pairs[0]
    unit = data.outputs[names.index(latitude)].unit
    if unit in LENGTHS:  # lateral and longitudinal
        return None
    north, east = (f"{prefix}{axis}_m" for axis in ("north", "east"))
    if twice := {north, east} & {signal.name for signal in data.inputs + data.outputs}:
        raise FixwingError(f"{latitude} and {longitude} are modelled as {north} and {east}, so leave out {min(twice)}.")
    return Geodetic(
        latitude=names.index(latitude), longitude=names.index(longitude), north=north, east=east, radians=unit == "rad"
    )


def _localised(data: Dataset, geodetic: Geodetic) -> LocalData:
    outputs = list(data.outputs)
    names = {}
    for column, name in zip(_columns(geodetic), (geodetic.north, geodetic.east), strict=True):
        names[outputs[column].name] = name
        outputs[column] = Signal(name, unit="m")
    return LocalData(
        [leg.recording for recording in data.recordings for leg in legs(recording, geodetic)],
        data.inputs,
        tuple(outputs[output] for output in _order(geodetic, len(outputs))),
        data.sample_period,
        data.notes,
        geodetic,
        names,
    )


def legs(recording: Recording, geodetic: Geodetic) -> Iterator[Leg]:
    """The whole recording, with a new origin wherever it has gone far from the last."""
    logged = recording.outputs[:, _columns(geodetic)].T
    unit = geodesy.unit_size(*logged, radians=geodetic.radians)
    # Firmware has its fixes in whole counts, so the model must learn, and its gate allow for, their rounding.
    fixes = np.round(logged * (unit / geodesy.COUNT)) * geodesy.COUNT
    fixes[:, ~geodesy.has_fix(*fixes)] = np.nan
    ends = (0.0, 2 * np.pi) if (fixes[1] > np.pi + geodesy.COUNT).any() else (-np.pi, np.pi)
    known = np.flatnonzero(np.isfinite(fixes[0]))
    first = 0
    while first < len(recording):
        known = known[np.searchsorted(known, first) :]
        origin = _origin(fixes[:, known[:_AGREEING]])
        end = _departure(fixes, known, origin)
        part = recording[first:end]
        east, north, up = geodesy.to_local(fixes[:, first:end], origin)
        outputs = part.outputs.copy()
        outputs[:, _columns(geodetic)] = np.where(_is_far(east, north, up), np.nan, [north, east]).T
        yield Leg(replace(part, outputs=outputs[:, _order(geodetic, outputs.shape[1])]), geodetic, origin, unit, ends)
        first = end


def _origin(fixes: Floats) -> Floats:
    """The one of these that is nearest to the others."""
    if not fixes.size:
        return np.zeros(2)
    apart = np.linalg.norm(geodesy.to_local(fixes, fixes[..., None]), axis=0)
    return fixes[:, apart.sum(axis=1).argmin()]


def _departure(fixes: Floats, known: Ints, origin: Floats) -> int:
    """The first row of several fixes in a row that are far from the origin, or else the number of rows."""
    for start in range(0, len(known) - _AGREEING + 1, _BLOCK_ROWS):
        rows = known[start : start + _BLOCK_ROWS + _AGREEING - 1]
        gone = sliding_window_view(_is_far(*geodesy.to_local(fixes[:, rows], origin)), _AGREEING).all(axis=1)
        if gone.any():
            return int(rows[gone.argmax()])
    return fixes.shape[1]


def _is_far(east: Floats, north: Floats, up: Floats) -> Bools:
    return east**2 + north**2 + up**2 > _FARTHEST**2


def _columns(geodetic: Geodetic) -> list[int]:
    return [geodetic.latitude, geodetic.longitude]


def _order(geodetic: Geodetic, count: int) -> list[int]:
    """The log's column for each of the model's outputs. A frame turns two that lie side by side."""
    first, second = sorted(_columns(geodetic))
    return sorted(range(count), key=lambda output: first + 0.5 if output == second else output)
