"""Random, augmented patches of a scan and its masks, for segmentation."""

import math

import numpy as np
import torch
from torch.nn import functional

from common.imaging.box import Shape
from common.imaging.precision import full_precision
from common.imaging.separable import Floats

ANYWHERE = 0.2  # the share of patches that are not put near the gland
TURN_DEGREES, TILT_DEGREES, ZOOM = 25, 8, 1.7


def random_patch(
    volumes: torch.Tensor, gland_zyx: Floats, spacing: Floats, patch: Shape, random: np.random.Generator
) -> torch.Tensor:
    """`volumes` is the image followed by its masks, and so is the patch."""
    shape = np.array(volumes.shape[1:])
    near = gland_zyx + random.uniform(-0.3, 0.3, 3) * patch
    centre = random.uniform(0.15, 0.85, 3) * (shape - 1) if random.random() < ANYWHERE else near
    turn, tilt = np.radians(random.uniform(-1, 1, 2) * (TURN_DEGREES, TILT_DEGREES) * (random.random(2) < (0.6, 0.3)))
    zoom = ZOOM ** (random.uniform(-1, 1) * (random.random() < 0.7)) * random.uniform(0.92, 1.08, 3)
    in_mm = _rotation(turn, 1, 2) @ _rotation(tilt, 0, 1) * zoom * (1, 1, random.choice((-1, 1)))
    sampled = _sample(volumes, centre, in_mm * spacing / spacing[:, None], patch)
    sampled[0] = _recoloured(sampled[0], random)
    return sampled


def centred_patch(volumes: torch.Tensor, gland_zyx: Floats, patch: Shape) -> torch.Tensor:
    return _sample(volumes, np.rint(gland_zyx) + 0.5, np.eye(3), patch)


def _rotation(angle: float, first: int, second: int) -> Floats:
    matrix = np.eye(3)
    matrix[np.ix_((first, second), (first, second))] = [
        [math.cos(angle), -math.sin(angle)],
        [math.sin(angle), math.cos(angle)],
    ]
    return matrix


def _sample(volumes: torch.Tensor, centre: Floats, steps: Floats, patch: Shape) -> torch.Tensor:
    """Column k of `steps` is how far one voxel of the patch along axis k moves in the volume."""
    shape = np.array(volumes.shape[1:])
    theta = np.column_stack([(steps * patch / shape[:, None])[::-1, ::-1], ((2 * centre + 1) / shape - 1)[::-1]])
    affine = torch.from_numpy(theta)[None].to(volumes.device, torch.float32)
    with full_precision(volumes.device):
        grid = functional.affine_grid(affine, [1, 1, *patch], align_corners=False)
        return functional.grid_sample(volumes[None].float(), grid, align_corners=False)[0]


def _recoloured(image: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Another coil, contrast, resolution and noise."""

    def noise(*shape: int) -> torch.Tensor:
        return torch.from_numpy(random.standard_normal(shape, np.float32)).to(image.device)

    low, span = image.min(), (image.max() - image.min()).clamp(min=1e-3)
    if random.random() < 0.5:
        image = low + span * ((image - low) / span) ** (1.6 ** random.uniform(-1, 1))
    if random.random() < 0.5:
        field = functional.interpolate(noise(1, 1, 2, 4, 4), image.shape, mode="trilinear", align_corners=True)[0, 0]
        image = low + (image - low) * torch.exp(0.25 * field)
    if random.random() < 0.25:
        blurred = functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
        image = torch.lerp(image, blurred, random.uniform(-1, 1))
    if random.random() < 0.3:
        image = image + noise(*image.shape) * random.uniform(0, 0.2)
    return image * random.uniform(0.75, 1.3) + random.uniform(-0.3, 0.3)
