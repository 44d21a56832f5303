"""How results report a number, and the intervals that estimators share."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import scipy

from common.protocol.plugin import Answers, Conversation, Undefined
from common.settings import Frozen

Z = 1.959963984540054  # for 95%
TAIL = 0.025
T = TypeVar("T")


class Interval(Frozen):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Unavailable(Frozen):
    value: None = None
    reason: str


class Bounded(Unavailable):
    """A figure that is known only to lie between two values. They are no confidence limits."""

    at_least: float
    at_most: float


Estimate = Interval | Bounded | Unavailable


class Test(Frozen):
    name: str
    statistic: float | None = None
    df: float | None = None
    p: float


class Difference(Frozen):
    difference: Interval
    p: float


def attempt(conversation: Conversation[T]) -> Conversation[T | Unavailable]:
    try:
        return (yield from conversation)
    except Undefined as why:
        return Unavailable(reason=str(why))


def by_site(
    sites: Iterable[str], answers: Answers[T], figure: Callable[[T], Interval | None], undefined: Unavailable
) -> dict[str, Estimate]:
    """Each site's own figure, or why it has none."""
    return {
        site: figure(answers.released[site]) or undefined
        if site in answers.released
        else Unavailable(reason=answers.withheld[site])
        for site in sites
    }


def normal(value: float, variance: float) -> Interval:
    margin = Z * math.sqrt(max(variance, 0))
    return Interval(value=value, low=value - margin, high=value + margin)


def two_sided_p(value: float, variance: float) -> float:
    return math.erfc(abs(value) / math.sqrt(2 * variance)) if variance > 0 else float(abs(value) < 1e-12)


def chi_square(name: str, statistic: float, df: int) -> Test:
    return Test(name=name, statistic=max(statistic, 0), df=df, p=scipy.special.chdtrc(df, max(statistic, 0)))


def bounded(value: float, variance: float, patients: float) -> Interval:
    """For a figure between 0 and 1, on the logit scale. With no variance to go by, it is taken as a share of
    `patients`."""
    if variance < 1e-14 or not 1e-12 < value < 1 - 1e-12:
        return wilson(min(max(value, 0), 1) * patients, patients)
    logit = normal(scipy.special.logit(value), variance / (value * (1 - value)) ** 2)
    return Interval(value=value, low=scipy.special.expit(logit.low), high=scipy.special.expit(logit.high))


def wilson(count: float, total: float) -> Interval:
    share = count / total
    centre, margin = count + Z**2 / 2, Z * math.sqrt(max(count * (1 - share), 0) + Z**2 / 4)
    low, high = ((centre + sign * margin) / (total + Z**2) for sign in (-1, 1))
    return Interval(value=share, low=min(max(low, 0), share), high=max(min(high, 1), share))
