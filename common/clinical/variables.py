"""The vocabulary of analyses. A variable is a number for each patient; one with levels holds the level's index.

Any other name is an output of one of the study's models (`epe_score`) or a covariate from a site's config.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from common.clinical import risk_scores
from common.clinical.eligibility import Exclusion
from common.clinical.patient import Label, Patient, Race, Treatment, Vendor, label_columns
from common.clinical.pbcg import pbcg
from common.imaging.separable import Floats

DAYS_IN_YEAR = 365.25
FOLDS = {"fold": 5, "third": 3}
LEAST_PSA = 0.01  # An undetectable PSA has no logarithm.
NO_YES, CALLS, RISKS = ("no", "yes"), ("negative", "positive"), ("low", "intermediate", "high")
NCCN_GROUPS = ("low", "favourable intermediate", "unfavourable intermediate", "high", "very high")
GRADE_GROUPS = ("benign", "1", "2", "3", "4", "5")
OUTPUTS = ("score", "probability", "call", "ml", "group")  # A model keeps them at the sites as NAME_score and so on.
LABEL_SOURCES = {"epe": "epe_source", "svi": "svi_source"}
AFTER_SURGERY = ("specimen_grade_group", "margin", "nodes", "epe_pathology", "svi_pathology", "pathology", "capra_s")
MODEL_TITLES = {
    **{"epe": "EPE", "svi": "SVI", "epe_slices": "Slice network", "epe_radiomics": "Radiomics SVM"},
    **{"epe_tree": "Decision tree", "epe_forest": "Random forest", "epe_boosted": "Boosted trees"},
    **{"epe_clinical": "Clinical model", "lesion_cspca": "Lesion network", "clad": "ClaD", "din": "DIN", "pin": "PIN"},
    **{"recurrence_radiomics": "Survival network", "recurrence_radiomics.ridge": "Ridge Cox"},
    **{"recurrence_combined": "Network and clinical", "recurrence_clinical": "Clinical Cox"},
}


@dataclass(frozen=True)
class Variable:
    title: str
    levels: Sequence[str] = ()
    nominal: bool = False  # whether its levels are no scale, so that a regression needs a term for each
    read: Callable[[Patient], Any] | None = None  # gives a number, a level's name or None
    sources: Sequence[str] = ()  # the variables that `derive` takes
    derive: Callable[..., Floats] | None = None
    spans: Sequence[str] = ()  # the names of neighbouring bands together: each two, and then each three


def _field(name: str, title: str, levels: Sequence[str] = (), nominal: bool = False) -> dict[str, Variable]:
    return {name: Variable(title, levels, nominal, lambda patient: getattr(patient, name))}


def _bands(title: str, source: str, levels: Sequence[str], *lower_limits: float, spans: Sequence[str] = ()) -> Variable:
    return Variable(title, levels, sources=[source], derive=lambda x: np.digitize(x, lower_limits) + 0 * x, spans=spans)


def _points(most: int) -> list[str]:
    return [str(points) for points in range(most + 1)]


def _labels(label: Label) -> dict[str, Variable]:
    def source(patient: Patient) -> int | None:
        return next(
            (i for i, name in enumerate(label_columns(label, "best")) if getattr(patient, name) is not None), None
        )

    name = label.upper()
    return {
        label: Variable(name, NO_YES, read=lambda patient: patient.label(label, "best")),
        **_field(f"{label}_pathology", f"{name} on pathology", NO_YES),
        **_field(f"{label}_mri", f"{name} as read on MRI", NO_YES),
        f"{label}_source": Variable(f"Source of the {name} label", ("pathology", "not stated", "MRI"), True, source),
    }


def _with_imaging(title: str, source: str, most: int) -> Variable:
    return Variable(f"{title} with imaging", _points(most + 2), sources=[source, "biomarkers"], derive=np.add)


def _pooled_nccn(points: Floats) -> Floats:
    return np.interp(points, range(len(risk_scores.NCCN_WITH_IMAGING)), risk_scores.NCCN_WITH_IMAGING)


def _percent_cores(patient: Patient) -> float | None:
    return None if (share := risk_scores.positive_share(patient)) is None else 100 * share


def _stage(patient: Patient) -> int | None:
    return min(int(patient.clinical_t[1]), 3) - 1 if patient.clinical_t else None


def _vendor(patient: Patient) -> int | None:
    return get_args(Vendor).index(patient.vendor) if patient.vendor else None


def _either(patient: Patient) -> bool | None:
    found = patient.on_pathology("epe"), patient.on_pathology("svi")
    return True if any(found) else None if None in found else False


VARIABLES: dict[str, Variable] = {
    **_field("age", "Age, years"),
    "age_group": _bands(
        "Age group", "age", ("under 60", "60 to 69", "70 or over"), 60, 70, spans=("under 70", "60 or over")
    ),
    **_field("race", "Race", get_args(Race), nominal=True),
    **_field("psa", "PSA, ng/mL"),
    "log_psa": Variable("Log PSA", sources=["psa"], derive=lambda psa: np.log(np.maximum(psa, LEAST_PSA))),
    "psa_group": _bands(
        "PSA group",
        "psa",
        ("under 10", "10 to 20", "over 20"),
        10,
        math.nextafter(20, 21),
        spans=("20 or less", "10 or more"),
    ),
    **_field("grade_group", "Grade group", GRADE_GROUPS),
    "gleason": _bands(
        "Gleason score",
        "grade_group",
        ("6 or less", "7", "8", "9 to 10"),
        2,
        4,
        5,
        spans=("7 or less", "7 to 8", "8 to 10", "8 or less", "7 to 10"),
    ),
    "clinical_t": Variable("Clinical T", ("T1", "T2", "T3 to T4"), True, _stage, spans=("T1 to T2", "T2 to T4")),
    "percent_cores": Variable("Positive cores, %", read=_percent_cores),
    **_field("cores_positive", "Positive cores"),
    **_field("cores_total", "Cores taken"),
    **_field("pirads", "PI-RADS", _points(5)),
    "cspca": Variable("Significant cancer", NO_YES, read=lambda patient: patient.label("cspca", "best")),
    "gland_volume": Variable("Gland volume, mL", sources=["lesion_cspca.gland_ml"], derive=np.asarray),
    "lesion_volume": Variable("Lesion volume, mL", sources=["lesion_cspca.lesion_ml"], derive=np.asarray),
    **_field("prior_negative_biopsy", "Earlier negative biopsy", NO_YES),
    **_field("abnormal_dre", "Abnormal rectal exam", NO_YES),
    **_field("family_history", "Family history", NO_YES),
    "vendor": Variable("Scanner vendor", ("Siemens", "GE", "Philips", "other"), True, _vendor),
    **_field("field_strength_tesla", "Field strength, T"),
    "field_strength": _bands("Field strength", "field_strength_tesla", ("1.5 T or less", "3 T or more"), 2),
    **_field("treatment", "Treatment", get_args(Treatment), nominal=True),
    **_field("adt", "Hormone therapy", NO_YES),
    "specimen_grade_group": Variable(
        "Grade group of the specimen", GRADE_GROUPS, read=lambda p: p.specimen_gleason and p.specimen_gleason.group
    ),
    **_field("margin", "Positive margin", NO_YES),
    **_field("nodes", "Positive nodes", NO_YES),
    **_labels("epe"),
    **_labels("svi"),
    "pathology": Variable("EPE or SVI on pathology", NO_YES, read=_either),
    "nccn": Variable("NCCN", NCCN_GROUPS, read=risk_scores.nccn),
    "capra": Variable("CAPRA", _points(10), read=risk_scores.capra),
    "capra_group": _bands("CAPRA group", "capra", RISKS, 3, 6),
    "capra_s": Variable("CAPRA-S", _points(12), read=risk_scores.capra_s),
    "capra_s_group": _bands("CAPRA-S group", "capra_s", RISKS, 3, 6),
    "damico": Variable("D'Amico", RISKS, read=risk_scores.damico),
    "eau": Variable("EAU 2016-17", (*RISKS, "locally advanced"), read=risk_scores.eau),
    "pbcg_probability": Variable("PBCG", read=lambda patient: (risk := pbcg(patient)) and risk.significant),
    "biomarkers": Variable("Positive biomarkers", _points(2), sources=["epe_call", "svi_call"], derive=np.add),
    "nccn_imaging": _with_imaging("NCCN", "nccn", 4),
    "nccn_imaging_group": Variable(
        "NCCN group with imaging", NCCN_GROUPS, sources=["nccn_imaging"], derive=_pooled_nccn
    ),
    "capra_imaging": _with_imaging("CAPRA", "capra", 10),
    "capra_imaging_group": _bands("CAPRA group with imaging", "capra_imaging", RISKS, 3, 6),
    # These depend on the study or on the site's name, so the site fills them in.
    "recurrence": Variable("Recurrence", NO_YES),
    "followup_days": Variable("Follow-up, days"),
    "outcome_source": Variable("Source of the outcome", ("PSA history", "ready-made"), nominal=True),
    "exclusion": Variable("Reason for leaving out", get_args(Exclusion), nominal=True),
    "split": Variable("Split", ("training and validation", "test", "held out"), nominal=True),
    **{name: Variable(name.capitalize(), _points(count - 1), nominal=True) for name, count in FOLDS.items()},
    "followup_years": Variable("Follow-up, years", sources=["followup_days"], derive=lambda days: days / DAYS_IN_YEAR),
    "recurrence_days": Variable(
        "Days to recurrence",
        sources=["recurrence", "followup_days"],
        derive=lambda event, days: np.where(event == 0, np.inf, days),
    ),
}
RISK_GROUPS = (
    *("biomarkers", "grade_group", "nccn", "capra_group", "capra_s_group", "damico", "eau"),
    *("nccn_imaging_group", "capra_imaging_group"),
)
OUTCOME = ("recurrence", "followup_days")


def variable(name: str) -> Variable:
    if name in VARIABLES:
        return VARIABLES[name]
    model, _, output = name.rpartition("_")
    if output == "group":  # A model's own risk groups are named KEY.SCORE_group, and have the levels of SCORE's.
        score = model.partition(".")[2]
        groups = VARIABLES.get(f"{score}_group") or VARIABLES.get(score)
        return Variable(f"{groups.title} with imaging", groups.levels) if groups else Variable(name)
    title = f"{MODEL_TITLES.get(model, model)} {output}" if model and output in OUTPUTS else name
    return Variable(title, CALLS if model and output == "call" else ())


def values_of(name: str, patients: Sequence[Patient], column: Callable[[str], Floats]) -> Floats | None:
    """None for one that their records do not give. `column` gives the values of any other variable."""
    about = variable(name)
    if patients and name in patients[0].covariates:
        return np.array([patient.covariates[name] for patient in patients], float)
    if about.derive:
        return np.asarray(about.derive(*map(column, about.sources)), float)
    if about.read:
        codes = {level: code for code, level in enumerate(about.levels)}
        return np.array([codes.get(value, value) for value in map(about.read, patients)], float)
    return None


def roots(*names: str) -> list[str]:
    """The variables that these are computed from."""
    found = (root for name in names for root in (roots(*variable(name).sources) if variable(name).sources else [name]))
    return list(dict.fromkeys(found))


def is_known_after_surgery(name: str) -> bool:
    """Whether it comes from the specimen, for all patients or for those who have one."""
    return any(root in AFTER_SURGERY or root in LABEL_SOURCES for root in roots(name))


def model_of(name: str) -> str | None:
    """The task or analysis that would have this output. Those of its further models are KEY.MODEL_score and so on."""
    model, _, output = name.rpartition("_")
    return model.partition(".")[0] if output in OUTPUTS and name not in VARIABLES else None
