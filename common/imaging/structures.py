"""Find what is drawn for an organ or for the lesions, whatever the format, and make an organ's mask of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from common.errors import Absent, ImageError
from common.imaging.box import Box
from common.imaging.geometry import grown_to_hold, placement_of
from common.imaging.label_maps import Label, LabelMap, interpolated, organ_fades
from common.imaging.loading import like, on_grid_of
from common.imaging.sources import MaskSource, named, zones

MAX_PAINTED_OVERLAP = 0.1  # What shares more of itself with the gland was drawn on top, and took nothing from it.


@dataclass(frozen=True)
class Drawing:
    title: str  # for messages
    image: sitk.Image  # above one half where something is drawn


@dataclass(frozen=True)
class Drawings:
    """For the gland, `zones` and `lesions` are those of the same file, which may have been painted over it."""

    wanted: Sequence[Drawing]
    zones: Sequence[sitk.Image] = ()
    lesions: Sequence[sitk.Image] = ()


def load_organ(source: MaskSource, scan: sitk.Image | None, frame_of_reference: str | None) -> sitk.Image:
    """Above one half inside the organ. `frame_of_reference` is the scan's, if it is DICOM."""
    if not source.is_dicom and len(source.files) > 1:
        names = ", ".join(Path(file).name for file in source.files[:3])
        raise ImageError(f"{len(source.files)} image files match ({names}); make the path match one")
    drawings = find_drawings(source, scan, frame_of_reference)
    organ = _union([drawing.image for drawing in drawings.wanted], source.files[0])
    if organ_fades(sitk.GetArrayViewFromImage(organ)):
        raise interpolated(source.files[0])
    for zone in drawings.zones:
        organ = _with_painted(organ, zone, must_touch=False)
    if drawings.lesions:
        organ = _with_painted(organ, _union(drawings.lesions, source.files[0]), must_touch=True)
    return organ


def find_drawings(source: MaskSource, scan: sitk.Image | None, frame_of_reference: str | None) -> Drawings:
    """The structures or labels that the source asks for. Raises `Absent` if its files have none of them."""
    if source.is_dicom:
        return _in_dicom(source, scan, frame_of_reference)
    found = [_in_label_map(source, LabelMap.read(file, source.label_names)) for file in source.files]
    return Drawings([drawing for each in found for drawing in each.wanted], found[0].zones, found[0].lesions)


def _in_dicom(source: MaskSource, scan: sitk.Image | None, frame_of_reference: str | None) -> Drawings:
    from common.imaging.dicom.contours import read_structures

    structures = {each: (each.number, each.name) for file in source.files for each in read_structures(file)}
    wanted = named(source.kind, source.selection, structures)
    if not wanted:
        raise _none_named(source, (structure.name for structure in structures))
    if scan is None or not frame_of_reference:
        raise ImageError("a SEG or RTSTRUCT can be matched only to a DICOM scan with a frame of reference; give that")
    wanted = [each for each in wanted if each.frame_of_reference == frame_of_reference and not each.on_ct]
    if not wanted:
        raise ImageError("it was drawn on a CT, or in another frame of reference than the T2's; draw it on the T2")
    files = sorted({structure.file for structure in wanted})
    if source.kind != "lesion" and len(files) > 1:
        raise ImageError(f"{len(files)} files have it ({', '.join(files[:2])}); keep one, or narrow the path")
    drawings = [Drawing(structure.title, structure.draw(scan)) for structure in wanted]
    # Contours may overlap freely, so none takes another's place. A SEG is often a label map's copy.
    if source.kind != "prostate" or not wanted[0].is_segment:
        return Drawings(drawings)
    others = {each: key for each, key in structures.items() if each.file in files and each not in wanted}
    return Drawings(
        drawings,
        [] if source.selection else [zone.draw(scan) for zone in zones(others)],
        [lesion.draw(scan) for lesion in named("lesion", (), others)],
    )


def _in_label_map(source: MaskSource, label_map: LabelMap) -> Drawings:
    if not (source.selection or source.shared or len(label_map.labels) > 1):
        return Drawings([Drawing(label_map.file, layer) for layer in label_map.layers])
    values = [item for item in (*source.selection, *source.lesion_selection) if isinstance(item, int)]
    with_names = {label.value for label in label_map.labels}
    unnamed = [Label(value) for value in values if value not in with_names]
    labels = {label: (label.value, label.name) for label in (*label_map.labels, *unnamed)}
    wanted = named(source.kind, source.selection, labels)
    for value in source.selection:
        if len({label.layer for label in wanted if label.value == value}) > 1:
            raise ImageError(
                f"label {value} is in several layers of {label_map.file}; give the segment's name in [data.structures]"
            )
    drawings = [Drawing(label_map.file, image) for image in label_map.only(wanted)]
    if not drawings:
        raise _none_named(source, (label.name for label in label_map.labels))
    if source.kind != "prostate":
        return Drawings(drawings)
    others = {label: key for label, key in labels.items() if label not in wanted}
    return Drawings(
        drawings,
        [] if source.selection else label_map.only(zones(others)),
        label_map.only([*named("lesion", (), others), *named("lesion", source.lesion_selection, others)]),
    )


def _union(images: Sequence[sitk.Image], file: str) -> sitk.Image:
    """They are of one file, and so on one lattice."""
    union, *others = images
    for other in others:
        union = grown_to_hold(union, placement_of(other).corners, file)
        union = like(union, np.maximum(sitk.GetArrayViewFromImage(union), on_grid_of(union, other)))
    return union


def _with_painted(gland: sitk.Image, part: sitk.Image, must_touch: bool) -> sitk.Image:
    """With each piece of `part` that has taken the place of some of the gland."""
    values, drawn = sitk.GetArrayFromImage(gland), on_grid_of(gland, part) > 0.5
    box = (Box.around(drawn).grown(1) & Box.whole(drawn.shape)).slices
    inside = values[box] > 0.5
    near = ndimage.maximum_filter(inside, 3)
    pieces, _ = ndimage.label(drawn[box], np.ones((3, 3, 3)))
    for voxels in ndimage.value_indices(pieces, ignore_value=0).values():
        if inside[voxels].mean() <= MAX_PAINTED_OVERLAP and (near[voxels].any() or not must_touch):
            values[box][voxels] = 1
    return like(gland, values)


def _none_named(source: MaskSource, names: Iterable[str]) -> ImageError:
    wanted = " or ".join(map(repr, source.selection)) or f"the {source.kind.replace('_', ' ')}"
    listed = ", ".join(map(repr, dict.fromkeys(names))) or "which have no names"
    return Absent(f"none of its structures ({listed}) is {wanted}; set {source.kind} in [data.structures]")
