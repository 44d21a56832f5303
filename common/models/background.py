"""A layer's output for an all-zero input, held in a tiny volume.

Along each axis that output is constant except within a few voxels of the two faces. A short axis
therefore holds all of it: its ends stand for the ends and its middle voxel for all that lies between.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from common.imaging.box import Box, Shape

# A face reaches two voxels into a block's input, so three into its convolution and two after pooling.
# Ten voxels pool to five: two at each face and one for the middle.
SHORT_AXIS = 10


def short_shape(shape: Shape) -> Shape:
    """The tiny volume's shape. It keeps each axis's parity, since pooling drops an odd last voxel."""
    return tuple(min(length, SHORT_AXIS + length % 2) for length in shape)


@lru_cache(maxsize=256)
def _stand_ins(length: int, short: int) -> NDArray[np.int64]:
    """For each voxel of a full axis, the voxel of the short axis that holds its value."""
    index = np.arange(length)
    return np.maximum(np.minimum(index, short // 2), index - (length - short))


@dataclass(frozen=True)
class Background:
    """`values` is (1 or patients, channel, z, y, x) and stands for a volume of `shape`."""

    values: torch.Tensor
    shape: Shape

    def _axes(self) -> list[NDArray[np.int64]]:
        return [_stand_ins(*pair) for pair in zip(self.shape, self.values.shape[2:], strict=True)]

    def rows(self, patients: slice) -> "Background":
        return self if len(self.values) == 1 else Background(self.values[patients], self.shape)

    def resized(self, short: Shape) -> torch.Tensor:
        """The same background in a tiny volume of another size."""
        return Background(self.values, short).inside(Box.whole(short))

    def inside(self, box: Box) -> torch.Tensor:
        """The values in `box`, channels last, with zeros (the convolution's padding) beyond the grid."""
        picks = []
        for axis, start, stop in zip(self._axes(), box.start, box.stop, strict=True):
            pick = np.zeros((stop - start, axis[-1] + 1), np.float32)
            within = np.arange(max(start, 0), min(stop, len(axis)))
            pick[within - start, axis[within]] = 1
            picks.append(torch.from_numpy(pick).to(self.values))
        # Products with 0/1 matrices rather than indexing: the gradient is then a fast, ordered sum.
        count, channels, depth, height, width = self.values.shape
        z, y, x = picks
        values = x @ self.values.permute(0, 2, 3, 4, 1).reshape(-1, width, channels)
        values = y @ values.reshape(count * depth, height, -1)
        values = torch.bmm(z.expand(count, -1, -1), values.reshape(count, depth, -1))
        return values.reshape(count, *box.shape, channels).permute(0, 4, 1, 2, 3)

    def counts_outside(self, box: Box) -> NDArray[np.int64]:
        """How many voxels outside `box` each tiny voxel stands for, flattened."""
        axes = self._axes()

        def counts(box: Box) -> NDArray[np.int64]:
            z, y, x = (np.bincount(a[s], minlength=a[-1] + 1) for a, s in zip(axes, box.slices, strict=True))
            return (z[:, None, None] * y[:, None] * x).ravel()

        return counts(Box.whole(self.shape)) - counts(box)
