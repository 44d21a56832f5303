"""Tests of whether groups differ, from their counts or moments. Each is None where nothing varies."""

import numpy as np
import scipy

from common.imaging.separable import Floats
from common.protocol.rows import Counts
from common.stats.estimate import Test, chi_square

LEAST_EXPECTED = 5
MAX_TABLES = 2_000_000


def independence(table: Counts) -> Test | None:
    """Pearson's test, with no correction; or Fisher's, where a cell expects few and the tables can be listed."""
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return None
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    if expected.min() < LEAST_EXPECTED and (exact := fisher(table)):
        return exact
    return chi_square(
        "chi-square", ((table - expected) ** 2 / expected).sum(), (table.shape[0] - 1) * (table.shape[1] - 1)
    )


def fisher(table: Counts) -> Test | None:
    """For two rows or two columns: the chance of all tables with these margins that are no likelier than this one."""
    table = table if len(table) == 2 else table.T
    order = table.sum(axis=0).argsort()
    first, (*sizes, last) = table[0, order], table.sum(axis=0)[order]
    if len(table) != 2 or np.prod(np.add(sizes, 1.0)) > MAX_TABLES:
        return None

    def log_ways(total: int, chosen: Counts) -> Floats:
        log_gamma = scipy.special.gammaln
        return np.asarray(log_gamma(total + 1) - log_gamma(chosen + 1) - log_gamma(total - chosen + 1))

    cells = np.meshgrid(*(np.arange(size + 1) for size in sizes), sparse=True)
    ways = sum(map(log_ways, sizes, cells)) + log_ways(last, first.sum() - sum(cells))
    seen = sum(map(log_ways, [*sizes, last], first))
    p = np.exp(ways[ways <= seen + 1e-7] - log_ways(table.sum(), first.sum())).sum()
    return Test(name="Fisher", p=min(p, 1))


def kruskal_wallis(table: Counts) -> Test | None:
    """Rows are ordered levels and columns are groups. With two groups it is the Mann-Whitney test."""
    table = table[:, table.any(axis=0)]
    tied, sizes, total = table.sum(axis=1), table.sum(axis=0), table.sum()
    if len(sizes) < 2 or tied.max() == total:
        return None
    ranks = tied.cumsum() - (tied - 1) / 2 - (total + 1) / 2
    statistic = (total - 1) * ((ranks @ table) ** 2 / sizes).sum() / (tied @ ranks**2)
    return chi_square("Mann-Whitney" if len(sizes) == 2 else "Kruskal-Wallis", statistic, len(sizes) - 1)


def welch(patients: Floats, mean: Floats, variance: Floats) -> Test | None:
    """Welch's analysis of variance, which for two groups is the square of his t."""
    patients, mean, variance = (values[patients > 1] for values in (patients, mean, variance))
    if (groups := len(patients)) < 2 or not (variance > 1e-12 * mean**2).all():
        return None
    weights = patients / variance
    between = weights @ (mean - np.average(mean, weights=weights)) ** 2 / (groups - 1)
    slack = ((1 - weights / weights.sum()) ** 2 / (patients - 1)).sum() / (groups**2 - 1)
    statistic = between / (1 + 2 * (groups - 2) * slack)
    p = scipy.special.fdtrc(groups - 1, 1 / (3 * slack), statistic)
    return Test(name="Welch", statistic=statistic, df=groups - 1, p=p)
