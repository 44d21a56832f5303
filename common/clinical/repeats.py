"""One patient's values from several rows: the events of a REDCap record, or a row for each exam."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from common.clinical.rows import Row

# These hold for the man, whichever exam's row they stand in. All else belongs to its own exam.
LIFELONG = {
    *("split", "race", "family_history", "treatment", "treatment_date", "rt_end_date", "adt", "salvage_date"),
    *("epe_pathology", "svi_pathology", "pathological_t", "margin", "nodes"),
    *("specimen_gleason", "specimen_gleason_primary", "specimen_gleason_secondary", "specimen_grade_group"),
    *("recurrence", "recurrence_date", "followup_date"),
}


@dataclass(frozen=True)
class Merged:
    values: dict[str, Any]
    conflicts: dict[str, str] = field(default_factory=dict)  # by column, the rows that disagree; its value is None
    exam_rule: str | None = None  # which of several exams counts, in words
    other_exams: tuple[str, ...] = ()  # the IDs of those that do not


def merge(rows: Sequence[Row]) -> Merged:
    """Rows fill each other's gaps. Of several exams, the last before treatment counts, or else the first."""
    if len(rows) == 1:
        return Merged(rows[0].values)
    exam_date, exam_rule = _chosen_exam(rows)
    values = dict.fromkeys(rows[0].values)
    given_in: dict[str, str] = {}
    conflicts: dict[str, str] = {}
    other_exams = set()
    for row in rows:
        counts = row.values.get("mri_date") in (None, exam_date)
        if not counts and row.values.get("exam_id"):
            other_exams.add(row.values["exam_id"])
        for name, value in row.values.items():
            if value is None or not (counts or name in LIFELONG):
                continue
            if name not in given_in:
                given_in[name] = row.label
                values[name] = value
            elif value != values[name]:
                conflicts.setdefault(name, f"{given_in[name]} and {row.label}")
    other_exams.discard(values.get("exam_id"))
    return Merged(values | dict.fromkeys(conflicts), conflicts, exam_rule, tuple(sorted(other_exams)))


def _chosen_exam(rows: Sequence[Row]) -> tuple[date | None, str | None]:
    exams = sorted({row.values["mri_date"] for row in rows if row.values.get("mri_date")})
    if len(exams) < 2:
        return min(exams, default=None), None
    treated = min((row.values["treatment_date"] for row in rows if row.values.get("treatment_date")), default=None)
    before = [day for day in exams if treated and day <= treated]
    if before:
        return before[-1], f"of its {len(exams)} exams, the last before treatment counts: that of {before[-1]}"
    return exams[0], f"of its {len(exams)} exams, the first counts: that of {exams[0]}"
