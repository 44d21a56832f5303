"""Read a NIfTI, MHA or NRRD file."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from common.errors import ImageError
from common.imaging import nifti
from common.imaging.geometry import placement_of, require_rectangular, require_size
from common.imaging.placement import Placement

# What goes wrong is reported once, by us, with the patient's name.
sitk.ProcessObject.SetGlobalWarningDisplay(False)


def read_volume(file: Path) -> sitk.Image:
    """One grey-scale volume of several slices, as float32."""
    volume = read_image(file)
    if volume.GetNumberOfComponentsPerPixel() > 1:
        raise not_one_volume(file, volume)
    if min(volume.GetSize()) < 2:
        raise ImageError(f"{file} holds one slice, not a volume; export the whole series")
    return volume


def read_image(file: Path) -> sitk.Image:
    """As float32, with the header's fields. It may be one slice, or have a component for each layer, as masks do."""
    with _damage_named(file):
        if _is_nifti(file):
            image = nifti.read_nifti(file)
        else:
            reader = _itk_reader(file)
            reader.SetOutputPixelType(
                sitk.sitkFloat32 if reader.GetNumberOfComponents() == 1 else sitk.sitkVectorFloat32
            )
            image = reader.Execute()
    place = placement_of(image)
    # 3D Slicer saves an empty segmentation as one voxel that lies nowhere.
    if max(place.size_xyz) > 1 and np.array_equal(np.abs(place.steps), np.eye(3)) and not place.origin.any():
        raise ImageError(
            f"{file} has an identity affine (1 mm voxels at the origin), so its spacing and position were lost; "
            "save it again with the scan's geometry"
        )
    return image


def read_placement(file: Path) -> Placement:
    """From the header alone."""
    with _damage_named(file):
        place = nifti.nifti_placement(file) if _is_nifti(file) else placement_of(_itk_reader(file))
    require_rectangular(place.steps, file)
    return place


def not_one_volume(file: Path, image: sitk.Image) -> ImageError:
    values = image.GetNumberOfComponentsPerPixel()
    return ImageError(f"{file} is not one 3D grey-scale volume (it has {values} values a voxel); export one volume")


def _is_nifti(file: Path) -> bool:
    return file.name.lower().endswith(nifti.SUFFIXES)


def _itk_reader(file: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    reader.ReadImageInformation()
    size = reader.GetSize()
    if len(size) != 3:
        raise ImageError(f"{file} is not one 3D grey-scale volume (its size is {size}); export one volume")
    require_size(file, (*size, reader.GetNumberOfComponents()))
    require_rectangular(placement_of(reader).steps, file)
    return reader


@contextmanager
def _damage_named(file: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError) as error:
        raise ImageError(f"{file} is damaged or is not an image; export it again") from error
