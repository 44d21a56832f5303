"""Logistic regression. Its first coefficient is the intercept."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from common.protocol.rows import Rows
from common.stats.newton import Derivatives, Likelihood


class LogisticLikelihood(Likelihood):
    sends = "At each step of a logistic regression, the summed log-likelihood and its first and second derivatives"

    outcome: str

    @property
    def names(self) -> list[str]:
        return ["intercept", *super().names]

    @property
    def penalised(self) -> NDArray[np.bool_]:
        return np.arange(len(self.names)) > 0

    def derivatives(self, rows: Rows) -> Sequence[Derivatives]:
        columns, positive = np.column_stack([np.ones(len(rows)), self.design.matrix(rows)]), rows[self.outcome]
        found = []
        for logits in np.array(self.points) @ columns.T:
            chance = scipy.special.expit(logits)
            information = columns.T * (chance * scipy.special.expit(-logits)) @ columns
            log_likelihood = scipy.special.log_expit((2 * positive - 1) * logits).sum()
            found.append(Derivatives(log_likelihood, (positive - chance) @ columns, information))
        return found
