"""Biochemical recurrence, from a PSA history by a published rule or else from the table's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import Literal

from common.clinical.patient import Patient
from common.settings import Settings

Flag = Literal["unconfirmed", "persistent"]
Tests = Sequence[tuple[int, Decimal]]  # the day since treatment, and the PSA

SETTLING_DAYS = 42  # PSA takes this long to clear after surgery.
UNDETECTABLE, CONFIRMED, PHOENIX_RISE = Decimal("0.1"), Decimal("0.2"), Decimal(2)


class RecurrenceRules(Settings):
    """After radiotherapy the rule is always Phoenix: the lowest PSA so far, plus 2."""

    # "single" is one PSA above 0.1 (Hossain et al.), and "confirmed" two in a row above 0.2 (Yan et al.).
    after_prostatectomy: Literal["single", "confirmed"] = "single"
    salvage: Literal["censor", "event"] = "censor"  # if it comes before a recurrence


@dataclass(frozen=True)
class Outcome:
    event: bool
    days: float
    source: Literal["psa_history", "columns"]
    flags: tuple[Flag, ...] = ()


def outcome_of(patient: Patient, rules: RecurrenceRules) -> Outcome | None:
    """A history wins over the columns, because it follows the study's own rule."""
    if found := _from_history(patient, rules):
        return found
    if patient.recurrence is None or patient.followup_days is None:
        return None
    return Outcome(patient.recurrence, patient.followup_days, "columns")


def _from_history(patient: Patient, rules: RecurrenceRules) -> Outcome | None:
    start, operated = patient.clock_start, patient.treatment == "prostatectomy"
    if start is None or not (operated or patient.treatment == "radiotherapy"):
        return None
    # Of two tests on one day the higher counts, and they do not confirm each other.
    by_day = {(test.day - start).days: test.value for test in patient.psa_history}
    salvage = (patient.salvage_date - start).days if patient.salvage_date else None
    first_day = SETTLING_DAYS + 1 if operated else 1
    tests = [(day, psa) for day, psa in by_day.items() if day >= first_day and (salvage is None or day <= salvage)]
    if not tests:
        return None
    flags: list[Flag] = ["persistent"] if operated and min(psa for _, psa in tests) > UNDETECTABLE else []
    if not operated:
        day = _phoenix(tests)
    elif rules.after_prostatectomy == "single":
        day = next((day for day, psa in tests if psa > UNDETECTABLE), None)
    else:
        day = next((day for (day, one), (_, two) in pairwise(tests) if min(one, two) > CONFIRMED), None)
        if day is None and tests[-1][1] > CONFIRMED:
            flags.append("unconfirmed")
    if day is not None:
        return Outcome(True, day, "psa_history", tuple(flags))
    if salvage is not None:
        return Outcome(rules.salvage == "event", salvage, "psa_history", tuple(flags))
    return Outcome(False, tests[-1][0], "psa_history", tuple(flags))


def _phoenix(tests: Tests) -> int | None:
    nadir = tests[0][1]
    for day, psa in tests:
        if psa >= nadir + PHOENIX_RISE:
            return day
        nadir = min(nadir, psa)
    return None
