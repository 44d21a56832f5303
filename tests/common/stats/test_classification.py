import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from common.disclosure.rounding import rounded_table
from common.disclosure.tables import Table
from common.stats.calls import calls_from
from common.stats.classification import own_auc


def measure(scores, labels):
    return own_auc(np.array(scores, float), np.array(labels, bool), np.random.default_rng(0))


def call_figures(table, least=1):
    table = np.array(table)
    return calls_from(Table.of(table.sum(axis=1)), Table.of(rounded_table(table, least), least))


cohorts = st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=60).map(lambda c: [*c, (3, True), (7, False)])


@given(cohorts)
def test_metrics_are_scikit_learns_with_ties(cohort):
    scores, labels = np.array(cohort).T
    calls = scores >= 6
    found = call_figures(reference.confusion_matrix(labels, calls))
    assert measure(scores, labels).value == pytest.approx(reference.roc_auc_score(labels, scores))
    assert found.accuracy.value == pytest.approx(reference.accuracy_score(labels, calls))
    assert found.sensitivity.value == pytest.approx(reference.recall_score(labels, calls))
    assert found.specificity.value == pytest.approx(reference.recall_score(labels, calls, pos_label=0))
    assert found.f1.value == pytest.approx(reference.f1_score(labels, calls))


@given(st.lists(st.integers(1, 30), min_size=4, max_size=4), st.integers(2, 7))
def test_the_limits_from_a_rounded_table_hold_the_true_figure(cells, least):
    table = np.reshape(cells, (2, 2))
    for name in ("accuracy", "sensitivity", "specificity", "ppv", "npv", "f1"):
        true, found = getattr(call_figures(table), name), getattr(call_figures(table, least), name)
        low, high = (found.at_least, found.at_most) if found.value is None else (found.low, found.high)
        assert low <= true.value <= high


def test_intervals_are_scipys_percentile_bootstrap():
    random = np.random.default_rng(1)
    labels = np.arange(110) < 40
    scores = random.normal(labels, 1)

    def auc(scores, labels, axis):
        p, n = labels.sum(axis), (1 - labels).sum(axis)
        return ((stats.rankdata(scores, axis=axis) * labels).sum(axis) - p * (p + 1) / 2) / (p * n)

    expected = stats.bootstrap((scores, labels * 1.0), auc, paired=True, method="percentile", rng=random)
    found = measure(scores, labels)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval, abs=0.012)


def test_calling_everyone_negative_still_leaves_accuracy_uncertain():
    accuracy = call_figures([[60, 0], [30, 0]]).accuracy
    assert (accuracy.low, accuracy.high) == pytest.approx(stats.binomtest(60, 90).proportion_ci(method="wilson"))


def test_one_class_leaves_undefined_only_what_is():
    found = call_figures([[3, 1], [0, 0]])
    assert measure([0.1, 0.2, 0.9, 0.3], [0, 0, 0, 0]) is None
    assert (found.sensitivity.value, found.f1.value, found.specificity.value) == (None, None, 0.75)


def test_the_published_predictions_give_the_published_aucs(public_data):
    with (public_data / "prostate-dx/labels.csv").open(encoding="utf-8-sig", newline="") as file:
        labels = {row["Vis_Accession_Number"]: row for row in csv.DictReader(file)}
    rows = list(csv.DictReader((public_data / "prostate-dx/published_predictions.csv").read_text().splitlines()))
    for name, expected in (("epe", 0.503953), ("svi", 0.770270)):
        truth = [labels[row["patient"]][f"{name.upper()}_Sensitive"] == "1" for row in rows]
        found = measure([row[f"{name}_probability"] for row in rows], truth)
        assert found.value == pytest.approx(expected, abs=1e-6)
