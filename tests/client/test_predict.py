import csv
import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from benchmarks.tabular import analyse, by_site, cohort
from client.predict import Models, UserError, patients_of_site, save_patient, single_patient
from common.explain.grad_cam import finest_needed, grad_cam
from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.loading import like
from common.imaging.organ import Organ
from common.models.organ_net import OrganNet
from common.storage import read_arrays
from tests.exams import read_series
from tests.studies import command, edit_table


@pytest.fixture(scope="module")
def models(segmented):
    return Models(segmented[1])


@pytest.fixture
def scan(segmented):
    return read_series((segmented[0] / "west/mri/west-0003").iterdir())


def kept(sites, site, kind):
    """The scores of the run's own evaluation."""
    arrays, note = read_arrays(next(sites.glob(f"state/{site}/runs/*/outputs/{kind}.safetensors")))
    return dict(zip(note["patients"], arrays["score"], strict=True))


def test_a_cohort_gets_the_runs_own_scores_and_a_bad_patient_stops_nobody(segmented, tmp_path):
    sites = shutil.copytree(segmented[0], tmp_path / "sites")
    shutil.rmtree(sites / "east/mri/east-0001")
    edit_table(sites, "east", lambda row: row["patient"] == "east-0002" and {"patient": "=1+1"})
    done = command("client", "predict", "--model", segmented[1], "--site", "east.toml", "--json", cwd=sites)
    rows = {row["patient"]: row for row in json.loads(done.stdout)["patients"]}
    assert "no file at" in rows.pop("east-0001")["problems"][0] and rows.pop("=1+1")["epe_score"] is None
    for kind in ("epe", "svi"):
        assert [row[f"{kind}_score"] for row in rows.values()] == pytest.approx(
            [kept(sites, "east", kind)[p] for p in rows], abs=1e-4
        )
    assert {(row["prostate_mask"], row["seminal_vesicle_mask"]) for row in rows.values()} == {
        ("supplied", "unreviewed")
    }
    assert {row["in_sample"] for row in rows.values()} == {True, False}
    table = {
        row["patient"]: row for row in csv.DictReader((sites / "predictions/predictions.csv").read_text().splitlines())
    }
    assert "'=1+1" in table and table["east-0005"]["nccn"] == rows["east-0005"]["nccn"] != ""


def test_dicom_nifti_and_reoriented_copies_of_a_bare_scan_score_alike(segmented, models, scan, tmp_path):
    paths = [segmented[0] / "west/mri/west-0003"]
    for order in (None, "RAI", "SPR"):
        paths.append(tmp_path / f"scan [{order}].nii.gz")
        sitk.WriteImage(sitk.DICOMOrient(scan, order) if order else scan, paths[-1])
    expected = {kind: kept(segmented[0], "west", kind)["west-0003"] for kind in ("epe", "svi")}
    peaks = []
    for path in paths:
        found = models.predict(single_patient(path))
        assert found.scores == pytest.approx(expected, abs=1e-4)
        folder, stored = save_patient(found, tmp_path / "out").parent, sitk.ReadImage(path) if path.is_file() else scan
        heat, mask = (sitk.ReadImage(folder / f"{name}.nii.gz") for name in ("svi_heat", "seminal_vesicle_mask"))
        for image in (heat, mask):
            assert image.GetSize() == stored.GetSize()
            assert image.GetOrigin() + image.GetDirection() == pytest.approx(
                stored.GetOrigin() + stored.GetDirection(), abs=1e-4
            )
        near = (
            sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(mask, squaredDistance=False, useImageSpacing=True)) < 12
        )
        values = sitk.GetArrayFromImage(heat)
        assert values[near].sum() == values.sum() > 0
        centre = np.tensordot(np.indices(values.shape), values, 3)[::-1] / values.sum()
        peaks.append(heat.TransformContinuousIndexToPhysicalPoint(centre.tolist()))
    assert np.ptp(peaks, axis=0).max() < 0.05


def test_one_patient_with_clinical_values(segmented, tmp_path):
    clinical = [
        "--age",
        "65",
        "--psa",
        "5",
        "--gleason",
        "3+5",
        "--clinical-t",
        "cT1c",
        "--cores-positive",
        "2",
        "--cores-total",
        "12",
    ]
    done = command(
        "client",
        "predict",
        segmented[0] / "west/mri/west-0003",
        "--model",
        segmented[1],
        *clinical,
        "--json",
        cwd=tmp_path,
    )
    (row,) = json.loads(done.stdout)["patients"]
    calls = row["epe_call"] + row["svi_call"]
    assert (row["nccn"], row["capra"], row["capra_imaging"]) == ("high", "2", str(2 + calls))
    assert row["nccn_imaging_group"] == ["unfavourable intermediate", "high", "very high"][calls]
    page = (tmp_path / "predictions/west-0003/page.html").read_text()
    assert page.count("data:image/jpeg") == 2 and "predicted, unreviewed" in page and "synthetic" in page


