"""DICOM exams, contours and sites for tests."""

import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import MRImageStorage, RTStructureSetStorage, SegmentationStorage, generate_uid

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


def save(folder, name, image):
    (folder / name).parent.mkdir(exist_ok=True)
    sitk.WriteImage(image, folder / name)


def ml(mask, digits=1):
    return round(np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * np.prod(mask.GetSpacing()) / 1000, digits)


def item(**tags):
    made = pydicom.Dataset()
    made.update(tags)
    return made


def _save_beside(path, first, **tags):
    """As an object of the exam whose slice is `first`."""
    own = {"SOPInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
    data = item(**{"PatientID": first.PatientID, "StudyInstanceUID": first.StudyInstanceUID, **own, **tags})
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)


def circle(x, y, z, radius):
    turn = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    return np.c_[x + radius * np.cos(turn), y + radius * np.sin(turn), 0 * turn + z]


def write_contours(path, slices, structures, frame=None, refers_to=MRImageStorage, **tags):
    """An RTSTRUCT. `structures` gives each one's polygons, as (point, axis) in millimetres."""
    first = pydicom.dcmread(slices[0])
    image = item(ReferencedSOPClassUID=refers_to, ReferencedSOPInstanceUID=generate_uid())
    rois, drawn = [], []
    for number, (name, polygons) in enumerate(structures.items(), 1):
        rois.append(
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame or first.FrameOfReferenceUID)
        )
        closed = {"ContourGeometricType": "CLOSED_PLANAR", "ContourImageSequence": [image]}
        contours = [item(ContourData=np.round(polygon, 3).ravel().tolist(), **closed) for polygon in polygons]
        drawn.append(item(ReferencedROINumber=number, ContourSequence=contours))
    _save_beside(
        path, first, SOPClassUID=RTStructureSetStorage, StructureSetROISequence=rois, ROIContourSequence=drawn, **tags
    )


def write_rtstruct(path, slices, rings, **options):
    """`rings` gives each structure's circles as (x, y, radius), drawn on every slice within 10 mm of z = 0."""
    heights = [z for file in slices if abs(z := pydicom.dcmread(file).ImagePositionPatient[2]) <= 10]
    circles = {name: [circle(x, y, z, r) for z in heights for x, y, r in own] for name, own in rings.items()}
    write_contours(path, slices, circles, **options)


def write_seg(path, slices, segments, refers_to=MRImageStorage, **measures):
    """A SEG of axial masks by name, without their empty frames. `measures` are its slices' thickness and spacing."""
    first = pydicom.dcmread(slices[0])
    source = item(ReferencedSOPClassUID=refers_to, ReferencedSOPInstanceUID=first.SOPInstanceUID)
    code = [item(CodeValue="41216001", CodingSchemeDesignator="SCT", CodeMeaning="Prostate")]
    kinds = {"SegmentedPropertyCategoryCodeSequence": code, "SegmentedPropertyTypeCodeSequence": code}
    described, frames, pixels = [], [], []
    for number, (name, mask) in enumerate(segments.items(), 1):
        described.append(item(SegmentNumber=number, SegmentLabel=name, SegmentAlgorithmType="MANUAL", **kinds))
        for z, plane in enumerate(sitk.GetArrayFromImage(mask)):
            if plane.any():
                position = np.round(mask.TransformIndexToPhysicalPoint((0, 0, z)), 4).tolist()
                pixels.append(plane > 0)
                frames.append(
                    item(
                        PlanePositionSequence=[item(ImagePositionPatient=position)],
                        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
                        FrameContentSequence=[item(DimensionIndexValues=[number, z + 1])],
                    )
                )
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=list(mask.GetSpacing()[1::-1]), **measures)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    dimensions = {"ReferencedSegmentNumber": "SegmentIdentification", "ImagePositionPatient": "PlanePosition"}
    _save_beside(
        path,
        first,
        SOPClassUID=SegmentationStorage,
        FrameOfReferenceUID=first.FrameOfReferenceUID,
        SegmentationType="BINARY",
        SegmentSequence=described,
        ReferencedSeriesSequence=[item(SeriesInstanceUID=first.SeriesInstanceUID, ReferencedInstanceSequence=[source])],
        DimensionIndexSequence=[
            item(DimensionIndexPointer=keyword, FunctionalGroupPointer=f"{group}Sequence")
            for keyword, group in dimensions.items()
        ],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        NumberOfFrames=len(frames),
        Rows=mask.GetHeight(),
        Columns=mask.GetWidth(),
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        PixelData=pydicom.pixels.pack_bits(np.array(pixels, np.uint8)),
    )


def site_config(folder, rows="patient,epe\np,1", more="", **paths):
    (folder / "table.csv").write_text(rows)
    lines = [f"{key} = {json.dumps(str(value))}" for key, value in {"table": "table.csv", "t2": "mri", **paths}.items()]
    (folder / "site.toml").write_text("\n".join(['name = "site"', "[data]", *lines, more]))
    return read_config(folder / "site.toml")


def checked(folder, rows="patient,epe\np,1", more="", study=None, **paths):
    """Each patient's row of `client check`."""
    return {row["id"]: row for row in check(site_config(folder, rows, more, **paths), study)[0]["patients"]}
