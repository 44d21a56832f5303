"""A site's clinical table, as patient records."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from common.clinical import cells
from common.clinical.patient import Patient
from common.clinical.sheet import BadQuoting, ways_to_read
from common.errors import UserError

PARSERS: dict[str, Callable[[str], Any]] = {
    "split": cells.split,
    **dict.fromkeys(("epe", "epe_pathology", "svi", "svi_pathology"), cells.finding),
    **dict.fromkeys(("epe_mri", "svi_mri"), cells.reading),
}
MAX_LISTED = 10
MAX_TITLE_ROWS = 100


@dataclass(frozen=True)
class Table:
    patients: tuple[Patient, ...]  # in order of ID, so that sorting the file changes nothing
    left_out: Mapping[str, str]  # the reason, by patient


def read_table(path: Path, headers: Mapping[str, str]) -> Table:
    """`headers` gives the table's own header for each of our column names that differs from it."""
    header, rows = _find_header(path, headers.get("patient", "patient"))
    places = _column_places(path, header, headers)
    patients: dict[str, Patient] = {}
    left_out, errors = {}, []
    for number, row in rows:
        if not any(row) or row == header:
            continue
        if any(row[len(header) :]):
            errors.append(f"row {number} has more cells than the header; quote text that holds a delimiter")
            continue
        found = {name: row[place] if place < len(row) else "" for name, place in places.items()}
        identifier = cells.whole(found.pop("patient"))
        values = {}
        for name, cell in found.items():
            try:
                values[name] = None if cell.casefold() in cells.MISSING else PARSERS[name](cell)
            except ValueError as expected:
                errors.append(f"row {number}, column {header[places[name]]!r}: {cell!r} is not {expected}")
        patient = Patient(identifier, **values)
        if not identifier:
            left_out[f"row {number}"] = "it has no patient ID"
        elif patients.setdefault(identifier, patient) != patient:
            left_out[identifier] = f"row {number} repeats this ID with other values; keep one row"
    if errors:
        more = [f"and {len(errors) - MAX_LISTED} more"] if len(errors) > MAX_LISTED else []
        raise UserError("\n  ".join([f"{path} needs fixing:", *errors[:MAX_LISTED], *more]))
    return Table(tuple(patients[key] for key in sorted(patients) if key not in left_out), left_out)


def _plain(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


def _find_header(path: Path, patient_header: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The first row with the patient column and another, and the numbered rows below it."""
    wanted = _plain(patient_header)
    for rows in ways_to_read(path):
        numbered = enumerate(rows, 1)
        with suppress(BadQuoting):
            for _, row in islice(numbered, MAX_TITLE_ROWS):
                if sum(map(bool, row)) > 1 and wanted in map(_plain, row):
                    return row, numbered
    raise UserError(
        f"{path} has no header row with {patient_header!r} and other columns. "
        'Name the column of patient IDs in the site\'s config: [data.columns] patient = "..."'
    )


def _column_places(path: Path, header: list[str], headers: Mapping[str, str]) -> dict[str, int]:
    plain = [_plain(cell) for cell in header]
    claimed = {_plain(theirs) for theirs in headers.values()}
    places = {}
    for name in dict.fromkeys(("patient", *PARSERS, *headers)):
        wanted = _plain(headers.get(name, name))
        if name in headers and wanted not in plain:
            raise UserError(
                f"{path} has no column {headers[name]!r}, which the config gives for {name}. "
                f"Its columns are: {', '.join(filter(None, header))}."
            )
        if (name == "patient" or name in PARSERS) and wanted in plain and (name in headers or name not in claimed):
            if plain.count(wanted) > 1:
                raise UserError(f"{path} has two columns named {header[plain.index(wanted)]!r}; rename one.")
            places[name] = plain.index(wanted)
    return places
