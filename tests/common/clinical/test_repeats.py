"""Several rows for one man."""

from datetime import date
from itertools import permutations

import pytest

from common.clinical.layout import Layout
from common.clinical.patient import Patient
from common.clinical.table import read_table


def read(tmp_path, *lines, **layout):
    (tmp_path / "t.csv").write_text("\n".join(lines))
    return read_table(tmp_path / "t.csv", Layout(**layout))


def test_the_events_of_a_redcap_record_fill_each_others_gaps(tmp_path):
    table = read(
        tmp_path,
        "patient,redcap_event_name,psa,gleason_primary,gleason_secondary,svi",
        *("1,enrolment,4.5,4,,", "2,enrolment,7,,,", "1,biopsy,,,3,", "1,surgery,,,,1", "2,visit,0.1,,,0"),
    )
    first, second = table.patients
    assert (first.psa, first.grade_group, first.svi, second.psa, second.svi) == (4.5, 3, True, None, False)
    assert "row 3 and row 6 disagree on psa" in table.problems["2"][0]
    assert (list(table.problems), table.left_out, table.notes) == (["2"], {}, {})


def test_elsewhere_rows_that_disagree_may_be_two_men(tmp_path):
    table = read(tmp_path, "patient,psa,svi", "a,4,", "a,,1", "b,4,", "b,5,1")
    assert table.patients == (Patient("a", psa=4, svi=True),)
    assert "row 2 and row 3" in table.notes["a"][0] and "another psa, in row 4 and row 5" in table.left_out["b"]


@pytest.mark.parametrize(
    ("treated", "year", "psa", "rule"),
    [("", 2018, 4, "the first"), ("2020-06-01", 2020, None, "last before treatment"), ("2017-01-01", 2018, 4, "first")],
)
def test_one_of_several_exams_counts_whatever_the_order_of_the_rows(tmp_path, treated, year, psa, rule):
    rows = ["a,e2018,2018-01-01,4,,", "a,e2020,2020-01-01,,,", f"a,e2021,2021-01-01,0.1,{treated},yes"]
    for order in permutations(rows):
        header = "patient,exam,mri_date,psa,treatment_date,epe_pathology"
        table = read(tmp_path, header, *order, columns={"exam_id": "exam"})
        (patient,) = table.patients
        assert (patient.mri_date, patient.psa, patient.epe_pathology) == (date(year, 1, 1), psa, True)
        assert set(patient.other_exams) == {"e2018", "e2020", "e2021"} - {f"e{year}"}
        assert rule in table.notes["a"][0]


def test_exams_that_disagree_on_the_surgery_are_listed(tmp_path):
    table = read(tmp_path, "patient,mri_date,margin", "a,2018-01-01,0", "a,2019-01-01,1")
    assert (table.patients, "another margin" in table.left_out["a"]) == ((), True)


@pytest.mark.parametrize(
    ("named", "resolved"),
    [("001042", "001042"), ("1042", "001042"), ("1042.0", "001042"), ("007", "007"), ("07", "07"), ("9.0", "9.0")],
)
def test_repeat_of_becomes_the_first_rows_own_id(tmp_path, named, resolved):
    table = read(tmp_path, "patient,repeat_of", f"again,{named}", "001042,", "7,", "007,")
    assert table.patients[-1] == Patient("again", repeat_of=resolved)
