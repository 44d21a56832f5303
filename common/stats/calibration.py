"""Whether predicted risks come true, and whether acting on them pays: calibration, Brier score, decision curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.protocol.plugin import Conversation, Pool, Run, Undefined
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Factor, Rows, Who
from common.settings import Frozen
from common.stats.estimate import Interval, Test, bounded, chi_square, wilson
from common.stats.roc import bands_of
from common.stats.target import Target

MAX_POINTS = 10


class SumRiskBands(PooledQuestion):
    sends = "For bands of predicted risk, the patients in each, their summed risk and outcomes; and the squared error"

    target: Target
    bands: Factor

    @property
    def length(self) -> int:
        return 5 * self.bands.size + 3

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(self.bands, *self.target.factors)]

    def tables(self) -> Sequence[Sequence[Factor]]:
        return [(self.bands,) if self.target.years else (*self.target.factors, self.bands)]

    def terms(self, rows: Rows) -> Sequence[Any]:
        (negative, positive), risk, band = self.target.weights(rows), rows[self.bands.variable], self.bands.codes(rows)
        weight, error = negative + positive, ((positive > 0) - risk) ** 2
        counted = np.full(len(rows), float(weight.any()))
        by_band = [
            np.bincount(band, values, self.bands.size)
            for values in (counted, counted * risk, weight, positive, weight**2)
        ]
        return [*by_band, weight @ error, weight**2 @ error, weight**2 @ error**2]


class Point(Frozen):
    patients: int
    predicted: float
    observed: Interval


class Calibration(Frozen):
    brier: Interval
    points: tuple[Point, ...]
    hosmer_lemeshow: Test
    prevalence: float
    # Of treating those whose risk is above a threshold. They are exact; a threshold is left out if it would cut off
    # too few patients.
    thresholds: tuple[float, ...]
    net_benefit: tuple[float, ...]


def risk_bands(
    run: Run, who: Who, target: Target, probability: str, call: str | None = None
) -> Conversation[tuple[Factor, Pool]]:
    _, bands = yield from bands_of(run, who, probability, target.factors, call)
    return bands, (yield from run.pool(SumRiskBands(who=who, target=target, bands=bands)))


def calibration(
    run: Run, who: Who, target: Target, probability: str, call: str | None = None
) -> Conversation[Calibration]:
    bands, pool = yield from risk_bands(run, who, target, probability, call)
    table, (error, cross, square) = pool.parts((5, bands.size), 3)
    patients, _, weight, positive, squared_weight = table
    if not (total := weight.sum()):
        raise Undefined(f"undefined: nobody is followed for {target.years:g} years")
    brier = error / total
    variance = (square - 2 * brier * cross + brier**2 * squared_weight.sum()) / total**2

    # A point begins with each band that begins in another tenth of the patients.
    tenths = MAX_POINTS * (patients.cumsum() - patients) // patients.sum()
    starts = np.unique(tenths, return_index=True)[1]
    points, statistic = [], 0.0
    for count, risk, mass, events, squares in np.add.reduceat(table, starts, axis=1).T:
        if mass > 0:
            effective, predicted = mass**2 / squares, risk / count
            observed = wilson(min(events / mass, 1) * effective, effective)
            points.append(Point(patients=round(count), predicted=predicted, observed=observed))
            statistic += effective * (observed.value - predicted) ** 2 / max(predicted * (1 - predicted), 1e-12)
    thresholds = np.array(bands.edges)
    true, treated = (values[:0:-1].cumsum()[::-1] for values in (positive, weight))
    return Calibration(
        brier=bounded(brier, variance, patients.sum()),
        points=tuple(points),
        # These patients had no part in the fit, so no degree of freedom is lost.
        hosmer_lemeshow=chi_square("Hosmer-Lemeshow", statistic, len(points)),
        prevalence=positive.sum() / total,
        thresholds=bands.edges,
        net_benefit=tuple((true - (treated - true) * thresholds / (1 - thresholds)) / total),
    )
