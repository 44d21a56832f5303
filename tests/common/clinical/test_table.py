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
        (b"patient,EPE\na,1\nb,perhaps\n", {}, "row 3, column 'EPE': 'perhaps' is not yes or no"),
        (b"patient,epe\na,2\n", {}, "go in an _mri column"),
        (b"patient,split\na,1\n", {}, "train, validation or test"),
        (b"MRN,epe\na,1\n", {}, "Name the column of patient IDs"),
        (b"patient,epe\na,1\n", {"svi": "Vesicles"}, "no column 'Vesicles'.*Its columns are: patient, epe"),
        (b"patient,epe,EPE\na,1,0\n", {}, "two columns named"),
        (b'patient,epe,note\na,1,"open\nb,0,\n', {}, "unclosed quote"),
        (b"patient,note,epe\na,0,1,0\n", {}, "row 2 has more cells"),
        (b"patient,psa\na,high\n", {}, "row 2, column 'psa': 'high' is not a number"),
        (b"patient,treatment\na,HIFU\n", {}, r"(?s)is not prostatectomy.*data.codes"),
        (b"patient,epe\na,-1\n", {}, "'-1' is not yes or no"),
        (b"patient,mri_date\na,03/04/2020\n", {}, "row 2, column 'mri_date'.*set date_order"),
        (b"patient,mri_date\na,13/04/2020\nb,04/13/2020\nc,03/04/2020\n", {}, "row 4.*set date_order"),
        (b"patient,mri_date\na,2020-02-30\n", {}, "not a real date"),
        (b'patient,psa\na,"1,234"\n', {}, "set decimal_mark"),
        (b"patient,followup_days\na,1.234\n", {}, "set decimal_mark"),
        (b"", {}, "no header row"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, content, headers, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, columns=headers)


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
