"""Check an organ's mask, bring it onto the network's spacing along the scan's own axes, and add its margin."""

import itertools
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from common.errors import ImageError
from common.imaging.box import Box
from common.imaging.geometry import share_beyond
from common.imaging.grid import Grid
from common.imaging.loading import like

SPECK_FRACTION = 0.02  # of the mask's volume
# A segmentation has failed if it has more pieces than this, or if too little of it is in its main ones.
MAX_PIECES = 100
MAIN_PIECES, MIN_MAIN_FRACTION = {"prostate": 1, "seminal_vesicle": 6}, 0.8
MAX_SHARE_BEYOND = 0.25  # of an organ or a lesion, outside the scan
MIN_VOLUME_MM3 = 100
MAX_EXTENT_MM = 300
SMOOTHING_MM = 1.0
# Many voxels fall exactly midway between two of the mask's. A header's rounding must not decide on which side.
HALF = 0.5 - 1e-3


@dataclass(frozen=True)
class Cleaned:
    image: sitk.Image  # zeros and ones, cropped
    mm3: float
    specks: int  # that were removed


def cleaned(mask: sitk.Image, organ: str) -> Cleaned:
    """Stray islands would widen the box and shift the organ."""
    values = sitk.GetArrayViewFromImage(mask)
    top = np.nanmax(values)
    if not top > 0:
        raise ImageError("the mask is empty; segment the organ again")
    # Half of the smallest label suits whole-number labels and probabilities alike.
    drawn = values > min(top, 1) / 2
    box = Box.around(drawn).grown(1) & Box.whole(drawn.shape)
    pieces, count = ndimage.label(drawn[box.slices], np.ones((3, 3, 3)))
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    if count > MAX_PIECES or np.sort(sizes)[-MAIN_PIECES[organ] :].sum() < MIN_MAIN_FRACTION * sizes.sum():
        raise ImageError(
            f"the mask is in {count} pieces, and the largest is {sizes.max() / sizes.sum():.0%} of it; "
            "the segmentation has failed, so redo it"
        )
    large = sizes >= SPECK_FRACTION * sizes.sum()
    kept = large[pieces]
    tight = Box.around(kept).grown(1) & Box.whole(kept.shape)
    image = like(mask[tight.moved(box.start).slices[::-1]], kept[tight.slices].astype(np.float32))
    mm3 = float(sizes[large].sum() * np.prod(mask.GetSpacing()))
    extent_mm = np.multiply(image.GetSize(), image.GetSpacing()).max()
    if mm3 < MIN_VOLUME_MM3 or extent_mm > MAX_EXTENT_MM:
        raise ImageError(
            f"the mask holds {mm3 / 1000:.2g} mL and spans {extent_mm:.0f} mm, which fits no organ; "
            "check the segmentation, and that its spacing is in millimetres"
        )
    return Cleaned(image, mm3, count - int(large.sum()))


def require_in_scan(organ: Cleaned, scan: sitk.Image) -> float:
    """Returns the small share of it that may lie outside."""
    beyond = share_beyond(scan, organ.image)
    if beyond > MAX_SHARE_BEYOND:
        raise ImageError(
            f"only {1 - beyond:.0%} of the mask lies in the scan, and {beyond:.0%} beyond it; "
            "export the whole series, and check that the mask was drawn on this scan"
        )
    return beyond


def aligned(organ: Cleaned, scan: sitk.Image, grid: Grid) -> tuple[NDArray[np.bool_], Box]:
    """The mask in a box with room for its margin, in voxels of the grid's spacing from the scan's origin."""
    require_in_scan(organ, scan)
    spacing = np.array(grid.spacing_mm_zyx)
    corners = itertools.product(*[(-1.0, float(n)) for n in organ.image.GetSize()])
    points = [organ.image.TransformContinuousIndexToPhysicalPoint(corner) for corner in corners]
    axes = np.reshape(scan.GetDirection(), (3, 3))
    voxels = (np.subtract(points, scan.GetOrigin()) @ axes)[:, ::-1] / spacing
    box = Box.of(np.floor(voxels.min(0)), np.ceil(voxels.max(0)) + 1)
    box = box.grown(np.ceil((grid.margin_mm + SMOOTHING_MM) / spacing))

    scan_voxels = np.divide(scan.GetSpacing()[::-1], spacing)
    in_scan = Box.of(np.ceil(-scan_voxels / 2), np.ceil((np.array(scan.GetSize()[::-1]) - 0.5) * scan_voxels))
    box &= in_scan
    inside = np.zeros(box.shape, bool)
    if inside.size:
        origin = scan.GetOrigin() + axes @ (box.start * spacing)[::-1]
        geometry = (origin.tolist(), spacing[::-1].tolist(), scan.GetDirection())
        resampled = sitk.Resample(organ.image, box.shape[::-1], sitk.Transform(), sitk.sitkLinear, *geometry)
        inside = sitk.GetArrayViewFromImage(resampled) >= HALF
    if inside.sum() * spacing.prod() < organ.mm3 / 2:
        raise ImageError("the mask is too thin for the network's spacing, and most of it is lost; redraw it")
    return inside, box


def with_margin(inside: NDArray[np.bool_], box: Box, grid: Grid) -> tuple[NDArray[np.bool_], Box]:
    """The dilated, smoothed mask and its box, from what `aligned` gives and in the same voxels."""
    spacing = np.array(grid.spacing_mm_zyx)
    dilated = ndimage.distance_transform_edt(~inside, spacing) <= grid.margin_mm
    region = inside | (ndimage.gaussian_filter(dilated.astype(np.float32), SMOOTHING_MM / spacing) >= 0.5)
    tight = Box.around(region)
    return region[tight.slices], tight.moved(box.start)


def window(organ: Box, region: Box, grid: Grid) -> Box:
    """The part of `region` that the grid has room for: its middle, moved so that no margin is kept at the organ's cost.

    The margin is lopsided where the scan ends close to the organ.
    """
    shape = np.minimum(region.shape, grid.shape)
    middle = region.start + (region.shape - shape) // 2
    flush = np.array([organ.start, organ.stop - shape])
    start = np.clip(middle, flush.min(axis=0), flush.max(axis=0))
    return Box.of(start, start + shape)
