"""The rows of a CSV, TSV or xlsx file, as text."""

import csv
import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from common.clinical.cells import plain
from common.errors import UserError

Rows = Iterator[list[str]]
MAX_BYTES = 100_000_000  # of a CSV file, or of an xlsx file unpacked
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2000
MAX_TITLE_ROWS = 100


class BadQuoting(UserError):
    """Before the header, it means that the delimiter is another one."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]  # numbered as a spreadsheet does; none is empty or shorter than the header

    def place(self, name: str) -> int | None:
        places = [place for place, cell in enumerate(self.header) if plain(cell) == plain(name)]
        if len(places) > 1:
            raise UserError(f"{self.path} has two columns named {self.header[places[0]]!r}; rename one.")
        return places[0] if places else None


def find_sheet(path: Path, patient_headers: Sequence[str], skip_rows: int) -> Sheet:
    """From the first row that has the patient column."""
    wanted = set(map(plain, patient_headers))

    def is_header(width: int, row: list[str]) -> bool:
        return sum(map(bool, row)) >= width and not wanted.isdisjoint(map(plain, row))

    for width in (2, 1):  # A title may be the word "Patient" too, so a table of IDs alone is the last resort.
        if sheet := first_sheet(path, partial(is_header, width), skip_rows):
            return sheet
    raise UserError(
        f"{path} has no header row with {patient_headers[0]!r}. "
        'Name the column of patient IDs in the site\'s config: [data.columns] patient = "..."'
    )


def first_sheet(path: Path, is_header: Callable[[list[str]], bool], skip_rows: int = 0) -> Sheet | None:
    for rows in _ways_to_read(path):
        numbered, header = enumerate(rows, 1), None
        with suppress(BadQuoting):
            header = next((row for _, row in islice(numbered, MAX_TITLE_ROWS) if is_header(row)), None)
        if header:
            below = list(islice(numbered, skip_rows, skip_rows + MAX_ROWS + 1))
            if len(below) > MAX_ROWS or len(header) > MAX_COLUMNS:
                raise UserError(f"{path} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")
            filled = ((number, row) for number, row in below if any(row) and row != header)
            return Sheet(path, header, [(number, row + [""] * (len(header) - len(row))) for number, row in filled])
    return None


def _ways_to_read(path: Path) -> Iterator[Rows]:
    """The file's rows under each delimiter, or those of each sheet. The right ones hold the header."""
    if not path.is_file():
        raise UserError(f"There is no table at {path}; correct its path in the site's config.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a table.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from _sheets(path)
        return
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or path.suffix.lower() in (".xls", ".ods"):
        raise UserError(f"{path} is not a CSV, TSV or xlsx file; save it as one of these.")
    for delimiter in ",;\t|":
        lines = io.StringIO(str(text), newline="")
        yield _records(path, csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))


def _records(path: Path, reader: Any) -> Rows:
    try:
        for row in reader:
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        # Read leniently, an unclosed quote would swallow every patient after it.
        raise BadQuoting(f"{path}, line {reader.line_num}: {error}; look for a stray or unclosed quote.") from None


def _sheets(path: Path) -> Iterator[Rows]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to over the limit of {MAX_BYTES:,} bytes; save it as CSV.")
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                yield iter([_texts(row) for row in sheet.values])
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is damaged or password-protected; save it again as xlsx or CSV.") from error


def _texts(row: Sequence[Any]) -> list[str]:
    # A zero after three decimals keeps a true number such as 1.234 from looking like thousands.
    texts = [f"{cell}0" if isinstance(cell, float) and str(cell)[-4:-3] == "." else cell for cell in row]
    cells = ["" if text is None else str(text).strip() for text in texts]
    while cells and not cells[-1]:  # Formatting alone can stretch a row to the sheet's edge.
        cells.pop()
    return cells
