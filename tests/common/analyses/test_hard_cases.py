"""Degenerate data, and what the rules on small groups make of analyses."""

import json
import subprocess
import sys

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from sklearn.metrics import roc_auc_score

from benchmarks.tabular import analyse, by_site, cohort, write_analyses, write_sites
from common.clinical.record import DAYS_IN_MONTH
from common.errors import UserError
from common.protocol.study import Study
from server.report.page import write_report
from tests.references import close, cox, stratified_c
from tests.studies import command

COX = {"kind": "cox", "covariates": ["x"]}


@pytest.fixture
def frame():
    return cohort([70, 60, 50])


def sent(folder, site):
    """Each item of each reply in the site's audit log, with what it said in the clear."""
    entries = map(json.loads, (folder / f"state/{site}/audit.jsonl").read_text().splitlines())
    return [
        item | said for entry in entries for item, said in zip(entry["items"], entry["reply"]["items"], strict=True)
    ]


def test_a_site_with_one_class_or_no_pairs_is_undefined_and_pooled_figures_stay_right(tmp_path, frame):
    frame.loc[frame.site == "s1", ["epe", "recurrence"]] = 0
    analyses = {"kind": "roc", "outcome": "epe", "scores": ["x"]}, {"kind": "risk_groups", "scores": ["x"]}
    results = analyse(tmp_path, by_site(frame), *analyses)
    ranked, timed = results["roc"]["scores"]["x"], results["risk_groups"]["scores"]["x"]
    assert ranked["sites"]["s1"]["auc"] == {"value": None, "reason": "undefined: every patient is of one class"}
    assert timed["sites"]["s1"]["c_index"]["reason"] == "undefined: no pair of its patients can be compared"
    assert ranked["pooled"]["everyone"]["auc"]["value"] == close(roc_auc_score(frame.epe, frame.x), 0.002)
    assert timed["c_index"]["value"] == close(stratified_c(frame, frame.x))


def test_a_perfect_risk_score_has_a_c_index_of_one(tmp_path, frame):
    frame["x"] = frame.recurrence - frame.followup_days
    found = analyse(tmp_path, by_site(frame), {"kind": "risk_groups", "scores": ["x"]})["risk_groups"]["scores"]["x"]
    assert (found["c_index"]["value"], found["sites"]["s0"]["c_index"]["value"]) == (1, 1)
    assert 0.9 < found["c_index"]["low"] < 1


@pytest.mark.parametrize(("kind", "outcome"), [("cox", "recurrence"), ("logistic", "epe")])
def test_a_covariate_that_cannot_be_fitted_is_named_and_a_penalty_fits_it(tmp_path, frame, kind, outcome):
    frame = frame.assign(same=7.5, twice=2 * frame.x + 1, leak=frame[outcome], partly=frame[outcome] * (frame.age > 70))
    frame["ranks"] = frame[outcome] + frame.age / 100 if kind == "logistic" else frame.recurrence - frame.followup_days
    frame["partly"] = frame.partly if kind == "logistic" else (1 - frame.recurrence) * (frame.age > 70)
    said = {"same": "same is constant", "twice": "x and twice are collinear"}
    said |= {name: f"{name} separates" for name in ("leak", "partly", "ranks")}
    base = {"kind": kind} | ({"outcome": outcome} if kind == "logistic" else {})
    analyses = [base | {"name": name, "covariates": ["x", name]} for name in said]
    analyses.append(base | {"name": "ridge", "covariates": ["x", *said], "penalty": 0.1})
    results = analyse(tmp_path, by_site(frame), *analyses)
    assert [results[name]["error"][: len(words)] for name, words in said.items()] == list(said.values())
    assert results["ridge"]["terms"]["leak"]["coefficient"]["value"] > 0


def test_a_covariate_that_nobody_has_stops_the_study_before_it_starts(tmp_path, frame):
    with pytest.raises(UserError, match=r"(?s)value for psa\..*value for agee \(did you mean 'age'"):
        analyse(tmp_path, by_site(frame.assign(psa=np.nan)), COX | {"covariates": ["x", "psa", "agee"]})


def test_a_failed_analysis_ends_with_status_2_and_can_be_corrected(tmp_path, frame):
    write_sites(tmp_path, sites := by_site(frame.assign(same=3)))
    write_analyses(tmp_path, sites, [COX | {"name": "good"}, COX | {"covariates": ["x", "same"]}])
    done = command("server", "simulate", "study.toml", "--sites", ".", "--out", "run", cwd=tmp_path)
    assert (done.returncode, "cox: same is constant" in done.stderr) == (2, True)
    assert "Hazard ratio" in (tmp_path / "run/report.html").read_text()
    assert analyse(tmp_path, sites, COX | {"name": "good"}, COX)["cox"]["error"] is None


