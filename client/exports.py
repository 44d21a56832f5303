"""What one path in the config holds for each patient: image files, and DICOM series."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from client.index import Batch, Index
from client.sources import anyones_paths, find_files, find_paths, is_shared, shared_files
from common.clinical.table import matcher
from common.errors import Absent, ImageError, UserError
from common.imaging.dicom.series import Part, Series
from common.imaging.sources import is_image_file

MAX_LISTED = 20


@dataclass
class Holdings:
    images: list[str] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    foreign: list[Series] = field(default_factory=list)  # passed over, since they have another patient's ID

    def files(self, *kinds: str) -> list[str]:
        return sorted({frame.file for series, frames in self.parts if series.kind in kinds for frame in frames})


@dataclass(frozen=True)
class Roster:
    """The IDs of a site's table."""

    wanted: Sequence[str]  # those whose files are to be found
    everyone: Collection[str]  # those that are left out too
    repeat_of: Mapping[str, str]  # for a repeat scan, the ID of the first


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_LISTED]) + (f" and {len(names) - MAX_LISTED} more" if names[MAX_LISTED:] else "")


def open_export(pattern: str, roster: Roster, index: Index) -> "Export":
    """Read it only after `index.fill`."""
    return SharedExport(pattern, roster.everyone, index) if is_shared(pattern) else OwnFolders(pattern, roster, index)


class Export:
    def of(self, patient: str) -> Holdings:
        raise NotImplementedError

    def remarks(self) -> list[str]:
        """What concerns no one patient."""
        return []

    def unclaimed(self) -> list[str]:
        """Its folders and image files that are named for nobody in the table."""
        raise NotImplementedError


class OwnFolders(Export):
    """A path that holds {patient}."""

    def __init__(self, pattern: str, roster: Roster, index: Index) -> None:
        self._pattern, self._roster, self._index = pattern, roster, index
        self._match = matcher(roster.everyone)
        self._found: dict[str, tuple[list[str], list[Batch]] | ImageError] = {}
        for patient in roster.wanted:
            try:
                files = find_files(pattern, patient, roster.everyone)
                others = [file for file in files if not is_image_file(file)]
                self._found[patient] = list(filter(is_image_file, files)), index.add(others)
            except ImageError as error:
                self._found[patient] = error.with_traceback(None)

    def of(self, patient: str) -> Holdings:
        if isinstance(found := self._found[patient], ImageError):
            raise type(found)(found)
        images, batches = found
        parts = list(self._index.parts(batches))
        strangers = self._strangers(patient, parts)
        kept = [part for part in parts if part[0].patient not in strangers or part[0].kind == "damaged"]
        passed_over = [series for series, _ in parts if series.patient in strangers and series.kind != "damaged"]
        return Holdings(images, kept, passed_over)

    def unclaimed(self) -> list[str]:
        claimed = set()
        for patient in self._roster.everyone:
            with suppress(ImageError):  # It is that patient's problem.
                claimed.update(find_paths(self._pattern, patient, self._roster.everyone))
        others = [path for path in anyones_paths(self._pattern) if path not in claimed]
        return [path for path in others if is_image_file(path) or Path(path).is_dir()]

    def _strangers(self, patient: str, parts: Sequence[Part]) -> set[str]:
        """The PatientIDs that are not this patient's. One that is nobody's in the table may be a pseudonym."""
        names = {series.patient for series, _ in parts}
        owners = {name: owner for name in names if (owner := self._match(name))}
        own = {name for name, owner in owners.items() if self._person(owner) == self._person(patient)}
        strangers = owners.keys() - own
        scanned = {series.patient for series, _ in parts if series.kind == "mr"}
        if len(scanned) < 2:
            return strangers
        if not own & scanned:
            raise ImageError(f"its files have {len(scanned)} PatientIDs ({', '.join(sorted(scanned)[:3])}); sort them")
        return names - own

    def _person(self, patient: str) -> str:
        first = self._roster.repeat_of.get(patient, patient)
        return self._match(first) or self._match(first.removesuffix(".0")) or patient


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
            remarks.append(
                f"PatientIDs in {self._pattern} that are not in the table: {listed(list(map(repr, others)))}"
            )
        return remarks

    def unclaimed(self) -> list[str]:
        return self._holdings[None].images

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
