"""The rows of a CSV, TSV or xlsx file, as text."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from common.errors import UserError

Rows = Iterator[list[str]]
MAX_BYTES = 100_000_000


class BadQuoting(UserError):
    """Before the header, it means that the delimiter is another one."""


def ways_to_read(path: Path) -> Iterator[Rows]:
    """The file's rows under each delimiter, or those of each sheet. The right ones hold the header."""
    if not path.is_file():
        raise UserError(f"There is no table at {path}; correct `table` in the site's config.")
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
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                yield iter([["" if c is None else str(c).strip() for c in row] for row in sheet.values])
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is damaged or password-protected; save it again as xlsx or CSV.") from error
