"""What became of every patient in the sites' tables: who could be used, who could not, and why."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np

from common.clinical.eligibility import Exclusion
from common.disclosure.merging import Merge
from common.disclosure.survey import Survey
from common.disclosure.tables import CrossTable, Table, cross_table
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.questions import Answer, CollectQuestion, Question, RowQuestion, Visit
from common.protocol.rows import EVERYONE, GROUPS, IN_SAMPLE, Factor, Who
from common.settings import Frozen
from common.stats.site_counts import CountLevels, Headcount, own_count

# Any task or analysis may ask these.
SHARED_QUESTIONS: Sequence[type[Question]] = (CountLevels, CrossTable, Merge, Survey)
EXCLUSIONS: Sequence[Exclusion] = get_args(Exclusion)
ARMS = {"in_sample": IN_SAMPLE, **GROUPS}
Standing = Literal["ineligible", "unusable"]
Reasons = Mapping[Exclusion, Headcount]
REASON_WORDS: Mapping[Exclusion, str] = {
    "treatments": "another treatment",
    "max_days_mri_to_treatment": "MRI too long before treatment, or after it",
    "min_followup_days": "too little follow-up",
    "complete_risk_data": "incomplete risk data",
    "row": "excluded by the site, or a bad row",
    "label": "no label",
    "scan": "no usable scan or mask",
}


class SiteFlow(Frozen):
    usable: Headcount
    left_out: Reasons


class Flow(Frozen):
    """A reason that is not listed holds for nobody."""

    usable: Mapping[str, Headcount]  # by arm
    left_out: Reasons
    sites: Mapping[str, SiteFlow]


def patient_flow(run: Run) -> Conversation[Flow]:
    sites = yield from flow_by_site(run)
    run = run.at(list(sites))
    arms = {arm: who for arm, who in ARMS.items() if run.sites_for(who)}
    sizes, reasons = yield from together(
        together(*(headcount(run, who) for who in arms.values())),
        together(*(_left_out(run, standing) for standing in get_args(Standing))),
    )
    return Flow(usable=dict(zip(arms, sizes, strict=True)), left_out=reasons[0] | reasons[1], sites=sites)


def flow_by_site(run: Run) -> Conversation[dict[str, SiteFlow]]:
    """Of the sites that answer."""
    asked = [CountLevels(who=_whoever(standing), factor=Factor.of("exclusion")) for standing in get_args(Standing)]
    usable, *left_out = yield from together(
        *(run.collect(question, run.sites) for question in (CountLevels(who=EVERYONE), *asked))
    )
    flows = {}
    for site in (site for site in run.sites if site in usable.released or site in usable.causes):
        least, reasons = run.min_patients(site), dict[Exclusion, Headcount]()
        for standing, answers in zip(get_args(Standing), left_out, strict=True):
            if site in answers.released or answers.causes.get(site) == "few_patients":
                counts = answers.released[site].counts if site in answers.released else [0] * len(EXCLUSIONS)
                reasons |= _by_reason(run, standing, [Headcount.of(count, least) for count in counts])
        flows[site] = SiteFlow(usable=own_count(usable, site, least), left_out=reasons)
    return flows


def headcount(run: Run, who: Who) -> Conversation[Headcount]:
    """Rounded, so that it may be asked of any patients."""
    try:
        return headcounts((yield from cross_table(run, who, rough=True)))[0]
    except Undefined:
        return Headcount(patients=0)


def headcounts(table: Table) -> list[Headcount]:
    cells = (part.ravel().tolist() for part in (table.counts, table.low, table.high))
    return [Headcount.between(*cell) for cell in zip(*cells, strict=True)]


def exclusions_in_words(reasons: Reasons) -> str:
    return "; ".join(f"{count} {REASON_WORDS[reason]}" for reason, count in reasons.items())


def _whoever(standing: Standing) -> Who:
    return Who(splits=EVERYONE.splits, standing=standing)


def _left_out(run: Run, standing: Standing) -> Conversation[dict[Exclusion, Headcount]]:
    try:
        table = yield from cross_table(run, _whoever(standing), Factor.of("exclusion"))
    except Undefined:
        return {}
    return _by_reason(run, standing, headcounts(table))


def _by_reason(run: Run, standing: Standing, counts: Sequence[Headcount]) -> dict[Exclusion, Headcount]:
    """A rounded 0 may be a few patients, unless this study has no such reason."""
    needs, rules = run.study.plugins[run.key].needs(), run.study.eligibility
    if standing == "ineligible":
        possible = set(rules.model_dump(exclude_defaults=True) if rules else ())
    else:
        possible = {"row", *["label"] * bool(needs.label), *["scan"] * bool(needs.recipe)}
    found = zip(EXCLUSIONS, counts, strict=True)
    return {reason: count for reason, count in found if reason in possible and (count.patients or count.under)}


class Lacking(Answer):
    counts: tuple[int, ...]
    nobody_has: tuple[bool, ...]
    some_lack: tuple[bool, ...]


class CountLacking(RowQuestion, CollectQuestion[Lacking]):
    sends = "How many of the site's patients lack each variable of an analysis"
    answer_type = Lacking

    variables: tuple[str, ...]

    def answer(self, visit: Visit) -> Lacking:
        lacking = np.isnan(visit.rows.matrix(self.variables)).sum(axis=1)
        return Lacking(
            counts=lacking.tolist(), nobody_has=(lacking == len(visit.rows)).tolist(), some_lack=(lacking > 0).tolist()
        )


class Gaps(Frozen):
    """Who is left out of a figure for a missing value. A patient may lack several."""

    left_out: int  # in all, rounded
    lacking: Mapping[str, Mapping[str, Headcount]]  # by site and variable
    absent_sites: Mapping[str, tuple[str, ...]]  # those that have no part in it, with the variables that they lack


def gaps(run: Run, who: Who, variables: Sequence[str]) -> Conversation[Gaps]:
    """Of the patients of `who` who lack any of `variables`."""
    sites, complete = run.sites_for(who), who.knowing(*variables)
    everyone, used, own, anyone, present = yield from together(
        headcount(run, who),
        headcount(run, complete),
        run.collect(CountLacking(who=who, variables=tuple(variables)), sites),
        run.probe(CrossTable(who=who, rough=True)),
        run.probe(CrossTable(who=complete, rough=True)),
    )
    lacking, absent = {}, {site: tuple[str, ...]() for site in anyone.released if site not in present.released}
    for site, found in own.released.items():
        counts = zip(variables, found.counts, found.some_lack, strict=True)
        if some := {name: Headcount.of(count, run.min_patients(site)) for name, count, lack in counts if lack}:
            lacking[site] = some
        if site in absent:
            absent[site] = tuple(name for name, lacks in zip(variables, found.nobody_has, strict=True) if lacks)
    return Gaps(left_out=max(everyone.patients - used.patients, 0), lacking=lacking, absent_sites=absent)


def absences_in_words(absent_sites: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"{site} has no part in it, since none of its patients has {' or '.join(names) or 'every value'}."
        for site, names in absent_sites.items()
    ]
