"""A site's own AUC, accuracy, sensitivity, specificity and F1, with percentile-bootstrap intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from common.imaging.separable import Floats
from common.protocol.questions import Answer, CollectQuestion, RowQuestion, Visit
from common.protocol.rows import Factor
from common.stats.bootstrap import draw_counts, percentile_interval
from common.stats.estimate import Interval, Unavailable

ONE_CLASS = Unavailable(reason="undefined: every patient is of one class")
METRICS = ("auc", "accuracy", "sensitivity", "specificity", "f1")


class Performance(Answer):
    """A site's own figures. One that a missing class, or the lack of calls, leaves undefined is None."""

    positives: int | None = None
    negatives: int | None = None
    auc: Interval | None
    accuracy: Interval | None = None
    sensitivity: Interval | None = None
    specificity: Interval | None = None
    f1: Interval | None = None
    roc_steps: tuple[tuple[int, int], ...] = ()  # positives and negatives, from the highest scores down

    def cells(self) -> list[list[int]]:
        if self.positives is None or self.negatives is None:
            return []
        return [[self.positives, self.negatives], [count for step in self.roc_steps for count in step]]


def performance(
    scores: Floats, labels: NDArray[np.bool_], calls: NDArray[np.bool_] | None, least: int, random: np.random.Generator
) -> Performance:
    """No step of the ROC curve has 1 to `least` - 1 of a class."""
    order = np.lexsort((scores, ~labels))
    positives, negatives = np.split(scores[order], [labels.sum()])
    called = None if calls is None else calls[order]
    blocks = [
        metrics(positives, negatives, called, counts.astype(float)) for counts in draw_counts(len(scores), random)
    ]
    p, n = len(positives), len(negatives)
    sizes = dict(zip(METRICS, (min(p, n), p + n, p, n, p), strict=True))
    intervals = {
        name: percentile_interval(np.concatenate([b[name] for b in blocks]), sizes[name]) for name in blocks[0]
    }
    steps = roc_steps(positives, negatives, least)
    return Performance.model_validate(
        {"positives": len(positives), "negatives": len(negatives), "roc_steps": steps, **intervals}
    )


def metrics(positives: Floats, negatives: Floats, calls: NDArray[np.bool_] | None, counts: Floats) -> dict[str, Floats]:
    """Each metric for each row of counts, which say how often a draw holds each of the sorted positives, and then each
    of the sorted negatives."""
    positive_counts, negative_counts = np.split(counts, [len(positives)], axis=1)
    drawn_positives, drawn_negatives = positive_counts.sum(axis=1), negative_counts.sum(axis=1)
    p, n = (np.where(drawn > 0, drawn, np.nan) for drawn in (drawn_positives, drawn_negatives))
    below = np.pad(negative_counts.cumsum(axis=1), ((0, 0), (1, 0)))
    # A tie counts half.
    beaten = (
        below[:, negatives.searchsorted(positives, "left")] + below[:, negatives.searchsorted(positives, "right")]
    ) / 2
    auc = {"auc": (positive_counts * beaten).sum(axis=1) / (p * n)}
    if calls is None:
        return auc
    true_positives, true_negatives = (
        positive_counts @ calls[: len(positives)],
        negative_counts @ ~calls[len(positives) :],
    )
    return auc | {
        "accuracy": (true_positives + true_negatives) / (drawn_positives + drawn_negatives),
        "sensitivity": true_positives / p,
        "specificity": true_negatives / n,
        "f1": 2 * true_positives / (true_positives + p + drawn_negatives - true_negatives),
    }


def roc_steps(positives: Floats, negatives: Floats, least: int) -> list[tuple[int, int]]:
    """Merge neighbouring scores until a step, and what is left below it, has none or enough of each class."""
    levels = np.unique(np.concatenate([positives, negatives]))[::-1]
    remaining = np.stack([positives.searchsorted(levels), negatives.searchsorted(levels)], axis=1).tolist()
    steps, (p, n) = [], (len(positives), len(negatives))
    for p_below, n_below in remaining:
        if all(count == 0 or count >= least for count in (p - p_below, n - n_below, p_below, n_below)):
            steps.append((p - p_below, n - n_below))
            p, n = p_below, n_below
    return steps


class ScoreSite(RowQuestion, CollectQuestion[Performance]):
    sends = (
        "The site's own AUC, accuracy, sensitivity, specificity and F1 with their limits, its positive and negative "
        "patients, and a ROC curve as counts of patients, without scores"
    )
    answer_type = Performance

    label: str
    score: str
    call: str | None = None
    # Two decimals and no counts, at a site whose counts would give away another's.
    vague: bool = False

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),)]

    def answer(self, visit: Visit) -> Performance:
        rows = visit.rows
        calls = rows[self.call] > 0 if self.call else None
        found = performance(
            rows[self.score], rows[self.label] > 0, calls, visit.min_patients, visit.random("bootstrap")
        )
        if not self.vague:
            return found
        figures = {name: getattr(found, name) for name in METRICS}
        return Performance.model_validate({n: f and {k: round(v, 2) for k, v in f} for n, f in figures.items()})


class AucDifference(Answer):
    difference: Interval | None  # None at a site with one class


class BootstrapAucDifference(RowQuestion, CollectQuestion[AucDifference]):
    sends = "The site's own difference between two scores' AUCs, with the limits of its paired bootstrap"
    answer_type = AucDifference

    label: str
    first: str
    second: str

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),)]

    def answer(self, visit: Visit) -> AucDifference:
        labels = visit.rows[self.label] > 0

        def aucs(scores: Floats, counts: Floats) -> Floats:
            order = np.lexsort((scores, ~labels))
            positives, negatives = np.split(scores[order], [labels.sum()])
            return metrics(positives, negatives, None, counts[:, order].astype(float))["auc"]

        first, second = visit.rows.matrix([self.first, self.second])
        draws = draw_counts(len(labels), visit.random("bootstrap"))
        return AucDifference(
            difference=percentile_interval(np.concatenate([aucs(second, c) - aucs(first, c) for c in draws]))
        )
