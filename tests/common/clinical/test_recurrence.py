from datetime import date, timedelta

import pytest

from common.clinical.eligibility import Eligibility
from common.clinical.layout import Layout
from common.clinical.patient import Patient
from common.clinical.recurrence import Outcome, RecurrenceRules, outcome_of
from common.clinical.table import read_table

START = date(2020, 1, 1)
SINGLE, CONFIRMED = {}, {"after_prostatectomy": "confirmed"}
# The treatment, the rules, the tests by day, the day of salvage, and the event, its day and the flags.
CASES = {
    "single": ("RP", SINGLE, {90: "0.05", 180: "0.10", 270: "0.11"}, None, (True, 270, ())),
    "confirmed": (
        "RP",
        CONFIRMED,
        {90: "0.05", 180: "0.20", 270: "0.25", 360: "0.15", 450: "0.21", 540: "0.30"},
        None,
        (True, 450, ()),
    ),
    "unconfirmed": ("RP", CONFIRMED, {90: "0.05", 180: "0.30"}, None, (False, 180, ("unconfirmed",))),
    "Phoenix, in decimals": ("RT", SINGLE, {90: "1.5", 180: "0.3", 270: "2.29", 360: "2.3"}, None, (True, 360, ())),
    "Phoenix, falling": ("RT", SINGLE, {90: "4.0", 180: "1.0", 270: "0.5"}, None, (False, 270, ())),
    "Phoenix, with the nadir so far": ("RT", SINGLE, {90: "2.5", 180: "3.0", 270: "0.2"}, None, (False, 270, ())),
    "before and just after surgery": ("RP", SINGLE, {-9: "12", 42: "0.9", 90: "<0.1"}, None, (False, 90, ())),
    "undetectable": ("RP", SINGLE, {90: "<0.2", 180: "undetectable"}, None, (False, 180, ())),
    "persistent": ("RP", SINGLE, {60: "0.4", 120: "0.6"}, None, (True, 60, ("persistent",))),
    "salvage first": ("RP", SINGLE, {90: "0.05", 300: "0.5"}, 200, (False, 200, ())),
    "salvage counted": ("RP", {"salvage": "event"}, {90: "0.05", 300: "0.5"}, 200, (True, 200, ())),
    "salvage later": ("RP", SINGLE, {90: "0.05", 150: "0.5"}, 200, (True, 150, ())),
}


@pytest.mark.parametrize("case", CASES)
def test_recurrence_from_a_psa_history(tmp_path, case):
    treatment, rules, tests, salvage, (event, day, flags) = CASES[case]
    dates = f"{START - timedelta(60)},{START}" if treatment == "RT" else f"{START},"
    (tmp_path / "t.csv").write_text(
        "MRN,treatment,treatment_date,rt_end_date,salvage_date,recurrence,followup_days\n"
        f"007,{treatment},{dates},{START + timedelta(salvage) if salvage else ''},0,9999"
    )
    rows = [f"7;{START + timedelta(days)};{psa.replace('.', ',')}" for days, psa in reversed(tests.items())]
    (tmp_path / "psa.csv").write_text("\n".join(["MRN;Date;PSA", *rows]))
    (patient,) = read_table(tmp_path / "t.csv", Layout(columns={"patient": "MRN"}), tmp_path / "psa.csv").patients
    assert outcome_of(patient, RecurrenceRules(**rules)) == Outcome(event, day, "psa_history", flags)


@pytest.mark.parametrize(
    ("rule", "meets", "fails"),
    [
        (
            {"min_followup_days": 365},
            {"recurrence": True, "followup_days": 90},
            {"recurrence": False, "followup_days": 364},
        ),
        ({"min_followup_days": 365}, {"recurrence": False, "followup_days": 365}, {}),
        ({"max_days_mri_to_treatment": 0}, {"mri_date": START, "treatment_date": START}, {"mri_date": START}),
        (
            {"complete_risk_data": True},
            {"age": 60, "psa": 0, "grade_group": 1, "clinical_t": "T1c", "cores_positive": 0, "cores_total": 9},
            {"age": 60},
        ),
    ],
)
def test_eligibility(rule, meets, fails):
    assert Eligibility(**rule).first_failed(Patient("a", **meets), RecurrenceRules()) is None
    assert Eligibility(**rule).first_failed(Patient("a", **fails), RecurrenceRules())[0] == next(iter(rule))
