"""Linear maps that act on each axis of a volume in turn, as three matrix products."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Array = TypeVar("Array", bound=Any)


def along_axes(volume: Array, matrices_zyx: Sequence[Array]) -> Array:
    """Apply an (out, in) matrix along each axis of a numpy or torch volume."""
    z, y, x = matrices_zyx
    depth, height, width = volume.shape
    # The dearest product is the last or the first; let it be the one with the long rows.
    if len(z) * len(y) * len(x) > depth * height * width:
        planes = y @ (volume @ x.T)
        return (z @ planes.reshape(depth, -1)).reshape(len(z), len(y), len(x))  # type: ignore[no-any-return]
    planes = (z @ volume.reshape(depth, -1)).reshape(len(z), height, width)
    return (y @ planes) @ x.T  # type: ignore[no-any-return]


def cubic_basis(positions: Floats, spans: int) -> Floats:
    """Weights of the `spans + 3` control points of a uniform cubic B-spline on [0, spans]."""
    distance = np.abs(positions[:, None] - np.arange(-1, spans + 2))
    weights: Floats = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    return weights


def linear_basis(positions: Floats, length: int) -> Floats:
    """Weights that interpolate `length` samples linearly, holding the end values beyond them."""
    distance = np.abs(np.clip(positions, 0, length - 1)[:, None] - np.arange(length))
    weights: Floats = np.maximum(1 - distance, 0)
    return weights
