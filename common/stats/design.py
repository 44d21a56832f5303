"""A regression's terms: how its covariates become standardised columns."""

from collections.abc import Collection, Sequence

import numpy as np

from common.clinical.variables import variable
from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Factor, Rows, Subgroup, Who
from common.settings import Frozen
from common.stats.census import census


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

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return list(zip(self.design.groups))


class SumColumns(DesignQuestion):
    sends = "For a regression, the sums of its outcome, and of each covariate and its square"

    outcome: str

    @property
    def length(self) -> int:
        return 1 + 2 * len(self.design.terms)

    def terms(self, rows: Rows) -> Sequence[Floats]:
        columns = self.design.matrix(rows)
        return rows[self.outcome].sum(), columns.sum(axis=0), (columns**2).sum(axis=0)


class Plan(Frozen):
    design: Design
    patients: int
    events: int
    references: dict[str, str]  # the level that a categorical covariate's others are compared with
    too_rare: tuple[str, ...]  # covariates that all but a few patients have the same value of


def plan_design(
    run: Run, who: Who, outcome: str, covariates: Sequence[str], categorical: Collection[str], in_folds: bool = False
) -> Conversation[Plan]:
    """Rare levels are merged with their neighbours. `who` must admit complete cases only.

    A sum without a fold, taken from the whole, leaves the fold's own. So `in_folds`, no level may be rare in any.
    """
    by_level = [name for name in covariates if name in categorical or variable(name).nominal]
    factors = [Factor.of(name) if name in by_level else Factor(variable=name, grid="indicator") for name in covariates]
    classes, folds = Factor.binary(outcome), [Factor.of("fold")] * in_folds
    found = list(
        (yield from census(run, who, factors + [classes] * in_folds, crossed=folds, required=[classes])).factors
    )
    if in_folds and found.pop() != classes:
        raise CannotFit("undefined: the folds have too few events to choose among penalties; give one penalty")
    too_rare = tuple(factor.variable for factor in found if factor.size == 1)
    kept = [factor for factor in found if factor.size > 1]
    terms = [
        Term(variable=factor.variable, level=level)
        for factor in kept
        for level in (factor.subgroups() if factor.variable in by_level else [None])
    ]
    groups = (classes, *kept)
    pool = yield from run.pool(SumColumns(who=who, design=Design(terms=tuple(terms), groups=groups), outcome=outcome))
    (events,), sums, squares = pool.parts(1, len(terms), len(terms))
    if not events:
        raise Undefined(f"undefined: no patient has {outcome}")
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
    return Plan(design=design, patients=pool.patients, events=round(events), references=references, too_rare=too_rare)
