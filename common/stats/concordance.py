"""Harrell's C. A higher score should recur sooner, and a tied score counts half.

A pair is comparable if one recurs while the other is still followed, or is censored on that day.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Answer, CollectQuestion, PooledQuestion, RowQuestion, Visit
from common.protocol.rows import Factor, Rows
from common.stats.bootstrap import draw_counts, percentile_interval
from common.stats.estimate import Interval, Test, two_sided_p
from common.stats.pairs import SumPairs

BLOCK = 256  # recurrences whose pairs are held at once
EVENTS = [(Factor.of("recurrence"),)]


class Comparable:
    """Patients in order of time, recurrences first on a day, so that those whom one is compared with all follow it."""

    def __init__(self, days: Floats, events: Floats) -> None:
        self.order = np.lexsort((-events, days))
        keys = (2 * np.unique(days, return_inverse=True)[1] + 1 - events)[self.order]
        self.events = np.flatnonzero(events[self.order])
        self.starts = keys.searchsorted(keys[self.events], "right")

    def signs(self, earlier: Floats, later: Floats) -> Iterator[tuple[Any, int, Any]]:
        """In blocks: some recurrences, the first patient that any is compared with, and for each pair the sign of the
        first's `earlier` less the second's `later`. The scores must be in this order already."""
        for block in range(0, len(self.events), BLOCK):
            events, starts = self.events[block : block + BLOCK], self.starts[block : block + BLOCK]
            first, second = earlier[events, None], later[starts[0] :]
            signs = (first > second).view(np.int8) - (first < second).view(np.int8)
            signs[:, : starts[-1] - starts[0]] *= np.arange(starts[0], starts[-1]) >= starts[:, None]
            yield events, starts[0], signs

    def net(self, earlier: Floats, later: Floats) -> Floats:
        """Each patient's summed signs, as the first of a pair and as the second."""
        totals = np.zeros((2, len(self.order)))
        for events, start, signs in self.signs(earlier, later):
            totals[0, events] = signs.sum(axis=1, dtype=np.int32)
            totals[1, start:] += signs.sum(axis=0, dtype=np.int16)
        return totals

    def pairs(self) -> Any:
        count = len(self.order)
        return (
            np.bincount(self.events, count - self.starts, count)
            + np.bincount(self.starts, None, count + 1).cumsum()[:-1]
        )


def weighted_concordance(scores: Floats, days: Floats, events: Floats, counts: Floats) -> Floats:
    """C for each score and each row of `counts`, which says how often a draw holds each patient."""
    comparable = Comparable(days, events)
    counts = np.ascontiguousarray(counts.T[comparable.order], np.float32)
    later = np.vstack([counts[::-1].cumsum(axis=0)[::-1], np.zeros_like(counts[:1])])
    pairs = np.einsum("ed,ed->d", counts[comparable.events], later[comparable.starts], dtype=float)
    net = np.zeros((len(scores), counts.shape[1]))
    for total, score in zip(net, scores[:, comparable.order], strict=True):
        for first, start, signs in comparable.signs(score, score):
            # These are whole numbers below 2^24, and so exact in single precision.
            total += np.einsum("ed,ed->d", counts[first], signs.astype(np.float32) @ counts[start:], dtype=float)
    return np.asarray(0.5 + 0.5 * net / np.where(pairs > 0, pairs, np.nan))


class SumConcordantPairs(SumPairs):
    sends = "For a C-index, how many comparable pairs of patients a score orders rightly, with its variance"

    def groups(self) -> Sequence[Sequence[Factor]]:
        return EVENTS

    def shares(self, rows: Rows) -> tuple[Floats, Floats, Sequence[Any]]:
        comparable = Comparable(rows["followup_days"], rows["recurrence"])
        net = np.array([comparable.net(s, s).sum(axis=0) for s in self.values(rows)[:, comparable.order]])
        pairs = comparable.pairs()
        return (pairs + net) / 2, pairs, [np.ones(len(rows), bool)]


class SumSwaps(PooledQuestion):
    sends = "For a permutation test, the difference between two C-indices, and its variance if scores were swapped"

    first: str
    second: str

    @property
    def length(self) -> int:
        return 2

    def groups(self) -> Sequence[Sequence[Factor]]:
        return EVENTS

    def terms(self, rows: Rows) -> Sequence[Any]:
        """Swapping a patient's two ranks only changes the sign of that patient's part of the difference."""
        comparable = Comparable(rows["followup_days"], rows["recurrence"])
        a, b = (_ranks(rows[name])[comparable.order] for name in (self.first, self.second))
        same, swapped = comparable.net(b, b) - comparable.net(a, a), comparable.net(b, a) - comparable.net(a, b)
        parts = (same[0] + swapped[0] + same[1] - swapped[1]) / 4
        return parts.sum(), parts @ parts


def permutation_test(run: Run, question: SumSwaps) -> Conversation[Test]:
    """Its variance over all swaps is exact, and its tail is normal (after Bandos, Rockette and Gur 2005)."""
    difference, variance = (yield from run.pool(question)).statistics
    return Test(name="permutation", p=two_sided_p(difference, variance))


class Concordances(Answer):
    """None where the site has no comparable pair."""

    c_index: tuple[Interval | None, ...]
    differences: tuple[Interval | None, ...]


class BootstrapConcordance(RowQuestion, CollectQuestion[Concordances]):
    sends = "The site's own C-index for each score, and differences between them, with their bootstrap limits"
    answer_type = Concordances

    scores: tuple[str, ...]
    pairs: tuple[tuple[int, int], ...] = ()

    def groups(self) -> Sequence[Sequence[Factor]]:
        return EVENTS

    def answer(self, visit: Visit) -> Concordances:
        rows = visit.rows
        outcome = rows.matrix(self.scores), rows["followup_days"], rows["recurrence"]
        draws = draw_counts(len(rows), visit.random("bootstrap"))
        values = np.hstack([weighted_concordance(*outcome, counts) for counts in draws])
        differences = (values[second] - values[first] for first, second in self.pairs)
        return Concordances(
            c_index=tuple(percentile_interval(row, int(rows["recurrence"].sum())) for row in values),
            differences=tuple(map(percentile_interval, differences)),
        )


def _ranks(values: Floats) -> Floats:
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((ties.cumsum() - ties / 2)[place])
