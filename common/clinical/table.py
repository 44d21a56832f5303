"""A site's clinical table, and its PSA history, as patient records. Every task and analysis reads them here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from common.clinical import cells, columns
from common.clinical.cells import UNSAVED_FORMULA, plain
from common.clinical.layout import Layout
from common.clinical.notation import Notation
from common.clinical.patient import Patient, unpadded
from common.clinical.psa_history import read_history
from common.clinical.record import to_record
from common.clinical.repeats import merge
from common.clinical.rows import ColumnReader, Row, notation_of, patient_lines, read_rows
from common.clinical.sheet import Sheet, find_sheets, stacked
from common.errors import UserError

MIN_FOOTNOTE_WORDS = 4
REDCAP_HEADERS = {"redcap event name", "redcap repeat instance", "event name", "repeat instance"}


@dataclass(frozen=True)
class Table:
    patients: tuple[Patient, ...]  # in order of ID, so that sorting the file changes nothing
    left_out: Mapping[str, str]  # the reason, by patient
    problems: Mapping[str, list[str]] = field(default_factory=dict)  # values that count as missing, by patient
    columns: tuple[str, ...] = ()  # ours that it has
    notes: Mapping[str, list[str]] = field(default_factory=dict)  # for the admin to confirm, by patient
    remarks: tuple[str, ...] = ()  # on the file as a whole
    unreadable: tuple[str, ...] = ()  # those of the problems that are unknown words
    headers: Mapping[str, str] = field(default_factory=dict)  # the source of each of our columns but the constants
    unread: tuple[str, ...] = ()  # the other headers
    values: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by patient and column, less the missing


@dataclass
class _Intake:
    """A table in the making."""

    patients: dict[str, Patient] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    remarks: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    values: dict[str, Mapping[str, Any]] = field(default_factory=dict)

    def add(
        self, identifier: str, rows: Sequence[Row], constants: Mapping[str, Any], layout: Layout, by_event: bool
    ) -> None:
        """With `by_event` the rows are known to be one man's, so a disagreement costs only that value."""
        merged = merge(rows)
        if merged.conflicts and not by_event:
            name, where = next(iter(merged.conflicts.items()))
            self.left_out[identifier] = f"the table repeats this ID with another {name}, in {where}; keep one row"
            return
        patient, findings = to_record(identifier, {**constants, **merged.values}, layout.covariates)
        self.patients[identifier] = replace(patient, other_exams=merged.other_exams) if merged.other_exams else patient
        self.values[identifier] = findings.values
        self.unreadable += [problem for row in rows for problem in row.unreadable]
        self.problems[identifier] += [problem for row in rows for problem in row.problems]
        self.problems[identifier] += [
            f"{where} disagree on {name}, which counts as missing; export only the event that holds the right one"
            for name, where in merged.conflicts.items()
        ]
        self.problems[identifier] += findings.problems
        self.notes[identifier] += findings.notes
        if merged.exam_rule:
            self.notes[identifier].append(merged.exam_rule)
        elif len(rows) > 1 and not (by_event or layout.sheets[1:]):
            labels = " and ".join(row.label for row in rows)
            self.notes[identifier].append(f"{labels} have this ID and do not disagree, so they count as one patient")

    def add_history(self, path: Path, layout: Layout) -> None:
        history = read_history(path, layout, matcher([*self.patients, *self.left_out]))
        for stranger in history.strangers:
            self.left_out.setdefault(stranger, f"it is in {path.name} but not in the table")
        for identifier, problems in history.problems.items():
            self.problems[identifier] += problems
        for identifier in history.tests.keys() & self.patients.keys():
            tests = tuple(sorted(history.tests[identifier]))
            self.patients[identifier] = replace(self.patients[identifier], psa_history=tests)
        self.unreadable += history.unreadable
        self.remarks += [f"Sheet {name!r} of {path.name} is not read." for name in history.unread_sheets]

    def list_unread(self, sheet: Sheet, id_header: str | None) -> None:
        """A sheet with patients of its own may be more of the cohort, or those who were excluded from it."""
        advice = "list the sheets to read as sheets = [...] in [data]"
        self.remarks.append(f"Sheet {sheet.name!r} has patients too, and is not read; {advice}.")
        place = sheet.place(id_header) if id_header else None
        if place is None:
            return
        match = matcher([*self.patients, *self.left_out])
        for line in patient_lines(sheet, place):
            identifier = cells.whole(line.cells[place])
            if identifier and not match(identifier):
                self.left_out.setdefault(identifier, f"it is only on sheet {sheet.name!r}, which is not read; {advice}")

    def resolve_repeats(self) -> None:
        """Spell each `repeat_of` as the first row spells its own ID. One that names nobody stays as it is."""
        repeats = {key: patient.repeat_of for key, patient in self.patients.items() if patient.repeat_of}
        if not repeats:
            return
        match = matcher({*self.patients, *self.left_out} - repeats.keys())
        for key, named in repeats.items():
            self.patients[key] = replace(self.patients[key], repeat_of=match(cells.whole(named)) or named)


