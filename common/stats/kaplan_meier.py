"""Kaplan-Meier curves, from the sites' own estimates of each step. Exact times stay at the sites."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from common.clinical.record import DAYS_IN_MONTH
from common.clinical.variables import DAYS_IN_YEAR
from common.disclosure.merging import Merge, Merged
from common.disclosure.rounding import is_small, rounded, significant
from common.disclosure.tables import cross_table
from common.imaging.separable import Floats
from common.protocol.encoding import Summand
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.questions import PooledQuestion, Visit
from common.protocol.rows import Factor, Rows, Who
from common.settings import Frozen
from common.stats.cuts import RECURRED, REPORTED_DAYS, TIME
from common.stats.estimate import Estimate, Interval, Unavailable, Z, attempt, wilson
from common.stats.flow import headcounts
from common.stats.site_counts import Headcount
from common.storage import digest

EVENT = Factor.of("recurrence")
RATE_YEARS = (3, 5)


class SumRisks(PooledQuestion):
    """A site's weight is its patients at risk, blurred: exact ones would show when a lone patient was last seen."""

    sends = (
        "For a survival curve, the site's own risk of recurrence in each interval, to two digits, weighted by about "
        "how many patients were at risk"
    )

    steps: Factor
    to_a_year: bool = False  # It is one step, from the start to a time that is reported.
    in_the_clear: bool = False

    @property
    def length(self) -> int:
        return 5 * self.steps.size

    def groups(self) -> Sequence[Sequence[Factor]]:
        """In the clear, a site gives a year's figure even for a few recurrences, but as if they were half of k."""
        return [] if self.to_a_year and self.in_the_clear else [(self.steps,)]

    def intervals(self) -> Sequence[Factor]:
        return [] if self.to_a_year else [self.steps]

    def terms(self, rows: Rows, least: int = 1) -> Sequence[Any]:
        days, events = rows["followup_days"], rows["recurrence"]
        random = np.random.default_rng(int(digest(days, events), 16))  # The coordinator knows the study's seed.
        steps = []
        for start, end in pairwise([-np.inf, *self.steps.edges, np.inf]):
            at_risk = days > start
            step = _Step.of(days[at_risk], events[at_risk], max(start, 0), end)
            steps.append(step.blurred(least, random.uniform(-0.5, 0.5), self.in_the_clear) if least > 1 else step)
        return [[s.at_risk, s.weight, s.weight * s.risk, s.weight * s.slack, s.is_followed] for s in steps]

    def answer(self, visit: Visit) -> Summand:
        return Summand(np.ravel(self.terms(visit.rows, visit.min_patients)))


@dataclass(frozen=True)
class _Step:
    """One site's patients in one interval."""

    at_risk: float
    weight: float  # those at risk, each by the share of the interval for which the outcome is known
    risk: float
    is_followed: bool  # whether anyone was followed to its end, or all recurred
    recurrences: int = 0
    slack: float = 0  # the most by which blurring can have moved `risk`

    @classmethod
    def of(cls, days: Floats, events: Floats, start: float, end: float) -> "_Step":
        if not len(days) or math.isinf(end):
            return cls(len(days), 0, 0, is_followed=False)
        recurred = (events == 1) & (days <= end)
        weight = float(np.where(recurred, 1, np.minimum((days - start) / (end - start), 1)).sum())
        times, failing = np.unique(days[recurred], return_counts=True)
        survival = float(np.prod(1 - failing / (len(days) - np.sort(days).searchsorted(times))))
        is_followed = bool(days.max() >= end or recurred.all())
        risk = 1 - survival if is_followed else recurred.sum() / max(weight, 1e-9)
        return cls(len(days), weight, risk, is_followed, int(recurred.sum()))

    def blurred(self, least: int, jitter: float, in_the_clear: bool) -> "_Step":
        if in_the_clear and is_small(self.at_risk, least):
            return _Step(least / 2, least / 2, significant(self.risk, 1), self.is_followed, slack=0.05)
        at_risk, weight = (count + jitter * min(least, count) for count in (self.at_risk, self.weight))
        if not (in_the_clear and is_small(self.recurrences, least)):
            return _Step(at_risk, weight, significant(self.risk), self.is_followed)
        each = 1 / max(weight, least)  # about what one recurrence adds to the risk
        return _Step(at_risk, weight, each * least / 2, self.is_followed, slack=each * (least / 2 - 1))


