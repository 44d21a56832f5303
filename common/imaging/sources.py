"""Where one scan or mask lies, and what the names of structures mean. Nothing here opens an image."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar, get_args

from common.errors import ImageError
from common.imaging.dicom.series import Stack

MaskKind = Literal["prostate", "seminal_vesicle", "lesion"]
ImageKey = Literal["t2", "adc"] | MaskKind
IMAGE_NAMES: dict[ImageKey, str] = {
    "t2": "T2",
    "adc": "ADC",
    **{kind: f"{kind.replace('_', ' ')} mask" for kind in get_args(MaskKind)},
}
Selection = tuple[int | str, ...]  # label values, and names of structures
IMAGE_SUFFIXES = (".nii", ".nii.gz", ".mha", ".nrrd")
T = TypeVar("T")

SIDE = "(?:l|r|lt|rt|left|right)?"
SEEN_ON = "mri?|t2w?|adc|pet|psma"
# Matched against a whole name, in lower case and without its punctuation. A target volume such as
# CTV_Prostate has a margin, so it is not the organ.
SPELLINGS: dict[MaskKind, str] = {
    "prostate": "(?:whole)?(?:prostat[ea]?|gland|prostategland)|wg|glndprostate",
    "seminal_vesicle": f"{SIDE}(?:svs?|sem(?:inal)?ves(?:icles?)?|vesicles?|samenblasen?){SIDE}",
    "lesion": rf"(?:index|{SEEN_ON})?(?:lesion|tumou?r|cancer|(?:cs)?pca|dil|gtv[a-z]*)s?\d*(?:{SEEN_ON}|reader\d)?",
}
ZONES = ("pz|peripheralzone(?:oftheprostate)?", "tz|cg|transition(?:al)?zone(?:oftheprostate)?|centralgland")
MINOR_ZONES = "cz|centralzone(?:oftheprostate)?|afs|afms|anteriorfibromuscularstroma(?:oftheprostate)?"


@dataclass(frozen=True)
class ScanSource:
    """An image file, or a DICOM stack that is in order."""

    file: str | None = None
    stack: Stack | None = None

    @property
    def files(self) -> list[str]:
        return self.stack.files if self.stack else [str(self.file)]

    @property
    def picked(self) -> object:
        """With the files' content, all that decides its voxels."""
        if self.stack is None:
            return None
        numbers = [frame.number for frame in self.stack.frames]
        return (numbers, "inverted") if self.stack.series.inverted else numbers

    @property
    def frame_of_reference(self) -> str | None:
        return self.stack.series.frame_of_reference if self.stack else None


@dataclass(frozen=True)
class MaskSource:
    """Image files, or else SEG and RTSTRUCT files. With no `selection`, structures are known by their usual names."""

    kind: MaskKind
    files: tuple[str, ...]
    selection: Selection = ()
    label_names: tuple[tuple[int, str], ...] = ()  # from an nnU-Net folder
    shared: bool = False  # whether the file holds another kind of mask too
    lesion_selection: Selection = ()  # of a gland's label map: the config's lesions, which may be painted over it

    @property
    def is_dicom(self) -> bool:
        return not is_image_file(self.files[0])

    @property
    def picked(self) -> object:
        return self.kind, self.selection, self.label_names, self.shared, *self.lesion_selection


def config_key(image: ImageKey) -> str:
    """That of its path in a site's `[data]`."""
    return image if image in ("t2", "adc") else f"{image}_mask"


def is_image_file(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)


def nnunet_labels(folder: Path) -> tuple[tuple[int, str], ...]:
    """The names in the `dataset.json` that nnU-Net writes beside its predictions, if there is one."""
    path = folder / "dataset.json"
    if not path.is_file():
        return ()
    try:
        labels = json.loads(path.read_bytes())["labels"].items()
        # Version 1 has the names by value. Version 2 has a value, or a region's several, by name.
        pairs = [(key, v) if isinstance(v, str) and key.isdigit() else (v, key) for key, v in labels]
        return tuple((int(v), name) for vs, name in pairs for v in (vs if isinstance(vs, list) else [vs]) if int(v))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ImageError(f"{path} is not an nnU-Net dataset.json with labels; mend or remove it") from None


def named(kind: MaskKind, selection: Selection, structures: Mapping[T, tuple[int, str]]) -> list[T]:
    """Those of the numbered, named `structures` that the selection, or else the usual spellings, pick."""
    words = {key: _squeezed(name) for key, (_, name) in structures.items()}
    if selection:
        wanted = {_squeezed(item) if isinstance(item, str) else item for item in selection}
        return [key for key, (number, _) in structures.items() if number in wanted or words[key] in wanted]

    def matching(pattern: str) -> list[T]:
        return [key for key, word in words.items() if re.fullmatch(pattern, word)]

    found = matching(SPELLINGS[kind])
    if kind == "prostate" and not found and all(map(matching, ZONES)):
        return zones(structures)
    return found


def zones(structures: Mapping[T, tuple[int, str]]) -> list[T]:
    """Those of the numbered, named `structures` that are zones of the gland."""
    pattern = "|".join([*ZONES, MINOR_ZONES])
    return [key for key, (_, name) in structures.items() if re.fullmatch(pattern, _squeezed(name))]


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
