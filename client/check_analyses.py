"""Which patients have every variable that an analysis requires of the table."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from client.cohort import Cohort
from client.columns import Columns
from client.config import SiteConfig
from common.analyses.analysis import Analysis
from common.clinical.patient import Patient
from common.clinical.variables import OUTCOME, VARIABLES, roots
from common.protocol.questions import Case
from common.protocol.study import Study


@dataclass(frozen=True)
class Gaps:
    """What one analysis's eligible patients lack."""

    patients: Mapping[str, Collection[str]]  # by variable, those without it
    site_wide: Sequence[str]  # the variables that none of them has

    def narrow(self, cohort: Cohort[Any]) -> Cohort[Any]:
        """To the patients who lack nothing."""
        lacking = {patient for patients in self.patients.values() for patient in patients}
        return replace(cohort, members=[member for member in cohort.members if member.patient.id not in lacking])

    @property
    def site_lacks(self) -> str | None:
        """In words, to follow "It needs"."""
        if not self.site_wide:
            return None
        own = [name for name in self.site_wide if name not in VARIABLES]
        advice = f"; a column of the site's own, such as {own[0]}, must be in covariates in [data]" if own else ""
        return f"{' and '.join(self.site_wide)}, which no patient here has{advice}"


def find_gaps(config: SiteConfig, study: Study, cohorts: Mapping[str, Cohort[Any]]) -> dict[str, Gaps]:
    """For each of the study's analyses. The outputs of its models are taken for granted."""
    analyses = {key: plugin for key, plugin in study.plugins.items() if isinstance(plugin, Analysis)}
    patients = {member.patient.id: member.patient for key in analyses for member in cohorts[key].members}
    columns = Columns(config.name, study, list(patients.values()), config.state)
    gaps = {}
    for key, analysis in analyses.items():
        cases = [Case(member.patient, member.split) for member in cohorts[key].members]
        rows = columns.rows(key, cases, analysis.needs())
        lacking: dict[str, set[str]] = defaultdict(set)
        for name in analysis.required:
            sources = [name] if name in config.data.covariates else roots(name)
            from_table = [source for source in sources if not study.owner_of(source)]
            # A variable can be known without each of its sources: no recurrence needs no time of recurrence.
            unknown = np.isnan(rows[name]) if from_table == sources else True
            for source in from_table:
                for case in compress(cases, unknown & np.isnan(rows[source])):
                    for cause in _causes(source, case.patient):
                        lacking[cause].add(case.patient.id)
        gaps[key] = Gaps(dict(lacking), [name for name, without in lacking.items() if len(without) == len(cases)])
    return gaps


def _causes(unknown: str, patient: Patient) -> list[str]:
    """An outcome is known only whole, but the admin must hear which half to fill in."""
    return [half for half in OUTCOME if getattr(patient, half) is None] if unknown in OUTCOME else [unknown]


def gaps_by_patient(gaps: Mapping[str, Gaps]) -> dict[str, list[str]]:
    """In words. What the whole site lacks is said once, and not of each patient."""
    analyses: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, found in gaps.items():
        for name in (name for name in found.patients if name not in found.site_wide):
            for patient in found.patients[name]:
                analyses[patient, name].append(key)
    problems = defaultdict(list)
    for (patient, name), keys in analyses.items():
        problems[patient].append(f"it lacks {name}, and so is left out of {', '.join(keys)}")
    return problems
