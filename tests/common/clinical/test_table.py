from collections import Counter

import openpyxl
import pytest

from common.clinical.patient import Patient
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


def read(tmp_path, content, **headers):
    (tmp_path / "t.csv").write_bytes(content)
    return read_table(tmp_path / "t.csv", headers)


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
    assert read_table(tmp_path / "t.xlsx", {"patient": "mrn", "epe": "Extracapsular Extension"}).patients == EXPECTED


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
        (b"", {}, "no header row"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, content, headers, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, **headers)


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
    patients = read_table(public_data / "prostate-dx/labels.csv", headers).patients
    scanned = [p for p in patients if (public_data / f"prostate-dx/seminal-vesicles/{p.id}_t2.nii.gz").exists()]
    assert (len(scanned), sum(p.svi for p in scanned), sum(p.svi_mri for p in scanned)) == (45, 8, 8)
