"""Each slice of each lesion, with a margin, stretched to a square. Augmentation is part of the same resampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from common.imaging.nyul import SCALE, standardise
from common.imaging.precision import full_precision
from common.imaging.separable import Floats
from common.storage import Arrays

MAX_TURN_DEGREES, MAX_SHEAR = 2, 0.05


@dataclass(frozen=True)
class Patches:
    images: torch.Tensor  # (slice, channel, y, x): the T2, the ADC and the lesion's own mask
    bags: list[int]  # the slices of each lesion
    boxes: Any  # for each slice, in the cutout: its z, and its limits in y and x


def random_warp(random: np.random.Generator) -> Floats:
    """A turn, a shear and perhaps a flip, drawn alike for both classes."""
    angle = np.radians(random.uniform(-MAX_TURN_DEGREES, MAX_TURN_DEGREES))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    shear = np.eye(2) + random.uniform(-MAX_SHEAR, MAX_SHEAR, (2, 2)) * (1 - np.eye(2))
    return np.asarray(turn @ shear * [random.choice([-1, 1]), 1])


def lesion_patches(cutout: Arrays, landmarks: Floats, margin_mm: float, side: int, warp: Any = None) -> Patches:
    t2, adc, numbered = cutout["volumes"]
    t2 = (standardise(t2, cutout["landmarks"], landmarks) / SCALE[1]).clip(0, 1)
    numbers, levels = cutout["boxes"][:, :2].T
    # The box of a mask that is dilated by a disc is its own box, grown by the radius.
    radii = np.floor(margin_mm / cutout["spacing"][1:] + 1e-3)
    limits = cutout["boxes"][:, 2:].reshape(-1, 2, 2) + radii[:, None] * [-1, 1]
    limits = limits.clip(0, np.array(t2.shape[1:])[:, None])
    shares = (limits / np.array(t2.shape[1:])[:, None])[:, ::-1]
    stretch = np.diff(shares) * (np.eye(2) if warp is None else warp)
    affine = torch.from_numpy(np.concatenate([stretch, shares.sum(axis=2, keepdims=True) - 1], axis=2)).float()
    with full_precision(affine.device):
        grid = functional.affine_grid(affine, [len(levels), 1, side, side], align_corners=False)
    images, mask = np.stack([t2[levels], adc[levels]], axis=1), (numbered[levels] == numbers[:, None, None])[:, None]
    channels = [
        functional.grid_sample(torch.from_numpy(values).float(), grid, mode, "border", align_corners=False)
        for values, mode in ((images, "bilinear"), (mask, "nearest"))
    ]
    boxes = np.column_stack([levels, limits.reshape(-1, 4)]).astype(int)
    return Patches(torch.cat(channels, dim=1), np.bincount(numbers)[1:].tolist(), boxes)
