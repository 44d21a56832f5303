"""What one path in the config holds for each patient: image files, and DICOM series."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from client.index import Batch, Index
from client.sources import find_files, is_shared, shared_files
from common.clinical.patient import unpadded
from common.clinical.table import matcher
from common.errors import Absent, ImageError, UserError
from common.imaging.dicom.series import Part
from common.imaging.sources import is_image_file


@dataclass
class Holdings:
    images: list[str] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)

    def files(self, *kinds: str) -> list[str]:
        return sorted({frame.file for series, frames in self.parts if series.kind in kinds for frame in frames})


def open_export(pattern: str, patients: Sequence[str], everyone: Collection[str], index: Index) -> "Export":
    """Read it only after `index.fill`."""
    return (
        SharedExport(pattern, everyone, index) if is_shared(pattern) else OwnFolders(pattern, patients, everyone, index)
    )


class Export:
    def of(self, patient: str) -> Holdings:
        raise NotImplementedError

    def remarks(self) -> list[str]:
        """What concerns no one patient."""
        return []


class OwnFolders(Export):
    """A path that holds {patient}."""

    def __init__(self, pattern: str, patients: Sequence[str], everyone: Collection[str], index: Index) -> None:
        self._index = index
        self._found: dict[str, tuple[list[str], list[Batch]] | ImageError] = {}
        for patient in patients:
            try:
                files = find_files(pattern, patient, everyone)
                others = [file for file in files if not is_image_file(file)]
                self._found[patient] = list(filter(is_image_file, files)), index.add(others)
            except ImageError as error:
                self._found[patient] = error.with_traceback(None)

    def of(self, patient: str) -> Holdings:
        if isinstance(found := self._found[patient], ImageError):
            raise type(found)(found)
        parts = list(self._index.parts(found[1]))
        # One other PatientID is a pseudonym. Several are a mix-up, unless the patient's own is among them.
        if len(named := {series.patient for series, _ in parts if series.kind == "mr"}) > 1:
            if not (own := {name for name in named if unpadded(name) == unpadded(patient)}):
                raise ImageError(f"its files have {len(named)} PatientIDs ({', '.join(sorted(named)[:3])}); sort them")
            parts = [part for part in parts if part[0].patient in own or part[0].kind == "damaged"]
        return Holdings(found[0], parts)


class SharedExport(Export):
    """One folder for all patients. DICOM files are matched on PatientID, and image files on the end of their name."""

    def __init__(self, pattern: str, everyone: Collection[str], index: Index) -> None:
        self._pattern, self._index, self._match = pattern, index, matcher(everyone)
        self._holdings: dict[str | None, Holdings] = defaultdict(Holdings)
        by_folder = defaultdict(list)
        try:
            for file in shared_files(pattern):
                if is_image_file(file):
                    self._holdings[self._named_in(Path(file).name)].images.append(file)
                else:
                    by_folder[file.rpartition(os.sep)[0]].append(file)
            # A batch for each folder, so that a new patient leaves the others' entries valid.
            self._unread = [batch for files in by_folder.values() for batch in index.add(files)]
        except ImageError as error:
            raise UserError(f"In {pattern}: {error}.") from error

    def of(self, patient: str) -> Holdings:
        self._read()
        if patient not in self._holdings:
            raise Absent(f"no file in {self._pattern} has this PatientID or name; export it, or correct the ID")
        return self._holdings[patient]

    def remarks(self) -> list[str]:
        self._read()
        strays = self._holdings[None]
        remarks = [f"{file} is damaged, and whose it is cannot be told" for file in strays.files("damaged")]
        if others := sorted({series.patient for series, _ in strays.parts if series.kind != "damaged"}):
            remarks.append(f"{len(others)} PatientIDs in {self._pattern} are not in the table, such as {others[0]!r}")
        return remarks

    def _named_in(self, name: str) -> str | None:
        """nnU-Net names a case ID.nii.gz, or PREFIX_ID.nii.gz."""
        stem = name[: name.lower().removesuffix(".gz").rindex(".")]
        return self._match(stem) or self._match(stem.partition("_")[2])

    def _read(self) -> None:
        batches, self._unread = self._unread, []
        owners, damaged = defaultdict(set), []
        for series, frames in self._index.parts(batches):
            if series.kind == "damaged":
                damaged += [(series, frame) for frame in frames]
            else:
                self._holdings[owner := self._match(series.patient)].parts.append((series, frames))
                for frame in frames:
                    owners[frame.file.rpartition(os.sep)[0]].add(owner)
        for series, frame in damaged:
            beside = owners[frame.file.rpartition(os.sep)[0]]
            self._holdings[next(iter(beside)) if len(beside) == 1 else None].parts.append((series, [frame]))
