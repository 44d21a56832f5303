"""The structures of a DICOM SEG or RTSTRUCT, as masks."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pydicom
import SimpleITK as sitk
from matplotlib.path import Path as Polygon

from common.errors import ImageError
from common.imaging.reading import placed, require_size

MAX_OFF_SLICE = 0.25  # of the slice spacing


@dataclass(frozen=True)
class Structure:
    number: int
    name: str
    frame_of_reference: str
    on_ct: bool
    draw: Callable[[sitk.Image], sitk.Image]  # takes the scan


def read_structures(file: str) -> list[Structure]:
    with _damage_named(file):
        data = pydicom.dcmread(file, force=True, defer_size=2**16)
        references = (e.value for e in data.iterall() if e.keyword == "ReferencedSOPClassUID")
        on_ct = any("CT Image Storage" in reference.name for reference in references)
        if "SegmentSequence" in data:
            found = [
                (s.SegmentNumber, s.get("SegmentLabel", ""), data.get("FrameOfReferenceUID"))
                for s in data.SegmentSequence
            ]
        else:
            found = [
                (r.ROINumber, r.get("ROIName", ""), r.ReferencedFrameOfReferenceUID)
                for r in data.StructureSetROISequence
            ]

    def drawer(number: int) -> Callable[[sitk.Image], sitk.Image]:
        def draw(scan: sitk.Image) -> sitk.Image:
            with _damage_named(file):
                return _segment(file, number) if "SegmentSequence" in data else _filled(data, number, scan)

        return draw

    return [Structure(int(n), str(name), str(frame or ""), on_ct, drawer(int(n))) for n, name, frame in found]


@contextmanager
def _damage_named(file: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # pydicom and highdicom raise many types.
        raise ImageError(f"{file} is damaged or unreadable; export it again") from error


def _segment(file: str, number: int) -> sitk.Image:
    """On the SEG's own grid."""
    import highdicom

    segmentation = highdicom.seg.segread(file)
    geometry = segmentation.get_volume_geometry()
    if geometry is None:
        raise ImageError(f"the frames of {file} do not make a regular grid; export it again")
    require_size(file, geometry.spatial_shape)
    volume = segmentation.get_volume(segment_numbers=[number])
    # An empty slice at each end, since the file leaves them out and interpolation needs them.
    values = np.pad(volume.array[..., 0] >= 0.5, ((1, 1), (0, 0), (0, 0)))
    steps = volume.affine[:3, 2::-1]
    return placed(values.astype(np.float32), volume.affine[:3, 3] - steps[:, 2], steps, file)


def _filled(data: pydicom.Dataset, number: int, scan: sitk.Image) -> sitk.Image:
    """On the scan's grid. Contours find their slices by geometry, since their references often lead nowhere."""
    values = np.zeros(scan.GetSize()[::-1], bool)
    to_index = np.linalg.inv(np.reshape(scan.GetDirection(), (3, 3)) * scan.GetSpacing())
    contours = [
        c
        for roi in data.ROIContourSequence
        if roi.ReferencedROINumber == number
        for c in roi.get("ContourSequence", ())
    ]
    for contour in (c for c in contours if c.ContourGeometricType.startswith("CLOSED")):
        points = (np.array(contour.ContourData, float).reshape(-1, 3) - scan.GetOrigin()) @ to_index.T
        index = round(points[:, 2].mean())
        if np.abs(points[:, 2] - index).max() > MAX_OFF_SLICE or not 0 <= index < len(values):
            raise ImageError(f"the contours in {data.filename} are not on this scan's slices; draw them on it")
        low = np.clip(np.floor(points[:, :2].min(0)).astype(int), 0, scan.GetSize()[:2])
        high = np.clip(np.ceil(points[:, :2].max(0)).astype(int) + 1, 0, scan.GetSize()[:2])
        y, x = np.mgrid[low[1] : high[1], low[0] : high[0]]
        # A contour inside another is a hole.
        values[index, y, x] ^= Polygon(points[:, :2]).contains_points(np.c_[x.ravel(), y.ravel()]).reshape(x.shape)
    mask: sitk.Image = sitk.GetImageFromArray(values.astype(np.float32))
    mask.CopyInformation(scan)
    return mask
