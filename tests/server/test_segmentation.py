"""A study that segments, and what becomes of its masks at the sites."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance

from client.check import check
from client.config import read_config
from client.predicted_masks import PredictedMasks
from client.review import review
from common.errors import UserError
from common.imaging.whole_scan import dice, hausdorff_95_mm
from common.models.unet import dice_and_cross_entropy
from common.tasks.contouring.plan import plan
from server.report.page import write_report
from tests.exams import read_series
from tests.studies import SMALL, command, replace_in, results, run


@pytest.fixture
def copy(segmented, tmp_path):
    """The sites as that study left them, and a way to run EPE on them with its segmentation model."""
    sites = shutil.copytree(segmented[0], tmp_path / "sites")
    reuse = {"rounds": 0, "start_from": str(segmented[1] / "models/segmentation")}

    def again(out="run", **more):
        return run(sites, out, kinds=["segmentation", "epe"], rounds=1, segmentation=reuse | more)

    return sites, again


def test_a_site_with_only_gland_contours_trains_and_is_scored_on_the_gland(segmented):
    task = results(segmented[1], "segmentation")
    assert list(task["training_patients"]) == ["north", "east"]
    assert task["pooled"]["test"]["prostate_dice"]["value"] > 0.85
    assert task["sites"]["north"]["seminal_vesicle_dice"]["value"] > 0.7
    assert task["sites"]["east"]["seminal_vesicle_dice"]["reason"].startswith("undefined")
    assert task["sites"]["east"]["prostate_hd95_mm"]["value"] < 6


def test_sites_get_the_masks_that_they_lack_in_their_scans_geometry(segmented):
    sites, folder = segmented
    assert results(folder, "svi")["masks"] == {
        "north": {"supplied": 16},
        "east": {"unreviewed": 18},
        "west": {"unreviewed": 12},
    }
    assert results(folder, "epe")["masks"]["east"] == {"supplied": 18}
    mask = sitk.ReadImage(PredictedMasks.latest(sites / "state/west").file("west-0001", "prostate"))
    scan, truth = (
        read_series((sites / "west/mri/west-0001").iterdir()),
        sitk.ReadImage(sites / "west/masks/west-0001_prostate.nii.gz"),
    )
    assert mask.GetSize() == scan.GetSize()
    assert mask.GetOrigin() + mask.GetDirection() == pytest.approx(scan.GetOrigin() + scan.GetDirection(), abs=1e-4)
    assert dice(sitk.GetArrayFromImage(mask) > 0, sitk.GetArrayFromImage(truth) > 0) > 0.8
    assert "Predicted, unreviewed" in write_report(folder).read_text()


def test_each_site_has_the_models_and_a_page_that_names_its_patients(segmented):
    sites, folder = segmented
    for site in SMALL:
        (own,) = sites.glob(f"state/{site}/studies/*")
        for file in folder.glob("models/*/*"):
            assert (own / file.relative_to(folder)).read_bytes() == file.read_bytes()
        page = (own / "epe.html").read_text()
        assert f"{site}-00" in page and page.count("data:image/png") >= 2
    assert set(results(folder)["clusters"]["west"]) in ({"name", "statistic", "df", "p"}, {"value", "reason"})
    card, auc = (folder / "models/epe/README.md").read_text(), results(folder)["sites"]["west"]["auc"]["value"]
    assert all(words in card for words in ("synthetic", "not a medical device", "north (9)", f"| west | {auc:.2f} ("))


def test_a_study_waits_for_the_review_and_follows_it(copy):
    sites, again = copy
    config, masks = read_config(sites / "west.toml"), PredictedMasks.latest(sites / "state/west")
    with pytest.raises(UserError, match="west has predicted masks to review"):
        again(review=True)
    done = command("client", "check", "--site", "west.toml", "--json", cwd=sites)
    assert json.loads(done.stdout)["patients"][0]["predicted_masks"]["prostate"] == "unreviewed"
    assert "prostate: predicted, unreviewed" in (sites / "state/west/check.html").read_text()

    shutil.copy(sites / "west/masks/west-0002_prostate.nii.gz", masks.file("west-0002", "prostate"))
    with pytest.raises(UserError, match="'west-99' has no such"):
        review(config, ["west-99"], ["west-0001"], False, None)
    done = command("client", "review", "--site", "west.toml", "--reject", "west-0001", "--organ", "prostate", cwd=sites)
    assert "1 rejected, 1 reviewed, 10 unreviewed" in done.stdout
    review(config, [], [], True, None)
    assert results(again(review=True))["masks"]["west"] == {"reviewed": 11}
    assert "was rejected" in check(config, None)[0]["patients"][0]["problems"][0]
    assert (
        masks.file("west-0002", "prostate").read_bytes()
        == (sites / "west/masks/west-0002_prostate.nii.gz").read_bytes()
    )


def test_a_sites_own_mask_wins_even_if_it_fails_its_checks(copy):
    sites, again = copy
    replace_in(sites / "west.toml", "[policy]", 'prostate_mask = "own/{patient}.nii.gz"\n[policy]')
    (sites / "own").mkdir()
    for number, shift in ((1, 0), (2, 500)):
        mask = sitk.ReadImage(sites / f"west/masks/west-000{number}_prostate.nii.gz")
        mask.SetOrigin(np.add(mask.GetOrigin(), shift).tolist())
        sitk.WriteImage(mask, sites / f"own/west-000{number}.nii.gz")
    assert results(again())["masks"]["west"] == {"supplied": 1, "unreviewed": 10}


def test_purge_deletes_predicted_masks_models_and_pages(copy):
    sites, _ = copy
    assert command("client", "purge", "--site", "west.toml", cwd=sites).returncode == 0
    left = {file.name for file in (sites / "state/west").rglob("*") if file.is_file()}
    assert not [name for name in left if name.endswith((".gz", ".html", ".safetensors")) or name == "predicted.json"]


def test_dice_and_hausdorff_distance_are_monais():
    z, y, x = np.indices((12, 30, 30))
    one, other = ((3 * (z - 6)) ** 2 + (y - shift) ** 2 + (x - 15) ** 2 < r**2 for shift, r in ((14, 11), (17, 8)))
    pair = [torch.from_numpy(mask)[None, None] for mask in (one, other)]
    assert dice(one, other) == pytest.approx(compute_dice(*pair).item())
    expected = compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=(3, 1, 1))
    assert hausdorff_95_mm(one, other, np.array([3.0, 1, 1])) == pytest.approx(expected.item())


def test_an_organ_with_no_contour_teaches_nothing():
    logits = torch.randn(2, 2, 3, 4, 4, requires_grad=True)
    dice_and_cross_entropy(logits, torch.rand(logits.shape), torch.tensor([[1.0, 1], [1, 0]])).backward()
    assert logits.grad.flatten(2).any(2).tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("spacing", [(3, 0.5, 0.5), (1, 1, 1), (6, 0.3, 0.3), (0.6, 0.6, 4)])
@pytest.mark.parametrize("voxels", [2_000, 60_000, 3_000_000])
def test_a_plan_fits_its_budget_and_its_strides(spacing, voxels):
    found = plan(np.array(spacing), np.array([55, 50, 50]), np.array([80, 180, 180]), voxels, 8)
    smallest = np.divide(found.patch_zyx, np.prod(found.strides, axis=0))
    assert np.prod(found.patch_zyx) <= 1.5 * voxels
    assert (smallest % 1 == 0).all() and smallest.min() >= 3
    assert (np.array(found.spacing_mm_zyx) >= spacing).all()
