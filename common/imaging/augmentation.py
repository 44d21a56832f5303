"""The eight published augmentations, with TorchIO's definitions and default ranges, on a cropped organ.

Anisotropy and blur are one filtering; rotation, elastic deformation and flip are one resampling.
Intensities change only inside the organ's region, so the background stays zero, as it is at inference.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from common.imaging.grid import PUBLISHED_SPACING_MM_ZYX, Grid
from common.imaging.organ import Organ
from common.imaging.precision import full_precision
from common.imaging.separable import Floats, along_axes, linear_basis
from common.imaging.warp import CONTROL_POINTS, Warp, warp

BIAS_ORDER = 3


@dataclass(frozen=True)
class Augmentation:
    """One draw. The defaults change nothing. Triples are (z, y, x)."""

    warp: Warp | None = None
    downsampling: Sequence[float] = (1, 1, 1)
    blur_mm: Sequence[float] = (0, 0, 0)
    bias: Floats | None = None  # coefficient [i, j, k] multiplies z^i y^j x^k in the log field
    gamma: float = 1.0
    noise_std: float = 0.0
    noise_seed: int = 0


def draw(random: np.random.Generator, grid: Grid, probability: float) -> Augmentation:
    """Draw each augmentation with `probability`; the flip is always an even chance."""
    rotate, deform, thicken, blur, bias, gamma, noise = random.random(7) < probability
    displacements = np.zeros((3, *[CONTROL_POINTS] * 3))
    # TorchIO holds the outer two rings of control points still in plane, and none along z.
    displacements[:, :, 2:-2, 2:-2] = random.uniform(-2, 2, (3, CONTROL_POINTS, 3, 3))
    thick = np.where(np.arange(3) == random.integers(3), random.uniform(1.5, 5) if thicken else 1, 1)
    powers = np.indices([BIAS_ORDER + 1] * 3).sum(0)
    return Augmentation(
        warp=Warp(
            degrees=random.uniform(-15, 15, 3) * rotate,
            scales=1 + random.uniform(-0.1, 0.1, 3) * rotate,
            displacements_mm=displacements if deform else None,
            flip=bool(random.random() < 0.5),
        ),
        # The factor is relative to the published spacing: a coarser grid has already lost that detail.
        downsampling=np.maximum(thick * PUBLISHED_SPACING_MM_ZYX / grid.spacing_mm_zyx, 1).tolist(),
        blur_mm=(random.uniform(0, 2, 3) * blur).tolist(),
        bias=random.uniform(-0.5, 0.5, powers.shape) * (powers <= BIAS_ORDER) if bias else None,
        gamma=float(np.exp(random.uniform(-0.3, 0.3) * gamma)),
        noise_std=float(random.uniform(0, 0.25) * noise),
        noise_seed=int(random.integers(2**63)),
    )


def augment(organ: Organ, grid: Grid, drawn: Augmentation) -> Organ:
    """Apply one draw. The result is the same inside and outside autocast."""
    with full_precision(organ.voxels.device):
        changed = _with_intensities_changed(organ, grid, drawn)
    return warp(changed, grid, drawn.warp) if drawn.warp else changed


def _with_intensities_changed(organ: Organ, grid: Grid, drawn: Augmentation) -> Organ:
    voxels = organ.voxels
    positions = [np.arange(s.start, s.stop) for s in organ.box.slices]

    def tensor(array: Floats) -> torch.Tensor:
        return torch.from_numpy(array).to(voxels)

    if max(drawn.downsampling) > 1 or max(drawn.blur_mm) > 0:
        sigmas = np.divide(drawn.blur_mm, grid.spacing_mm_zyx)
        axes = zip(organ.box.slices, grid.shape, drawn.downsampling, sigmas, strict=True)
        # Multiplied in torch: a product in numpy would wake its threads, which then spin against torch's.
        filters = [tensor(_blur(n, s)[part]) @ tensor(_thicken(n, f)[:, part]) for part, n, f, s in axes]
        voxels = along_axes(voxels, filters)
    if drawn.bias is not None:
        centred = [2 * p / (n - 1) - 1 for p, n in zip(positions, grid.shape, strict=True)]
        monomials = [tensor(np.vander(c, BIAS_ORDER + 1, increasing=True)) for c in centred]
        voxels = along_axes(tensor(drawn.bias), monomials).exp_().mul_(voxels)
    if drawn.gamma != 1:
        # exp(log) is several times faster than pow; the floor keeps zeros off their slow paths.
        voxels = voxels.abs().clamp_(min=1e-12).log_().mul_(drawn.gamma - 1).exp_().mul_(voxels)
    if drawn.noise_std:
        generator = torch.Generator(voxels.device).manual_seed(drawn.noise_seed)
        voxels = voxels.new_empty(voxels.shape).normal_(0, drawn.noise_std, generator=generator).add_(voxels)
    return Organ(voxels * organ.voxels.sign().abs_(), organ.box)


def _blur(length: int, sigma: float) -> Floats:
    """A Gaussian, cut off at four standard deviations, that reflects at the grid's faces."""
    radius = int(4 * sigma + 0.5)
    if radius == 0:
        return np.eye(length)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    sources = np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(length), radius, "symmetric"), len(taps))
    matrix = np.zeros((length, length))
    np.add.at(matrix, (np.arange(length)[:, None], sources), taps / taps.sum())
    return matrix


def _thicken(length: int, factor: float) -> Floats:
    """Keep the nearest voxel every `factor` voxels, then interpolate linearly back."""
    count = max(int(length / factor), 1)
    kept = (length - 1) / 2 + (np.arange(count) - (count - 1) / 2) * factor
    matrix = np.zeros((length, length))
    matrix[:, np.floor(kept + 0.5).astype(int)] = linear_basis((np.arange(length) - kept[0]) / factor, count)
    return matrix
