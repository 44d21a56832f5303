"""`kind = "cohort"`: who the patients are, by site and by a few variables, with tests and missing counts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from common.analyses.analysis import Analysis, Groupings, Names
from common.clinical.variables import model_of, variable
from common.protocol.masking import MIN_ROSTER
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.questions import Answer, CollectQuestion, Question, RowQuestion, Visit
from common.protocol.rows import EVERYONE, WHOLE, Factor
from common.settings import Frozen
from common.stats.census import ProposeMerges, Tally, census
from common.stats.estimate import Test, Unavailable, attempt
from common.stats.group_tests import independence, kruskal_wallis, welch
from common.stats.means import moments_by_site
from common.stats.moments import SumMoments, moments
from common.stats.site_counts import CountLevels, collect_shielded
from common.stats.tables import CrossTable, cross_table
from common.tasks.exclusions import CountExclusions, count_exclusions

VARIABLES = (
    *("age", "race", "psa", "psa_group", "grade_group", "clinical_t", "percent_cores", "nccn", "capra_group"),
    *("epe", "svi", "treatment", "followup_years", "recurrence", "vendor", "field_strength"),
)
# Other analyses count these within splits, so exact counts by site would leave those of the rest as a difference.
COUNTED_ELSEWHERE = ("epe", "svi", "epe_pathology", "svi_pathology", "epe_mri", "svi_mri", "cspca")
SPLIT = Factor.of("split")


class Source(Answer):
    source: Literal["psa_history", "ready_made", "both"]


class NameOutcomeSource(RowQuestion, CollectQuestion[Source]):
    sends = "Whether the site's recurrences come from PSA histories or ready-made from its table"
    answer_type = Source

    def answer(self, visit: Visit) -> Source:
        ready = visit.rows["outcome_source"]
        return Source(source="ready_made" if ready.all() else "both" if ready.any() else "psa_history")


class Cell(Frozen):
    """One variable among some patients: counts by level, or a mean."""

    known: int | None  # the patients that have a value
    counts: Mapping[str, int] | None = None
    rounded: bool = False  # to the site's min_patients, with 0 for fewer than that
    mean: float | None = None
    sd: float | None = None


class Line(Frozen):
    cells: Mapping[str, Cell | Unavailable]
    test: Test | None = None


class Table(Frozen):
    patients: Mapping[str, int | Unavailable]  # by column
    lines: Mapping[str, Line | Unavailable]  # by variable


class Cohort(Analysis):
    purpose = "Describes the patients, in counts and means."

    variables: Names = VARIABLES
    by: Groupings = ("split", "treatment", "recurrence")

    @property
    def required(self) -> Sequence[str]:
        return ()

    @property
    def optional(self) -> Sequence[str]:
        return (*self.variables, *self.by, "followup_days", "outcome_source")

    def own_questions(self) -> Sequence[type[Question]]:
        return CrossTable, SumMoments, CountExclusions, NameOutcomeSource

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        names = list(dict.fromkeys([*self.variables, *self.by]))
        excluded, sources, sizes, described = yield from together(
            count_exclusions(run),
            run.collect(NameOutcomeSource(who=EVERYONE.knowing("outcome_source")), run.sites),
            collect_shielded(run, CountLevels(who=EVERYONE, factor=WHOLE), run.sites),
            together(*(attempt(_settle(run, name)) for name in names)),
        )
        settled = dict(zip(names, described, strict=True))
        rows = {name: settled[name] for name in self.variables if not isinstance(settled[name], Unavailable)}

        def table(patients: Mapping[str, Any], lines: Mapping[str, Conversation[Line]]) -> Conversation[Table]:
            found = yield from together(*map(attempt, lines.values()))
            return Table(patients=patients, lines=dict(zip(lines, found, strict=True)))

        def table_by(name: str) -> Conversation[Table]:
            if isinstance(settled[name], Unavailable):
                raise Undefined(settled[name].reason)
            among, by = settled[name]
            counts = yield from cross_table(among, EVERYONE.knowing(name), by)
            patients = {column: int(count) for column, count in zip(by.names, counts, strict=True) if count}
            both = {row: own.at([site for site in own.sites if site in among.sites]) for row, (own, _) in rows.items()}
            return (
                yield from table(patients, {row: _line(both[row], rows[row][1], by) for row in rows if row != name})
            )

        by_site = {
            s: sizes.released[s].counts[0] if s in sizes.released else {"reason": sizes.withheld[s]} for s in run.sites
        }
        site_lines = {name: _line_by_site(run, factor) for name, (_, factor) in rows.items()}
        tables = yield from together(*(attempt(table_by(name)) for name in self.by), table(by_site, site_lines))
        return {
            "tables": dict(zip([*self.by, "site"], tables, strict=True)),
            "unknown": [name for name in self.variables if name not in rows],
            "ineligible": excluded,
            "outcome_sources": {site: found.source for site, found in sources.released.items()},
        }


def _settle(run: Run, name: str) -> Conversation[tuple[Run, Factor]]:
    """The sites that describe a variable, and its levels.

    One or two held-out sites have a column to themselves, as do one or two training sites, so the levels must suit each
    of them. One that could show no two levels apart is left out.
    """
    who, factor, study = EVERYONE.knowing(name), Factor.of(name), run.study
    present = list((yield from run.probe(Tally(who=who, factors=()))).released)
    if not present:
        raise Undefined("undefined: no patient has it")
    if not factor.has_levels:
        return run, factor
    roles = [[site for site in present if site in role] for role in (study.train_sites, study.held_out_sites)]
    for site in [site for role in roles if len(role) < MIN_ROSTER <= len(present) for site in role]:
        question = ProposeMerges(who=who, factors=(factor,), crossed=(SPLIT,), required=())
        proposed = (yield from run.collect(question, [site])).released.get(site)
        if proposed and proposed.factors[0].size > 1:
            factor = proposed.factors[0]
        else:
            run = run.at([other for other in run.sites if other != site])
            run.note(f"{variable(name).title} is given without {site}, where a level is too rare.")
    return run, (yield from census(run, who, [factor])).factors[0]


def _line(run: Run, factor: Factor, by: Factor) -> Conversation[Line]:
    who = EVERYONE.knowing(factor.variable, by.variable)
    if not factor.has_levels:
        found = yield from moments(run, who, [factor.variable], by)
        values = found.patients, found.mean[0], found.variance[0]
        cells = {c: Cell(known=n, mean=m, sd=np.sqrt(v)) for c, n, m, v in zip(by.names, *values, strict=True) if n}
        return Line(cells=cells, test=welch(*values))
    (factor,) = (yield from census(run, who, [factor], crossed_in_the_clear=[by])).factors
    counts = yield from cross_table(run, who, factor, by)
    held = np.flatnonzero(counts.sum(axis=1)).tolist()
    names, counts = [factor.names[level] for level in held], counts[held]
    cells = {
        column: Cell(known=values.sum(), counts=dict(zip(names, values.tolist(), strict=True)))
        for column, values in zip(by.names, counts.T, strict=True)
        if values.any()
    }
    about = variable(factor.variable)
    return Line(cells=cells, test=(independence if about.nominal or len(about.levels) == 2 else kruskal_wallis)(counts))


def _line_by_site(run: Run, factor: Factor) -> Conversation[Line]:
    name, who = factor.variable, EVERYONE.knowing(factor.variable)
    cells: dict[str, Cell | Unavailable] = {}
    if not factor.has_levels:
        for site, own in (yield from moments_by_site(run, who, name)).items():
            cells[site] = (
                own
                if isinstance(own, Unavailable)
                else Cell(known=own.patients.item(), mean=own.mean.item(), sd=np.sqrt(own.variance.item()))
            )
        return Line(cells=cells)
    question = CountLevels(who=who, factor=factor)
    small = any(why.startswith("withheld") for why in (yield from run.probe(question)).withheld.values())
    rounded = small or name in COUNTED_ELSEWHERE or model_of(name) is not None
    answers = yield from run.collect(question.model_copy(update={"rounded": rounded}), run.sites)
    for site, found in answers.released.items():
        inexact = rounded and run.min_patients(site) > 1
        counts = dict(zip(factor.names, found.counts, strict=True))
        cells[site] = Cell(known=None if inexact else sum(found.counts), counts=counts, rounded=inexact)
    return Line(cells={site: cells.get(site) or Unavailable(reason=answers.withheld[site]) for site in run.sites})
