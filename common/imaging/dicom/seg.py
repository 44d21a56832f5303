"""A segment of a DICOM SEG, through highdicom.

A SEG may leave out its empty frames, and need not say how far apart its slices are. That is settled here first, since
the gaps between the frames that are left would make each of them too thick.
"""

import numpy as np
import pydicom
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.dicom.headers import frame_headers
from common.imaging.geometry import placed, placement_of, require_size
from common.imaging.placement import Placement
from common.imaging.separable import Floats

MAX_OFF_SLICE = 0.1  # of the slice spacing
SAME_SPACING = 1e-3  # as a share
MAX_SLICE_MM = 5.5  # Frames that are farther apart have empty ones between them, unless the file says otherwise.
MIN_FRAMES_OF_A_GRID = 3


def segment_mask(file: str, number: int, scan: sitk.Image) -> sitk.Image:
    """Zeros and ones, on the SEG's own grid."""
    import highdicom

    data = pydicom.dcmread(file, force=True)
    spacing_mm = _slice_spacing_mm(frame_headers(data), placement_of(scan), file)
    for groups in (*data.get("SharedFunctionalGroupsSequence", ()), *data.PerFrameFunctionalGroupsSequence):
        for measures in groups.get("PixelMeasuresSequence", ()):
            measures.SpacingBetweenSlices = measures.SliceThickness = spacing_mm
    segmentation = highdicom.seg.Segmentation.from_dataset(data, copy=False)
    geometry = segmentation.get_volume_geometry(rtol=2 * MAX_OFF_SLICE)
    if geometry is None:
        raise _irregular(file)
    require_size(file, geometry.spatial_shape)
    volume = segmentation.get_volume(segment_numbers=[number], rtol=2 * MAX_OFF_SLICE)
    # An empty slice at each end, since the file leaves them out and interpolation needs them.
    values = np.pad(volume.array[..., 0] >= 0.5, ((1, 1), (0, 0), (0, 0)))
    steps = volume.affine[:3, 2::-1]
    return placed(values.astype(np.float32), volume.affine[:3, 3] - steps[:, 2], steps, file)


def _slice_spacing_mm(frames: list[pydicom.Dataset], scan: Placement, file: str) -> float:
    """The scan's, if the frames lie on its slices. Otherwise the first that fits of those that the file suggests."""
    stated = abs(float(frames[0].get("SpacingBetweenSlices") or 0))
    thickness = float(frames[0].get("SliceThickness") or 0)
    normal = np.cross(*np.array(frames[0].ImageOrientationPatient, float).reshape(2, 3))
    positions = np.array([frame.ImagePositionPatient for frame in frames], float)
    heights = np.unique((positions @ normal).round(2))
    gaps = np.diff(heights)

    scan_mm = float(np.linalg.norm(scan.steps[:, 2]))
    parallel = np.isclose(abs(scan.steps[:, 2] @ normal), scan_mm, rtol=SAME_SPACING)
    on_scan = parallel and _are_whole(scan.indices_xyz(positions)[:, 2])
    # Such as an ADC's, whose slices are twice as thick and fall on every second one of the T2's.
    own_grid = len(heights) >= MIN_FRAMES_OF_A_GRID and np.allclose([*gaps, thickness], stated, rtol=MAX_OFF_SLICE)
    if on_scan and not own_grid:
        return stated if np.isclose(stated, scan_mm, rtol=SAME_SPACING) else scan_mm

    nearest = float(gaps.min(initial=np.inf))
    for spacing_mm in (stated, nearest if nearest <= MAX_SLICE_MM else 0, thickness):
        if spacing_mm > 0 and _are_whole((heights - heights[0]) / spacing_mm):
            return spacing_mm
    raise _irregular(file)


def _are_whole(slices: Floats) -> bool:
    return bool(np.abs(slices - np.rint(slices)).max() <= MAX_OFF_SLICE)


def _irregular(file: str) -> ImageError:
    return ImageError(f"the frames of {file} lie neither on the scan's slices nor on a regular grid; export it again")
