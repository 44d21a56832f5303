"""The ROC and precision-recall curves of all sites' patients together, and their AUC across sites."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from common.disclosure.merging import INTERVAL_TIMES, Merge
from common.disclosure.tables import cross_table
from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Counts, Factor, Rows, Who
from common.settings import Frozen
from common.stats.cuts import number_cuts
from common.stats.estimate import Interval, Unavailable, attempt, bounded

# With fewer bands than this, a sum of ranks could be solved for the positives in each.
FEWEST_FOR_RANKS = 6


class Roc(Frozen):
    false_positive_rate: tuple[float, ...]
    true_positive_rate: tuple[float, ...]
    precision: tuple[float, ...]
    coarsened: bool  # whether scores were merged into steps of several patients


class Ranking(Frozen):
    auc: Interval
    auc_error_bound: float  # the most by which the bands can have moved it
    average_precision: Interval
    roc: Roc


class SumRanks(PooledQuestion):
    sends = "For an AUC across sites, the summed ranks of the positive and of the negative patients' scores"

    label: str
    bands: Factor
    shares: tuple[float, ...]  # of all sites' patients, at or below each edge

    @property
    def length(self) -> int:
        return 2

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),)]

    def intervals(self) -> Sequence[Factor]:
        return [self.bands]

    def terms(self, rows: Rows) -> Sequence[Any]:
        """A rank is read off between the edges. Beyond them it is the middle of the band."""
        lowest, highest = self.shares[0] / 2, (1 + self.shares[-1]) / 2
        ranks = np.interp(rows[self.bands.variable], self.bands.edges, self.shares, lowest, highest)
        return [np.bincount(rows[self.label].astype(int), ranks, 2)]


def bands_of(
    run: Run, who: Who, name: str, crossed: Sequence[Factor], call: str | None = None
) -> Conversation[tuple[Factor, Factor]]:
    """A score's own bands, and the wider ones that can be counted within `crossed`. They keep clear of its `call`."""
    fine = Factor.of(name)
    if not fine.has_levels:
        fine = yield from number_cuts(run, who, name)
    beside = (Factor.binary(call),) if call else ()
    times = 1 if fine.has_levels else INTERVAL_TIMES
    found = yield from run.merge(Merge(who=who, factors=(fine,), crossed=tuple(crossed), beside=beside, times=times))
    return fine, found.factors[0]


def pooled_ranking(run: Run, who: Who, label: str, score: str, call: str | None = None) -> Conversation[Ranking]:
    classes = Factor.binary(label)
    fine, bands = yield from bands_of(run, who, score, [classes], call)
    if bands.size < 2 and call:  # Rounded bands beside the call's table are better than none.
        fine, bands = yield from bands_of(run, who, score, [classes])
    if bands.size < 2:
        raise Undefined("withheld: there are too few patients to cut the score into bands")
    table = yield from cross_table(run, who, classes, bands)
    negatives, positives = table.counts
    if not (positives.any() and negatives.any()):
        if not table.is_exact:
            raise Undefined("withheld: there are too few positive or negative patients")
        raise Undefined(f"undefined: every patient is {'positive' if positives.any() else 'negative'}")
    found = ranking(positives[::-1], negatives[::-1], exact=bands == Factor.of(score) and table.is_exact)
    if fine.has_levels or fine.size < FEWEST_FOR_RANKS or not table.is_exact:
        return found
    finer = yield from attempt(_by_ranks(run, who, label, fine))
    return found if isinstance(finer, Unavailable) else _refined(found, finer, table.counts)


def _by_ranks(run: Run, who: Who, label: str, bands: Factor) -> Conversation[Floats]:
    patients = (yield from cross_table(run, who, bands, rough=True)).counts
    shares = patients.cumsum()[:-1] / patients.sum()
    return (yield from run.pool(SumRanks(who=who, label=label, bands=bands, shares=tuple(shares)))).statistics


def _refined(coarse: Ranking, rank_sums: Floats, table: Counts) -> Ranking:
    """Mann and Whitney: the AUC is one half, plus the positives' mean rank, less the negatives'."""
    low, high = rank_sums / table.sum(axis=1)
    slack = coarse.auc_error_bound
    value = float(np.clip(0.5 + high - low, coarse.auc.value - slack, coarse.auc.value + slack))
    auc = bounded(value, _delong(table[1, ::-1], table[0, ::-1])[1], table.sum(axis=1).min())
    return coarse.model_copy(update={"auc": auc, "auc_error_bound": slack + abs(value - coarse.auc.value)})


def ranking(positives: Counts, negatives: Counts, exact: bool) -> Ranking:
    """From the highest band down. Unless the bands are `exact`ly the scores, the interval is widened by the bound."""
    positives, negatives = (counts[positives + negatives > 0] for counts in (positives, negatives))
    p, n = positives.sum(), negatives.sum()
    value, variance = _delong(positives, negatives)
    slack = 0 if exact else positives @ negatives / (2 * p * n)
    gain = float(np.clip(_gain_within_bands(positives, negatives), -slack, slack))
    auc = bounded(value + gain, variance, min(p, n))
    precision = positives.cumsum() / (positives + negatives).cumsum()
    curve = Roc(
        false_positive_rate=(0, *negatives.cumsum() / n),
        true_positive_rate=(0, *positives.cumsum() / p),
        precision=(precision[0], *precision),
        coarsened=not exact,
    )
    # A band's positives lie all through it, so on average they meet the precision at its middle.
    halfway = (positives.cumsum() - positives / 2) / ((positives + negatives).cumsum() - (positives + negatives) / 2)
    average = positives @ (precision if exact else halfway) / p
    return Ranking(
        auc=Interval(value=auc.value, low=max(auc.low - slack, 0), high=min(auc.high + slack, 1)),
        auc_error_bound=slack + abs(gain),
        average_precision=bounded(average, average * (1 - average) / p, p),  # Boyd, Eng and Page (2013)
        roc=curve,
    )


def _gain_within_bands(positives: Counts, negatives: Counts) -> float:
    """Counting a band's pairs as ties pulls an AUC towards a half. This is by how much, if both classes are normal."""
    if len(positives) < 2:
        return 0
    true, false = ((counts.cumsum()[:-1] + 0.5) / (counts.sum() + 1) for counts in (positives, negatives))
    gaps = scipy.special.ndtri(true) - scipy.special.ndtri(false)
    gap = np.average(gaps, weights=np.sqrt(true * (1 - true) * false * (1 - false)))
    cuts = (scipy.special.ndtri(true) + scipy.special.ndtri(false)) / 2
    corners = (np.r_[0, scipy.special.ndtr(cuts + shift), 1] for shift in (gap / 2, -gap / 2))
    return float(scipy.special.ndtr(gap / np.sqrt(2)) - np.trapezoid(*corners))


def _delong(positives: Counts, negatives: Counts) -> tuple[float, float]:
    """The AUC and its variance."""
    beaten = 1 - (negatives.cumsum() - negatives / 2) / negatives.sum()
    beating = (positives.cumsum() - positives / 2) / positives.sum()
    value = float(positives @ beaten / positives.sum())
    return value, _variance_of_mean(beaten - value, positives) + _variance_of_mean(beating - value, negatives)


def _variance_of_mean(deviations: Floats, counts: Counts) -> float:
    return float(counts @ deviations**2 / (counts.sum() * max(counts.sum() - 1, 1)))
