import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from benchmarks.tabular import analyse, by_site, cohort
from client.predict import Models, patients_of_site
from server.report.figures.nomogram import Axis, scales
from server.report.page import write_report
from tests.references import close

COVARIATES = ["x", "grade_group", "age"]
NOMOGRAM = {"kind": "nomogram", "outcome": "epe", "covariates": COVARIATES}


@pytest.fixture
def frame():
    return cohort([300, 200, 100, 150]).assign(split=lambda rows: np.where(rows.site == "s3", "test", "train"))


@pytest.mark.parametrize(("rule", "merit"), [("accuracy", accuracy_score), ("youden", balanced_accuracy_score)])
def test_it_is_scikit_learns_ridge_fit_cut_where_training_patients_say(tmp_path, frame, rule, merit):
    frame.loc[frame.x < 0.3, "epe"] *= frame.index[frame.x < 0.3] % 2
    found = analyse(tmp_path, by_site(frame), NOMOGRAM | {"threshold": rule}, held_out=["s3"])["nomogram"]
    train = frame[frame.split == "train"]
    columns = (frame[COVARIATES] - train[COVARIATES].mean()) / train[COVARIATES].std()
    model = LogisticRegression(C=1 / 20, tol=1e-12).fit(columns.loc[train.index], train.epe)
    chances = model.predict_proba(columns)[:, 1]
    models, (_, patients) = Models(tmp_path / "run"), patients_of_site(tmp_path / "s0.toml")
    assert [models.predict(one).probabilities["nomogram"] for one in patients[:9]] == close(list(chances[:9]), 1e-5)
    best = max(merit(train.epe, chances[train.index] > step / 20) for step in range(1, 20))
    assert merit(train.epe, chances[train.index] > found["threshold"]) == close(best, 0.005)
    write_report(tmp_path / "run")
    assert "Total points" in (tmp_path / "run/figures/nomogram_chart.svg").read_text()


def test_reading_the_chart_gives_the_models_probability():
    axes = {"a": Axis(3.0, 0, 1, False), "b": Axis(-0.06, 12.3, 98.7, False), "c": Axis(0.5, 1, 5, True)}
    lines, patient = scales(-0.4, axes), {"a": 0.65, "b": 47, "c": 4}

    def place(line, value):
        values, places = lines[line]
        return np.interp(value, np.sort(values), places[np.argsort(values)])

    total = sum(100 * place(name, value) for name, value in patient.items())
    chances, places = lines["Probability"]
    read = expit(np.interp(place("Total points", total), places, logit(chances)))
    assert read == pytest.approx(expit(-0.4 + sum(axes[name].slope * value for name, value in patient.items())))


def test_a_comparison_is_on_the_unseen_patients_who_have_every_score(tmp_path, frame):
    frame = frame.assign(rare=frame.x.where(frame.index % 3 == 0), noisy=frame.noisy.where(frame.index % 7 > 0))
    comparison = {"kind": "comparison", "outcome": "epe", "scores": ["x", "noisy", "nomogram_score", "rare"]}
    found = analyse(tmp_path, by_site(frame), NOMOGRAM, comparison, held_out=["s3"])["comparison"]
    rows = frame[frame.split == "test"].dropna(subset="noisy")
    first, second = (roc_auc_score(rows.epe, rows[name]) for name in ("x", "noisy"))
    assert (found["patients"], found["left_out"], list(found["scores"])) == (
        len(rows),
        150 - 5 * round(len(rows) / 5),
        comparison["scores"][:3],
    )
    assert found["scores"]["noisy"]["auc"]["value"] == close(second)
    assert found["scores"]["noisy"]["difference"]["difference"]["value"] == close(second - first)
    assert found["notes"] == ["Left out, since most patients lack them: rare."]
