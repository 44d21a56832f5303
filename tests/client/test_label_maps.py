"""Label maps as segmentation tools save and resample them."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from common.imaging import preprocessing
from common.imaging.grid import Grid
from common.imaging.loading import like
from tests.exams import ball, checked, ml, save, volume

SCAN = volume(shape=(16, 60, 60), spacing=(1, 1, 3))
GLAND, INNER = ball(SCAN, radius_mm=18), ball(SCAN, radius_mm=10)
LESION, NODE = ball(SCAN, (12, 0, 0), 8) & GLAND, ball(SCAN, (-24, 28, 20), 4)
BOTH = {"prostate_mask": "{patient}.seg.nrrd", "lesion_mask": "{patient}.seg.nrrd"}


@pytest.fixture(autouse=True)
def scan(tmp_path):
    save(tmp_path, "mri/p.mha", SCAN)


def painted(*masks):
    """Each over those before it, with labels from 1."""
    labels = masks[0] * 0
    for value, mask in enumerate(masks, 1):
        labels = sitk.Mask(labels, mask, value, 1)
    return labels


def save_slicer(folder, layers, segments):
    """`segments` has each name's fields."""
    image = sitk.Compose(layers) if len(layers) > 1 else sitk.Image(layers[0])
    for index, (name, fields) in enumerate(segments.items()):
        for key, value in {"Name": name, **fields}.items():
            image[f"Segment{index}_{key}"] = str(value)
    save(folder, "p.seg.nrrd", image)


def volumes(row):
    return row["prostate_ml"], row["lesions_ml"]


def test_every_layer_of_a_slicer_file_is_read(tmp_path):
    vesicle = ball(SCAN, (0, 22, 18), 7)
    places = {"Lesion": (0, 1), "Prostate": (1, 1), "SV": (0, 2)}
    segments = {name: {"Layer": layer, "LabelValue": value} for name, (layer, value) in places.items()}
    save_slicer(tmp_path, [painted(LESION, vesicle), GLAND], segments)
    row = checked(tmp_path, seminal_vesicle_mask="{patient}.seg.nrrd", **BOTH)["p"]
    assert (*volumes(row), row["seminal_vesicle_ml"]) == (ml(GLAND), [ml(LESION, 2)], ml(vesicle))
    by_value = checked(tmp_path, more="[data.structures]\nprostate = 1", **BOTH)["p"]
    assert "label 1 is in several layers" in by_value["problems"][0]


def test_an_older_slicer_file_has_a_layer_for_each_segment(tmp_path):
    save_slicer(tmp_path, [LESION, GLAND], {"tumor": {}, "gland": {}})
    assert volumes(checked(tmp_path, **BOTH)["p"]) == (ml(GLAND), [ml(LESION, 2)])


def test_a_slicer_file_may_be_cropped_to_one_slice(tmp_path):
    save_slicer(tmp_path, [LESION[:, :, 7:8]], {"Segment_1": {"Layer": 0, "LabelValue": 1}})
    assert checked(tmp_path, lesion_mask="{patient}.seg.nrrd")["p"]["lesions_ml"] == [ml(LESION[:, :, 7:8], 2)]


def test_a_colour_image_is_no_mask(tmp_path):
    save_slicer(tmp_path, [GLAND] * 3, {})
    assert "not one 3D grey-scale" in checked(tmp_path, **BOTH)["p"]["problems"][0]


@pytest.mark.parametrize("names", [("Prostate", "PZ"), ("PZ", "TZ"), ("Prostate", "Transition zone")])
def test_the_gland_includes_the_zones_and_lesions_that_were_painted_over_it(tmp_path, names):
    save(tmp_path, "out/p.nii.gz", painted(GLAND, INNER, LESION | NODE))
    (tmp_path / "out/dataset.json").write_text(json.dumps({"labels": {names[0]: 1, names[1]: 2, "Cancer": 3}}))
    row = checked(tmp_path, prostate_mask="out", lesion_mask="out")["p"]
    assert volumes(row) == (ml(GLAND), [ml(LESION, 2), ml(NODE, 2)])
    assert not any("stray" in note for note in row["notes"])


def test_a_lesion_label_that_only_the_config_names_is_in_the_gland_too(tmp_path):
    save(tmp_path, "p.seg.nrrd", painted(GLAND, LESION))
    for lesion, gland in ((3, GLAND - LESION), (2, GLAND)):
        row = checked(tmp_path, more=f"[data.structures]\nprostate = 1\nlesion = {lesion}", **BOTH)["p"]
        assert row["prostate_ml"] == ml(gland)


def test_a_lesion_in_another_layer_adds_nothing_to_the_gland(tmp_path):
    save_slicer(tmp_path, [GLAND, ball(SCAN, (16, 0, 0), 8)], {"Prostate": {}, "Lesion": {}})
    assert checked(tmp_path, **BOTH)["p"]["prostate_ml"] == ml(GLAND)


