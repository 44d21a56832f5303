"""The log-rank test, stratified by site. It uses exact times, which stay at the sites."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Factor, Rows, Who
from common.stats.estimate import Test, chi_square


class SumLogRank(PooledQuestion):
    sends = "For a log-rank test, each group's observed less expected recurrences, and their covariance"

    by: Factor

    @property
    def length(self) -> int:
        return self.by.size * (1 + self.by.size)

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(self.by,), (Factor.of("recurrence"),)]

    def terms(self, rows: Rows) -> Sequence[Any]:
        times, place = np.unique(rows["followup_days"], return_inverse=True)
        cells, shape = place * self.by.size + self.by.codes(rows), (len(times), self.by.size)
        ended, failed = (np.bincount(cells, w, np.prod(shape)).reshape(shape) for w in (None, rows["recurrence"]))
        at_risk = ended[::-1].cumsum(axis=0)[::-1]
        everyone, failures = at_risk.sum(axis=1), failed.sum(axis=1)
        shares = at_risk / everyone[:, None]
        spread = failures * (everyone - failures) / np.maximum(everyone - 1, 1)
        return failed.sum(axis=0) - failures @ shares, np.diag(spread @ shares) - shares.T * spread @ shares


def log_rank(run: Run, who: Who, by: Factor) -> Conversation[Test]:
    excess, covariance = (yield from run.pool(SumLogRank(who=who, by=by))).parts(by.size, (by.size, by.size))
    values, vectors = np.linalg.eigh(covariance)
    if not (kept := values > 1e-9).any():
        raise Undefined("undefined: no site has two groups at risk of one recurrence")
    return chi_square("log-rank", ((excess @ vectors[:, kept]) ** 2 / values[kept]).sum(), int(kept.sum()))
