"""The spacing, patch and layers of the segmentation network, from the training patients' summed sizes."""

import numpy as np

from common.imaging.separable import Floats
from common.settings import Frozen

Triple = tuple[int, int, int]
CONTEXT_MM = 40  # around the organs, both sides together
SMALLEST_FEATURE_MAP = 4
MAX_POOLINGS = 5


class Plan(Frozen):
    spacing_mm_zyx: tuple[float, float, float]
    patch_zyx: Triple
    kernels: tuple[Triple, ...]
    strides: tuple[Triple, ...]
    filters: int


def plan(spacing_mm: Floats, organs_mm: Floats, scan_mm: Floats, voxels: int, filters: int) -> Plan:
    """From the typical spacing and extents. A patch holds the organs and their surroundings, and the finest axes are
    coarsened until it has no more than about `voxels`."""
    extent, spacing = np.minimum(organs_mm + CONTEXT_MM, scan_mm), np.array(spacing_mm, float)
    while (extent / spacing).prod() > voxels:
        spacing = np.maximum(spacing, 1.02 * spacing.min())
    kernels, strides, size, step = [], [np.ones(3, int)], extent / spacing, spacing.copy()
    # As in nnU-Net, a thick axis is neither convolved nor pooled until the others have caught up with it.
    while True:
        kernels.append(np.where(step < 2 * step.min(), 3, 1))
        room = size >= 2 * SMALLEST_FEATURE_MAP - 1
        if room.sum() < 2 or len(strides) > MAX_POOLINGS:
            break
        strides.append(np.where(room & (step < 2 * step[room].min()), 2, 1))
        size, step = size / strides[-1], step * strides[-1]
    patch = np.maximum(np.rint(size), 3).astype(int) * np.prod(strides, axis=0)
    fields = {"spacing_mm_zyx": spacing.round(2), "patch_zyx": patch, "kernels": kernels, "strides": strides}
    return Plan.model_validate(
        {name: np.array(values).tolist() for name, values in fields.items()} | {"filters": filters}
    )
