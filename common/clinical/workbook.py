"""The sheets of an xlsx file, as the text that a person sees in their cells."""

import warnings
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

from common.clinical.cells import UNSAVED_FORMULA
from common.errors import UserError

XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
ROW = f"{XML}row"
MERGE = f"{XML}mergeCell"
FORMULA = f"{XML}f"
VALUE = f"{XML}v"


class Merge(NamedTuple):
    """A block of cells that shows one value. Rows and columns count from 1, and both ends belong to it."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Grid:
    """One sheet of a workbook, or a CSV file under one delimiter."""

    rows: Iterable[tuple[int, list[str]]]  # those that are not empty, numbered as a spreadsheet does
    name: str | None = None
    hidden: bool = False
    merges: Sequence[Merge] = ()
    hidden_rows: frozenset[int] = frozenset()


@dataclass
class _Markup:
    """What openpyxl's streaming reader passes over."""

    height: int = 0  # to the last cell that holds something; formatting alone can reach the sheet's edge
    width: int = 0
    formulas: dict[tuple[int, int], str | None] = field(default_factory=dict)  # the saved value, by row and column
    merges: list[Merge] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)


def read_workbook(path: Path, max_bytes: int) -> list[Grid]:
    """Every sheet, in the workbook's order."""
    import openpyxl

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
        markup = _markup(source)
    values = sheet.iter_rows(max_row=markup.height or 1, max_col=markup.width or 1, values_only=True)
    rows = {number: list(map(_text, row)) for number, row in enumerate(values, 1) if row.count(None) < len(row)}
    # A program that writes formulas without working them out saves either no value or a 0 for each.
    only_zeros = never_calculated and set(markup.formulas.values()) == {"0"}
    for (number, column), saved in markup.formulas.items():
        if saved is None or only_zeros:
            rows.setdefault(number, [""] * markup.width)[column - 1] = UNSAVED_FORMULA
    filled = [(number, row) for number, row in sorted(rows.items()) if any(row)]
    return Grid(filled, sheet.title, sheet.sheet_state != "visible", markup.merges, frozenset(markup.hidden_rows))


def _markup(source: IO[bytes]) -> _Markup:
    from openpyxl.utils import range_boundaries

    markup = _Markup()
    number = 0
    for _, element in ElementTree.iterparse(source):
        if element.tag == ROW:
            number = int(element.get("r", number + 1))
            _note_row(markup, number, element)
            element.clear()
        elif element.tag == MERGE:
            markup.merges.append(Merge(*range_boundaries(element.attrib["ref"])))
    return markup


def _note_row(markup: _Markup, number: int, row: ElementTree.Element) -> None:
    if row.get("hidden") in ("1", "true"):
        markup.hidden_rows.add(number)
    filled = [(position, cell) for position, cell in enumerate(row, 1) if len(cell)]
    if filled:
        markup.height = number
        markup.width = max(markup.width, _column(*filled[-1]))
    for position, cell in filled:
        if cell[0].tag == FORMULA:
            saved = cell.findtext(VALUE)
            may_be_empty = cell.get("t") == "str"
            markup.formulas[number, _column(position, cell)] = saved if saved or may_be_empty else None


def _column(position: int, cell: ElementTree.Element) -> int:
    from openpyxl.utils import coordinate_to_tuple

    return int(coordinate_to_tuple(cell.attrib["r"])[1]) if "r" in cell.attrib else position


def _text(value: object) -> str:
    text = "" if value is None else str(value).strip()
    # A zero after three decimals keeps a true number such as 1.234 from looking like thousands.
    return f"{text}0" if isinstance(value, float) and text[-4:-3] == "." else text
