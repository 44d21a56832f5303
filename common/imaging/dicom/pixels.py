"""Decode a stack, in any transfer syntax, into a volume."""

import warnings

import numpy as np
import pydicom
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.dicom.headers import frame_headers
from common.imaging.dicom.series import Stack
from common.imaging.geometry import placed, require_size
from common.imaging.separable import Floats

# Most of an MR image is dark. One that is stored so is not inverted, whatever its header says of how to show it.
MAX_DARK_MEDIAN = 0.4  # of the range of its values
MAX_BACKGROUND = 0.05  # likewise


def read_stack(stack: Stack) -> sitk.Image:
    """`stack` is in order. The volume is float32, with each frame's own rescaling applied, and black at its lowest."""
    place = stack.placement
    require_size(stack.series.name, place.size_xyz)
    values = _stacked(stack, invert=False)
    if stack.series.inverted and np.median(values) - values.min() > MAX_DARK_MEDIAN * np.ptp(values):
        values = _stacked(stack, invert=True)
        if values.min() > MAX_BACKGROUND * np.ptp(values):  # It was inverted about less than its bits could hold.
            values -= values.min()
    return placed(values, place.origin, place.steps, stack.series.name)


def _stacked(stack: Stack, invert: bool) -> Floats:
    values = np.empty((len(stack.frames), stack.series.rows, stack.series.columns), np.float32)
    for file in stack.files:
        decoded = read_frames(file, invert)
        for index, frame in enumerate(stack.frames):
            if frame.file == file:
                values[index] = decoded[frame.number]
    return values


def read_frames(file: str, invert: bool = False) -> Floats:
    """As (frame, row, column). Inverting mirrors the stored values within the range of their bits."""
    try:
        with warnings.catch_warnings(action="ignore"):
            data = pydicom.dcmread(file, force=True)
            data.file_meta.setdefault("TransferSyntaxUID", _syntax_read(data))
            headers = frame_headers(data)
            frames = data.pixel_array.reshape(len(headers), data.Rows, data.Columns).astype(np.float32)
            if invert:
                frames = (-1 if data.PixelRepresentation else 2**data.BitsStored - 1) - frames
            for frame, header in zip(frames, headers, strict=True):
                slope, intercept = _rescaling(header)
                frame[:] = frame * slope + intercept
            return frames
    except MemoryError:
        raise
    except Exception as error:  # pydicom and its decoders raise many types.
        raise ImageError(f"{file} is damaged, or is not a grey-scale image; export the series again") from error


def _syntax_read(data: pydicom.Dataset) -> str:
    """For a file with no preamble."""
    return pydicom.uid.ImplicitVRLittleEndian if data.original_encoding[0] else pydicom.uid.ExplicitVRLittleEndian


def _rescaling(header: pydicom.Dataset) -> tuple[float, float]:
    if header.get("RescaleSlope"):
        return float(header.RescaleSlope), float(header.get("RescaleIntercept") or 0)
    # Philips may give only this.
    mapping = (header.get("RealWorldValueMappingSequence") or [header])[0]
    return float(mapping.get("RealWorldValueSlope") or 1), float(mapping.get("RealWorldValueIntercept") or 0)
