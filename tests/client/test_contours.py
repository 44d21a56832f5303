"""RTSTRUCT and SEG as planning systems and viewers write them, and masks that run past their scan."""

import numpy as np
import pytest
import SimpleITK as sitk

from common.imaging.dicom.contours import read_structures
from common.imaging.loading import like, on_grid_of
from tests.exams import ball, checked, circle, ml, save, volume, write_contours, write_seg, write_series

SCAN = volume()  # Its slices are at z = -20, -16, ... 24.
GLAND = ball(SCAN)


@pytest.fixture
def slices(tmp_path):
    return write_series(tmp_path / "mri", SCAN)


def cylinder(heights, radius=6, x=0):
    return [circle(x, 0, z, radius) for z in heights]


def on_slices(grid, *indices):
    values = np.zeros(grid.GetSize()[::-1], np.uint8)
    values[list(indices), 10:16, 10:16] = 1
    return like(grid, values)


@pytest.mark.parametrize("half_mm", [2.99, 3.01, 3.76])
def test_a_small_lesion_has_its_polygons_volume(tmp_path, slices, half_mm):
    square = half_mm * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    write_contours(tmp_path / "mri/rs", slices, {"GTV": [np.c_[square, [z] * 4] for z in (0, 4, 8)]})
    expected = (2 * half_mm) ** 2 * 12 / 1000
    assert checked(tmp_path, lesion_mask="mri")["p"]["lesions_ml"] == [pytest.approx(expected, abs=0.015)]


def test_a_blank_referenced_class_and_a_contour_stored_twice_change_nothing(tmp_path, slices):
    write_contours(tmp_path / "mri/rs", slices, {"Lesion": cylinder([0, 4, 4, 8])}, refers_to="")
    write_seg(tmp_path / "mri/seg", slices, {"Prostate": GLAND}, refers_to="", SpacingBetweenSlices=4)
    row = checked(tmp_path, prostate_mask="mri", lesion_mask="mri")["p"]
    assert (row["prostate_ml"], row["lesions_ml"]) == (ml(GLAND), [pytest.approx(np.pi * 36 * 12 / 1000, abs=0.03)])


@pytest.mark.parametrize(("name", "key"), [("Lesion", "lesion"), ("SV", "seminal_vesicle"), ("Prostate", "prostate")])
def test_contours_on_every_second_slice_are_refused_with_their_gaps(tmp_path, slices, name, key):
    write_contours(tmp_path / "mri/rs", slices, {name: cylinder([-8, 0, 8])})
    (problem,) = checked(tmp_path, **{f"{key}_mask": "mri"})["p"]["problems"]
    assert "skip slices, leaving gaps from -8.0 to 0.0, 0.0 to 8.0 mm" in problem


def test_two_lesions_of_one_structure_are_no_gap(tmp_path, slices):
    contours = [*cylinder([-16, -12]), *cylinder([0, 4]), *cylinder([12], x=15)]
    write_contours(tmp_path / "mri/rs", slices, {"Lesion": contours})
    row = checked(tmp_path, lesion_mask="mri")["p"]
    assert (len(row["lesions_ml"]), row["problems"], row["notes"]) == (3, [], [])


def test_a_label_map_painted_on_every_second_slice_is_noted(tmp_path, slices):
    save(tmp_path, "p.mha", on_slices(SCAN, 3, 5))
    assert "has a gap from -8.0 to 0.0 mm" in checked(tmp_path, lesion_mask="{patient}.mha")["p"]["notes"][0]


@pytest.mark.parametrize("indices", [(4,), (2, 8), (1, 3, 8), (3, 5, 7), (3, 4, 5)])
@pytest.mark.parametrize(
    "measures",
    [{}, {"SliceThickness": 2}, {"SliceThickness": 4, "SpacingBetweenSlices": 8}, {"SpacingBetweenSlices": 1}],
)
def test_each_frame_of_a_seg_is_on_its_slice_and_no_other(tmp_path, slices, indices, measures):
    write_seg(tmp_path / "seg", slices, {"Lesion": on_slices(SCAN, *indices)}, **measures)
    (structure,) = read_structures(str(tmp_path / "seg"))
    mask = structure.draw(SCAN)
    np.testing.assert_array_equal(on_grid_of(SCAN, mask), sitk.GetArrayFromImage(on_slices(SCAN, *indices)))
    assert ml(mask, 2) == ml(on_slices(SCAN, *indices), 2)


