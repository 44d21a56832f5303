"""Index files from their headers alone. Whatever is not an MR image, a SEG or an RTSTRUCT is passed over."""

import functools
import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from common.imaging.dicom.diffusion import B_VALUE_TAGS, b_value
from common.imaging.dicom.series import Frame, Part, Series
from common.imaging.dicom.skim import Element, Skimmer, Unusual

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
    *("MagneticFieldStrength", "Rows", "Columns", "PixelSpacing", "PhotometricInterpretation", "FrameType"),
    *("EffectiveEchoTime", "EchoPlanarPulseSequence", "SpectrallySelectedSuppression", "AcquisitionContrast"),
)
SYNTAX = int(Tag("TransferSyntaxUID"))
META_CLASS = int(Tag("MediaStorageSOPClassUID"))
SOP_CLASS = int(Tag("SOPClassUID"))
INSTANCE = int(Tag("SOPInstanceUID"))
POSITION = int(Tag("ImagePositionPatient"))
COSINES = int(Tag("ImageOrientationPatient"))
FRAME_COUNT = int(Tag("NumberOfFrames"))
WANTED = {SOP_CLASS, INSTANCE, POSITION, COSINES, FRAME_COUNT, *B_VALUE_TAGS}
WANTED |= {int(Tag(keyword)) for keyword in SERIES_KEYWORDS}
LAST_TAG = max(WANTED)
LAST_META_TAG = 0x0002FFFF
UNUSUAL_SYNTAXES = ("", uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
PREAMBLE_BYTES = 132
# With no preamble, a file starts at its meta group, or at its data set.
BARE_STARTS = (b"\x02\x00\x00\x00UL", b"\x02\x00\x01\x00OB", b"\x02\x00\x02\x00UI", b"\x02\x00\x10\x00UI", b"\x08\x00")


def read_headers(files: Sequence[str]) -> list[Part]:
    parts: dict[Series, list[Frame]] = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):  # Of values that break the standard and do no harm.
        for file in files:
            try:
                found = _frames(file)
            except Exception:  # pydicom raises many types for a damaged header.
                found = [(Series("damaged"), Frame(file))]
            for series, frame in found:
                parts[series].append(frame)
    return list(parts.items())


def _frames(file: str) -> list[tuple[Series, Frame]]:
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123  (A Path for each file would cost a tenth more.)
        skimmer = Skimmer(stream)
        if skimmer.window[:PREAMBLE_BYTES].endswith(b"DICM"):
            skimmer.at = PREAMBLE_BYTES
        elif not skimmer.window.startswith(BARE_STARTS):
            # A stray file is passed over, but one named as a slice must read as one.
            if file.lower().endswith((".dcm", ".ima")):
                raise ValueError
            return []
        with suppress(Unusual):
            return _skimmed(file, skimmer)
    return _parsed(file)


def _parsed(file: str) -> list[tuple[Series, Frame]]:
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    kind = KINDS.get(header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID)
    if kind is None:
        return []
    found = []
    for number, flat in enumerate(frame_headers(header) if kind == "mr" else [header]):
        places = (_floats(flat.get("ImagePositionPatient"), 3), _floats(flat.get("ImageOrientationPatient"), 6))
        found.append((_series(kind, flat), Frame(file, number, str(header.get("SOPInstanceUID") or ""), *places)))
    return found


def _skimmed(file: str, skimmer: Skimmer) -> list[tuple[Series, Frame]]:
    """Nearly every file is a plain MR slice, and what it shares with an earlier one is not decoded again."""
    meta = skimmer.skim((SYNTAX, META_CLASS), LAST_META_TAG, implicit=False)
    if _take_text(meta, META_CLASS) == uid.MediaStorageDirectoryStorage:
        return []
    syntax = _take_text(meta, SYNTAX)
    if syntax in UNUSUAL_SYNTAXES:
        raise Unusual
    implicit = syntax == uid.ImplicitVRLittleEndian
    elements = skimmer.skim(WANTED, SOP_CLASS, implicit)
    sop_class = _take_text(elements, SOP_CLASS)
    if sop_class and sop_class not in KINDS:
        return []
    if sop_class != uid.MRImageStorage:
        raise Unusual
    elements |= skimmer.skim(WANTED, LAST_TAG, implicit)
    if _take_text(elements, FRAME_COUNT) not in ("", "1"):
        raise Unusual
    position = _floats(_take_text(elements, POSITION).split("\\"), 3)
    cosines = _floats(_take_text(elements, COSINES).split("\\"), 6)
    frame = Frame(file, 0, _take_text(elements, INSTANCE), position, cosines)
    return [(_plain_series(tuple(elements.items())), frame)]


def _take_text(elements: dict[int, Element], tag: int) -> str:
    _, value = elements.pop(tag, (b"", b""))
    return value.decode("latin-1").rstrip("\0 ")


@functools.lru_cache(maxsize=20_000)
def _plain_series(shared: tuple[tuple[int, Element], ...]) -> Series:
    raw = (
        RawDataElement(Tag(tag), vr.decode() or None, len(value), value, 0, not vr, True) for tag, (vr, value) in shared
    )
    return _series("mr", pydicom.Dataset({element.tag: element for element in raw}))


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

    if not text("SeriesInstanceUID") or (kind == "mr" and not number("Columns")):
        raise ValueError("the header is cut short")
    spacing, tesla = _floats(header.get("PixelSpacing"), 2) or (0, 0), number("MagneticFieldStrength")
    enhanced = {
        "EP": text("EchoPlanarPulseSequence") == "YES",
        "FS": "FAT" in text("SpectrallySelectedSuppression"),
        "DW": text("AcquisitionContrast") == "DIFFUSION",
    }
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
        b_value=b_value(header),
        inverted=text("PhotometricInterpretation") == "MONOCHROME1",
        rows=int(number("Rows")),
        columns=int(number("Columns")),
        row_mm=spacing[0],
        column_mm=spacing[1],
    )


def _floats(values: Any, count: int) -> list[float]:
    """Empty unless they are that many finite numbers."""
    try:
        numbers = list(map(float, values))
    except (ValueError, TypeError):
        return []
    return numbers if len(numbers) == count and math.isfinite(sum(numbers)) else []
