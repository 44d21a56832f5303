"""Run with the first release on the path, it leaves in a folder all that a user of that release would have stored."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import common.tasks.rounds
from benchmarks.federation import Federation, write_plain_sites
from benchmarks.tabular import analyse, by_site, cohort
from client.config import Policy
from client.ledger import Ledger
from client.predict import Models, patients_of_site
from common.phantom.hospitals import HOSPITALS, write_hospitals
from tests.studies import SMALL, run

TRAINED = {"kinds": ["epe"], "train": SMALL, "held_out": [], "analyses": True}
PRIVATE = {"kinds": ["epe"], "train": ["north"], "held_out": [], "rounds": 1, "extra": "[privacy]\nepsilon = 3"}
MODELS = [
    {"kind": "logistic", "outcome": "epe", "covariates": ["x", "grade_group"], "predict": True},
    {"kind": "trees", "outcome": "epe", "covariates": ["x", "treatment"]},
    {"kind": "cox", "covariates": ["x", "age"], "predict": True},
    {"kind": "kaplan_meier", "by": ["treatment"]},
    {"kind": "cohort"},
]


class Killed(BaseException):
    pass


def predictions(run_folder, config):
    models, (_, patients) = Models(run_folder), patients_of_site(config)
    return [models.predict(patient).probabilities for patient in patients[:3]]


def trained_runs(folder):
    chosen = (h for h in HOSPITALS if h.name in SMALL)
    sites = folder / "sites"
    write_hospitals(sites, [dataclasses.replace(h, patients=SMALL[h.name], by_source=False) for h in chosen], seed=7)
    run(sites, "private", **PRIVATE)
    run(sites, "finished", **TRAINED)
    shutil.copytree(sites, folder / "sites-when-finished")
    write = common.tasks.rounds.write_arrays

    def die_after_two_rounds(path, arrays, note):
        write(path, arrays, note)
        if '"round": 2' in json.dumps(note):
            raise Killed

    common.tasks.rounds.write_arrays = die_after_two_rounds
    try:
        run(sites, "unfinished", **TRAINED)
    except Killed:
        return {
            "predictions": predictions(folder / "finished", sites / "north.toml"),
            "epsilon": Ledger(sites / "state/north", Policy()).spent("", 1e-5).total,
        }


def enrolled(folder):
    write_plain_sites(folder, "ab")
    with Federation(folder) as federation:
        federation.found("ab")
        federation.start_sites("ab")
        return {"keys": {site: found["key"] for site, found in federation.status()["sites"].items()}}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    analyse(folder / "tables", by_site(cohort([90, 80, 70])), *MODELS)
    facts = {"table predictions": predictions(folder / "tables/run", folder / "tables/s0.toml")}
    (folder / "facts.json").write_text(json.dumps(facts | trained_runs(folder) | enrolled(folder / "network")))