@pytest.mark.parametrize(
    ("slice_mm", "indices", "measures"),
    [
        (3, (3, 4, 6), {"SliceThickness": 1.5}),
        (3, (1, 6), {"SliceThickness": 3}),
        (8, (1, 2, 3), {"SliceThickness": 8, "SpacingBetweenSlices": 8}),
    ],
)
def test_a_seg_on_a_grid_of_its_own_keeps_that_grid(tmp_path, slices, slice_mm, indices, measures):
    drawn = on_slices(volume(spacing=(2, 2, slice_mm)), *indices)
    write_seg(tmp_path / "mri/seg", slices, {"Prostate": drawn}, **measures)
    (structure,) = read_structures(str(tmp_path / "mri/seg"))
    assert ml(structure.draw(SCAN), 2) == ml(drawn, 2)


def test_a_seg_whose_frames_fit_no_grid_is_refused(tmp_path, slices):
    write_seg(tmp_path / "mri/seg", slices, {"Lesion": on_slices(volume(spacing=(2, 2, 1.7)), 1, 3, 6)})
    assert "neither on the scan's slices nor" in checked(tmp_path, lesion_mask="mri")["p"]["problems"][0]


def test_a_seg_that_was_a_label_map_has_its_lesion_in_the_gland(tmp_path, slices):
    lesion = ball(SCAN, (8, 0, 0), 8) & GLAND
    write_seg(tmp_path / "mri/seg", slices, {"Prostate": GLAND - lesion, "Tumour": lesion})
    assert checked(tmp_path, prostate_mask="mri")["p"]["prostate_ml"] == ml(GLAND)


@pytest.mark.parametrize("key", ["prostate", "lesion"])
@pytest.mark.parametrize("form", ["image", "seg", "rtstruct"])
@pytest.mark.parametrize(("kept", "share"), [(10, "12%"), (7, "50%")])
def test_a_mask_past_the_scans_end_is_noted_and_much_of_it_refused(tmp_path, key, form, kept, share):
    slices = write_series(tmp_path / "mri", SCAN[:, :, :kept])
    drawn = on_slices(SCAN, *range(3, 11))
    if form == "image":
        save(tmp_path, "masks/p.nii.gz", drawn)
    elif form == "seg":
        write_seg(tmp_path / "masks/p", slices, {key: drawn})
    else:
        write_contours(tmp_path / "masks/p", slices, {key: cylinder(range(-8, 24, 4))})
    row = checked(tmp_path, **{f"{key}_mask": "masks"})["p"]
    (said,) = [text for text in row["notes" if share == "12%" else "problems"] if "%" in text]
    assert (share in said, bool(row["problems"])) == (True, share == "50%")


def test_a_gland_that_is_still_wide_on_the_last_slice_is_noted(tmp_path, slices):
    save(tmp_path, "p.mha", ball(SCAN, (0, 0, 22), 20))
    assert "still wide where the scan ends" in checked(tmp_path, prostate_mask="{patient}.mha")["p"]["notes"][0]


def test_one_lesion_in_two_rtstructs_is_one(tmp_path, slices):
    write_contours(tmp_path / "mri/first", slices, {"GTV_MR": cylinder([0, 4, 8])})
    alone = checked(tmp_path, lesion_mask="mri")["p"]["lesions_ml"]
    write_contours(tmp_path / "mri/second", slices, {"Lesion 1 PET": cylinder([4, 8], 4)})
    row = checked(tmp_path, lesion_mask="mri")["p"]
    assert row["lesions_ml"] == alone
    assert all(f"mri/{name}" in row["notes"][0] for name in ("first", "second"))
