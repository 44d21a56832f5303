"""Whole studies under default privacy, small sites included, against what other tools make of the pooled rows."""

from collections import ChainMap

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import KaplanMeierFitter
from sklearn import metrics
from statsmodels.duration.survfunc import survdiff

from benchmarks import flamby, public_tables
from benchmarks.public_data import DATA, MISSING
from benchmarks.tabular import analyse, by_site, cohort
from common.clinical.record import DAYS_IN_MONTH
from tests.references import OUTCOME, close, cox, harrell, stratified_c, values

COVARIATES = ["age", "score", "margin"]
STUDIES = [
    [
        {"kind": "cox", "covariates": COVARIATES},
        {"kind": "cox", "name": "ridge", "covariates": COVARIATES, "penalty": 0.1},
    ],
    [
        {"kind": "logistic", "outcome": "margin", "covariates": ["age", "score"]},
        {
            "kind": "logistic",
            "name": "shared",
            "outcome": "margin",
            "covariates": ["age", "score"],
            "intercept": "shared",
        },
    ],
    [{"kind": "kaplan_meier", "by": ["margin"]}],
    [{"kind": "risk_groups", "scores": ["score"], "years": [3]}],
    [{"kind": "roc", "outcome": "margin", "scores": ["age"]}],
]
pytestmark = pytest.mark.filterwarnings("ignore::lifelines.exceptions.ConvergenceWarning")


def partition(seed):
    sizes = [60, 25, *np.random.default_rng(seed).integers(1, 5, 2 + seed), 40]
    return cohort(sizes, seed).rename(columns={"noisy": "score", "epe": "margin"})


@pytest.fixture(scope="module", params=["tcga_prad", "cleveland", "chimera", 1, 2, 3])
def study(request, tmp_path_factory):
    if isinstance(request.param, str) and not DATA.is_dir():
        pytest.skip(MISSING)
    frame = partition(request.param) if isinstance(request.param, int) else getattr(public_tables, request.param)()
    # In one study, an analysis whose complete cases are nearly another's would be given that one's.
    results = [analyse(tmp_path_factory.mktemp("study"), by_site(frame), *analyses) for analyses in STUDIES]
    return frame, dict(ChainMap(*results))


def assert_same_fit(found, coefficients, errors, log_likelihood):
    assert [term["coefficient"]["value"] for term in found["terms"].values()] == close(list(coefficients))
    assert [term["standard_error"] for term in found["terms"].values()] == close(list(errors))
    assert found["log_likelihood"] == close(log_likelihood)


@pytest.mark.parametrize(("name", "penalty"), [("cox", 0), ("ridge", 0.1)])
def test_cox(study, name, penalty):
    frame, results = study
    found, expected = results[name], cox(frame, COVARIATES, penalty=penalty)
    assert_same_fit(found, expected.params_, expected.standard_errors_, expected.log_likelihood_)
    assert [term["p"] for term in found["terms"].values()] == close(list(expected.summary.p))
    assert found["likelihood_ratio"]["statistic"] == close(expected.log_likelihood_ratio_test().test_statistic)
    assert found["patients"] == len(expected.durations)
    assert found["left_out"] == close(len(frame) - len(expected.durations), 4)
    assert found["c_index"]["value"] == close(
        stratified_c(frame, (frame[COVARIATES] * expected.params_).sum(axis=1, skipna=False))
    )


def test_a_covariates_likelihood_ratio_test(study):
    frame, results = study
    complete = frame.dropna(subset=COVARIATES)
    gain = cox(complete, COVARIATES).log_likelihood_ - cox(complete, ["age", "margin"]).log_likelihood_
    assert results["cox"]["covariate_tests"]["score"]["statistic"] == close(2 * gain)


def assert_same_logistic(found, frame, outcome, covariates):
    expected = sm.Logit(frame[outcome], sm.add_constant(frame[covariates]), missing="drop").fit(disp=0, tol=1e-12)
    assert_same_fit(found, expected.params, expected.bse, expected.llf)
    assert found["likelihood_ratio"]["statistic"] == close(expected.llr, 1e-5)


def assert_same_within_sites(found, frame, outcome, covariates):
    rows = frame.dropna(subset=[outcome, *covariates])
    rows = rows[rows.groupby("site")[outcome].transform("nunique") > 1]  # The others' intercepts have no end.
    columns = rows[covariates].join(pd.get_dummies(rows.site, dtype=float))
    expected = sm.Logit(rows[outcome], columns).fit(disp=0, tol=1e-12)
    assert_same_fit(found, expected.params[covariates], expected.bse[covariates], expected.llf)


