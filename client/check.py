"""`client check`: what is usable, what is not, and why. It trains nothing, and nothing of it leaves the site."""

import datetime
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from client.cache import PREPROCESSING_VERSION, READING_VERSION
from client.check_analyses import Gaps, find_gaps, gaps_by_patient
from client.check_columns import describe_columns
from client.cohort import Cohort, cohort_of
from client.config import SiteConfig
from client.locating import MASK_KINDS, Located, locate
from client.ownership import copied_glands
from client.patients import read_patients
from client.predicted_masks import PredictedMasks
from client.sources import stamps
from common.clinical.columns import DATES
from common.clinical.patient import Gleason, Patient, label_columns
from common.clinical.recurrence import RecurrenceRules, outcome_of
from common.clinical.risk_scores import capra, nccn
from common.clinical.score_notes import score_notes
from common.clinical.table import Table
from common.errors import ImageError, UserError
from common.imaging.grid import Grid, OrganName
from common.imaging.recipes import OrganCutout, Recipe
from common.imaging.sources import IMAGE_NAMES, ImageKey, MaskSource, ScanSource, config_key
from common.parallel import on_all_cores
from common.protocol.questions import Needs
from common.protocol.registry import default_needs
from common.protocol.study import Study
from common.storage import digest, read_json, write_cached

Findings = dict[str, Any]
MEASURES = ("t2", "adc", "prostate_ml", "seminal_vesicle_ml", "lesions_ml")
NOT_SHOWN = ("psa_history", "high_grade_cores_blank", "other_exams")
NOT_JSON = (*DATES, "gleason", "specimen_gleason")
FLAGS = {
    "persistent": "its PSA never fell to 0.1 or below after surgery",
    "unconfirmed": "its last PSA is above 0.2 but unconfirmed, so it counts as censored",
}


@dataclass(frozen=True)
class _Seen:
    scan_digest: bytes


def check(config: SiteConfig, study: Study | None) -> tuple[dict[str, Any], dict[str, str]]:
    """What `--json` prints, and each patient's thumbnail."""
    table = read_patients(config, warn=False)
    needs = {key: plugin.needs() for key, plugin in study.plugins.items()} if study else default_needs()
    predicted = PredictedMasks.latest(config.state)
    supplied = bool(predicted and predicted.listed())
    lacking = {key: lack for key, need in needs.items() if (lack := _lacking(config, table, need, supplied))}
    if study and config.data.t2:
        waiting = [key for key in lacking if study.awaits_masks(key) and not _lacking(config, table, needs[key], True)]
        lacking |= dict.fromkeys(waiting, "masks, which the study's segmentation task will make")
    keys = [key for key in ("adc", *(f"{kind}_mask" for kind in MASK_KINDS)) if getattr(config.data, key)]
    located, remarks = locate(config, table, keys) if config.data.t2 else ({}, [])
    located = {patient: predicted.fill_in(one) if predicted else one for patient, one in located.items()}
    grids = dict.fromkeys(need.recipe.grid for need in needs.values() if isinstance(need.recipe, OrganCutout))
    findings = _inspect_all(config, located, list(grids))
    patients = [located[patient.id].patient if located else patient for patient in table.patients]

    def scan_of(patient: str, recipe: Recipe) -> _Seen | str:
        errors = findings[patient]["errors"]
        images: list[ImageKey] = ["t2", *recipe.images]
        reasons = [f"{IMAGE_NAMES[key]}: {errors[key]}" for key in images if key in errors]
        reasons += [
            f"{IMAGE_NAMES[key]}: {why}" for key in images if isinstance(why := located[patient].source(key), str)
        ]
        reasons += ["lesion mask: it is empty"] * ("lesion" in images and not findings[patient].get("lesions_ml"))
        return reasons[0] if reasons else _Seen(bytes.fromhex(findings[patient]["scan_digest"]))

    cohorts = {k: cohort_of(config, table, patients, n, study, scan_of) for k, n in needs.items() if k not in lacking}
    gaps = find_gaps(config, study, cohorts) if study else {}
    cohorts |= {key: found.narrow(cohorts[key]) for key, found in gaps.items()}
    rules = study.recurrence if study else RecurrenceRules()
    everyone = [*patients, *map(Patient, table.left_out)]
    rows = [_row(patient, table, findings.get(patient.id, {}), cohorts, rules) for patient in everyone]
    _name_twins(rows, findings)
    _mark_usable(rows, cohorts, gaps)
    tasks = {
        key: _summary(cohorts[key], need, gaps.get(key)) if key in cohorts else {"usable": 0, "lacks": lacking[key]}
        for key, need in needs.items()
    }
    # Analyses decide only in a study with no task.
    deciding = [cohort for key, cohort in cohorts.items() if key not in gaps or len(gaps) == len(needs)]
    unusable_scans = sum("t2" in found["errors"] for found in findings.values())
    result = {
        "site": config.name,
        "synthetic": config.synthetic,
        "usable": any(cohort.members for cohort in deciding) if deciding else len(patients) > unusable_scans,
        "tasks": tasks,
        "columns": describe_columns(table),
        "unread_columns": list(table.unread),
        "remarks": [*table.remarks, *remarks],
        "patients": rows,
    }
    return result, {patient: found["thumbnail"] for patient, found in findings.items() if "thumbnail" in found}


