"""A regression's terms: how its covariates become standardised columns."""

from collections.abc import Collection, Sequence

import numpy as np

from common.clinical.variables import variable
from common.disclosure.merging import Merge
from common.disclosure.tables import cross_table
from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Factor, Rows, Subgroup, Who
from common.settings import Frozen


class CannotFit(Undefined):
    """The model is at fault, and the text names the covariate."""


class Term(Frozen):
    variable: str
    level: Subgroup | None = None  # for a categorical covariate
    mean: float = 0.0
    scale: float = 1.0

    @property
    def name(self) -> str:
        return f"{self.variable}={self.level.name}" if self.level else self.variable


class Design(Frozen):
    terms: tuple[Term, ...]
    groups: tuple[Factor, ...]  # the levels that its sums describe

    def matrix(self, rows: Rows) -> Floats:
        """A row for each patient."""
        columns = rows.matrix([term.variable for term in self.terms])
        for column, term in zip(columns, self.terms, strict=True):
            if term.level:
                column[:] = ((term.level.first <= column) & (column <= term.level.last)) + 0 * column
            column[:] = (column - term.mean) / term.scale
        return columns.T


class Linear(Frozen):
    """A linear predictor, on standardised columns."""

    design: Design
    coefficients: tuple[float, ...]
    intercept: float = 0.0

    def values(self, rows: Rows) -> Floats:
        # Not a matrix product, whose rounding depends on a row's place and would break ties.
        return np.asarray(self.intercept + (self.design.matrix(rows) * self.coefficients).sum(axis=1))


class DesignQuestion(PooledQuestion):
    design: Design

    def groups(self) -> Sequence[Sequence[Factor]]:
        return list(zip(self.design.groups))

    def numbers(self) -> Sequence[str]:
        return [term.variable for term in self.design.terms if not term.level]


class SumColumns(DesignQuestion):
    sends = "For a regression, the sums of each covariate and its square"

    @property
    def length(self) -> int:
        return 2 * len(self.design.terms)

    def terms(self, rows: Rows) -> Sequence[Floats]:
        columns = self.design.matrix(rows)
        return columns.sum(axis=0), (columns**2).sum(axis=0)


class Plan(Frozen):
    design: Design
    patients: int
    events: int
    events_rounded: bool
    references: dict[str, str]  # the level that a categorical covariate's others are compared with
    too_rare: tuple[str, ...]  # covariates that all but a few patients have the same value of


def plan_design(
    run: Run, who: Who, outcome: str, covariates: Sequence[str], categorical: Collection[str], in_folds: bool = False
) -> Conversation[Plan]:
    """Rare levels are merged with their neighbours. `who` must admit complete cases only.

    A sum without a fold, taken from the whole, leaves the fold's own. So `in_folds`, no level may be rare in any.
    """
    by_level = [name for name in covariates if name in categorical or variable(name).nominal]
    numbers = [name for name in covariates if name not in by_level]
    classes, folds = Factor.binary(outcome), (Factor.of("fold"),) * in_folds
    factors = (*map(Factor.of, by_level), classes)
    merged = yield from run.merge(
        Merge(who=who, factors=factors, crossed=folds, covariates=tuple(numbers), required=(classes,))
    )
    *levels, outcomes = merged.factors
    if in_folds and outcomes != classes:
        raise CannotFit("undefined: the folds have too few events to choose among penalties; give one penalty")
    if merged.occupied[-1] == (0,) and outcomes == classes:
        raise Undefined(f"undefined: no patient has {outcome}")
    in_folds_rare = yield from _rare_in_a_fold(run, who, numbers if in_folds else [])
    rare = {*merged.rare, *in_folds_rare, *(factor.variable for factor in levels if factor.size == 1)}
    too_rare = tuple(name for name in covariates if name in rare)
    kept = {factor.variable: factor for factor in levels if factor.variable not in rare}
    terms = [
        Term(variable=name, level=level)
        for name in covariates
        if name not in rare
        for level in (kept[name].subgroups() if name in kept else [None])
    ]
    groups = (classes, *kept.values())
    pool, counted = yield from together(
        run.pool(SumColumns(who=who, design=Design(terms=tuple(terms), groups=groups))), cross_table(run, who, classes)
    )
    sums, squares = pool.parts(len(terms), len(terms))
    means = sums / pool.patients
    scales = np.sqrt(np.maximum(squares - sums * means, 0) / max(pool.patients - 1, 1))
    references: dict[str, str] = {}
    standardised = []
    for term, mean, scale in zip(terms, means, scales, strict=True):
        if term.level and (not mean or references.setdefault(term.variable, term.level.name) == term.level.name):
            continue
        # One that is constant is left as a column of zeros, for the fit to name.
        standardised.append(term.model_copy(update={"mean": mean, "scale": scale if scale > 1e-7 * abs(mean) else 1.0}))
    design = Design(terms=tuple(standardised), groups=groups)
    return Plan(
        design=design,
        patients=pool.patients,
        events=counted.counts[1],
        events_rounded=not counted.is_exact,
        references=references,
        too_rare=too_rare,
    )


def _rare_in_a_fold(run: Run, who: Who, numbers: Sequence[str]) -> Conversation[list[str]]:
    folds = Factor.of("fold").subgroups() if numbers else []
    found = yield from together(*(run.merge(Merge(who=who.inside(fold), covariates=tuple(numbers))) for fold in folds))
    return [name for merged in found for name in merged.rare]
