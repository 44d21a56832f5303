"""Cox models of radiomic features, stratified by site: each feature alone, as a screen, and all under a ridge."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run
from common.protocol.rows import Rows
from common.stats.concordance import Comparable
from common.stats.cox import Stratum
from common.stats.quasi_newton import Points, minimise
from common.tasks.radiomics.scaling import FeatureQuestion, Sample, Scaling, own_features

# Newton steps. They are short at first, so that none overshoots.
MAX_STEPS, LONGEST_STEP, CONVERGED = 25, 1.0, 1e-4
FALLBACK_FEATURES = 10
RIDGE_TOLERANCE = 1e-9


class CoxQuestion(FeatureQuestion):
    scaling: Scaling

    def stratum(self, rows: Rows) -> Stratum | None:
        inputs, events = self.scaling.inputs(own_features(rows)), rows["recurrence"]
        return Stratum(inputs, rows["followup_days"], events) if events.any() else None


class SumSingleFits(CoxQuestion):
    sends = "At each step of a screen, the first and second derivative of a Cox model of each radiomic feature alone"

    coefficients: tuple[float, ...]

    @property
    def length(self) -> int:
        return 2 * len(self.coefficients)

    def terms(self, rows: Rows) -> Sequence[Any]:
        stratum = self.stratum(rows)
        return [stratum.each_alone(np.array(self.coefficients)) if stratum else np.zeros(self.length)]


class SumOrders(CoxQuestion):
    sends = (
        "For each radiomic feature that a screen passes, the pairs that it orders rightly less those that it does not"
    )

    @property
    def length(self) -> int:
        return len(self.scaling.features)

    def terms(self, rows: Rows) -> Sequence[Any]:
        pairs = Comparable(rows["followup_days"], rows["recurrence"])
        return [
            pairs.net(values, values)[0].sum() for values in own_features(rows)[pairs.order].T[[*self.scaling.features]]
        ]


class SumRidgeSlopes(CoxQuestion):
    sends = "At each step of a ridge Cox fit to radiomic features, the summed log-likelihood and its gradient"

    points: Points

    @property
    def length(self) -> int:
        return sum(1 + len(point) for point in self.points)

    def terms(self, rows: Rows) -> Sequence[Any]:
        stratum = self.stratum(rows)
        return [-stratum.slope(np.array(point)) for point in self.points] if stratum else [np.zeros(self.length)]


def single_fits(run: Run, sample: Sample) -> Conversation[tuple[Floats, Floats]]:
    """Each feature's coefficient, and Wald's p. That is 1 for a fit that does not converge."""
    coefficients = np.zeros(len(sample.scaling.features))
    longest, step = np.full(len(coefficients), LONGEST_STEP), np.zeros(len(coefficients))
    for _ in range(MAX_STEPS):
        question = SumSingleFits(**sample.fields, scaling=sample.scaling, coefficients=tuple(coefficients))
        gradient, information = (yield from run.pool(question)).statistics.reshape(2, -1)
        longest[gradient * step < 0] /= 2  # It overshot, and might swing to and fro for ever.
        full_step = gradient / np.maximum(information, 1e-9)
        step = full_step.clip(-longest, longest)
        coefficients = coefficients + step
        if (converged := np.abs(full_step) < CONVERGED).all():
            break
    else:
        run.note(f"In a fold, the screen's fit of {(~converged).sum():,} features did not converge, so they failed it.")
    p = scipy.special.erfc(np.abs(coefficients) * np.sqrt(np.maximum(information, 0) / 2))
    return coefficients, np.where(converged, p, 1)


def screen(run: Run, sample: Sample, level: float) -> Conversation[Scaling]:
    """Those with a p under `level` whose fitted risk has a C-index above one half, protective ones included."""
    coefficients, p = yield from single_fits(run, sample)
    passed = np.flatnonzero(p < level)
    net = (yield from run.pool(SumOrders(**sample.fields, scaling=sample.scaling.only(passed)))).statistics
    if not len(passed := passed[net * coefficients[passed] > 0]):
        run.note(f"In a fold, no feature passed the screen, so the {FALLBACK_FEATURES} with the least p were taken.")
        passed = np.sort(np.argsort(p, kind="stable")[:FALLBACK_FEATURES])
    return sample.scaling.only(passed)


def ridge_fits(run: Run, sample: Sample, scaling: Scaling, penalties: Sequence[float]) -> Conversation[list[Floats]]:
    ridges = [np.full(len(scaling.features), penalty * sample.patients) for penalty in penalties]
    return minimise(
        run, lambda points: SumRidgeSlopes(**sample.fields, scaling=scaling, points=points), ridges, RIDGE_TOLERANCE
    )