def _lacking(config: SiteConfig, table: Table, needs: Needs, supplied: bool) -> str | None:
    """What the site as a whole lacks for a task."""
    images = (
        [key for key in needs.recipe.images if not (supplied and key in get_args(OrganName))] if needs.recipe else []
    )
    paths = [key for key in ["t2"] * bool(needs.recipe) + [*map(config_key, images)] if not getattr(config.data, key)]
    lacks = [f"{' and '.join(paths)} in [data]"] if paths else []
    if needs.label and set(columns := label_columns(needs.label, needs.label_source)).isdisjoint(table.columns):
        lacks.append(f"a column for {' or '.join(columns)}")
    if needs.recipe and (extra := needs.recipe.missing_extra):
        lacks.append(f"an extra: pip install 'prostafed[{extra}]'")
    return ", and ".join(lacks) or None


def _inspect_all(config: SiteConfig, located: Mapping[str, Located], grids: Sequence[Grid]) -> dict[str, Findings]:
    """Findings are remembered for as long as a patient's files are untouched."""
    findings: dict[str, Findings] = {}
    jobs = {}
    for patient, where in located.items():
        sources = [s for s in (where.t2, where.adc, *where.masks.values()) if isinstance(s, ScanSource | MaskSource)]
        try:
            files = [(s.picked, stamps(s.files)) for s in sources]
            key = digest(PREPROCESSING_VERSION, READING_VERSION, grids, files, where.adc in sources)
        except ImageError as error:
            findings[patient] = {"errors": {"t2": str(error)}, "notes": []}
            continue
        entry = config.state / "cache" / "checks" / f"{key}.json"
        try:
            findings[patient] = read_json(entry)
        except (FileNotFoundError, UserError):
            jobs[patient] = where, grids, entry
    findings |= zip(jobs, on_all_cores(_inspect, list(jobs.values()), f"{config.name}: checking images"), strict=True)
    copied = copied_glands({patient: found.get("gland_digest") for patient, found in findings.items()})
    for patient, where in located.items():
        sources_by_key = {"t2": where.t2, "adc": where.adc} | {str(k): mask for k, mask in where.masks.items()}
        unfound = {key: reason for key, reason in sources_by_key.items() if isinstance(reason, str)}
        findings[patient] |= {
            "errors": findings[patient]["errors"] | unfound,
            "notes": [*where.notes, *findings[patient]["notes"], *copied.get(patient, ())],
            "predicted_masks": dict(where.origins),
        }
    return findings


def _inspect(job: tuple[Located, Sequence[Grid], Path]) -> Findings:
    from client.inspection import inspect

    located, grids, entry = job
    write_cached(entry, found := inspect(located, grids))
    return found


