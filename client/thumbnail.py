"""A small picture of a scan under its masks' outlines."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from common.imaging.separable import Floats
from common.imaging.sources import MaskKind

TILE_PIXELS, FIELD_MM = 200, 120
COLOURS: dict[MaskKind, tuple[int, int, int]] = {
    "prostate": (240, 228, 66),
    "seminal_vesicle": (86, 180, 233),
    "lesion": (255, 110, 60),
}


def thumbnail(scan: Floats, spacing_mm_zyx: Sequence[float], masks: Mapping[MaskKind, Any]) -> str:
    """A JPEG in base64: the axial slice where each mask is largest, then the sagittal one through the first.

    The arrays are in LAS order, and the picture is as radiologists view it, with the patient's right on the left.
    """
    centres = [_widest_place(mask) for mask in masks.values() if mask.any()] or [np.subtract(scan.shape, 1) / 2]
    steps = (np.arange(TILE_PIXELS) - TILE_PIXELS / 2) * FIELD_MM / TILE_PIXELS
    down, across = np.meshgrid(steps, steps, indexing="ij")
    axial, sagittal = np.stack([0 * down, -down, across]), np.stack([-down, -across, 0 * down])
    views = [*((centre, axial) for centre in centres), (centres[0], sagittal)]
    spacing = np.reshape(spacing_mm_zyx, (3, 1, 1))
    points = np.concatenate([centre.reshape(3, 1, 1) + offsets / spacing for centre, offsets in views], axis=2)

    grey = ndimage.map_coordinates(scan, points, order=1)
    white = np.percentile(grey[:, :TILE_PIXELS], 99.5) or 1
    picture = np.repeat((255 * np.clip(grey / white, 0, 1)).astype(np.uint8)[..., None], 3, axis=2)
    for kind, mask in masks.items():
        inside = ndimage.map_coordinates((mask > 0).view(np.uint8), points, np.float32, order=1) >= 0.5
        picture[ndimage.binary_dilation(inside) & ~inside] = COLOURS[kind]
    picture[:, TILE_PIXELS::TILE_PIXELS] = 255
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=80, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def _widest_place(mask: Any) -> Floats:
    z = int(np.count_nonzero(mask, axis=(1, 2)).argmax())
    return np.array([z, *np.mean(np.nonzero(mask[z]), axis=1)])
