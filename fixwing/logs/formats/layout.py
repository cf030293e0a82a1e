"""Finds a text table's separator, header, units row and decimal mark from where its numbers start."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise, takewhile
from statistics import median

from fixwing.logs.signals.names import name_key
from fixwing.logs.signals.units import looks_like_unit, split_unit, tidy_unit
from fixwing_codegen.errors import FixwingError

# Loose enough for any locale. Whether a cell really is a number is settled when it is read.
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+([.,\s]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # 1,234 and 1.234 can be read two ways
NO_VALUE = re.compile(r"|nan|na|n/a|null|none|-+|[-+]?inf|err(or)?|#.*[!?]|#n/a", re.IGNORECASE)
FOOTER = re.compile(r"[\W_]*(totals?|sum|average|mean)\b|```", re.IGNORECASE)
_FIXED_POINT = re.compile(r"[-+]?\d+([.,])(\d{2,})")
_STAMP = re.compile(r"[\d./ T-]*\d:\d\d:\d\d.*")
_SAMPLED_ROWS = 1000
_LONGEST_PREAMBLE = 100

Cells = list[str]


@dataclass
class TextLayout:
    separator: str
    skipped_lines: int  # before the first row of data
    names: Cells  # one for each column; "" where it has none
    units: Cells
    decimal_commas: list[bool]
    sample: list[Cells]  # the first rows of data
    numeric: list[int]  # the columns that mostly hold numbers
    usual_cells: int  # in a row of data
    above: list[Cells]  # the rows before the data

    def numbers_of(self, cells: Cells) -> Cells:
        return [cells[column] for column in self.numeric if column < len(cells)]

    def has_above(self, cells: Cells) -> bool:
        return any(_trimmed(row) == _trimmed(cells) for row in self.above)

    def fixed_decimals(self) -> dict[int, tuple[str, int]]:
        """The mark and the number of decimals of each column that is printed so, trailing zeros included."""
        found = {}
        for column in self.numeric:
            cells = [row[column] for row in self.sample if not is_missing(row[column])]
            forms = Counter((match[1], len(match[2])) for cell in cells if (match := _FIXED_POINT.fullmatch(cell)))
            keeps_zeros = sum(cell.endswith("0") for cell in cells) > 1
            for form, count in forms.most_common(1):
                if count >= 0.95 * len(cells) and keeps_zeros and column < self.usual_cells:
                    found[column] = form
        return found

    @cached_property
    def counter(self) -> tuple[int, float] | None:
        """The first column that rises from row to row, as a clock does, and its usual step."""
        for column in self.numeric:
            values = [value for row in self.sample if (value := number(row[column])) is not None]
            steps = [second - first for first, second in pairwise(values)]
            if sum(step > 0 for step in steps) > 0.9 * len(steps):
                return column, median(steps)
        return None


def split_line(line: str, separator: str) -> Cells:
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _trimmed(row: Cells) -> Cells:
    return row[: max((column + 1 for column, cell in enumerate(row) if cell), default=0)]


def names_columns(cells: Cells, names: Cells) -> bool:
    """Whether a row without numbers is a header for at least some of the same columns."""
    ours, theirs = ([name_key(split_unit(cell)[0]) for cell in row if cell] for row in (cells, names))
    return len(ours) > 1 and (ours[0] == theirs[0] or 2 * len(set(ours) & set(theirs)) >= len(theirs))


def is_missing(cell: str) -> bool:
    return bool(NO_VALUE.fullmatch(cell))


def number(cell: str) -> float | None:
    """Good enough to judge a layout by, with either decimal mark."""
    try:
        return float(cell.replace(",", ".")) if is_number(cell) else None
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_meant_as_number(cell: str) -> bool:
    """(5) and 5- are an accountant's. Reading them names the fault, which taking them as labels or names would hide."""
    return is_number(cell.strip("()-"))


def holds_text(cells: list[str]) -> bool:
    values = [cell for cell in cells if not is_missing(cell)]
    return sum(map(_is_meant_as_number, values)) * 2 < len(values)


def find_layout(head: str, where: object) -> TextLayout:
    """``head`` is the file's first lines."""
    if not head.strip():
        raise FixwingError(f"{where} is empty.")
    parsed = {separator: _rows(head, separator, where) for separator in ",;\t|" if separator in head + ",;"}
    counts = {
        separator: sum(is_number(cell) for row in list(rows.values())[-50:] for cell in row)
        for separator, rows in parsed.items()
    }
    if not any(counts.values()):
        raise FixwingError(
            f"{where} has no rows of numbers. Cells must be separated by commas, semicolons or tabs, under a header."
        )
    for separator in sorted(filter(counts.__getitem__, counts), key=lambda separator: -counts[separator]):
        if layout := _layout(_under_first_header(parsed[separator]), separator):
            return layout
    raise FixwingError(f"{where} has no header: a row above the numbers must name each of their columns.")


def _rows(head: str, separator: str, where: object) -> dict[int, Cells]:
    """The rows that are not empty, by the number of lines before each."""
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows = {}
    line = 0
    try:
        for row in islice(reader, _SAMPLED_ROWS):
            if any(cells := [cell.strip() for cell in row]):
                rows[line] = cells
            line = reader.line_num
    except csv.Error as error:
        raise FixwingError(f"{where} is not a table: line {line + 1} has an unclosed quote, or no end.") from error
    return rows


