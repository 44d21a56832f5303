from collections import Counter
from datetime import date, datetime

import openpyxl
import pytest

from common.clinical.layout import Layout
from common.clinical.patient import Gleason, Patient
from common.clinical.table import read_table
from common.errors import UserError

EXPECTED = (Patient("007", epe=True, svi=False), Patient("1234", epe=False))
SAME = {
    "clean": b"patient,epe,svi\n007,1,0\n1234,0,\n",
    "unsorted, with a short row": b"patient,epe,svi\n1234,0\n007,1,0",
    "semicolons and words": b'"Patient";"EPE";"SVI"\r\n"007";Yes;absent\r\n1234,0;FALSE;NA\r\n',
    "tabs in UTF-16": "patient\tepe\tsvi\n007\t1\t0\n1234\t0\t\n".encode("utf-16"),
    "byte-order mark": "patient,epe,svi\n007,1.0,0.0\n1234.0,0.0,\n".encode("utf-8-sig"),
    "Windows text": "patient,note,epe,svi\n007,Müller,1,0\n1234,10 µg,0,[Not Available]\n".encode("cp1252"),
    "titles and gaps": b'Patient\n\n,,\npatient,epe,svi,note\n007, y , n,"a,\nb"\n,,\n1234,no,,\n\n',
}


def read(tmp_path, content, **layout):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "t.csv", Layout(**layout))


@pytest.mark.parametrize("form", SAME)
def test_a_table_as_people_save_it(tmp_path, form):
    table = read(tmp_path, SAME[form])
    assert (table.patients, table.left_out) == (EXPECTED, {})


def test_xlsx_with_a_cover_sheet_and_the_sites_own_headers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Cohort"], ["MRN", "Extracapsular extension", "svi"], ["007", True, 0], [1234, "negative", None]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert (
        read_table(tmp_path / "t.xlsx", Layout(columns={"patient": "mrn", "epe": "Extracapsular Extension"})).patients
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("content", "headers", "message"),
    [
        (b"MRN,epe\na,1\n", {}, "Name the column of patient IDs"),
        (b"patient,epe\na,1\n", {"svi": "Vesicles"}, "no column 'Vesicles'.*Its columns are: patient, epe"),
        (b"patient,epe,EPE\na,1,0\n", {}, "two columns named"),
        (b'patient,epe,note\na,1,"open\nb,0,\n', {}, "unclosed quote"),
        (b"patient,note,epe\na,0,1,0\n", {}, "row 2 has more cells"),
        (b"patient,treatment\na,RP\n" + b"b,HIFU\n" * 5, {}, r"(?s)row 3.*is not prostatectomy.*data.codes"),
        (b"patient,mri_date\na,03/04/2020\n", {}, "row 2, column 'mri_date'.*set date_order"),
        (b"patient,mri_date\na,13/04/2020\nb,04/13/2020\nc,03/04/2020\n", {}, "row 4.*set date_order"),
        (b'patient,psa\na,"1,234"\n', {}, "set decimal_mark"),
        (b"patient,followup_days\na,1.234\n", {}, "set decimal_mark"),
        (b"", {}, "is empty"),
        (b'#,patient\n#1,"a\n#2,b\n', {}, "unclosed quote"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, content, headers, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, columns=headers)


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("epe", "pending", "is not yes or no"),
        ("epe", "2", "go in an _mri column"),
        ("epe", "-1", "is not yes or no"),
        ("split", "1", "train, validation or test"),
        ("psa", "high", "is not a number"),
        ("treatment", "HIFU", "data.codes.treatment"),
        ("mri_date", "2020-02-30", "not a real date"),
    ],
)
def test_one_cell_that_cannot_be_read_is_listed_and_the_others_are_read(tmp_path, column, cell, words):
    table = read(tmp_path, f"patient,age,{column.upper()}\na,61,\nb,62,{cell}\n")
    assert table.patients == (Patient("a", age=61), Patient("b", age=62))
    (problem,) = table.problems["b"]
    assert problem.startswith(f"row 3, column '{column.upper()}': '{cell}'") and words in problem


def test_many_unknown_words_stop_the_reading_only_if_they_are_much_of_their_column(tmp_path):
    def rows(known):
        return "patient,epe\n" + "".join(f"{n},{'focal' if n < 5 else 'no'}\n" for n in range(5 + known))

    assert len(read(tmp_path, rows(20)).problems) == 5
    with pytest.raises(UserError, match="'focal' is not yes or no"):
        read(tmp_path, rows(19))


