import numpy as np
import pytest
import SimpleITK as sitk
import torch
import torchio as tio
from scipy import signal

from benchmarks.public_data import promise12, whole_scans
from common.errors import ImageError
from common.imaging import bias_field, nyul
from common.imaging import preprocessing as steps
from common.imaging.geometry import drawn_on
from common.imaging.grid import Grid
from common.imaging.loading import on_grid_of
from common.imaging.masks import aligned, cleaned, with_margin
from common.imaging.reading import read_volume
from common.phantom.anatomy import draw_anatomy
from common.phantom.hospitals import HOSPITALS
from common.phantom.scanner import scan

GRID = Grid("prostate", (2, 1, 1))
STANDARD = np.linspace(1, 99, 11)
array = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def patient():
    random = np.random.default_rng(0)
    images = scan(draw_anatomy(random, True, False), HOSPITALS[1].scanner, random)
    return sitk.Cast(images.t2, sitk.sitkFloat32), sitk.Cast(images.masks["prostate"], sitk.sitkFloat32)


def like(image, values):
    changed = sitk.GetImageFromArray(values.astype(np.float32))
    changed.CopyInformation(image)
    return changed


def preprocess(t2, mask, grid=GRID, standard=STANDARD):
    t2 = steps.orient(t2)
    cutout = steps.cut_out(t2, steps.fit_correction(t2), mask, grid)
    voxels, box = steps.network_input(
        cutout, nyul.on_standard_scale(cutout.landmarks) if standard is None else standard, grid
    )
    volume = np.zeros(grid.shape)
    volume[box.slices] = voxels
    return volume


def test_n4_is_simpleitks(patient):
    t2 = patient[0][::2, ::2, :]
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.Execute(t2, sitk.OtsuThreshold(t2, 0, 1, 200))
    expected = array(n4.GetLogBiasFieldAsImage(t2))
    assert expected.std() > 0.1
    np.testing.assert_allclose(bias_field.log_bias(steps.fit_correction(t2), expected.shape), expected, atol=1e-3)


def test_n4_on_a_sample_of_a_real_scan_is_close_to_n4_on_all_of_it(public_data, monkeypatch):
    t2 = steps.orient(read_volume(whole_scans("sv")[-1][0]))
    sampled = steps.fit_correction(t2)
    monkeypatch.setattr(bias_field, "MAX_SAMPLES", np.inf)
    error = bias_field.log_bias(sampled - steps.fit_correction(t2), array(t2).shape)
    assert 0 < np.sqrt(np.mean(error**2)) < 0.02


def test_nyul_is_torchios(patient):
    values = array(patient[0])
    standard = np.array([1, 8, 20, 25, 37, 50, 55, 70, 74, 90, 99.0])
    # TorchIO carries the quartiles too, and skips them.
    transform = tio.HistogramStandardization({"t2": np.insert(standard, [3, 8], 0)}, lambda x: x > x.mean())
    expected = transform(tio.Subject(t2=tio.ScalarImage(tensor=torch.from_numpy(values)[None]))).t2.data[0]
    np.testing.assert_allclose(nyul.standardise(values, nyul.scan_landmarks(values), standard), expected, atol=1e-2)


def test_resampling_is_simpleitks_b_spline_in_plane_then_linear(patient):
    t2, mask = steps.orient(patient[0]), patient[1]
    cutout = steps.cut_out(t2, np.zeros((11, 11, 11)), mask, GRID)
    found, _ = steps.network_input(cutout, cutout.landmarks, GRID)
    frame = {"outputOrigin": t2.GetOrigin(), "outputDirection": t2.GetDirection()}
    planes = sitk.Resample(t2, (120, 120, 24), interpolator=sitk.sitkBSpline, outputSpacing=(1, 1, 3.5), **frame)
    expected = array(sitk.Resample(planes, (120, 120, 42), outputSpacing=(1, 1, 2), **frame))
    region, box = with_margin(*aligned(cleaned(mask, "prostate"), t2, GRID), GRID)
    np.testing.assert_allclose(found, expected[box.slices] * region, atol=0.1)


@pytest.mark.parametrize("orientation", ["RPI", "SAL", "PIR"])
def test_the_axis_order_of_scan_and_mask_does_not_matter(patient, orientation):
    t2, mask = patient
    found = preprocess(sitk.DICOMOrient(t2, orientation), sitk.DICOMOrient(mask, "IRA"))
    assert np.mean(np.abs(found - preprocess(t2, mask)) > 0.01) < 1e-4


