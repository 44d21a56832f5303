"""Kaplan-Meier curves from a summed table of recurrences and censorings. Times are rounded up to its grid."""

import math

import numpy as np

from common.clinical.record import DAYS_IN_MONTH
from common.protocol.plugin import Conversation, Run
from common.protocol.rows import Counts, Factor, Who
from common.settings import Frozen
from common.stats.census import census
from common.stats.estimate import Estimate, Interval, Unavailable, Z, wilson
from common.stats.tables import cross_table

EVENT = Factor.of("recurrence")
COARSE_MONTHS = (*range(6, 60, 6), *range(60, 181, 12))
RATE_YEARS = (3, 5)


class Curve(Frozen):
    patients: int
    events: int
    months: tuple[int, ...]  # the end of each interval in which someone recurred or was last seen
    at_risk: tuple[int, ...]  # at its start
    survival: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    rates: dict[int, Estimate]  # recurrence-free, by year
    unending: int  # those in the last interval, which has no end
    # The curve of exact times is at most this far below, at the ends of the intervals, and never above.
    error_bound: float
    rates_error_bound: float  # the same, up to the last of those years
    coarsened: bool  # whether intervals are longer than a month
    median_followup_months: int | None  # by the reverse curve


def curves(run: Run, who: Who, by: Factor, masked: bool) -> Conversation[list[Curve | None]]:
    """One for each group that has anyone."""
    time = Factor(variable="followup_days", grid="months")
    if not masked:
        coarse = Factor(variable="followup_days", edges=tuple(months * DAYS_IN_MONTH for months in COARSE_MONTHS))
        (time,) = (yield from census(run, who, [coarse], crossed=[by, EVENT])).factors
    table = yield from cross_table(run, who, by, EVENT, time, apart=[by])
    months = np.rint(time.limits / DAYS_IN_MONTH).astype(int)
    return [curve(months, counts[0], counts[1], coarsened=not masked) if counts.any() else None for counts in table]


def curve(months: Counts, censored: Counts, events: Counts, coarsened: bool) -> Curve:
    """The counts have one more interval than `months`, which has no end. Greenwood's variance, on the log-log scale."""
    ended = censored + events
    at_risk, total = ended[::-1].cumsum()[::-1][:-1], int(ended.sum())
    shown = ended[:-1] > 0
    failed, lost, risk, ends = events[:-1][shown], censored[:-1][shown], at_risk[shown], months[shown]
    survival = np.cumprod(1 - failed / risk)
    # The worst case is that an interval's censorings all came before its recurrences.
    lowest = np.cumprod(1 - failed / np.maximum(risk - lost, 1))
    greenwood = np.cumsum(failed / (risk * np.maximum(risk - failed, 1)))
    limits = [_limits(*values) for values in zip(survival, greenwood, risk, strict=True)]
    reverse = np.cumprod(1 - lost / risk)

    def rate(years: int) -> Estimate:
        month, at = 12 * years, int(ends.searchsorted(12 * years, "right")) - 1
        if month not in months:
            return Unavailable(reason=f"withheld: too few patients to cut the curve at {years} years")
        if not (later := ended[months.searchsorted(month) :].sum()) and survival[-1] > 0:
            return Unavailable(reason=f"undefined: nobody is followed for {years} years")
        return limits[at] if at >= 0 else wilson(later, later)

    return Curve(
        patients=total,
        events=int(events.sum()),
        months=tuple(ends.tolist()),
        at_risk=tuple(risk.tolist()),
        survival=tuple(survival),
        low=tuple(interval.low for interval in limits),
        high=tuple(interval.high for interval in limits),
        rates={years: rate(years) for years in RATE_YEARS},
        error_bound=(survival - lowest).max(initial=0),
        rates_error_bound=(survival - lowest)[ends <= 12 * RATE_YEARS[-1]].max(initial=0),
        coarsened=coarsened,
        median_followup_months=int(ends[reverse <= 0.5][0]) if (reverse <= 0.5).any() else None,
        unending=int(ended[-1]),
    )


def _limits(survival: float, greenwood: float, at_risk: int) -> Interval:
    if not 0 < survival < 1:
        return wilson(survival * at_risk, at_risk)
    power = math.exp(Z * math.sqrt(greenwood) / -math.log(survival))
    return Interval(value=survival, low=survival**power, high=survival ** (1 / power))
