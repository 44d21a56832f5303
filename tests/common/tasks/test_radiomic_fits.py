"""Selection and fits through three sites, against tools that have the pooled rows. Columns stand in for radiomics."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from sklearn.datasets import load_breast_cancer, make_classification, make_moons
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from benchmarks.tabular import analyse, by_site, cohort
from client.columns import Columns
from common.analyses.analysis import Analysis
from common.clinical.variables import OUTCOME
from common.imaging.recipes import RADIOMICS
from common.protocol import registry
from common.protocol.rows import TRAINING, Rows
from common.stats.icc import MeanSquares, rating_sums
from common.tasks.epe_radiomics import EpeRadiomics
from common.tasks.radiomics import cox_fits
from common.tasks.radiomics.scaling import SumFeatures, standardise
from common.tasks.radiomics.selection import SumProducts, SumRatings, select
from common.tasks.radiomics.svm import SumHinges, fit_svms
from common.tasks.recurrence_radiomics import RecurrenceRadiomics


@pytest.fixture
def federated(tmp_path, monkeypatch):
    """Holds a conversation about a frame's patients, whose radiomics are `features`, and gives its result."""

    def hold(frame, features, label, conversation):
        found, rows = [], Columns.rows
        features = features if features.ndim == 3 else features[:, None]

        class Probe(Analysis):
            purpose = ""
            required = property(lambda _: [*(OUTCOME if label == "recurrence" else [label]), "place"])

            def own_questions(self):
                return SumFeatures, SumRatings, SumProducts, SumHinges, *RecurrenceRadiomics.method().fitting_questions

            def analyse(self, run):
                found.append((yield from conversation(run, (yield from standardise(run, TRAINING, label, count)))))
                return {}

        def with_features(*arguments):
            own = rows(*arguments)
            return Rows(
                lambda n: features[own.column("place").astype(int)] if n == RADIOMICS else own.column(n), own.index
            )

        count = features.shape[-1]
        monkeypatch.setattr(Columns, "rows", with_features)
        monkeypatch.setitem(globals(), "Probe", Probe)
        monkeypatch.setattr(registry, "_load", lambda *_: Probe)
        frame = frame.assign(place=range(len(frame)), split="train")
        frame = frame if "site" in frame else frame.assign(site=np.resize(list("abc"), len(frame)))
        result = analyse(tmp_path, by_site(frame), {"kind": "probe"})["probe"]
        return found[0] if found else result["reason"]

    return hold


@pytest.mark.parametrize(
    ("data", "gamma"),
    [
        (make_moons(700, noise=0.35, random_state=0), 1),
        (make_classification(700, 14, n_informative=6, weights=[0.7], flip_y=0.1, random_state=0), 0.01),
        (make_classification(700, 14, n_informative=6, weights=[0.7], flip_y=0.1, random_state=1), 0.03),
        (load_breast_cancer(return_X_y=True), 0.01),
    ],
)
def test_the_fourier_classifier_is_as_good_as_an_rbf_svc(federated, data, gamma):
    (train, test), (known, truth) = (np.split(values, [300]) for values in data)
    (svm,) = federated(
        pd.DataFrame({"epe": known}), train, "epe", lambda r, s: fit_svms(r, s, s.scaling, gamma, [3], 1e-8)
    )
    mean, sd = train.mean(axis=0), train.std(axis=0, ddof=1)
    reference = SVC(C=3, gamma=gamma, class_weight="balanced").fit((train - mean) / sd, known)
    expected = roc_auc_score(truth, reference.decision_function((test - mean) / sd))
    print(found := roc_auc_score(truth, [svm.decision(row) for row in test]), expected)
    assert found == pytest.approx(expected, abs=0.02)


