"""Put the files of a DICOM series in spatial order, and check that they form a volume."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom
from pydicom.misc import is_dicom

from common.errors import ImageError

TAGS = ["SeriesInstanceUID", "SeriesDescription", "ImagePositionPatient", "ImageOrientationPatient"]
COSINE_TOLERANCE = 1e-3
GAP_TOLERANCE = 0.05  # of the slice spacing
SHEAR_TOLERANCE_DEGREES = 1.0


def ordered_series(files: Sequence[Path]) -> list[Path]:
    """The one MR series among `files`, from its first slice to its last. Other files are passed over."""
    series: dict[str, dict[Path, pydicom.Dataset]] = defaultdict(dict)
    for file in files:
        if header := _mr_header(file):
            series[header.SeriesInstanceUID][file] = header
    if not series:
        raise ImageError(f"no NIfTI, MHA, NRRD or DICOM MR image in {files[0].parent}")
    if len(series) > 1:
        names = sorted({str(next(iter(s.values())).get("SeriesDescription", "?")) for s in series.values()})
        raise ImageError(
            f"{len(series)} DICOM series match ({', '.join(names[:6])}); "
            "narrow the path, with a glob if need be, to the axial T2 series"
        )
    (headers,) = series.values()
    return list(headers) if len(headers) == 1 else _by_position(headers)


def _mr_header(file: Path) -> pydicom.Dataset | None:
    try:
        # A stray file is passed over, but one named as a slice must read as one.
        if file.suffix.lower() not in (".dcm", ".ima") and not is_dicom(file):
            return None
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=TAGS)
        kind = header.file_meta.MediaStorageSOPClassUID
        if kind not in (pydicom.uid.MRImageStorage, pydicom.uid.EnhancedMRImageStorage):
            return None
        return header if header["SeriesInstanceUID"].value else None
    except Exception as error:  # pydicom raises many types for a damaged header.
        raise ImageError(f"{file} is damaged or unreadable; export the series again") from error


def _by_position(headers: dict[Path, pydicom.Dataset]) -> list[Path]:
    files = list(headers)
    folder = files[0].parent
    try:
        cosines = np.array([h.ImageOrientationPatient for h in headers.values()], float).reshape(-1, 6)
        positions = np.array([h.ImagePositionPatient for h in headers.values()], float).reshape(-1, 3)
    except (AttributeError, ValueError) as error:
        raise ImageError(f"a slice in {folder} has no position or orientation; export it again") from error
    if np.ptp(cosines, axis=0).max() > COSINE_TOLERANCE:
        raise ImageError(f"the slices in {folder} are not parallel; remove any localiser from the series")
    normal = np.cross(cosines[0, :3], cosines[0, 3:])
    order = np.argsort(positions @ normal)
    heights = positions[order] @ normal
    gaps = np.diff(heights)
    if gaps.min() <= GAP_TOLERANCE * gaps.max():
        raise ImageError(
            f"two slices in {folder} lie at {heights[gaps.argmin()]:.1f} mm; remove the duplicate or second echo"
        )
    if np.ptp(gaps) > GAP_TOLERANCE * gaps.min():
        at = gaps.argmax()
        raise ImageError(
            f"a slice is missing in {folder}, between {heights[at]:.1f} and {heights[at + 1]:.1f} mm "
            f"(others are {gaps.min():.1f} mm apart); export the series again"
        )
    stack = positions[order[-1]] - positions[order[0]]
    shear = np.degrees(np.arctan2(np.linalg.norm(np.cross(stack, normal)), stack @ normal))
    if shear > SHEAR_TOLERANCE_DEGREES:
        raise ImageError(f"the slices in {folder} are sheared by {shear:.1f} degrees; export them unsheared")
    return [files[i] for i in order]