def _row(
    patient: Patient, table: Table, found: Findings, cohorts: Mapping[str, Cohort[_Seen]], rules: RecurrenceRules
) -> dict[str, Any]:
    """`problems` keep something from being used; `notes` are for the admin to confirm."""
    record = {name: value for name, value in vars(patient).items() if name not in NOT_SHOWN}
    record |= {name: _as_json(record[name]) for name in NOT_JSON if record.get(name)}
    record |= {"epe": patient.label("epe", "best"), "svi": patient.label("svi", "best")}
    record |= {"nccn": nccn(patient), "capra": capra(patient)}
    table_notes = () if patient.id in table.left_out else table.notes.get(patient.id, ())
    notes = [*found.get("notes", ()), *table_notes, *score_notes(patient)]
    if outcome := outcome_of(patient, rules):
        record |= {"recurrence": outcome.event, "followup_days": outcome.days}
        notes += [FLAGS[flag] for flag in outcome.flags]
    if patient.psa_history and not (outcome and outcome.source == "psa_history"):
        notes.append("its PSA history is unused without the treatment, its date (or rt_end_date) and a later test")
    errors = found.get("errors", {})
    problems = [
        *([table.left_out[patient.id]] if patient.id in table.left_out else table.problems.get(patient.id, ())),
        *(f"{name}: {errors[key]}" for key, name in IMAGE_NAMES.items() if key in errors),
        *(cohort.left_out[patient.id] for cohort in cohorts.values() if patient.id in cohort.left_out),
    ]
    return {
        **record,
        **{key: found.get(key) for key in MEASURES},
        "predicted_masks": found.get("predicted_masks", {}),
        "problems": list(dict.fromkeys(problems)),
        "notes": notes,
    }


def _name_twins(rows: Sequence[dict[str, Any]], findings: Mapping[str, Findings]) -> None:
    """Both patients of one scan are told of it, even where no task is set up to leave one out."""
    owners: dict[str, list[str]] = {}
    for patient, found in findings.items():
        owners.setdefault(found.get("scan_digest", patient), []).append(patient)
    for row in rows:
        twins = [
            other for other in owners.get(findings.get(row["id"], {}).get("scan_digest", ""), ()) if other != row["id"]
        ]
        if twins and not any("its scan is the same" in problem for problem in row["problems"]):
            row["problems"].append(f"its scan is the same as that of {twins[0]}; check both IDs")


def _mark_usable(
    rows: Sequence[dict[str, Any]], cohorts: Mapping[str, Cohort[_Seen]], gaps: Mapping[str, Gaps]
) -> None:
    members = {key: {member.patient.id for member in cohort.members} for key, cohort in cohorts.items()}
    problems = gaps_by_patient(gaps)
    for row in rows:
        row["usable"] = {key: row["id"] in identifiers for key, identifiers in members.items()}
        row["problems"] += problems.get(row["id"], ())


def _summary(cohort: Cohort[_Seen], needs: Needs, gaps: Gaps | None) -> dict[str, Any]:
    """`gaps` are an analysis's."""
    summary: dict[str, Any] = {
        "usable": len(cohort.members),
        "splits": dict(Counter(member.split for member in cohort.members)),
        "ineligible": dict(Counter(rule for _, rule in cohort.ineligible)),
        "left_out": len(cohort.left_out),
    }
    if needs.label:
        summary["positive"] = sum(bool(member.label) for member in cohort.members)
    if gaps:
        summary["lacking"] = {name: len(patients) for name, patients in gaps.patients.items()}
        summary["left_out"] += len(set().union(*gaps.patients.values()))
    if gaps and gaps.site_lacks:
        summary["lacks"] = gaps.site_lacks
    return summary


def _as_json(value: object) -> object:
    if isinstance(value, Gleason):
        return None if value.primary is None else f"{value.primary}+{value.secondary}"
    return value.isoformat() if isinstance(value, datetime.date) else value
