"""Our column names, and how each is read."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from common.clinical import cells
from common.clinical.cells import Implausible
from common.clinical.notation import Notation

WORDS: dict[str, Callable[[str], Any]] = {
    "split": cells.split,
    "repeat_of": str,
    **dict.fromkeys(("epe", "epe_pathology", "svi", "svi_pathology"), cells.label),
    **dict.fromkeys(("epe_mri", "svi_mri"), cells.reading),
    **dict.fromkeys(("cspca", "adt"), cells.finding),
    "recurrence": cells.recurrence,
    **dict.fromkeys(("prior_negative_biopsy", "abnormal_dre", "family_history"), cells.finding),
    **dict.fromkeys(("gleason", "specimen_gleason"), cells.gleason),
    **{f"{of}_{part}": cells.pattern for of in ("gleason", "specimen_gleason") for part in ("primary", "secondary")},
    "grade_group": cells.grade_group,
    "clinical_t": cells.stage,
    "pirads": cells.pirads,
    "race": cells.race,
    "treatment": cells.treatment,
    "margin": cells.margin,
    **dict.fromkeys(("nodes", "clinical_nodes"), cells.nodes),
    "vendor": cells.vendor,
    "field_strength_tesla": cells.tesla,
    "pathological_t": cells.pathological_stage,
    "specimen_grade_group": cells.grade_group,
    "exam_id": cells.whole,
}
YES_OR_NO = (cells.label, cells.reading, cells.finding, cells.recurrence, cells.margin, cells.nodes)
# The least and the most that can be right.
NUMBERS = {
    "age": (18, 120),
    "psa": (0, 100_000),
    "cores_positive": (0, 200),
    "cores_total": (1, 200),
    "high_grade_cores": (0, 200),
    "followup_days": (0, 25_000),
    "recurrence_days": (0, 25_000),
    "followup_months": (0, 800),
    "recurrence_months": (0, 800),
    "followup_years": (0, 70),
    "recurrence_years": (0, 70),
}
CORES = ("cores_positive", "cores_total", "high_grade_cores")
DATES = ("mri_date", "treatment_date", "rt_end_date", "salvage_date", "followup_date", "recurrence_date")
# These are read only where the config names their headers, and a site may have covariates of the same names.
ON_REQUEST = (
    *("pathological_t", "specimen_grade_group", "exam_id"),
    *("recurrence_months", "followup_years", "recurrence_years"),
)
COLUMNS = ("patient", *(name for name in (*WORDS, *NUMBERS, *DATES) if name not in ON_REQUEST))
YEARS = (1950, 2200)


def parse(name: str, cell: str, notation: Notation) -> Any:
    """Any other name is that of a covariate."""
    if name in WORDS:
        return WORDS[name](cell)
    if name in DATES:
        return plausible_day(cell, notation)
    if name in NUMBERS:
        return _number(name, cell, notation, *NUMBERS[name])
    return parse_covariate(name, cell, notation)


def parse_covariate(name: str, cell: str, notation: Notation) -> Any:
    """A number, or a reader's call if the name says so."""
    return cells.reading(cell) if name.endswith("_call") else _number(name, cell, notation, -1e12, 1e12)


def is_yes_or_no(name: str) -> bool:
    return name.endswith("_call") or WORDS.get(name) in YES_OR_NO


def _number(name: str, cell: str, notation: Notation, least: float, most: float) -> float:
    value, _ = notation.number(cell, counts=name.endswith("_days"))
    if not least <= value <= most:
        raise Implausible(f"it is {'below zero' if value < least == 0 else f'not between {least:,} and {most:,}'}")
    if name in CORES and value % 1:
        raise Implausible("it is not a whole number")
    return int(value) if name in CORES else float(value)


def plausible_day(cell: str, notation: Notation) -> date:
    day = notation.day(cell)
    if not YEARS[0] <= day.year <= YEARS[1]:
        raise Implausible("it looks like a stand-in for no date")
    return day


def psa_test(cell: str, notation: Notation) -> Decimal:
    """Zero for one that is below what the laboratory can detect."""
    value, bound = (Decimal(0), "") if cell.casefold() == "undetectable" else notation.number(cell)
    if value < 0:
        raise Implausible("it is below zero")
    return Decimal(0) if bound == "<" else value
