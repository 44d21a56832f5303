"""Tell a patient's lesions apart, and number them on the scan's grid."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from common.errors import ImageError
from common.imaging.box import Box
from common.imaging.geometry import placed, placement_of, share_beyond
from common.imaging.label_maps import MAX_LABELS, interpolated, lesions_fade
from common.imaging.loading import like, on_grid_of
from common.imaging.masks import MAX_SHARE_BEYOND
from common.imaging.sources import MaskSource
from common.imaging.structures import Drawing, find_drawings

MIN_LESION_MM3 = 10
SAME_LESION_OVERLAP = 0.1  # of the smaller of two outlines


@dataclass(frozen=True)
class Lesions:
    numbered: sitk.Image  # on the scan's grid, from the largest
    merged: list[tuple[str, ...]]  # for each lesion that was drawn more than once, where
    share_beyond: float  # of the lesion that lies most outside the scan


@dataclass(frozen=True)
class _Outline:
    titles: tuple[str, ...]
    voxels: NDArray[np.intp]  # as places in the flattened scan


def load_lesions(source: MaskSource, scan: sitk.Image, frame_of_reference: str | None) -> Lesions:
    """Each piece of each file, structure or label is a lesion. Those that overlap are one, with the voxels of all."""
    voxel_mm3 = np.prod(scan.GetSpacing())
    lesions: list[_Outline] = []
    beyond = 0.0
    for drawing in find_drawings(source, scan, frame_of_reference).wanted:
        _require_labels(drawing)
        beyond = max(beyond, _largest_share_beyond(drawing, scan))
        new = [outline for outline in _outlines(drawing, scan) if len(outline.voxels) * voxel_mm3 >= MIN_LESION_MM3]
        lesions = _merged(lesions, new)
    numbered = np.zeros(scan.GetSize()[::-1], np.uint16)
    for number, lesion in enumerate(sorted(lesions, key=lambda lesion: -len(lesion.voxels)), 1):
        numbered.flat[lesion.voxels] = number
    return Lesions(like(scan, numbered), [lesion.titles for lesion in lesions if len(lesion.titles) > 1], beyond)


def _require_labels(drawing: Drawing) -> None:
    _, labels = _cropped_labels(sitk.GetArrayViewFromImage(drawing.image))
    count = len(np.unique(labels[labels > 0]))
    if count > MAX_LABELS:
        raise ImageError(
            f"{drawing.title} has over {MAX_LABELS} different values; check that the path names a mask, "
            "and that it was not resampled linearly"
        )
    if count > 1 and lesions_fade(labels):
        raise interpolated(drawing.title)


def _largest_share_beyond(drawing: Drawing, scan: sitk.Image) -> float:
    """Raises if much of a lesion is outside the scan."""
    grid = placement_of(drawing.image)
    if placement_of(scan).holds(grid.corners).all():
        return 0
    box, labels = _cropped_labels(sitk.GetArrayViewFromImage(drawing.image))
    pieces, _ = ndimage.label(labels > 0, np.ones((3, 3, 3)))
    largest = 0.0
    for number, around in enumerate(ndimage.find_objects(pieces), 1):
        piece = (pieces[around] == number).astype(np.float32)
        if piece.sum() * np.prod(drawing.image.GetSpacing()) >= MIN_LESION_MM3:
            start_zyx = np.add(box.start, [axis.start for axis in around])
            image = placed(piece, grid.points(start_zyx[::-1]), grid.steps, drawing.title)
            largest = max(largest, share_beyond(scan, image))
    if largest > MAX_SHARE_BEYOND:
        raise ImageError(
            f"{largest:.0%} of a lesion lies outside the scan; export the whole series, "
            "and check that it was drawn on this scan"
        )
    return largest


def _outlines(drawing: Drawing, scan: sitk.Image) -> Iterator[_Outline]:
    values = on_grid_of(scan, drawing.image)
    box, labels = _cropped_labels(values)
    for label in np.unique(labels[labels > 0]):
        pieces, _ = ndimage.label(labels == label, np.ones((3, 3, 3)))
        for indices in ndimage.value_indices(pieces, ignore_value=0).values():
            in_scan = [axis + start for axis, start in zip(indices, box.start, strict=True)]
            yield _Outline((drawing.title,), np.asarray(np.ravel_multi_index(in_scan, values.shape)))


def _merged(earlier: list[_Outline], new: list[_Outline]) -> list[_Outline]:
    """The outlines of one drawing never overlap each other, so only the earlier ones are searched."""
    apart = []
    for outline in new:
        same = [other for other in earlier if _overlap(outline, other) >= SAME_LESION_OVERLAP]
        if not same:
            apart.append(outline)
            continue
        titles = tuple(title for each in (*same, outline) for title in each.titles)
        voxels = np.unique(np.concatenate([each.voxels for each in (*same, outline)]))
        earlier = [other for other in earlier if all(other is not each for each in same)]
        earlier.append(_Outline(titles, voxels))
    return [*earlier, *apart]


def _overlap(one: _Outline, other: _Outline) -> float:
    shared = np.intersect1d(one.voxels, other.voxels, assume_unique=True)
    return len(shared) / min(len(one.voxels), len(other.voxels))


def _cropped_labels(values: NDArray[np.float32]) -> tuple[Box, NDArray[np.float32]]:
    box = Box.around(values > 0.5)
    around = values[box.slices]
    return box, np.where(around > 0.5, np.rint(around), 0)
