"""Net reclassification and integrated discrimination improvement (Pencina et al. 2008 and 2011)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Factor, Rows, Who
from common.settings import Frozen
from common.stats.estimate import Interval, normal
from common.stats.target import Target


class SumShifts(PooledQuestion):
    sends = (
        "For positive and for negative patients, how far a second score moves them, and how many it moves up or down"
    )

    target: Target
    first: str
    second: str

    @property
    def length(self) -> int:
        return 2 * 6 * 2

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(factor, self._shift) for factor in self.target.factors]

    def tables(self) -> Sequence[Sequence[Factor]]:
        return [(self._shift,) if self.target.years else (*self.target.factors, self._shift)]

    @property
    def _shift(self) -> Factor:
        return Factor.shift(self.first, self.second)

    def terms(self, rows: Rows) -> Sequence[Any]:
        shift, weights = rows[self.second] - rows[self.first], self.target.weights(rows)
        powers = np.array([moved**power for moved in (np.sign(shift), shift) for power in range(3)])
        return weights @ powers.T, weights**2 @ powers.T


class Improvement(Frozen):
    nri: Interval
    nri_positives: Interval  # the share moved up, less the share moved down
    nri_negatives: Interval  # the share moved down, less the share moved up
    idi: Interval | None  # for probabilities


def improvement(run: Run, who: Who, target: Target, first: str, second: str) -> Conversation[Improvement]:
    pool = yield from run.pool(SumShifts(who=who, target=target, first=first, second=second))
    # By class, by sign or size, and by power.
    sums, squares = pool.parts((2, 2, 3), (2, 2, 3))
    if not sums[..., 0].all():
        raise Undefined("undefined: there are no positive patients, or no negative ones")
    means = sums[..., 1] / sums[..., 0]
    variances = (squares[..., 2] - 2 * means * squares[..., 1] + means**2 * squares[..., 0]) / sums[..., 0] ** 2
    nri, idi = map(normal, means[1] - means[0], variances.sum(axis=0))
    return Improvement(
        nri=nri,
        nri_positives=normal(means[1, 0], variances[1, 0]),
        nri_negatives=normal(-means[0, 0], variances[0, 0]),
        idi=idi if first.endswith("_probability") and second.endswith("_probability") else None,
    )
