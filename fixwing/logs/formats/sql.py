"""Tables that DuckDB reads: delimited text and Parquet."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import duckdb
import numpy as np

from fixwing.logs.formats.layout import NO_VALUE, holds_text, is_missing
from fixwing.logs.notes import Notes
from fixwing.logs.table import ColumnError, LogColumns, LogTable, Text
from fixwing_codegen.arrays import Floats
from fixwing_codegen.errors import FixwingError

# Stands for a cell that has digits and is no number. A few are damage; more are a format that we would misread.
_GARBLED = -1.7e308
_GARBLED_SHARE = 0.001
_FEW_GARBLED = 3
_TIMES = ["%H:%M:%S", "%H:%M:%S.%n", "%H:%M:%S,%n", "%H:%M", "%I:%M:%S %p", "%I:%M:%S.%n %p", "%I:%M %p"]
_DAY_FIRST = ["%d/%m/%y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y"]
_MONTH_FIRST = ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y", "%b %d, %Y", "%b %d %Y", "%B %d, %Y"]
_YEAR_FIRST = ["%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"]
_TIME_OF_DAY = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M|Z)?"
_DATE = r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}|[A-Za-z]{3,9} \d\d?,? \d{4}|(19|20)\d\d[01]\d[0-3]\d"
_DAY = 86400
_LONGEST_PAUSE = 3600


@dataclass
class SqlColumn:
    sql: str
    unit: str = ""
    sample: Sequence[str] = ()  # its first cells, if it is stored as text
    stored_as_text: bool = True
    decimal_comma: bool = False

    @property
    def starts_empty(self) -> bool:
        return self.stored_as_text and all(map(is_missing, self.sample))

    def is_mostly(self, pattern: str) -> bool:
        cells = [cell for cell in self.sample if cell]
        return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) * 2 > len(cells)


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that fetches no extension, prints nothing, and writes no file."""
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
    )
    try:
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        yield connection
    except RuntimeError as error:
        if "interrupted" in str(error):  # DuckDB drops whatever a signal's handler raises during a query
            raise KeyboardInterrupt from error
        raise
    finally:
        connection.interrupt()  # or closing would wait for the query's other threads
        connection.close()


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


