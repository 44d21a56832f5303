"""The tasks on slices, lesions and radiomics, from the study that has every method."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from client.predict import Models, patients_of_site, save_patient
from common.errors import UserError
from common.imaging.recipes import RADIOMICS
from common.protocol.registry import TASKS
from common.protocol.study import Study
from common.storage import read_arrays
from server.report.outline import outline
from server.report.page import write_report
from server.simulation import simulate
from tests.canaries import REPEATED
from tests.disclosure import Watcher
from tests.studies import SMALL, model_bytes, patients, replace_in, results, run

KINDS = ("epe_slices", "lesion_cspca", "epe_radiomics", "recurrence_radiomics")


@pytest.fixture
def hospitals(every_method, tmp_path):
    return shutil.copytree(every_method[0], tmp_path / "sites")


def kept(sites, site, model):
    """By patient, from the site's latest run."""
    arrays, note = read_arrays(
        max(sites.glob(f"state/{site}/runs/*/outputs/{model}.safetensors"), key=lambda p: p.stat().st_mtime)
    )
    return dict(zip(note["patients"], arrays["score"], strict=True))


def test_predict_gives_the_runs_scores_but_for_cross_fitted_patients(hospitals, tmp_path):
    models, (_, everyone) = Models(hospitals / "simulated"), patients_of_site(hospitals / "east.toml")
    unseen, trained = (next(p for p in everyone[2:] if p.patient.id in patients("east", s)) for s in ("test", "train"))
    found, again = models.predict(unseen), models.predict(trained)
    assert found.problems == []
    for model in (*KINDS, "recurrence_radiomics.ridge", "clad", "epe_forest", "recurrence_combined"):
        assert found.scores[model] == pytest.approx(kept(hospitals, "east", model)[found.patient], abs=1e-5)
    for model in KINDS:
        same = again.scores[model] == pytest.approx(kept(hospitals, "east", model)[again.patient], abs=1e-7)
        assert same == (model == "epe_slices")
    assert (save_patient(found, tmp_path).parent / "lesion_cspca_heat.nii.gz").exists()


def test_no_model_holds_a_patients_row(every_method):
    folder, _ = every_method
    rows = [
        arrays[RADIOMICS][0]
        for file in folder.glob("state/*/cache/organs/*")
        if RADIOMICS in (arrays := read_arrays(file)[0])
    ]
    assert len(rows) > sum(SMALL.values())
    for kind in KINDS[2:]:
        files = folder / "simulated/models" / kind
        text = (files / "model.json").read_text()
        numbers = np.array(re.findall(r"-?\d+\.\d+(?:e[-+]\d+)?", text), float)
        info = json.loads(text)
        scaling = info["scalings"][0] if "scalings" in info else info["svm"]["basis"]["scaling"]
        for row in (row for row in rows if len(row) > max(scaling["features"])):
            own = row[scaling["features"]]
            for values in (own, (own - scaling["mean"]) / scaling["sd"]):
                assert not np.isclose(values[:, None], numbers, 1e-9, 0).any(axis=1).all()
    svm = json.loads((folder / "simulated/models/epe_radiomics/model.json").read_text())
    assert (svm["folds"], len(svm["svm"]["coefficients"])) == ([], 257)


def test_the_results_have_the_choices_and_the_report_has_one_table(hospitals):
    lesions = results(hospitals / "simulated", "lesion_cspca")
    assert lesions["margin_mm"] == max(lesions["margins"], key=lambda row: row["auc"]["value"])["margin_mm"]
    assert (lesions["retest"]["patients"], lesions["retest"]["icc"]["value"]) == (len(REPEATED), pytest.approx(1))
    assert sum(sum(fold["training_patients"].values()) for fold in lesions["folds"]) == 2 * lesions["patients"]
    write_report(hospitals / "simulated")
    sections = outline(json.loads((hospitals / "simulated/results.json").read_text()))
    files = [(type(block), block.name) for section in sections for block in section.blocks if hasattr(block, "name")]
    assert len(set(files)) == len(files)
    table = (hospitals / "simulated/tables/epe_comparison.csv").read_text()
    assert [line.partition(",")[0] for line in table.splitlines()[1:]] == [
        *(
            "3D network",
            "Slice network",
            "Radiomics SVM",
            "Decision tree",
            "Random forest",
            "Boosted trees",
            "Clinical model",
        )
    ]
    assert "guided Grad-CAM" in next(hospitals.glob("state/east/studies/*/lesion_cspca.html")).read_text()


def test_existing_models_are_scored_and_never_held_out_where_they_learnt(hospitals):
    before = {kind: kept(hospitals, "west", kind) for kind in KINDS}
    settings = {
        k: {"start_from": f"simulated/models/{k}"} | ({} if k == "epe_radiomics" else {"rounds": 0}) for k in KINDS
    }
    with pytest.raises(UserError, match="trained at west, which therefore cannot be held out"):
        run(hospitals, kinds=KINDS, train=[], **settings)
    folder = run(hospitals, kinds=KINDS, train=["west"], held_out=[], analyses=True, **settings)
    for kind in KINDS:
        assert [kept(hospitals, "west", kind)[p] for p in patients("west", "test")] == pytest.approx(
            [before[kind][p] for p in patients("west", "test")]
        )
    assert model_bytes(folder).items() <= model_bytes(hospitals / "simulated").items()
    assert "an existing model" in write_report(folder).read_text()


def test_the_selector_needs_masks_at_three_sites(sites):
    replace_in(sites / "west.toml", "prostate_mask =", "# =")
    with pytest.raises(UserError, match="Fewer than 3 sites have enough training patients with a prostate mask"):
        run(sites, kinds=["epe_slices"], train=SMALL, held_out=[])


@pytest.mark.parametrize(
    ("study", "words"),
    [
        ({"task": [{"kind": "epe_slices", "start_from": "a"}]}, "set rounds = 0"),
        ({"task": [{"kind": "epe_radiomics"}], "privacy": {"epsilon": 8}}, "DP-SGD cannot protect epe_radiomics"),
        ({"analysis": [{"kind": "nomogram", "outcome": "epe", "covariates": ["race"]}]}, "race is neither"),
    ],
)
def test_a_mistake_is_named(study, words):
    with pytest.raises(ValueError, match=words):
        Study(name="s", train_sites=["a"], **study)


def test_nobody_stands_out_in_any_task(hospitals, tmp_path, monkeypatch):
    """The hospitals are too small for the default minimum, so what must not stand out here is a single patient."""
    for site in SMALL:
        replace_in(hospitals / f"{site}.toml", "min_patients = 1", "min_patients = 2")
    table = next(hospitals.glob("east-*/clinical.csv"))
    rows = pd.read_csv(table, dtype=str)
    rows.loc[3, "svi"] = rows.loc[4, "psa"] = rows.loc[5, "treatment"] = None
    rows.loc[[6, 12], "recurrence"] = "1"  # Each third of the training patients needs two.
    rows.to_csv(table, index=False)
    watcher = Watcher(monkeypatch, 2)
    folder = simulate(hospitals / "study.toml", hospitals, tmp_path / "run")
    assert {figure.plugin for figure in watcher.exact} >= {*TASKS}
    assert watcher.leaks(folder) == []
