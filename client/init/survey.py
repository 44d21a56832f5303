"""Find the header and the patients' rows in a table that has no config yet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from client.init.headings import Meaning, id_rank, meaning_of, own_name
from client.init.questions import Draft, Key, Option, Question, quoted, sample_line
from common.clinical import cells
from common.clinical.rows import patient_lines
from common.clinical.sheet import Line, Sheet, sheets_under, stacked
from common.errors import UserError

MAX_EXTRA_HEADERS = 5


@dataclass(frozen=True, eq=False)
class Column:
    header: str
    cells: Sequence[str]  # one for each row
    description: str = ""  # from the comments above the header

    @property
    def meaning(self) -> Meaning | None:
        return meaning_of(self.header)

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if not cells.is_missing(cell)]

    @property
    def sample(self) -> str:
        """Its commonest values."""
        return sample_line(self.header, (cell for cell, _ in Counter(self.filled).most_common()))


def survey_table(path: Path, draft: Draft) -> list[Column]:
    """The columns that have a header of their own. It settles `sheets` and `skip_rows`."""
    sheets = sheets_under(path, _has_two_known_headers) or sheets_under(path, _has_a_known_header)
    sheets = sheets or sheets_under(path, _has_two_cells)
    if not sheets:
        raise UserError(f"{path} has no header row; it needs a column of patient IDs and at least one other.")
    names = _choose_sheets(sheets, draft)
    sheets = [sheet for sheet in sheets if sheet.name in names] or sheets[:1]
    sheet = stacked(sheets)
    lines = patient_lines(sheet, None)
    extra = _extra_headers(lines)
    if extra and sheet.header_number:
        draft.settings[Key.data("skip_rows")] = extra[-1].number - sheet.header_number
    repeated = {header for header, count in Counter(map(cells.plain, sheet.header)).items() if count > 1}
    columns = []
    for place, header in enumerate(sheet.header):
        if cells.plain(header) not in repeated:
            description = " ".join(row[place] for row in sheet.comments if place < len(row))
            columns.append(Column(header, [line.cells[place] for line in lines[len(extra) :]], description))
        elif _is_known(header) and cells.plain(header) not in map(cells.plain, sheet.header[:place]):
            draft.remarks.append(f"Two columns are named {quoted(header)}; rename one, and run this again.")
            if (name := own_name(header)) and name != "patient":
                draft.settings[Key.column(name)] = ""
    return [column for column in columns if column.header]


def _is_known(header: str) -> bool:
    return bool(header and (meaning_of(header) or id_rank(header)))


def _has_two_known_headers(row: list[str]) -> bool:
    return _has_two_cells(row) and sum(map(_is_known, row)) > 1


def _has_a_known_header(row: list[str]) -> bool:
    return _has_two_cells(row) and any(map(_is_known, row))


def _has_two_cells(row: list[str]) -> bool:
    return sum(map(bool, row)) > 1


def _choose_sheets(sheets: Sequence[Sheet], draft: Draft) -> tuple[str, ...]:
    if len(sheets) == 1:
        return ()
    names = tuple(str(sheet.name) for sheet in sheets)
    choices = {"all of them, as one table": names} | {f"only {quoted(name)}": (name,) for name in names}
    options = [Option(label, {Key.data("sheets"): chosen}) for label, chosen in choices.items()]
    samples = [f"{sample_line(str(s.name), filter(None, s.header))} ({len(s.rows)} rows)" for s in sheets]
    option = draft.ask(Question("Several sheets have patients. Which are to be read?", options, samples))
    return choices[option.label] if option else ()


def _extra_headers(lines: Sequence[Line]) -> list[Line]:
    """The first rows, if they have words in all the columns that otherwise hold numbers."""

    def is_number(cell: str) -> bool:
        return cell[:1].isdigit()

    body = lines[min(MAX_EXTRA_HEADERS, len(lines) // 2) :]
    width = min((len(line.cells) for line in lines), default=0)
    numeric = [place for place in range(width) if 2 * sum(is_number(line.cells[place]) for line in body) > len(body)]

    def is_header(line: Line) -> bool:
        words = {line.cells[place] for place in numeric if not cells.is_missing(line.cells[place])}
        return len(words) > 1 and not any(map(is_number, words)) and not any(map(str.isdigit, line.cells[0]))

    return list(takewhile(is_header, lines[:MAX_EXTRA_HEADERS]))
