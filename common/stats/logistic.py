"""Logistic regression, with an intercept for each site or one for all."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from common.imaging.separable import Floats
from common.protocol.rows import Rows
from common.stats.newton import Derivatives, Likelihood


def _derivatives(columns: Floats, logits: Floats, positive: Floats) -> Derivatives:
    chance = scipy.special.expit(logits)
    return Derivatives(
        scipy.special.log_expit((2 * positive - 1) * logits).sum(),
        (positive - chance) @ columns,
        columns.T * (chance * scipy.special.expit(-logits)) @ columns,
    )


class LogisticLikelihood(Likelihood):
    """Its first coefficient is the intercept of all sites."""

    sends = "At each step of a logistic regression, the summed log-likelihood and its first and second derivatives"

    outcome: str

    @property
    def names(self) -> list[str]:
        return ["intercept", *super().names]

    @property
    def penalised(self) -> NDArray[np.bool_]:
        return np.arange(len(self.names)) > 0

    def derivatives(self, rows: Rows) -> Sequence[Derivatives]:
        columns = np.column_stack([np.ones(len(rows)), self.design.matrix(rows)])
        return [_derivatives(columns, columns @ point, rows[self.outcome]) for point in self.points]


class ProfileLikelihood(Likelihood):
    """At each point the site fits its own intercept. That would give a small site's outcomes away, so it stays."""

    sends = "At each step of a logistic regression, the summed log-likelihood and its derivatives, but no intercept"

    outcome: str

    def derivatives(self, rows: Rows) -> Sequence[Derivatives]:
        columns, positive = self.design.matrix(rows), rows[self.outcome]
        size = columns.shape[1]
        if not 0 < positive.sum() < len(rows):  # Its intercept alone then fits every patient.
            return [Derivatives(0, np.zeros(size), np.zeros((size, size)))] * len(self.points)
        found = []
        for point in self.points:
            logits = columns @ point
            logits += _intercept(logits, positive.sum())
            spread = np.maximum(scipy.special.expit(logits) * scipy.special.expit(-logits), 1e-300)
            found.append(_derivatives(columns - np.average(columns, 0, spread), logits, positive))
        return found


def _intercept(logits: Floats, positives: float) -> float:
    """The one under which as many positives are expected as there are."""
    reach = np.abs(logits).max() + np.log(len(logits)) + 1
    return float(
        scipy.optimize.brentq(lambda a: scipy.special.expit(a + logits).sum() - positives, -reach, reach, xtol=1e-14)
    )