def _under_first_header(numbered: dict[int, Cells]) -> dict[int, Cells]:
    """Without the rows from where the header comes again, perhaps with other columns."""
    headers: list[Cells] = []
    has_data = False
    for line, row in numbered.items():
        if any(map(is_number, row)):
            has_data |= any(len(_trimmed(header)) <= len(row) for header in headers)
        elif has_data and any(names_columns(row, header) for header in headers):
            return {earlier: row for earlier, row in numbered.items() if earlier < line}
        elif not has_data and sum(not is_missing(cell) for cell in row) > 1 and len(headers) < _LONGEST_PREAMBLE:
            headers.append(row)
    return numbered


def _layout(numbered: dict[int, Cells], separator: str) -> TextLayout | None:
    width = max(map(len, numbered.values()))
    rows = [row + [""] * (width - len(row)) for row in numbered.values()]
    late = rows[len(rows) // 2 :][-50:]
    counts = [sum(is_number(row[place]) for row in late) for place in range(width)]
    numeric = [place for place in range(width) if counts[place] * 2 > max(counts)]

    stamped = [
        place for place in range(width) if sum(bool(_STAMP.fullmatch(row[place])) for row in late) * 2 > len(late)
    ]

    def is_data(row: Cells) -> bool:
        cells = [row[place] for place in numeric if not is_missing(row[place])]
        has_time = bool(cells and stamped) and all(_STAMP.fullmatch(row[place]) for place in stamped)
        return has_time or sum(map(_is_meant_as_number, cells)) * 2 >= len(cells) > 0

    def is_header(row: Cells) -> bool:
        # A first column without a name is the index that data frames write.
        named = all(not is_missing(row[place]) for place in numeric if place or numeric == [0])
        return named and not is_data(row)

    for start in range(1, len(rows)):
        if is_data(rows[start - 1]) or not is_data(rows[start]):
            continue
        above = list(takewhile(lambda row: not is_data(row), reversed(rows[:start])))[::-1]
        later = (
            row
            for row in rows[start : start + _LONGEST_PREAMBLE]
            if row not in above and len({row[place] for place in numeric}) == len(numeric) and not _is_units_row(row)
        )
        # Export details, such as "Rate,50", look like data until the real header turns up.
        if not any(map(is_header, above)) or any(map(is_header, later)):
            continue
        with_units = [
            place for place in range(len(above) - 1) if is_header(above[place]) and _is_units_row(above[place + 1])
        ]
        header = with_units[-1] if with_units else max(place for place, row in enumerate(above) if is_header(row))
        names = [" ".join(name.split()) for name in above[header]]
        names[0] = names[0].lstrip("#% ") or names[0]
        units = above[header + 1] if with_units else _units_above(above[:header], names)
        # Rows whose numbers are all still missing belong to the data.
        first = start - len(above) + header + 1 + bool(with_units)
        while first < start and not all(is_missing(rows[first][place]) for place in numeric):
            first += 1
        usual = Counter(map(len, list(numbered.values())[first:])).most_common(1)[0][0]
        used = max(usual, len(_trimmed(names)), max(numeric) + 1)
        sample = [row[:used] for row in rows[first:] if not any(map(is_number, row[used:]))]
        commas = _decimal_commas(sample, separator)
        skipped = list(numbered)[first]
        return TextLayout(separator, skipped, names[:used], units[:used], commas, sample, numeric, usual, rows[:first])
    return None


def _units_above(above: list[Cells], names: Cells) -> Cells:
    """Some avionics write units, or long names with their units, in the row before the short names."""
    row = [cell.lstrip("#") for cell in above[-1]] if above else []
    if sum(map(bool, row)) < max(sum(map(bool, names)) / 2, 2):
        return [""] * len(names)
    known = sum(bool(cell) and looks_like_unit(cell) for cell in row)
    is_units = known >= max(sum(map(bool, row)) / 2, 2) and not any("(" in cell[1:] for cell in row)
    units = [cell if is_units and looks_like_unit(cell) else split_unit(cell)[1] for cell in row]
    return ["" if split_unit(name)[1] else unit for name, unit in zip(names, units, strict=True)]


def _is_units_row(row: Cells) -> bool:
    cells = [cell for cell in row if cell]
    return sum(map(looks_like_unit, cells)) * 2 >= len(cells) or tidy_unit(cells[0]) in ("s", "ms", "us")


def _decimal_commas(sample: list[Cells], separator: str) -> list[bool]:
    """For each column. One that shows no decimal mark of its own follows the file."""
    columns = [[cell for cell in column if is_number(cell)] for column in zip(*sample, strict=True)]
    marks = [
        {max(",.", key=cell.rfind) for cell in column if ("," in cell or "." in cell) and not _GROUPED.fullmatch(cell)}
        for column in columns
    ]
    seen = set().union(*marks)
    grouped_commas = separator == ";" and any("," in cell for column in columns for cell in column)
    commas = "," in seen or (grouped_commas and "." not in seen)
    return [own == {","} if own else commas for own in marks]
