"""One series: its order, geometry, rescaling and encodings."""

import gdcm
import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from common.errors import ImageError
from common.imaging.dicom.headers import read_headers
from common.imaging.dicom.pixels import read_frames, read_stack
from common.imaging.dicom.series import stacks_in
from common.imaging.loading import like, load_adc
from common.imaging.preprocessing import orient
from common.imaging.sources import ScanSource
from tests.exams import assert_same, edit, read_series, volume, write_series

IMAGE = volume()


@pytest.fixture
def series(tmp_path):
    return write_series(tmp_path / "t2", IMAGE)


def test_a_series_is_ordered_by_position_and_other_files_are_passed_over(series, tmp_path):
    (tmp_path / "notes.txt").write_text("a report")
    for index, file in enumerate(series):
        edit(file, InstanceNumber=index * 5 % len(series))
    edit(series[3], ImagePositionPatient=lambda d: [round(v + 1e-3, 6) for v in d.ImagePositionPatient])
    edit(series[5], ImageOrientationPatient=[1, 1e-4, 0, -1e-4, 1, 1e-4])
    assert_same(read_series(np.random.default_rng(0).permutation([*series, tmp_path / "notes.txt"])), IMAGE)


def test_each_slice_has_its_own_rescale_slope(series):
    edit(series[4], PixelData=lambda d: (d.pixel_array * 4 + 8).tobytes(), RescaleSlope=0.25, RescaleIntercept=-2)
    assert_same(read_series(series), IMAGE)


@pytest.mark.parametrize("slope", [1, 1e-3, 1e-6])
def test_adc_in_any_unit_has_the_same_values(tmp_path, slope):
    files = write_series(tmp_path, IMAGE, RescaleSlope=slope, RescaleIntercept=0)
    (stack,) = stacks_in(read_headers(list(map(str, files))))
    assert_same(load_adc(ScanSource(stack=stack.in_order())), IMAGE)


@pytest.mark.parametrize("degrees", [(20, 0, 0), (0, 20, 90), (0, 180, 0), (90, 0, 0)])
def test_a_marker_lands_in_its_place_however_the_slices_lie(tmp_path, degrees):
    image, marker = sitk.Image(IMAGE), (7, 30, 2)
    image.SetDirection(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix().ravel().tolist())
    image[marker] = 60_000
    found = orient(read_series(write_series(tmp_path, image)))
    index = np.unravel_index(sitk.GetArrayViewFromImage(found).argmax(), found.GetSize()[::-1])[::-1]
    assert found.TransformIndexToPhysicalPoint(list(map(int, index))) == pytest.approx(
        image.TransformIndexToPhysicalPoint(marker), abs=0.01
    )
    assert found.GetDirection()[0] > 0.9  # x still runs to the patient's left


def test_gaps_duplicates_and_shear_are_refused(series, tmp_path):
    with pytest.raises(ImageError, match=r"a slice is missing .* between -4\.0 and 4\.0 mm"):
        read_series(series[:5] + series[6:])
    (again := tmp_path / "again").write_bytes(series[2].read_bytes())
    assert_same(read_series([*series, again]), IMAGE)  # The same slice, exported twice.
    edit(again, SOPInstanceUID="1.2.3")
    with pytest.raises(ImageError, match="remove the duplicate"):
        read_series([*series, again])
    for index, file in enumerate(series):
        edit(
            file,
            ImagePositionPatient=lambda d, i=index: np.add(d.ImagePositionPatient, (0.35 * i, 0, 0)).round(5).tolist(),
        )
    with pytest.raises(ImageError, match=r"sheared by 5\.0 degrees"):
        read_series(series)


SYNTAXES = ("JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless", "ImplicitVRLittleEndian")


@pytest.mark.parametrize("syntax", [*SYNTAXES, "ExplicitVRBigEndian"])
def test_every_transfer_syntax_gives_the_same_volume(series, syntax):
    for file in series:
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(file))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(file))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
    assert pydicom.dcmread(series[0]).file_meta.TransferSyntaxUID != pydicom.uid.ExplicitVRLittleEndian
    assert_same(read_series(series), IMAGE)


