"""What a log says of its own positions: the rows that have no fix, and the moments at which an estimator was reset."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from fixwing.logs.notes import Notes
from fixwing.logs.signals.geodesy import find_pairs
from fixwing.logs.table import ColumnError, LogTable
from fixwing_codegen.arrays import Bools, Floats, Ints

_NO_FIX = "Rows with no position fix"
_FIX_3D = 3
_LEAST_SATELLITES = 4
_MOST_FILLED_ROWS, _LEAST_FILLED_GAPS = 10, 8
_USUAL, _ROUGHEST = 0.95, 2.0  # a quantile of the changes in speed, and its limit over that at fixes
_NO_FIX_TEXT = re.compile(r"v|void|no|none|false|invalid|no[ _-]?(fix|gps|soln)|.*_no_(fix|gps)|2d([ _-]?fix)?", re.I)
_ALTITUDE = re.compile(r"alt(itude)?([_ ].*)?|height([_ ].*)?", re.I)
_METRES = re.compile(r"(east|north|up|down)(_m)?", re.I)
_RECEIVER = r"(gps|gnss)[_ ]?"

# An estimator's flag or counter, and the fields of its topic that it speaks for. These are PX4's.
_VALID = {"xy_valid": "x|y", "z_valid": "z", "lat_lon_valid": "lat|lon", "alt_valid": "alt|alt_ellipsoid"}
_COUNTERS = {
    "xy_reset_counter": "x|y",
    "z_reset_counter": "z",
    "vxy_reset_counter": "v?[xy]",
    "vz_reset_counter": "v?z",
    "heading_reset_counter": "heading",
    "lat_lon_reset_counter": "lat|lon",
    "alt_reset_counter": "alt|alt_ellipsoid",
    "reset_counter": r"position\[\d\]|[xyz]|east_m|north_m|up_m|lat|lon",
}
# ArduPilot logs the size of each core's last reset, and which core leads, in a message of their own.
_CORE_POSITION = re.compile(r"([XN]KF)([16])(\[\d+\])?\.P[NE]")
_LEADING_POSITION = re.compile(r"POS\.(Lat|Lng|Alt|RelHomeAlt|RelOriginAlt)")
_CORE_STATUS = re.compile(r"[XN]KF[49](\[\d+\])?\.(OFN|OFE|PI)")


def _by_fix_type(values: Floats) -> Bools:
    return values < _FIX_3D


def _by_flag(values: Floats) -> Bools:
    return values <= 0


def _by_unknown_scale(values: Floats) -> Bools:
    """ROS has -1 for no fix, autopilots 3 for a full one, and other loggers 0 for none. A constant tells nothing."""
    if (values < 0).any() or not (values > 0).any():
        return values < 0
    return _by_fix_type(values) if (values == _FIX_3D).any() else _by_flag(values)


def _by_satellites(values: Floats) -> Bools:
    return (values < _LEAST_SATELLITES) & (values > 0).any()


# What a receiver says of its fix, the most telling first.
_STATUSES: dict[str, Callable[[Floats], Bools]] = {
    rf"GPS\d?(\[\d+\])?\.Status|(.*\.)?({_RECEIVER})?fix[_ ]?type": _by_fix_type,
    rf"(.*\.)?(({_RECEIVER})?fix[_ ]?|{_RECEIVER}|pos(ition)?[_ ])(qual(ity)?|valid|ok)": _by_flag,
    rf"(.*\.)?(({_RECEIVER}|has_)?fix([_ ]?(status|mode))?|{_RECEIVER}status)|.*status\.status": _by_unknown_scale,
    # A bare SAT is the static air temperature.
    rf"(.*\.)?({_RECEIVER})?(n|num)?[_ ]?(sats|satellites|(?<=[nm])sat)([_ ](used|visible))?": _by_satellites,
}


def blank_unfixed(table: LogTable, numbers: Mapping[str, Floats], notes: Notes) -> dict[str, Bools]:
    """Among these columns of the table, turn each position that its log disowns into NaN, in place.

    Those that the logger has filled in between close fixes stay. Their rows are returned, by column.
    """
    kept: dict[str, Bools] = {}
    pairs = find_pairs(table.units)
    found = [*_unfixed_by_estimator(table, numbers), *_unfixed_by_receiver(table, numbers)]
    for _, latitude, longitude in pairs:
        if latitude in numbers and longitude in numbers:
            at_zero = (numbers[latitude] == 0) & (numbers[longitude] == 0)
            found.append(("a position of 0, 0", [latitude, longitude], at_zero))
    for source, columns, unfixed in found:
        filled = _filled(np.column_stack([numbers[column] for column in columns]), unfixed)
        if count := np.count_nonzero(filled):
            notes.count(
                f"Positions filled in between fixes, as {source} shows, where no forecast starts or ends", count
            )
            kept |= dict.fromkeys(columns, filled)
        rows = unfixed & ~filled
        spoilt = np.logical_or.reduce([rows & np.isfinite(numbers[column]) for column in columns])
        notes.count(f"{_NO_FIX}, as {source} shows, in which the position is taken as empty", np.count_nonzero(spoilt))
        for column in columns:
            numbers[column][rows] = np.nan
    return kept


def _filled(positions: Floats, unfixed: Bools) -> Bools:
    """The short gaps between fixes, if the track goes on through them as smoothly as elsewhere."""
    short = np.zeros(len(unfixed), bool)
    gaps = np.flatnonzero(np.diff(unfixed, prepend=False, append=False)).reshape(-1, 2)
    gaps = gaps[(np.diff(gaps)[:, 0] <= _MOST_FILLED_ROWS) & (gaps[:, 0] > 0) & (gaps[:, 1] < len(unfixed))]
    if len(gaps) < _LEAST_FILLED_GAPS:
        return short
    for start, end in gaps:
        short[start:end] = True
    jolts = np.abs(np.diff(positions, 2, axis=0))
    known = np.isfinite(jolts).all(axis=1)
    at_fixes, in_gaps = jolts[known & ~(unfixed[:-2] | unfixed[1:-1] | unfixed[2:])], jolts[known & short[1:-1]]
    moves = np.diff(positions, axis=0)[short[1:]].any(axis=1)  # a receiver with no fix repeats its last
    if not len(at_fixes) or not len(in_gaps) or moves.mean() < _USUAL:
        return np.zeros_like(short)
    is_smooth = np.quantile(in_gaps, _USUAL, axis=0) <= _ROUGHEST * np.quantile(at_fixes, _USUAL, axis=0)
    return short & is_smooth.all() & np.isfinite(positions).all(axis=1)


def why_unfixed(notes: list[str]) -> str:
    """To follow a message that a signal is empty."""
    found = [note for note in notes if note.startswith(_NO_FIX)]
    return f" {' '.join(found)} To use such positions all the same, set `missing = []` in [data]." if found else ""


def _unfixed_by_estimator(table: LogTable, numbers: Mapping[str, Floats]) -> Iterator[tuple[str, list[str], Bools]]:
    for flag, columns in _companions(_VALID, table, numbers).items():
        if (rows := _says_no_fix(table, numbers, flag, _by_flag)) is not None:
            yield _field(flag), columns, rows


def _unfixed_by_receiver(table: LogTable, numbers: Mapping[str, Floats]) -> Iterator[tuple[str, list[str], Bools]]:
    pairs = find_pairs(table.units)
    groups = {
        prefix: [
            *pair,
            *(other for other in table.units if other.startswith(prefix) and _ALTITUDE.fullmatch(other[len(prefix) :])),
        ]
        for prefix, *pair in pairs
    } or {"": [name for name in table.units if _METRES.fullmatch(name)]}
    for prefix, group in groups.items():
        if not (columns := [name for name in group if name in numbers]):
            continue
        # With two receivers, or an estimator's position beside a receiver's, a status speaks only for its own.
        own = [name for name in table.units if name.startswith(prefix) or (len(groups) == 1 and "." not in prefix)]
        own = [name for name in own if not any(len(other) > len(prefix) and name.startswith(other) for other in groups)]
        if not (status := _most_telling_status(own)) or (rows := _says_no_fix(table, numbers, *status)) is None:
            continue
        if not prefix:
            columns = [name for name in columns if not _is_barometric(name, numbers[name][rows])]
        if columns:
            yield _field(status[0]), columns, rows


def _most_telling_status(names: list[str]) -> tuple[str, Callable[[Floats], Bools]] | None:
    for form, rule in _STATUSES.items():
        for name in names:
            if re.fullmatch(form, name, re.I):
                return name, rule
    return None


def _is_barometric(name: str, unfixed: Floats) -> bool:
    """An altitude that goes on changing without a fix is not the receiver's."""
    return bool(_ALTITUDE.fullmatch(name) and np.count_nonzero(_changes(unfixed)) > len(unfixed) / 4 + 1)


