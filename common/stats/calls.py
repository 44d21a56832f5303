"""How positive and negative calls agree with a label, over all sites, and McNemar's test between two callers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from common.protocol.plugin import Conversation, Run
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Counts, Factor, Rows, Who
from common.settings import Frozen
from common.stats.estimate import Estimate, Interval, Test, Unavailable, wilson
from common.stats.tables import cross_table


class SumCalls(PooledQuestion):
    sends = "How many positive and how many negative patients are called positive"

    label: str
    call: str

    @property
    def length(self) -> int:
        return 4

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),)]

    def terms(self, rows: Rows) -> Sequence[Any]:
        return [rows.counts([Factor.binary(self.label), Factor.binary(self.call)])]


class Calls(Frozen):
    """With Wilson's intervals."""

    positives: int
    negatives: int
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    f1: Estimate


def call_table(run: Run, who: Who, label: str, call: str) -> Conversation[Counts]:
    """The label is in rows."""
    pool = yield from run.pool(SumCalls(who=who, label=label, call=call))
    return np.rint(pool.statistics).astype(np.int64).reshape(2, 2)


def pooled_calls(run: Run, who: Who, label: str, call: str) -> Conversation[Calls]:
    (tn, fp), (fn, tp) = (yield from call_table(run, who, label, call)).tolist()

    def share(count: float, total: float, lacking: str) -> Estimate:
        return wilson(count, total) if total else Unavailable(reason=f"undefined: nobody is {lacking}")

    f1 = share(tp, tp + fp + fn if tp + fn else 0, "positive")
    if isinstance(f1, Interval):  # F1 rises with that share, the Jaccard index.
        f1 = Interval(**{name: 2 * value / (1 + value) for name, value in f1})
    return Calls(
        positives=tp + fn,
        negatives=tn + fp,
        accuracy=wilson(tp + tn, tp + tn + fp + fn),
        sensitivity=share(tp, tp + fn, "positive"),
        specificity=share(tn, tn + fp, "negative"),
        ppv=share(tp, tp + fp, "called positive"),
        npv=share(tn, tn + fn, "called negative"),
        f1=f1,
    )


class McNemar(Frozen):
    only_first_right: int
    only_second_right: int
    test: Test


def mcnemar(run: Run, who: Who, label: str, first: str, second: str) -> Conversation[McNemar]:
    """The exact test, two-sided."""
    table = yield from cross_table(run, who, *map(Factor.binary, (label, first, second)))
    one, other = int(table[1, 1, 0] + table[0, 0, 1]), int(table[1, 0, 1] + table[0, 1, 0])
    p = min(2 * scipy.special.bdtr(min(one, other), one + other, 0.5), 1)
    return McNemar(only_first_right=one, only_second_right=other, test=Test(name="McNemar", p=p))