@pytest.mark.parametrize("column", ["epe", "svi_mri", "margin", "recurrence", "reader_call"])
@pytest.mark.parametrize("cells", [("1", "2", "1"), ("2.0", "1.0", ""), ("1", "2", "3"), ("2", "2", "2")])
def test_a_column_of_ones_and_twos_is_a_question(tmp_path, column, cells):
    rows = f"patient,{column}\n" + "".join(f"p{n},{cell}\n" for n, cell in enumerate(cells))
    covariates = [column] if column == "reader_call" else []
    with pytest.raises(UserError, match=rf"1 for yes and 2 for no.*\[data.codes.{column}\]"):
        read(tmp_path, rows, covariates=covariates)
    table = read(tmp_path, rows, covariates=covariates, codes={column: {"2": "no", "3": ""}})
    assert [table.values[f"p{n}"].get(column) for n in range(3)] == [{"1": True, "2": False}.get(c[:1]) for c in cells]


def test_a_reading_on_four_levels_is_no_question(tmp_path):
    patients = read(tmp_path, "patient,epe_mri\na,0\nb,1\nc,2").patients
    assert [patient.epe_mri for patient in patients] == [False, True, True]


@pytest.mark.parametrize("of", ["gleason", "specimen_gleason"])
def test_a_gleason_sum_beside_its_patterns(tmp_path, of):
    table = read(tmp_path, f"patient,{of},{of}_primary,{of}_secondary\na,7,3,4\nb,7.0,4,3\nc,5,2,3\nd,8,5,3\ne,7,4,4")
    assert [getattr(patient, of) for patient in table.patients] == [(2, 3, 4), (3, 4, 3), (1, 2, 3), (4, 5, 3), None]
    assert list(table.problems) == ["e"]


def test_a_gleason_sum_beside_its_grade_group(tmp_path):
    table = read(tmp_path, "patient,gleason,grade_group\na,7,3\nb,7,5")
    assert (table.patients[0].grade_group, list(table.problems)) == (3, ["b"])


@pytest.mark.parametrize(
    ("stage", "epe", "svi"),
    [
        *((stage, False, False) for stage in ("pT2", "2c", "T2a", "2.0", "pT2+", "pT0")),
        *((stage, True, False) for stage in ("pT3a", "3A", "ypT3a", "pT3a N0 R1", "p3A")),
        ("pT3b", True, True),
        *((stage, True, None) for stage in ("pT3", "pT4", "4b")),
        ("pTx", None, None),
    ],
)
def test_epe_and_svi_follow_from_a_pt_stage(tmp_path, stage, epe, svi):
    table = read(tmp_path, f"patient,pT\na,{stage}", columns={"pathological_t": "pT"})
    assert (table.patients, table.problems) == ((Patient("a", epe_pathology=epe, svi_pathology=svi),), {})
    assert {"epe_pathology", "svi_pathology"} <= set(table.columns)


def test_a_labels_own_column_wins_over_the_stage(tmp_path):
    table = read(tmp_path, "patient,pT,epe\na,3a,no\nb,3a,\nc,3b,no", columns={"pathological_t": "pT"})
    assert [patient.label("epe", "best") for patient in table.patients] == [False, True, False]
    assert table.notes == {"a": ["its stage pT3a and its EPE disagree; the EPE counts"]}


def test_columns_that_are_read_on_request_change_no_other_table(tmp_path):
    rows = "patient,pathological_t,followup_years,specimen_grade_group\na,3,2,4"
    assert read(tmp_path, rows).patients == (Patient("a"),)
    own = ["pathological_t", "followup_years"]
    assert read(tmp_path, rows, covariates=own).patients == (
        Patient("a", covariates=dict(zip(own, (3, 2), strict=True))),
    )
    mapped = {name: name for name in ("followup_years", "specimen_grade_group")}
    assert read(tmp_path, rows, columns=mapped).patients == (
        Patient("a", followup_days=730.5, specimen_gleason=Gleason(4)),
    )


def test_a_number_that_may_be_a_code_for_unknown_is_kept_and_noted(tmp_path):
    table = read(tmp_path, "patient,psa\na,999\nb,99")
    assert ([patient.psa for patient in table.patients], list(table.notes)) == ([999, 99], ["a"])


