"""From a T2 scan and a mask to a network's input, by the steps of Hossain et al. 2025.

Everything slow comes before Nyul standardisation needs a study's landmarks, so a site can do it ahead:
`orient`, `fit_correction` and `cut_out` give a `Cutout`, and `network_input` finishes it.
"""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from common.imaging import masks
from common.imaging.bias_field import fit_log_bias, log_bias
from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.loading import like
from common.imaging.nyul import scan_landmarks, standardise
from common.imaging.separable import Floats, along_axes, linear_basis
from common.storage import digest

# A cubic spline's dependence on a sample falls 3.7-fold a voxel: under 1e-4 after these.
SPLINE_REACH = 8


@dataclass(frozen=True)
class Cutout:
    """The bias-corrected scan around one organ, and where the network's voxels lie in it."""

    image: Floats
    landmarks: Floats  # of the whole scan
    region: NDArray[np.bool_]  # the organ and its margin, at the grid's spacing
    first_zyx: Floats  # the position in `image` of the first voxel of `region`
    step_zyx: Floats  # the voxels of `image` in one voxel of `region`
    start_zyx: Floats  # the position of `image` in the scan
    oversized: NDArray[np.bool_]  # for each axis, whether the region had to be cropped to fit the grid


def orient(scan: sitk.Image) -> sitk.Image:
    """The scan in LAS order, with finite, non-negative intensities."""
    scan = sitk.DICOMOrient(scan, "LAS")
    values = sitk.GetArrayViewFromImage(scan)
    finite = np.isfinite(values)
    if finite.all() and values.min() >= 0:
        return scan
    return like(scan, np.where(finite, values - values[finite].min(initial=0), 0))


def voxel_digest(scan: sitk.Image) -> str:
    """The same for every copy of an oriented scan, whatever its file format."""
    return digest(sitk.GetArrayViewFromImage(scan))


def require_contrast(scan: sitk.Image) -> None:
    scan_landmarks(sitk.GetArrayViewFromImage(scan))


def fit_correction(scan: sitk.Image) -> Floats:
    """N4's control points for an oriented scan, fitted on its Otsu foreground."""
    foreground = sitk.GetArrayFromImage(sitk.OtsuThreshold(scan, 0, 1, 200)).astype(bool)
    return fit_log_bias(sitk.GetArrayViewFromImage(scan), foreground)


def cut_out(scan: sitk.Image, correction: Floats, mask: sitk.Image, grid: Grid) -> Cutout:
    values = sitk.GetArrayViewFromImage(scan)
    corrected = values * np.exp(-log_bias(correction, values.shape))
    landmarks = scan_landmarks(corrected)
    inside, room = masks.aligned(masks.cleaned(mask, grid.organ), scan, grid)
    region, whole = masks.with_margin(inside, room, grid)
    box = masks.window(Box.around(inside).moved(room.start), whole, grid)

    step = np.divide(grid.spacing_mm_zyx, scan.GetSpacing()[::-1])
    needed = Box.of(np.floor(box.start * step), np.ceil(box.stop * step))
    needed = needed.grown((1, SPLINE_REACH, SPLINE_REACH)) & Box.whole(values.shape)
    return Cutout(
        corrected[needed.slices],
        landmarks,
        region[box.relative_to(whole).slices],
        box.start * step - needed.start,
        step,
        np.array(needed.start),
        np.greater(whole.shape, grid.shape),
    )


def network_input(cutout: Cutout, standard: Floats, grid: Grid) -> tuple[Floats, Box]:
    """The standardised, resampled and masked organ, and its place at the centre of the grid."""
    image = standardise(cutout.image, cutout.landmarks, standard)
    axes = zip((linear_basis, _spline_basis, _spline_basis), cutout.first_zyx, cutout.step_zyx, strict=True)
    matrices = [
        basis(first + step * np.arange(cutout.region.shape[axis]), image.shape[axis]).astype(np.float32)
        for axis, (basis, first, step) in enumerate(axes)
    ]
    voxels = np.where(cutout.region, along_axes(image, matrices), 0)
    return voxels, Box.whole(voxels.shape).moved(np.subtract(grid.shape, voxels.shape) // 2)


def _spline_basis(positions: Floats, length: int) -> Floats:
    """Weights that interpolate `length` samples with a cubic B-spline."""
    weights = np.array([ndimage.map_coordinates(unit, [positions], mode="mirror") for unit in np.eye(length)]).T
    # The far tails would be denormal in float32, and slow every product.
    return np.where(np.abs(weights) > 1e-9, weights, 0)
