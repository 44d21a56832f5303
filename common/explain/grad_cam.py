"""Grad-CAM (Selvaraju et al. 2017): where a layer's activity speaks for a positive call."""

from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional

from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.organ import Organ, paste
from common.imaging.separable import Floats, along_axes, linear_basis
from common.models.organ_net import Block, OrganNet
from common.models.pooled_moments import CHANNELS_LAST

LESION_MM = 8


def finest_needed(network: OrganNet, grid: Grid) -> int:
    """The last convolution whose cells are no wider than a small lesion."""
    widths = np.cumprod([grid.spacing_mm_zyx[2], *(block.pool[2] for block in cast(list[Block], list(network.blocks)))])
    return max(int((widths[:-1] <= LESION_MM).sum()), 1)


def grad_cam(network: OrganNet, organ: Organ, layer: int) -> tuple[float, Floats]:
    """The logit, and the heat from 0 to 1 in the organ's box. `layer` counts the convolutions from 1.

    Gradients weigh the activity voxel by voxel (Draelos and Carin 2020). Their mean over the volume, which the first
    form uses, suits only a network that ends by averaging; this one weighs each place apart.
    """
    *before, block = cast(list[Block], list(network.eval().blocks))[:layer]
    with torch.no_grad():
        values = paste([organ], Box.whole(network.shape)).contiguous(memory_format=CHANNELS_LAST)
        for earlier in before:
            values = earlier(values)
        activity = block.activity(values)
    with torch.enable_grad():
        logit = network.forward(block.pooled(activity.requires_grad_()), first_block=layer)[0]
        (gradient,) = torch.autograd.grad(logit, activity)
    heat = functional.relu((gradient * activity.detach()).sum(dim=1))[0].cpu().numpy()

    strides: Any = np.prod([(1, 1, 1), *(earlier.pool for earlier in before)], axis=0)
    axes = zip(organ.box.start, organ.box.stop, strides, heat.shape, strict=True)
    bases = [linear_basis(((np.arange(a, b) + 0.5) / stride - 0.5).clip(0, n - 1), n) for a, b, stride, n in axes]
    inside = along_axes(heat, [basis.astype(np.float32) for basis in bases]) * organ.voxels.bool().cpu().numpy()
    return logit.item(), inside / (inside.max() or 1)
