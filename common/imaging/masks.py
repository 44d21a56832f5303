"""Bring an organ's mask onto the network's spacing, along the scan's own axes, and add its margin."""

import itertools

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from common.errors import ImageError
from common.imaging.box import Box
from common.imaging.grid import Grid

SPECK_FRACTION = 0.02  # of the mask's volume
MIN_FRACTION_IN_SCAN = 0.5
MIN_VOLUME_MM3 = 100
MAX_EXTENT_MM = 300
SMOOTHING_MM = 1.0


def organ_region(mask: sitk.Image, scan: sitk.Image, grid: Grid) -> tuple[NDArray[np.bool_], Box]:
    """The dilated, smoothed mask and its box, in voxels of the grid's spacing from the scan's origin."""
    spacing = np.array(grid.spacing_mm_zyx)
    organ = _without_specks(mask)
    corners = itertools.product(*[(-1.0, float(n)) for n in organ.GetSize()])
    points = [organ.TransformContinuousIndexToPhysicalPoint(corner) for corner in corners]
    axes = np.reshape(scan.GetDirection(), (3, 3))
    voxels = (np.subtract(points, scan.GetOrigin()) @ axes)[:, ::-1] / spacing
    drawn_mm3 = sitk.GetArrayViewFromImage(organ).sum() * np.prod(organ.GetSpacing())
    extent_mm = np.multiply(organ.GetSize(), organ.GetSpacing()).max()
    if drawn_mm3 < MIN_VOLUME_MM3 or extent_mm > MAX_EXTENT_MM:
        raise ImageError(
            f"the mask holds {drawn_mm3 / 1000:.2g} mL and spans {extent_mm:.0f} mm, which fits no organ; "
            "check the segmentation, and that its spacing is in millimetres"
        )
    box = Box.of(np.floor(voxels.min(0)), np.ceil(voxels.max(0)) + 1)
    box = box.grown(np.ceil((grid.margin_mm + SMOOTHING_MM) / spacing))

    scan_voxels = np.divide(scan.GetSpacing()[::-1], spacing)
    in_scan = Box.of(np.ceil(-scan_voxels / 2), np.ceil((np.array(scan.GetSize()[::-1]) - 0.5) * scan_voxels))
    box &= in_scan
    inside = np.zeros(box.shape, bool)
    if inside.size:
        origin = scan.GetOrigin() + axes @ (box.start * spacing)[::-1]
        geometry = (origin.tolist(), spacing[::-1].tolist(), scan.GetDirection())
        aligned = sitk.Resample(organ, box.shape[::-1], sitk.Transform(), sitk.sitkLinear, *geometry)
        inside = sitk.GetArrayViewFromImage(aligned) >= 0.5
    if (fraction := inside.sum() * spacing.prod() / drawn_mm3) < MIN_FRACTION_IN_SCAN:
        raise ImageError(f"only {fraction:.0%} of the mask lies in the scan; check that it was drawn on this scan")

    dilated = ndimage.distance_transform_edt(~inside, spacing) <= grid.margin_mm
    region = inside | (ndimage.gaussian_filter(dilated.astype(np.float32), SMOOTHING_MM / spacing) >= 0.5)
    tight = Box.around(region)
    return region[tight.slices], tight.moved(box.start)


def _without_specks(mask: sitk.Image) -> sitk.Image:
    """The mask as zeros and ones, cropped. Stray islands would widen the box and shift the organ."""
    values = sitk.GetArrayViewFromImage(mask)
    top = np.nanmax(values)
    if not top > 0:
        raise ImageError("the mask is empty; segment the organ again")
    # Half of the smallest label suits whole-number labels and probabilities alike.
    drawn = values > min(top, 1) / 2
    box = Box.around(drawn).grown(1) & Box.whole(drawn.shape)
    pieces, _ = ndimage.label(drawn[box.slices], np.ones((3, 3, 3)))
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    kept = (sizes >= min(SPECK_FRACTION * sizes.sum(), sizes.max()))[pieces]
    tight = Box.around(kept).grown(1) & Box.whole(kept.shape)
    organ: sitk.Image = sitk.GetImageFromArray(kept[tight.slices].astype(np.float32))
    organ.CopyInformation(mask[tight.moved(box.start).slices[::-1]])
    return organ