def test_one_lesion_in_two_files_is_one_and_both_are_named(tmp_path):
    first, second = ball(SCAN, radius_mm=6), ball(SCAN, (3, 0, 0), 6)
    save(tmp_path, "p_reader1.mha", first | NODE)
    save(tmp_path, "p_reader2.mha", second)
    row = checked(tmp_path, lesion_mask="{patient}_reader*.mha")["p"]
    assert row["lesions_ml"] == [ml(first | second, 2), ml(NODE, 2)]
    assert "p_reader1.mha and " in row["notes"][0] and "p_reader2.mha" in row["notes"][0]


def resampled(labels, pixel, shift_mm=(0.4, 0.3, 1)):
    return sitk.Resample(labels, SCAN, sitk.TranslationTransform(3, shift_mm), sitk.sitkLinear, 0, pixel)


@pytest.mark.parametrize("pixel", [sitk.sitkFloat32, sitk.sitkUInt8])
@pytest.mark.parametrize("label", [2, 3, 255])
@pytest.mark.parametrize("drawn_mm", [1, 3])
def test_lesions_that_were_resampled_linearly_are_refused(tmp_path, pixel, label, drawn_mm):
    drawn = ball(volume(shape=(16, 60, 60), spacing=(drawn_mm, drawn_mm, 3)), radius_mm=8)
    save(tmp_path, "p.mha", resampled(drawn * label, pixel))
    row = checked(tmp_path, lesion_mask="{patient}.mha")["p"]
    assert (row["lesions_ml"], "linear" in row["problems"][0]) == (None, True)


def test_a_gland_of_255_that_was_resampled_linearly_is_refused_and_one_in_grey_zones_is_not(tmp_path):
    save(tmp_path, "p.mha", resampled(GLAND * 255, sitk.sitkUInt8))
    assert "linear resampling" in checked(tmp_path, prostate_mask="{patient}.mha")["p"]["problems"][0]
    save(tmp_path, "p.mha", painted(GLAND, INNER) * 100)
    assert checked(tmp_path, prostate_mask="{patient}.mha")["p"]["prostate_ml"] == ml(GLAND)


def test_probabilities_and_lesions_that_only_touch_are_read(tmp_path):
    save(tmp_path, "p.mha", resampled(INNER, sitk.sitkFloat32))
    assert checked(tmp_path, lesion_mask="{patient}.mha")["p"]["lesions_ml"] == [pytest.approx(ml(INNER, 2), rel=0.05)]
    save(tmp_path, "p.mha", painted(INNER, LESION))
    assert len(checked(tmp_path, lesion_mask="{patient}.mha")["p"]["lesions_ml"]) == 2


def test_a_lesion_far_from_the_gland_is_noted(tmp_path):
    save(tmp_path, "p_gland.mha", GLAND)
    save(tmp_path, "p_lesion.mha", LESION | NODE | ball(SCAN, (0, -22, 0), 3))
    (note,) = checked(tmp_path, prostate_mask="{patient}_gland.mha", lesion_mask="{patient}_lesion.mha")["p"]["notes"]
    assert note.startswith("lesion 2 is 2") and "mm from the gland" in note


TALL = volume(shape=(32, 60, 60), spacing=(1.5, 1.5, 3))


def column(first, stop):
    values = np.zeros((32, 60, 60), np.uint8)
    values[first:stop, 15:45, 15:45] = 1
    return like(TALL, values)


@pytest.mark.parametrize(("first", "stop"), [(0, 20), (6, 26), (12, 32), (0, 19)])
def test_the_margin_is_cropped_before_the_base_or_apex(first, stop):
    scan, grid = preprocessing.orient(sitk.Cast(TALL, sitk.sitkFloat32)), Grid("prostate", (1, 2, 2))
    cutout = preprocessing.cut_out(scan, np.zeros((11, 11, 11)), column(first, stop), grid)
    lowest = cutout.start_zyx[0] + cutout.first_zyx[0]
    highest = lowest + (len(cutout.region) - 1) * cutout.step_zyx[0]
    assert lowest < first - 0.3 and highest > stop - 0.7


@pytest.mark.parametrize(
    ("stop", "words"),
    [
        (20, None),
        (23, "is 54 mm from bottom to top and the network's grid 60 mm, so that fits, and 4 mm of its margin"),
        (27, "is 66 mm from bottom to top and the network's grid 60 mm, so 6 mm is cropped, 9.0% of its volume"),
    ],
)
def test_the_note_says_how_much_the_grid_crops(tmp_path, stop, words):
    save(tmp_path, "mri/p.mha", TALL)
    save(tmp_path, "p.mha", column(5, stop))
    notes = checked(tmp_path, prostate_mask="{patient}.mha")["p"]["notes"]
    assert len(notes) == bool(words)
    assert all(words in note for note in notes), notes
