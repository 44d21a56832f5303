"""Where a run cuts time, a score or another number. Every curve and histogram uses these cuts, or merges of them."""

import math

import numpy as np

from common.clinical.record import DAYS_IN_MONTH
from common.disclosure.merging import INTERVAL_TIMES, Merge, Merged
from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run
from common.protocol.rows import EVERYONE, Factor, Subgroup, Who
from common.stats.estimate import Unavailable, attempt
from common.stats.moments import Moments, moments

MOST_INTERVALS = 60
TIME = "recurrence_days"
RECURRED = Subgroup(variable="recurrence", first=1, last=1)
MONTHS = (*range(1, 181), *range(186, 361, 6))
REPORTED_DAYS = tuple(12 * years * DAYS_IN_MONTH for years in (5, 3, 1, 10, 2, 4))
_TWO_DIGITS = np.outer(10.0 ** np.arange(-5, 5), np.arange(10, 100)).ravel().round(5)
_TAIL = np.array([0.0001, 0.0002, 0.0005, 0.001, 0.002])
_PROBABILITIES = np.concatenate([_TAIL, np.arange(1, 200) / 200, 1 - _TAIL[::-1]])
_ROUND_PROBABILITIES = (0.5, *(tenths / 10 for tenths in (1, 2, 3, 4, 6, 7, 8, 9)), *np.arange(1, 20, 2) / 20)


def time_cuts(run: Run, who: Who) -> Conversation[Merged]:
    """Intervals that each hold enough of these patients' recurrences."""
    grid = Factor(variable=TIME, edges=tuple(months * DAYS_IN_MONTH for months in MONTHS))
    everyone = EVERYONE.knowing("recurrence", "followup_days")
    return _cuts(run, who, Merge(who=everyone, factors=(grid,), only=RECURRED, preferred=REPORTED_DAYS))


def number_cuts(run: Run, who: Who, name: str) -> Conversation[Factor]:
    """Intervals that each hold enough of these patients. Their ends are round numbers, never a patient's own value."""
    is_probability = name.endswith("_probability")
    usual = _PROBABILITIES if is_probability else np.concatenate([-_TWO_DIGITS, [0], _TWO_DIGITS])
    edges = np.union1d(usual, _around((yield from attempt(moments(run, who, name)))))
    grid = Factor(variable=name, edges=tuple(edges.tolist()))
    preferred = _ROUND_PROBABILITIES if is_probability else ()
    found = yield from _cuts(run, who, Merge(who=EVERYONE.knowing(name), factors=(grid,), preferred=preferred))
    return found.factors[0]


def _around(spread: Moments | Unavailable) -> Floats:
    """The usual edges would not divide a number that lies close to its mean, such as a year."""
    if isinstance(spread, Unavailable) or spread.sd <= 1e-6 * abs(spread.mean):
        return np.zeros(0)
    decimals = -math.floor(math.log10(spread.sd / 5))
    return np.linspace(spread.mean - 3 * spread.sd, spread.mean + 3 * spread.sd, 601).round(decimals)


def _cuts(run: Run, who: Who, question: Merge) -> Conversation[Merged]:
    question = question.model_copy(update={"times": INTERVAL_TIMES, "most_groups": MOST_INTERVALS})
    of_the_run = yield from run.merge(question.model_copy(update={"fixes_cuts": True}))
    return (yield from run.merge(question.model_copy(update={"who": who, "factors": of_the_run.factors})))
