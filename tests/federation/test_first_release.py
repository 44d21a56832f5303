"""What the first release stored, written by its own code from git, opens in this one."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.federation import CHECKOUT, Federation
from benchmarks.tabular import analyse, by_site, cohort, write_analyses
from client.config import Policy
from client.ledger import Ledger
from server.report.page import write_report
from tests import first_release
from tests.studies import command, model_bytes, run

RELEASE = "fda6785"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("stored")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    environment = os.environ | {"PYTHONPATH": str(code)}
    subprocess.run([sys.executable, "-P", first_release.__file__, folder], env=environment, check=True)
    return folder, json.loads((folder / "facts.json").read_text())


def test_its_models_predict_the_same(stored):
    folder, facts = stored
    for fact, run_folder, site in (
        ("predictions", "finished", "sites/north"),
        ("table predictions", "tables/run", "tables/s0"),
    ):
        found = first_release.predictions(folder / run_folder, folder / f"{site}.toml")
        assert found == [pytest.approx(each, abs=1e-6) for each in facts[fact]]
        assert all(found)


@pytest.mark.parametrize("name", ["finished", "private", "tables/run"])
def test_its_results_are_reported_unchanged(stored, name):
    results = stored[0] / name / "results.json"
    before = results.read_bytes()
    assert "Methods" in write_report(results.parent).read_text()
    assert results.read_bytes() == before


def test_its_unfinished_run_goes_on_from_its_last_round_and_its_log_and_ledger_with_it(stored, capsys):
    folder, facts = stored
    resumed = run(folder / "sites", "unfinished", **first_release.TRAINED)
    said = capsys.readouterr().err
    assert "resuming after round 2" in said
    assert "round 1/3" not in said
    weights = "models/epe/model.safetensors"
    assert model_bytes(resumed)[weights] == model_bytes(folder / "finished")[weights]
    audit = command("client", "audit", "--site", folder / "sites/north.toml")
    assert (audit.returncode, "Train" in audit.stdout) == (0, True)
    assert Ledger(folder / "sites/state/north", Policy()).spent("", 1e-5).total == facts["epsilon"] > 0


def test_its_finished_run_takes_a_further_analysis_and_keeps_its_results(stored):
    folder = stored[0] / "tables"
    before = (folder / "run/results.json").read_bytes()
    added = {"kind": "cox", "name": "added", "covariates": ["age"]}
    results = analyse(folder, by_site(cohort([90, 80, 70])), *first_release.MODELS, added)
    assert (results["added"]["post_hoc"], results["cox"]["post_hoc"]) == (True, False)
    assert results["logistic"]["threshold"] == 0.5
    assert (folder / "run/results-first-release.json").read_bytes() == before


def test_its_federation_starts_with_the_same_keys(stored):
    folder, facts = stored[0] / "network", stored[1]
    write_analyses(folder, "ab", [{"kind": "cohort", "variables": ["epe"], "by": []}])
    with Federation(folder) as federation:
        federation.start_link().says("Dashboard")
        federation.start_sites("ab")
        federation.server("run", "study.toml", "--out", "run").ends()
        assert {site: found["key"] for site, found in federation.status()["sites"].items()} == facts["keys"]
