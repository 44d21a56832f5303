"""Put values in the patient's space, and check a volume's size and axes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from common.errors import ImageError
from common.imaging.box import Box
from common.imaging.dicom.series import SHEAR_TOLERANCE_DEGREES
from common.imaging.placement import Placement
from common.imaging.separable import Floats

MAX_VOXELS = 2**28


def placed(values: Floats, origin: Floats, steps: Floats, name: object) -> sitk.Image:
    """An image of (z, y, x) values. The columns of `steps` lead to the next voxel in x, y and z, in LPS millimetres."""
    require_rectangular(steps, name)
    spacing = np.linalg.norm(steps, axis=0)
    image: sitk.Image = sitk.GetImageFromArray(values)
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    return image


def placement_of(image: Any) -> Placement:
    """Of a SimpleITK image, or of a file reader that has read its header."""
    steps = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return Placement(np.array(image.GetOrigin()), steps, image.GetSize())


def grown_to_hold(image: sitk.Image, points: Floats, name: object) -> sitk.Image:
    """Padded with zeros, if any of the points lies outside it."""
    indices = np.rint(placement_of(image).indices_xyz(points))
    before = np.maximum(-indices.min(axis=0), 0)
    after = np.maximum(indices.max(axis=0) + 1 - image.GetSize(), 0)
    if not (before + after).any():
        return image
    require_size(name, list(map(int, before + image.GetSize() + after)))
    grown: sitk.Image = sitk.ConstantPad(image, before.astype(int).tolist(), after.astype(int).tolist())
    return grown


def drawn_on(scan: sitk.Image, mask: sitk.Image) -> NDArray[np.bool_]:
    """Which of the scan's voxels are above one half in the mask. Only those around what is drawn are resampled."""
    around = Box.around(sitk.GetArrayViewFromImage(mask) > 0.5).grown(1)
    corners_xyz = np.array(list(itertools.product(*zip(around.start, around.stop, strict=True))))[:, ::-1]
    reached_zyx = placement_of(scan).indices_xyz(placement_of(mask).points(corners_xyz))[:, ::-1]
    drawn = np.zeros(scan.GetSize()[::-1], bool)
    box = Box.of(reached_zyx.min(axis=0), reached_zyx.max(axis=0) + 1) & Box.whole(drawn.shape)
    if min(box.shape):
        part = sitk.Resample(mask, scan[box.slices[::-1]], sitk.Transform(), sitk.sitkNearestNeighbor)
        drawn[box.slices] = sitk.GetArrayViewFromImage(part) > 0.5
    return drawn


def share_beyond(scan: sitk.Image, mask: sitk.Image) -> float:
    """Of the mask's voxels that are above one half, the share that lie outside the scan."""
    field, grid = placement_of(scan), placement_of(mask)
    if field.holds(grid.corners).all():
        return 0
    drawn = sitk.GetArrayViewFromImage(mask) > 0.5
    box = Box.around(drawn)
    indices_zyx = np.argwhere(drawn[box.slices]) + box.start
    outside = ~field.holds(grid.points(indices_zyx[:, ::-1]))
    return float(outside.sum() / max(len(outside), 1))


def require_size(name: object, size: Sequence[int]) -> None:
    if math.prod(size) > MAX_VOXELS:
        raise ImageError(f"{name} has {math.prod(size):,} voxels; the limit is {MAX_VOXELS:,}")


def require_rectangular(steps: Floats, name: object) -> None:
    spacing = np.linalg.norm(steps, axis=0)
    if not (np.isfinite(spacing).all() and spacing.min() > 0):
        raise ImageError(f"the header of {name} gives an axis no length; export it again")
    axes = steps / spacing
    if np.abs(axes.T @ axes - np.eye(3)).max() > math.sin(math.radians(SHEAR_TOLERANCE_DEGREES)):
        raise ImageError(f"the axes of {name} are sheared; export it on a rectangular grid")