class SqlTable(LogTable):
    def __init__(
        self,
        where: object,
        relation: str,
        columns: Sequence[tuple[str, SqlColumn]],
        notes: Notes,
        time_format: str | None,
        row_filter: str = "true",
    ) -> None:
        super().__init__(where, {name: column.unit for name, column in columns})
        self._relation = relation
        self._columns = columns
        self._notes = notes
        self._time_format = time_format
        self._row_filter = row_filter

    def holds_text(self, name: str) -> bool:
        return holds_text(self._telling_cells(name))

    def _telling_cells(self, name: str) -> list[str]:
        column = dict(self._columns)[name]
        return self._later_values[name] if column.starts_empty else list(column.sample)

    @cached_property
    def _later_values(self) -> dict[str, list[str]]:
        """The least and greatest value of each column whose first cells tell nothing, as with a label of "none"."""
        cells = {name: f"trim({column.sql})" for name, column in self._columns if column.starts_empty}
        values = (f"FILTER (NOT regexp_full_match({sql}, {literal(NO_VALUE.pattern)}, 'i'))" for sql in cells.values())
        ends = (f"[min({sql}) {own}, max({sql}) {own}]" for sql, own in zip(cells.values(), values, strict=True))
        with self._database() as database:
            query = f"SELECT {', '.join(ends)} FROM {self._relation} WHERE {self._row_filter}"
            (found,) = database.execute(query).fetchall()
        return {name: list(filter(None, own)) for name, own in zip(cells, found, strict=True)}

    def holds_times(self, name: str) -> bool:
        column = dict(self._columns)[name]
        return len(set(column.sample)) > 2 and column.is_mostly(r"(.*\D)?\d\d?:\d\d:\d\d.*")

    def read(self, numbers: Sequence[str], texts: Sequence[str] = (), dates: Sequence[str] = ()) -> LogColumns:
        with self._database() as database:
            return self._read(database, numbers, texts, dates)

    @contextmanager
    def _database(self) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with connect() as database:
                yield database
        except duckdb.Error as error:
            raise FixwingError(f"{self.where} {_complaint(str(error))}") from error

    def _read(
        self, database: duckdb.DuckDBPyConnection, numbers: Sequence[str], texts: Sequence[str], dates: Sequence[str]
    ) -> LogColumns:
        readings = {name: self._date_readings(database, name) for name in dates}
        floats = [_number(self._column(name)) for name in numbers] + [sql for name in dates for sql in readings[name]]
        # Text comes as hashes, because a Python string for each row would take most of the time and memory.
        cells = [f"coalesce({self._column(name).sql}::VARCHAR, '')" for name in texts]
        selected = [f"coalesce({sql}, 'nan'::DOUBLE)" for sql in floats] + [f"hash({sql})" for sql in cells]
        query = ", ".join(f"{sql} AS r{place}" for place, sql in enumerate(selected))
        found = database.execute(f"SELECT {query} FROM {self._relation} WHERE {self._row_filter}").fetchnumpy()
        arrays = iter(found.values())
        return LogColumns(
            numbers={name: self._checked(database, name, np.asarray(next(arrays))) for name in numbers},
            dates={name: self._agreed(name, [np.asarray(next(arrays)) for _ in readings[name]]) for name in dates},
            texts={
                name: self._text(database, sql, np.asarray(next(arrays)))
                for name, sql in zip(texts, cells, strict=True)
            },
        )

    def _column(self, name: str) -> SqlColumn:
        first, *others = (column for other, column in self._columns if other == name)
        if any(other.sample != first.sample for other in others):
            raise ColumnError(name, f"{self.where} has {len(others) + 1} columns named {name!r}. Rename all but one.")
        return first

    def _text(self, database: duckdb.DuckDBPyConnection, sql: str, hashes: np.ndarray) -> Text:
        query = f"SELECT hash(cell) AS key, cell FROM (SELECT DISTINCT {sql} AS cell FROM {self._relation}) ORDER BY 1"
        found = database.execute(query).fetchnumpy()
        codes = np.searchsorted(found["key"], hashes)
        # Some values may be only in rows that were left out, which cost too much to look for twice.
        return Text.tidied(codes, np.where(np.bincount(codes, minlength=len(found["key"])), found["cell"], ""))

    def _checked(self, database: duckdb.DuckDBPyConnection, name: str, values: Floats) -> Floats:
        column = self._column(name)
        garbled = values == _GARBLED
        if not np.any(values > _GARBLED) and self.holds_text(name):
            example = max(self._telling_cells(name))
            raise ColumnError(name, f"{self.where}: {name!r} holds text such as {example!r}, not numbers.")
        allowed = max(_GARBLED_SHARE * len(values), min(len(values) / 50, _FEW_GARBLED))
        if (count := np.count_nonzero(garbled)) > allowed:
            query = f"SELECT {column.sql} FROM {self._relation} WHERE {_number(column)} = {_GARBLED} LIMIT 1"
            raise ColumnError(
                name,
                f"{self.where}: {name!r} has {database.execute(query).fetchall()[0][0]!r} in row "
                f"{garbled.argmax() + 1:,} of the data, which is not a plain number ({count:,} such cells). "
                f"Write it like -1234{',' if column.decimal_comma else '.'}5, with no unit or thousands separator.",
            )
        self._notes.count(f"Garbled cells of {name}, taken as empty", count)
        values[garbled] = np.nan
        return values

    def _dated(self, name: str) -> SqlColumn:
        """A column of times of day, joined to the nearest column of dates if there is one."""
        time = self._column(name)
        place = [other for other, _ in self._columns].index(name)
        if not time.is_mostly(_TIME_OF_DAY) or not re.search("%-?[dj]", self._time_format or "%d"):
            return time
        for _, (_, date) in sorted(enumerate(self._columns), key=lambda column: abs(column[0] - place + 0.1)):
            if date.is_mostly(_DATE):
                sample = [
                    f"{day} {hour}" if day and hour else "" for day, hour in zip(date.sample, time.sample, strict=True)
                ]
                return SqlColumn(f"(trim({date.sql}) || ' ' || trim({time.sql}))", sample=sample)
        return time

    def _date_readings(self, database: duckdb.DuckDBPyConnection, name: str) -> list[str]:
        """The ways to read a column as seconds that suit most of its first cells."""
        column = self._dated(name)
        cells = [cell for cell in column.sample if cell] or self._telling_cells(name)
        counts = ", ".join(f"count({way})" for way in _ways_to_seconds("cell", self._time_format))
        scores = database.execute(f"SELECT {counts} FROM unnest(?::VARCHAR[]) AS cells(cell)", [cells]).fetchall()[0]
        if max(scores) * 2 <= len(cells):
            raise ColumnError(
                name,
                f"{self.where}: {name!r} holds times such as {cells[0]!r}, which Fixwing cannot read. "
                "Write plain numbers, with their unit in the header, or give the dates' form in [data], "
                'like time_format = "%d/%m/%Y %H:%M:%S".',
            )
        ways = _ways_to_seconds(f"{column.sql}::VARCHAR", self._time_format)
        best = [way for way, score in zip(ways, scores, strict=True) if score == max(scores)]
        return best[:1] if scores[0] == max(scores) else best

    def _agreed(self, name: str, readings: list[Floats]) -> Floats:
        """Day first or month first matters only if it changes the steps between rows, and both leave a long pause."""
        fewest = min(np.count_nonzero(np.isnan(seconds)) for seconds in readings)
        readings = [seconds for seconds in readings if np.count_nonzero(np.isnan(seconds)) == fewest]
        for other in readings[1:]:
            known = np.isfinite(readings[0] + other)
            steps = np.abs(np.diff([readings[0][known], other[known]]))
            pauses = steps[:, np.abs(steps[0] - steps[1]) > 1].max(axis=1, initial=0)
            if pauses.min() > _LONGEST_PAUSE:
                raise ColumnError(
                    name,
                    f"{self.where}: dates such as {self._dated(name).sample[0]!r} in {name!r} could have the day or "
                    'the month first. Say which in [data], like time_format = "%d/%m/%Y %H:%M:%S".',
                )
            if pauses[1] < pauses[0]:
                readings[0] = other
        return _past_midnight(readings[0]) if self._dated(name).is_mostly(_TIME_OF_DAY) else readings[0]


