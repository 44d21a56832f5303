"""What `client init` makes of a table, what it asks, and what the table then reads as."""

import os
import subprocess
import tomllib

import openpyxl
import pytest

from client.config import read_config
from client.init.draft import write_config
from client.init.headings import Open, meaning_of
from client.patients import read_patients
from common.clinical.columns import COLUMNS, ON_REQUEST
from common.clinical.patient import Gleason
from common.errors import UserError
from tests.studies import COMMANDS, replace_in


def init(tmp_path, table, *answers):
    """Each answer is part of an option's label, or None to leave it open. There must be one for each question."""
    if isinstance(table, str):
        (tmp_path / "t.csv").write_text(table)
        table = tmp_path / "t.csv"
    waiting = list(answers)

    def answer(question):
        assert waiting and question.samples, question
        words = waiting.pop(0)
        return words and next(option for option in question.options if words in option.label)

    write_config(tmp_path / "s.toml", table, None, None, answer)
    assert not waiting
    return tomllib.loads((tmp_path / "s.toml").read_text())["data"]


def patients(tmp_path):
    return read_patients(read_config(tmp_path / "s.toml")).patients


HEADERS = {
    "age": ["Age at diagnosis", "Diagnosis Age", "age_at_index", "Age recode with single ages and 90+"],
    "psa": ["PSA Lab Value Recode (2010+)", "PreDxBxPSA", "psa_baseline", "iPSA (ng/ml)", "PSA before surgery"],
    "gleason": ["Gleason Score Clinical Recode (2010+)", "bx_gleason", "Biopsy pathology Gleason"],
    "specimen_gleason": ["Gleason Patterns Pathological Recode (2010+)", "RP Gleason score", "PathGGS"],
    "grade_group": ["ISUP (biopsy)", "bx_gg"],
    "specimen_grade_group": ["Final ISUP", "path_grade_group"],
    "clinical_t": ["TNM_CLIN_T", "CLIN_T_STAGE", "ajcc_clinical_t", "cT"],
    "pathological_t": ["TNM_PATH_T", "PATH_T_STAGE", "ajcc_pathologic_t", "pT stage"],
    "nodes": ["PATH_N_STAGE", "pN", "Lymph node invasion"],
    "clinical_nodes": ["TNM_CLIN_N", "cN"],
    "cores_positive": ["Number of Cores Positive Recode (2010+)", "bx_pos_cores"],
    "cores_total": ["Number of Cores Examined Recode (2010+)", "Total cores"],
    "epe_mri": ["mri_epe", "ECE on pre-op MRI"],
    "svi_pathology": ["Seminal vesicle invasion (pathology)", "rp_svi"],
    "margin": ["Surgical margin status", "PSM (0=no, 1=yes)"],
    "recurrence": ["BIOCHEMICAL_RECURRENCE_INDICATOR", "BCR_Event"],
    "recurrence_months": ["Time to BCR (months)"],
    "followup_days": ["days_to_last_follow_up"],
    "treatment_date": ["Date of prostatectomy", "surgery_date"],
    None: ["Post-op PSA", "PSA density", "BCR_PSA", "PSA nadir", "Biopsy date", "tertiary_gleason", "OS_MONTHS"],
}


@pytest.mark.parametrize(("name", "header"), [(name, header) for name in HEADERS for header in HEADERS[name]])
def test_usual_headers(name, header):
    meaning = meaning_of(header)
    assert (meaning and (meaning.name, meaning.open)) == (name and (name, None))


@pytest.mark.parametrize("header", ["ISUP", "Grade Group", "Gleason", "primary_gleason_grade", "T stage"])
def test_headers_that_leave_the_source_open(header):
    assert meaning_of(header).open is Open.SOURCE


@pytest.mark.parametrize("header", ["ISUP", "Grade group"])
@pytest.mark.parametrize(
    ("answer", "grades"), [("biopsy", (3, None)), ("specimen", (None, Gleason(3))), (None, (None, None))]
)
def test_a_grade_of_no_stated_source_is_never_the_biopsys_without_asking(tmp_path, header, answer, grades):
    init(tmp_path, f"MRN,{header}\n1,3", answer)
    (patient,) = patients(tmp_path)
    assert (patient.grade_group, patient.specimen_gleason) == grades


@pytest.mark.parametrize(("other", "answers"), [("Age", []), ("ECE", [None])])
def test_a_gleason_score_is_in_doubt_where_the_table_tells_of_surgery(tmp_path, other, answers):
    init(tmp_path, f"MRN,Gleason,{other}\n1,3+4,{1 if answers else 60}", *answers)
    assert patients(tmp_path)[0].grade_group == (None if answers else 2)


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize(("other", "answers"), [("epe", []), ("margin", [None])])
def test_our_own_names_mean_the_biopsy_unless_a_specimens_grade_is_missing(tmp_path, case, other, answers):
    init(tmp_path, case(f"patient,gleason,grade_group,{other}\n1,3+4,2,1"), *answers)
    assert patients(tmp_path)[0].grade_group == (None if answers else 2)


