import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.metrics import log_loss, roc_auc_score

from client.site import Site
from common.clinical.layout import Layout
from common.clinical.table import read_table
from common.errors import UserError
from common.imaging import preprocessing as steps
from common.imaging.grid import Grid
from common.imaging.nyul import on_standard_scale
from common.imaging.reading import read_volume
from common.locks import holding
from common.models.organ_net import OrganNet
from common.storage import read_arrays
from server.report.page import write_report
from tests.exams import read_series
from tests.studies import QUICK, SMALL, edit_table, model_bytes, patients, replace_in, results, run


def cutout(sites, site, patient, grid):
    scan = steps.orient(read_series((sites / site / "mri" / patient).iterdir()))
    mask = read_volume(sites / site / "masks" / f"{patient}_prostate.nii.gz")
    return steps.cut_out(scan, steps.fit_correction(scan), mask, grid)


def score_from_files(sites, model, site, names):
    """Probabilities and labels, from nothing but the model's folder and the dense network."""
    info = json.loads((model / "model.json").read_text())
    grid = Grid(**info["grid"])
    network = OrganNet(grid.shape, info["norm"]).eval()
    network.load_state_dict(safetensors.torch.load_file(model / "model.safetensors"))
    volumes = np.zeros((len(names), 1, *grid.shape), np.float32)
    for volume, name in zip(volumes, names, strict=True):
        voxels, box = steps.network_input(cutout(sites, site, name, grid), np.array(info["landmarks"]), grid)
        volume[0][box.slices] = voxels
    labels = {p.id: p.epe for p in read_table(sites / site / "clinical.csv", Layout()).patients}
    return network(torch.from_numpy(volumes)).sigmoid().tolist(), [labels[name] for name in names]


def test_the_model_folder_alone_gives_the_held_out_auc(finished, pristine):
    scores, labels = score_from_files(pristine, finished / "models/epe", "west", patients("west"))
    task = results(finished)
    assert task["sites"]["west"]["auc"]["value"] == pytest.approx(roc_auc_score(labels, scores))
    assert task["pooled"]["held_out"]["auc"] == task["sites"]["west"]["auc"]
    scored = (score_from_files(pristine, finished / "models/epe", s, patients(s, "test")) for s in ("north", "east"))
    scores, labels = map(np.concatenate, zip(*scored, strict=True))
    pooled = task["pooled"]["test"]
    assert pooled["auc"]["value"] == pytest.approx(roc_auc_score(labels, scores), abs=pooled["auc_error_bound"] + 1e-9)


def test_the_saved_model_is_the_round_with_the_least_validation_loss(sites):
    # Training to one label and validating on the other makes later rounds worse.
    for site in ("north", "east"):
        contrary = {*patients(site, "validation"), patients(site, "train")[0]}
        edit_table(sites, site, lambda row, contrary=contrary: {"epe": int(row["patient"] in contrary)})
    folder = run(sites, kinds=["epe"], rounds=5, norm="group", learning_rate=1e-4)
    losses = [row["validation_loss"] for row in results(folder)["history"]]
    assert results(folder)["chosen_round"] == 1 + np.argmin(losses) < 5
    scored = [score_from_files(sites, folder / "models/epe", s, patients(s, "validation")) for s in ("north", "east")]
    scores, labels = np.concatenate(scored, axis=1)
    assert min(losses) == pytest.approx(log_loss(labels, scores, labels=[0, 1]), rel=5e-3)  # It may be in bfloat16.
    assert sorted(losses)[1] > 1.01 * min(losses)


def test_landmarks_are_the_mean_over_the_training_patients_of_all_sites(finished, pristine):
    info = json.loads((finished / "models/epe/model.json").read_text())
    cutouts = [cutout(pristine, s, p, Grid(**info["grid"])) for s in ("north", "east") for p in patients(s, "train")]
    expected = np.mean([on_standard_scale(c.landmarks) for c in cutouts], axis=0)
    assert info["landmarks"] == pytest.approx(expected, abs=1e-4)
    assert info["training_sites"] == ["north", "east"]


