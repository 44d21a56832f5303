"""A site's second table, with a row for each PSA test."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from common.clinical import columns
from common.clinical.layout import Layout
from common.clinical.patient import PsaTest
from common.clinical.rows import ColumnReader, notation_of, read_rows
from common.clinical.sheet import Sheet, find_sheets
from common.errors import UserError


@dataclass(frozen=True)
class History:
    tests: dict[str, set[PsaTest]] = field(default_factory=lambda: defaultdict(set))  # by patient
    problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    unreadable: list[str] = field(default_factory=list)  # those of the problems that are unknown words
    strangers: list[str] = field(default_factory=list)  # IDs that are not in the clinical table
    unread_sheets: list[str] = field(default_factory=list)


def read_history(path: Path, layout: Layout, match: Callable[[str], str | None]) -> History:
    """`match` gives the clinical table's ID for one of this file."""
    id_headers = [layout.columns.get("patient", "patient"), "patient"]
    sheet, *others = find_sheets(path, id_headers)
    id_place = _place(sheet, *id_headers)
    date_place = _place(sheet, "date", "psa date")
    psa_place = _place(sheet, "psa", "value", layout.columns.get("psa") or "psa")
    notation = notation_of(sheet, layout.notation, [psa_place], [date_place])
    readers = [
        (date_place, ColumnReader("date", columns.plausible_day, notation)),
        (psa_place, ColumnReader("psa", columns.psa_test, notation)),
    ]
    history = History(unread_sheets=[str(other.name) for other in others])
    for row in read_rows(sheet, id_place, readers):
        identifier = match(row.identifier)
        if identifier is None:
            history.strangers.append(row.identifier or row.label)
        elif None not in row.values.values():
            history.tests[identifier].add(PsaTest(row.values["date"], row.values["psa"]))
        else:
            problems = row.problems or [f"{row.label} is incomplete"]
            history.problems[identifier] += [f"{path.name}, {problem}" for problem in problems]
            history.unreadable.extend(f"{path.name}, {problem}" for problem in row.unreadable)
    return history


def _place(sheet: Sheet, *headers: str) -> int:
    for header in headers:
        if (place := sheet.place(header)) is not None:
            return place
    raise UserError(f"{sheet.path} needs the columns patient, date and psa; it has {sheet.listed_headers}.")
