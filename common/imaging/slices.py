"""Axial slices as the 2D networks of Khosravi et al. (2024, doi 10.1093/biomethods/bpaf032) take them."""

from typing import Any

import numpy as np
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging import loading, masks, preprocessing
from common.imaging.exam import Exam, about
from common.imaging.recipes import OUTLINED
from common.imaging.whole_scan import resized

GAMMA = 0.8
CROP = 2 / 3


def squares(exam: Exam, side: int) -> dict[str, Any]:
    """The crop is always central, so that a score does not depend on whether there is a mask."""
    with about("t2"):
        preprocessing.require_contrast(exam.scan)
    values = sitk.GetArrayViewFromImage(exam.scan)
    low, spread = values.min(axis=(1, 2), keepdims=True), np.ptp(values, axis=(1, 2), keepdims=True)
    levels = np.floor(255 * (np.rint(255 * (values - low) / np.where(spread > 0, spread, 1)) / 255) ** GAMMA)
    length = max(levels.shape[1:])
    whole = np.pad(levels, [(0, 0), *(((length - n) // 2, (length - n + 1) // 2) for n in levels.shape[1:])])
    middle = slice(edge := round(length * (1 - CROP) / 2), length - edge)
    views = {"whole": whole, "cropped": whole[:, middle, middle]}
    return {name: np.rint(resized(view, (len(view), side, side))).astype(np.uint8) for name, view in views.items()}


def gland_areas(exam: Exam) -> dict[str, Any]:
    """Each slice's, as a share of the largest. Without a sound mask the patient only cannot teach the selector."""
    try:
        clean = masks.cleaned(exam.organ("prostate"), "prostate")
        masks.require_in_scan(clean, exam.scan)
        gland = loading.on_grid_of(exam.scan, clean.image) > 0.5
    except ImageError:
        gland = np.zeros((exam.scan.GetDepth(), 1, 1), bool)
    areas = gland.sum(axis=(1, 2))
    return {"gland_share": areas / max(areas.max(), 1), OUTLINED: np.array(1 if areas.any() else np.nan)}