@pytest.mark.parametrize(
    "rows",
    [
        "#Sample\tPatient ID\tAge\n#STRING\tSTRING\tNUMBER\n#1\t1\t1\nSAMPLE\tPATIENT_ID\tAGE\ns\tp1\t61",
        "uuid\tpatient_id\tage\nuuid\tpatient_id\tage_in_years\nCDE_ID:\tCDE_ID:20\tCDE_ID:21\nu\tp1\t61",
        "#,patient_id,age\n#1,p1,61",
    ],
    ids=["cBioPortal", "TCGA", "a column named #"],
)
def test_rows_around_the_header_are_no_patients(tmp_path, rows):
    table = read(tmp_path, rows, columns={"patient": "patient_id"})
    assert (table.patients, table.left_out) == ((Patient("p1", age=61),), {})


def test_units_rules_and_footnotes_are_no_patients(tmp_path):
    table = read(tmp_path, "patient,age,psa\ntext,years,ng/mL\n---,---,---\na,61,4\n```\nExported on 3 May by IT")
    assert table.patients == (Patient("a", age=61, psa=4),)
    assert (list(table.left_out), "skip_rows" in table.left_out["row 2"]) == (["row 2", "row 6"], True)


def test_rows_are_numbered_where_there_is_no_column_of_ids(tmp_path):
    table = read(tmp_path, "Cohort\nAge,PSA\n61,4\n\n61,4\nMean,4", number_rows=True)
    assert table.patients == (Patient("1", age=61, psa=4), Patient("2", age=61, psa=4))
    with pytest.raises(UserError, match="no header row with a column that is read"):
        read(tmp_path, "a,b\n1,2", number_rows=True)


def test_conflicting_and_nameless_rows_are_listed(tmp_path):
    table = read(tmp_path, b"patient,epe\na,1\na,0\nb,1\nb,yes\n,1\n")
    assert table.patients == (Patient("b", epe=True),)
    assert set(table.left_out) == {"a", "row 6"}


def test_pathology_wins_unless_the_study_names_a_source(tmp_path):
    both, reading = read(tmp_path, b"patient,epe_pathology,epe_mri\na,0,3\nb,,possible\n").patients
    assert [both.label("epe", source) for source in ("best", "pathology", "mri")] == [False, False, True]
    assert [reading.label("epe", source) for source in ("best", "pathology", "mri")] == [True, None, True]


def test_the_split_is_60_15_25_and_never_moves():
    counts = Counter(Patient(str(number)).split_at("yale") for number in range(20_000))
    assert [counts[s] / 20_000 for s in ("train", "validation", "test")] == pytest.approx([0.6, 0.15, 0.25], abs=0.01)
    # A model's test patients must still be test patients in every later release.
    assert "".join(Patient(str(number)).split_at("yale")[:2] for number in range(8)) == "vatrtetrtrvatetr"
    assert Patient("0", split="validation").split_at("yale") == "validation"


def test_the_released_prostate_dx_labels_load_unedited(public_data):
    headers = {"patient": "Vis_Accession_Number", "svi_mri": "SVI_Manual", "svi": "SVI_Sensitive"}
    patients = read_table(public_data / "prostate-dx/labels.csv", Layout(columns=headers)).patients
    scanned = [p for p in patients if (public_data / f"prostate-dx/seminal-vesicles/{p.id}_t2.nii.gz").exists()]
    assert (len(scanned), sum(p.svi for p in scanned), sum(p.svi_mri for p in scanned)) == (45, 8, 8)


CELLS = [
    *(("epe", cell, True) for cell in ("yes", "Y", "TRUE", "1", "positive", "Present.")),
    *(("epe_mri", cell, cell != "negative") for cell in ("negative", "possible", "probable", "positive")),
    *(("gleason", cell, Gleason(2, 3, 4)) for cell in ("3+4", "3 + 4 = 7", "7 (3+4)", "Gleason 3+4", "0+0,3+4,3+3")),
    *(("gleason", cell, score) for cell, score in {"4+3": (3, 4, 3), "5+3": (4, 5, 3), "9": (5, None, None)}.items()),
    *(("clinical_t", cell, "T2a") for cell in ("cT2a", "t2A", "2a")),
    *(("psa", cell, 0.1) for cell in ("<0.1", "< 0,1", "0.10 ng/mL", "1e-1")),
    *(("psa", cell, 1234.5) for cell in ("1,234.5", "1.234,5", "1 234,5", "1\N{NO-BREAK SPACE}234.5")),
    *(("psa", cell, None) for cell in ("NA", "[Not Available]", "n/a", "")),
    *(("mri_date", cell, date(2020, 4, 23)) for cell in ("2020-4-23", "23/04/2020", "4/23/20", "23.04.2020 10:15")),
    *(("mri_date", cell, date(2020, 4, 23)) for cell in ("23-Apr-20", "April 23, 2020", "20200423", "43944")),
    ("pirads", "3,5,N/A", 5),
    ("margin", "R1", True),
    ("nodes", "pNx", None),
    ("race", "BLACK OR AFRICAN AMERICAN", "black"),
    ("treatment", "RARP", "prostatectomy"),
]