def test_a_file_with_no_preamble_is_read(series):
    for file in series:
        data = pydicom.dcmread(file)
        data.preamble, data.file_meta = None, pydicom.FileMetaDataset()
        data.save_as(file, implicit_vr=True)
    assert_same(read_series(series), IMAGE)


def test_a_file_that_starts_at_its_meta_group_is_read(series):
    for file in series:
        file.write_bytes(file.read_bytes()[132:])
    assert_same(read_series(file.rename(file.with_suffix("")) for file in series), IMAGE)


@pytest.mark.parametrize("index", [0, 5, 11])
@pytest.mark.parametrize(
    "tags", [{"ImageType": ["DERIVED", "SECONDARY"]}, {"EchoTime": 105.6}, {"EchoTime": None}, {"EchoNumbers": 2}]
)
def test_one_slice_with_an_odd_header_stays_in_its_volume(series, index, tags):
    edit(series[index], **tags)
    assert_same(read_series(series), IMAGE)


def test_another_image_of_the_same_slices_or_off_their_grid_stays_out(series, tmp_path):
    same = {"SeriesInstanceUID": pydicom.dcmread(series[0]).SeriesInstanceUID}
    phase = write_series(tmp_path / "phase", volume(5), ImageType=["ORIGINAL", "PRIMARY", "P"], **same)
    (stray, _) = write_series(tmp_path / "stray", volume(shape=(2, 40, 44)), ImageType=["DERIVED"], **same)
    edit(stray, ImagePositionPatient=[-30, -25, 61])
    stacks = stacks_in(read_headers(list(map(str, [*series, *phase[:5], stray]))))
    assert [stack.files for stack in stacks] == [list(map(str, files)) for files in (series, phase[:5], [stray])]


@pytest.mark.parametrize("white", [2**16 - 1, 4095, None])
def test_monochrome1_gives_the_same_volume(tmp_path, white):
    """With no `white`, the values are the plain ones, and only their display is inverted."""
    values = (sitk.GetArrayFromImage(IMAGE).astype(float) ** 3 / 2e6).astype(np.uint16)
    stored = like(IMAGE, values if white is None else white - values)
    assert_same(
        read_series(write_series(tmp_path, stored, PhotometricInterpretation="MONOCHROME1")), like(IMAGE, values)
    )


def test_an_enhanced_file_gives_the_same_volume(series, tmp_path):
    required = dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime"), "")
    for file in series:
        edit(file, SeriesDate="20200101", SeriesTime="1200", RescaleSlope=1, RescaleIntercept=0, **required)
    edit(series[4], PixelData=lambda d: (d.pixel_array * 4).tobytes(), RescaleSlope=0.25)
    slices = [pydicom.dcmread(file) for file in reversed(series)]
    highdicom.legacy.LegacyConvertedEnhancedMRImage(slices, "1.2.3", 1, "1.2.4", 1).save_as(tmp_path / "enhanced")
    assert_same(read_series([tmp_path / "enhanced"]), IMAGE)


def test_real_series_are_what_itk_makes_of_them(public_data):
    for folder in (*public_data.glob("prostatex/ProstateX-000?/*/*tra*[0-9]"), public_data / "rtstruct/STS_006/image"):
        if "DYNDIST-" not in folder.name:  # That one has three b-values.
            expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)), sitk.sitkFloat32)
            assert_same(read_series(folder.iterdir()), expected)


def test_real_encodings_decode_alike(public_data):
    plain, *others = sorted(public_data.glob("dicom-encodings/emri_small*.dcm"))
    assert len(others) == 4
    for file in others:
        np.testing.assert_array_equal(read_frames(str(file)), sitk.GetArrayFromImage(sitk.ReadImage(plain)))


def test_a_real_enhanced_file_is_split_by_frame_type_as_dcm2niix_splits_it(public_data):
    stacks = stacks_in(read_headers([str(public_data / "dicom-encodings/IM_0027_fMAP.dcm")]))
    references = sorted(public_data.glob("dicom-encodings/*.nii"))
    for stack, reference in zip(stacks, references, strict=True):
        images = (read_stack(stack.in_order()), sitk.ReadImage(reference, sitk.sitkFloat32))
        # The reference has a further, private Philips factor.
        assert_same(*(sitk.DICOMOrient(image) / float(sitk.GetArrayViewFromImage(image).max()) for image in images))
