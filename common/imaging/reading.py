"""Read a volume from NIfTI, MHA, NRRD or a DICOM series."""

import gzip
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.dicom import SHEAR_TOLERANCE_DEGREES, ordered_series

IMAGE_SUFFIXES = (".nii", ".nii.gz", ".mha", ".nrrd")
MAX_VOXELS = 2**28

# What goes wrong is reported once, by us, with the patient's name.
sitk.ProcessObject.SetGlobalWarningDisplay(False)


def read_volume(files: Sequence[Path]) -> sitk.Image:
    """One image file, or the files of one DICOM series, as a float32 volume."""
    images = [file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES)]
    if len(images) > 1:
        names = ", ".join(image.name for image in images[:3])
        raise ImageError(f"{len(images)} image files match ({names}); make the path match one")
    sources = images or ordered_series(files)
    volume = _read_file(sources[0]) if len(sources) == 1 else _read_series(sources)
    if min(volume.GetSize()) < 2:
        raise ImageError(f"{sources[0]} holds one slice, not a volume")
    axes = np.reshape(volume.GetDirection(), (3, 3))
    if np.abs(axes.T @ axes - np.eye(3)).max() > math.sin(math.radians(SHEAR_TOLERANCE_DEGREES)):
        raise ImageError(f"the axes of {sources[0]} are sheared; export it on a rectangular grid")
    return volume


def _read_series(files: Sequence[Path]) -> sitk.Image:
    try:
        volume: sitk.Image = sitk.ReadImage([str(file) for file in files], sitk.sitkFloat32, "GDCMImageIO")
    except RuntimeError as error:
        for file in files:  # To name the one at fault.
            _read_file(file)
        raise ImageError(f"the slices in {files[0].parent} differ in size; export the series again") from error
    return volume


def _read_file(file: Path) -> sitk.Image:
    try:
        return _decode(file)
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        raise ImageError(f"{file} is damaged or is not an image; export it again") from error


def _decode(file: Path) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    reader.ReadImageInformation()
    size = reader.GetSize()
    if len(size) != 3 or reader.GetNumberOfComponents() != 1:
        raise ImageError(f"{file} is not one 3D grey-scale volume (its size is {size}); export one volume")
    if math.prod(size) > MAX_VOXELS:
        raise ImageError(f"{file} has {math.prod(size):,} voxels; the limit is {MAX_VOXELS:,}")
    if file.name.lower().endswith((".nii", ".nii.gz")):
        # ITK fills the rest of a truncated NIfTI file with zeros and says nothing.
        offset, bits = (float(reader.GetMetaData(key)) for key in ("vox_offset", "bitpix"))
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            if stream.seek(0, os.SEEK_END) < offset + math.prod(size) * bits / 8:
                raise EOFError
    reader.SetOutputPixelType(sitk.sitkFloat32)
    volume: sitk.Image = reader.Execute()
    return volume
