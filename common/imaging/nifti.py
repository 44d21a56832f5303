"""NIfTI-1 and NIfTI-2, through nibabel. ITK reads only the first, and settles a header's contradictions in silence."""

import logging
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from nibabel.openers import ImageOpener

from common.errors import ImageError
from common.imaging.geometry import placed, require_size
from common.imaging.placement import Placement

SUFFIXES = (".nii", ".nii.gz")
SCANNER_SPACE = 1  # the code of an sform that is preferred to the qform
RAS_TO_LPS = np.array([[-1], [-1], [1]])
MM_BY_UNIT_CODE, UNIT_BITS = {1: 1000.0, 3: 0.001}, 0b111  # metres and microns
# At the volume's corners. A quaternion in single precision is itself good to only a few tenths.
MAX_DISAGREEMENT_MM = 1.0

# What goes wrong is reported once, by us, with the patient's name.
logging.getLogger("nibabel.global").disabled = True


def read_nifti(file: Path) -> sitk.Image:
    """As float32, with zeros for values that are not finite."""
    image: Any = nibabel.load(file)
    place = _placement(image.header, file)
    with ImageOpener(str(file)) as stream:
        stored = np.asarray(type(image).from_stream(stream.fobj).dataobj)
        stream.read(1)  # gzip checks its sum only at the end.
    values = stored.reshape(place.size_xyz, order="F").T.astype(np.float32)
    if stored.dtype.kind == "f":
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    volume = placed(values, place.origin, place.steps, file)
    # The lengths of the axes carry the rounding of three numbers each, and pixdim that of one.
    pixdim = image.header["pixdim"][1:4].astype(float)
    if np.allclose(pixdim, volume.GetSpacing(), rtol=1e-4, atol=0):
        volume.SetSpacing(pixdim.tolist())
    return volume


def nifti_placement(file: Path) -> Placement:
    """From the header alone."""
    return _placement(nibabel.load(file).header, file)


def _placement(header: Any, file: Path) -> Placement:
    shape = tuple(map(int, header.get_data_shape()))
    if len(shape) < 3 or any(n != 1 for n in shape[3:]) or header.get_data_dtype().kind not in "iuf":
        raise ImageError(f"{file} is not one 3D grey-scale volume (its size is {shape}); export one volume")
    require_size(file, shape)
    unit_mm = MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) & UNIT_BITS, 1.0)
    sform, qform = header.get_sform(coded=True), header.get_qform(coded=True)
    stated = []
    for affine, code in (sform, qform) if sform[1] == SCANNER_SPACE else (qform, sform):
        if code:
            as_stored = affine[:3].astype(header["srow_x"].dtype).astype(float)
            lps = as_stored * RAS_TO_LPS * unit_mm
            stated.append(Placement(lps[:, 3], lps[:, :3], shape[:3]))
    if not stated:
        raise ImageError(
            f"{file} has neither a qform nor an sform, so its left and right are unknown; convert it again from DICOM"
        )
    apart_mm = np.linalg.norm(stated[0].corners - stated[-1].corners, axis=1).max()
    if apart_mm > MAX_DISAGREEMENT_MM:
        raise ImageError(
            f"the qform and sform of {file} disagree by {apart_mm:.0f} mm, so its position is unknown; "
            "set both to the right one, or convert it again"
        )
    return stated[0]
