import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.reading import read_volume
from common.phantom.anatomy import draw_anatomy
from common.phantom.hospitals import HOSPITALS
from common.phantom.scanner import scan
from tests.exams import assert_same, volume

SCANNER = HOSPITALS[2].scanner


@pytest.fixture(scope="module")
def image():
    random = np.random.default_rng(0)
    return scan(draw_anatomy(random, True, True), SCANNER, random).t2


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
def test_each_format_is_read_and_refused_when_truncated(image, tmp_path, suffix):
    file = tmp_path / f"scan{suffix}"
    sitk.WriteImage(image, file)
    assert_same(read_volume(file), image)
    file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(ImageError, match="is damaged"):
        read_volume(file)


@pytest.fixture
def nifti(image, tmp_path):
    sitk.WriteImage(image, tmp_path / "plain.nii")
    return nibabel.load(tmp_path / "plain.nii")


def rewritten(nifti, file, qform=None, sform=None, kind=nibabel.Nifti1Image):
    made = kind(np.asarray(nifti.dataobj), None)
    made.set_qform(qform, code=int(qform is not None))
    made.set_sform(sform, code=int(sform is not None))
    nibabel.save(made, file)
    return file


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("forms", [["qform"], ["sform"], ["qform", "sform"]])
def test_either_nifti_is_read_by_either_form(image, nifti, tmp_path, kind, forms):
    file = rewritten(nifti, tmp_path / "scan.nii.gz", kind=kind, **dict.fromkeys(forms, nifti.affine))
    assert_same(read_volume(file), image)


def test_a_nifti_is_read_to_the_last_bit_as_itk_reads_it(nifti, tmp_path):
    """Cached cut-outs, and the runs that are pinned to them, rest on this."""
    scaled = nibabel.Nifti1Image(nifti.get_fdata() / 7 - 3, nifti.affine, dtype=np.int16)
    for codes in ((1, 0), (0, 2), (1, 1), (1, 2)):
        scaled.set_qform(nifti.affine, codes[0])
        scaled.set_sform(nifti.affine, codes[1])
        nibabel.save(scaled, tmp_path / "scan.nii")
        ours, theirs = read_volume(tmp_path / "scan.nii"), sitk.ReadImage(tmp_path / "scan.nii", sitk.sitkFloat32)
        for part in (sitk.Hash, sitk.Image.GetOrigin, sitk.Image.GetSpacing):
            assert part(ours) == part(theirs)
        # Between two forms that agree, the choice is a matter of rounding.
        assert ours.GetDirection() == pytest.approx(theirs.GetDirection(), abs=1e-6 if codes == (1, 2) else 1e-14)


def test_a_nifti_in_metres_or_with_a_fourth_axis_of_one_is_read(image, nifti, tmp_path):
    made = nibabel.Nifti1Image(np.asarray(nifti.dataobj)[..., None], np.diag([1e-3, 1e-3, 1e-3, 1]) @ nifti.affine)
    made.header.set_xyzt_units("meter")
    nibabel.save(made, tmp_path / "scan.nii")
    assert_same(read_volume(tmp_path / "scan.nii"), image)


def test_an_sform_sheared_by_rounding_is_read_and_a_truly_sheared_one_is_not(image, nifti, tmp_path):
    def leaning(degrees):
        lean = np.eye(4)
        lean[0, 2] = np.tan(np.radians(degrees)) * image.GetSpacing()[2] / image.GetSpacing()[0]
        return rewritten(nifti, tmp_path / "scan.nii", sform=nifti.affine @ lean)

    assert read_volume(leaning(0.05)).GetSpacing() == pytest.approx(image.GetSpacing(), rel=1e-5)
    with pytest.raises(ImageError, match="sheared"):
        read_volume(leaning(5))


def test_a_nifti_whose_position_is_in_doubt_is_refused_by_that_cause(nifti, tmp_path):
    moved = nibabel.affines.from_matvec(np.eye(3), (0, 4, 0)) @ nifti.affine
    for forms, cause in [
        ({"qform": nifti.affine, "sform": moved}, "qform and sform .* disagree by 4 mm"),
        ({"qform": nifti.affine, "sform": nifti.affine * (-1, 1, 1, 1)}, "qform and sform .* disagree"),
        ({"sform": np.eye(4)}, "identity affine"),
        ({}, "neither a qform nor an sform"),
    ]:
        with pytest.raises(ImageError, match=cause):
            read_volume(rewritten(nifti, tmp_path / "scan.nii", **forms))


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_an_array_saved_without_its_geometry_is_refused(tmp_path, suffix):
    sitk.WriteImage(sitk.GetImageFromArray(sitk.GetArrayFromImage(volume())), tmp_path / f"scan{suffix}")
    with pytest.raises(ImageError, match="identity affine"):
        read_volume(tmp_path / f"scan{suffix}")


def test_a_compressed_nifti_with_a_wrong_checksum_is_refused(image, tmp_path):
    sitk.WriteImage(image, file := tmp_path / "scan.nii.gz")
    content = bytearray(file.read_bytes())
    content[-6] ^= 1
    file.write_bytes(content)
    with pytest.raises(ImageError, match="is damaged"):
        read_volume(file)


def test_a_sheared_file_is_refused_but_rounding_is_not(tmp_path):
    image = sitk.Image(4, 4, 4, sitk.sitkFloat32)
    for name, lean in (("rounded.mha", 1e-4), ("sheared.mha", 0.087)):
        image.SetDirection((1, 0, lean, 0, 1, 0, 0, 0, 1))
        sitk.WriteImage(image, tmp_path / name)
    assert read_volume(tmp_path / "rounded.mha").GetSize() == (4, 4, 4)
    with pytest.raises(ImageError, match="sheared"):
        read_volume(tmp_path / "sheared.mha")


def test_a_4d_file_is_refused(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((2, 4, 4, 4), np.float32), isVector=False), tmp_path / "t.nii")
    with pytest.raises(ImageError, match="not one 3D"):
        read_volume(tmp_path / "t.nii")


def test_past_the_limit_of_voxels_a_file_is_refused_from_its_header(tmp_path):
    header = "NDims = 3\nDimSize = 2000 2000 2000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "huge.mha").write_text(header)
    with pytest.raises(ImageError, match="the limit is"):
        read_volume(tmp_path / "huge.mha")
