"""The ROC and precision-recall curves of all sites' patients together, from a summed histogram of their scores."""

from collections.abc import Sequence

import numpy as np

from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.rows import SCORE_BINS, Counts, Factor, Who
from common.settings import Frozen
from common.stats.census import census
from common.stats.estimate import Interval, Unavailable, attempt, bounded
from common.stats.moments import moments
from common.stats.pairs import Ordering, SumRankedPairs, ordering
from common.stats.tables import cross_table
from common.stats.target import Target

COARSE_BINS = 32


class Roc(Frozen):
    false_positive_rate: tuple[float, ...]
    true_positive_rate: tuple[float, ...]
    precision: tuple[float, ...]
    coarsened: bool  # whether scores were merged into steps of several patients


class Ranking(Frozen):
    auc: Interval
    auc_error_bound: float  # the most by which binning can have moved it
    average_precision: Interval
    roc: Roc


def pooled_ranking(run: Run, who: Who, label: str, score: str) -> Conversation[Ranking]:
    classes, bins = Factor.binary(label), Factor.of(score)
    if bins.has_levels:
        found = yield from census(run, who, [bins], crossed_in_the_clear=[classes])
        exact, (bins,) = found.factors == [bins], found.factors
        coarsened = not exact
    else:
        spread, found = yield from together(moments(run, who, [score]), census(run, who, []))
        centre, width = spread.mean.item(), np.sqrt(spread.variance.item()) or 1.0
        bins, exact = Factor(variable=score, grid="scores", centre=centre, spread=width), False
        if coarsened := not found.masked:
            coarse = Factor(
                variable=score, edges=tuple(bins.limits[SCORE_BINS // COARSE_BINS - 1 :: SCORE_BINS // COARSE_BINS])
            )
            (bins,) = (yield from census(run, who, [coarse], crossed=[classes])).factors
    negatives, positives = yield from cross_table(run, who, classes, bins)
    if not (positives.any() and negatives.any()):
        raise Undefined(f"undefined: every patient is {'positive' if positives.any() else 'negative'}")
    pooled = ranking(positives[::-1], negatives[::-1], exact, coarsened)
    if not coarsened or found.masked:
        return pooled
    sites = [run.at([site]) for site in run.sites_for(who)]
    within, *tables = yield from together(
        attempt(ordering(run, SumRankedPairs(who=who, scores=(score,), target=Target(label=label)))),
        *(attempt(cross_table(site, who, classes, bins)) for site in sites),
    )
    tables = [table for table in tables if not isinstance(table, Unavailable)]
    return _refined(pooled, within, tables) if isinstance(within, Ordering) else pooled


def _refined(coarse: Ranking, within: Ordering, tables: Sequence[Counts]) -> Ranking:
    """The order of pairs that share a site is known exactly. Those that share only a bin are taken to be like them."""

    def pairs(negatives: Counts, positives: Counts) -> Floats:
        """Those in the right order, those in one bin, and all."""
        return np.array(
            [positives @ (negatives.cumsum() - negatives), positives @ negatives, positives.sum() * negatives.sum()]
        )

    right, tied, own = np.sum([pairs(*table) for table in tables], axis=0)
    all_right, all_tied, every = pairs(*np.sum(tables, axis=0))
    share = np.clip((within.values[0] * own - right) / tied, 0, 1) if tied else 0.5
    value, unsure = (all_right + share * all_tied) / every, (all_tied - tied) / every
    around = bounded(value, within.covariance[0, 0], within.fewest)
    auc = Interval(
        value=value, low=max(around.low - share * unsure, 0), high=min(around.high + (1 - share) * unsure, 1)
    )
    return coarse.model_copy(update={"auc": auc, "auc_error_bound": float(max(share, 1 - share) * unsure)})


def ranking(positives: Counts, negatives: Counts, exact: bool, coarsened: bool) -> Ranking:
    """From the highest bin down. DeLong's variance; a coarsened interval is widened by the error bound."""
    positives, negatives = (counts[positives + negatives > 0] for counts in (positives, negatives))
    p, n = positives.sum(), negatives.sum()
    beaten, beating = 1 - (negatives.cumsum() - negatives / 2) / n, (positives.cumsum() - positives / 2) / p
    value = positives @ beaten / p
    variance = _variance_of_mean(beaten - value, positives) + _variance_of_mean(beating - value, negatives)
    auc, bound = bounded(value, variance, min(p, n)), 0 if exact else positives @ negatives / (2 * p * n)
    if coarsened:
        auc = Interval(value=value, low=max(auc.low - bound, 0), high=min(auc.high + bound, 1))
    precision = positives.cumsum() / (positives + negatives).cumsum()
    average = positives @ precision / p
    curve = Roc(
        false_positive_rate=(0, *negatives.cumsum() / n),
        true_positive_rate=(0, *positives.cumsum() / p),
        precision=(precision[0], *precision),
        coarsened=coarsened,
    )
    # The interval of average precision is that of Boyd, Eng and Page (2013).
    interval = bounded(average, average * (1 - average) / p, p)
    return Ranking(auc=auc, auc_error_bound=bound, average_precision=interval, roc=curve)


def _variance_of_mean(deviations: Floats, counts: Counts) -> float:
    return float(counts @ deviations**2 / (counts.sum() * max(counts.sum() - 1, 1)))
