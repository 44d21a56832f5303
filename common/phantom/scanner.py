"""A synthetic scanner: its geometry, contrast, bias field and noise, and the DICOM that it writes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from common.imaging.separable import Floats
from common.phantom.anatomy import Anatomy

FIELD_OF_VIEW_MM = np.array([120, 120, 84])
CENTRE_MM = np.array([0, 4, 8])


@dataclass(frozen=True)
class Scanner:
    vendor: str
    tesla: float
    spacing_mm_xyz: tuple[float, float, float]
    tilt_degrees: float  # about the left-right axis
    turn_degrees: float  # of the image in its plane
    gain: float
    gamma: float
    bias: float
    noise: float


def scan(anatomy: Anatomy, scanner: Scanner, random: np.random.Generator) -> tuple[sitk.Image, ...]:
    """The T2 volume, the gland's mask and the vesicles' mask."""
    spacing = np.array(scanner.spacing_mm_xyz)
    size = np.rint(FIELD_OF_VIEW_MM / spacing).astype(int)
    angles = (scanner.turn_degrees, scanner.tilt_degrees + random.uniform(-3, 3))
    axes = Rotation.from_euler("zx", angles, degrees=True).as_matrix()
    origin = CENTRE_MM + random.uniform(-3, 3, 3) - axes @ (spacing * (size - 1) / 2)
    voxels = np.indices(size[::-1], np.float32)[::-1]
    points: Floats = np.einsum("ij,jzyx->izyx", (axes * spacing).astype(np.float32), voxels)
    points += origin.reshape(3, 1, 1, 1)

    def noise() -> Floats:
        return random.standard_normal(points.shape[1:], np.float32)

    texture = ndimage.gaussian_filter(noise(), 1.5 / spacing[::-1])
    signal = anatomy.t2(points) ** scanner.gamma * (1 + 0.06 * texture / texture.std())
    slopes = scanner.bias * (np.array([0, 1, 0]) + random.uniform(-0.5, 0.5, 3)) / 60
    signal *= np.exp(np.einsum("i,izyx->zyx", slopes.astype(np.float32), points))
    magnitude = np.hypot(signal + scanner.noise * noise(), scanner.noise * noise())

    images = []
    for array in ((magnitude * scanner.gain).astype(np.uint16), *(m.astype(np.uint8) for m in anatomy.masks(points))):
        image = sitk.GetImageFromArray(array)
        image.SetOrigin(origin.tolist())
        image.SetSpacing(spacing.tolist())
        image.SetDirection(axes.ravel().tolist())
        images.append(image)
    return tuple(images)


def write_dicom(image: sitk.Image, folder: Path, patient: str, scanner: Scanner) -> None:
    """An unsigned 16-bit volume as one MR series."""

    def uid(*parts: object) -> str:
        return generate_uid(entropy_srcs=[patient, *map(str, parts)])

    data = pydicom.Dataset()
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.SOPClassUID, data.Modality = MRImageStorage, "MR"
    data.PatientID, data.PatientName = patient, "SYNTHETIC"
    data.StudyInstanceUID, data.SeriesInstanceUID, data.FrameOfReferenceUID = uid("study"), uid("t2"), uid("frame")
    data.SeriesDescription, data.ImageType = "t2_tse_tra", ["ORIGINAL", "PRIMARY", "OTHER"]
    data.ScanningSequence, data.RepetitionTime, data.EchoTime = "SE", 4500, 105
    data.Manufacturer, data.MagneticFieldStrength = scanner.vendor, scanner.tesla
    x_mm, y_mm, data.SliceThickness = image.GetSpacing()
    data.PixelSpacing = [y_mm, x_mm]
    data.ImageOrientationPatient = np.reshape(image.GetDirection(), (3, 3)).T[:2].ravel().round(8).tolist()
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(sitk.GetArrayViewFromImage(image)):
        data.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        data.SOPInstanceUID, data.InstanceNumber = uid("slice", index), index + 1
        data.ImagePositionPatient = np.round(image.TransformIndexToPhysicalPoint((0, 0, index)), 6).tolist()
        data.save_as(folder / f"{index + 1:03}.dcm", enforce_file_format=True)