def _says_no_fix(
    table: LogTable, numbers: Mapping[str, Floats], name: str, rule: Callable[[Floats], Bools]
) -> Bools | None:
    if table.holds_text(name):
        text = table.read([], [name]).texts[name]
        return np.array([*(bool(_NO_FIX_TEXT.fullmatch(value)) for value in text.values), False])[text.codes]
    values = _column(table, numbers, name)
    return None if values is None else rule(values)


def count_resets(table: LogTable, tables: Sequence[LogTable], numbers: Mapping[str, Floats]) -> Ints | None:
    """For each row, a number that changes whenever an estimator resets one of these columns; None if none does."""
    counters = (_column(table, numbers, name) for name in _companions(_COUNTERS, table, numbers))
    counts: list[Ints] = [np.cumsum(_changes(values), dtype=np.int64) for values in counters if values is not None]
    is_ardupilots = any(_CORE_POSITION.fullmatch(name) or _LEADING_POSITION.fullmatch(name) for name in numbers)
    if is_ardupilots and table.clock:
        for other in tables:
            if other.clock and (statuses := _core_statuses(other, numbers)):
                found = other.read([other.clock, *statuses]).numbers
                moments = found[other.clock][np.logical_or.reduce([_changes(found[name]) for name in statuses])]
                times = table.read([table.clock]).numbers[table.clock]
                counts.append(np.searchsorted(np.sort(moments), times, "right"))
    total = np.sum(counts, axis=0)
    return total if total.any() else None


