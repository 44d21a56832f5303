"""An nnU-Net-style network (Isensee et al. 2021, doi 10.1038/s41592-020-01008-z), with its loss and inference."""

from collections.abc import Sequence
from typing import cast

import torch
from monai.inferers.utils import sliding_window_inference
from monai.networks.nets.dynunet import DynUNet
from torch.nn import functional

from common.imaging.box import Shape

ORGANS = 2  # The gland and the vesicles each have a sigmoid of their own, so that either may be undrawn.
# The features are normalised, so without this the last layer would take many rounds to become sure of anything.
GAIN = 6
WIDTHS = (1, 2, 4, 6, 8, 10, 10)


class UNet(DynUNet):
    def __init__(self, kernels: Sequence[Shape], strides: Sequence[Shape], filters: int) -> None:
        super().__init__(
            3, 1, ORGANS, kernels, strides, strides[1:], [filters * width for width in WIDTHS[: len(strides)]]
        )
        with torch.no_grad():
            self.get_parameter("output_block.conv.conv.weight").div_(GAIN)
            self.get_parameter("output_block.conv.conv.bias").fill_(-3 / GAIN)  # Most voxels are neither organ.

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return GAIN * cast(torch.Tensor, super().forward(x))


def dice_and_cross_entropy(logits: torch.Tensor, targets: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    """Dice over the whole batch. `drawn` is 1 for each patient and organ with a contour; no other teaches."""
    logits, targets = logits.float().flatten(2), targets.flatten(2)
    chances = logits.sigmoid()
    overlap, total = (((chances * targets).sum(2) * drawn).sum(0), ((chances + targets).sum(2) * drawn).sum(0))
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(2)
    return (1 - (2 * overlap + 1) / (total + 1) + (entropy * drawn).sum(0) / drawn.sum(0).clamp(min=1)).sum()


@torch.no_grad()
def organ_probabilities(network: UNet, image: torch.Tensor, patch: Shape) -> torch.Tensor:
    """As (organ, z, y, x), from windows that overlap by half, of the scan and of its mirror image."""
    both = torch.stack([image, image.flip(-1)])[:, None]
    logits = sliding_window_inference(both, patch, 4, network.eval(), overlap=0.5, mode="gaussian")
    assert isinstance(logits, torch.Tensor)
    return ((logits[0] + logits[1].flip(-1)) / 2).sigmoid()