def test_an_analysis_added_to_a_finished_run_is_post_hoc_and_a_finished_one_is_fixed(tmp_path, frame):
    sites, later = by_site(frame), {"kind": "kaplan_meier", "by": ["treatment"]}
    first = analyse(tmp_path, sites, COX)
    second = analyse(tmp_path, sites, COX, later)
    assert (second["cox"], second["cox"]["post_hoc"], second["kaplan_meier"]["post_hoc"]) == (first["cox"], False, True)
    assert "Analysis kaplan_meier (post hoc)" in write_report(tmp_path / "run").read_text()
    assert analyse(tmp_path, sites, COX, later) == second
    with pytest.raises(UserError, match="the analysis cox changed"):
        analyse(tmp_path, sites, COX | {"covariates": ["age"]}, later)
    with pytest.raises(UserError, match="other patients, values or scans"):
        analyse(tmp_path, by_site(frame.assign(x=-frame.x)), COX, later)


def test_a_study_of_analyses_alone_never_imports_torch(tmp_path, frame):
    write_sites(tmp_path, sites := by_site(frame))
    write_analyses(tmp_path, sites, [COX, {"kind": "cohort"}])
    code = "import atexit, sys, server.cli; atexit.register(lambda: print('torch' in sys.modules)); server.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "simulate", "study.toml", "--sites", "."], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stdout.split()[-1]) == (0, b"False")


@pytest.mark.parametrize(
    ("analysis", "words"),
    [
        ({"kind": "coxph"}, "did you mean 'cox'"),
        (COX | {"penalti": 1}, "did you mean 'penalty'"),
        (COX | {"covariates": ["age > 60"]}, "must start with a letter"),
        (COX | {"covariates": ["age", "age"]}, "listed twice"),
        (COX | {"covariates": ["recurrence"]}, "is its outcome"),
        (COX | {"subgroups": ["psa"]}, "'psa' has no levels"),
        (COX | {"covariates": ["cox_score"], "predict": True}, "its own"),
        ({"kind": "kaplan_meier", "by": ["race"], "subgroups": ["treatment"]}, "only a model's calls and risk groups"),
        ({"kind": "logistic", "outcome": "age", "covariates": ["psa"]}, "not a yes or no"),
    ],
)
def test_a_mistake_in_an_analysis_is_named(analysis, words):
    with pytest.raises(ValueError, match=words):
        Study(name="s", train_sites=["a"], analysis=[analysis])


def test_an_outcome_of_the_sites_own_must_be_zeros_and_ones(tmp_path, frame):
    analyses = [{"kind": "logistic", "name": name, "outcome": name, "covariates": ["x"]} for name in ("own", "levels")]
    results = analyse(tmp_path, by_site(frame.assign(own=frame.epe, levels=frame.epe + 1)), *analyses)
    assert results["own"]["events"] == frame.epe.sum()
    assert "levels is not 0 or 1" in results["levels"]["error"]


def test_a_tiny_site_adds_to_masked_totals_and_says_no_number_in_the_clear(tmp_path):
    frame = cohort([70, 60, 2])
    analyses = [COX, {"kind": "kaplan_meier"}, {"kind": "cohort"}, {"kind": "roc", "outcome": "epe", "scores": ["x"]}]
    results = analyse(tmp_path, by_site(frame), *analyses)
    assert results["cox"]["patients"] == 132
    items = sent(tmp_path, "s2")
    assert {item["kind"] for item in items} == {"present", "summed", "withheld"}
    assert all(item["masked"] for item in items if item["kind"] == "summed")
    # The others' counts are rounded, so its own are not the total less theirs.
    sites = results["roc"]["scores"]["x"]["sites"]
    positives = frame.groupby("site").epe.sum()
    assert [site["positives"] for site in sites.values()] == [*(5 * round(n / 5) for n in positives[:2]), None]
    assert sites["s1"]["auc"]["value"] == round(roc_auc_score(frame.epe[70:130], frame.x[70:130]), 2)
    by_sites = results["cohort"]["tables"]["site"]
    assert [cell.get("mean") for cell in by_sites["lines"]["age"]["cells"].values()] == [
        *frame.groupby("site").age.mean().round()[:2],
        None,
    ]
    assert by_sites["lines"]["grade_group"]["cells"]["s0"]["rounded"]


