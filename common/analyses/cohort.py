"""`kind = "cohort"`: who the patients are, by site and by a few variables, with tests and missing counts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from common.analyses.analysis import Analysis, Groupings, Names
from common.clinical.variables import OUTCOME, variable
from common.disclosure.merging import Merge, Merged
from common.disclosure.tables import cross_table
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.questions import Answer, CollectQuestion, Question, RowQuestion, Visit
from common.protocol.rows import EVERYONE, UNKNOWN, Factor, Subgroup
from common.settings import Frozen
from common.stats.estimate import Test, Unavailable, attempt
from common.stats.flow import headcount, headcounts
from common.stats.group_tests import independence, kruskal_wallis, welch
from common.stats.means import moments_by_site
from common.stats.moments import Moments, OwnMoments, SumMoments, moments
from common.stats.site_counts import CountLevels, Headcount

VARIABLES = (
    *("age", "race", "psa", "psa_group", "grade_group", "clinical_t", "percent_cores", "nccn", "capra_group"),
    *("epe", "svi", "treatment", "followup_years", "recurrence", "vendor", "field_strength"),
)
MISSING = "unknown"  # the name of the level that a missing value has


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

    known: int | None  # the patients that have a value, or whose level takes in those who have none
    counts: Mapping[str, int] | None = None
    rounded: bool = False
    under: int | None = None  # A rounded count of 0 is any number under this.
    mean: float | None = None
    sd: float | None = None


class Line(Frozen):
    cells: Mapping[str, Cell | Unavailable]
    test: Test | None = None


class Table(Frozen):
    patients: Mapping[str, int | Unavailable]  # by column
    rounded: bool  # whether those are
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
        return (*self.variables, *self.by, *OUTCOME, "outcome_source")

    def own_questions(self) -> Sequence[type[Question]]:
        return SumMoments, OwnMoments, NameOutcomeSource

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        names = list(dict.fromkeys([*self.variables, *self.by]))
        sources, *found = yield from together(
            run.collect(NameOutcomeSource(who=EVERYONE.knowing("outcome_source")), run.sites),
            *(attempt(_levels(run, name)) for name in names),
        )
        levels = dict(zip(names, found, strict=True))
        rows = {name: levels[name] for name in self.variables if not isinstance(levels[name], Unavailable)}
        tables = yield from together(
            *(attempt(_table(run, name, levels[name], rows)) for name in self.by), _table_by_site(run, rows)
        )
        return {
            "tables": dict(zip([*self.by, "site"], tables, strict=True)),
            "unknown": [name for name in self.variables if name not in rows],
            "outcome_sources": {site: found.source for site, found in sources.released.items()},
        }


Rows = Mapping[str, Merged | None]  # by variable: its levels, or None for a number


def _levels(run: Run, name: str) -> Conversation[Merged | None]:
    """Unknown is a level too. If it is rare, it joins the first."""
    if not variable(name).levels:
        if not (yield from headcount(run, EVERYONE.knowing(name))).patients:
            raise Undefined("undefined: no patient has it, or only a few")
        return None
    merged = yield from run.merge(Merge(who=EVERYONE, factors=(Factor.of(name, with_unknown=True),)))
    levels = merged.subgroups()
    if len(levels) == 1 and (levels[0].first == UNKNOWN or merged.factors[0].size == 1):
        raise Undefined("undefined: no patient has it, or too few to tell its levels apart")
    return merged


def _table(run: Run, by: str, columns: Merged | Unavailable, rows: Rows) -> Conversation[Table]:
    if isinstance(columns, Unavailable):
        raise Undefined(columns.reason)
    lines = {
        name: _counts(run, levels, columns) if levels else _means(run, name, columns.subgroups())
        for name, levels in rows.items()
        if name != by
    }
    sizes, *found = yield from together(cross_table(run, EVERYONE, columns.compact()), *map(attempt, lines.values()))
    patients = {column.name: size for column, size in zip(columns.subgroups(), sizes.counts.tolist(), strict=True)}
    return Table(patients=patients, rounded=not sizes.is_exact, lines=dict(zip(lines, found, strict=True)))


def _means(run: Run, name: str, columns: Sequence[Subgroup]) -> Conversation[Line]:
    found = yield from together(*(attempt(moments(run, EVERYONE.inside(column), name)) for column in columns))
    cells = {column.name: _mean_cell(each, rounded=False) for column, each in zip(columns, found, strict=True)}
    given = [(each.patients, each.mean, each.sd**2) for each in found if isinstance(each, Moments)]
    return Line(cells=cells, test=welch(*np.array(given).T) if len(given) == len(columns) else None)


def _mean_cell(found: Moments | Unavailable, rounded: bool) -> Cell | Unavailable:
    if isinstance(found, Unavailable):
        return found
    return Cell(known=found.patients, rounded=rounded, mean=found.mean, sd=found.sd)


def _counts(run: Run, levels: Merged, columns: Merged) -> Conversation[Line]:
    """Levels are merged further for these columns. If that would leave one, the counts are rounded instead."""
    by = columns.compact()
    wider = yield from run.merge(Merge(who=EVERYONE, factors=levels.factors, crossed=(by,)))
    wider = wider.model_copy(update={"occupied": levels.occupied})
    levels = wider if sum(level.name != MISSING for level in wider.subgroups()) > 1 else levels
    table = yield from cross_table(run, EVERYONE, by, levels.compact())
    names, counts = [level.name for level in levels.subgroups()], headcounts(table)
    cells = {
        column.name: _count_cell(names, counts[place * len(names) : (place + 1) * len(names)])
        for place, column in enumerate(columns.subgroups())
    }
    if not table.is_exact:
        return Line(cells=cells)
    known = table.counts[[column.name != MISSING for column in columns.subgroups()]][:, np.array(names) != MISSING]
    about = variable(levels.factors[0].variable)
    return Line(
        cells=cells, test=(independence if about.nominal or len(about.levels) == 2 else kruskal_wallis)(known.T)
    )


def _count_cell(names: Sequence[str], counts: Sequence[Headcount]) -> Cell:
    by_level = {name: count.patients for name, count in zip(names, counts, strict=True)}
    rounded = any(count.rounded for count in counts)
    return Cell(
        known=None if rounded else sum(count for name, count in by_level.items() if name != MISSING),
        counts=by_level,
        rounded=rounded,
        under=max((count.under for count in counts if count.under), default=None),
    )


def _table_by_site(run: Run, rows: Rows) -> Conversation[Table]:
    sizes, *lines = yield from together(
        run.collect(CountLevels(who=EVERYONE), run.sites), *(_line_by_site(run, name, rows[name]) for name in rows)
    )
    patients = {
        site: sizes.released[site].counts[0] if site in sizes.released else Unavailable(reason=sizes.withheld[site])
        for site in run.sites
    }
    rounded = any(run.min_patients(site) > 1 for site in sizes.released)
    return Table(patients=patients, rounded=rounded, lines=dict(zip(rows, lines, strict=True)))


def _line_by_site(run: Run, name: str, levels: Merged | None) -> Conversation[Line]:
    if levels is None:
        own = yield from moments_by_site(run, EVERYONE, name)
        return Line(cells={site: _mean_cell(found, run.min_patients(site) > 1) for site, found in own.items()})
    answers = yield from run.collect(CountLevels(who=EVERYONE, factor=levels.compact()), run.sites)
    names = [level.name for level in levels.subgroups()]
    cells: dict[str, Cell | Unavailable] = {site: Unavailable(reason=why) for site, why in answers.withheld.items()}
    for site, found in answers.released.items():
        cells[site] = _count_cell(names, [Headcount.of(count, run.min_patients(site)) for count in found.counts])
    return Line(cells={site: cells[site] for site in run.sites})
