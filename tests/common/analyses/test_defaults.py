"""The published evaluation, on tables that stand in for the networks' scores."""

import csv
import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.default_analysis import hospital, run_study
from server.report.page import write_report
from tests.references import close, cox


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("defaults")
    frames = {
        name: hospital(name, size, 2, 0.2) for name, size in {"a": 200, "b": 150, "c": 12, "d": 65, "e": 41}.items()
    }
    for name in "abc":
        frames[name]["split"] = np.resize(["train", "test"], len(frames[name]))
    results, rounds, _ = run_study(folder, frames, ["d", "e"], "eligibility = {min_followup_days = 700}")
    rows = pd.concat([frame.assign(site=name) for name, frame in frames.items()], ignore_index=True)
    rows["followup_days"] = rows.followup_months * 365.25 / 12
    return folder / "run", results, rounds, rows.query("recurrence == 1 or followup_days >= 700")


def test_all_of_it_takes_at_most_60_rounds(study):
    _, results, rounds, _ = study
    assert rounds <= 60
    assert len(results["analyses"]) == 8
    assert [name for name, found in results["analyses"].items() if "reason" in found] == []


def test_the_biomarkers_model_is_adjusted_stratified_and_on_unseen_patients(study):
    _, results, _, rows = study
    rows = rows[rows.split != "train"]
    terms = {
        "epe_call": rows.given_epe >= 0,
        "svi_call": rows.given_svi >= 0,
        "age": rows.age,
        "log_psa": np.log(rows.psa),
    }
    terms["grade_group"] = rows.gleason.map({"3+3": 1, "3+4": 2, "4+3": 3, "4+4": 4, "4+5": 5})
    terms |= {f"t{stage}": rows.clinical_t.str[1] == stage for stage in "23"} | {
        "cores": 100 * rows.cores_positive / 12
    }
    expected = cox(
        rows.assign(**{name: values * 1.0 for name, values in terms.items()}), list(terms), ["site", "treatment"]
    )
    found = results["analyses"]["biomarker_cox"]
    assert [term["coefficient"]["value"] for term in found["terms"].values()] == close(list(expected.params_))
    assert [(part["sample"], part["subgroup"]) for part in found["parts"]][1:3] == [
        ("unseen", "Treatment: radiotherapy"),
        ("in_sample", None),
    ]


def test_the_report_has_it_all_and_leads_with_unseen_patients(study):
    folder, results, _, _ = study
    html = write_report(folder).read_text()
    headings = re.findall(r"<h2[^>]*>(.*?)</h2>", html)
    assert headings[0] == "Summary"
    assert min(i for i, heading in enumerate(headings) if "In-sample" in heading) > headings.index("Methods")
    said = (
        "not a medical device",
        "Departures from the published",
        "0.743 and 0.611",
        "ready-made outcomes",
        "What is withheld",
    )
    assert [words for words in said if words not in html] == []
    drawn = " ".join(file.stem for file in folder.glob("figures/*"))
    wanted = (
        "epe_roc",
        "epe_calibration",
        "epe_decision",
        "flow",
        "survival_1",
        "biomarker_cox",
        "nccn_to_nccn_imaging",
    )
    assert [name for name in wanted if name not in drawn] == []
    row = next(csv.DictReader((folder / "tables/biomarker_cox_terms.csv").read_text().splitlines()))
    assert float(row["Hazard ratio high"]) == results["analyses"]["biomarker_cox"]["terms"]["epe_call"]["ratio"]["high"]
