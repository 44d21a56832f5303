"""Decode a stack, in any transfer syntax, into a volume."""

import warnings

import numpy as np
import pydicom
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.dicom.headers import frame_headers
from common.imaging.dicom.series import Stack
from common.imaging.reading import placed, require_size
from common.imaging.separable import Floats


def read_stack(stack: Stack) -> sitk.Image:
    """`stack` is in order. The volume is float32, with each frame's own rescaling applied."""
    series, frames = stack.series, stack.frames
    require_size(series.name, (series.columns, series.rows, len(frames)))
    values = np.empty((len(frames), series.rows, series.columns), np.float32)
    for file in stack.files:
        decoded = read_frames(file)
        for index, frame in enumerate(frames):
            if frame.file == file:
                values[index] = decoded[frame.number]
    first, last = np.array(frames[0].position), np.array(frames[-1].position)
    cosines = np.reshape(frames[0].cosines, (2, 3))
    slice_mm = (last - first) @ stack.normal / (len(frames) - 1)
    steps = [cosines[0] * series.column_mm, cosines[1] * series.row_mm, stack.normal * slice_mm]
    return placed(values, first, np.transpose(steps), series.name)


def read_frames(file: str) -> Floats:
    """As (frame, row, column)."""
    try:
        with warnings.catch_warnings(action="ignore"):
            data = pydicom.dcmread(file, force=True)
            data.file_meta.setdefault("TransferSyntaxUID", _syntax_read(data))
            headers = frame_headers(data)
            frames = data.pixel_array.reshape(len(headers), data.Rows, data.Columns).astype(np.float32)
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
