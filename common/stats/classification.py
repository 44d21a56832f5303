"""A site's own AUC, with a percentile-bootstrap interval, and its table of calls."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from common.clinical.variables import variable
from common.disclosure.rounding import rounded_table
from common.imaging.separable import Floats
from common.protocol.questions import Answer, CollectQuestion, RowQuestion, Visit
from common.protocol.rows import Factor
from common.stats.bootstrap import draw_counts, percentile_interval
from common.stats.estimate import Interval, Unavailable

ONE_CLASS = Unavailable(reason="undefined: every patient is of one class")
SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


class Performance(Answer):
    negatives: int
    positives: int
    auc: Interval | None  # None at a site with one class
    calls: tuple[tuple[int, int], tuple[int, int]] | None  # by label and call


def bootstrap_aucs(scores: Floats, labels: NDArray[np.bool_], counts: Floats) -> Floats:
    """The AUC for each row of `counts`, which says how often a draw holds each patient. A tie counts half."""
    order = np.lexsort((scores, ~labels))
    positives, negatives = np.split(scores[order], [labels.sum()])
    positive_counts, negative_counts = np.split(counts[:, order].astype(float), [len(positives)], axis=1)
    below = np.pad(negative_counts.cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = sum(below[:, negatives.searchsorted(positives, side)] for side in SIDES) / 2
    pairs = positive_counts.sum(axis=1) * negative_counts.sum(axis=1)
    return np.asarray((positive_counts * beaten).sum(axis=1) / np.where(pairs > 0, pairs, np.nan))


def own_auc(scores: Floats, labels: NDArray[np.bool_], random: np.random.Generator) -> Interval | None:
    draws = np.concatenate([bootstrap_aucs(scores, labels, counts) for counts in draw_counts(len(scores), random)])
    return percentile_interval(draws, int(min(labels.sum(), (~labels).sum())))


def tables_behind_auc(label: str, *scores: object) -> list[tuple[Factor, Factor]]:
    """The AUC of a yes or no is its balanced accuracy, from which its table can be worked out."""
    calls = (score for score in scores if isinstance(score, str) and len(variable(score).levels) == 2)
    return [(Factor.binary(label), Factor.binary(call)) for call in calls]


class ScoreSite(RowQuestion, CollectQuestion[Performance]):
    sends = "The site's own AUC with its limits, and its positive and negative patients, by how they are called"
    answer_type = Performance

    label: str
    score: str
    call: str | None = None

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),), *tables_behind_auc(self.label, self.score)]

    def answer(self, visit: Visit) -> Performance:
        rows, classes = visit.rows, Factor.binary(self.label)
        negatives, positives = rows.counts([classes]).tolist()
        auc = own_auc(rows[self.score], rows[self.label] > 0, visit.random("bootstrap"))
        calls = None
        if self.call:
            calls = rounded_table(rows.counts([classes, Factor.binary(self.call)]), visit.min_patients).tolist()
        return Performance(negatives=negatives, positives=positives, auc=auc, calls=calls)


class AucDifference(Answer):
    difference: Interval | None  # None at a site with one class


class BootstrapAucDifference(RowQuestion, CollectQuestion[AucDifference]):
    sends = "The site's own difference between two scores' AUCs, with the limits of its paired bootstrap"
    answer_type = AucDifference

    label: str
    first: str
    second: str

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),), *tables_behind_auc(self.label, self.first, self.second)]

    def answer(self, visit: Visit) -> AucDifference:
        labels = visit.rows[self.label] > 0
        first, second = visit.rows.matrix([self.first, self.second])
        draws = draw_counts(len(labels), visit.random("bootstrap"))
        gains = [bootstrap_aucs(second, labels, counts) - bootstrap_aucs(first, labels, counts) for counts in draws]
        return AucDifference(difference=percentile_interval(np.concatenate(gains)))
