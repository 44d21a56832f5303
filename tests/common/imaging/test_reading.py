import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.reading import read_volume
from common.phantom.anatomy import draw_anatomy
from common.phantom.hospitals import HOSPITALS
from common.phantom.scanner import scan, write_dicom

SCANNER = HOSPITALS[2].scanner


@pytest.fixture(scope="module")
def image():
    random = np.random.default_rng(0)
    return scan(draw_anatomy(random, True, True), SCANNER, random)[0]


@pytest.fixture
def series(image, tmp_path):
    write_dicom(image, tmp_path, "p", SCANNER)
    return sorted(tmp_path.iterdir())


def assert_same(found, image):
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(found), sitk.GetArrayViewFromImage(image), atol=1e-3)
    for corner in ((0, 0, 0), image.GetSize()):
        place = image.TransformIndexToPhysicalPoint(corner)
        assert found.TransformIndexToPhysicalPoint(corner) == pytest.approx(place, abs=0.01)


def edit(file, **tags):
    data = pydicom.dcmread(file)
    for name, change in tags.items():
        setattr(data, name, change(data))
    data.save_as(file)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
def test_each_format_is_read_and_refused_when_truncated(image, tmp_path, suffix):
    file = tmp_path / f"scan{suffix}"
    sitk.WriteImage(image, file)
    assert_same(read_volume([file]), image)
    file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(ImageError, match="is damaged"):
        read_volume([file])


def test_a_series_is_ordered_by_position_and_other_files_are_passed_over(image, series, tmp_path):
    (tmp_path / "notes.txt").write_text("a report")
    for index, file in enumerate(series):
        edit(file, InstanceNumber=lambda _, index=index: index * 5 % len(series))
    edit(series[3], ImagePositionPatient=lambda d: [round(v + 1e-3, 6) for v in d.ImagePositionPatient])
    assert_same(read_volume(np.random.default_rng(0).permutation([*series, tmp_path / "notes.txt"])), image)


def test_each_slice_has_its_own_rescale_slope(image, series):
    edit(series[4], PixelData=lambda d: (d.pixel_array * 4).tobytes(), RescaleSlope=lambda _: 0.25)
    edit(series[4], RescaleIntercept=lambda _: 0)
    assert_same(read_volume(series), image)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"SeriesInstanceUID": lambda _: "1.2.3"}, "2 DICOM series match"),
        ({"ImageOrientationPatient": lambda _: [0, 1, 0, 0, 0, -1]}, "not parallel"),
    ],
)
def test_a_foreign_slice_is_refused(series, tags, message):
    edit(series[4], **tags)
    with pytest.raises(ImageError, match=message):
        read_volume(series)


def test_gaps_duplicates_and_shear_are_refused(series, tmp_path):
    with pytest.raises(ImageError, match="a slice is missing"):
        read_volume(series[:5] + series[6:])
    (tmp_path / "again").write_bytes(series[2].read_bytes())
    with pytest.raises(ImageError, match="remove the duplicate"):
        read_volume([*series, tmp_path / "again"])
    for index, file in enumerate(series):
        edit(
            file,
            ImagePositionPatient=lambda d, i=index: np.add(d.ImagePositionPatient, (0.35 * i, 0, 0)).round(5).tolist(),
        )
    with pytest.raises(ImageError, match=r"sheared by 5\.0 degrees"):
        read_volume(series)


@pytest.mark.parametrize("kept", [0, 140, 500, 5000])
@pytest.mark.parametrize("index", [0, 7, -1])
def test_a_truncated_slice_is_named(series, index, kept):
    series[index].write_bytes(series[index].read_bytes()[:kept])
    with pytest.raises(ImageError, match=f"{series[index].name} is damaged"):
        read_volume(series)


def test_a_sheared_file_is_refused_but_rounding_is_not(tmp_path):
    image = sitk.Image(4, 4, 4, sitk.sitkFloat32)
    for name, lean in (("rounded.mha", 1e-4), ("sheared.mha", 0.087)):
        image.SetDirection((1, 0, lean, 0, 1, 0, 0, 0, 1))
        sitk.WriteImage(image, tmp_path / name)
    assert read_volume([tmp_path / "rounded.mha"]).GetSize() == (4, 4, 4)
    with pytest.raises(ImageError, match="sheared"):
        read_volume([tmp_path / "sheared.mha"])


def test_a_4d_file_is_refused(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((2, 4, 4, 4), np.float32), isVector=False), tmp_path / "t.nii")
    with pytest.raises(ImageError, match="not one 3D"):
        read_volume([tmp_path / "t.nii"])


def test_a_real_series_is_what_gdcm_makes_of_it(public_data):
    (folder,) = public_data.glob("prostatex/ProstateX-0000/*/*t2tsetra*")
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    assert_same(read_volume(sorted(folder.iterdir())), expected)
    with pytest.raises(ImageError, match="a slice is missing"):
        read_volume(sorted(public_data.glob("prostatex/missing-slice/*/*/*/*")))
