"""From a log's topics to recordings: every signal's value at each tick, from the past only."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from fixwing.logs.cleaning.glitches import find_glitches
from fixwing.logs.cleaning.sentinels import NINES
from fixwing.logs.condition import Column, Condition
from fixwing.logs.notes import Notes
from fixwing.logs.selection import Selection
from fixwing.logs.signals.angles import bring_within
from fixwing.logs.signals.names import label_key
from fixwing.logs.signals.tracks import Track
from fixwing.logs.table import Text
from fixwing.logs.timing.clock import typical_step
from fixwing.logs.timing.timeline import GAP, Ticks, Timeline, order_rows, pick_ticks
from fixwing.logs.topics import Topic
from fixwing_codegen.arrays import Bools, Floats, Ints, latest_true
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.interface import Signal
from fixwing_trainer.circle import turn_of
from fixwing_trainer.data import Recording

_STALE = 3.0  # in a signal's own periods: an older sample is not held
_NO_ROWS = np.zeros(0, int)
_ROUNDING = 1e-6  # of a full scale: its ends may be logged in single precision
_MOST_BEYOND = 0.1  # of a signal's samples


@dataclass
class Sampler:
    """One file's signals. The rows of its leading topic are what ``Recording.rows`` counts."""

    path: Path
    topics: list[Topic]
    inputs: Sequence[str]
    outputs: Sequence[str]
    reading: Selection
    notes: Notes
    span: tuple[float, float] | None = None
    where: Condition | None = None

    def __post_init__(self) -> None:
        self.lead = self._leading_topic()
        if not self.lead.row_count:
            raise FixwingError(f"{self.path} has no rows of data.")
        for topic in self.topics:
            if topic.seconds is not None and topic.origin != self.lead.origin:
                topic.seconds = topic.seconds + (topic.origin - self.lead.origin)
                topic.origin = self.lead.origin
            # A position that was filled in draws on the next fix, so it stays only where it can be marked as such.
            for name in list(topic.filled):
                if name in self.inputs or topic is not self.lead:
                    topic.numbers[name][topic.filled.pop(name)] = np.nan
        self.timeline: Timeline = order_rows(self.lead, self.span, self.path, self.notes)
        self.units = {name: unit for topic in self.topics for name, unit in topic.units.items()}
        rows = self.timeline.rows
        self._order = slice(None) if len(rows) == self.lead.row_count and (rows[1:] > rows[:-1]).all() else rows
        self._glitches: dict[str, Ints] = {}  # rows of each signal's topic
        self.kept = None if self.where is None else self._keep(self.where)  # by row of the leading topic

    def _leading_topic(self) -> Topic:
        """The slowest that has an output, so that every step has a fresh measurement; else the fastest."""
        if len(self.topics) > 1 and any(topic.seconds is None for topic in self.topics):
            first, second = (next(iter(topic.numbers | topic.texts)) for topic in self.topics[:2])
            raise FixwingError(
                f"{self.path}: {first!r} and {second!r} have different rows, and no times to join them by."
            )
        modelled = [
            topic for topic in self.topics if (topic.numbers | topic.texts).keys() & {*self.inputs, *self.outputs}
        ]
        by_rate = sorted(modelled, key=lambda topic: topic.period or np.inf)
        with_outputs = [topic for topic in by_rate if not topic.numbers.keys().isdisjoint(self.outputs)]
        return with_outputs[-1] if with_outputs else by_rate[0]

    def _keep(self, where: Condition) -> Bools:
        """Each signal of the condition stands until its next value. Other rows are emptied, to sway no search."""
        line = self.timeline
        columns = dict[str, Column]()
        every_row = Ticks(slice(None), line.seconds, np.zeros(len(line.rows), bool))
        for topic in self.topics:
            for name in topic.numbers.keys() & where.names:
                values = topic.numbers[name]
                columns[name] = np.append(values, np.nan)[self._latest(topic, np.isfinite(values), every_row)]
            for name in topic.texts.keys() & where.names:
                text = topic.texts[name]
                codes = np.append(text.codes, -1)[self._latest(topic, text.codes >= 0, every_row)]
                columns[name] = Text(codes, text.values)
        kept = np.zeros(self.lead.row_count, bool)
        kept[line.rows] = where.holds(columns)
        self.notes.count("Rows that do not meet `where`, left out", len(line.rows) - np.count_nonzero(kept))
        self.lead.numbers = {name: np.where(kept, values, np.nan) for name, values in self.lead.numbers.items()}
        return kept

    def _topic_of(self, name: str) -> Topic:
        return next(topic for topic in self.topics if name in topic.numbers)

    def track(self, name: str) -> Track:
        topic = self._topic_of(name)
        if topic is self.lead:
            return Track.of(topic.numbers[name][self._order], self.timeline.starts)
        return Track.of(topic.numbers[name], np.zeros(1, int))

    def screen(self, signals: Iterable[Signal]) -> None:
        """Empty the cells that hold glitches."""
        signals = list(signals)
        for topic in self.topics:
            own = [signal for signal in signals if signal.name in topic.numbers]
            for signal in own:
                if signal.full_scale:
                    self._blank_beyond(signal.name, *signal.full_scale)
            if self.reading.glitches:
                turns = [turn_of(signal.wraps) if signal.wraps else None for signal in own]
                for signal, places in zip(
                    own, find_glitches([self.track(signal.name) for signal in own], turns), strict=True
                ):
                    rows = self.timeline.rows[places] if topic is self.lead else places
                    if self.reading.missing is not None:  # which says that these, unless it lists them, are readings
                        rows = rows[~np.isin(topic.numbers[signal.name][rows], NINES)]
                    self._blank(signal.name, rows, "wild values or lone spikes")

    def agree(self, signals: Iterable[Signal]) -> None:
        """Give each angle the model's convention."""
        for signal in signals:
            if signal.wraps and signal.name in self.units:
                bring_within(self._topic_of(signal.name).numbers[signal.name], signal.wraps)

    def _blank_beyond(self, name: str, low: float, high: float) -> None:
        values = self._topic_of(name).numbers[name]
        slack = _ROUNDING * max(-low, high)
        rows = np.flatnonzero((values < low - slack) | (values > high + slack))
        if len(rows) > max(_MOST_BEYOND * np.count_nonzero(np.isfinite(values)), 16):
            raise FixwingError(
                f"{self.path}: {len(rows):,} values of {name!r} lie beyond its full_scale of {low:g} to {high:g}, too "
                f"many for glitches. They run from {np.nanmin(values):g} to {np.nanmax(values):g}: check the unit."
            )
        self._blank(name, rows, "beyond its full scale")

    def _blank(self, name: str, rows: Ints, why: str) -> None:
        self.notes.count(f"Glitches in {name} ({why}), taken as empty", len(rows))
        self._topic_of(name).numbers[name][rows] = np.nan
        self._glitches[name] = np.append(self._glitches.get(name, _NO_ROWS), rows)

    def recordings(self, period: float | None, labels: Sequence[str] = (), stand_in: float = 0) -> list[Recording]:
        """An input's last good value stands in for up to ``stand_in`` lost samples in a row. Then comes a break."""
        ticks = pick_ticks(self.timeline, period, self.reading.max_gap, self.path, self.notes)
        rows = self.timeline.rows[ticks.places]
        inputs, outputs = (np.empty((len(rows), len(names))) for names in (self.inputs, self.outputs))
        wanted = np.ones(len(rows), bool) if self.kept is None else self.kept[rows]
        if not wanted.any():
            return []
        usable = wanted.copy()
        lost = None
        for column, name in enumerate(self.inputs):
            inputs[:, column] = values = self._values(name, ticks, rows, held=True)
            known = np.isfinite(values)
            if not known.any():
                raise FixwingError(f"{self.path}: the input {name!r} has no value in the rows that were read.")
            if (spoilt := self._spoilt(name, ticks, known) & wanted).any():
                inputs[:, column] = values = self._stand_in(name, values, spoilt, ticks, stand_in)
                known = np.isfinite(values)
                if count := np.count_nonzero(spoilt & known):
                    self.notes.count(f"Rows with no value of {name}, in which the last one stands in", count)
                    lost = np.zeros(inputs.shape, bool) if lost is None else lost
                    lost[:, column] = spoilt
            self.notes.count(f"Rows with no value of {name}, which no window spans", np.count_nonzero(wanted & ~known))
            usable &= known
        for column, name in enumerate(self.outputs):
            if not any(name in topic.numbers or name in topic.texts for topic in self.topics):
                outputs[:, column] = np.nan
                continue
            values = self._classes(name, ticks, rows, labels) if labels else self._values(name, ticks, rows)
            outputs[:, column] = values
            self.notes.count(f"Rows with no measurement of {name}", np.count_nonzero(np.isnan(values) & usable))

        filled = self._filled(rows)
        edges = np.flatnonzero(ticks.breaks | self._resets(ticks) | np.append(True, usable[1:] != usable[:-1]))
        runs = self.lead.runs
        file_stem = self.path.name.removesuffix(".gz").rsplit(".", 1)[0]
        recordings = []
        for start, end in pairwise([*edges.tolist(), len(rows)]):
            if usable[start]:
                name = runs.values[runs.codes[rows[start]]] if runs and runs.codes[rows[start]] >= 0 else file_stem
                recordings.append(Recording(name, inputs, outputs, rows, lost, filled)[start:end])
        if not recordings:
            raise FixwingError(
                f"{self.path} has no row with a value for every input. "
                "If they are logged in turns, give a `rate` in [data], and each is held until its next value."
            )
        return recordings

    def _filled(self, rows: Ints) -> Bools | None:
        found = [self.lead.filled[name][rows] for name in self.outputs if name in self.lead.filled]
        return np.logical_or.reduce(found) if found else None

    def _resets(self, ticks: Ticks) -> Bools:
        """The ticks that are the first to see an estimator's new state."""
        resets = np.zeros(len(ticks.breaks), bool)
        for topic in self.topics:
            if topic.resets is not None:
                latest = self._latest(topic, np.ones(topic.row_count, bool), ticks)
                resets[1:] |= (np.diff(topic.resets[latest]) != 0) & (latest[:-1] >= 0)
        self.notes.count("Resets of an estimator, which no window spans", np.count_nonzero(resets & ~ticks.breaks))
        return resets

    def _values(self, name: str, ticks: Ticks, rows: Ints, held: bool = False) -> Floats:
        """An input is ``held`` until its next sample. An output counts once, so that no model sees its own target."""
        topic = self._topic_of(name)
        values = topic.numbers[name]
        if not self._is_held(topic):
            picked = values[rows]
            if not held:
                picked[1:][rows[1:] == rows[:-1]] = np.nan
            return picked
        assert ticks.seconds is not None and topic.seconds is not None
        known = np.isfinite(values)
        latest = self._latest(topic, known, ticks)
        limit = self.reading.max_gap or _STALE * (typical_step(topic.seconds[known]) or np.inf)
        good = (latest >= 0) & (ticks.seconds - topic.seconds[latest] <= limit)
        if not held:
            good[1:] &= latest[1:] != latest[:-1]
        return np.where(good, values[latest], np.nan)

    def _is_held(self, topic: Topic) -> bool:
        """Whether a tick takes the topic's latest value, and not simply that of its own row."""
        bridges = bool(self.reading.rate or self.reading.max_gap)
        return self.timeline.seconds is not None and topic.seconds is not None and (topic is not self.lead or bridges)

    def _spoilt(self, name: str, ticks: Ticks, has_value: Bools) -> Bools:
        """The ticks whose sample of an input is empty or a glitch. A slow signal's empty cells are not samples."""
        topic = self._topic_of(name)
        if topic.seconds is None or not self._is_held(topic):
            return ~has_value
        empty = np.isnan(topic.numbers[name])
        if not empty.any():
            return np.zeros(len(has_value), bool)
        is_slow = (typical_step(topic.seconds[~empty]) or np.inf) > GAP * (topic.period or np.inf)
        return self._at(name, ticks, self._glitches.get(name, _NO_ROWS) if is_slow else np.flatnonzero(empty))

    def _at(self, name: str, ticks: Ticks, rows: Ints) -> Bools:
        """The ticks at which one of these emptied rows is later than the signal's last value."""
        topic = self._topic_of(name)
        marked = np.zeros(topic.row_count + 1, bool)
        marked[rows] = True
        return marked[self._latest(topic, marked[:-1] | np.isfinite(topic.numbers[name]), ticks)]

    def _stand_in(self, name: str, values: Floats, spoilt: Bools, ticks: Ticks, most: float) -> Floats:
        """From the past only, and never from before a break."""
        if not most:  # an empty cell may be held, at the spec's wish, but a glitch is always a break
            glitches = self._glitches.get(name, _NO_ROWS)
            return np.where(self._at(name, ticks, glitches), np.nan, values) if len(glitches) else values
        places = np.arange(len(values))
        last = np.maximum.accumulate(np.where(np.isfinite(values) | ticks.breaks | ~spoilt, places, 0))
        return np.where(places - last <= most, values[last], np.nan)

    def _latest(self, topic: Topic, known: np.ndarray, ticks: Ticks) -> Ints:
        """For each tick, the last row of a topic that is ``known`` by then, or -1."""
        if topic is self.lead:
            line = self.timeline
            places = latest_true(known[line.rows])
            in_stretch = places >= np.repeat(line.starts, line.ends - line.starts)
            return np.where(in_stretch, line.rows[places], -1)[ticks.places]
        assert topic.seconds is not None and ticks.seconds is not None
        if topic.runs or self.lead.runs:
            raise FixwingError(f"{self.path}: signals with different rows cannot be joined in a log that has runs.")
        rows = np.flatnonzero(known & np.isfinite(topic.seconds))
        rows = rows[np.argsort(topic.seconds[rows], kind="stable")]
        # A nanosecond, for the same moment reached through different units.
        return np.append(rows, -1)[np.searchsorted(topic.seconds[rows], ticks.seconds + 1e-9, side="right") - 1]

    def _classes(self, name: str, ticks: Ticks, rows: Ints, labels: Sequence[str]) -> Floats:
        """A label in a topic of its own, such as a flight mode, stands until the next."""
        topic = next(topic for topic in self.topics if name in topic.texts)
        text = topic.texts[name]
        places = {label_key(label): number for number, label in enumerate(labels)}
        classes = np.array([*(places.get(label_key(value), np.nan) for value in text.values), np.nan], float)
        if topic is self.lead:
            return classes[text.codes[rows]]
        return classes[np.append(text.codes, -1)[self._latest(topic, text.codes >= 0, ticks)]]
