"""A study's `[eligibility]` rules, alike at every site. A patient who cannot be shown to meet one fails it."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from common.clinical.patient import Patient, Treatment
from common.clinical.recurrence import RecurrenceRules, outcome_of
from common.settings import Settings

Rule = Literal["treatments", "max_days_mri_to_treatment", "min_followup_days", "complete_risk_data"]
# Why a plug-in cannot use a patient. "row" is one that the site excludes, or whose row cannot be told from another.
Exclusion = Literal[Rule, "row", "label", "scan"]
Days = Annotated[StrictInt, Field(ge=0)]
RISK_DATA = ("age", "psa", "grade_group", "clinical_t", "cores_positive", "cores_total")


class Eligibility(Settings):
    treatments: Annotated[tuple[Treatment, ...], Field(min_length=1)] | None = None
    max_days_mri_to_treatment: Days | None = None
    min_followup_days: Days | None = None  # A patient whose cancer recurred sooner stays in.
    complete_risk_data: StrictBool = False

    def first_failed(self, patient: Patient, rules: RecurrenceRules) -> tuple[Rule, str] | None:
        """The rule, and how this patient fails it."""
        if self.treatments and patient.treatment not in self.treatments:
            return "treatments", f"its treatment is {patient.treatment or 'missing'}"
        if self.max_days_mri_to_treatment is not None:
            if not (patient.mri_date and patient.treatment_date):
                return "max_days_mri_to_treatment", "the date of its MRI or of its treatment is missing"
            if not 0 <= (days := (patient.treatment_date - patient.mri_date).days) <= self.max_days_mri_to_treatment:
                return "max_days_mri_to_treatment", f"it has {days} days from MRI to treatment"
        if self.min_followup_days is not None:
            if (outcome := outcome_of(patient, rules)) is None:
                return "min_followup_days", "its follow-up is missing"
            if not outcome.event and outcome.days < self.min_followup_days:
                return "min_followup_days", f"it has {outcome.days:.0f} days of follow-up"
        if self.complete_risk_data and (missing := [name for name in RISK_DATA if getattr(patient, name) is None]):
            return "complete_risk_data", f"it lacks {', '.join(missing)}"
        return None
