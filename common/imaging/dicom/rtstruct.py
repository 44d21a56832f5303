"""An RTSTRUCT's contours as a mask. They find their slices by geometry, since their references often lead nowhere."""

from collections import defaultdict

import numpy as np
import pydicom
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.gaps import describe_gaps, gaps_in
from common.imaging.geometry import grown_to_hold, placement_of
from common.imaging.loading import like
from common.imaging.polygons import fill
from common.imaging.separable import Floats

MAX_OFF_SLICE = 0.25  # of the slice spacing


def filled_contours(data: pydicom.Dataset, number: int, scan: sitk.Image, title: str) -> sitk.Image:
    """Zeros and ones, on the scan's grid, which is extended to where the contours go."""
    contours = _contours(data, number)
    values = np.zeros(scan.GetSize()[::-1], np.float32)
    if not contours:
        return like(scan, values)
    grid = grown_to_hold(like(scan, values), np.concatenate(contours), title)
    place = placement_of(grid)
    by_slice = defaultdict(list)
    for contour in contours:
        points = place.indices_xyz(contour)
        index = round(points[:, 2].mean())
        if np.abs(points[:, 2] - index).max() > MAX_OFF_SLICE:
            raise ImageError(f"the contours of {title} are not on this scan's slices; draw them on it")
        by_slice[index].append(points[:, :2])
    drawn = fill(by_slice, grid.GetSize()[::-1])
    if skipped := [gap for gap in gaps_in(drawn, grid) if gap.beside_lone_slice]:
        raise ImageError(
            f"the contours of {title} skip slices, leaving {describe_gaps(skipped)}; interpolate them, and export again"
        )
    return like(grid, drawn.astype(np.float32))


def _contours(data: pydicom.Dataset, number: int) -> list[Floats]:
    """The closed ones, as (point, axis) in LPS millimetres. One that is stored twice would otherwise cancel itself."""
    distinct = dict.fromkeys(
        tuple(map(float, contour.ContourData))
        for roi in data.ROIContourSequence
        if roi.ReferencedROINumber == number
        for contour in roi.get("ContourSequence", ())
        if contour.ContourGeometricType.startswith("CLOSED")
    )
    return [np.reshape(coordinates, (-1, 3)) for coordinates in distinct]
