"""Takes named signals out of a log's tables, each with its own times."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fixwing.logs.cleaning.fixes import blank_unfixed, count_resets
from fixwing.logs.cleaning.sentinels import blank_sentinels
from fixwing.logs.notes import Notes
from fixwing.logs.selection import Reading
from fixwing.logs.signals.conversion import converted
from fixwing.logs.signals.derived import derived_signals
from fixwing.logs.signals.names import find_name, in_unit_of, name_key
from fixwing.logs.signals.units import split_unit, tidy_unit, was_misspelt
from fixwing.logs.table import LogTable, Text
from fixwing.logs.timing.clock import to_seconds, typical_step, usual_run_column, usual_time_column
from fixwing.logs.timing.stamps import evened, without_strays
from fixwing_codegen.arrays import Bools, Floats, Ints
from fixwing_codegen.errors import FixwingError, nearest_hint


@dataclass
class Topic:
    """Signals that share their rows, under the names by which they were asked for."""

    numbers: dict[str, Floats] = field(default_factory=dict)
    texts: dict[str, Text] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    seconds: Floats | None = None
    origin: float = 0.0  # the Unix time from which dates count
    runs: Text | None = None
    run_name: str | None = None
    time_name: str | None = None
    keys: dict[str, Floats | Text] = field(default_factory=dict)  # the run and time columns, as the log has them
    row_count: int = 0
    resets: Ints | None = None  # for each row, a number that changes when an estimator resets one of the signals
    filled: dict[str, Bools] = field(default_factory=dict)  # the rows in which a position is the logger's estimate

    @property
    def period(self) -> float | None:
        return None if self.seconds is None else typical_step(self.seconds)


def signal_units(table: LogTable) -> dict[str, str]:
    """Everything that a table offers, derived signals included."""
    return table.units | {name: signal.unit for name, signal in derived_signals(table).items()}


@dataclass
class TopicReader:
    tables: Sequence[LogTable]
    where: object
    reading: Reading
    notes: Notes
    model_period: float | None = None
    for_model: bool = False  # a log to predict on may name its time otherwise and have no runs; its keys are kept
    # By name: the model's, or those of the logs read before. Signals are converted to them, and new ones are added.
    agreed_units: dict[str, str] = field(default_factory=dict)

    def read(self, numbers: Sequence[str], texts: Sequence[str] = (), optional: Collection[str] = ()) -> list[Topic]:
        """A topic for each table that has one of these signals."""
        offers = [signal_units(table) for table in self.tables]
        units = {name: unit for offer in offers for name, unit in offer.items()}
        columns = {}
        for name in (*numbers, *texts):
            if column := find_name(name, units, self.where):
                columns[name] = column
            elif name in optional:
                self.notes.add(f"The log has no column {name}, so the model ran without measurements of it.")
            else:
                raise FixwingError(f"{self.where} has no column {name!r}. {nearest_hint(name, units)}")
        topics = []
        for table, offer in zip(self.tables, offers, strict=True):
            own_numbers = {name: columns[name] for name in numbers if columns.get(name) in offer}
            own_texts = {name: columns[name] for name in texts if columns.get(name) in offer}
            if own_numbers or own_texts:
                topics.append(self.topic(table, own_numbers, own_texts))
        return topics

    def topic(self, table: LogTable, numbers: Mapping[str, str], texts: Mapping[str, str]) -> Topic:
        """``numbers`` and ``texts`` give the column for each name."""
        run = self._key_column(table, self.reading.run, usual_run_column(table), self.for_model)
        clock = usual_time_column(table)
        lenient = self.for_model or len(self.tables) > 1 or bool(table.clock)
        time = self._key_column(table, self.reading.time, clock, lenient)
        if self.reading.time and not time:
            raise FixwingError(f"{self.where} has no time column {self.reading.time!r}, so its rate cannot be checked.")
        dates = [time] if time and table.holds_text(time) else []
        derived = {column: signal for column, signal in derived_signals(table).items() if column in numbers.values()}
        plain: list[str] = []
        for wanted in numbers.values():
            plain += derived[wanted].sources if wanted in derived else [wanted]
        as_numbers = list(plain)
        as_texts = list(texts.values())
        if time and not dates:
            as_numbers.append(time)
        if run:
            as_texts.append(run)
        if self.for_model:
            as_texts += dates
        found = table.read(list(dict.fromkeys(as_numbers)), list(dict.fromkeys(as_texts)), dates)
        units = signal_units(table)
        for name, unit in self.reading.units.items():
            # What the spec says of "time" must not overrule a log that calls it "time_s".
            column = find_name(name, units, self.where)
            if column and (not units[column] or name_key(name) == name_key(column)):
                units[column] = tidy_unit(unit)
        topic = Topic(run_name=run, time_name=time, resets=count_resets(table, self.tables, found.numbers))
        filled = blank_unfixed(table, found.numbers, self.notes) if self.reading.missing != () else {}
        for name, column in numbers.items():
            for source in filled.keys() & (derived[column].sources if column in derived else {column}):
                topic.filled[name] = topic.filled.get(name, False) | filled[source]
        if run:
            topic.runs = _filled_down(found.texts[run])
            topic.keys[run] = found.texts[run]
        if time:
            times, unit = (found.dates[time], "s") if dates else (found.numbers[time], units[time])
            sound = without_strays(times, topic.runs, self.notes)
            topic.seconds, topic.origin = to_seconds(sound, unit, time, self.where, self.notes, self.model_period)
            if self.for_model:
                topic.keys[time] = found.texts[time] if dates else times
        for column in dict.fromkeys(plain):
            if column != time:
                blank_sentinels(found.numbers[column], column, self.reading.missing, self.notes)
        if topic.seconds is not None and not table.has_exact_clock:
            signals = [values for column, values in found.numbers.items() if column != time]
            topic.seconds = evened(topic.seconds, topic.runs, signals, self.notes, trusted=bool(table.clock))
        for column, signal in derived.items():
            found.numbers[column] = signal.convert([found.numbers[source] for source in signal.sources], topic.runs)[
                signal.part
            ]
        topic.numbers = {name: found.numbers[column] for name, column in numbers.items()}
        topic.texts = {name: found.texts[column] for name, column in texts.items()}
        topic.units = {name: units[column] for name, column in numbers.items()}
        self._convert(topic, numbers)
        topic.row_count = max([*map(len, found.numbers.values()), *(len(text.codes) for text in found.texts.values())])
        return topic

    def _convert(self, topic: Topic, columns: Mapping[str, str]) -> None:
        for name, column in columns.items():
            unit = topic.units[name]
            wanted = self.agreed_units.get(name)
            source = "the model" if self.for_model else "an earlier log"
            if not wanted and name_key(name) != name_key(column) and in_unit_of(name, column):
                wanted = split_unit(name)[1]
                source = "its name"
            if not wanted or (self.for_model and was_misspelt(wanted, name, unit)):
                wanted = unit
            values = converted(topic.numbers[name], unit, wanted)
            if values is None:
                raise FixwingError(
                    f"{self.where} has {name!r} in {unit}, but {source} has it in {wanted}, "
                    "and Fixwing cannot convert the one to the other."
                )
            if values is not topic.numbers[name]:
                self.notes.count(f"Values of {name} converted from {unit} to {wanted}", len(values))
            topic.numbers[name] = values
            topic.units[name] = self.agreed_units[name] = wanted

    def _key_column(self, table: LogTable, wanted: str | None, usual: str | None, lenient: bool) -> str | None:
        if not wanted:
            return usual if wanted is None else None
        column = find_name(wanted, table.units, self.where)
        if not column and not lenient:
            raise FixwingError(f"{self.where} has no column {wanted!r}. {nearest_hint(wanted, table.units)}")
        return column or usual


def _filled_down(runs: Text) -> Text:
    """People write a run's name only in its first row."""
    if runs.codes.min(initial=0) >= 0:
        return runs
    named = np.maximum.accumulate(np.where(runs.codes >= 0, np.arange(len(runs.codes)), 0))
    return Text(runs.codes[named], runs.values)
