"""A whole scan and its contours, as segmentation takes them: arrays on the scan's own grid, in LAS order."""

from contextlib import suppress
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from common.errors import ImageError
from common.imaging import loading, masks
from common.imaging.box import Box
from common.imaging.exam import Exam, about
from common.imaging.grid import Grid, OrganName
from common.imaging.measures import measures
from common.imaging.nyul import scan_landmarks
from common.imaging.separable import Floats, along_axes

# Fields of view differ most in how much air and fat they hold, so intensities are scaled by the middle.
MIDDLE_MM = 110
CLIPPED_PERCENT = 0.5
SHADING_MM = 18


def normalised(exam: Exam) -> dict[str, Any]:
    """Each voxel is set against its surroundings. N4 leaves most of an endorectal coil's shading, and is slower."""
    values, spacing = sitk.GetArrayViewFromImage(exam.scan).astype(np.float32), exam.spacing_mm_zyx
    with about("t2"):
        landmarks = scan_landmarks(values)
    coarse = at_spacing(values, spacing, SHADING_MM / 3)
    shading = resized(ndimage.gaussian_filter(coarse, 3, mode="nearest"), values.shape)
    image = np.sqrt(values / (shading + 0.1 * values.mean()))
    excess = np.maximum(image.shape - np.rint(MIDDLE_MM / spacing + 1e-3), 0) // 2
    middle = image[Box.of(excess, image.shape - excess).slices]
    low, high = np.percentile(middle, (CLIPPED_PERCENT, 100 - CLIPPED_PERCENT))
    middle = middle.clip(low, high)
    if not middle.std() > 0:
        raise ImageError("T2: the middle of the scan is blank")
    scaled = ((image.clip(low, high) - middle.mean()) / middle.std()).astype(np.float16)
    return {"image": scaled, "spacing": spacing, "landmarks": landmarks}


def contours(exam: Exam, landmarks: Floats) -> dict[str, Any]:
    """`organs` has a mask for each that is drawn. A failed one of the vesicles costs the patient only that."""

    def checked(organ: OrganName) -> tuple[Any, float]:
        mask = exam.organ(organ)
        with about(organ):
            clean = masks.cleaned(mask, organ)
            masks.aligned(clean, exam.scan, Grid(organ, (2.0, 2.0, 2.0)))
        return loading.on_grid_of(exam.scan, clean.image) > 0.5, clean.mm3

    gland, volume = checked("prostate")
    drawn = [gland]
    with suppress(ImageError):
        drawn.append(checked("seminal_vesicle")[0])
    spacing = exam.spacing_mm_zyx
    return {
        "organs": np.array(drawn),
        "extent_mm": np.array([Box.around(np.any(drawn, axis=0)).shape, gland.shape]) * spacing,
        "measures": measures(spacing, landmarks, volume),
    }


def resized(values: Any, shape: Any) -> Floats:
    """Linear over the same field of view, and smoothed where it shrinks."""

    def weights(new: int, old: int) -> Floats:
        distances = (np.arange(new)[:, None] + 0.5) * old / new - 0.5 - np.arange(old)
        tent = np.maximum(1 - np.abs(distances) / max(old / new, 1), 0)
        return np.asarray(tent / tent.sum(axis=1, keepdims=True), np.float32)

    return along_axes(np.asarray(values, np.float32), list(map(weights, shape, values.shape)))


def at_spacing(values: Any, spacing: Floats, new_spacing: Any) -> Floats:
    # The small addition keeps a half from rounding two ways for two copies of a scan.
    return resized(values, np.maximum(np.rint(values.shape * spacing / new_spacing + 1e-3), 1).astype(int))


def dice(one: Any, other: Any) -> float:
    return float(2 * (one & other).sum() / (one.sum() + other.sum()))


def hausdorff_95_mm(one: Any, other: Any, spacing: Floats) -> float:
    """The larger of the two 95th percentiles of distance between their surfaces; NaN if one is empty."""
    if not (one.any() and other.any()):
        return np.nan
    box = Box.around(one | other).slices
    surfaces = [mask[box] & ~ndimage.binary_erosion(mask[box]) for mask in (one, other)]
    distances = [ndimage.distance_transform_edt(~surface, spacing) for surface in surfaces]
    return float(max(np.percentile(far[surface], 95) for far, surface in zip(distances, surfaces[::-1], strict=True)))
