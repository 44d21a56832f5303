"""Axis-aligned boxes of voxels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Box:
    """Voxels from `start` up to but not including `stop`, as (z, y, x)."""

    start: Shape
    stop: Shape

    @classmethod
    def of(cls, start: Any, stop: Any) -> "Box":
        return cls(tuple(map(int, start)), tuple(map(int, stop)))

    @classmethod
    def whole(cls, shape: Shape) -> "Box":
        return cls((0, 0, 0), tuple(shape))

    @classmethod
    def around(cls, mask: NDArray[np.bool_]) -> "Box":
        """The tightest box that holds a mask; one voxel if the mask is empty."""
        plane = np.asarray(mask.any(axis=0))
        used = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))]
        if not len(used[0]):
            return cls.whole((1, 1, 1))
        return cls.of([line[0] for line in used], [line[-1] + 1 for line in used])

    @property
    def shape(self) -> Shape:
        return tuple(b - a for a, b in zip(self.start, self.stop, strict=True))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def grown(self, voxels: Any) -> "Box":
        return Box.of(np.subtract(self.start, voxels), np.add(self.stop, voxels))

    def moved(self, voxels: Any) -> "Box":
        return Box.of(np.add(self.start, voxels), np.add(self.stop, voxels))

    def relative_to(self, outer: "Box") -> "Box":
        return self.moved(np.negative(outer.start))

    def __and__(self, other: "Box") -> "Box":
        start = np.maximum(self.start, other.start)
        return Box.of(start, np.maximum(start, np.minimum(self.stop, other.stop)))
