"""Keeps resampling out of mixed precision."""

import torch


def full_precision(device: torch.device) -> torch.autocast:
    """Switches autocast off, for a block that computes where to sample an image.

    Such coordinates come from matrix products, which autocast rounds to 16 bits. In bfloat16 that is too coarse to
    tell neighbouring voxels apart.
    """
    return torch.autocast(device.type, enabled=False)