def test_every_name_of_ours_means_itself():
    names = [name for name in (*COLUMNS, *ON_REQUEST) if name != "patient"]
    assert [meaning_of(name).name for name in names] == names


def test_grades_that_agree_are_one_question_and_those_that_differ_are_two(tmp_path):
    init(tmp_path, "MRN,Primary Gleason,Secondary Gleason,Gleason sum,ISUP\n1,3,4,7,4\n2,4,5,9,5", "biopsy", "specimen")
    assert [(p.grade_group, p.specimen_gleason.group) for p in patients(tmp_path)] == [(2, 4), (5, 5)]


def test_cbioportal(tmp_path):
    rows = [
        "#Patient ID,Age,Gleason,Disease Free Status,Disease Free (Months)",
        "#Identifier,Age at diagnosis,Score of the prostatectomy,Since treatment,Since treatment",
        "#STRING,NUMBER,STRING,STRING,NUMBER",
        "#1,1,1,1,1",
        "PATIENT_ID,AGE,GLEASON_SCORE,DFS_STATUS,DFS_MONTHS",
        "P-1,58,4+3,1:Recurred/Progressed,12",
        "P-2,64,3+3,0:DiseaseFree,48",
    ]
    init(tmp_path, "\n".join(rows).replace(",", "\t"), "yes")
    found = [
        (p.id, p.age, p.gleason, p.specimen_gleason.group, p.recurrence, p.followup_days) for p in patients(tmp_path)
    ]
    assert found == [("P-1", 58, None, 3, True, 365.25), ("P-2", 64, None, 1, False, 1461)]


def test_tcga_with_a_pt_stage_in_place_of_epe_and_svi(tmp_path):
    rows = [
        "patient_id,bcr_patient_barcode,pathologic_T,clinical_stage,age_at_initial_pathologic_diagnosis",
        "patient_id,bcr_patient_barcode,pathologic_T,clinical_stage,age",
        "CDE_ID:,CDE_ID:1,CDE_ID:2,CDE_ID:3,CDE_ID:4",
        "01,TCGA-ZZ-01,T3b,[Not Applicable],55",
        "02,TCGA-ZZ-02,T2c,[Not Applicable],66",
    ]
    init(tmp_path, "\n".join(rows))
    found = [(p.id, p.age, p.epe_pathology, p.svi_pathology, p.treatment) for p in patients(tmp_path)]
    assert found == [("TCGA-ZZ-01", 55, True, True, "prostatectomy"), ("TCGA-ZZ-02", 66, False, False, "prostatectomy")]


def test_a_row_of_units_under_the_header_is_skipped(tmp_path):
    assert init(tmp_path, "Case,Age,PSA\n,years,ng/mL\n1,60,4\n2,61,5")["skip_rows"] == 1
    assert [patient.psa for patient in patients(tmp_path)] == [4, 5]


@pytest.mark.parametrize(
    ("cells", "answers", "clinical", "epe"),
    [
        (("pT3a", "pT2"), [], None, True),
        (("T3a", "T1c"), [], "T3a", None),
        (("T3a", "T2b"), ["(pT)"], None, True),
        (("T3a", "T2b"), [None], None, None),
        (("2", "1"), ["none of these"], None, None),
    ],
)
def test_a_stage_of_no_stated_source(tmp_path, cells, answers, clinical, epe):
    init(tmp_path, "MRN,T stage\n1,{}\n2,{}".format(*cells), *answers)
    patient = patients(tmp_path)[0]
    assert (patient.clinical_t, patient.epe_pathology) == (clinical, epe)


REDCAP = "record_id,redcap_event_name,mri_epe,race\n1,mri,1,\n1,intake,,1\n2,mri,2,\n2,intake,,3"


def test_redcaps_codes_are_asked_for(tmp_path):
    init(tmp_path, REDCAP, "1 is yes", "white", "black")
    assert [(p.epe_mri, p.race) for p in patients(tmp_path)] == [(True, "white"), (False, "black")]


def test_codes_that_are_left_open_stop_the_check_until_one_line_is_uncommented(tmp_path):
    init(tmp_path, REDCAP, None, None, None)
    with pytest.raises(UserError, match="1 for yes and 2 for no"):
        patients(tmp_path)
    replace_in(tmp_path / "s.toml", '# "2" = "no"', '"2" = "no"')
    assert [(p.epe_mri, p.race) for p in patients(tmp_path)] == [(True, None), (False, None)]


def test_a_label_among_unknown_words_is_a_question(tmp_path):
    init(tmp_path, "MRN,EPE (reader A),EPE (consensus),Recent\n1,0,3,1", '"EPE (consensus)", as read on MRI')
    assert patients(tmp_path)[0].epe_mri is True


