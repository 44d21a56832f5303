"""The named structures of a DICOM SEG or RTSTRUCT."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pydicom
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.dicom.rtstruct import filled_contours
from common.imaging.dicom.seg import segment_mask


@dataclass(frozen=True)
class Structure:
    file: str
    number: int
    name: str
    frame_of_reference: str
    on_ct: bool
    data: pydicom.Dataset = field(compare=False, repr=False)  # of the whole file

    @property
    def is_segment(self) -> bool:
        return "SegmentSequence" in self.data

    @property
    def title(self) -> str:
        return f"{self.name!r} in {self.file}"

    def draw(self, scan: sitk.Image) -> sitk.Image:
        """Zeros and ones. What lies beyond the scan is kept, so the grid need not be the scan's."""
        with _damage_named(self.file):
            if self.is_segment:
                return segment_mask(self.file, self.number, scan)
            return filled_contours(self.data, self.number, scan, self.title)


def read_structures(file: str) -> list[Structure]:
    with _damage_named(file):
        data = pydicom.dcmread(file, force=True, defer_size=2**16)
        classes = {str(element.value) for element in data.iterall() if element.keyword == "ReferencedSOPClassUID"}
        on_ct = any("CT Image Storage" in pydicom.uid.UID(sop_class).name for sop_class in classes)
        if "SegmentSequence" in data:
            frame = data.get("FrameOfReferenceUID")
            found = [(item.SegmentNumber, item.get("SegmentLabel"), frame) for item in data.SegmentSequence]
        else:
            rois = data.StructureSetROISequence
            found = [(roi.ROINumber, roi.get("ROIName"), roi.ReferencedFrameOfReferenceUID) for roi in rois]
        return [Structure(file, int(n), str(name or ""), str(frame or ""), on_ct, data) for n, name, frame in found]


@contextmanager
def _damage_named(file: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # pydicom and highdicom raise many types.
        raise ImageError(f"{file} is damaged or unreadable; export it again") from error
