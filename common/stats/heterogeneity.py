"""Whether sites' own AUCs or C-indices differ by more than chance."""

from collections.abc import Iterable

import numpy as np

from common.settings import Frozen
from common.stats.estimate import Estimate, Interval, Test, Unavailable, Z, chi_square


class Heterogeneity(Frozen):
    sites: int
    test: Test
    i_squared: float
    tau: float  # the standard deviation between sites (DerSimonian and Laird 1986)


def heterogeneity(estimates: Iterable[Estimate]) -> Heterogeneity | Unavailable:
    """Cochran's Q, with each standard error read off its interval. One of no width is passed over."""
    usable = [found for found in estimates if isinstance(found, Interval) and found.high > found.low]
    if len(usable) < 2:
        return Unavailable(reason="undefined: fewer than two sites have an interval of their own")
    values = np.array([found.value for found in usable])
    weights = np.array([(2 * Z / (found.high - found.low)) ** 2 for found in usable])
    q, df = weights @ (values - np.average(values, weights=weights)) ** 2, len(usable) - 1
    excess = max(q - df, 0)
    tau = np.sqrt(excess / (weights.sum() - weights @ weights / weights.sum()))
    return Heterogeneity(
        sites=len(usable), test=chi_square("Cochran's Q", q, df), i_squared=excess and excess / q, tau=tau
    )
