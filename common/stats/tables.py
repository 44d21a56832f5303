"""Counts of patients, crossed by a few factors and added over sites."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from common.protocol.plugin import Conversation, Run
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Counts, Factor, Rows, Who


class CrossTable(PooledQuestion):
    sends = (
        "Tables that count patients by the levels of up to four variables, one of which may be the month of "
        "follow-up or a band of a score or other number"
    )

    factors: Annotated[tuple[Factor, ...], Field(min_length=1, max_length=4)]
    apart: tuple[Factor, ...] = ()  # those whose levels each get a curve

    @model_validator(mode="after")
    def _one_continuous(self) -> Self:
        if sum(not factor.has_levels for factor in self.factors) > 1:
            raise ValueError("no table may cross a score with time or with another score")
        return self

    @property
    def length(self) -> int:
        return int(np.prod([factor.size for factor in self.factors]))

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return [(factor,) for factor in self.factors if factor.has_levels] if masked else [self.factors]

    def tables(self) -> Sequence[Factor]:
        return self.apart

    def terms(self, rows: Rows) -> Sequence[Any]:
        return [rows.counts(self.factors)]


def cross_table(run: Run, who: Who, *factors: Factor, apart: Sequence[Factor] = ()) -> Conversation[Counts]:
    pool = yield from run.pool(CrossTable(who=who, factors=factors, apart=tuple(apart)))
    return np.rint(pool.statistics).astype(np.int64).reshape([factor.size for factor in factors])
