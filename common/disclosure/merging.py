"""Merge neighbouring groups until each may be described. Only the decision is kept, never the counts behind it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from common.disclosure.rounding import is_small
from common.disclosure.sizes import Sizes
from common.protocol.questions import RowQuestion
from common.protocol.rows import UNKNOWN, Counts, Factor, Rows, Subgroup
from common.settings import Count, Frozen

# An interval of time or of a score holds this many times `min_patients`, so that tables cannot be lined up on one.
INTERVAL_TIMES = 3


class Merged(Frozen):
    factors: tuple[Factor, ...]
    occupied: tuple[tuple[int, ...], ...]  # for each factor with levels, the last level of each group that has anyone
    rare: tuple[str, ...] = ()  # the covariates that would rest on a few patients
    masked: bool = False

    def compact(self, place: int = 0) -> Factor:
        """The factor with one group for each of `subgroups`."""
        return self.factors[place].cut_at(group.last for group in self.subgroups(place)[:-1])

    def subgroups(self, place: int = 0) -> list[Subgroup]:
        """Those of a factor that have patients."""
        factor, levels = self.factors[place], self.occupied[place]
        groups = factor.subgroups(with_unknown=True)
        groups = [group for group in groups if any(group.first <= level <= group.last for level in levels)]
        if UNKNOWN in levels:
            return groups
        return [group.model_copy(update={"first": max(group.first, 0)}) for group in groups]


class Merge(RowQuestion):
    """Each factor is merged until its groups are large enough within each cell of `crossed`, and of each of `beside`.

    Masked, the driver decides from the total. Otherwise each site in turn merges what the last one left.
    """

    sends = (
        "Which neighbouring levels or intervals must be merged, and which covariates are too rare to use. Masked, the "
        "coordinator decides that from counts, and keeps only the decision"
    )

    factors: tuple[Factor, ...] = ()
    crossed: tuple[Factor, ...] = ()
    beside: tuple[Factor, ...] = ()
    covariates: tuple[str, ...] = ()
    # A site that could not answer in the clear anyway, because a group of these is too small there, has no say.
    required: tuple[Factor, ...] = ()
    only: Subgroup | None = None  # Only these patients count.
    times: Count = 1  # A whole group holds this many times `min_patients`.
    most_groups: Count | None = None
    preferred: tuple[float, ...] = ()  # edges to keep if at all possible, the best first
    fixes_cuts: bool = False  # whether it makes the run's one set of cuts for its variable

    @property
    def is_settled(self) -> bool:
        return not self.fixes_cuts

    def groups(self) -> Sequence[Sequence[Factor]]:
        return list(zip(self.required))

    @property
    def sizes(self) -> Sizes:
        others = [self.crossed, *zip(self.beside)]
        return Sizes([(factor, *crossing) for factor in self.factors for crossing in others], self.covariates)

    def count(self, rows: Rows) -> Counts:
        return self.sizes.count(rows.where(self.only.holds(rows)) if self.only else rows)

    def decide(self, counts: Counts, least: int) -> Merged:
        tables, each = self.sizes.tables(counts), 1 + len(self.beside)
        factors, occupied = [], []
        for place, factor in enumerate(self.factors):
            crossed, *beside = (table.reshape(factor.size, -1) for table in tables[place * each : (place + 1) * each])
            # One whose own groups are too small is never given exactly, so nothing need keep clear of it.
            beside = [table for table in beside if not is_small(table.sum(axis=0), least).any()]
            starts = self._starts(factor, np.hstack([crossed, *beside]), crossed.sum(axis=1), least)
            factors.append(factor.cut_at(factor.edges[start - 1] for start in starts[1:]))
            occupied.append(_occupied(factor, starts, crossed.sum(axis=1)))
        rare = self.sizes.rare_covariates(counts, least)
        return Merged(factors=tuple(factors), occupied=tuple(occupied), rare=tuple(rare))

    def _starts(self, factor: Factor, cells: Counts, patients: Counts, least: int) -> list[int]:
        """The first old group of each new one."""
        if not patients.any():  # It has no cause to merge what another site may need.
            return list(range(factor.size))
        running = np.pad(np.column_stack([patients, cells]).cumsum(axis=0), ((1, 0), (0, 0)))
        fewest = max(
            self.times * least if least > 1 else 1, patients.sum() // self.most_groups if self.most_groups else 0
        )

        def is_large(start: int, end: int) -> bool:
            total, *by_cell = running[end] - running[start]
            if not total:
                return factor.has_levels  # An empty interval would show where a number's values end.
            return total >= fewest and not is_small(np.array(by_cell), least).any()

        bounds = [0, factor.size]
        first = [factor.edges.index(edge) + 1 for edge in self.preferred if edge in factor.edges]
        for cut in dict.fromkeys([*first, *range(1, factor.size)]):
            place = int(np.searchsorted(bounds, cut))
            if is_large(bounds[place - 1], cut) and is_large(cut, bounds[place]):
                bounds.insert(place, cut)
        return bounds[:-1]


def _occupied(factor: Factor, starts: Sequence[int], patients: Counts) -> tuple[int, ...]:
    """Unknown is named too if anyone has it, since its group's name must say so."""
    if not factor.has_levels:
        return ()
    lasts = [*map(int, factor.edges), int(max(factor.edges, default=UNKNOWN)) + 1]
    groups = [lasts[end - 1] for start, end in pairwise([*starts, factor.size]) if patients[start:end].any()]
    return tuple(dict.fromkeys([UNKNOWN, *groups] if lasts[0] == UNKNOWN and patients[0] else groups))
