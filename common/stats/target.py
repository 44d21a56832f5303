"""What a score should tell apart: a label, or recurrence by some time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from common.clinical.variables import DAYS_IN_YEAR, OUTCOME
from common.imaging.separable import Floats
from common.protocol.rows import Factor, Rows
from common.settings import Frozen

Threshold = Literal["validation", "half"]  # how a score is cut into calls


class Target(Frozen):
    label: str = "recurrence"
    years: float | None = None

    @property
    def variables(self) -> Sequence[str]:
        return OUTCOME if self.years else (self.label,)

    @property
    def factors(self) -> Sequence[Factor]:
        """They set the positives, and the negatives, apart from everyone else."""
        if not self.years:
            return [Factor.binary(self.label)]
        return [
            Factor(variable=name, edges=(self.years * DAYS_IN_YEAR,)) for name in ("recurrence_days", "followup_days")
        ]

    def weights(self, rows: Rows) -> Floats:
        """Each patient's weight as a negative, and as a positive.

        Those censored too early have none, and the rest stand for them, by the inverse of the site's own chance of
        being followed so long (Uno et al. 2007). A site that follows nobody past the time has no weight at all.
        """
        if not self.years:
            return np.array([1 - rows[self.label], rows[self.label]])
        days, events, horizon = rows["followup_days"], rows["recurrence"], self.years * DAYS_IN_YEAR
        if not (days > horizon).any():
            return np.zeros((2, len(rows)))
        times, place, ended = np.unique(days, return_inverse=True, return_counts=True)
        lost = np.bincount(place, 1 - events)
        # A recurrence comes before a censoring on its day.
        followed = np.cumprod([1, *(1 - lost / np.maximum(len(days) - ended.cumsum() + lost, 1))])
        at_horizon = followed[times.searchsorted(horizon, "right")]
        return np.array(
            [(days > horizon) / at_horizon, events * (days <= horizon) / np.maximum(followed[place], at_horizon)]
        )
