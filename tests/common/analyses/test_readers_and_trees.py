"""The published reader study, tables and tree models, through three sites.

The published tables that have small cells need sites that release them. The others use the default privacy.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier
from statsmodels.stats.inter_rater import cohens_kappa

from benchmarks.tabular import analyse, by_site, cohort
from client.predict import Models, patients_of_site
from common.protocol.study import Study
from server.report.page import write_report
from tests.references import close, values

READERS = ["ai", "reader1", "reader2", "reader3", "report"]


def dealt(frame):
    return by_site(frame.assign(site=np.resize(list("abc"), len(frame))))


def test_khosravis_reader_study(tmp_path, public_data):
    raw = pd.read_csv(public_data / "tables/autoradai_readers_100.csv")
    frame, calls = raw[READERS].add_suffix("_call").assign(epe=raw.truth), [f"{name}_call" for name in READERS]
    analyses = [
        {"kind": "readers", "name": n, "outcome": "epe", "readers": r}
        for n, r in {"all": calls, "three": calls[1:4]}.items()
    ]
    guarded = analyse(tmp_path / "default", dealt(frame), analyses[0])["all"]["groups"]["everyone"]["readers"]
    assert ["counts" in reader for reader in guarded.values()] == [True, True, False, True, False]
    results = analyse(tmp_path, dealt(frame), *analyses, min_patients=1)
    found, three = (results[name]["groups"]["everyone"] for name in ("all", "three"))
    readers, with_ai = found["readers"].values(), [pair["mcnemar"] for pair in found["pairs"][:4]]
    assert [r["counts"] for r in readers] == [
        [42, 10, 8, 40],
        [29, 18, 21, 32],
        [16, 1, 34, 49],
        [22, 18, 28, 32],
        [11, 3, 39, 47],
    ]
    assert [r["kappa"]["value"] for r in readers] == close([0.64, 0.22, 0.30, 0.08, 0.16])
    assert [r["jaccard_distance"] for r in readers] == close([0.3, 0.5735, 0.6863, 0.6765, 0.7925], 5e-5)
    assert [r["mcc"] for r in readers] == close([0.6405, 0.2204, 0.3993, 0.0816, 0.2306], 5e-5)
    assert [(m["only_first_right"], m["only_second_right"]) for m in with_ai] == [(27, 6), (27, 10), (35, 7), (33, 9)]
    assert [m["test"]["p"] for m in with_ai] == close([0.000324, 0.007632, 0.0000151, 0.000272])
    between = [pair["agreement"] for pair in three["pairs"]]
    assert [a["kappa"]["value"] for a in between] == close([0.2503, 0.4534, 0.2396], 5e-5)
    assert [a["jaccard_distance"] for a in between] == close([0.72, 0.4737, 0.7333], 5e-5)
    assert three["fleiss_kappa"] == close(0.2936, 5e-5)
    expected = cohens_kappa(pd.crosstab(raw.reader1, raw.reader2).values)
    assert values(between[0]["kappa"]) == close([expected.kappa, expected.kappa_low, expected.kappa_upp])
    write_report(tmp_path / "run")
    assert "reader3 call" in (tmp_path / "run/figures/all_everyone.svg").read_text()


@pytest.mark.parametrize(
    ("counts", "accuracy", "rate", "p", "mcc"),
    [
        ((16, 6, 3, 18), (0.7907, 0.6396, 0.8996), 0.5581, 0.001280, 0.5882),
        ((13, 6, 6, 21), (0.7391, 0.5887, 0.8573), 0.5870, 0.023668, 0.4620),
    ],
)
def test_cuocolos_tables_from_calls_in_words(tmp_path, counts, accuracy, rate, p, mcc):
    calls = np.repeat(["Yes", "probable", "no", "negative"], counts)
    frame = pd.DataFrame({"epe": np.repeat([1, 0, 1, 0], counts), "svm_call": calls})
    analysis = {"kind": "readers", "outcome": "epe", "readers": ["svm_call"]}
    result = analyse(tmp_path, dealt(frame), analysis, min_patients=min(counts))["readers"]
    found = result["groups"]["everyone"]["readers"]["svm_call"]
    assert [*values(found["accuracy"]), found["no_information_rate"], found["mcc"]] == close(
        [*accuracy, rate, mcc], 5e-5
    )
    assert found["p"] == close(p)


@pytest.mark.parametrize(("right", "p"), [((30, 4, 5, 4), 1.0), ((30, 4, 8, 4), 0.3877)])
def test_cuocolos_mcnemar(tmp_path, right, p):
    epe, (svm, radiologist) = np.arange(sum(right)) % 2, np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], right, axis=1)
    frame = pd.DataFrame({"epe": epe, "svm_call": (epe == svm) * 1, "own_call": (epe == radiologist) * 1})
    analysis = {"kind": "comparison", "outcome": "epe", "scores": ["svm_call", "own_call"]}
    found = analyse(tmp_path, dealt(frame), analysis, min_patients=1)["comparison"]
    assert found["scores"]["own_call"]["mcnemar"]["test"]["p"] == close(p, 5e-5)


def test_hiremaths_table(tmp_path):
    right = {"network_call": (121, 33), "din_call": (150, 19), "pin_call": (141, 27), "clad_call": (144, 29)}
    calls = {name: np.repeat([1, 0, 0, 1], [tp, 173 - tp, tn, 49 - tn]) for name, (tp, tn) in right.items()}
    frame = pd.DataFrame({"grade_group": np.repeat([3, 1], [173, 49]), **calls})
    found = analyse(tmp_path, dealt(frame), {"kind": "comparison", "outcome": "cspca", "scores": [*right]})[
        "comparison"
    ]
    percents = [
        [100 * e["calls"][n]["value"] for n in ("accuracy", "sensitivity", "specificity")]
        for e in found["scores"].values()
    ]
    assert np.ravel(percents) == close([69.4, 69.9, 67.3, 76.1, 86.7, 38.8, 75.7, 81.5, 55.1, 77.9, 83.2, 59.2], 0.05)
    assert "commoner class would be right for 78%" in write_report(tmp_path / "run").read_text()


def test_khosravis_slice_scores(tmp_path, public_data):
    raw = pd.read_csv(public_data / "tables/autoradai_slice_scores_467.csv")
    truth, chance = raw.shows_prostate, raw.p_prostate
    frame = pd.DataFrame({"gland": truth, "own_probability": chance, "own_call": (chance >= 0.5) * 1})
    analyses = {"kind": "roc", "scores": ["own_probability"]}, {"kind": "readers", "readers": ["own_call"]}
    results = analyse(tmp_path, dealt(frame), *({**analysis, "outcome": "gland"} for analysis in analyses))
    found = results["roc"]["scores"]["own_probability"]["pooled"]["everyone"]
    assert found["auc"]["value"] == close(0.924106, 0.002)
    assert found["average_precision"]["value"] == close(0.928119, 0.01)
    assert found["calibration"]["brier"]["value"] == close(0.117739)
    assert results["readers"]["groups"]["everyone"]["readers"]["own_call"]["counts"] == [183, 21, 47, 216]


@pytest.fixture
def khosravi(public_data):
    raw = pd.read_csv(public_data / "tables/autoradai_cohort_1001.csv")
    return pd.DataFrame({"age": raw.age, "grade_group": raw.biopsy_grade_group, "epe": raw.ece})


def test_khosravis_logistic_fit(tmp_path, khosravi):
    analysis = {"kind": "logistic", "outcome": "epe", "covariates": ["age", "grade_group"], "intercept": "shared"}
    found = analyse(tmp_path, dealt(khosravi), analysis)
    assert [term["coefficient"]["value"] for term in found["logistic"]["terms"].values()] == close(
        [-0.639991, -0.006609, 0.429681]
    )


def test_federated_trees_are_as_good_as_pooled_ones(tmp_path, khosravi):
    train, test = train_test_split(khosravi, test_size=0.3, random_state=42)
    frame, columns = pd.concat([train.assign(split="train"), test.assign(split="test")]), ["age", "grade_group"]
    pooled = {
        "tree": DecisionTreeClassifier(max_depth=4),
        "forest": RandomForestClassifier(200, max_depth=4, random_state=0),
        "boosted": GradientBoostingClassifier(n_estimators=200, learning_rate=0.03, max_depth=4),
    }
    analyses = [{"kind": "trees", "name": m, "method": m, "outcome": "epe", "covariates": columns} for m in pooled]
    results = analyse(tmp_path, dealt(frame), *analyses)
    for method, model in pooled.items():
        expected = roc_auc_score(test.epe, model.fit(train[columns], train.epe).predict_proba(test[columns])[:, 1])
        print(method, found := results[method]["pooled"]["test"]["auc"]["value"], expected)
        assert found > expected - 0.02
        assert results[method]["importance"]["grade_group"] > 0.5


@pytest.mark.parametrize("sizes", [[150, 120, 3], [400, 300]])
def test_trees_on_levels_are_scikit_learns_and_score_new_patients(tmp_path, sizes):
    frame = cohort(sizes).assign(split="train", x_call=lambda rows: (rows.noisy > 0) * 1)
    frame.loc[::4, "split"] = "test"
    analysis = {
        "kind": "trees",
        "method": "boosted",
        "depth": 1,
        "outcome": "epe",
        "covariates": ["x_call", "treatment"],
    }
    analyse(tmp_path, by_site(frame), analysis)
    columns, train = np.column_stack([frame.x_call, frame.treatment == "radiotherapy"]), (frame.split == "train").values
    model = GradientBoostingClassifier(n_estimators=200, learning_rate=0.03, max_depth=1).fit(
        columns[train], frame.epe[train]
    )
    models, (_, patients) = Models(tmp_path / "run"), patients_of_site(tmp_path / "s0.toml")
    found = [models.predict(patient).probabilities["trees"] for patient in patients[:20]]
    assert found == close(list(model.predict_proba(columns[:20])[:, 1]))
    assert "Importance" in write_report(tmp_path / "run").read_text()


@pytest.mark.parametrize(
    ("analysis", "words"),
    [
        ({"kind": "trees", "outcome": "epe", "covariates": ["age", "psa"]}, "no table may cross age with psa"),
        ({"kind": "readers", "outcome": "epe", "readers": ["smith"]}, "must end in _call"),
    ],
)
def test_a_mistake_is_named(analysis, words):
    with pytest.raises(ValueError, match=words):
        Study(name="s", train_sites=["a"], analysis=[analysis])
