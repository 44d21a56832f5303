"""A site's record of the patients that a model learnt from.

It holds IDs, so it lies beside the run's models and not in a model's folder, which people copy and hand on.
"""

from collections.abc import Iterable
from pathlib import Path

from common.storage import read_json, write_json

RECORDS = "trained_on"


def write_record(study_folder: Path, model: str, patients: Iterable[str]) -> None:
    """`study_folder` is the site's for one run, and `model` is a `model_digest`."""
    write_json(study_folder / RECORDS / f"{model}.json", {"patients": sorted(patients)})


def recorded_patients(state: Path, model: str) -> set[str] | None:
    """The IDs that any run of the site has recorded for this model, or None if none has a record of it."""
    files = list(state.glob(f"studies/*/{RECORDS}/{model}.json"))
    if not files:
        return None
    return {patient for file in files for patient in read_json(file)["patients"]}
