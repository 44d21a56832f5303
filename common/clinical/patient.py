"""One patient's record, and the split it belongs to."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal, NamedTuple

Split = Literal["train", "validation", "test", "held_out"]
Label = Literal["epe", "svi"]
Truth = Label | Literal["cspca"]  # what a task can learn to tell
LabelSource = Literal["best", "pathology", "mri"]
Race = Literal["white", "black", "asian", "other"]
Treatment = Literal["prostatectomy", "radiotherapy", "surveillance", "other"]
Vendor = Literal["siemens", "ge", "philips", "other"]


class Gleason(NamedTuple):
    """ISUP grade group 0 is no cancer. A bare sum of 8 or 9 gives the group but not the patterns."""

    group: int
    primary: int | None = None
    secondary: int | None = None


class PsaTest(NamedTuple):
    day: date
    value: Decimal  # ng/mL; 0 if undetectable. Exact, since in floating point 2.3 - 0.3 is less than 2.


@dataclass(frozen=True)
class Patient:
    """None is missing. No field holds free text but the IDs."""

    id: str
    split: Split | None = None
    repeat_of: str | None = None  # for a row that is only a second scan of that patient
    epe: bool | None = None
    epe_pathology: bool | None = None
    epe_mri: bool | None = None
    svi: bool | None = None
    svi_pathology: bool | None = None
    svi_mri: bool | None = None

    age: float | None = None
    race: Race | None = None
    psa: float | None = None
    gleason: Gleason | None = None  # at biopsy
    grade_group: int | None = None
    clinical_t: str | None = None  # "T1" to "T4", perhaps with its letter
    cores_positive: int | None = None
    cores_total: int | None = None
    high_grade_cores: int | None = None  # those of grade group 4 or 5
    high_grade_cores_blank: bool = field(default=False, compare=False)  # in a table that does count them
    clinical_nodes: bool | None = None
    prior_negative_biopsy: bool | None = None
    abnormal_dre: bool | None = None
    family_history: bool | None = None
    pirads: int | None = None
    cspca: bool | None = None
    covariates: Mapping[str, float | None] = field(default_factory=dict)

    mri_date: date | None = None
    other_exams: tuple[str, ...] = ()  # the IDs of his exams that do not count
    vendor: Vendor | None = None
    field_strength_tesla: float | None = None

    treatment: Treatment | None = None
    treatment_date: date | None = None
    rt_end_date: date | None = None
    adt: bool | None = None
    salvage_date: date | None = None
    specimen_gleason: Gleason | None = None
    margin: bool | None = None
    nodes: bool | None = None

    recurrence: bool | None = None
    followup_days: float | None = None  # to the recurrence, if there was one
    psa_history: tuple[PsaTest, ...] = ()  # in order of time

    def label(self, label: Truth, source: LabelSource) -> bool | None:
        if label == "cspca":
            return self.grade_group >= 2 if self.cspca is None and self.grade_group is not None else self.cspca
        values = (getattr(self, column) for column in label_columns(label, source))
        return next((value for value in values if value is not None), None)

    def on_pathology(self, label: Label) -> bool | None:
        """The label, unless it is known to be a reading of the MRI."""
        found: bool | None = getattr(self, f"{label}_pathology")
        return getattr(self, label) if found is None else found

    def split_at(self, site: str) -> Split:
        """The table's split, or else 60 / 15 / 25 by a hash that nothing but the two names can move."""
        place = int.from_bytes(hashlib.sha256(f"{site}\n{unpadded(self.id)}".encode()).digest()[:8]) / 2**64
        return self.split or ("train" if place < 0.6 else "validation" if place < 0.75 else "test")

    def names_other_exam(self, path: str) -> bool:
        """Whether a file's path, from his own ID on, holds that of an exam which does not count."""
        own_part = path.partition(self.id)[2].replace(self.id, "")
        return any(re.search(rf"(?<![^\W_]){re.escape(exam)}(?![^\W_])", own_part) for exam in self.other_exams)

    @property
    def clock_start(self) -> date | None:
        start: date | None = getattr(self, clock_column(self.treatment))
        return start


def clock_column(treatment: Treatment | None) -> str:
    """Follow-up is counted from surgery, or from the end of radiotherapy."""
    return "rt_end_date" if treatment == "radiotherapy" else "treatment_date"


def unpadded(identifier: str) -> str:
    """An ID without the leading zeros that a spreadsheet may or may not have kept."""
    return (identifier.lstrip("0") or "0") if identifier.isdigit() else identifier


def label_columns(label: Truth, source: LabelSource) -> tuple[str, ...]:
    """Where a label is looked for, best first."""
    if label == "cspca":
        return "cspca", "grade_group", "gleason", "gleason_primary"
    return (f"{label}_pathology", label, f"{label}_mri") if source == "best" else (f"{label}_{source}",)
