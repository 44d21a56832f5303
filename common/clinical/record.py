"""From a row's values to a patient record. Columns that say the same thing are merged, and must agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from common.clinical.cells import BareSum, Implausible, from_patterns
from common.clinical.patient import Gleason, Patient, clock_column

DAYS_IN_MONTH = 365.25 / 12
DAYS_IN = {"days": 1, "months": DAYS_IN_MONTH, "years": 365.25}
RECURRENCE_TIMES = {f"recurrence_{unit}" for unit in (*DAYS_IN, "date")}
FIELDS = {field.name for field in fields(Patient)}
# EPE and SVI by pT stage. AJCC calls all of pT3 extraprostatic; pT4 does not say whether the vesicles are invaded.
FINDINGS_OF_STAGE = {
    "T0": {"epe": False, "svi": False},
    "T2": {"epe": False, "svi": False},
    "T3": {"epe": True},
    "T3a": {"epe": True, "svi": False},
    "T3b": {"epe": True, "svi": True},
    "T4": {"epe": True},
}
CODES_FOR_UNKNOWN = {"psa": (999, 999.9, 9999), "age": (99,), "cores_total": (99,), "followup_days": (9999,)}


@dataclass
class Findings:
    """What a row says, as it is settled."""

    values: dict[str, Any]  # by column, less those that are missing
    problems: list[str] = field(default_factory=list)  # what contradicts itself; those values are left missing
    notes: list[str] = field(default_factory=list)  # for the admin to confirm

    def drop(self, problem: str, *names: str) -> None:
        self.problems.append(f"{problem}; correct the table")
        for name in names:
            self.values.pop(name, None)


def to_patient(identifier: str, values: Mapping[str, Any], covariates: tuple[str, ...]) -> tuple[Patient, list[str]]:
    """The record, and what contradicts itself. Those values are left missing."""
    patient, findings = to_record(identifier, values, covariates)
    return patient, findings.problems


def to_record(identifier: str, values: Mapping[str, Any], covariates: tuple[str, ...]) -> tuple[Patient, Findings]:
    """`values` has each of the table's columns, with None for an empty cell."""
    own = {name: values.get(name) for name in covariates}
    columns = values.keys() - own.keys()
    found = {name: value for name, value in values.items() if value is not None and name not in own}
    findings = Findings(found)
    _settle_grade(findings, "gleason", "grade_group")
    _settle_grade(findings, "specimen_gleason", "specimen_grade_group")
    _settle_stage(findings)
    _drop_contradictions(findings)
    findings.notes += [
        f"its {name} of {found[name]:g} may be a code for unknown; if so, map it to nothing in [data.codes.{name}]"
        for name, codes in CODES_FOR_UNKNOWN.items()
        if found.get(name) in codes
    ]
    # Where the time of a recurrence has a column of its own, the last contact must not stand in for it.
    days = _days("recurrence" if found.get("recurrence") and columns & RECURRENCE_TIMES else "followup", found)
    if days is not None and days < 0:
        findings.drop("its follow-up is below zero")
        days = None

    given = {name: found[name] for name in found.keys() & FIELDS}
    given["followup_days"] = days
    given["high_grade_cores_blank"] = "high_grade_cores" in columns and "high_grade_cores" not in found
    found |= {name: value for name, value in own.items() if value is not None}
    return Patient(identifier, **given, covariates=own), findings


def _settle_grade(findings: Findings, name: str, group_name: str) -> None:
    """From a score or a bare sum, its patterns, and a grade group."""
    found = findings.values
    bare_sum = found.pop(name) if isinstance(found.get(name), int) else None
    if f"{name}_primary" in found and f"{name}_secondary" in found:
        primary = found[f"{name}_primary"]
        secondary = found[f"{name}_secondary"]
        try:
            score = from_patterns(primary, secondary)
            if found.get(name, score).group != score.group or bare_sum not in (None, primary + secondary):
                raise Implausible("the score and its patterns disagree")
            found[name] = score
        except Implausible as why:
            findings.drop(f"{name}: {why}", name)
    elif bare_sum and found.get(group_name) not in BareSum.GROUPS[bare_sum]:
        findings.drop(f"{name} is a bare {bare_sum}, and counts as missing, since {BareSum(bare_sum)}")
    if name in found and found.setdefault(group_name, found[name].group) != found[name].group:
        findings.drop(f"{name} and {group_name} disagree", name, group_name)
    if name == "specimen_gleason" and group_name in found:  # A patient has no field for the specimen's group alone.
        found.setdefault(name, Gleason(found[group_name]))


def _settle_stage(findings: Findings) -> None:
    """A pT stage gives EPE and SVI where their own columns do not."""
    stage = findings.values.get("pathological_t")
    if stage is None:
        return
    for label, implied in FINDINGS_OF_STAGE.get(stage, FINDINGS_OF_STAGE[stage[:2]]).items():
        stated = findings.values.get(f"{label}_pathology", findings.values.get(label))
        if stated is None:
            findings.values[f"{label}_pathology"] = implied
        elif stated != implied and (stage, label) != ("T3b", "epe"):  # Vesicles can be invaded from within.
            findings.notes.append(f"its stage p{stage} and its {label.upper()} disagree; the {label.upper()} counts")


def _drop_contradictions(findings: Findings) -> None:
    found = findings.values
    if found.get("cores_positive", 0) > found.get("cores_total", float("inf")):
        findings.drop("it has more positive cores than cores", "cores_positive", "cores_total")
    if not found.get("recurrence") and found.keys() & RECURRENCE_TIMES:
        findings.drop("it has a time of recurrence, but recurrence is not yes", "recurrence")
    for later in ("rt_end_date", "salvage_date"):
        if later in found and found[later] < found.get("treatment_date", found[later]):
            findings.drop(f"{later} is before treatment_date", later)


def _days(until: str, found: Mapping[str, Any]) -> float | None:
    for unit, days in DAYS_IN.items():
        if f"{until}_{unit}" in found:
            return float(found[f"{until}_{unit}"] * days)
    start = found.get(clock_column(found.get("treatment")))
    if f"{until}_date" in found and start:
        return float((found[f"{until}_date"] - start).days)
    return None
