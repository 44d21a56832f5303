"""Cohorts on which the usual shortcuts mislead, with the answers that they should get."""

import json

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.default_analysis import hospital, run_study
from benchmarks.tabular import analyse, by_site, cohort, write_analyses, write_sites
from common.clinical.record import DAYS_IN_MONTH
from server.report.page import write_report
from server.simulation import simulate
from tests.references import close, cox

COX = {"kind": "cox", "covariates": ["x"]}


def text_of(folder):
    return " ".join(write_report(folder / "run").read_text().split())


@pytest.fixture
def confounded():
    """The marker is higher at the sites that see more EPE, and says nothing of it within any."""
    random, level = np.random.default_rng(3), np.repeat([-1, 0, 1], 600)
    columns = {"marker": random.normal(level), "epe": (random.random(1800) < expit(1.3 * level)) * 1}
    return pd.DataFrame(columns | {"site": np.repeat(list("abc"), 600)})


def test_a_marker_with_no_effect_has_an_odds_ratio_of_one(tmp_path, confounded):
    logistic = {"kind": "logistic", "outcome": "epe", "covariates": ["marker"]}
    results = analyse(tmp_path, by_site(confounded), logistic, logistic | {"name": "shared", "intercept": "shared"})
    own, shared = (results[name]["terms"]["marker"]["ratio"] for name in ("logistic", "shared"))
    assert 0.85 < own["low"] < 1 < own["high"] < 1.15 < 1.4 < shared["low"]
    assert list(results["logistic"]["terms"]) == ["marker"]


def test_the_auc_within_sites_leads(tmp_path, confounded):
    found = analyse(tmp_path, by_site(confounded), {"kind": "roc", "outcome": "epe", "scores": ["marker"]})["roc"]
    pooled, sites = found["scores"]["marker"]["pooled"]["everyone"], [rows for _, rows in confounded.groupby("site")]
    pairs = [rows.epe.sum() * (1 - rows.epe).sum() for rows in sites]
    within = np.average([roc_auc_score(rows.epe, rows.marker) for rows in sites], weights=pairs)
    assert pooled["auc_within_sites"]["value"] == close(within)
    assert within < 0.53 < 0.63 < pooled["auc"]["value"]
    text = text_of(tmp_path)
    assert text.index(f"{within:.2f} <span") < text.index(f"{pooled['auc']['value']:.2f} <span")


def survival_at(rows, years):
    return KaplanMeierFitter().fit(rows.followup_days, rows.recurrence).predict(12 * years * DAYS_IN_MONTH)


@pytest.mark.parametrize("seed", range(8))
def test_two_sites_give_five_year_survival_for_groups_of_60_to_100(tmp_path, seed):
    frame = cohort([90, 70], seed, step_days=1)
    found = analyse(tmp_path, by_site(frame), {"kind": "kaplan_meier", "by": ["treatment"]})["kaplan_meier"]
    for treatment, rows in frame.groupby("treatment"):
        curve = found["by"]["treatment"]["groups"][treatment]
        assert curve["rates"]["5"]["value"] == close(survival_at(rows, 5), 0.03)
        assert curve["rates"]["5"]["value"] <= curve["rates"]["3"]["value"]


@pytest.mark.parametrize("sizes", [[400, 300, 250], [950]])
def test_500_recurrences_give_a_fine_curve(tmp_path, sizes):
    frame = cohort(sizes, 1, step_days=1)
    frame = frame[frame.recurrence.cumsum() <= 500]
    (by,) = analyse(tmp_path, by_site(frame), {"kind": "kaplan_meier"})["kaplan_meier"]["by"].values()
    (curve,) = by["groups"].values()
    assert (curve["events"], len(curve["months"]) >= 20) == (500, True)
    for years in (1, 3, 5):
        assert curve["survival"][curve["months"].index(12 * years)] == close(survival_at(frame, years), 0.01)


@pytest.mark.parametrize("kind", ["logistic", "trees"])
def test_a_rare_outcome_is_found(tmp_path, kind):
    frame = cohort([900, 800, 700])
    frame["svi"] = (np.random.default_rng(0).random(2400) < expit(1.1 * frame.x - 3.4)) * 1
    analysis = {"kind": kind, "outcome": "svi", "covariates": ["x"]} | ({"predict": True} if kind == "logistic" else {})
    results = analyse(tmp_path, by_site(frame), analysis, analysis | {"name": "half", "threshold": "half"})
    chosen, half = (results[name]["pooled"]["test"] for name in (kind, "half"))
    assert frame.svi.mean() < 0.1
    assert min(chosen["sensitivity"]["value"], chosen["specificity"]["value"]) > 0.55
    assert half["sensitivity"].get("at_most", half["sensitivity"]["value"]) < 0.2