def read_table(path: Path, layout: Layout, psa_history: Path | None = None) -> Table:
    """Raises a UserError for what the admin must settle first. All else that is wrong is listed in the result."""
    id_header = None if layout.number_rows else layout.columns.get("patient", "patient")
    known = [id_header] if id_header else [*filter(None, layout.columns.values()), *layout.covariates, *columns.COLUMNS]
    sheets = find_sheets(path, known, layout.skip_rows, layout.sheets, layout.number_rows)
    sheet = stacked(sheets) if layout.sheets else sheets[0]
    places = _places(sheet, layout)
    numbers = [place for name, place in places.items() if name in (*columns.NUMBERS, *layout.covariates)]
    dates = [place for name, place in places.items() if name in columns.DATES]
    notation = notation_of(sheet, layout.notation, numbers, dates)
    readers = [(place, _reader(name, layout, notation)) for name, place in places.items() if name != "patient"]
    constants = {name: _constant(_reader(name, layout, notation), text) for name, text in layout.constants.items()}

    intake = _Intake()
    rows_by_id: dict[str, list[Row]] = defaultdict(list)
    for row in read_rows(sheet, places.get("patient"), readers):
        if reason := _no_patient(row, is_first=not rows_by_id):
            intake.left_out[row.label] = reason
        else:
            rows_by_id[row.identifier].append(row)
    by_event = not REDCAP_HEADERS.isdisjoint(map(plain, sheet.header))
    for identifier, rows in rows_by_id.items():
        intake.add(identifier, rows, constants, layout, by_event)
    intake.remarks += _remarks(sheet, layout, by_event and any(rows[1:] for rows in rows_by_id.values()))
    for other in () if layout.sheets else sheets[1:]:
        intake.list_unread(other, id_header)
    if psa_history:
        intake.add_history(psa_history, layout)
    intake.resolve_repeats()

    headers = _headers(sheet, places, layout)
    kept = sorted(intake.patients, key=lambda identifier: (identifier.zfill(20), identifier))
    return Table(
        patients=tuple(intake.patients[identifier] for identifier in kept),
        left_out=intake.left_out,
        problems={identifier: texts for identifier, texts in intake.problems.items() if texts},
        columns=tuple(name for name in headers | constants if name != "patient"),
        notes={identifier: texts for identifier, texts in intake.notes.items() if texts},
        remarks=tuple(intake.remarks),
        unreadable=tuple(intake.unreadable),
        headers=headers,
        unread=tuple(header for header in sheet.header if header and header not in headers.values()),
        values=intake.values,
    )


def matcher(identifiers: Iterable[str]) -> Callable[[str], str | None]:
    """Finds the table's ID for one that is spelt elsewhere, where leading zeros may have been lost or kept."""
    known, alike = set(identifiers), defaultdict(list)
    for identifier in known:
        alike[unpadded(identifier)].append(identifier)

    def match(other: str) -> str | None:
        candidates = [other] if other in known else alike.get(unpadded(other), [])
        return candidates[0] if len(candidates) == 1 else None

    return match


def _places(sheet: Sheet, layout: Layout) -> dict[str, int]:
    claimed = {plain(theirs) for theirs in layout.columns.values()}
    requested = [name for name in columns.ON_REQUEST if name in layout.columns]
    places = {}
    for name in (*columns.COLUMNS, *requested, *layout.covariates):
        if name == "patient" and layout.number_rows:
            continue
        theirs = layout.columns.get(name, "" if plain(name) in claimed or name in layout.constants else name)
        if theirs and (place := sheet.place(theirs)) is not None:
            places[name] = place
        elif theirs and (name in layout.columns or name in layout.covariates or name in layout.codes):
            raise UserError(
                f"{sheet.path} has no column {theirs!r}, which the config gives for {name}. "
                f"Its columns are: {sheet.listed_headers}."
            )
    return places


def _headers(sheet: Sheet, places: Mapping[str, int], layout: Layout) -> dict[str, str]:
    headers = {name: sheet.header[place] for name, place in places.items()}
    if "pathological_t" in headers and "pathological_t" not in layout.covariates:
        for label in ("epe_pathology", "svi_pathology"):
            headers.setdefault(label, headers["pathological_t"])
    return headers


def _reader(name: str, layout: Layout, notation: Notation) -> ColumnReader:
    parse = columns.parse_covariate if name in layout.covariates else columns.parse
    return ColumnReader(name, partial(parse, name), notation, layout.codes.get(name, {}))


def _constant(reader: ColumnReader, text: str) -> Any:
    reading = reader.read([text])
    if reading.counts and not reading.values:
        raise UserError(f"In the config's [data.constants], {text!r} is no value for {reader.name}.")
    return reading.values.get(text)


def _no_patient(row: Row, is_first: bool) -> str | None:
    """Why this row is nobody's, if it is."""
    is_blank = bool(row.values) and all(value is None for value in row.values.values())
    # An ID holds a digit or is a single letter, as a rule.
    is_word = len(row.identifier) != 1 and not any(map(str.isdigit, row.identifier))
    if is_first and is_blank and is_word and len(row.unreadable) > 1:
        return "none of its cells can be read; if it is a second header, set skip_rows in [data]"
    if is_blank and len(row.identifier.split()) >= MIN_FOOTNOTE_WORDS:
        return f"{row.identifier[:40]!r} is taken for a footnote"
    if not row.identifier:
        return "it has no patient ID"
    if row.identifier == UNSAVED_FORMULA:
        return "its ID is a formula with no saved value; open the file in Excel and save it"
    return None


def _remarks(sheet: Sheet, layout: Layout, merges_events: bool) -> list[str]:
    remarks = []
    if layout.number_rows:
        remarks.append("Patients are numbered from 1 in the table's order, so add new rows only at its end.")
    if merges_events:
        remarks.append("The rows of a record's events count as one patient, and fill each other's gaps.")
    if sheet.hidden_rows:
        remarks.append(f"Hidden rows are read too, and the table has {sheet.hidden_rows}; delete or exclude them.")
    return remarks