def test_logistic(study):
    assert_same_within_sites(study[1]["logistic"], study[0], "margin", ["age", "score"])
    assert_same_logistic(study[1]["shared"], study[0], "margin", ["age", "score"])


def test_log_rank(study):
    frame, results = study
    rows = frame.dropna(subset=[*OUTCOME, "margin"])
    statistic, p = survdiff(rows.followup_days, rows.recurrence, rows.margin, strata=rows.site)
    test = results["kaplan_meier"]["by"]["margin"]["log_rank"]
    assert (test["statistic"], test["p"]) == close((statistic, p))


def test_kaplan_meier(study):
    frame, results = study
    for margin, curve in enumerate(results["kaplan_meier"]["by"]["margin"]["groups"].values()):
        rows = frame[frame.margin == margin].dropna(subset=OUTCOME)
        exact = KaplanMeierFitter().fit(rows.followup_days, rows.recurrence)
        rates = {12 * int(years): rate["value"] for years, rate in curve["rates"].items() if rate["value"] is not None}
        points = dict(zip(curve["months"], curve["survival"], strict=True)) | rates
        assert points
        assert list(points.values()) == close([exact.predict(months * DAYS_IN_MONTH) for months in points], 0.03)


def test_concordance(study):
    frame, results = study
    found = results["risk_groups"]["scores"]["score"]
    assert found["c_index"]["value"] == close(stratified_c(frame, frame.score))
    for site, rows in frame.dropna(subset=[*OUTCOME, "score"]).groupby("site"):
        own, events = found["sites"][site]["c_index"], rows.recurrence.sum()
        if min(events, len(rows) - events) >= 5:
            assert own["value"] == round(harrell(rows, rows.score), 2)
        elif 0 < events < 5 or len(rows) < 5:
            assert own["reason"].startswith("withheld")


def assert_same_ranking(found, labels, scores):
    """The more patients, the more bands."""
    error = abs(found["auc"]["value"] - metrics.roc_auc_score(labels, scores))
    assert error <= min(0.002 if len(labels) > 400 else 0.01, found["auc_error_bound"] + 1e-12)
    slack = 0.01 if len(labels) > 400 else 0.05
    assert found["average_precision"]["value"] == close(metrics.average_precision_score(labels, scores), slack)


def test_pooled_auc(study):
    frame, results = study
    rows = frame.dropna(subset=["margin", "age"])
    assert_same_ranking(results["roc"]["scores"]["age"]["pooled"]["everyone"], rows.margin, rows.age)


def test_picai_by_centre(tmp_path, public_data):
    frame, covariates = public_tables.picai(), ["age", "psa", "volume"]
    logistic = {"kind": "logistic", "outcome": "cspca", "covariates": covariates}
    assert_same_within_sites(analyse(tmp_path, by_site(frame), logistic)["logistic"], frame, "cspca", covariates)
    for name in covariates:
        found = analyse(tmp_path / name, by_site(frame), {"kind": "roc", "outcome": "cspca", "scores": [name]})["roc"]
        rows = frame.dropna(subset=name)
        assert_same_ranking(found["scores"][name]["pooled"]["everyone"], rows.cspca, rows[name])


def test_the_published_prostate_dx_predictions(tmp_path, public_data):
    labels = pd.read_csv(public_data / "prostate-dx/labels.csv").set_index("Vis_Accession_Number")
    frame = pd.read_csv(public_data / "prostate-dx/published_predictions.csv", index_col="patient")
    frame = frame.assign(epe=labels.EPE_Sensitive, svi=labels.SVI_Sensitive)
    analyses = [
        {"kind": "roc", "name": name, "outcome": name, "scores": [f"{name}_probability"]} for name in ("epe", "svi")
    ]
    results = analyse(tmp_path, {"prostate_dx": frame}, *analyses)
    aucs = [results[name]["scores"][f"{name}_probability"]["pooled"]["everyone"]["auc"]["value"] for name in results]
    assert aucs == close([0.503953, 0.770270])


def test_flambys_best_published_c_index_is_beaten(tmp_path, public_data):
    c_index, patients, found = flamby.pooled_test_c_index(tmp_path)
    assert (found["patients"], patients) == (866, 222)
    assert c_index > flamby.PUBLISHED


