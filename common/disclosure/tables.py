"""Counts of patients, crossed by a few factors. They are exact if the run's register allows it, and else rounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from common.disclosure.rounding import limits_of
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Counts, Factor, Rows, Who


class CrossTable(PooledQuestion):
    sends = (
        "Tables that count patients by the levels of up to four variables, one of which may be a band of a score or "
        "other number. A table that has a small cell, or would leave one beside the others, is rounded"
    )

    factors: Annotated[tuple[Factor, ...], Field(max_length=4)] = ()
    rough: bool = False  # It is to be rounded whatever it holds, and so need not be settled.

    @model_validator(mode="after")
    def _one_continuous(self) -> Self:
        if sum(not factor.has_levels for factor in self.factors) > 1:
            raise ValueError("no table may cross a score with time or with another score")
        return self

    @property
    def always_rounded(self) -> bool:
        """Patients whom one plug-in cannot use may be in another's figures. Ineligible ones are in none."""
        return self.rough or self.who.standing == "unusable"

    @property
    def is_settled(self) -> bool:
        return self.who.standing == "usable" and not self.rough

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.size for factor in self.factors)

    @property
    def length(self) -> int:
        return int(np.prod(self.shape))

    def tables(self) -> Sequence[Sequence[Factor]]:
        return [self.factors] if self.factors else []

    def terms(self, rows: Rows) -> Sequence[Any]:
        return [rows.counts(self.factors)]


@dataclass(frozen=True)
class Table:
    """Each true count lies between its `low` and its `high`."""

    counts: Counts
    low: Counts
    high: Counts

    @classmethod
    def of(cls, counts: Counts, rounded_to: int = 1) -> "Table":
        return cls(counts, *limits_of(counts, rounded_to))

    @property
    def is_exact(self) -> bool:
        return bool((self.low == self.high).all())

    def __add__(self, other: "Table") -> "Table":
        return Table(self.counts + other.counts, self.low + other.low, self.high + other.high)


def cross_table(run: Run, who: Who, *factors: Factor, rough: bool = False) -> Conversation[Table]:
    question = CrossTable(who=who, factors=factors, rough=rough)
    pool = yield from run.pool(question)
    first, *others = (
        Table.of(np.rint(term.statistics).astype(np.int64).reshape(question.shape), term.rounded_to)
        for term in pool.terms
    )
    return sum(others, first)