def test_left_stays_left(patient):
    t2, mask = patient
    values = array(t2)
    x, y, z = t2.TransformPhysicalPointToIndex((12, -8, 0))  # left, anterior
    values[z, y, x] = 50 * values.max()
    volume = preprocess(like(t2, values), mask)
    _, y, x = np.subtract(np.unravel_index(volume.argmax(), GRID.shape), np.array(GRID.shape) / 2)
    assert (x, y) == pytest.approx((12, 8), abs=2)


@pytest.mark.parametrize("form", ["255", "zones", "speck"])
def test_masks_as_tools_save_them(patient, form):
    t2, mask = patient
    values = array(mask)
    if form == "speck":
        values[1, 2, 2] = 1
    else:
        values *= 255 if form == "255" else 1 + np.indices(values.shape)[1] // 40
    np.testing.assert_array_equal(preprocess(t2, like(mask, values)), preprocess(t2, mask))


@pytest.mark.parametrize("shift_mm", [(0.3, -7.1, 1), (45, 0, 30), (0, 0, 300)])
def test_resampling_only_around_a_mask_loses_nothing(patient, shift_mm):
    t2, mask = steps.orient(patient[0]), sitk.DICOMOrient(patient[1], "SAR")
    mask.SetOrigin(np.add(mask.GetOrigin(), shift_mm).tolist())
    np.testing.assert_array_equal(drawn_on(t2, mask), on_grid_of(t2, mask) > 0.5)


def test_the_margin_is_in_millimetres(patient):
    t2, mask = steps.orient(patient[0]), patient[1]
    grids = [Grid("prostate", (1, 0.5, 0.5), margin) for margin in (0, 5)]
    none, five = (with_margin(*aligned(cleaned(mask, "prostate"), t2, grid), grid)[1] for grid in grids)
    assert np.subtract(five.shape, none.shape) * (1, 0.5, 0.5) == pytest.approx([10, 10, 10], abs=2)


def test_an_organ_larger_than_the_grid_is_cropped_and_flagged(patient):
    t2, mask = steps.orient(patient[0]), sitk.BinaryDilate(patient[1] > 0, (3, 3, 4))
    cutout = steps.cut_out(t2, np.zeros((11, 11, 11)), mask, GRID)
    assert cutout.oversized.tolist() == [True, False, False]
    assert cutout.region.shape[0] == GRID.shape[0]


def test_useless_input_is_refused_with_the_reason(patient):
    t2, mask = patient
    away = sitk.Image(mask)
    away.SetOrigin(np.add(mask.GetOrigin(), (0, 0, 200)).tolist())
    for images, message in [
        ((t2, away), "only 0% of the mask"),
        ((t2, mask * 0), "empty"),
        ((t2 * 0, mask), "contrast"),
    ]:
        with pytest.raises(ImageError, match=message):
            preprocess(*images)
    with pytest.raises(ImageError, match="not a mask"):
        preprocess(mask, mask)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_spacing_in_other_units_is_refused(patient, factor):
    images = [sitk.Image(image) for image in patient]
    for image in images:
        image.SetSpacing(np.multiply(image.GetSpacing(), factor).tolist())
    with pytest.raises(ImageError, match="fits no organ"):
        preprocess(*images)


def test_negative_and_missing_voxels_give_finite_output(patient):
    values = array(patient[0]) - 500
    values[12, 40, 38:42] = np.nan, np.inf, -np.inf, np.nan
    volume = preprocess(like(patient[0], values), patient[1])
    assert np.corrcoef(volume.ravel(), preprocess(*patient).ravel())[0, 1] > 0.98


def test_every_real_scan_preprocesses(public_data):
    pairs = promise12() + whole_scans("prostate")
    assert len(pairs) == 37
    for scan_file, mask_file in pairs:
        volume = preprocess(read_volume(scan_file), read_volume(mask_file))
        assert np.isfinite(volume).all()
        assert 15 < np.count_nonzero(volume) * 2 / 1000 < 450, scan_file  # mL, with the margin


def authors_correlation(public_data):
    scan_file, mask_file = whole_scans("sv")[-1]
    ours = preprocess(read_volume(scan_file), read_volume(mask_file), Grid("seminal_vesicle"), None)
    theirs = array(read_volume(public_data / "prostate-dx/seminal-vesicles/ProstateDx-01-0049_t2.nii.gz"))
    overlap = signal.correlate(theirs, ours, "same", "fft")
    near = np.subtract(np.unravel_index(overlap.argmax(), overlap.shape), np.array(overlap.shape) // 2)
    shifts = near + np.indices((3, 3, 3)).reshape(3, -1).T - 1
    return max(np.corrcoef(np.roll(ours, s, (0, 1, 2))[theirs != 0], theirs[theirs != 0])[0, 1] for s in shifts)


def test_our_vesicle_volume_is_the_authors(public_data):
    assert authors_correlation(public_data) >= 0.95
