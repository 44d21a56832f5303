"""What the report and the approval say of a run, against what happened in it."""

import csv

import pytest
from scipy.stats import binomtest

from benchmarks.default_analysis import hospital
from benchmarks.tabular import analyse, by_site, cohort
from client.columns import Columns
from client.config import read_config
from client.consent import Proposal
from client.study_in_words import study_in_words
from common.clinical.layout import Layout
from common.clinical.table import read_table
from common.protocol.study import Study
from common.settings import read_settings
from server.report.page import write_report
from tests.references import close
from tests.studies import replace_in, results, run


def text_of(folder):
    return " ".join(write_report(folder).read_text().split())


def svg_text(folder):
    return " ".join(file.read_text() for file in folder.glob("figures/*"))


def test_the_methods_tell_what_happened(sites, finished):
    settings = {"start_from": str(finished / "models/epe"), "rounds": 9, "patience": 1, "learning_rate": 1e-3}
    folder = run(sites, kinds=["epe"], train=["north"], **settings)
    task, text = results(folder), text_of(folder)
    assert len(task["history"]) < 9
    assert f"for {len(task['history'])} rounds of the 9 allowed" in text
    assert f"trained further from the model {settings['start_from']}" in text
    assert f"the threshold was {task['threshold']:.2g} for EPE" in text
    assert "training was federated" not in text
    assert "training was federated" in text_of(finished)


def test_survival_where_all_have_recurred_and_percentages_in_tables(tmp_path):
    frame = cohort([70, 60, 50]).assign(recurrence=1, followup_days=lambda rows: rows.followup_days % 1500 + 1)
    (by,) = analyse(tmp_path, by_site(frame), {"kind": "kaplan_meier"})["kaplan_meier"]["by"].values()
    (curve,) = by["groups"].values()
    assert (curve["rates"]["5"]["value"], curve["rates"]["5"]["high"] < 0.05) == (0, True)
    write_report(tmp_path / "run")
    (row,) = csv.DictReader((tmp_path / "run/tables/kaplan_meier.csv").read_text().splitlines())
    assert float(row["At 3 years, %"]) == close(100 * (frame.followup_days > 3 * 365.25).mean(), 1)


def test_all_who_move_are_counted_though_some_cells_are_small(tmp_path):
    frames = {name: hospital(name, 70, 1) for name in "abc"}
    analysis = {"kind": "risk_groups", "scores": [], "compare": [["damico", "capra_group"]]}
    found = analyse(tmp_path, frames, analysis)["risk_groups"]["comparisons"][0]["reclassification"]
    patients = [one for name in frames for one in read_table(tmp_path / f"{name}.csv", Layout()).patients]
    rows = Columns("all", read_settings(tmp_path / "study.toml", Study), patients, tmp_path).everyone
    moves = rows["capra_group"] - rows["damico"]
    assert found["under"] == 5
    assert (found["up"], found["down"]) == close(((moves > 0).sum(), (moves < 0).sum()), 2)
    assert f"{found['moves'][0]} move up" in text_of(tmp_path / "run") + svg_text(tmp_path / "run")


def test_limits_of_an_auc_of_one_are_called_wilsons(tmp_path):
    frame = cohort([70, 60, 50]).assign(perfect=lambda rows: rows.epe + rows.age / 100)
    found = analyse(tmp_path, by_site(frame), {"kind": "roc", "outcome": "epe", "scores": ["perfect"]})["roc"]
    fewer = int(frame.groupby(["site", "epe"]).size().groupby("site").min().sum())
    low = binomtest(fewer, fewer).proportion_ci(method="wilson").low
    assert found["scores"]["perfect"]["pooled"]["everyone"]["auc_within_sites"]["low"] == close(low)
    assert "for an AUC of 0 or 1, or with no variance, both are Wilson" in text_of(tmp_path / "run")


@pytest.mark.parametrize(("least", "words"), [(1, "MAY BE ABOUT A SINGLE PATIENT"), (7, "differ by 7 or more")])
def test_the_approval_promises_only_what_the_sites_policy_gives(sites, least, words):
    replace_in(sites / "north.toml", "min_patients = 1", f"min_patients = {least}")
    proposal = Proposal(study=read_settings(sites / "study.toml", Study), peers={})
    said = " ".join(study_in_words(read_config(sites / "north.toml"), proposal, {}).split())
    assert words in said
    assert ("No exact figure is about fewer" in said) == (least > 1)
