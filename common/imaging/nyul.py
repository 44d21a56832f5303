"""Landmark standardisation of intensities (Nyul, Udupa and Zhang 2000, doi 10.1109/42.836373)."""

import numpy as np

from common.errors import ImageError
from common.imaging.separable import Floats

PERCENTILES = (1, 10, 20, 30, 40, 50, 60, 70, 80, 90, 99)
SCALE = (1.0, 99.0)


def scan_landmarks(image: Floats) -> Floats:
    """The percentiles of the foreground: the voxels above the image's mean."""
    # numpy sorts faster than it partitions at so many places.
    foreground = np.sort(image[image > image.mean()])
    landmarks: Floats = np.percentile(foreground, PERCENTILES).astype(float) if foreground.size else np.zeros(2)
    if np.diff(landmarks).min() <= 0:
        raise ImageError("the scan has almost no contrast; check that the path names a T2 scan, not a mask")
    return landmarks


def on_standard_scale(landmarks: Floats) -> Floats:
    """One scan's landmarks, stretched linearly to 1..99. Their training mean is the standard."""
    stretched: Floats = np.interp(landmarks, landmarks[[0, -1]], SCALE)
    return stretched


def standardise(image: Floats, landmarks: Floats, standard: Floats) -> Floats:
    """Map `landmarks` to `standard` piecewise-linearly; the end pieces go on beyond them."""
    slopes = np.diff(standard) / np.diff(landmarks)
    piece = np.searchsorted(landmarks[1:-1], image)
    mapped: Floats = standard[piece] + slopes[piece] * (image - landmarks[piece])
    return mapped.astype(np.float32)