@pytest.mark.parametrize(("column", "cell", "value"), CELLS)
def test_cells_as_people_type_them(tmp_path, column, cell, value):
    table = read(tmp_path, f"patient;{column}\na;{cell}\n")
    assert (getattr(table.patients[0], column), table.problems) == (value, {})


def test_other_cells_or_the_config_settle_dates_and_decimals(tmp_path):
    lone = "patient;mri_date;psa\na;03/04/2020;1,234\n"
    for more, layout, expected in [
        ("b;25/04/2020;4,5", {}, (date(2020, 4, 3), 1.234)),
        ("b;04/25/2020;4.5", {}, (date(2020, 3, 4), 1234)),
        ("", {"date_order": "day_first", "decimal_mark": "."}, (date(2020, 4, 3), 1234)),
    ]:
        patient = read(tmp_path, lone + more, **layout).patients[0]
        assert (patient.mri_date, patient.psa) == expected


def test_a_spreadsheets_own_dates_and_numbers_are_never_in_doubt(tmp_path):
    book = openpyxl.Workbook()
    for row in (["patient", "mri_date", "psa", "followup_days"], [1, datetime(2020, 4, 3), 1.234, 365.125]):
        book.active.append(row)
    book.active.append([2, None, "4,5"])
    book.active.append(["Total", None, 5.734])
    book.save(tmp_path / "t.xlsx")
    first, _ = read_table(tmp_path / "t.xlsx", Layout()).patients
    assert (first.mri_date, first.psa, first.followup_days) == (date(2020, 4, 3), 1.234, 365.125)


@pytest.mark.parametrize(
    ("header", "row", "words", "emptied"),
    [
        ("followup_months", "-3", "below zero", "followup_days"),
        ("treatment_date,followup_date", "2020-05-01,2020-04-01", "below zero", "followup_days"),
        ("cores_positive,cores_total", "13,12", "more positive cores than cores", "cores_positive"),
        ("gleason", "7", "3+4 or 4+3", "grade_group"),
        ("gleason", "3+4=8", "do not add up", "gleason"),
        ("gleason_primary,gleason_secondary", "2,5", "no grade group", "gleason"),
        ("gleason,grade_group", "3+4,3", "disagree", "grade_group"),
        ("age", "650", "not between", "age"),
        ("recurrence,recurrence_days", "no,100", "recurrence is not yes", "recurrence"),
    ],
)
def test_an_impossible_value_is_listed_and_missing_and_the_patient_stays(tmp_path, header, row, words, emptied):
    table = read(tmp_path, f"patient,epe,{header}\na,1,{row}\n")
    assert (table.patients[0].epe, getattr(table.patients[0], emptied)) == (True, None)
    assert words in table.problems["a"][0]


def test_a_sites_own_codes_constants_and_covariates(tmp_path):
    (patient,) = read(
        tmp_path,
        "patient,pT,race,BMI\na,3A,?!,27.5\n",
        columns={"epe": "pT", "svi": "pT", "race": ""},
        codes={"epe": {"3a": True}, "svi": {"3a": "no"}},
        constants={"treatment": "surgery"},
        covariates=["bmi"],
    ).patients
    assert patient == Patient("a", epe=True, svi=False, treatment="prostatectomy", covariates={"bmi": 27.5})


def test_losing_leading_zeros_moves_no_patient_to_another_split():
    assert all(Patient(f"{n:06}").split_at("yale") == Patient(str(n)).split_at("yale") for n in range(50))


def test_a_table_past_its_limits_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("common.clinical.sheet.MAX_ROWS", 2)
    with pytest.raises(UserError, match="over the limit of 2 rows"):
        read(tmp_path, "patient,epe\na,1\nb,1\nc,1")
    book = openpyxl.Workbook()
    book.save(tmp_path / "t.xlsx")
    monkeypatch.setattr("common.clinical.sheet.MAX_BYTES", (tmp_path / "t.xlsx").stat().st_size)
    with pytest.raises(UserError, match="unpacks to over the limit"):
        read_table(tmp_path / "t.xlsx", Layout())
