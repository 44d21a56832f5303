"""Index files from their headers alone. Whatever is not an MR image, a SEG or an RTSTRUCT is passed over."""

import functools
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from common.imaging.dicom.series import Frame, Part, Series

KINDS: dict[str, Any] = {
    uid.MRImageStorage: "mr",
    uid.EnhancedMRImageStorage: "mr",
    uid.LegacyConvertedEnhancedMRImageStorage: "mr",
    uid.SegmentationStorage: "seg",
    "1.2.840.10008.5.1.4.1.1.66.7": "seg",  # a label map
    uid.RTStructureSetStorage: "rtstruct",
}
SERIES_KEYWORDS = (
    *("SpecificCharacterSet", "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"),
    *("StudyDate", "SeriesDate", "SeriesTime", "SeriesNumber", "SeriesDescription", "ProtocolName", "ImageType"),
    *("ScanningSequence", "ScanOptions", "EchoNumbers", "EchoTime", "RepetitionTime", "Manufacturer"),
    *("MagneticFieldStrength", "Rows", "Columns", "PixelSpacing"),
)
INSTANCE, POSITION, COSINES = map(Tag, ("SOPInstanceUID", "ImagePositionPatient", "ImageOrientationPatient"))
WANTED = [INSTANCE, POSITION, COSINES, *map(Tag, SERIES_KEYWORDS)]
LAST_TAG, LAST_META_TAG = int(max(WANTED)), 0x0002FFFF
SOP_CLASS, SYNTAX = Tag("MediaStorageSOPClassUID"), Tag("TransferSyntaxUID")
UNUSUAL_SYNTAXES = (uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)


def read_headers(files: Sequence[str]) -> list[Part]:
    parts: dict[Series, list[Frame]] = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):  # Of values that break the standard and do no harm.
        for file in files:
            try:
                found = list(_frames(file))
            except Exception:  # pydicom raises many types for a damaged header.
                found = [(Series("damaged"), Frame(file))]
            for series, frame in found:
                parts[series].append(frame)
    return list(parts.items())


def _frames(file: str) -> Iterator[tuple[Series, Frame]]:
    with open(file, "rb") as stream:  # noqa: PTH123  (A Path for each file would be a tenth of the time.)
        start = stream.read(132)
        if start.endswith(b"DICM"):
            meta = _elements(stream, False, LAST_META_TAG, [SOP_CLASS, SYNTAX])
            sop_class, syntax = (meta[tag].value.rstrip(b"\0 ").decode() for tag in (SOP_CLASS, SYNTAX))
            if sop_class not in KINDS:
                return
            if sop_class == uid.MRImageStorage and syntax not in UNUSUAL_SYNTAXES:
                yield _plain_slice(file, stream, syntax == uid.ImplicitVRLittleEndian)
                return
        elif not start.startswith(b"\x08\x00"):  # as a data set does that has no preamble
            # A stray file is passed over, but one named as a slice must read as one.
            if file.lower().endswith((".dcm", ".ima")):
                raise ValueError
            return
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if kind := KINDS.get(header.SOPClassUID):
        for number, flat in enumerate(frame_headers(header) if kind == "mr" else [header]):
            places = (_floats(flat.get(tag), count) for tag, count in ((POSITION, 3), (COSINES, 6)))
            yield _series(kind, flat), Frame(file, number, str(header.get("SOPInstanceUID", "")), *places)


def _plain_slice(file: str, stream: BinaryIO, implicit: bool) -> tuple[Series, Frame]:
    """Nearly every file is one of these, so what it shares with an earlier one is not decoded again."""
    elements = _elements(stream, implicit, LAST_TAG, WANTED)
    instance, position, cosines = (elements.pop(tag, None) for tag in (INSTANCE, POSITION, COSINES))
    series = _plain_series(tuple((int(tag), element.value or b"") for tag, element in elements.items()))
    name = instance.value.decode("latin-1").rstrip("\0 ") if instance and instance.value else ""
    return series, Frame(file, 0, name, _floats(position, 3), _floats(cosines, 6))