def _past_midnight(seconds: Floats) -> Floats:
    """Times of day that have no date, as seconds since the first midnight."""
    known = np.flatnonzero(np.isfinite(seconds))
    of_day = seconds[known] % _DAY
    steps = np.diff(of_day, prepend=of_day[:1])
    seconds[known] = of_day - _DAY * np.cumsum(np.sign(steps) * (np.abs(steps) > _DAY - _LONGEST_PAUSE))
    return seconds


def _number(column: SqlColumn) -> str:
    if not column.stored_as_text:
        return f"{column.sql}::DOUBLE"
    cell = f"translate({column.sql}, ',.', '.,')" if column.decimal_comma else column.sql
    return f"""coalesce(
        try_cast({cell} AS DOUBLE),
        try_cast(translate({cell}, '\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"', '-') AS DOUBLE),
        try_cast(trim({cell}) AS BOOLEAN)::DOUBLE,
        CASE WHEN regexp_matches({cell}, '^[^#]*\\pN[^#]*$') THEN {_GARBLED} END)"""


def _ways_to_seconds(cell: str, time_format: str | None) -> list[str]:
    """ISO 8601 comes first, and needs no second opinion."""

    def parsed(formats: list[str]) -> str:
        return f"epoch(try_strptime(trim({cell}), [{', '.join(map(literal, formats))}]))"

    if time_format:
        return [parsed([time_format])]
    return [
        f"epoch(try_cast(replace({cell}, ',', '.') AS TIMESTAMPTZ))",
        *(
            parsed([*map(" ".join, product(days, _TIMES)), *days])  # spreadsheets write midnight as the date alone
            for days in (_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST)
        ),
        parsed([*_TIMES, "%M:%S.%n"]),
    ]


def _complaint(message: str) -> str:
    """DuckDB's own words name a temporary file, and options that users cannot set."""
    line = re.search(r"CSV Error on Line: (\d+)", message)
    if not line:
        return f"cannot be read: {message.splitlines()[0]}"
    cause = "has more cells than the header" if "Expected Number of Columns" in message else "has a stray quote"
    return f"cannot be read: line {line[1]} {cause}."
