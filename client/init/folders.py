"""What lies in a folder of images or of masks, and under which paths with {patient} in them."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from client.index import Index
from client.locating import MASK_KINDS
from client.sources import shared_files
from common.clinical.table import matcher
from common.errors import ImageError, UserError
from common.imaging.dicom.choice import is_adc
from common.imaging.dicom.series import Part, stacks_in
from common.imaging.sources import is_image_file, named, nnunet_labels

SAMPLE_FOLDERS, SAMPLE_CONTOURS = 12, 20
MAX_NAME_WORDS = 4
MAX_DEPTH = 4  # of a patient's folder of DICOM files
# Words of a file's path, of which the last decides: prostate_t2 is a scan, and t2_lesion a mask.
WORDS = {
    "lesion_mask": r"lesions?\d*|tumou?rs?",
    "seminal_vesicle_mask": "svs?|(?:seminal)?vesicles?",
    "prostate_mask": "(?:whole)?glands?|wg|prostates?",
    "adc": "adc",
    "t2": "t2w?|0000",
}
MASK_WORDS = r"masks?|segs?|segmentations?|labels?(?:tr|ts)?|contours?|delineations?"
SCAN_WORDS = r"images?(?:tr|ts)?|scans?"
OTHER_SCANS = r"sag(?:ittal)?|cor(?:onal)?|hbv|dwi|dce"


@dataclass(frozen=True)
class Template:
    """A path that several patients' files share."""

    folder: "Folder"
    pattern: str  # under the folder; empty for DICOM files that are matched on PatientID
    patients: frozenset[str]
    keys: tuple[str, ...]  # of the config; none if its kind is not clear
    is_mask: bool = False
    is_dicom: bool = False


@dataclass(frozen=True, eq=False)
class Folder:
    path: Path
    holds_masks: bool
    images: list[str]  # relative to it
    dicom_folders: set[str]  # likewise; those with any other file
    parts: list[Part]  # of its DICOM files; of a sample, if it has many subfolders

    @classmethod
    def survey(cls, path: Path, holds_masks: bool, index: Index, site: str) -> "Folder":
        if not path.is_dir():
            raise UserError(f"There is no folder {path}.")
        root = str(path.absolute())
        files = shared_files(glob.escape(root))
        tops: dict[str, list[str]] = {}
        folders = set()
        for file in (file for file in files if not is_image_file(file)):
            folder = file[len(root) + 1 :].rpartition(os.sep)[0].replace(os.sep, "/")
            folders.add(folder)
            tops.setdefault(folder.partition("/")[0], []).append(file)
        batches = [batch for some in islice(tops.values(), SAMPLE_FOLDERS) for batch in index.add(some)]
        index.fill(site)
        images = [Path(file).relative_to(root).as_posix() for file in files if is_image_file(file)]
        return cls(path, holds_masks, images, folders, list(index.parts(batches)))

    def possible_ids(self) -> set[str]:
        pieces = {name[start:stop] for name in self.images for start, stop in _spans(name)}
        folders = {part for folder in self.dicom_folders for part in folder.split("/")[:MAX_DEPTH]}
        return {*pieces, *folders, *(series.patient for series, _ in self.parts)}

    def templates(self, patients: Collection[str]) -> list[Template]:
        """Those of DICOM files come first."""
        return [*self._dicom_templates(patients), *self._file_templates(patients)]

    def _dicom_templates(self, patients: Collection[str]) -> list[Template]:
        stacks = [] if self.holds_masks else stacks_in(self.parts)
        keys = [*(["t2"] if stacks else []), *(["adc"] if any(map(is_adc, stacks)) else [])]
        contours = [frames[0].file for series, frames in self.parts if series.kind in ("seg", "rtstruct")]
        for file in contours[:SAMPLE_CONTOURS]:
            from common.imaging.dicom.contours import read_structures

            with suppress(ImageError):
                structures = {s.number: (s.number, s.name) for s in read_structures(file)}
                keys += [f"{kind}_mask" for kind in MASK_KINDS if named(kind, (), structures)]
        pattern, owners = self._patient_folders(patients)
        return [Template(self, pattern, owners, (key,), key.endswith("_mask"), True) for key in dict.fromkeys(keys)]

    def _patient_folders(self, patients: Collection[str]) -> tuple[str, frozenset[str]]:
        """The pattern of the folders that are named for patients, if most are, and those patients."""
        match = matcher(patients)
        depths, tops, by_folder = set(), set(), set()
        for folder in self.dicom_folders:
            parts = folder.split("/")[:MAX_DEPTH]
            depth = next((depth for depth, part in enumerate(parts) if match(part)), None)
            if depth is not None:
                depths.add(depth)
                tops.add(parts[0])
                by_folder.add(str(match(parts[depth])))
        by_header = frozenset(filter(None, (match(series.patient) for series, _ in self.parts)))
        all_tops = {folder.partition("/")[0] for folder in self.dicom_folders} - {""}
        # Further down, a folder named 4 may be a series and no patient, so headers that name patients come first.
        if 2 * len(tops) <= len(all_tops) or (depths != {0} and by_header):
            return "", by_header
        return ("*/" * min(depths) if len(depths) == 1 else "**/") + "{patient}", frozenset(by_folder)

    def _file_templates(self, patients: Collection[str]) -> list[Template]:
        match = matcher(patients)
        owners = defaultdict(set)
        for name in self.images:
            ids = [name[start:stop] for start, stop in _spans(name) if match(name[start:stop])]
            if not ids:
                continue
            identifier = max(ids, key=len)  # The 1 of "batch 1" may be an ID too.
            around = re.split(rf"(?<![^\W_]){re.escape(identifier)}(?![^\W_])", name)
            # Another long number, such as an exam's, differs from patient to patient.
            pattern = "{patient}".join(re.sub(r"\d{5,}", "*", glob.escape(part)) for part in around)
            owners[pattern].add(str(match(identifier)))
        return [
            Template(self, pattern, frozenset(found), *self._kind(pattern))
            for pattern, found in owners.items()
            if not re.fullmatch(OTHER_SCANS, ["", *_words(pattern.removesuffix(".gz").rpartition(".")[0])][-1])
        ]

    def _kind(self, pattern: str) -> tuple[tuple[str, ...], bool]:
        """The config's keys that fit these files, and whether they are masks."""
        parent = str(Path(pattern).parent)
        if "{patient}" not in parent and (labels := nnunet_labels(self.path / parent)):
            structures = {pair: pair for pair in labels}
            return tuple(f"{kind}_mask" for kind in MASK_KINDS if named(kind, (), structures)), True
        words = _words(f"{self.path.resolve().name}/{pattern}" if self.holds_masks else pattern)
        is_mask = self.holds_masks or any(re.fullmatch(MASK_WORDS, word) for word in words)
        keys: list[str] = []
        for word in words:
            if re.fullmatch(SCAN_WORDS, word) and not is_mask:
                keys.clear()  # In prostate/images, "prostate" names the data set.
            keys += [key for key, spelling in WORDS.items() if re.fullmatch(spelling, word)]
        return tuple(key for key in keys if key.endswith("_mask") or not is_mask)[-1:], is_mask


def _words(pattern: str) -> list[str]:
    return re.findall(r"[^\W_]+", pattern.replace("{patient}", " ").casefold())


def _spans(name: str) -> Iterator[tuple[int, int]]:
    """Each run of whole words in a path, from the left and the longest first."""
    words = list(re.finditer(r"[^\W_]+", name))
    for first in range(len(words)):
        for last in reversed(words[first : first + MAX_NAME_WORDS]):
            yield words[first].start(), last.end()