def _core_statuses(other: LogTable, numbers: Mapping[str, Floats]) -> list[str]:
    """The columns of another ArduPilot message whose changes are resets of these positions."""
    statuses = [name for name in other.units if _CORE_STATUS.fullmatch(name)]
    if not statuses or any(map(_LEADING_POSITION.fullmatch, numbers)):
        return statuses
    cores = filter(None, map(_CORE_POSITION.fullmatch, numbers))
    own = {f"{core[1]}{int(core[2]) + 3}{core[3] or ''}.{field}" for core in cores for field in ("OFN", "OFE")}
    return [name for name in statuses if name in own]


def _changes(values: Floats) -> Bools:
    rows = np.flatnonzero(np.isfinite(values))
    changes = np.zeros(len(values), bool)
    changes[rows[1:]] = np.diff(values[rows]) != 0
    return changes


def _companions(kinds: Mapping[str, str], table: LogTable, numbers: Mapping[str, Floats]) -> dict[str, list[str]]:
    """The table's columns of these kinds, each with those among ``numbers`` that it speaks for."""
    found = {}
    for name in table.units:
        if fields := kinds.get(_field(name)):
            pattern = re.escape(name.removesuffix(_field(name))) + f"({fields})"
            found[name] = [column for column in numbers if re.fullmatch(pattern, column)]
    return {name: columns for name, columns in found.items() if columns}


def _field(name: str) -> str:
    return name.rpartition(".")[2]


def _column(table: LogTable, numbers: Mapping[str, Floats], name: str) -> Floats | None:
    try:
        return numbers[name] if name in numbers else table.read([name]).numbers[name]
    except ColumnError:  # the spec did not ask for it, so it must not stop the reading
        return None