def test_categorical_terms_and_strata(tmp_path):
    frame = cohort([90, 70, 2, 50])
    analysis = {"kind": "cox", "covariates": ["grade_group"], "adjust": ["x"], "categorical": ["grade_group"]}
    found = analyse(tmp_path, by_site(frame), analysis | {"strata": ["treatment"]})["cox"]
    dummies = pd.get_dummies(frame.grade_group, prefix="g", drop_first=True, dtype=float)
    expected = cox(frame.join(dummies), [*dummies, "x"], ["site", "treatment"])
    assert_same_fit(found, expected.params_, expected.standard_errors_, expected.log_likelihood_)
    assert found["terms"]["grade_group=2"]["reference"] == "1"
    gain = expected.log_likelihood_ - cox(frame, ["x"], ["site", "treatment"]).log_likelihood_
    assert (found["added_value"]["statistic"], found["added_value"]["df"]) == close((2 * gain, 4))
    assert values(found["terms"]["x"]["ratio"]) == close(list(expected.summary.iloc[-1, [1, 5, 6]]))


def test_proportional_hazards_is_the_score_test_of_a_term_that_changes_with_time(tmp_path):
    frame = cohort([40, 30, 25], step_days=200)
    found = analyse(tmp_path, by_site(frame), {"kind": "cox", "covariates": ["x", "age"]})["cox"]
    times = np.unique(frame.followup_days)
    episodes = frame.merge(pd.DataFrame({"end": times}), how="cross").query("end <= followup_days")
    columns = episodes[["x", "age"]].values
    model = sm.PHReg(
        episodes.end,
        np.hstack([columns, columns * np.log1p(episodes[["end"]].values)]),
        episodes.recurrence * (episodes.end == episodes.followup_days),
        entry=episodes.end - 1,
        strata=episodes.site,
        ties="efron",
    )
    point = np.array([*(term["coefficient"]["value"] for term in found["terms"].values()), 0, 0])
    score, information = model.score(point), -model.hessian(point)
    assert found["proportional_hazards"]["statistic"] == close(score @ np.linalg.solve(information, score))
    alone = score[:3] @ np.linalg.solve(information[:3, :3], score[:3])
    assert found["proportional_hazards_by_term"]["x"]["statistic"] == close(alone)


def test_a_fit_that_predicts_learns_from_training_patients_alone(tmp_path):
    frame = cohort([90, 80, 70, 60])
    frame["split"] = np.resize(["train", "train", "test", "validation"], len(frame))
    fit = {"covariates": ["x", "grade_group"], "predict": True}
    analyses = [
        {"kind": "logistic", "name": "model", "outcome": "epe", **fit},
        {"kind": "cox", **fit},
        {"kind": "kaplan_meier", "by": ["model_call"]},
    ]
    results = analyse(tmp_path, by_site(frame), *analyses, held_out=["s3"])
    train, test = (frame[(frame.split == split) & (frame.site != "s3")] for split in ("train", "test"))
    assert_same_logistic(results["model"], train, "epe", fit["covariates"])
    model = sm.Logit(train.epe, sm.add_constant(train[fit["covariates"]])).fit(disp=0)
    risk = model.predict(sm.add_constant(frame[fit["covariates"]]))
    threshold = results["model"]["threshold"]
    pooled, outside = results["model"]["pooled"], frame[frame.site == "s3"]
    across = pooled["test"]
    assert across["auc"]["value"] == close(metrics.roc_auc_score(test.epe, risk[test.index]), across["auc_error_bound"])
    assert pooled["held_out"]["auc"]["value"] == close(metrics.roc_auc_score(outside.epe, risk[outside.index]))
    assert pooled["test"]["f1"]["value"] == close(metrics.f1_score(test.epe, risk[test.index] >= threshold))
    assert pooled["test"]["calibration"]["brier"]["value"] == close(
        metrics.brier_score_loss(test.epe, risk[test.index])
    )
    hazards = frame[fit["covariates"]] @ cox(train, fit["covariates"]).params_
    assert results["cox"]["pooled"]["test"]["c_index"]["value"] == close(stratified_c(test, hazards))
    survival = results["kaplan_meier"]
    assert [(part["sample"], part["patients"]) for part in (survival, *survival["parts"])] == [
        ("unseen", 120),
        ("in_sample", 180),
    ]
