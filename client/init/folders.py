"""Work out the config's paths from what lies in a folder of images or of masks."""

import glob
import os
import re
from collections import Counter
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
# Words of a file's path, of which the last decides: prostate_t2 is a scan, and t2_lesion a mask.
WORDS = {
    "lesion_mask": r"lesions?\d*|tumou?r",
    "seminal_vesicle_mask": "svs?|(?:seminal)?vesicles?",
    "prostate_mask": "gland|wg|prostate",
    "adc": "adc",
    "t2": "t2w?|0000",
}


@dataclass(frozen=True)
class Folder:
    path: Path
    images: list[str]  # relative to it
    parts: list[Part]  # of its DICOM files; of a sample, if it has many subfolders

    @classmethod
    def survey(cls, path: Path, index: Index, site: str) -> "Folder":
        if not path.is_dir():
            raise UserError(f"There is no folder {path}.")
        root = str(path.absolute())
        files = shared_files(glob.escape(root))
        tops: dict[str, list[str]] = {}
        for file in (file for file in files if not is_image_file(file)):
            top, separator, _ = file[len(root) + 1 :].partition(os.sep)
            tops.setdefault(top if separator else "", []).append(file)
        batches = [batch for some in islice(tops.values(), SAMPLE_FOLDERS) for batch in index.add(some)]
        index.fill(site)
        images = [Path(file).relative_to(root).as_posix() for file in files if is_image_file(file)]
        return cls(path, images, list(index.parts(batches)))

    def possible_ids(self) -> set[str]:
        pieces = {name[start:stop] for name in self.images for start, stop in _spans(name)}
        return {*pieces, *(entry.name for entry in self.path.iterdir()), *(series.patient for series, _ in self.parts)}

    def patterns(self, patients: Collection[str], holds_masks: bool) -> tuple[dict[str, str], list[str]]:
        """The path under this folder for each config key that is clear, and the paths that fit no key."""
        found, unclear = self._from_dicom(patients), []
        for template in self._templates(patients):
            keys = self._keys_for(template, holds_masks)
            if keys and not any(key in found for key in keys):
                found |= dict.fromkeys(keys, template)
            else:
                unclear.append(template)
        if not holds_masks and "t2" not in found and len(unclear) == 1:
            found["t2"] = unclear.pop()
        return found, unclear

    def _from_dicom(self, patients: Collection[str]) -> dict[str, str]:
        match = matcher(patients)
        subfolders = [entry.name for entry in self.path.iterdir() if entry.is_dir()]
        pattern = "{patient}" if sum(bool(match(name)) for name in subfolders) > len(subfolders) / 2 else ""
        stacks = stacks_in(self.parts)
        keys = [*(["t2"] if stacks else []), *(["adc"] if any(map(is_adc, stacks)) else [])]
        contours = [frames[0].file for series, frames in self.parts if series.kind in ("seg", "rtstruct")]
        for file in contours[:SAMPLE_CONTOURS]:
            from common.imaging.dicom.contours import read_structures

            with suppress(ImageError):
                structures = {s.number: (s.number, s.name) for s in read_structures(file)}
                keys += [f"{kind}_mask" for kind in MASK_KINDS if named(kind, (), structures)]
        return dict.fromkeys(keys, pattern)

    def _templates(self, patients: Collection[str]) -> list[str]:
        """The files' paths with {patient} for the ID, the commonest first."""
        match, counts = matcher(patients), Counter[str]()
        for name in self.images:
            if ids := [name[start:stop] for start, stop in _spans(name) if match(name[start:stop])]:
                around = re.split(rf"(?<![^\W_]){re.escape(ids[0])}(?![^\W_])", name)
                # Another long number, such as an exam's, differs from patient to patient.
                counts["{patient}".join(re.sub(r"\d{5,}", "*", glob.escape(part)) for part in around)] += 1
        return [template for template, count in counts.most_common() if count * 10 >= max(counts.values())]

    def _keys_for(self, template: str, holds_masks: bool) -> list[str]:
        if "{patient}" not in (parent := str(Path(template).parent)) and (labels := nnunet_labels(self.path / parent)):
            return [f"{kind}_mask" for kind in MASK_KINDS if named(kind, (), {pair: pair for pair in labels})]
        words = re.split(r"[\W_]+", template.replace("{patient}", "").casefold())
        is_mask = holds_masks or not {"mask", "masks", "seg", "label", "labels"}.isdisjoint(words)
        keys = [key for word in words for key, pattern in WORDS.items() if re.fullmatch(pattern, word)]
        return [key for key in keys if key.endswith("_mask") or not is_mask][-1:]


def _spans(name: str) -> Iterator[tuple[int, int]]:
    """Each run of whole words in a path, from the left and the longest first."""
    words = list(re.finditer(r"[^\W_]+", name))
    for first in range(len(words)):
        for last in reversed(words[first : first + MAX_NAME_WORDS]):
            yield words[first].start(), last.end()
