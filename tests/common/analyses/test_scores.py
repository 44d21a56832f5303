"""Comparisons of scores, against direct computation on the rows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.oneway import anova_oneway
from statsmodels.stats.proportion import proportion_confint

from benchmarks.tabular import analyse, by_site, cohort
from common.protocol.rows import EVERYONE, Rows
from common.stats import group_tests
from common.stats.bootstrap import draw_counts
from common.stats.concordance import SumSwaps, weighted_concordance
from tests.references import censoring_weights, close, harrell, stratified_c, values


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    frame = cohort([150, 120, 100])
    frame = frame.assign(a_probability=special.expit(frame.noisy), b_probability=special.expit(frame.x))
    frame = frame.assign(
        a_call=(frame.noisy > 0) * 1, b_call=(frame.x > 0) * 1, split=np.resize(["train", "test"], len(frame))
    )
    analyses = [
        {"kind": "roc", "outcome": "epe", "scores": ["a_probability", "b_probability"]},
        {"kind": "roc", "name": "calls", "outcome": "epe", "scores": ["a_call", "b_call"]},
        {"kind": "subgroups", "outcome": "epe", "score": "b_call", "by": ["treatment", "race"]},
        {"kind": "risk_groups", "scores": [], "compare": [["noisy", "x"]], "risk_years": 3},
        {"kind": "cohort", "variables": ["age", "grade_group", "epe"], "by": ["treatment"]},
    ]
    return frame, analyse(tmp_path_factory.mktemp("scores"), by_site(frame), *analyses)


def delong(frame, scores):
    """The AUCs and their covariance, from the matrix of all pairs."""
    positives, negatives = (frame[frame.epe == label][scores].values.T for label in (1, 0))
    right = (np.sign(positives[:, :, None] - negatives[:, None]) + 1) / 2
    covariance = np.cov(right.mean(axis=2)) / positives.shape[1] + np.cov(right.mean(axis=1)) / negatives.shape[1]
    return right.mean(axis=(1, 2)), covariance, right[0].size


def test_delong_within_sites_and_pooled(study):
    frame, results = study
    aucs, covariances, pairs = map(
        np.array, zip(*(delong(rows, ["noisy", "x"]) for _, rows in frame.groupby("site")), strict=True)
    )
    shares, signs = pairs / pairs.sum(), np.array([-1, 1])
    difference, error = shares @ aucs @ signs, np.sqrt(shares**2 @ (covariances @ signs @ signs))
    found = results["roc"]["comparisons"][0]["auc"]
    assert values(found["difference"]) == close([difference, *stats.norm.interval(0.95, difference, error)], 1e-4)
    assert found["p"] == pytest.approx(2 * stats.norm.sf(abs(difference) / error), rel=0.02)
    own = results["roc"]["comparisons"][0]["sites"]["s0"]
    limits = stats.norm.interval(0.95, aucs[0] @ signs, np.sqrt(covariances[0] @ signs @ signs))
    assert (own["value"], [own["low"], own["high"]]) == (round(aucs[0] @ signs, 3), close(limits, 0.008))
    (_, auc), covariance, _ = delong(frame, ["noisy", "x"])
    limits = special.expit(stats.norm.interval(0.95, special.logit(auc), np.sqrt(covariance[1, 1]) / (auc * (1 - auc))))
    assert values(results["roc"]["scores"]["b_probability"]["pooled"]["everyone"]["auc"]) == close(
        [auc, *limits], 0.002
    )


def test_calibration_and_decision_curve(study):
    frame, results = study
    found, risk = results["roc"]["scores"]["b_probability"]["pooled"]["everyone"]["calibration"], frame.b_probability
    benefits = [((risk > t) * (frame.epe - (1 - frame.epe) * t / (1 - t))).mean() for t in found["thresholds"]]
    assert len(benefits) > 10
    assert found["net_benefit"] == close(benefits)
    ordered, start = frame.sort_values("b_probability"), 0
    for point in found["points"]:
        rows = ordered[start : (start := start + point["patients"])]
        limits = proportion_confint(rows.epe.sum(), len(rows), method="wilson")
        assert [point["predicted"], *values(point["observed"])] == close(
            [rows.b_probability.mean(), rows.epe.mean(), *limits]
        )
    assert start == len(frame)


def test_nri_idi_and_mcnemar(study):
    frame, results = study
    shift, found = frame.b_probability - frame.a_probability, results["roc"]["comparisons"][0]["improvement"]
    for name, moved in (("nri", np.sign(shift)), ("idi", shift)):
        by_class = moved.groupby(frame.epe)
        value, error = by_class.mean().diff()[1], np.sqrt((by_class.var(ddof=0) / by_class.size()).sum())
        assert values(found[name]) == close([value, *stats.norm.interval(0.95, value, error)])
    expected = mcnemar(pd.crosstab(frame.a_call == frame.epe, frame.b_call == frame.epe))
    assert results["calls"]["comparisons"][0]["mcnemar"]["test"]["p"] == close(expected.pvalue)


def test_heterogeneity(study):
    found = study[1]["roc"]["scores"]["a_probability"]
    value, low, high = np.array([values(site["auc"]) for site in found["sites"].values()]).T
    expected = combine_effects(value, ((high - low) / (2 * stats.norm.ppf(0.975))) ** 2, method_re="dl")
    spread = found["pooled"]["everyone"]["heterogeneity"]
    assert (spread["test"]["statistic"], spread["i_squared"]) == close((expected.q, max(expected.i2, 0)))


def test_subgroups(study):
    frame, results = study
    for row in results["subgroups"]["rows"]:
        rows = frame[frame.treatment == row["level"]]
        assert row["calls"]["sensitivity"]["value"] == close(metrics.recall_score(rows.epe, rows.b_call))
        aucs, _, pairs = zip(*(delong(site, ["b_call"]) for _, site in rows.groupby("site")), strict=True)
        assert row["auc"]["value"] == close(np.average(np.ravel(aucs), weights=pairs))
    assert (len(results["subgroups"]["rows"]), results["subgroups"]["undivided"][0]["variable"]) == (2, "race")


@pytest.mark.parametrize("years", [1, 3, 5])
def test_auc_by_a_time(study, years):
    frame, results = study
    found, aucs, pairs = results["risk_groups"]["scores"]["noisy"], [], []
    for site, rows in frame.groupby("site"):
        weights, early = censoring_weights(rows, years), rows.followup_days <= years * 365.25
        aucs.append(metrics.roc_auc_score(early, rows.noisy, sample_weight=weights))
        pairs.append(weights[early].sum() * weights[~early].sum())
        assert found["sites"][site]["auc_by_year"][str(years)]["value"] == round(aucs[-1], 2)
    assert found["auc_by_year"][str(years)]["value"] == close(np.average(aucs, weights=pairs))


def test_a_difference_in_c_and_absolute_risk(study):
    frame, results = study
    found = results["risk_groups"]["comparisons"][0]
    assert found["c_index"]["difference"]["value"] == close(
        stratified_c(frame, frame.x) - stratified_c(frame, frame.noisy)
    )
    rows = frame[frame.site == "s1"]
    assert found["sites"]["s1"]["value"] == round(harrell(rows, rows.x) - harrell(rows, rows.noisy), 3)
    (risk,) = results["risk_groups"]["absolute_risk"]
    test = frame[frame.split == "test"]
    weights = pd.concat([censoring_weights(rows, 3) for _, rows in test.groupby("site")])
    calibration = risk["calibration"]["x"]
    assert calibration["prevalence"] == close(np.average(test.followup_days <= 3 * 365.25, weights=weights[test.index]))
    mean = sum(point["predicted"] * point["patients"] for point in calibration["points"]) / len(test)
    assert mean == close(calibration["prevalence"], 0.08)
    assert risk["improvement"]["idi"]["low"] > 0


def test_each_bootstrap_draw_is_lifelines_on_those_rows(monkeypatch):
    monkeypatch.setattr("common.stats.concordance.BLOCK", 7)
    frame = cohort([80], step_days=300)
    counts = next(draw_counts(len(frame), np.random.default_rng(0)))[:12]
    found = weighted_concordance(frame[["noisy"]].values.T, frame.followup_days.values, frame.recurrence.values, counts)
    drawn = (frame.loc[frame.index.repeat(row.astype(int))] for row in counts)
    assert found[0] == close([harrell(rows, rows.noisy) for rows in drawn], 1e-12)
    assert (counts[0] == 1).all() and (counts.sum(axis=1) == 80).all()


def test_the_permutation_variance_is_that_of_all_swaps():
    frame = cohort([9], seed=3, step_days=600)
    question = SumSwaps(who=EVERYONE, first="age", second="noisy")
    difference, variance = question.terms(Rows(lambda name: frame[name].values * 1.0, np.arange(9)))
    a, b = frame.age.rank(), frame.noisy.rank()
    swaps = map(np.array, itertools.product([False, True], repeat=9))
    gains = np.array([harrell(frame, b.mask(swap, a)) - harrell(frame, a.mask(swap, b)) for swap in swaps])
    assert difference / np.sqrt(variance) == close(gains[0] / gains.std())


def test_the_cohort_table(study):
    frame, results = study
    tables, groups = results["cohort"]["tables"], frame.groupby("treatment")
    lines = tables["treatment"]["lines"]
    assert tables["site"]["patients"] == frame.site.value_counts().to_dict()
    assert [cell["sd"] for cell in lines["age"]["cells"].values()] == close(list(groups.age.std()))
    assert lines["age"]["test"]["p"] == close(stats.ttest_ind(*(g.age for _, g in groups), equal_var=False).pvalue)
    ranks = stats.mannwhitneyu(*(g.grade_group for _, g in groups), use_continuity=False)
    assert lines["grade_group"]["test"]["p"] == close(ranks.pvalue)
    assert lines["epe"]["test"]["p"] == close(
        stats.chi2_contingency(pd.crosstab(frame.epe, frame.treatment), False).pvalue
    )
    counts = tables["site"]["lines"]["grade_group"]["cells"]["s2"]["counts"]
    assert list(counts.values()) == [5 * round(n / 5) for n in frame[frame.site == "s2"].groupby("grade_group").size()]


def test_the_published_tests_of_cuocolos_cohort():
    assert group_tests.fisher(np.array([[37, 19, 20], [67, 24, 27]])).p == close(0.5474, 5e-5)
    grades = group_tests.kruskal_wallis(np.array([[1, 40, 43, 17, 3], [1, 21, 16, 4, 1], [5, 15, 8, 14, 5]]).T)
    pirads = group_tests.kruskal_wallis(np.array([[3, 68, 33], [7, 24, 12], [3, 19, 25]]).T)
    assert (grades.statistic, grades.p, pirads.statistic, pirads.p) == close((3.0946, 0.2128, 8.0657, 0.0177), 5e-5)


def test_fishers_test_and_welchs_for_three_groups():
    assert group_tests.independence(np.array([[1, 7], [9, 3]])).p == close(stats.fisher_exact([[1, 7], [9, 3]]).pvalue)
    groups = [np.random.default_rng(size).normal(size / 20, size / 10, size) for size in (8, 15, 30)]
    moments = np.array([(len(group), group.mean(), group.var(ddof=1)) for group in groups]).T
    assert group_tests.welch(*moments).p == close(anova_oneway(groups).pvalue)