class Curve(Frozen):
    patients: int
    events: int
    sizes: tuple[Headcount, Headcount]  # the same two, as far as they may be told
    months: tuple[int, ...]  # the end of each step
    at_risk: tuple[int, ...]  # about, at its start
    survival: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    rates: dict[int, Estimate]  # recurrence-free, by year
    unending: int  # about how many were at risk after the last step
    coarsened: bool = True  # Nothing is known between the ends of the steps.


def curve(run: Run, who: Who, cuts: Merged) -> Conversation[Curve]:
    """Its steps are merges of `cuts`, each with enough of these patients' recurrences."""
    merged = yield from run.merge(Merge(who=who, factors=cuts.factors, only=RECURRED, preferred=REPORTED_DAYS))
    steps, in_the_clear = merged.factors[0], not merged.masked
    between = [years for years in RATE_YEARS if years * DAYS_IN_YEAR not in steps.edges]
    sizes, events, (at_risk, points), rates = yield from together(
        cross_table(run, who),
        cross_table(run, who, EVENT),
        _points(run, SumRisks(who=who, steps=steps, in_the_clear=in_the_clear)),
        together(*(attempt(_rate(run, who, years, in_the_clear)) for years in between)),
    )
    months = [round(days / DAYS_IN_MONTH) for days in steps.edges[: len(points)]]
    by_month: dict[int, Estimate] = dict(zip(months, points, strict=True))
    for years, rate in zip(between, rates, strict=True):
        by_month[12 * years] = _in_order(rate, 12 * years, by_month)
    (patients,), (_, recurred) = headcounts(sizes), headcounts(events)
    recurred = recurred.model_copy(update={"patients": min(recurred.patients, patients.patients)})
    least = max(map(run.min_patients, run.sites_for(who)))
    *at_start, unending = rounded(
        np.rint([patients.patients, *at_risk[1 : len(points) + 1]]).astype(int), least
    ).tolist()
    return Curve(
        patients=patients.patients,
        events=recurred.patients,
        sizes=(patients, recurred),
        months=tuple(months),
        at_risk=tuple(at_start),
        survival=tuple(point.value for point in points),
        low=tuple(point.low for point in points),
        high=tuple(point.high for point in points),
        rates={years: by_month.get(12 * years, _unfollowed(years)) for years in RATE_YEARS},
        unending=unending,
    )


def _in_order(rate: Estimate, month: int, others: Mapping[int, Estimate]) -> Estimate:
    """Each is blurred by itself, and survival must not rise."""
    if not isinstance(rate, Interval):
        return rate
    known = {at: other.value for at, other in others.items() if isinstance(other, Interval)}
    least = max((value for at, value in known.items() if at > month), default=0)
    most = min((value for at, value in known.items() if at < month), default=1)
    value = min(max(rate.value, least), most)
    return Interval(value=value, low=min(rate.low, value), high=max(rate.high, value))


def _rate(run: Run, who: Who, years: int, in_the_clear: bool) -> Conversation[Interval]:
    one_step = Factor(variable=TIME, edges=(years * DAYS_IN_YEAR,))
    try:
        _, points = yield from _points(
            run, SumRisks(who=who, steps=one_step, to_a_year=True, in_the_clear=in_the_clear)
        )
    except Undefined:
        raise Undefined(f"withheld: too few patients recurred by {years} years, or too few did not") from None
    if not points:
        raise Undefined(_unfollowed(years).reason)
    return points[0]


def _unfollowed(years: int) -> Unavailable:
    return Unavailable(reason=f"undefined: nobody is followed for {years} years")


def _points(run: Run, question: SumRisks) -> Conversation[tuple[Floats, list[Interval]]]:
    """Those at risk at each step's start, and the survival at its end, as far as anyone is followed."""
    at_risk, weights, failures, slack, followed = (yield from run.pool(question)).statistics.reshape(-1, 5).T
    points, survival, greenwood, doubt = list[Interval](), 1.0, 0.0, 0.0
    for step in range(int(np.flatnonzero(followed).max(initial=-1)) + 1):
        weight, before = weights[step], points[-1].high if points else 1
        risk = min(failures[step] / weight, 1)
        survival, doubt = survival * (1 - risk), doubt + slack[step] / weight
        if not 0 < survival < 1:  # Greenwood's variance is then nothing, or has no end.
            limits = wilson(survival * weight, weight)
            points.append(Interval(value=survival, low=limits.low, high=limits.high * (1 if survival else before)))
            continue
        greenwood += risk / ((1 - risk) * weight)
        power = math.exp(Z * math.sqrt(greenwood) / -math.log(survival))
        low, high = survival**power - doubt, survival ** (1 / power) + doubt
        points.append(Interval(value=survival, low=max(low, 0), high=min(high, 1)))
    return at_risk, points
