"""Read a volume from NIfTI, MHA or NRRD, and check any volume's size and geometry."""

import gzip
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.dicom.series import SHEAR_TOLERANCE_DEGREES
from common.imaging.separable import Floats

MAX_VOXELS = 2**28

# What goes wrong is reported once, by us, with the patient's name.
sitk.ProcessObject.SetGlobalWarningDisplay(False)


def read_volume(file: Path) -> sitk.Image:
    """As float32."""
    try:
        volume = _decode(file)
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        if "orthonormal" in str(error):
            raise _sheared(file) from error
        raise ImageError(f"{file} is damaged or is not an image; export it again") from error
    if min(volume.GetSize()) < 2:
        raise ImageError(f"{file} holds one slice, not a volume; export the whole series")
    _require_rectangular(np.reshape(volume.GetDirection(), (3, 3)), file)
    return volume


def placed(values: Floats, origin: Floats, steps: Floats, name: object) -> sitk.Image:
    """An image of (z, y, x) values. The columns of `steps` lead to the next voxel in x, y and z, in LPS millimetres."""
    spacing = np.linalg.norm(steps, axis=0)
    if not spacing.min() > 0:
        raise _sheared(name)
    _require_rectangular(steps / spacing, name)
    image: sitk.Image = sitk.GetImageFromArray(values)
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    return image


def require_size(name: object, size: Sequence[int]) -> None:
    if math.prod(size) > MAX_VOXELS:
        raise ImageError(f"{name} has {math.prod(size):,} voxels; the limit is {MAX_VOXELS:,}")


def _require_rectangular(axes: Floats, name: object) -> None:
    if np.abs(axes.T @ axes - np.eye(3)).max() > math.sin(math.radians(SHEAR_TOLERANCE_DEGREES)):
        raise _sheared(name)


def _sheared(name: object) -> ImageError:
    return ImageError(f"the axes of {name} are sheared; export it on a rectangular grid")


def _decode(file: Path) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    reader.ReadImageInformation()
    size = reader.GetSize()
    if len(size) != 3 or reader.GetNumberOfComponents() != 1:
        raise ImageError(f"{file} is not one 3D grey-scale volume (its size is {size}); export one volume")
    require_size(file, size)
    if file.name.lower().endswith((".nii", ".nii.gz")):
        # ITK fills the rest of a truncated NIfTI file with zeros and says nothing.
        offset, bits = (float(reader.GetMetaData(key)) for key in ("vox_offset", "bitpix"))
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            if stream.seek(0, os.SEEK_END) < offset + math.prod(size) * bits / 8:
                raise EOFError
    reader.SetOutputPixelType(sitk.sitkFloat32)
    volume: sitk.Image = reader.Execute()
    return volume
