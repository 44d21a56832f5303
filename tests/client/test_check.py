"""What `client check` says of the table: its columns, risk scores, and a study's analyses."""

import json

import pytest
import SimpleITK as sitk

from client.check_report import run_check
from client.config import read_config
from client.patients import read_patients
from common.errors import UserError
from tests.exams import ball, checked, volume

STUDY = 'name = "s"\ntrain_sites = ["site"]\n'
COX = '[[analysis]]\nkind = "cox"\ncovariates = {}\n'
FOLLOWED = "patient,psa,bmi,recurrence,followup_days\na,4,25,1,100\nb,,26,0,200\nc,5,27,0,\nd,6,28,0,300"


@pytest.fixture
def run(tmp_path, capsys):
    """Gives the check's JSON and its text."""

    def both(rows, more="", study=None):
        (tmp_path / "t.csv").write_text(rows)
        (tmp_path / "site.toml").write_text(f'name = "site"\n[data]\ntable = "t.csv"\n{more}')
        (tmp_path / "study.toml").write_text(STUDY + (study or ""))
        printed = []
        for as_json in (True, False):
            run_check(read_config(tmp_path / "site.toml"), study and tmp_path / "study.toml", as_json)
            printed.append(capsys.readouterr().out)
        return json.loads(printed[0]), printed[1]

    return both


def test_each_mapped_column_shows_its_header_values_and_gaps(run, tmp_path):
    rows = "MRN,<i>PSA\x1b[2J,pT,mri_date,Note\na,4,pT2,2020-01-05,\nb,6,pT3a,2019-03-01,\nc,20,pT3a,,\nd,NA,pT4,,"
    mapped = '[data.columns]\npatient = "MRN"\npsa = "<i>PSA\\u001b[2J"\npathological_t = "pT"\n'
    found, text = run(rows, f'{mapped}[data.constants]\ntreatment = "RP"')
    columns = found["columns"]
    assert columns["psa"] == {
        "header": "<i>PSA\x1b[2J",
        "missing": 1,
        "share_missing": 0.25,
        "distribution": {"min": 4, "median": 6, "max": 20},
    }
    assert (columns["treatment"]["header"], found["unread_columns"]) == (None, ["Note"])
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "epe_pathology pT 0% no (1), yes (3)" in lines and "svi_pathology pT 25% no (3)" in lines
    assert "mri_date mri_date 50% 2019-03-01 to 2020-01-05, median 2019-03-01" in lines
    page = (tmp_path / "state/site/check.html").read_text()
    assert "\x1b" not in text and "<i>" not in page and "4 to 20, median 6" in page


@pytest.mark.parametrize(
    ("cells", "nccn", "capra", "notes"),
    [
        ({"gleason": "3+4"}, 1, 2, []),
        ({"grade_group": 4}, None, None, ["NCCN is unknown, since it depends on the Gleason patterns", "CAPRA is unk"]),
        ({"grade_group": 5}, None, 4, ["NCCN is unknown, since it depends on the Gleason patterns"]),
        ({"grade_group": 5, "psa": 25}, 4, 7, []),
        ({"grade_group": 5, "psa": ""}, None, None, []),
        ({"gleason": "4+4", "cores_positive": 6, "high_grade_cores": ""}, None, 5, ["blank count of high_grade_cores"]),
        ({"gleason": "4+4", "high_grade_cores": ""}, 3, 4, []),
        ({"gleason": "3+3", "clinical_nodes": "cN1"}, None, 1, ["none of NCCN's five groups"]),
        ({"gleason": "3+3", "clinical_t": "cT4"}, 4, 2, ["CAPRA does not cover cT4"]),
        ({"gleason": "3+3", "clinical_t": "T2"}, None, 1, ["the letter after cT2"]),
    ],
)
def test_a_score_is_given_where_it_is_certain_and_else_explained(run, cells, nccn, capra, notes):
    row = {"patient": "a", "age": 70, "psa": 4, "clinical_t": "T2a", "cores_positive": 3, "cores_total": 14} | cells
    (patient,) = run(",".join(row) + "\n" + ",".join(map(str, row.values())))[0]["patients"]
    assert (patient["nccn"], patient["capra"], patient["problems"]) == (nccn, capra, [])
    assert all(words in note for words, note in zip(notes, patient["notes"], strict=True))


def test_an_analysis_counts_only_those_who_have_all_that_it_requires(run):
    found, text = run(FOLLOWED, 'covariates = ["bmi"]', COX.format('["log_psa", "bmi"]\nadjust = ["age"]'))
    assert (found["tasks"]["cox"]["usable"], found["tasks"]["cox"]["lacking"]) == (2, {"followup_days": 1, "psa": 1})
    assert [patient["usable"]["cox"] for patient in found["patients"]] == [True, False, False, True]
    assert "b: it lacks psa, and so is left out of cox" in text and "c: it lacks followup_days" in text
    assert "cox: 2 of 4 patients usable" in text and "positive" not in text + json.dumps(found["tasks"])


def test_a_variable_that_the_whole_site_lacks_is_named_once(run, capsys):
    found, text = run(FOLLOWED, study=COX.format('["bmi"]') + '[[analysis]]\nkind = "cohort"')
    assert (found["tasks"]["cox"]["usable"], found["tasks"]["cohort"]["usable"]) == (0, 4)
    assert "It needs bmi, which no patient here has" in text and text.count("lacks bmi") == 0
    with pytest.raises(UserError, match="no usable patient"):
        run(FOLLOWED, study=COX.format('["grade_group"]'))


def test_a_site_may_supply_a_derived_variable_itself(run):
    rows = "patient,log_psa,recurrence,followup_days\na,1.5,1,100\nb,,0,200"
    found, _ = run(rows, 'covariates = ["log_psa"]', COX.format('["log_psa"]'))
    assert (found["tasks"]["cox"]["usable"], found["tasks"]["cox"]["lacking"]) == (1, {"log_psa": 1})


def test_analyses_are_listed_beside_tasks_whose_outputs_are_taken_for_granted(run):
    found, text = run(FOLLOWED, study='[[task]]\nkind = "epe"\n' + COX.format('["epe_call", "psa"]'))
    assert (list(found["tasks"]), found["tasks"]["cox"]["usable"]) == (["epe", "cox"], 2)
    assert "epe: not set up" in text and "epe_call" not in text


def test_other_commands_say_that_a_cell_cannot_be_read(run, tmp_path, capsys):
    run("patient,epe\na,pending\nb,1")
    read_patients(read_config(tmp_path / "site.toml"))
    assert "row 2, column 'epe': 'pending'" in capsys.readouterr().err


def test_only_the_files_of_the_exam_that_counts_are_used(tmp_path):
    for exam, slices in (("2", 12), ("1", 14)):
        sitk.WriteImage(volume(shape=(slices, 40, 44)), tmp_path / f"p7_{exam}_t2.mha")
    sitk.WriteImage(ball(volume(), radius_mm=6), tmp_path / "p7_1_lesion.mha")
    rows = "patient,study,mri_date\np7,1,2021-01-01\np7,2,2019-01-01"
    paths = {"t2": "{patient}_*_t2.mha", "lesion_mask": "{patient}_*_lesion.mha"}
    row = checked(tmp_path, rows, '[data.columns]\nexam_id = "study"', **paths)["p7"]
    assert (row["t2"]["size"][2], row["lesions_ml"]) == (12, None)
