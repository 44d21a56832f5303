"""Means and standard deviations: pooled from summed powers, and each site's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Answer, CollectQuestion, PooledQuestion, RowQuestion, Visit
from common.protocol.rows import Rows, Who


class Moments(Answer):
    patients: int
    mean: float
    sd: float  # with n - 1


class SumMoments(PooledQuestion):
    sends = "The sums of a number and of its square, over all patients or a subgroup"

    variable: str

    @property
    def length(self) -> int:
        return 2

    def numbers(self) -> Sequence[str]:
        return (self.variable,)

    def terms(self, rows: Rows) -> Sequence[Any]:
        values = rows[self.variable]
        return values.sum(), values @ values


def moments(run: Run, who: Who, name: str) -> Conversation[Moments]:
    pool = yield from run.pool(SumMoments(who=who.knowing(name), variable=name))
    total, squares = pool.statistics
    mean = total / pool.patients
    variance = max(squares - total * mean, 0) / max(pool.patients - 1, 1)
    return Moments(patients=pool.patients, mean=mean, sd=np.sqrt(variance))


class OwnMoments(RowQuestion, CollectQuestion[Moments]):
    sends = "The site's own mean and standard deviation of a number"
    answer_type = Moments

    variable: str

    def numbers(self) -> Sequence[str]:
        return (self.variable,)

    def answer(self, visit: Visit) -> Moments:
        values = visit.rows[self.variable]
        return Moments(patients=len(values), mean=values.mean(), sd=values.std(ddof=1) if len(values) > 1 else 0)