def test_one_odd_cell_does_not_unmap_its_column(tmp_path):
    init(tmp_path, "MRN,PSA,SVI\n1,4,no\n2,pending,pending\n3,6,yes", None)
    assert [(p.psa, p.svi) for p in patients(tmp_path)] == [(4, False), (None, None), (6, True)]


def test_a_header_whose_values_do_not_fit_is_left_unread(tmp_path):
    assert init(tmp_path, "case_submitter_id,age\nx1,21900\nx2,24000")["columns"]["age"] == ""


@pytest.mark.parametrize(
    ("to_recurrence", "answers", "days"),
    [
        (("1", "3"), ["years"], [365.25, 1095.75]),
        (("1", ""), ["years"], [365.25, 900]),
        (("1", ""), [None, None], [None, None]),
    ],
)
def test_the_last_contact_never_stands_in_for_a_recurrence(tmp_path, to_recurrence, answers, days):
    init(tmp_path, "MRN,BCR,Time to BCR,Follow-up (days)\n1,1,{},800\n2,0,{},900".format(*to_recurrence), *answers)
    assert [patient.followup_days for patient in patients(tmp_path)] == days


@pytest.mark.parametrize(
    ("rows", "answers", "ids"),
    [
        ("Age,PSA\n60,4\n60,4", [], ["1", "2"]),
        ("Pseudonym,Age\nkx,60\nmy,61", ["Pseudonym"], ["kx", "my"]),
        ("Weight,Age\n80,60\n90,61", ["number the rows"], ["1", "2"]),
        ("Study ID,Patient ID,MRI date\n7,a,2020-01-01\n8,a,2021-01-01", [], ["a"]),
    ],
)
def test_the_column_of_ids(tmp_path, rows, answers, ids):
    init(tmp_path, rows, *answers)
    assert [patient.id for patient in patients(tmp_path)] == ids


def test_several_sheets_are_a_question(tmp_path):
    book = openpyxl.Workbook()
    for year in (2019, 2020):
        book.create_sheet(str(year))
        for row in (["MRN", "Age"], [year, 60]):
            book[str(year)].append(row)
    book.save(tmp_path / "t.xlsx")
    assert init(tmp_path, tmp_path / "t.xlsx", "all of them")["sheets"] == ["2019", "2020"]
    assert [patient.id for patient in patients(tmp_path)] == ["2019", "2020"]


def test_a_tables_text_stays_text_in_the_config_and_on_the_terminal(tmp_path, capsys):
    word = "x\n[policy]\x1b[2J\x9b\x7f"
    init(tmp_path, f'MRN,"Baseline\nPSA",EPE,"{word}"\n1,4,"{word}",\n2,5,no,\n3,6,no,', None)
    assert patients(tmp_path)[0].psa == 4
    assert all(line.isprintable() for line in capsys.readouterr().err.splitlines())


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="no pseudo-terminals")
def test_on_a_terminal_it_asks_and_shows_sample_values(tmp_path):
    (tmp_path / "t.csv").write_text("MRN,ISUP,MRI date\n1,4,03/04/2020")
    ours, theirs = os.openpty()
    os.write(ours, b"\nsecond\n2\n")  # It leaves the first open, and mistypes once.
    arguments = [COMMANDS / "client", "init", "--site", "s.toml", "--table", "t.csv"]
    subprocess.run(arguments, stdin=theirs, stdout=theirs, stderr=theirs, cwd=tmp_path, timeout=60, check=True)
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert '"ISUP": "4"' in shown and "Type a number from 1 to 2" in shown
    (patient,) = patients(tmp_path)
    assert (patient.grade_group, str(patient.mri_date)) == (None, "2020-03-04")


@pytest.mark.parametrize(
    ("file", "answers", "count", "given"),
    [
        ("picai_marksheet.csv", ["biopsy"], 1476, {"age", "psa", "pirads", "grade_group", "cspca", "mri_date"}),
        (
            "chimera.csv",
            ["specimen", "months"],
            95,
            {"age", "psa", "epe", "svi", "specimen_gleason", "margin", "nodes", "recurrence", "followup_days"},
        ),
        (
            "cleveland_prostatectomy.csv",
            ["none of these", "months", "yes"],
            316,
            {"age", "psa", "family_history", "recurrence", "followup_days"},
        ),
        (
            "tcga_prad.txt",
            ["specimen"],
            500,
            {"age", "race", "clinical_t", "epe_pathology", "svi_pathology", "specimen_gleason", "margin", "nodes"}
            | {"recurrence", "followup_days"},
        ),
    ],
)
def test_a_public_table_takes_at_most_three_answers(public_data, tmp_path, file, answers, count, given):
    init(tmp_path, public_data / "tables" / file, *answers)
    found = patients(tmp_path)
    filled = {name for patient in found for name, value in vars(patient).items() if value}
    assert (len(found), filled - {"id", "other_exams", "treatment"}) == (count, given)
    assert {patient.treatment for patient in found} == {None if "picai" in file else "prostatectomy"}
