"""The sheets of an xlsx file, as the text that a person sees in their cells."""

import warnings
import zipfile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from common.clinical.cells import UNSAVED_FORMULA
from common.clinical.grid import Grid, Merge
from common.errors import UserError


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's public readers give a formula or its value, but not both, and fill out a sheet to its far corner."""

    def __init__(self, source: Any, sheet: Any) -> None:
        book = sheet.parent
        super().__init__(source, sheet._shared_strings, True, book.epoch, book._date_formats)
        self.formulas: dict[tuple[int, int], str | None] = {}  # the saved value, by row and column

    def parse_cell(self, element: Element) -> Any:
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            saved = element.findtext(VALUE_TAG)
            may_be_empty = element.get("t") == "str"
            self.formulas[cell["row"], cell["column"]] = saved if saved or may_be_empty else None
        return cell


def read_workbook(path: Path, max_bytes: int) -> list[Grid]:
    """Every sheet, in the workbook's order."""
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            archive = zipfile.ZipFile(file)
            if sum(part.file_size for part in archive.infolist()) > max_bytes:
                raise UserError(f"{path} unpacks to over the limit of {max_bytes:,} bytes; save it as CSV.")
            settings = [archive.read(name) for name in archive.namelist() if name.startswith("xl/workbook")]
            never_calculated = any(b'fullCalcOnLoad="1"' in part for part in settings)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return [_grid(sheet, never_calculated) for sheet in book.worksheets]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is damaged or password-protected; save it again as xlsx or CSV.") from error


def _grid(sheet: Any, never_calculated: bool) -> Grid:
    with sheet._get_source() as source:
        parser = _Parser(source, sheet)
        texts = {
            number: {cell["column"]: _text(cell["value"]) for cell in cells if cell["value"] is not None}
            for number, cells in parser.parse()
        }
    # A program that writes formulas without working them out saves either no value or a 0 for each.
    only_zeros = never_calculated and set(parser.formulas.values()) == {"0"}
    for (number, column), saved in parser.formulas.items():
        if saved is None or only_zeros:
            texts[number][column] = UNSAVED_FORMULA

    filled = {number: row for number, row in texts.items() if any(row.values())}
    width = max((column for row in filled.values() for column, text in row.items() if text), default=0)
    rows = ((number, [row.get(column, "") for column in range(1, width + 1)]) for number, row in filled.items())
    blocks = parser.merged_cells.mergeCell if parser.merged_cells else ()
    hidden_rows = (int(number) for number, row in parser.row_dimensions.items() if row.get("hidden") in ("1", "true"))
    return Grid(
        rows,
        sheet.title,
        hidden=sheet.sheet_state != "visible",
        merges=[Merge(*range_boundaries(block.ref)) for block in blocks],
        hidden_rows=frozenset(hidden_rows),
    )


def _text(value: object) -> str:
    text = str(value).strip()
    # A zero after three decimals keeps a true number such as 1.234 from looking like thousands.
    return f"{text}0" if isinstance(value, float) and text[-4:-3] == "." else text
