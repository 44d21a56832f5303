"""The public tables as data frames in our column names, each with a column of sites."""

import numpy as np
import pandas as pd

from benchmarks.public_data import DATA
from common.clinical.record import DAYS_IN_MONTH


def tcga_prad():
    """By source site, of which many have a handful of patients."""
    raw = pd.read_csv(DATA / "tables/tcga_prad.txt", sep="\t", skiprows=[1, 2])
    numbers = raw.apply(pd.to_numeric, errors="coerce")
    recurred = raw.biochemical_recurrence_indicator.map({"YES": 1, "NO": 0})
    columns = {
        "site": raw.bcr_patient_barcode.str[5:7],
        "age": numbers.age_at_initial_pathologic_diagnosis,
        "score": numbers.gleason_pattern_primary + numbers.gleason_pattern_secondary,
        "margin": raw.residual_tumor.map({"R0": 0, "R1": 1, "R2": 1}),
        "recurrence": recurred,
        "followup_days": numbers.days_to_biochemical_recurrence_first.where(
            recurred == 1, numbers.last_contact_days_to
        ),
    }
    return pd.DataFrame(columns)


def picai():
    raw = pd.read_csv(DATA / "tables/picai_marksheet.csv")
    columns = {"site": raw.center, "age": raw.patient_age, "psa": raw.psa, "volume": raw.prostate_volume}
    return pd.DataFrame(columns | {"cspca": (raw.case_csPCa == "YES").astype(int)})


def cleveland():
    raw = pd.read_csv(DATA / "tables/cleveland_prostatectomy.csv")
    columns = {"age": raw.Age, "score": raw.PreopPSA, "margin": 1 - raw.OrganConfined, "recurrence": raw.Recurrence}
    return _dealt(columns | {"followup_days": raw.TimeToRecurrence * DAYS_IN_MONTH})


def chimera():
    raw = pd.read_csv(DATA / "tables/chimera.csv", na_values="x")
    columns = {"age": raw.age_at_prostatectomy, "score": raw.pre_operative_PSA, "recurrence": raw.BCR}
    days = raw["time_to_follow-up/BCR"] * DAYS_IN_MONTH
    return _dealt(columns | {"margin": raw.positive_surgical_margins, "followup_days": days})


def flamby():
    """Fed-TCGA-BRCA of Ogier du Terrail et al. (2022), with its six regions and its split."""
    raw = pd.read_csv(DATA / "tables/flamby_brca.csv").merge(pd.read_csv(DATA / "tables/flamby_brca_split.csv"))
    features = raw.drop(columns=["pid", "E", "T", "fold", "fold2"])
    features.columns = [f"feature{number}" for number in range(features.shape[1])]
    outcome = {"recurrence": raw.E.astype(int), "followup_days": raw["T"]}
    return features.assign(patient=raw.pid, site="region" + raw.fold2.str[-1], split=raw.fold, **outcome)


def _dealt(columns):
    """One hospital's table, dealt out to four sites of which one is tiny."""
    frame = pd.DataFrame(columns)
    sites = np.random.default_rng(0).choice(list("abc"), len(frame), p=[0.5, 0.3, 0.2])
    return frame.assign(site=["tiny"] * 3 + list(sites[3:]))
