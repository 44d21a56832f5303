"""How two sets of yes-or-no calls agree, from their two-by-two table. One of them may be the truth."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from common.protocol.rows import Counts
from common.settings import Frozen
from common.stats.estimate import TAIL, Estimate, Interval, Unavailable, normal

ALL_ALIKE = Unavailable(reason="undefined: both make the same call for every patient")


class Agreement(Frozen):
    kappa: Estimate  # Cohen's
    jaccard_distance: float | None  # None if neither calls anyone positive


class AgainstTruth(Agreement):
    counts: tuple[int, int, int, int]  # true positive, false positive, false negative, true negative
    accuracy: Interval  # Clopper and Pearson's
    mcc: float | None
    no_information_rate: float  # the accuracy of always calling the commoner class
    p: float  # exact and one-sided, that the accuracy is no better than that


def agreement(table: Counts) -> Agreement:
    either = table.sum() - table[0, 0]
    return Agreement(kappa=_kappa(table), jaccard_distance=1 - table[1, 1] / either if either else None)


def against_truth(table: Counts) -> AgainstTruth:
    """The truth is in rows."""
    (tn, fp), (fn, tp) = table.tolist()
    right, total, margins = tp + tn, tp + tn + fp + fn, math.prod([tp + fp, tp + fn, tn + fp, tn + fn])
    low = scipy.special.betaincinv(right, total - right + 1, TAIL) if right else 0
    high = scipy.special.betaincinv(right + 1, total - right, 1 - TAIL) if right < total else 1
    rate = max(tp + fn, tn + fp) / total
    return AgainstTruth(
        **dict(agreement(table)),
        counts=(tp, fp, fn, tn),
        accuracy=Interval(value=right / total, low=low, high=high),
        mcc=(tp * tn - fp * fn) / math.sqrt(margins) if margins else None,
        no_information_rate=rate,
        p=scipy.special.bdtrc(right - 1, total, rate),
    )


def fleiss_kappa(tables: Sequence[Counts]) -> float | None:
    """From the table of every pair of some readers, on the same patients."""
    shares = np.mean([table / table.sum() for table in tables], axis=0)
    by_chance = (((shares.sum(axis=0) + shares.sum(axis=1)) / 2) ** 2).sum()
    return float((np.trace(shares) - by_chance) / (1 - by_chance)) if by_chance < 1 else None


def _kappa(table: Counts) -> Estimate:
    """With the variance of Fleiss, Cohen and Everitt (1969)."""
    shares = table / table.sum()
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    if (by_chance := rows @ columns) == 1:
        return ALL_ALIKE
    kappa = (np.trace(shares) - by_chance) / (1 - by_chance)
    influence = np.eye(2) - (1 - kappa) * np.add.outer(columns, rows)
    variance = ((shares * influence**2).sum() - (shares * influence).sum() ** 2) / (table.sum() * (1 - by_chance) ** 2)
    return normal(kappa, variance)
