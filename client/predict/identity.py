"""Whose a prediction is: what its page says, and what tells it from other patients' of the same name."""

import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from client.locating import Located
from common.imaging.sources import ScanSource, is_image_file
from common.settings import Frozen
from common.storage import digest, file_digest


@dataclass(frozen=True)
class SitePatient(Located):
    """A row of a site's table."""

    site: str = ""


@dataclass(frozen=True)
class SingleExam(Located):
    """An exam that was given by its path."""

    path: Path = Path()
    has_id: bool = False  # If not, the patient's ID is only the name of that path.


class Owner(Frozen):
    """Equal for two predictions only if they are of one patient.

    A site's patient is known by ID. A single exam's ID may be as little as "t2", and its path may hold another
    patient tomorrow, so it is known by its scan too.
    """

    patient: str
    site: str | None = None
    path: str | None = None
    dicom_exam: str | None = None  # a digest of the PatientID and the exam's UID
    image: str | None = None  # a digest of the image file

    def may_be(self, other: "Owner") -> bool:
        """Whether they have one ID and one path, and no DICOM header tells them apart."""
        exams = {self.dicom_exam, other.dicom_exam} - {None}
        return (self.patient, self.site, self.path) == (other.patient, other.site, other.path) and len(exams) < 2


@dataclass(frozen=True)
class Identity:
    """None is not known."""

    owner: Owner
    has_id: bool  # whether the patient's ID is a real one, and not the name of a path
    title: str
    dicom_patient_id: str | None
    exam_date: date | None
    series: str | None
    source: str | None  # the T2's file, or the folder of its slices


def identify(located: Located) -> Identity:
    """From the table or the path, and the T2's headers."""
    scan = located.t2 if isinstance(located.t2, ScanSource) else None
    series = scan.stack.series if scan and scan.stack else None
    source = os.path.commonpath(scan.files) if scan else None
    dicom_patient_id = series.patient if series else ""
    title = f"Patient {located.patient.id}"
    has_id = True
    if isinstance(located, SingleExam) and not located.has_id:
        has_id = False
        title = f"Patient {dicom_patient_id}" if dicom_patient_id else f"Scan {Path(*located.path.parts[-2:])}"
    return Identity(
        owner=_owner(located, scan, source),
        has_id=has_id,
        title=printable(title),
        dicom_patient_id=dicom_patient_id or None,
        exam_date=located.patient.mri_date or (series.day if series else None),
        series=series.name if series else None,
        source=printable(source) if source else None,
    )


def input_files(located: Located) -> frozenset[Path]:
    """The image files that are read for this patient. One of them may be an earlier call's output."""
    sources = [located.t2, located.adc, *located.masks.values()]
    files = [file for source in sources if source and not isinstance(source, str) for file in source.files]
    return frozenset(Path(file).resolve() for file in files if is_image_file(file))


def printable(text: str) -> str:
    """With escapes for what a terminal would act on, and for the bytes of a file name that are not UTF-8."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _owner(located: Located, scan: ScanSource | None, source: str | None) -> Owner:
    patient = located.patient.id
    if isinstance(located, SitePatient):
        return Owner(patient=patient, site=located.site)
    path = str(located.path.resolve()) if isinstance(located, SingleExam) else source
    owner = Owner(patient=patient, path=path and printable(path))
    if scan is None:
        return owner
    if scan.stack:
        series = scan.stack.series
        return owner.model_copy(update={"dicom_exam": digest(series.patient, series.exam or series.uid)})
    return owner.model_copy(update={"image": file_digest(scan.files[0]).hex()})