def test_a_level_too_rare_in_the_total_is_merged_or_left_out(tmp_path, frame):
    frame = frame.assign(
        grade_group=np.where(frame.index < 3, 5, frame.grade_group.clip(1, 4)), rare=(frame.index < 4) * 1
    )
    analysis = COX | {"covariates": ["grade_group", "rare"], "categorical": ["grade_group"]}
    results = analyse(tmp_path, by_site(frame), analysis, {"kind": "kaplan_meier", "by": ["grade_group"]})
    assert list(results["cox"]["terms"]) == ["grade_group=2", "grade_group=3", "grade_group=4 or 5", "rare"]
    assert results["cox"]["terms"]["rare"]["coefficient"]["reason"].startswith("withheld")
    assert list(results["kaplan_meier"]["by"]["grade_group"]["groups"]) == ["1", "2", "3", "4 or 5"]


def test_a_subgroup_that_one_site_has_is_that_sites_to_release(tmp_path, frame):
    frame["treatment"] = np.where(frame.site == "s0", frame.treatment, "prostatectomy")
    results = analyse(tmp_path, by_site(frame), COX | {"subgroups": ["treatment"]})
    irradiated = frame[frame.treatment == "radiotherapy"]
    assert results["cox"]["parts"][1]["terms"]["x"]["coefficient"]["value"] == close(cox(irradiated, ["x"]).params_.x)


def test_two_sites_merge_cells_until_each_may_leave_in_the_clear(tmp_path):
    frame = cohort([200, 160])
    analyses = [COX, {"kind": "kaplan_meier", "by": ["epe"]}, {"kind": "roc", "outcome": "epe", "scores": ["x"]}]
    results = analyse(tmp_path, by_site(frame), *analyses)
    assert results["cox"]["terms"]["x"]["coefficient"]["value"] == close(cox(frame, ["x"]).params_.x)
    for label, curve in enumerate(results["kaplan_meier"]["by"]["epe"]["groups"].values()):
        rows, days = frame[frame.epe == label], np.array(curve["months"]) * DAYS_IN_MONTH
        recurred = rows[rows.recurrence == 1]
        assert len(days) > 1
        assert recurred.groupby(["site", days.searchsorted(recurred.followup_days)]).size().min() >= 5
        exact = KaplanMeierFitter().fit(rows.followup_days, rows.recurrence)
        assert curve["survival"] == close(list(exact.predict(days)), 0.02)
    pooled = results["roc"]["scores"]["x"]["pooled"]["everyone"]
    assert pooled["roc"]["coarsened"]
    assert 0 < abs(pooled["auc"]["value"] - roc_auc_score(frame.epe, frame.x)) <= 0.02 < pooled["auc_error_bound"]
    assert "steps were merged" in write_report(tmp_path / "run").read_text()


def test_of_two_sites_one_with_few_events_is_left_out_and_named(tmp_path):
    frame = cohort([80, 30])
    frame.loc[83:, "recurrence"], frame.loc[80:82, "recurrence"] = 0, 1
    found = analyse(tmp_path, by_site(frame), COX)["cox"]
    assert found["terms"]["x"]["coefficient"]["value"] == close(cox(frame[:80], ["x"]).params_.x)
    assert found["notes"] == ["s1 is left out of some figures (withheld: fewer than 5 positive or negative patients)."]


def test_the_strictest_sites_minimum_holds_for_a_total(tmp_path):
    sites = by_site(cohort([9, 8, 7]))
    write_sites(tmp_path, sites, min_patients=1)
    assert analyse(tmp_path / "lax", sites, COX, min_patients=1)["cox"]["patients"] == 24
    assert analyse(tmp_path / "strict", sites, COX, min_patients=20)["cox"]["reason"].startswith(
        "withheld: fewer than 20"
    )


def test_a_held_out_sites_column_has_no_small_cell(tmp_path):
    frame = cohort([90, 80, 70, 24])
    frame.loc[frame.site == "s3", "epe"] = [1] * 2 + [0] * 22
    results = analyse(tmp_path, by_site(frame), {"kind": "cohort"}, held_out=["s3"])["cohort"]
    lines = results["tables"]["split"]["lines"]
    assert min(filter(None, lines["grade_group"]["cells"]["held out"]["counts"].values())) >= 5
    assert lines["epe"]["cells"]["held out"]["counts"] == {"no": 25, "yes": 0}
    assert results["outcome_sources"] == dict.fromkeys(by_site(frame), "ready_made")
