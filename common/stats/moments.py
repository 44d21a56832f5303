"""Means and standard deviations by group, from summed powers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import PooledQuestion
from common.protocol.rows import WHOLE, Factor, Rows, Who


class SumMoments(PooledQuestion):
    sends = "The sums of a number and of its square, in all or by the levels of one variable"

    variables: tuple[str, ...]
    by: Factor

    @property
    def length(self) -> int:
        return self.by.size * (1 + 2 * len(self.variables))

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return [(self.by,), *((Factor(variable=name, grid="indicator"), self.by) for name in self.variables)]

    def terms(self, rows: Rows) -> Sequence[Any]:
        values, members = rows.matrix(self.variables), np.eye(self.by.size)[self.by.codes(rows)]
        return members.sum(axis=0), values @ members, values**2 @ members


@dataclass(frozen=True)
class Moments:
    patients: Floats  # by group
    mean: Floats  # by variable and group
    variance: Floats  # with n - 1


def moments(run: Run, who: Who, variables: Sequence[str], by: Factor = WHOLE) -> Conversation[Moments]:
    pool = yield from run.pool(SumMoments(who=who, variables=tuple(variables), by=by))
    patients, sums, squares = pool.parts(by.size, *[(len(variables), by.size)] * 2)
    mean = sums / np.maximum(patients, 1)
    return Moments(np.rint(patients), mean, np.maximum(squares - sums * mean, 0) / np.maximum(patients - 1, 1))
