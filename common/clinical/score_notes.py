"""Why NCCN or CAPRA is unknown, or is stretched, for a patient who seems to have all that they need."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from common.clinical.patient import Gleason, Patient
from common.clinical.risk_scores import PATTERNS, capra, nccn

SCORES = {"NCCN": nccn, "CAPRA": capra}


def score_notes(patient: Patient) -> Iterator[str]:
    """In words, for the site's admin."""
    if patient.clinical_nodes:
        yield "cN1 is regional disease, which is in none of NCCN's five groups"
    if patient.clinical_t in ("T3b", "T4") and capra(patient) is not None:
        yield f"CAPRA does not cover c{patient.clinical_t}, which is scored as T3a"

    gaps = _gaps(patient)
    for title, score in SCORES.items():
        if not gaps or score(patient) is not None:
            continue
        closed = {name: value for fields in gaps.values() for name, value in fields.items()}
        if score(replace(patient, **closed)) is None:
            continue  # It lacks a whole value, such as the PSA, which the check shows as missing.
        alone = [gap for gap, fields in gaps.items() if score(replace(patient, **fields)) is not None]
        yield f"{title} is unknown, since it depends on {' or '.join(alone) or ' and '.join(gaps)}"


def _gaps(patient: Patient) -> dict[str, dict[str, Any]]:
    """What is given only in part, each with one way to complete it."""
    gaps: dict[str, dict[str, Any]] = {}
    grade = patient.grade_group or 0
    if grade >= 4 and not (patient.gleason and patient.gleason.primary):
        gaps[f"the Gleason patterns behind grade group {grade}"] = {"gleason": Gleason(grade, *PATTERNS[grade][0])}
    if grade >= 4 and patient.high_grade_cores_blank:
        gaps["the blank count of high_grade_cores"] = {"high_grade_cores_blank": False}
    if patient.clinical_t in ("T2", "T3"):
        gaps[f"the letter after c{patient.clinical_t}"] = {"clinical_t": f"{patient.clinical_t}a"}
    return gaps