def test_selection_keeps_stable_features_that_add_something(federated):
    random = np.random.default_rng(0)
    epe = random.integers(0, 2, 600)
    first, second, best, noise = random.normal(size=(4, 600)) + np.outer([1, 0.8, 3, 0], epe)
    columns = [1e11 * (9 + first), first + 0.3 * noise, 1e-5 * second, best, 1000 + epe, np.zeros(600)]
    features = np.repeat(np.transpose(columns)[:, None], 3, axis=1)
    features[:, 1:, 3] += random.normal(0, 3, (600, 2))
    task = EpeRadiomics(kind="epe_radiomics")
    found = federated(pd.DataFrame({"epe": epe}), features, "epe", lambda run, sample: select(task, run, sample))
    assert (found.varying, found.stable, found.scaling.features) == (4, 3, (0, 2))
    assert found.correlations == pytest.approx([np.corrcoef(epe, values)[0, 1] for values in (first, second)])
    assert found.scaling.sd == pytest.approx([columns[place].std(ddof=1) for place in (0, 2)])


def test_a_fold_with_a_handful_of_positives_is_not_summed(federated):
    frame = pd.DataFrame({"epe": (np.arange(200) < 9) * 1})
    assert federated(frame, np.ones((200, 1)), "epe", None).startswith("withheld: a cell has fewer than 5 patients")


def test_the_screen_and_the_ridge_fit_are_lifelines(federated):
    frame = cohort([150, 120, 4])
    features = np.column_stack([frame.x, -frame.noisy, frame.age, np.random.default_rng(1).normal(size=len(frame))])

    def fits(run, sample):
        single = yield from cox_fits.single_fits(run, sample)
        passed = yield from cox_fits.screen(run, sample, 0.05)
        return single, passed, (yield from cox_fits.ridge_fits(run, sample, sample.scaling, [0.1, 10]))

    (coefficients, p), passed, ridges = federated(frame[["site", *OUTCOME]], features, "recurrence", fits)
    table = pd.DataFrame((features - features.mean(axis=0)) / features.std(axis=0, ddof=1)).add_prefix("f")

    def reference(columns, penalty=0):
        rows = table[columns].join(frame[["site", *OUTCOME]])
        return CoxPHFitter(penalizer=penalty).fit(rows, "followup_days", "recurrence", strata="site").summary

    alone = pd.concat([reference([name]) for name in table])
    assert coefficients == pytest.approx(alone.coef.values, abs=1e-5)
    assert p == pytest.approx(alone.p.values, rel=1e-2)
    assert passed.features == (0, 1) == tuple(np.flatnonzero(alone.p < 0.05))
    for found, penalty in zip(ridges, (0.1, 10), strict=True):
        assert found == pytest.approx(reference(list(table), penalty).coef.values, abs=1e-4)


def test_the_iccs_of_shrout_and_fleiss():
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float)
    squares = MeanSquares.of(6, rating_sums(ratings[:2]) + rating_sums(ratings[2:]))
    assert squares.absolute_agreement == pytest.approx(0.29, abs=0.005)
    assert list(dict(squares.consistency).values()) == pytest.approx([0.715, 0.342, 0.946], abs=0.001)


def test_a_fit_that_stops_before_it_converges_says_so(federated, tmp_path, monkeypatch):
    monkeypatch.setattr("common.stats.quasi_newton.MAX_STEPS", 3)
    features, labels = make_moons(300, noise=0.35, random_state=0)
    federated(pd.DataFrame({"epe": labels}), features, "epe", lambda r, s: fit_svms(r, s, s.scaling, 1, [3], 1e-8))
    assert "stopped before it had converged" in (tmp_path / "run/results.json").read_text()


def test_a_feature_whose_fit_has_no_end_fails_the_screen_and_is_counted(federated, tmp_path):
    frame = cohort([150, 120, 40])
    features = np.column_stack([frame.x, frame.recurrence - frame.followup_days])
    _, p = federated(frame[["site", *OUTCOME]], features, "recurrence", cox_fits.single_fits)
    assert p[0] < 0.001 < p[1] == 1
    assert "the screen's fit of 1 features did not converge" in (tmp_path / "run/results.json").read_text()
