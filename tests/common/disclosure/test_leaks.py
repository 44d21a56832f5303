"""Each way in which figures that are harmless alone once gave a patient away together. Three sites of 60 men."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.tabular import analyse, by_site, cohort, write_analyses, write_sites
from client.site import Site
from common.clinical.record import DAYS_IN_MONTH
from server.simulation import simulate
from tests.disclosure import Watcher
from tests.references import close, cox

PLAIN = {"kind": "cox", "name": "plain", "covariates": ["x"]}
ADJUSTED = PLAIN | {"name": "adjusted", "adjust": ["psa"]}


@pytest.fixture
def frame():
    frame = cohort([60, 60, 60], step_days=1)
    return frame.assign(psa=np.random.default_rng(0).lognormal(2, 0.6, 180).round(2), patient=frame.index)


@pytest.fixture
def watcher(monkeypatch):
    return Watcher(monkeypatch, 5)


def coefficient(fit):
    return fit["terms"]["x"]["coefficient"]["value"]


def test_one_blank_treatment_is_not_left_over_between_two_tables(tmp_path, frame, watcher):
    frame.loc[7, "treatment"] = None
    tables = analyse(tmp_path, by_site(frame), {"kind": "cohort", "by": ["split", "treatment"]})["cohort"]["tables"]
    assert [sum(tables[by]["patients"].values()) for by in ("split", "treatment")] == [180, 180]
    assert watcher.leaks(tmp_path / "run") == []


def test_one_blank_psa_gives_a_plain_and_an_adjusted_fit_the_same_patients(tmp_path, frame, watcher):
    frame.loc[7, "psa"] = np.nan
    results = analyse(tmp_path, by_site(frame), PLAIN, ADJUSTED)
    assert (results["plain"]["patients"], results["adjusted"]["patients"]) == (179, 179)
    assert coefficient(results["plain"]) == close(cox(frame.drop(7), ["x"]).params_.x)
    assert coefficient(results["adjusted"]) == close(cox(frame, ["x", "psa"]).params_.x)
    assert "set a few patients aside" in " ".join(results["plain"]["notes"])
    assert watcher.leaks(tmp_path / "run") == []


def test_a_fit_that_is_added_afterwards_differs_by_five_or_more(tmp_path, frame, watcher):
    frame.loc[7, "psa"] = np.nan
    analyse(tmp_path, by_site(frame), PLAIN)
    results = analyse(tmp_path, by_site(frame), PLAIN, ADJUSTED)
    assert results["plain"]["patients"] == 180
    assert 165 <= results["adjusted"]["patients"] <= 174
    assert watcher.leaks(tmp_path / "run") == []


def test_two_totals_do_not_differ_by_a_site_of_one_patient(tmp_path, frame, watcher):
    lone = frame[:1].assign(site="s3", psa=np.nan)
    results = analyse(tmp_path, by_site(pd.concat([frame, lone])), PLAIN, ADJUSTED)
    assert (results["plain"]["patients"], results["adjusted"]["patients"]) == (180, 180)
    assert watcher.leaks(tmp_path / "run") == []


@pytest.fixture
def rerun(tmp_path, frame, monkeypatch):
    """Runs a study on the whole frame, and then on another, at sites that keep a history as real ones do."""
    make = Site.__init__
    monkeypatch.setattr(Site, "__init__", lambda *given, simulated, **named: make(*given, **named))

    def run(rows, out):
        write_sites(tmp_path, sites := by_site(rows))
        folder = simulate(write_analyses(tmp_path, sites, [PLAIN]), tmp_path, tmp_path / out)
        return json.loads((folder / "results.json").read_text())["analyses"]["plain"]

    first = run(frame, "first")
    return lambda rows: (first, run(rows, "second"))


def test_a_few_new_patients_wait_for_more(frame, rerun, capsys):
    first, second = rerun(pd.concat([frame, frame[:2].assign(patient=[900, 901])]))
    assert (second["patients"], coefficient(second)) == (180, coefficient(first))
    assert "s0: 900, 901 will be left out" in capsys.readouterr().err


def test_five_new_patients_all_count(frame, rerun):
    assert rerun(pd.concat([frame, frame[:5].assign(patient=range(900, 905))]))[1]["patients"] == 185


@pytest.mark.parametrize("change", [lambda rows: rows.drop(7), lambda rows: rows.assign(x=rows.x + (rows.index == 7))])
def test_four_others_go_with_a_patient_who_has_gone_or_changed(frame, rerun, change):
    assert rerun(change(frame))[1]["patients"] == 175


def test_all_curves_are_cut_at_the_same_times_with_many_recurrences_between(tmp_path, frame, watcher):
    analysis = {"kind": "kaplan_meier", "by": ["treatment", "epe", "grade_group"]}
    found = analyse(tmp_path, by_site(frame), analysis)["kaplan_meier"]["by"]
    months = sorted({month for by in found.values() for curve in by["groups"].values() for month in curve["months"]})
    recurrences = frame.followup_days[frame.recurrence == 1] / DAYS_IN_MONTH
    assert len(months) >= 3
    assert np.bincount(np.searchsorted(months, recurrences)).min() >= 15
    assert watcher.leaks(tmp_path / "run") == []


def test_a_roc_curve_of_psa_has_bands_of_fifteen(tmp_path, frame, watcher):
    found = analyse(tmp_path, by_site(frame), {"kind": "roc", "outcome": "epe", "scores": ["psa"]})["roc"]
    pooled = found["scores"]["psa"]["pooled"]["everyone"]
    found_so_far = [np.array(pooled["roc"][f"{word}_positive_rate"]) for word in ("true", "false")]
    patients = np.diff(found_so_far[0] * pooled["positives"] + found_so_far[1] * pooled["negatives"])
    assert (patients.round().min() >= 15, patients.sum()) == (True, close(180))
    assert pooled["auc"]["value"] == close(roc_auc_score(frame.epe, frame.psa), 0.005)
    assert watcher.leaks(tmp_path / "run") == []


def test_a_number_that_lies_close_to_its_mean_is_still_cut(tmp_path, frame):
    frame["year"] = 2010 + (2 * frame.x).round()
    found = analyse(tmp_path, by_site(frame), {"kind": "roc", "outcome": "epe", "scores": ["year"]})["roc"]
    assert found["scores"]["year"]["pooled"]["everyone"]["auc"]["value"] == close(
        roc_auc_score(frame.epe, frame.year), 0.02
    )


@pytest.mark.parametrize("sizes", [[60, 60, 60], [180]])
@pytest.mark.parametrize(("usual", "odd"), [(0, 1), (1, 2), (7.5, -0.25)])
def test_a_covariate_in_which_one_man_differs_is_left_out_however_it_is_coded(tmp_path, sizes, usual, odd):
    frame = cohort(sizes).assign(odd=lambda rows: np.where(rows.index == 7, odd, usual))
    found = analyse(tmp_path, by_site(frame), PLAIN | {"covariates": ["x", "odd"]})["plain"]
    assert found["terms"]["odd"]["coefficient"]["reason"].startswith("withheld")
    assert coefficient(found) == close(cox(frame, ["x"]).params_.x)


def test_a_figure_does_not_give_away_the_small_cell_behind_it(tmp_path, frame, watcher):
    """Whether 1, 2, 3 or 4 positive men are missed, all that is said of the calls is the same."""
    said = []
    for missed in range(1, 5):
        calls = np.where(frame.epe, frame.epe.cumsum() > missed, frame.x > 0) * 1
        analysis = {"kind": "roc", "outcome": "epe", "scores": ["own_call"]}
        found = analyse(tmp_path / str(missed), by_site(frame.assign(own_call=calls)), analysis)["roc"]
        said.append(found["scores"]["own_call"]["pooled"])
    assert said[1:] == said[:-1]
    assert said[0]["everyone"]["sensitivity"]["at_least"] > 0.9
