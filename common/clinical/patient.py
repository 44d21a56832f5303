"""One patient's record. It never leaves the site."""

import hashlib
from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "validation", "test", "held_out"]
Label = Literal["epe", "svi"]
LabelSource = Literal["best", "pathology", "mri"]

# Every name that a site may map to a header of its own.
COLUMNS = (
    *("patient", "split", "epe", "epe_pathology", "epe_mri", "svi", "svi_pathology", "svi_mri"),
    *("age", "race", "psa", "gleason", "gleason_primary", "gleason_secondary", "grade_group"),
    *("specimen_gleason", "clinical_t", "cores_positive", "cores_total", "pirads", "cspca", "mri_date"),
    *("treatment", "treatment_date", "rt_end_date", "adt", "salvage_date", "margin", "nodes"),
    *("recurrence", "followup_days", "followup_months"),
)


@dataclass(frozen=True)
class Patient:
    id: str
    split: Split | None = None
    epe: bool | None = None
    epe_pathology: bool | None = None
    epe_mri: bool | None = None
    svi: bool | None = None
    svi_pathology: bool | None = None
    svi_mri: bool | None = None

    def label(self, label: Label, source: LabelSource) -> bool | None:
        values = (getattr(self, column) for column in label_columns(label, source))
        return next((value for value in values if value is not None), None)

    def split_at(self, site: str) -> Split:
        """The table's split, or else 60 / 15 / 25 by a hash that nothing but the two names can move."""
        place = int.from_bytes(hashlib.sha256(f"{site}\n{self.id}".encode()).digest()[:8]) / 2**64
        return self.split or ("train" if place < 0.6 else "validation" if place < 0.75 else "test")


def label_columns(label: Label, source: LabelSource) -> tuple[str, ...]:
    """Where a label is looked for, best first."""
    return (f"{label}_pathology", label, f"{label}_mri") if source == "best" else (f"{label}_{source}",)
