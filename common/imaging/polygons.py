"""Fill polygons so that the mask has their volume. A polygon inside another is a hole.

A polygon is an array of corners as (x, y), in pixels, with whole numbers at the pixels' centres.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from common.imaging.box import Box, Shape
from common.imaging.separable import Floats

LINES_PER_PIXEL = 64
VOLUME_TOLERANCE = 0.01
ON_CENTRE_PIXELS = 0.05  # Coordinates are stored to a hundredth of a millimetre or better.

Mask = NDArray[np.bool_]


def fill(by_slice: Mapping[int, Sequence[Floats]], shape_zyx: Shape) -> Mask:
    """A voxel is inside if its centre is, except at the edge of a piece that would then have another volume."""
    polygons = [polygon for own in by_slice.values() for polygon in own]
    corners = np.concatenate(polygons)
    low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0)) + 1
    box = Box.of((min(by_slice), *low[::-1]), (max(by_slice) + 1, *high[::-1]))
    traced = _are_traced(polygons)
    inside, coverage = np.zeros(box.shape, bool), np.zeros(box.shape)
    for index, own in by_slice.items():
        z, moved = index - box.start[0], [polygon - low for polygon in own]
        if traced:
            inside[z] = _with_outlines([np.rint(polygon) for polygon in moved], box.shape[1:])
        else:
            inside[z] = _centres_inside(moved, box.shape[1:])
            coverage[z] = _coverage(moved, box.shape[1:])
    if not traced:
        _keep_volumes(inside, coverage)
    mask, shared = np.zeros(shape_zyx, bool), box & Box.whole(shape_zyx)
    mask[shared.slices] = inside[shared.relative_to(box).slices]
    return mask


def _are_traced(polygons: Sequence[Floats]) -> bool:
    """Whether they walk from pixel to pixel along a mask's outermost ones, as tools that convert masks write them."""
    corners = np.concatenate(polygons)
    if np.abs(corners - np.rint(corners)).max() > ON_CENTRE_PIXELS:
        return False
    across, down = np.abs(np.concatenate([_edges(np.rint(polygon)) for polygon in polygons])).T
    along_the_grid = (across == 0) | (down == 0) | (across == down)
    return bool(along_the_grid.all() and (np.maximum(across, down) == 1).any())


def _with_outlines(polygons: Sequence[Floats], shape: Shape) -> Mask:
    inside = _centres_inside(polygons, shape)
    for polygon in polygons:
        for start, edge in zip(polygon, _edges(polygon), strict=True):
            x, y = np.rint(np.linspace(start, start + edge, int(np.abs(edge).max()) + 1)).astype(int).T
            inside[y, x] = True
    return inside


def _centres_inside(polygons: Sequence[Floats], shape: Shape) -> Mask:
    rows, x = _crossings(polygons)
    toggles = np.zeros((shape[0], shape[1] + 1), int)
    np.add.at(toggles, (rows, np.ceil(x).astype(int)), 1)
    return np.asarray(toggles.cumsum(axis=1)[:, :-1] % 2 == 1)


def _coverage(polygons: Sequence[Floats], shape: Shape) -> Floats:
    """The share of each pixel that is inside: exact along x, and averaged over many lines along y."""
    stretched = [(polygon + 0.5) * (1, LINES_PER_PIXEL) - (0, 0.5) for polygon in polygons]
    lines, x = _crossings(stretched)
    rows, columns = lines // LINES_PER_PIXEL, np.floor(x).astype(int)
    entering = np.where(np.arange(len(x)) % 2, -1.0, 1.0)
    changes = np.zeros((shape[0], shape[1] + 1))
    np.add.at(changes, (rows, columns), entering * (columns + 1 - x))
    np.add.at(changes, (rows, columns + 1), entering * (x - columns))
    return np.asarray((changes.cumsum(axis=1)[:, :-1] / LINES_PER_PIXEL).round(6))


def _crossings(polygons: Sequence[Floats]) -> tuple[NDArray[np.int_], Floats]:
    """The y and x of each place where an edge crosses a line of whole y, line by line and from the left."""
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    first, stop = np.sort(np.ceil([starts[:, 1], ends[:, 1]]).astype(int), axis=0)
    counts = stop - first
    edge = np.repeat(np.arange(len(starts)), counts)
    y = first[edge] + np.arange(counts.sum()) - (counts.cumsum() - counts)[edge]
    (x0, y0), (x1, y1) = starts[edge].T, ends[edge].T
    x = x0 + (y - y0) / (y1 - y0) * (x1 - x0)
    order = np.lexsort((x, y))
    return y[order], x[order]


def _keep_volumes(inside: Mask, coverage: Floats) -> None:
    """Where a piece's volume is off, each of its slices gets its area's worth of the pixels that are most covered."""
    pieces, _ = ndimage.label(coverage > 0, np.ones((3, 3, 3)))
    for voxels in ndimage.value_indices(pieces, ignore_value=0).values():
        volume = coverage[voxels].sum()
        if abs(inside[voxels].sum() - volume) <= VOLUME_TOLERANCE * volume:
            continue
        inside[voxels] = False
        for z in np.unique(voxels[0]):
            y, x = (axis[voxels[0] == z] for axis in voxels[1:])
            shares = coverage[z, y, x]
            chosen = np.argsort(-shares, kind="stable")[: round(shares.sum())]
            inside[z, y[chosen], x[chosen]] = True


def _edges(polygon: Floats) -> Floats:
    return np.roll(polygon, -1, axis=0) - polygon
