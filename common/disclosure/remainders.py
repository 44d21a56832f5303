"""Whether adding and subtracting sets of patients can leave a few.

A family is all that divides patients by the same variables, by some of them or by none. A new set may join it if k
groups of patients, with nobody in common, each show that it is no combination of the earlier sets. Any combination
that uses it is then about somebody in each group, and so about k patients or more.
"""

from collections.abc import Iterable

import numpy as np

from common.disclosure.patterns import Patterns
from common.imaging.separable import Floats
from common.protocol.rows import Counts, Factor
from common.protocol.selection import Condition, Partition

Family = frozenset[Factor]
ZERO = 1e-8


def family_of(partition: Partition) -> Family | None:
    """None for intervals of time or of a score, which the run's cuts keep apart."""
    if not all(factor.has_levels for factor in partition.factors):
        return None
    subgroups = (step.subgroup for step in partition.selection.steps if isinstance(step, Condition))
    divided = (Factor(variable=subgroup.variable) for subgroup in subgroups if not subgroup.has_every_level)
    return frozenset([*divided, *(factor.cut_at(()) for factor in partition.factors)])


def widest(families: Iterable[Family]) -> list[Family]:
    """Those that no other one holds."""
    distinct = list(dict.fromkeys(families))
    return [family for family in distinct if not any(family < other for other in distinct)]


class Combinations:
    """All sums and differences of a family's sets."""

    def __init__(self, patterns: Patterns, released: Iterable[Partition]) -> None:
        self._patterns = patterns
        self._basis: Floats = np.zeros((len(patterns.patients), 0))  # orthonormal, by pattern
        for partition in released:
            self.add(partition)

    def covers(self, partition: Partition) -> bool:
        return partition in self._patterns.cells

    def add(self, partition: Partition) -> None:
        for members in self._sets(partition):
            self._basis = _extended(self._basis, members)

    def stay_large(self, partition: Partition, least: int) -> bool:
        basis = self._basis
        for members in self._sets(partition):
            wider = _extended(basis, members)
            if wider is not basis and not _has_groups(wider, self._patterns.patients, least):
                return False
            basis = wider
        return True

    def _sets(self, partition: Partition) -> list[Floats]:
        cells = self._patterns.cells[partition]
        return [(cells == cell).astype(float) for cell in np.unique(cells[cells > 0])]


def _extended(basis: Floats, members: Floats) -> Floats:
    """The same basis if the set is a combination of it."""
    beyond = members - basis @ (basis.T @ members)
    length = np.linalg.norm(beyond)
    return np.column_stack([basis, beyond / length]) if length > ZERO else basis


def _has_groups(basis: Floats, patients: Counts, least: int) -> bool:
    """The groups are drawn from the commonest patterns first, so that the rare ones last."""
    left, wanted = patients.copy(), least
    while wanted:
        order = np.argsort(-left, kind="stable")[: np.count_nonzero(left)]
        found = _group(basis[order])
        if found is None:
            return False
        group = order[found]
        copies = wanted if left[group].min() >= wanted else 1
        left[group] -= copies
        wanted -= copies
    return True


def _group(rows: Floats) -> Counts | None:
    """The earliest rows that have a combination which is 0 in each column but the last."""
    rest, pivots = rows.copy(), list[int]()
    for column in range(rows.shape[1]):
        nonzero = np.flatnonzero(np.abs(rest[:, column]) > ZERO)
        if len(nonzero):
            pivots.append(pivot := int(nonzero[0]))
            rest -= np.outer(rest[:, column] / rest[pivot, column], rest[pivot])
    if not len(nonzero):
        return None
    weights = np.linalg.lstsq(rows[pivots].T, np.eye(rows.shape[1])[-1])[0]
    return np.compress(np.abs(weights) > ZERO, pivots)
