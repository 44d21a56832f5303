"""Where a volume's voxels lie in the patient. It needs no imaging library."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.imaging.separable import Floats

LATTICE_TOLERANCE_VOXELS = 0.1


@dataclass(frozen=True)
class Placement:
    """In LPS millimetres. The columns of `steps` lead to the next voxel in x, y and z."""

    origin: Floats
    steps: Floats
    size_xyz: tuple[int, ...]

    @property
    def corners(self) -> Floats:
        """The centres of the eight outermost voxels."""
        return self.points(np.array(list(itertools.product(*[(0, n - 1) for n in self.size_xyz]))))

    @property
    def centre(self) -> Floats:
        return self.points((np.array(self.size_xyz) - 1) / 2)

    def points(self, indices_xyz: NDArray[Any]) -> Floats:
        return np.asarray(indices_xyz @ self.steps.T + self.origin)

    def indices_xyz(self, points: Floats) -> Floats:
        return np.asarray((points - self.origin) @ np.linalg.inv(self.steps).T)

    def holds(self, points: Floats) -> NDArray[np.bool_]:
        """For each point, whether it is in one of the voxels."""
        indices = self.indices_xyz(points)
        return np.asarray(((indices >= -0.5) & (indices < np.subtract(self.size_xyz, 0.5))).all(axis=1))

    def is_on_lattice_of(self, other: "Placement") -> bool:
        """Whether it is `other`, perhaps cropped, padded or with its axes in another order."""
        indices = other.indices_xyz(self.corners)
        return bool(np.abs(indices - np.rint(indices)).max() <= LATTICE_TOLERANCE_VOXELS)