def test_a_scan_unlike_the_training_data_is_warned_of(segmented, scan, tmp_path):
    sitk.WriteImage(scan[:, :, ::2], tmp_path / "thick.nii")
    mask = segmented[0] / "west/masks/west-0003_prostate.nii.gz"
    models = Models(segmented[1] / "models/epe")
    assert models.predict(single_patient(segmented[0] / "west/mri/west-0003", prostate_mask=mask)).warnings == []
    (warning,) = models.predict(single_patient(tmp_path / "thick.nii", prostate_mask=mask)).warnings
    assert "its slice spacing is 6.6 mm" in warning
    assert "give one, or a segmentation model" in models.predict(single_patient(tmp_path / "thick.nii")).problems[0]


def test_a_scan_that_cannot_be_segmented_is_refused(segmented, scan, tmp_path):
    noise = np.random.default_rng(0).random(scan.GetSize()[::-1], np.float32)
    sitk.WriteImage(like(scan, noise), tmp_path / "noise.nii")
    done = command("client", "predict", "noise.nii", "--model", segmented[1], cwd=tmp_path)
    assert (done.returncode, "cannot segment the prostate" in done.stderr) == (2, True)
    assert not (tmp_path / "predictions").exists()


@pytest.mark.parametrize(
    ("clinical", "words"),
    [
        ({"gleason": "7"}, "3\\+4 or 4\\+3"),
        ({"psa": "high"}, "is not a number"),
        ({"cores_positive": 9, "cores_total": 6}, "more positive cores"),
    ],
)
def test_a_bad_clinical_value_is_named(tmp_path, clinical, words):
    with pytest.raises(UserError, match=words):
        single_patient(tmp_path, clinical=clinical)


def test_a_folder_with_no_model_or_a_damaged_one_is_named(segmented, tmp_path):
    with pytest.raises(UserError, match="holds no model"):
        Models(tmp_path)
    shutil.copytree(segmented[1] / "models/epe", tmp_path / "epe")
    shutil.copy(segmented[1] / "models/segmentation/model.safetensors", tmp_path / "epe")
    with pytest.raises(UserError, match="not those of one model"):
        Models(tmp_path)


def test_a_regression_scores_a_site_that_has_no_images(tmp_path):
    fit = {"kind": "logistic", "name": "fit", "outcome": "epe", "covariates": ["x", "treatment"], "predict": True}
    analyse(tmp_path, by_site(cohort([60, 50, 40])), fit)
    models, (_, patients) = Models(next(tmp_path.glob("state/s1/studies/*"))), patients_of_site(tmp_path / "s1.toml")
    assert {p.patient.id: models.predict(p).scores["fit"] for p in patients} == pytest.approx(
        kept(tmp_path, "s1", "fit")
    )


@pytest.mark.parametrize(("spacing", "layer"), [((1, 0.5, 0.5), 6), ((3, 1.5, 1.5), 3), ((10, 10, 10), 1)])
def test_the_default_layer_is_fine_enough_for_a_lesion(spacing, layer):
    grid = Grid("prostate", spacing)
    assert finest_needed(OrganNet(grid.shape), grid) == layer


@pytest.mark.parametrize("layer", [2, 8])
def test_grad_cam_is_the_activity_times_the_gradient_of_the_logit(layer):
    torch.manual_seed(0)
    network, voxels, seen = OrganNet((16, 64, 64)).eval(), torch.rand(16, 64, 64) + 0.1, []
    block = network.blocks[layer - 1]
    activity = block.activity
    block.activity = lambda x: seen.append(activity(x)) or seen[-1]
    logit = network(voxels[None, None])[0]
    expected = (torch.autograd.grad(logit, seen[0])[0] * seen[0]).sum(1, keepdim=True).relu().detach()
    expected = torch.nn.functional.interpolate(expected, voxels.shape, mode="trilinear")[0, 0]
    score, heat = grad_cam(network, Organ(voxels, Box.whole(voxels.shape)), layer)
    assert score == pytest.approx(logit.item(), abs=1e-6)
    assert heat == pytest.approx((expected / expected.max()).numpy(), abs=1e-3)
