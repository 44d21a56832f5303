"""What the admin should confirm about a mask that can be used. Each function gives its notes, or none.

Arrays are on the scan's grid, in LAS order.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from common.imaging import masks
from common.imaging.box import Box
from common.imaging.gaps import describe_gaps, gaps_in
from common.imaging.grid import Grid
from common.imaging.sources import IMAGE_NAMES, MaskKind

USUAL_ML = {"prostate": (10, 150), "seminal_vesicle": (1, 60)}
MIN_NOTED_SHARE = 0.005
MAX_END_AREA = 0.5  # of the gland's widest slice
MAX_LESION_DISTANCE_MM = 10
AXES = ("from bottom to top", "from front to back", "from side to side")

Mask = NDArray[np.bool_]


def size_and_specks(kind: MaskKind, organ: masks.Cleaned) -> list[str]:
    notes = []
    if organ.specks:
        pieces = f"{organ.specks} stray pieces were" if organ.specks > 1 else "1 stray piece was"
        notes.append(f"{pieces} removed from the {IMAGE_NAMES[kind]}")
    least, most = USUAL_ML[kind]
    if not least <= organ.mm3 / 1000 <= most:
        notes.append(f"the {IMAGE_NAMES[kind]} holds {organ.mm3 / 1000:.0f} mL, which is unusual; look at its picture")
    return notes


def beyond_scan(kind: MaskKind, share: float) -> list[str]:
    if share < MIN_NOTED_SHARE:
        return []
    whole = "a lesion" if kind == "lesion" else f"the {IMAGE_NAMES[kind]}"
    return [f"{share:.0%} of {whole} lies beyond the scan, and is left out; check that the export is whole"]


def cut_short(kind: MaskKind, drawn: Mask) -> list[str]:
    """A mask that was drawn on a short scan cannot show what lies beyond it."""
    areas = np.count_nonzero(drawn, axis=(1, 2))
    if kind != "prostate" or max(areas[0], areas[-1]) <= MAX_END_AREA * areas.max():
        return []
    return ["the prostate is still wide where the scan ends, so some may lie beyond; check that the export is whole"]


def blank_slices(kind: MaskKind, drawn: Mask, scan: sitk.Image) -> list[str]:
    gaps = gaps_in(drawn, scan)
    if not gaps:
        return []
    return [f"the {IMAGE_NAMES[kind]} has {describe_gaps(gaps)}; fill them if slices were skipped"]


def drawn_twice(merged: Sequence[Sequence[str]]) -> list[str]:
    return [f"one lesion is drawn as {' and '.join(titles)}; it covers all of those" for titles in merged]


def far_lesions(numbered: NDArray[np.uint16], organs: Mapping[MaskKind, Mask], scan: sitk.Image) -> list[str]:
    """One in the vesicles is not far."""
    if "prostate" not in organs or not organs["prostate"].any():
        return []
    organ = np.logical_or.reduce(list(organs.values()))
    apart = np.setdiff1d(np.arange(1, numbered.max() + 1), numbered[organ])
    if not len(apart):
        return []
    box = Box.around(organ | (numbered > 0)).slices
    distances_mm = ndimage.distance_transform_edt(~organ[box], scan.GetSpacing()[::-1])
    return [
        f"lesion {number} is {mm:.0f} mm from the gland; check that it is this patient's, and is in the prostate"
        for number, mm in zip(apart, ndimage.minimum(distances_mm, numbered[box], apart), strict=True)
        if mm > MAX_LESION_DISTANCE_MM
    ]


def cropping(organ: masks.Cleaned, scan: sitk.Image, grid: Grid) -> list[str]:
    """How much the network's grid cuts off. The margin goes first."""
    inside, room = masks.aligned(organ, scan, grid)
    spacing = np.array(grid.spacing_mm_zyx)
    tight = Box.around(inside)
    region = tight.grown(grid.margin_mm // spacing) & Box.whole(room.shape)
    kept = inside[masks.window(tight, region, grid).slices].sum() / inside.sum()
    notes = []
    for axis in np.flatnonzero(np.greater(region.shape, grid.shape)):
        organ_mm, grid_mm = tight.shape[axis] * spacing[axis], grid.shape[axis] * spacing[axis]
        sizes = f"the {grid.organ_name} is {organ_mm:.0f} mm {AXES[axis]} and the network's grid {grid_mm:.0f} mm"
        if organ_mm > grid_mm:
            notes.append(f"{sizes}, so {organ_mm - grid_mm:.0f} mm is cropped, {1 - kept:.1%} of its volume")
        else:
            cut_mm = region.shape[axis] * spacing[axis] - grid_mm
            notes.append(f"{sizes}, so that fits, and {cut_mm:.0f} mm of its margin is cropped")
    return notes
