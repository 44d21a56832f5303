"""From a row's values to a patient record. Columns that say the same thing are merged, and must agree."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from common.clinical.cells import Implausible, from_patterns
from common.clinical.patient import Patient

DAYS_IN_MONTH = 365.25 / 12
FIELDS = {field.name for field in fields(Patient)}


def to_patient(identifier: str, values: Mapping[str, Any], covariates: tuple[str, ...]) -> tuple[Patient, list[str]]:
    """The record, and what contradicts itself. Those values are left missing."""
    found = {name: value for name, value in values.items() if value is not None}
    problems = []

    def drop(problem: str, *names: str) -> None:
        problems.append(f"{problem}; correct the table")
        for name in names:
            found.pop(name, None)

    for name in ("gleason", "specimen_gleason"):
        if f"{name}_primary" in found and f"{name}_secondary" in found:
            try:
                score = from_patterns(found[f"{name}_primary"], found[f"{name}_secondary"])
                if found.get(name, score).group != score.group:
                    raise Implausible("the score and its patterns disagree")
                found[name] = score
            except Implausible as why:
                drop(f"{name}: {why}", name)
    if "gleason" in found and found.setdefault("grade_group", found["gleason"].group) != found["gleason"].group:
        drop("gleason and grade_group disagree", "gleason", "grade_group")
    if found.get("cores_positive", 0) > found.get("cores_total", float("inf")):
        drop("it has more positive cores than cores", "cores_positive", "cores_total")
    if not found.get("recurrence") and ("recurrence_days" in found or "recurrence_date" in found):
        drop("it has a time of recurrence, but recurrence is not yes", "recurrence")
    for later in ("rt_end_date", "salvage_date"):
        if later in found and found[later] < found.get("treatment_date", found[later]):
            drop(f"{later} is before treatment_date", later)

    record = {name: value for name, value in found.items() if name in FIELDS and name not in covariates}
    patient = Patient(identifier, **record, covariates={name: found.get(name) for name in covariates})
    days = _followup_days(patient, found, values)
    if days is not None and days < 0:
        drop("its follow-up is below zero")
        days = None
    return replace(patient, followup_days=days), problems


def _followup_days(patient: Patient, found: Mapping[str, Any], columns: Mapping[str, Any]) -> float | None:
    # Where the time of a recurrence has a column of its own, the last contact must not stand in for it.
    own_column = patient.recurrence and ("recurrence_days" in columns or "recurrence_date" in columns)
    what = "recurrence" if own_column else "followup"
    if f"{what}_days" in found:
        return float(found[f"{what}_days"])
    if f"{what}_months" in found:
        return float(found[f"{what}_months"] * DAYS_IN_MONTH)
    if f"{what}_date" in found and patient.clock_start:
        return float((found[f"{what}_date"] - patient.clock_start).days)
    return None