def change_patients(sites, site, names):
    """Flip their labels, and give them other images."""
    edit_table(sites, site, lambda r: r["patient"] in names and {k: 1 - int(r[k]) for k in ("epe", "svi")})
    for name in names:
        for file in (sites / site / "mri" / name).iterdir():
            content = file.read_bytes()
            pixels = np.frombuffer(content[-8000:], np.uint16)
            file.write_bytes(content[:-8000] + (pixels[::-1] // 2).tobytes())


def test_test_and_held_out_patients_change_no_weight(sites, finished):
    for site in ("north", "east"):
        change_patients(sites, site, patients(site, "test"))
    change_patients(sites, "west", patients("west")[:6])
    shutil.rmtree(sites / "north/mri" / patients("north", "test")[0])
    folder = run(sites)
    assert model_bytes(folder) == model_bytes(finished)
    assert results(folder)["sites"] != results(finished)["sites"]


def test_one_training_patient_or_the_seed_does_change_the_weights(sites, finished):
    key = "models/epe/model.safetensors"
    assert model_bytes(run(sites, "seed", kinds=["epe"], seed=2))[key] != model_bytes(finished)[key]
    assert model_bytes(run(sites, "alone", kinds=["epe"]))[key] == model_bytes(finished)[key]
    change_patients(sites, "north", patients("north", "train")[:1])
    assert model_bytes(run(sites, kinds=["epe"]))[key] != model_bytes(finished)[key]


def last_weights(folder):
    return read_arrays(folder / "checkpoints/epe.safetensors")[0]["weights"]


def test_fedavg_is_the_mean_of_the_sites_own_models_weighted_by_patients(sites):
    # A start model fixes the landmarks, so a site's round is the same alone as in company.
    run(sites, "start", kinds=["epe"], rounds=1)
    study = {"kinds": ["epe"], "rounds": 1, "start_from": "../start/models/epe", "wire_bits": 32}
    alone = [last_weights(run(sites, site, train=[site], **study)) for site in ("north", "east")]
    counts = [len(patients(site, "train")) for site in ("north", "east")]
    assert counts[0] != counts[1]
    expected = np.average(alone, axis=0, weights=counts)
    np.testing.assert_allclose(last_weights(run(sites, **study)), expected, rtol=1e-6, atol=2e-7)


def test_a_round_takes_half_the_bytes_and_moves_the_model_as_with_all(sites, monkeypatch):
    run(sites, "start", kinds=["epe"], rounds=1)  # Its weights are already rounded, so both runs take the same steps.
    study, sizes = (
        {"kinds": ["epe"], "rounds": 1, "start_from": "../start/models/epe", "train": SMALL, "held_out": []},
        [],
    )
    full, handle = last_weights(run(sites, "full", wire_bits=32, **study)), Site.handle

    def measured(site, request):
        reply = handle(site, request)
        if any(
            item["question"] == "Train" and item["step"] == "answer" for item in json.loads(request.header)["items"]
        ):
            sizes.append(sum(len(p.header) + sum(a.nbytes for a in p.arrays.values()) for p in (request, reply)))
        return reply

    monkeypatch.setattr(Site, "handle", measured)
    assert 0 < np.abs(last_weights(run(sites, **study)) - full).max() < 0.05 * QUICK["epe"]["learning_rate"]
    assert [size / (2 * full.nbytes) for size in sizes] == pytest.approx([0.5] * len(SMALL), abs=0.01)


def test_fedadam_optimises_parameters_but_averages_running_statistics(sites):
    averaged, adam = (
        safetensors.torch.load_file(
            run(sites, s, kinds=["epe"], rounds=1, strategy=s, wire_bits=32) / "models/epe/model.safetensors"
        )
        for s in ("fedavg", "fedadam")
    )
    for name in averaged:
        if "num_batches" not in name:
            assert torch.equal(averaged[name], adam[name]) == ("running" in name), name


def test_fedprox_keeps_a_site_nearer_to_the_joint_model(sites):
    start = last_weights(run(sites, "start", kinds=["epe"], rounds=1))
    study = {"kinds": ["epe"], "rounds": 1, "local_epochs": 3, "start_from": "../start/models/epe"}
    free = last_weights(run(sites, "free", **study))
    held = last_weights(run(sites, "held", strategy="fedprox", proximal_mu=1000, **study))
    parameters = slice(3_000_000)
    assert np.linalg.norm((held - start)[parameters]) < 0.5 * np.linalg.norm((free - start)[parameters])


def test_stages_and_the_schedule_run_across_rounds(sites):
    folder = run(sites, rounds=8, plateau_epochs=1)
    assert [row["balance"] for row in results(folder, "svi")["history"]] == [1, 1, 3, 3, 6, 6, 10, 10]
    history = results(folder)["history"]
    best = np.inf
    for row, following in zip(history, history[1:], strict=False):  # noqa: RUF007
        gained = row["training_loss"] < best - 1e-3
        best = row["training_loss"] if gained else best
        assert following["learning_rate"] == row["learning_rate"] / (1 if gained else 2)
    assert history[-1]["learning_rate"] < history[0]["learning_rate"]


def test_a_validation_threshold_lies_midway_between_the_classes(sites):
    names = patients("north")[:6]
    edit_table(sites, "north", lambda row: {"split": "validation" if row["patient"] in names else "train"})
    folder = run(sites, kinds=["epe"], train=["north"], rounds=1, threshold="validation")
    scores, labels = map(np.array, score_from_files(sites, folder / "models/epe", "north", names))
    logits = np.log(scores / (1 - scores))
    middle = (logits[labels].mean() + logits[~labels].mean()) / 2
    assert results(folder)["threshold"] == pytest.approx(1 / (1 + np.exp(-middle)), abs=1e-5)


def test_a_start_model_must_fit_and_is_never_held_out_where_it_trained(sites, finished):
    start = str(finished / "models/epe")
    with pytest.raises(UserError, match="trained at east, which therefore cannot be held out"):
        run(sites, kinds=["epe"], train=["north"], held_out=["east"], start_from=start)
    with pytest.raises(UserError, match='norm = "batch"'):
        run(sites, kinds=["epe"], norm="group", start_from=start)
    with pytest.raises(UserError, match="is not a model's folder"):
        run(sites, kinds=["epe"], start_from="nowhere")
    folder = run(sites, kinds=["epe"], train=["west"], held_out=[], rounds=1, start_from=start)
    info, before = (json.loads((f / "models/epe/model.json").read_text()) for f in (folder, finished))
    assert info["training_sites"] == ["north", "east", "west"]
    assert info["landmarks"] == before["landmarks"]


def test_at_the_default_policy_small_groups_are_withheld_and_named(sites):
    for site in ("north", "east", "west"):
        replace_in(sites / f"{site}.toml", "min_patients = 1", "")
    task = results(run(sites, kinds=["svi"], rounds=2, threshold="validation"), "svi")
    assert task["sites"]["west"]["auc"] == {
        "value": None,
        "reason": "withheld: fewer than 5 positive or negative patients",
    }
    assert task["sites"]["west"]["positives"] is None
    assert task["chosen_round"] == 2
    assert "The classes could not be described apart, so the threshold is the mean score." in task["notes"]
    assert "north gave no validation loss (withheld: fewer than 5 patients)." in task["notes"]


def test_a_one_class_site_trains_and_is_named(sites):
    for site in ("east", "west"):
        edit_table(sites, site, lambda row: {"epe": 0})
    task = results(run(sites, kinds=["epe"], rounds=1))
    assert task["notes"] == ["Every training patient at east is negative. It still trains; check its label column."]
    west = task["sites"]["west"]
    assert west["auc"] == {"value": None, "reason": "undefined: every patient is of one class"}
    assert west["specificity"]["value"] == west["accuracy"]["value"] is not None


def test_one_class_everywhere_is_refused_and_the_same_folder_works_once_it_is_mended(sites, finished):
    table = (sites / "north/clinical.csv").read_bytes()
    edit_table(sites, "north", lambda row: {"epe": 0})
    with pytest.raises(UserError, match="Every training patient at north is negative for epe"):
        run(sites, train=["north"])
    (sites / "north/clinical.csv").write_bytes(table)
    assert model_bytes(run(sites)) == model_bytes(finished)


def test_divergence_is_refused(sites):
    with pytest.raises(UserError, match="training diverged"):
        run(sites, kinds=["epe"], learning_rate=1e3)


def test_two_runs_cannot_share_a_folder_or_a_site(sites):
    for folder in (sites.parent / "run", sites / "state/east"):
        with holding(folder), pytest.raises(UserError, match="Another process is using"):
            run(sites)


def test_a_folder_with_other_work_in_it_is_left_alone(sites):
    (sites.parent / "run").mkdir()
    (sites.parent / "run/report.html").write_text("mine")
    with pytest.raises(UserError, match="is not a run's folder"):
        run(sites)
    assert (sites.parent / "run/report.html").read_text() == "mine"


def test_no_patient_id_or_path_reaches_the_coordinator(finished):
    files = [file for file in finished.rglob("*") if file.is_file()]
    assert len(files) > 10
    for file in files:
        content = file.read_bytes()
        assert not any(secret in content for secret in (b"north-00", b"east-00", b"west-00", b"clinical.csv")), file


def test_sites_delete_their_working_files_when_a_run_ends(finished):
    assert {p.name for p in finished.parent.glob("sites/state/*/runs/*/*")} == {
        "cohorts.json",
        "outputs",
        "promises-v1.bin",
    }


def test_an_existing_model_is_scored_at_a_new_site_without_training(sites, finished):
    scored = run(sites, kinds=["epe"], train=[], rounds=0, start_from=str(finished / "models/epe"))
    assert results(scored)["sites"]["west"] == results(finished)["sites"]["west"]
    assert "Train" not in (sites / "state/west/audit.jsonl").read_text()
    assert "An existing eight-layer 3D network was scored" in write_report(scored).read_text()


def test_an_analysis_of_a_finished_runs_scores_needs_no_training_or_scoring(finished, tmp_path, monkeypatch):
    copy = shutil.copytree(finished.parent, tmp_path / "copy")
    monkeypatch.setattr("common.tasks.organ.questions.network_with", pytest.fail)
    run(copy / "sites", extra='analysis = [{kind = "roc", outcome = "epe", scores = ["epe_score", "psa"]}]')
    added = json.loads((copy / "run/results.json").read_text())["analyses"]["roc"]
    assert added["post_hoc"]
    assert (
        added["scores"]["epe_score"]["sites"]["west"]["auc"]["value"]
        == results(finished)["sites"]["west"]["auc"]["value"]
    )
    assert (results(copy / "run"), model_bytes(copy / "run")) == (results(finished), model_bytes(finished))