def test_imaging_that_is_noise_moves_nobody(tmp_path):
    frames = {name: hospital(name, 700, 5) for name in "abc"}
    for seed, frame in enumerate(frames.values()):
        frame[["given_epe", "given_svi"]] = np.random.default_rng(seed).normal(-0.6, 1, (700, 2))
    points = 'kind = "risk_groups", name = "points", imaging = "points", compare = [["nccn", "nccn_imaging"]]'
    results = run_study(tmp_path, frames, extra=f"analysis = [{{{points}}}]")[0]["analyses"]
    fitted, points = (results[name]["comparisons"][0] for name in ("risk_groups", "points"))
    assert (fitted["reclassification"]["up"], fitted["reclassification"]["down"]) == (0, 0)
    assert (fitted["group_nri"]["nri"]["value"], fitted["c_index"]["difference"]["value"]) == (0, 0)
    assert points["reclassification"]["up"] + points["reclassification"]["down"] > 100


def test_a_site_that_lacks_a_covariate_is_named(tmp_path, capsys):
    frame = cohort([70, 60, 50, 315])
    frame.loc[frame.site == "s3", "x"] = np.nan
    found = analyse(tmp_path, by_site(frame), COX)["cox"]
    assert (found["patients"], found["left_out"], found["absent_sites"]) == (180, 315, {"s3": ["x"]})
    assert found["terms"]["x"]["coefficient"]["value"] == close(cox(frame, ["x"]).params_.x)
    assert "s3 has no part in it, since none of its patients has x" in text_of(tmp_path)
    readiness = [line for line in capsys.readouterr().err.splitlines() if "cox" in line]
    assert any("s3" in line for line in readiness)


def test_the_flow_counts_the_ineligible_of_all_sites(tmp_path):
    frame = cohort([130, 120, 110, 30]).assign(treatment="prostatectomy")
    frame.loc[[*range(33), *range(130, 198), 250, 251], "treatment"] = "radiotherapy"
    write_sites(tmp_path, sites := by_site(frame))
    study = write_analyses(tmp_path, sites, [COX], extra='eligibility = {treatments = ["prostatectomy"]}')
    (flow,) = json.loads((simulate(study, tmp_path, tmp_path / "run") / "results.json").read_text())["flow"].values()
    assert flow["left_out"]["treatments"] == {"patients": 103, "rounded": False, "under": None}
    by_site_too = [own["left_out"].get("treatments", {}).get("patients") for own in flow["sites"].values()]
    assert by_site_too == [35, 70, 0, None]
    assert "103 another treatment" in text_of(tmp_path) + (tmp_path / "run/figures/flow.svg").read_text()


def test_labels_read_from_the_mri_are_kept_apart_and_findings_at_surgery_are_named(tmp_path):
    frames = {"a": hospital("a", 300, 1), "b": hospital("b", 50, 1)}
    analyses = 'analysis = [{kind = "cox", name = "before", covariates = ["age", "margin"]}]'
    results = run_study(tmp_path, frames, ["a"], f"default_analyses = false\n{analyses}")[0]
    figures = results["tasks"]["epe"]["pooled"]["held_out"]["label_sources"]["figures"]
    for source, column in {"other": "epe_pathology", "mri": "epe_mri"}.items():
        rows = frames["a"][frames["a"].epe_pathology.isin(["0", "1"]) == (source == "other")]
        assert figures[source]["auc"]["value"] == close(roc_auc_score(rows[column] == "1", rows.given_epe))
    assert results["analyses"]["before"]["after_surgery"] == ["margin"]
    text = text_of(tmp_path)
    assert "agreement with the reader, not accuracy" in text
    assert "Known only after surgery" in text


@pytest.mark.parametrize("settings", [{"variables": ["age", "psa"]}, {"by": []}, {"variables": ["epe"], "by": []}])
def test_any_cohort_table_runs(tmp_path, settings):
    frame = cohort([70, 60, 50]).assign(psa=lambda rows: np.exp(rows.x + 2))
    found = analyse(tmp_path, by_site(frame), {"kind": "cohort"} | settings)["cohort"]
    assert found["error"] is None
    assert set(settings.get("variables", ["age"])) <= set(found["tables"]["site"]["lines"])
