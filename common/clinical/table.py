"""A site's clinical table, and its PSA history, as patient records. Every task and analysis reads them here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from common.clinical import cells, columns
from common.clinical.cells import Implausible, plain
from common.clinical.layout import Layout
from common.clinical.notation import Ambiguous, Notation
from common.clinical.patient import Patient, PsaTest, unpadded
from common.clinical.record import to_patient
from common.clinical.sheet import Sheet, find_sheet
from common.errors import UserError

MAX_LISTED = 10
SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average", "median")
Parser = Callable[[str], Any]


@dataclass(frozen=True)
class Table:
    patients: tuple[Patient, ...]  # in order of ID, so that sorting the file changes nothing
    left_out: Mapping[str, str]  # the reason, by patient
    problems: Mapping[str, list[str]] = field(default_factory=dict)  # values that count as missing, by patient
    columns: tuple[str, ...] = ()  # ours that it has


@dataclass(frozen=True)
class _Row:
    number: int
    identifier: str
    values: dict[str, Any]
    problems: list[str]


def read_table(path: Path, layout: Layout, psa_history: Path | None = None) -> Table:
    sheet = find_sheet(path, [layout.columns.get("patient", "patient")], layout.skip_rows)
    places = _places(sheet, layout)
    numbers = [place for name, place in places.items() if name in (*columns.NUMBERS, *layout.covariates)]
    notation = _notation(sheet, layout, numbers, [place for name, place in places.items() if name in columns.DATES])
    parsers = {name: _parser(name, layout, notation) for name in (*places, *layout.constants) if name != "patient"}
    constants = {name: _constant(name, text, parsers[name]) for name, text in layout.constants.items()}

    patients: dict[str, Patient] = {}
    left_out, problems = {}, defaultdict(list)
    for row in _rows(sheet, places, parsers):
        patient, contradictions = to_patient(row.identifier, constants | row.values, layout.covariates)
        if not row.identifier:
            left_out[f"row {row.number}"] = "it has no patient ID"
        elif patients.setdefault(row.identifier, patient) != patient:
            left_out[row.identifier] = f"row {row.number} repeats this ID with other values; keep one row"
        elif row.problems or contradictions:
            problems[row.identifier] = row.problems + contradictions
    if psa_history:
        _add_psa_history(psa_history, layout, patients, problems, left_out)
    kept = sorted(patients.keys() - left_out.keys(), key=lambda identifier: (identifier.zfill(20), identifier))
    return Table(tuple(patients[key] for key in kept), left_out, dict(problems), tuple(parsers))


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
    places = {}
    for name in (*columns.COLUMNS, *layout.covariates):
        theirs = layout.columns.get(name, "" if plain(name) in claimed or name in layout.constants else name)
        if theirs and (place := sheet.place(theirs)) is not None:
            places[name] = place
        elif theirs and (name in layout.columns or name in layout.covariates or name in layout.codes):
            raise UserError(
                f"{sheet.path} has no column {theirs!r}, which the config gives for {name}. "
                f"Its columns are: {', '.join(filter(None, sheet.header))}."
            )
    return places


def _notation(sheet: Sheet, layout: Layout, numbers: list[int], dates: list[int]) -> Notation:
    evidence = ({row[place] for _, row in sheet.rows for place in places} for places in (numbers, dates))
    return Notation(layout.decimal_mark, layout.date_order).completed_by(*evidence)


def _parser(name: str, layout: Layout, notation: Notation) -> Parser:
    codes = {cells.whole(theirs).casefold(): ours for theirs, ours in layout.codes.get(name, {}).items()}

    @cache
    def parse(cell: str) -> Any:
        cell = codes.get(cells.whole(cell).casefold(), cell)
        return None if cells.is_missing(cell) else columns.parse(name, cell, notation)

    return parse


def _constant(name: str, text: str, parse: Parser) -> Any:
    try:
        return parse(text)
    except (ValueError, Implausible, Ambiguous):
        raise UserError(f"In the config's [data.constants], {text!r} is no value for {name}.") from None


def _rows(sheet: Sheet, places: Mapping[str, int], parsers: Mapping[str, Parser]) -> list[_Row]:
    """Raises with every word that is not understood, each at its first row."""
    rows, errors = [], {}
    for number, row in sheet.rows:
        identifier = cells.whole(row[places["patient"]])
        if plain(identifier).rstrip(":") in SUMMARY_ROWS:
            continue
        if any(row[len(sheet.header) :]):
            errors[("", str(number))] = (
                f"row {number} has more cells than the header; quote text that holds a delimiter"
            )
            continue
        rows.append(parsed := _Row(number, identifier, {}, []))
        for name, place in places.items():
            try:
                if name != "patient":
                    parsed.values[name] = None
                    parsed.values[name] = parsers[name](row[place])
            except (Implausible, Ambiguous, ValueError) as error:
                where = f"row {number}, column {sheet.header[place]!r}: {row[place][:60]!r}"
                if isinstance(error, Implausible):
                    parsed.problems.append(f"{where} counts as missing, since {error}; correct the table")
                elif isinstance(error, Ambiguous):
                    errors.setdefault((name, ""), f"{where} is ambiguous: {error}")
                else:
                    errors.setdefault((name, row[place]), f"{where} is not {error}")
    if errors:
        listed = list(errors.values())
        more = [f"and {len(listed) - MAX_LISTED} more"] if len(listed) > MAX_LISTED else []
        advice = [ADVICE] if any(name and cell for name, cell in errors) else []
        raise UserError("\n  ".join([f"{sheet.path} needs fixing:", *listed[:MAX_LISTED], *more, *advice]))
    return rows


ADVICE = (
    'In the config, [data.codes.COLUMN] maps your words to ours, COLUMN = "" in [data.columns] leaves a column '
    "unread, and skip_rows in [data] passes over rows under the header."
)


def _add_psa_history(
    path: Path, layout: Layout, patients: dict[str, Patient], problems: dict[str, list[str]], left_out: dict[str, str]
) -> None:
    names = [layout.columns.get("patient", "patient"), "patient"]
    sheet = find_sheet(path, names, skip_rows=0)
    headers = {
        "patient": names,
        "date": ["date", "psa date"],
        "psa": ["psa", "value", layout.columns.get("psa") or "psa"],
    }
    found = {key: [p for header in any_of if (p := sheet.place(header)) is not None] for key, any_of in headers.items()}
    if not all(found.values()):
        raise UserError(f"{path} needs the columns patient, date and psa; it has {', '.join(sheet.header)}.")
    places = {key: candidates[0] for key, candidates in found.items()}
    notation = _notation(sheet, layout, [places["psa"]], [places["date"]])

    def parse(read: Callable[[str, Notation], Any], cell: str) -> Any:
        return None if cells.is_missing(cell) else read(cell, notation)

    parsers = {"date": cache(partial(parse, columns.plausible_day)), "psa": cache(partial(parse, columns.psa_test))}
    tests: dict[str, set[PsaTest]] = defaultdict(set)
    match = matcher(patients)
    for row in _rows(sheet, places, parsers):
        if (identifier := match(row.identifier)) is None:
            left_out.setdefault(row.identifier or f"row {row.number}", f"it is in {path.name} but not in the table")
        elif None not in row.values.values():
            tests[identifier].add(PsaTest(row.values["date"], row.values["psa"]))
        else:
            problems[identifier] += [f"{path.name}, {p}" for p in row.problems or [f"row {row.number} is incomplete"]]
    for identifier, history in tests.items():
        patients[identifier] = replace(patients[identifier], psa_history=tuple(sorted(history)))
