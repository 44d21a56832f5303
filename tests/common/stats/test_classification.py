import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from common.stats.classification import performance


def measure(scores, labels, threshold=0.5, least=1):
    return performance(
        np.array(scores, float),
        np.array(labels, bool),
        np.array(scores, float) >= threshold,
        least,
        np.random.default_rng(0),
    )


cohorts = st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=60).map(lambda c: [*c, (3, True), (7, False)])


@given(cohorts)
def test_metrics_are_scikit_learns_with_ties(cohort):
    scores, labels = np.array(cohort).T
    found, calls = measure(scores, labels, 6), scores >= 6
    assert found.auc.value == pytest.approx(reference.roc_auc_score(labels, scores))
    assert found.accuracy.value == pytest.approx(reference.accuracy_score(labels, calls))
    assert found.sensitivity.value == pytest.approx(reference.recall_score(labels, calls))
    assert found.specificity.value == pytest.approx(reference.recall_score(labels, calls, pos_label=0))
    assert found.f1.value == pytest.approx(reference.f1_score(labels, calls))


@given(cohorts, st.integers(1, 6))
def test_merged_steps_lie_on_the_true_curve_and_hold_enough_patients_or_nobody(cohort, least):
    scores, labels = np.array(cohort * least).T
    scores = scores + np.random.default_rng(0).integers(3, size=len(scores)) / 4
    found = measure(scores, labels, least=least)
    assert all(count == 0 or count >= least for step in found.roc_steps for count in step)
    false, true, _ = reference.roc_curve(labels, scores, drop_intermediate=False)
    curve = np.rint([true * found.positives, false * found.negatives]).T.tolist()
    corners = np.cumsum(found.roc_steps, axis=0).tolist()
    assert all(corner in curve for corner in corners)
    assert corners[-1] == curve[-1]
    assert least > 1 or corners == curve[1:]


def test_intervals_are_scipys_percentile_bootstrap():
    random = np.random.default_rng(1)
    labels = np.arange(110) < 40
    scores = random.normal(labels, 1)

    def auc(scores, labels, axis):
        p, n = labels.sum(axis), (1 - labels).sum(axis)
        return ((stats.rankdata(scores, axis=axis) * labels).sum(axis) - p * (p + 1) / 2) / (p * n)

    expected = stats.bootstrap((scores, labels * 1.0), auc, paired=True, method="percentile", rng=random)
    found = measure(scores, labels)
    assert (found.auc.low, found.auc.high) == pytest.approx(expected.confidence_interval, abs=0.012)


def test_calling_everyone_negative_still_leaves_accuracy_uncertain():
    accuracy = measure(np.zeros(90), np.arange(90) < 30).accuracy
    limits = stats.binom.ppf([0.025, 0.975], 90, 2 / 3) / 90
    assert (accuracy.low, accuracy.high) == pytest.approx(limits, abs=0.015)


def test_one_class_leaves_undefined_only_what_is():
    found = measure([0.1, 0.2, 0.9, 0.3], [0, 0, 0, 0])
    assert (found.auc, found.sensitivity, found.f1, found.specificity.value) == (None, None, None, 0.75)


def test_the_published_predictions_give_the_published_aucs(public_data):
    with (public_data / "prostate-dx/labels.csv").open(encoding="utf-8-sig", newline="") as file:
        labels = {row["Vis_Accession_Number"]: row for row in csv.DictReader(file)}
    rows = list(csv.DictReader((public_data / "prostate-dx/published_predictions.csv").read_text().splitlines()))
    for name, expected in (("epe", 0.503953), ("svi", 0.770270)):
        truth = [labels[row["patient"]][f"{name.upper()}_Sensitive"] == "1" for row in rows]
        found = measure([row[f"{name}_probability"] for row in rows], truth)
        assert found.auc.value == pytest.approx(expected, abs=1e-6)
