"""DICOM exams, contours and sites for tests."""

import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import RTStructureSetStorage, generate_uid

from client.check import check
from client.config import read_config
from common.imaging.dicom.headers import read_headers
from common.imaging.dicom.pixels import read_stack
from common.imaging.dicom.series import stacks_in
from common.phantom.hospitals import HOSPITALS
from common.phantom.scanner import write_dicom

PLANES = {"axial": (1, 0, 0, 0, 1, 0, 0, 0, 1), "sagittal": (0, 0, -1, 1, 0, 0, 0, -1, 0)}


def volume(seed=0, shape=(12, 40, 44), spacing=(1.5, 1.25, 4), plane="axial", top=2000):
    image = sitk.GetImageFromArray(np.random.default_rng(seed).integers(1, top, shape).astype(np.uint16))
    image.SetSpacing(spacing)
    image.SetOrigin((-30, -25, -20))
    image.SetDirection(PLANES[plane])
    return image


def ball(image, centre_mm=(0, 0, 0), radius_mm=15):
    points = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat32, image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    )
    mask = sitk.GetImageFromArray(
        (np.linalg.norm(sitk.GetArrayFromImage(points) - centre_mm, axis=-1) < radius_mm).astype(np.uint8)
    )
    mask.CopyInformation(image)
    return mask


def edit(file, **tags):
    """A tag's value, a function of the data set that gives it, or None to delete it."""
    data = pydicom.dcmread(file)
    for name, value in tags.items():
        if value is None:
            data.pop(name, None)
        else:
            setattr(data, name, value(data) if callable(value) else value)
    data.save_as(file)


def write_series(folder, image=None, number=1, patient="p", **tags):
    """An axial T2 unless `tags` say otherwise. Returns its files."""
    write_dicom(volume(number) if image is None else image, folder, patient, HOSPITALS[0].scanner)
    tags = {"StudyDate": "20200101", "SeriesNumber": number, "SeriesInstanceUID": generate_uid(), **tags}
    tags |= {"StudyInstanceUID": generate_uid(entropy_srcs=[patient, str(tags["StudyDate"])])}
    for file in folder.iterdir():
        edit(file, SOPInstanceUID=generate_uid(), **tags)
    return sorted(folder.iterdir())


def read_series(files):
    (stack,) = stacks_in(read_headers(list(map(str, files))))
    return read_stack(stack.in_order())


def assert_same(found, image):
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(found), sitk.GetArrayViewFromImage(image), atol=1e-3)
    for corner in ((0, 0, 0), image.GetSize(), (image.GetWidth(), 0, 0)):
        place = image.TransformIndexToPhysicalPoint(corner)
        assert found.TransformIndexToPhysicalPoint(corner) == pytest.approx(place, abs=0.01)


def write_rtstruct(path, slices, rings, frame=None, refers_to=None):
    """`rings` gives each structure's circles as (x, y, radius), drawn on every slice within 10 mm of z = 0."""
    first = pydicom.dcmread(slices[0])
    data = pydicom.Dataset()
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    data.SOPClassUID, data.SOPInstanceUID, data.SeriesInstanceUID = (
        RTStructureSetStorage,
        generate_uid(),
        generate_uid(),
    )
    data.PatientID, data.StructureSetROISequence, data.ROIContourSequence = first.PatientID, [], []
    heights = [z for file in slices if abs(z := pydicom.dcmread(file).ImagePositionPatient[2]) <= 10]
    turn = np.linspace(0, 2 * np.pi, 60, endpoint=False)

    def item(**tags):
        made = pydicom.Dataset()
        made.update(tags)
        return made

    image = item(ReferencedSOPClassUID=refers_to or first.SOPClassUID, ReferencedSOPInstanceUID=generate_uid())
    for number, (name, circles) in enumerate(rings.items(), 1):
        roi = item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame or first.FrameOfReferenceUID)
        data.StructureSetROISequence.append(roi)
        points = [
            np.c_[x + r * np.cos(turn), y + r * np.sin(turn), 0 * turn + z] for z in heights for x, y, r in circles
        ]
        contours = [
            item(
                ContourGeometricType="CLOSED_PLANAR",
                ContourData=p.round(3).ravel().tolist(),
                ContourImageSequence=[image],
            )
            for p in points
        ]
        data.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=contours))
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)


def checked(folder, rows="patient,epe\np,1", more="", study=None, **paths):
    """Each patient's row of `client check`."""
    (folder / "table.csv").write_text(rows)
    lines = [f"{key} = {json.dumps(str(value))}" for key, value in {"table": "table.csv", "t2": "mri", **paths}.items()]
    (folder / "site.toml").write_text("\n".join(['name = "site"', "[data]", *lines, more]))
    return {row["id"]: row for row in check(read_config(folder / "site.toml"), study)[0]["patients"]}
