"""Slices that were left blank inside a structure, as when only every second one is outlined."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from common.imaging.box import Box
from common.imaging.geometry import placement_of

MAX_APART_MM = 10  # Outlines that are farther apart are two structures.
MIN_OVERLAP = 0.2  # of the larger outline, so that a speck above an organ makes no gap


@dataclass(frozen=True, order=True)
class Gap:
    """Between two outlines, at these heights along the slices' normal."""

    from_mm: float
    to_mm: float
    beside_lone_slice: bool  # whether one of the two is all there is of its piece


def gaps_in(drawn: NDArray[np.bool_], grid: sitk.Image) -> list[Gap]:
    """`drawn` is on `grid`. Between two thick pieces, only a single blank slice counts."""
    box = Box.around(drawn)
    pieces, count = ndimage.label(drawn[box.slices], np.ones((3, 3, 3)))
    if count < 2:
        return []
    bottom, top = np.array([(-1, -1), *((z.start, z.stop - 1) for z, _, _ in ndimage.find_objects(pieces))]).T
    slice_mm = grid.GetSpacing()[2]
    place = placement_of(grid)
    first_mm = place.origin @ place.steps[:, 2] / slice_mm + box.start[0] * slice_mm
    gaps = set()
    for z in np.unique(top[1:]):
        ending = np.where(top[pieces[z]] == z, pieces[z], 0)
        for above in range(z + 2, min(z + max(int(MAX_APART_MM / slice_mm), 2) + 1, len(pieces))):
            starting = np.where(bottom[pieces[above]] == above, pieces[above], 0)
            facing = (ending > 0) & (starting > 0) & ~pieces[z + 1 : above].any(axis=0)
            pairs, overlaps = np.unique([ending[facing], starting[facing]], axis=1, return_counts=True)
            larger = np.maximum(np.bincount(ending.ravel())[pairs[0]], np.bincount(starting.ravel())[pairs[1]])
            pairs = pairs[:, overlaps >= MIN_OVERLAP * larger]
            lone = bool((bottom[pairs] == top[pairs]).any())
            if lone or (pairs.size and above == z + 2):
                gaps.add(Gap(float(first_mm + z * slice_mm), float(first_mm + above * slice_mm), lone))
    return sorted(gaps)


def describe_gaps(gaps: Sequence[Gap], most: int = 4) -> str:
    spans = ", ".join(f"{gap.from_mm:.1f} to {gap.to_mm:.1f}" for gap in gaps[:most])
    more = f", and {len(gaps) - most} more" if len(gaps) > most else ""
    return f"{'gaps' if len(gaps) > 1 else 'a gap'} from {spans} mm{more}"
