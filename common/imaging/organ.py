"""A network input, stored as the small part of it that is not zero."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from common.imaging.box import Box, Shape


@dataclass(frozen=True)
class Organ:
    """`voxels` fill `box`; the rest of the network's grid is zero."""

    voxels: torch.Tensor
    box: Box

    @classmethod
    def cropped(cls, voxels: torch.Tensor, start: Shape = (0, 0, 0)) -> "Organ":
        """Trim the zeros around `voxels`, whose first voxel lies at `start`."""
        box = Box.around(voxels.bool().cpu().numpy())
        return cls(voxels[box.slices], box.moved(start))

    def to(self, device: torch.device) -> "Organ":
        return Organ(self.voxels.to(device, non_blocking=True), self.box)


def paste(organs: Sequence[Organ], box: Box) -> torch.Tensor:
    """What lies inside `box` for each organ, as a (patient, 1, z, y, x) batch."""
    batch = organs[0].voxels.new_zeros((len(organs), 1, *box.shape))
    for canvas, organ in zip(batch, organs, strict=True):
        shared = organ.box & box
        canvas[0][shared.relative_to(box).slices] = organ.voxels[shared.relative_to(organ.box).slices]
    return batch
