"""AUC, accuracy, sensitivity, specificity and F1, with percentile-bootstrap intervals."""

import numpy as np
from numpy.typing import NDArray

from common.imaging.separable import Floats
from common.protocol.questions import Answer
from common.stats.estimate import Interval

DRAWS = 1000
METRICS = ("auc", "accuracy", "sensitivity", "specificity", "f1")


class Performance(Answer):
    """A site's own figures. One that a missing class leaves undefined is None."""

    positives: int
    negatives: int
    auc: Interval | None
    accuracy: Interval
    sensitivity: Interval | None
    specificity: Interval | None
    f1: Interval | None
    roc_steps: tuple[tuple[int, int], ...]  # positives and negatives, from the highest scores down

    def cells(self) -> list[list[int]]:
        return [[self.positives, self.negatives], [count for step in self.roc_steps for count in step]]


def performance(
    scores: Floats, labels: NDArray[np.bool_], threshold: float, least: int, random: np.random.Generator
) -> Performance:
    """A call is positive at or above `threshold`. No step of the ROC curve has 1 to `least` - 1 of a class."""
    positives, negatives = np.sort(scores[labels]), np.sort(scores[~labels])
    counts = np.split(_draws(len(scores), random), [len(positives)], axis=1)
    intervals = {
        name: _interval(values)
        for name, values in metrics(positives, negatives, counts[0], counts[1], threshold).items()
    }
    steps = roc_steps(positives, negatives, least)
    return Performance.model_validate(
        {"positives": len(positives), "negatives": len(negatives), "roc_steps": steps, **intervals}
    )


def metrics(
    positives: Floats, negatives: Floats, positive_counts: Floats, negative_counts: Floats, threshold: float
) -> dict[str, Floats]:
    """Each metric for each row of counts, which say how often a draw holds each of the sorted scores."""
    drawn_positives, drawn_negatives = positive_counts.sum(axis=1), negative_counts.sum(axis=1)
    p, n = (np.where(drawn > 0, drawn, np.nan) for drawn in (drawn_positives, drawn_negatives))
    below = np.pad(negative_counts.cumsum(axis=1), ((0, 0), (1, 0)))
    # A tie counts half.
    beaten = (
        below[:, negatives.searchsorted(positives, "left")] + below[:, negatives.searchsorted(positives, "right")]
    ) / 2
    true_positives = positive_counts[:, positives >= threshold].sum(axis=1)
    true_negatives = negative_counts[:, negatives < threshold].sum(axis=1)
    return {
        "auc": (positive_counts * beaten).sum(axis=1) / (p * n),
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


def _interval(values: Floats) -> Interval | None:
    """From the sample's value and then the draws'. A draw that lacks a class that it needs is passed over."""
    if np.isnan(values[0]):
        return None
    low, high = np.nanpercentile(values[1:], (2.5, 97.5))
    return Interval(value=values[0], low=low, high=high)


def _draws(count: int, random: np.random.Generator) -> Floats:
    """How often each patient is drawn, after a first row that is the sample itself."""
    picks = random.integers(count, size=(DRAWS, count)) + count * np.arange(DRAWS)[:, None]
    return np.vstack([np.ones(count), np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)])
