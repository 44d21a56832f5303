"""The header and rows of a CSV, TSV or xlsx file, as text."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from common.clinical.cells import plain
from common.clinical.grid import Grid, Merge
from common.errors import UserError

MAX_BYTES = 100_000_000  # of a CSV file, or of an xlsx file unpacked
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2000
MAX_TITLE_ROWS = 100
IsHeader = Callable[[list[str]], bool]


class BadQuoting(UserError):
    """Before the header, it means that the delimiter is another one."""


class Line(NamedTuple):
    number: int  # as a spreadsheet counts
    cells: list[str]  # no fewer than the header's
    sheet: str | None = None  # where several are read as one

    @property
    def label(self) -> str:
        return f"row {self.number}" + (f" of sheet {self.sheet!r}" if self.sheet else "")


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[Line]  # none is empty
    name: str | None = None  # in a workbook
    header_number: int | None = None  # if the header is one plain row
    comments: list[list[str]] = field(default_factory=list)  # the rows above the header that start with #
    hidden_rows: int = 0  # They are among the rows.

    @property
    def listed_headers(self) -> str:
        """For a message."""
        return ", ".join(repr(cell)[1:-1] for cell in self.header if cell)

    def place(self, name: str) -> int | None:
        """Of the column with this header, in any case and spacing."""
        places = [place for place, cell in enumerate(self.header) if plain(cell) == plain(name)]
        if len(places) > 1:
            raise UserError(f"{self.path} has two columns named {self.header[places[0]]!r}; rename one.")
        return places[0] if places else None


def find_sheets(
    path: Path, headers: Sequence[str], skip_rows: int = 0, names: Sequence[str] = (), numbered: bool = False
) -> list[Sheet]:
    """Each visible sheet, or each of `names`, from its first row that has one of the `headers`.

    They are those of the patients' IDs, unless the rows are `numbered`.
    """
    wanted = set(map(plain, headers))

    def has_header(row: list[str]) -> bool:
        return not wanted.isdisjoint(map(plain, row))

    def is_wide_header(row: list[str]) -> bool:
        return sum(map(bool, row)) > 1 and has_header(row)

    # A title may be the word "Patient" too, so a table of IDs alone is the last resort.
    sheets = sheets_under(path, is_wide_header, skip_rows, names) or sheets_under(path, has_header, skip_rows, names)
    headless = [name for name in names if name not in {sheet.name for sheet in sheets}]
    if sheets and not headless:
        return sheets
    where = f"Sheet {headless[0]!r} of {path}" if headless else str(path)
    visible = " on a visible sheet" if _is_workbook(path) and not names else ""
    if numbered:
        raise UserError(f"{where} has no header row with a column that is read{visible}; map one in [data.columns].")
    raise UserError(
        f"{where} has no header row with {headers[0]!r}{visible}. "
        'Name the column of patient IDs in the site\'s config: [data.columns] patient = "..."'
    )


def sheets_under(path: Path, is_header: IsHeader, skip_rows: int = 0, names: Sequence[str] = ()) -> list[Sheet]:
    """Each visible sheet, or each of `names`, that has a header. A CSV file is one sheet."""
    if not path.is_file():
        raise UserError(f"There is no table at {path}; correct its path in the site's config.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a table.")
    if path.stat().st_size == 0:
        raise UserError(f"{path} is empty; export it again.")
    if names and not _is_workbook(path):
        raise UserError(f"{path} is no workbook; take sheets out of the config's [data].")
    grids = _chosen(path, names) if _is_workbook(path) else _under_each_delimiter(path)
    sheets = filter(None, (_sheet(path, grid, is_header, skip_rows) for grid in grids))
    return list(sheets if _is_workbook(path) else islice(sheets, 1))


def stacked(sheets: Sequence[Sheet]) -> Sheet:
    """Several sheets as one, with their columns lined up by header."""
    if len(sheets) == 1:
        return sheets[0]
    header: dict[tuple[str, int], str] = {}
    for sheet in sheets:
        header = dict(zip(_column_keys(sheet), sheet.header, strict=True)) | header
    rows = []
    for sheet in sheets:
        keys = _column_keys(sheet)
        for row in sheet.rows:
            cells = dict(zip(keys, row.cells, strict=True))
            rows.append(Line(row.number, [cells.get(key, "") for key in header], sheet.name))
    return Sheet(sheets[0].path, list(header.values()), rows, hidden_rows=sum(sheet.hidden_rows for sheet in sheets))


def _column_keys(sheet: Sheet) -> list[tuple[str, int]]:
    """Each header, and how often it has come so far."""
    seen = Counter[str]()
    keys = []
    for name in map(plain, sheet.header):
        seen[name] += 1
        keys.append((name, seen[name]))
    return keys


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def _chosen(path: Path, names: Sequence[str]) -> list[Grid]:
    from common.clinical.workbook import read_workbook  # openpyxl is slow to import.

    grids = {grid.name: grid for grid in read_workbook(path, MAX_BYTES)}
    if unknown := [name for name in names if name not in grids]:
        raise UserError(f"{path} has no sheet {unknown[0]!r}. Its sheets are: {', '.join(map(repr, grids))}.")
    return [grids[name] for name in dict.fromkeys(names)] or [grid for grid in grids.values() if not grid.hidden]


def _under_each_delimiter(path: Path) -> Iterator[Grid]:
    """The right one is that which shows the header."""
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or path.suffix.lower() in (".xls", ".ods"):
        raise UserError(f"{path} is not a CSV, TSV or xlsx file; save it as one of these.")
    for delimiter in ",;\t|":
        lines = io.StringIO(str(text), newline="")
        yield Grid(_records(path, csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)))


def _records(path: Path, reader: Any) -> Iterator[tuple[int, list[str]]]:
    try:
        for number, row in enumerate(reader, 1):
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
    except csv.Error as error:
        # Read leniently, an unclosed quote would swallow every patient after it.
        raise BadQuoting(f"{path}, line {reader.line_num}: {error}; look for a stray or unclosed quote.") from None


def _sheet(path: Path, grid: Grid, is_header: IsHeader, skip_rows: int) -> Sheet | None:
    remaining = iter(grid.rows)
    rows: dict[int, list[str]] = {}
    start = None
    with suppress(BadQuoting):
        for number, row in islice(remaining, MAX_TITLE_ROWS):
            rows[number] = row
            if is_header(row):
                start = number
                break
    if start is None:
        return None
    below = dict(islice(remaining, MAX_ROWS + 1))
    if len(below) > MAX_ROWS or len(rows[start]) > MAX_COLUMNS:
        raise UserError(f"{path} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")
    rows |= below

    comments = list(takewhile(lambda row: row[0].startswith("#"), rows.values()))
    header = rows[start]
    end = start + skip_rows
    if not skip_rows:  # With it, the config has said where the header ends.
        end, header = _whole_header(rows, start, len(comments), grid.merges, is_header)
    _unmerge(rows, grid.merges, header, end)
    lines = [
        Line(number, row + [""] * (len(header) - len(row)))
        for number, row in rows.items()
        if number > end and row != header
    ]
    hidden = sum(line.number in grid.hidden_rows for line in lines)
    return Sheet(path, header, lines, grid.name, start if end == start else None, comments, hidden)


def _whole_header(
    rows: dict[int, list[str]], start: int, comments: int, merges: Sequence[Merge], is_header: IsHeader
) -> tuple[int, list[str]]:
    """The last row of a header that takes several, and the columns' names."""
    # cBioPortal describes its columns in rows that start with #, and only then names them.
    after_comments = next(islice(rows, comments, None), start)
    if comments > 1 and after_comments > start and is_header(rows[after_comments]):
        return after_comments, rows[after_comments]
    # Beside a title over a group of columns, the other columns' headers are merged downwards.
    bottom = min((merge.bottom for merge in merges if merge.top == start < merge.bottom), default=start)
    end = max(number for number in rows if number <= bottom)
    names = [low or high for high, low in zip(rows[start], rows[end], strict=True)]
    return (end, names) if is_header(names) else (start, rows[start])


def _unmerge(rows: dict[int, list[str]], merges: Sequence[Merge], header: list[str], header_end: int) -> None:
    """Give each cell of a merged block under the header the value that the block shows."""
    headed = [column for column, cell in enumerate(header, 1) if cell]
    last_row = max(rows)
    for left, top, right, bottom in merges:
        if top <= header_end or top not in rows:
            continue
        if left <= headed[0] < headed[-1] <= right:
            del rows[top]  # A line across the whole table heads a section, or is a footnote.
            continue
        for number in filter(rows.__contains__, range(top, min(bottom, last_row) + 1)):
            for column in range(left - 1, min(right, headed[-1])):
                rows[number][column] = rows[top][left - 1]
