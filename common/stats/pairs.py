"""The share of pairs of patients that a score puts in the right order: AUC, AUC by a time, and Harrell's C.

Pairs are formed within sites and summed. The variance sums each patient's influence, which at one site is DeLong's.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Factor, Rows, Who
from common.stats.classification import tables_behind_auc
from common.stats.design import Linear
from common.stats.estimate import Difference, Interval, bounded, normal, two_sided_p
from common.stats.target import Target

Score = str | Linear


class SumPairs(PooledQuestion):
    scores: tuple[Score, ...]

    def values(self, rows: Rows) -> Floats:
        return np.array([rows[score] if isinstance(score, str) else score.values(rows) for score in self.scores])

    @property
    def length(self) -> int:
        return 1 + (len(self.scores) + 1) * (len(self.scores) + 2)

    @abstractmethod
    def shares(self, rows: Rows) -> tuple[Floats, Floats, Sequence[Any]]:
        """For each score, the right pairs that each patient is in; all the pairs that each is in; and which patients
        are of each class."""

    def terms(self, rows: Rows) -> Sequence[Any]:
        right, pairs, classes = self.shares(rows)
        shares = np.vstack([right, pairs])
        products = np.zeros((len(shares), len(shares)))
        for members in filter(np.any, classes):
            part, count = shares[:, members], members.sum()
            # A patient who is alone has no mean to differ from but that of all sites.
            products += np.cov(part) * count if count > 1 else part @ part.T
        # For a label this is the rarer class. It follows from the pairs, so it is no further count of anyone.
        compared = len(rows) if pairs.any() else 0
        rarer = (compared - np.sqrt(max(compared**2 - 2 * pairs.sum(), 0))) / 2
        return [rarer, shares.sum(axis=1) / 2, products]


class SumRankedPairs(SumPairs):
    sends = "For an AUC, how many pairs of a positive and a negative patient a score orders rightly, with its variance"

    target: Target

    def groups(self) -> Sequence[Sequence[Factor]]:
        return list(zip(self.target.factors))

    def tables(self) -> Sequence[Sequence[Factor]]:
        return [] if self.target.years else tables_behind_auc(self.target.label, *self.scores)

    def shares(self, rows: Rows) -> tuple[Floats, Floats, Sequence[Any]]:
        negative, positive = self.target.weights(rows)
        right = []
        for score in self.values(rows):
            place = np.unique(score, return_inverse=True)[1]
            negatives, positives = np.bincount(place, negative), np.bincount(place, positive)
            below, above = negatives.cumsum() - negatives / 2, positives.sum() - positives.cumsum() + positives / 2
            right.append(positive * below[place] + negative * above[place])
        return np.array(right), positive * negative.sum() + negative * positive.sum(), (negative > 0, positive > 0)


@dataclass(frozen=True)
class Ordering:
    scores: Sequence[Score]
    values: Floats
    covariance: Floats
    fewest: float  # the patients of the rarer class
    patients: int

    def estimate(self, score: Score) -> Interval:
        at = self.scores.index(score)
        return bounded(self.values[at], self.covariance[at, at], self.fewest)

    def difference(self, first: Score, second: Score) -> Difference:
        return self.contrast(np.array([(score == second) - (score == first) for score in self.scores]))

    def mean(self, weights: Floats) -> Interval:
        return bounded(float(weights @ self.values), float(weights @ self.covariance @ weights), self.fewest)

    def contrast(self, weights: Floats) -> Difference:
        value, variance = float(weights @ self.values), float(weights @ self.covariance @ weights)
        return Difference(difference=normal(value, variance), p=two_sided_p(value, variance))


def ordering(run: Run, question: SumPairs) -> Conversation[Ordering]:
    pool = yield from run.pool(question)
    if found := ordering_from(question.scores, pool.statistics, pool.patients):
        return found
    raise Undefined("undefined: no site has a pair of patients to compare")


def auc_within_sites(run: Run, who: Who, label: str, score: Score) -> Conversation[Interval]:
    return (yield from ordering(run, SumRankedPairs(who=who, scores=(score,), target=Target(label=label)))).estimate(
        score
    )


def ordering_from(scores: Sequence[Score], sums: Floats, patients: int) -> Ordering | None:
    count = len(scores)
    (rarer,), right, (pairs,), products = np.split(sums, [1, 1 + count, 2 + count])
    if not pairs:
        return None
    influence = np.column_stack([np.eye(count), -right / pairs]) / pairs
    covariance = influence @ products.reshape(count + 1, -1) @ influence.T
    return Ordering(scores, right / pairs, covariance, max(rarer, 1), patients)
