"""`in_sample` comes from the site's record of who a model learnt from."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.tabular import analyse, by_site, cohort
from client.config import read_config
from client.predict import Models
from client.predict.command import predict_site
from client.predict.in_sample import in_sample
from client.purge import purge
from common.clinical.patient import Patient
from tests.studies import edit_table, patients, run

SPLITS = ["train", "train", "validation", "test"] * 15
TRAINED = {f"{n:03}" for n, split in enumerate(SPLITS) if split == "train"} - {"000"}


def marks(model, config):
    out = config.parent / "predictions"
    predict_site(model, str(config), out, as_json=False)
    return {row["patient"]: row["in_sample"] for row in json.loads((out / "predictions.json").read_text())["patients"]}


def marked(found, value):
    return {patient for patient, mark in found.items() if mark is value}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Sites with a logistic model. Patient 000 lacks its covariate, and s3 is held out."""
    folder = tmp_path_factory.mktemp("fitted")
    frames = by_site(cohort([len(SPLITS)] * 4))
    frames = {
        site: frame.assign(patient=[f"{n:03}" for n in range(60)], split=SPLITS) for site, frame in frames.items()
    }
    frames["s1"].loc[frames["s1"].patient == "000", "x"] = np.nan
    fit = {"kind": "logistic", "name": "fit", "outcome": "epe", "covariates": ["x"], "predict": True}
    analyse(folder, frames, fit, held_out=["s3"])
    return folder


@pytest.fixture
def folder(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "fitted")


def change_table(path, change):
    change(pd.read_csv(path, dtype=str)).to_csv(path, index=False)


@pytest.mark.parametrize("copy", ["run", "state/s1/studies/*", "state/s2/studies/*/models/fit"])
def test_only_those_who_were_fitted_are_marked_however_the_table_changes(folder, copy):
    def grow(table):
        table = table.assign(split=table.split[::-1].to_numpy(), x=table.x.fillna("0.5"))
        added = table[:3].assign(patient=["new", "again", "test again"], repeat_of=[None, "001", "003"], split="train")
        return pd.concat([table, added])

    change_table(folder / "s1.csv", grow)
    found = marks(next(folder.glob(copy)), folder / "s1.toml")
    assert marked(found, True) == {*TRAINED, "again"}
    assert marked(found, None) == set()


def test_an_id_that_lost_its_zeros_is_still_known(folder):
    change_table(folder / "s1.csv", lambda table: table.assign(patient=table.patient.astype(int)))
    assert marked(marks(folder / "run", folder / "s1.toml"), True) == {name.lstrip("0") for name in TRAINED}


@pytest.mark.parametrize("loss", ["purged", "no lineage"])
def test_without_a_record_nothing_is_claimed(folder, loss, capsys):
    if loss == "purged":
        purge(read_config(folder / "s1.toml"))
        assert not list(folder.glob("state/s1/**/trained_on"))
    else:
        (folder / "run/models/fit/lineage.json").unlink(missing_ok=True)
    assert set(marks(folder / "run", folder / "s1.toml").values()) == {None}
    assert "no record of the patients" in capsys.readouterr().err
    assert set(marks(folder / "run", folder / "s3.toml").values()) == {False}


def test_a_model_keeps_the_patients_of_the_one_that_it_started_from(segmented, sites):
    shutil.copytree(segmented[0] / "state/north/studies", sites / "state/north/studies")
    first = set(patients("north", "train", "validation"))
    late, *others = patients("north", "test")
    start = str(segmented[1] / "models/epe")

    def at_north(model):
        found = in_sample(
            read_config(sites / "north.toml"), Models(model).lineages(), [*map(Patient, patients("north"))]
        )
        return marked(found, True), marked(found, False), marked(found, None)

    # North has no part in the second training, and the third study only scores.
    second = run(sites, "second", kinds=["epe"], train=["west"], held_out=[], rounds=1, start_from=start)
    moved = {late: "train", patients("north", "train")[0]: "test"}
    edit_table(sites, "north", lambda row: {"split": moved.get(row["patient"], "")})
    study = {"kinds": ["epe"], "train": ["north"], "held_out": []}
    third = run(sites, "third", **study, rounds=0, start_from=str(second / "models/epe"))
    assert at_north(third) == (first, {late, *others}, set())

    fourth = run(sites, "fourth", **study, rounds=1, start_from=str(third / "models/epe"))
    assert at_north(fourth) == ({*first, late}, set(others), set())
    for file in (*fourth.glob("models/*/*"), *sites.glob("state/*/studies/*/models/*/*")):
        assert b"north-0" not in file.read_bytes()

    shutil.rmtree(sites / "state/north/studies" / next(segmented[0].glob("state/north/studies/*")).name)
    latest = {*first, late} - {patients("north", "train")[0]}
    assert at_north(fourth) == (latest, set(), set(patients("north")) - latest)