@functools.lru_cache(maxsize=20_000)
def _plain_series(shared: tuple[tuple[int, bytes], ...]) -> Series:
    raw = (RawDataElement(Tag(tag), None, len(value), value, 0, True, True) for tag, value in shared)
    return _series("mr", pydicom.Dataset({element.tag: element for element in raw}))


def _elements(stream: BinaryIO, implicit: bool, last: int, tags: list[Any]) -> dict[Any, Any]:
    """Undecoded. Raises if the file ends before it is past the `last` tag."""
    beyond = last.__lt__
    found = data_element_generator(stream, implicit, True, lambda tag, vr, length: beyond(tag), specific_tags=tags)
    elements = {element.tag: element for element in found}
    if len(stream.read(8)) < 8:
        raise EOFError
    stream.seek(-8, os.SEEK_CUR)
    return elements


def frame_headers(header: pydicom.Dataset) -> list[pydicom.Dataset]:
    """Each frame's header, with an enhanced file's functional groups spread out under the classic names."""
    frames = []
    for own in header.get("PerFrameFunctionalGroupsSequence") or [[]] * int(header.get("NumberOfFrames") or 1):
        flat = pydicom.Dataset(dict(header.items()))
        for groups in (*header.get("SharedFunctionalGroupsSequence", ()), own):
            for group in groups:
                if group.VR == "SQ" and group.value and not group.is_private:
                    flat.update(group.value[0])
        frames.append(flat)
    return frames


def _series(kind: Any, header: pydicom.Dataset) -> Series:
    def text(*keywords: str) -> str:
        value = next((value for keyword in keywords if (value := header.get(keyword))), "")
        words = " ".join(map(str, value)) if isinstance(value, MultiValue | list) else str(value)
        return "".join(filter(str.isprintable, words)).strip()

    def number(*keywords: str) -> float:
        try:
            return value if math.isfinite(value := float(text(*keywords).partition(" ")[0])) else 0
        except ValueError:
            return 0

    if not text("SeriesInstanceUID"):
        raise ValueError
    spacing, tesla = _floats(header.get(Tag("PixelSpacing")), 2) or (0, 0), number("MagneticFieldStrength")
    enhanced = {"EP": text("EchoPlanarPulseSequence") == "YES", "FS": "FAT" in text("SpectrallySelectedSuppression")}
    return Series(
        kind,
        patient=text("PatientID"),
        exam=text("StudyInstanceUID"),
        uid=text("SeriesInstanceUID"),
        frame_of_reference=text("FrameOfReferenceUID"),
        date=text("StudyDate", "SeriesDate"),
        time=text("SeriesTime"),
        number=int(number("SeriesNumber")),
        description=text("SeriesDescription", "ProtocolName"),
        image_type=text("FrameType", "ImageType"),
        sequence=" ".join([text("ScanningSequence"), text("ScanOptions"), *(k for k, on in enhanced.items() if on)]),
        echo=int(number("EchoNumbers")),
        echo_ms=number("EffectiveEchoTime", "EchoTime"),
        repetition_ms=number("RepetitionTime"),
        manufacturer=text("Manufacturer"),
        tesla=tesla / 10_000 if tesla > 100 else tesla,  # Old GE scanners give gauss.
        rows=int(number("Rows")),
        columns=int(number("Columns")),
        row_mm=spacing[0],
        column_mm=spacing[1],
    )


def _floats(element: Any, count: int) -> list[float]:
    """Empty unless the element holds that many finite numbers."""
    value = element.value if element is not None and element.value else ()
    try:
        numbers = [float(part) for part in (value.rstrip(b"\0").split(b"\\") if isinstance(value, bytes) else value)]
    except (ValueError, TypeError):
        return []
    return numbers if len(numbers) == count and math.isfinite(sum(numbers)) else []
