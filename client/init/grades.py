"""Whose grade is it? A specimen's must never pass for the biopsy's, from which risk groups are worked out."""

from collections.abc import Mapping, Sequence

from client.init.headings import Source, source_in
from client.init.questions import Draft, Key, quoted
from client.init.survey import Column
from client.init.values import confirm, fits, map_column, read_as
from common.clinical.record import to_patient

GRADES = ("gleason", "gleason_primary", "gleason_secondary", "grade_group")
PATTERNS = {"gleason_primary", "gleason_secondary"}
PREFIXES = {Source.BEFORE_TREATMENT: "", Source.SURGERY: "specimen_"}
LABELS = {Source.BEFORE_TREATMENT: "the biopsy", Source.SURGERY: "the prostatectomy specimen"}
MIN_AGREEMENT = 0.9  # A biopsy and a specimen agree in about half of men.
Grade = dict[str, Column]  # the columns that give one grade, by our names for a biopsy's


def settle_grades(unstated: Sequence[tuple[str, Column]], has_surgery: bool, draft: Draft) -> None:
    """`unstated` are the grades whose headers name no source. `has_surgery` is whether the table tells of any."""
    usable = []
    for name, column in unstated:
        if fits(read_as(name, column)):
            usable.append((name, column))
        else:
            draft.remarks.append(f"{column.sample} are no values for {name}, so that column is not read.")
    for grade in _grades(usable):
        ways = {source: {prefix + name: c for name, c in grade.items()} for source, prefix in PREFIXES.items()}
        ways = {source: way for source, way in ways.items() if draft.settings.keys().isdisjoint(map(Key.column, way))}
        source = source_in(" ".join(column.description for column in grade.values()))
        if source is None and not has_surgery and len(usable) == 1 and "gleason" in grade:
            source = Source.BEFORE_TREATMENT
        if source in ways:
            for name, column in ways[source].items():
                map_column(name, column, draft)
        elif ways:
            headers = " and ".join(quoted(column.header) for column in grade.values())
            choices = {LABELS[source]: way for source, way in ways.items()}
            confirm(f"Where does the grade in {headers} come from?", choices, draft)


def _grades(columns: Sequence[tuple[str, Column]]) -> list[Grade]:
    """Two patterns belong together. A sum or a group is the same grade again if it agrees with them, row by row."""
    patterns = {name: column for name, column in columns if name in PATTERNS}
    grades = [patterns] if patterns.keys() == PATTERNS else []
    for name, column in columns:
        if name in PATTERNS:
            continue
        same = next((grade for grade in grades if name not in grade and _agrees(grade, {name: column})), None)
        if same is None:
            grades.append({name: column})
        elif len(column.filled) > min(len(other.filled) for other in same.values()):
            same[name] = column  # It fills gaps.
    return grades


def _agrees(one: Grade, other: Grade) -> bool:
    both: Mapping[str, Column] = one | other
    values = {name: list(map(read_as(name, column).values.get, column.cells)) for name, column in both.items()}
    rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True) if None not in row]
    return bool(rows) and sum(not to_patient("", row, ())[1] for row in rows) >= MIN_AGREEMENT * len(rows)
