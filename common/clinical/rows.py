"""From a sheet's text to values. A cell that cannot be read is listed; a column that cannot stops the reading."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from common.clinical import cells, columns
from common.clinical.cells import UNSAVED_FORMULA, BareSum, Implausible, plain
from common.clinical.notation import Ambiguous, Notation
from common.clinical.sheet import Line, Sheet
from common.errors import UserError

MAX_LISTED = 10
SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average", "median")
# Past both limits, unknown words are no slips but a code, and to count them as missing would bias the cohort.
MAX_UNREADABLE_CELLS = 4
MAX_UNREADABLE_SHARE = 0.2
MIN_TWOS = 3  # Fewer 2s, with no 1 beside them, are readings as likely as not.
ADVICE = (
    'In the config, [data.codes.COLUMN] maps your words to ours, COLUMN = "" in [data.columns] leaves a column '
    "unread, and skip_rows in [data] passes over rows under the header."
)
Parse = Callable[[str, Notation], Any]


@dataclass
class Reading:
    """What each distinct cell of a column was found to be. One that stands for missing is in none of these."""

    counts: Counter[str] = field(default_factory=Counter)
    values: dict[str, Any] = field(default_factory=dict)
    implausible: dict[str, str] = field(default_factory=dict)  # why not
    unreadable: dict[str, str] = field(default_factory=dict)  # what was expected
    ambiguous: dict[str, str] = field(default_factory=dict)  # the setting that settles it
    may_be_one_and_two: bool = False  # a yes or no that is perhaps coded so

    def count(self, some: Iterable[str]) -> int:
        """How many cells hold one of these."""
        return sum(self.counts[cell] for cell in some)


@dataclass(frozen=True)
class ColumnReader:
    name: str
    parse: Parse
    notation: Notation
    codes: Mapping[str, str] = field(default_factory=dict)  # our word for the table's

    def read(self, column: Iterable[str]) -> Reading:
        """Each distinct cell is parsed once."""
        codes = {cells.whole(theirs).casefold(): ours for theirs, ours in self.codes.items()}
        reading = Reading()
        for cell, count in Counter(column).items():
            word = codes.get(cells.whole(cell).casefold(), cell) if codes else cell
            if not cells.is_missing(word):
                reading.counts[cell] = count
                self._parse_into(reading, cell, word)
        if columns.is_yes_or_no(self.name) and "2" not in codes and False not in reading.values.values():
            words = set(map(cells.whole, reading.counts))
            reading.may_be_one_and_two = words >= {"1", "2"} or (words == {"2"} and reading.counts.total() >= MIN_TWOS)
        return reading

    def _parse_into(self, reading: Reading, cell: str, word: str) -> None:
        if cell == UNSAVED_FORMULA:
            reading.implausible[cell] = "the file has no saved value for this formula; open it in Excel and save it"
            return
        try:
            reading.values[cell] = self.parse(word, self.notation)
        except BareSum as bare:
            reading.values[cell] = bare.total  # The row's other columns may settle it.
        except Implausible as why:
            reading.implausible[cell] = f"{why}; correct the table"
        except Ambiguous as setting:
            reading.ambiguous[cell] = str(setting)
        except ValueError as expected:
            reading.unreadable[cell] = str(expected)


@dataclass
class Row:
    label: str
    identifier: str
    values: dict[str, Any] = field(default_factory=dict)  # by our name, for every column that is read
    implausible: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        return self.unreadable + self.implausible


def patient_lines(sheet: Sheet, id_place: int | None) -> list[Line]:
    """The rows, less those of totals, ruled lines, and the further headers that TCGA puts under its first."""
    place = id_place or 0
    header = plain(sheet.header[place]) or None

    def is_patient(cell: str) -> bool:
        word = plain(cell)
        return word.rstrip(":") not in SUMMARY_ROWS and word != header and not word.startswith("cde id:")

    return [line for line in sheet.rows if is_patient(line.cells[place]) and not _is_ruled(line)]


def _is_ruled(line: Line) -> bool:
    return not any(map(str.isalnum, chain.from_iterable(line.cells)))


def read_rows(sheet: Sheet, id_place: int | None, readers: Sequence[tuple[int, ColumnReader]]) -> list[Row]:
    """`readers` come with their columns' places. With no column of IDs, the rows are numbered from 1."""
    lines = patient_lines(sheet, id_place)
    readings = [(place, reader.name, reader.read(line.cells[place] for line in lines)) for place, reader in readers]
    _require_readable(sheet, lines, readings)
    rows = []
    for ordinal, line in enumerate(lines, 1):
        row = Row(line.label, str(ordinal) if id_place is None else cells.whole(line.cells[id_place]))
        for place, name, reading in readings:
            cell = line.cells[place]
            row.values[name] = reading.values.get(cell)
            if cell in reading.implausible:
                row.implausible.append(
                    f"{_where(sheet, line, place)} counts as missing, since {reading.implausible[cell]}"
                )
            elif cell in reading.unreadable:
                row.unreadable.append(
                    f"{_where(sheet, line, place)} is not {reading.unreadable[cell]}, and counts as missing; "
                    f"correct it, or map it in [data.codes.{name}]"
                )
        rows.append(row)
    return rows


def _where(sheet: Sheet, line: Line, place: int) -> str:
    return f"{line.label}, column {sheet.header[place]!r}: {line.cells[place][:60]!r}"


def _require_readable(sheet: Sheet, lines: Sequence[Line], readings: Sequence[tuple[int, str, Reading]]) -> None:
    """Raises with all that the admin must settle, each at its first row."""

    def first_with(place: int, cell: str) -> str:
        return _where(sheet, next(line for line in lines if line.cells[place] == cell), place)

    errors = [
        f"{line.label} has more cells than the header; quote text that holds a delimiter"
        for line in lines
        if any(line.cells[len(sheet.header) :])
    ]
    advice = []
    for place, name, reading in readings:
        unreadable = reading.count(reading.unreadable)
        if reading.may_be_one_and_two:
            errors.append(
                f"column {sheet.header[place]!r} has 2s and no 0. Is it coded 1 for yes and 2 for no, or the other "
                f'way round? Say which in [data.codes.{name}], such as "1" = "yes" and "2" = "no"'
            )
        elif unreadable > max(MAX_UNREADABLE_CELLS, MAX_UNREADABLE_SHARE * reading.counts.total()):
            words = list(reading.unreadable.items())[:MAX_LISTED]
            errors += [f"{first_with(place, cell)} is not {expected}" for cell, expected in words]
            advice = [ADVICE]
        for cell, setting in list(reading.ambiguous.items())[:1]:
            errors.append(f"{first_with(place, cell)} is ambiguous: {setting}")
    if errors:
        more = ["and more"] if len(errors) > MAX_LISTED else []
        raise UserError("\n  ".join([f"{sheet.path} needs fixing:", *errors[:MAX_LISTED], *more, *advice]))


def notation_of(sheet: Sheet, given: Notation, numbers: Sequence[int], dates: Sequence[int]) -> Notation:
    """The config's, completed by the cells of the columns at these places."""
    return given.completed_by(
        {line.cells[place] for line in sheet.rows for place in numbers},
        {line.cells[place] for line in sheet.rows for place in dates},
    )
