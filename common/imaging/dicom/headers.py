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

from common.imaging.dicom.series import Frame, Part, Series
from common.imaging.dicom.skim import Unusual, skim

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
SOP_CLASS, SYNTAX, INSTANCE, POSITION, COSINES = (
    int(Tag(keyword))
    for keyword in (
        "MediaStorageSOPClassUID",
        "TransferSyntaxUID",
        "SOPInstanceUID",
        "ImagePositionPatient",
        "ImageOrientationPatient",
    )
)
WANTED = {INSTANCE, POSITION, COSINES, *(int(Tag(keyword)) for keyword in SERIES_KEYWORDS)}
LAST_TAG, LAST_META_TAG = max(WANTED), 0x0002FFFF
UNUSUAL_SYNTAXES = (uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
SKIMMED_BYTES, PREAMBLE_BYTES = 2**14, 132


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
        start = stream.read(SKIMMED_BYTES)
    if start[:PREAMBLE_BYTES].endswith(b"DICM"):
        with suppress(Unusual):
            return _skimmed(file, start)
    elif not start.startswith(b"\x08\x00"):  # as a data set does that has no preamble
        # A stray file is passed over, but one named as a slice must read as one.
        if file.lower().endswith((".dcm", ".ima")):
            raise ValueError
        return []
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    kind, found = KINDS.get(header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID), []
    for number, flat in enumerate(frame_headers(header) if kind == "mr" else [header] if kind else []):
        places = (_floats(flat.get("ImagePositionPatient"), 3), _floats(flat.get("ImageOrientationPatient"), 6))
        found.append((_series(kind, flat), Frame(file, number, str(header.SOPInstanceUID), *places)))
    return found


def _skimmed(file: str, start: bytes) -> list[tuple[Series, Frame]]:
    """Nearly every file is a plain MR slice, and what it shares with an earlier one is not decoded again."""
    meta, at = skim(start, PREAMBLE_BYTES, False, (SOP_CLASS, SYNTAX), LAST_META_TAG)
    sop_class, syntax = (_text(meta.get(tag, b"")) for tag in (SOP_CLASS, SYNTAX))
    if sop_class and sop_class not in KINDS:
        return []
    if sop_class != uid.MRImageStorage or syntax in UNUSUAL_SYNTAXES:
        raise Unusual
    values, _ = skim(start, at, syntax == uid.ImplicitVRLittleEndian, WANTED, LAST_TAG)
    instance, position, cosines = (_text(values.pop(tag, b"")) for tag in (INSTANCE, POSITION, COSINES))
    places = (_floats(position.split("\\"), 3), _floats(cosines.split("\\"), 6))
    return [(_plain_series(tuple(values.items())), Frame(file, 0, instance, *places))]


def _text(value: bytes) -> str:
    return value.decode("latin-1").rstrip("\0 ")


@functools.lru_cache(maxsize=20_000)
def _plain_series(shared: tuple[tuple[int, bytes], ...]) -> Series:
    raw = (RawDataElement(Tag(tag), None, len(value), value, 0, True, True) for tag, value in shared)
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


def _floats(values: Any, count: int) -> list[float]:
    """Empty unless they are that many finite numbers."""
    try:
        numbers = list(map(float, values))
    except (ValueError, TypeError):
        return []
    return numbers if len(numbers) == count and math.isfinite(sum(numbers)) else []
