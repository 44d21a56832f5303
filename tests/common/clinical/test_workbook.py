"""A workbook gives what a person sees in Excel, or a message that names the cause."""

import zipfile

import openpyxl
import pytest
from openpyxl.styles import PatternFill

from common.clinical.layout import Layout
from common.clinical.patient import Patient
from common.clinical.table import read_table
from common.errors import UserError

HEADER = ["patient", "age", "svi"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        book.create_sheet(name)
        for row in rows:
            book[name].append(row)
    return book


def read(tmp_path, book, saved_as=None, **layout):
    """`saved_as` replaces a piece of the first sheet's XML."""
    book.save(path := tmp_path / "t.xlsx")
    if saved_as:
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).decode() for name in archive.namelist()}
        sheet = parts["xl/worksheets/sheet1.xml"].replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
        assert saved_as[0] in sheet
        parts["xl/worksheets/sheet1.xml"] = sheet.replace(*saved_as)
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in parts.items():
                archive.writestr(name, text)
    return read_table(path, Layout(**layout))


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_if_the_config_names_it(tmp_path, state):
    book = workbook(draft=[HEADER, ["a", 50, 0], ["z", 51, 0]], final=[HEADER, ["a", 60, 1]])
    book["draft"].sheet_state = state
    book.active = 1
    table = read(tmp_path, book)
    assert (table.patients, table.left_out, table.remarks) == ((Patient("a", age=60, svi=True),), {}, ())
    assert [patient.age for patient in read(tmp_path, book, sheets=["draft"]).patients] == [50, 51]


def test_patients_on_another_sheet_are_listed_until_the_config_names_it(tmp_path):
    book = workbook(north=[HEADER, ["a", 60, 1]], south=[["Title"], ["SVI", "Patient"], ["later", "b"], [1, "a"]])
    table = read(tmp_path, book)
    assert [patient.id for patient in table.patients] == ["a"]
    assert "only on sheet 'south'" in table.left_out["b"] and "sheets = " in table.remarks[0]

    table = read(tmp_path, book, sheets=["north", "south"])
    assert (table.patients, table.left_out) == ((Patient("a", age=60, svi=True), Patient("b")), {})
    assert table.problems["b"][0].startswith("row 3 of sheet 'south'")


def test_sheets_may_hold_different_columns_of_the_same_patients(tmp_path):
    book = workbook(clinic=[["patient", "age"], ["a", 60]], lab=[["patient", "svi"], ["a", "no"]])
    table = read(tmp_path, book, sheets=["clinic", "lab"])
    assert (table.patients, table.notes) == ((Patient("a", age=60, svi=False),), {})


@pytest.mark.parametrize(
    ("name", "message"), [("Dat", "no sheet 'Dat'. Its sheets are: 'data', 'key'"), ("key", "Sheet 'key' .* no header")]
)
def test_a_wrong_name_of_a_sheet(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, workbook(data=[HEADER], key=[["1 is yes"]]), sheets=["data", name])


def test_merged_cells_hold_for_all_that_they_span(tmp_path):
    rows = [
        ["patient", "treatment", "Pathology"],
        [None, None, "epe", "svi"],
        ["Treated in 2019"],
        ["a", "RP", "no"],
        ["b", None, "yes"],
        [None, None, None, "yes"],
    ]
    book = workbook(data=rows)
    for block in ("A1:A2", "B1:B2", "C1:D1", "A3:D3", "B4:B6", "C4:D4", "A5:A6"):
        book["data"].merge_cells(block)
    table = read(tmp_path, book)
    expected = [Patient(name, treatment="prostatectomy", epe=name == "b", svi=name == "b") for name in "ab"]
    assert (list(table.patients), table.left_out, table.problems) == (expected, {}, {})


def test_a_merged_note_beside_the_table_swallows_no_patient(tmp_path):
    book = workbook(data=[[*HEADER, None, "1 is yes"], ["a", 60], ["b", 61]])
    book["data"].merge_cells("E1:F3")
    assert read(tmp_path, book).patients == (Patient("a", age=60), Patient("b", age=61))


@pytest.mark.parametrize("saved", ["", "0"])
def test_formulas_that_were_never_worked_out_are_named(tmp_path, saved):
    book = workbook(data=[HEADER, *([name, 60, "=1*1"] for name in "abcdef")])
    table = read(tmp_path, book, ("<v></v>", f"<v>{saved}</v>"))
    assert [patient.svi for patient in table.patients] == [None] * 6
    assert all(words in table.problems["f"][0] for words in ("column 'svi'", "no saved value", "Excel"))


@pytest.mark.parametrize(("cell", "svi"), [("><f>1*1</f><v>1</v>", True), (' t="str"><f>""</f><v></v>', None)])
def test_a_formulas_saved_value_is_read(tmp_path, cell, svi):
    table = read(tmp_path, workbook(data=[HEADER, ["a", 60, "=1*1"]]), ("><f>1*1</f><v></v>", cell))
    assert (table.patients, table.problems) == ((Patient("a", age=60, svi=svi),), {})


def test_ids_that_are_unsaved_formulas_are_not_one_patient(tmp_path):
    table = read(tmp_path, workbook(data=[HEADER, ["=ROW()", 60], ["=ROW()", 60]]))
    assert (table.patients, list(table.left_out)) == ((), ["row 2", "row 3"])


def test_formatted_empty_cells_far_out_and_a_note_beside_the_table(tmp_path):
    book = workbook(data=[HEADER, ["a", 60, 1, None, "checked in May"]])
    for cell in ("XFD1", "XFD2", "B1048576"):
        book["data"][cell].fill = PatternFill("solid", fgColor="FFFF00")
    assert read(tmp_path, book).patients == (Patient("a", age=60, svi=True),)


def test_rows_that_a_filter_hides_are_read_and_remarked_on(tmp_path):
    book = workbook(data=[HEADER, ["a"], ["b"]])
    book["data"].row_dimensions[2].hidden = True
    table = read(tmp_path, book)
    assert (len(table.patients), "Hidden rows" in table.remarks[0]) == (2, True)
