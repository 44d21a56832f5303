"""Whether a figure rests on enough patients. A site asks that of its own counts, and the driver of masked totals."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from common.disclosure.rounding import is_small
from common.imaging.separable import Floats
from common.protocol.rows import Counts, Factor, Rows, split_into

Cause = Literal["no_patients", "few_patients", "few_in_class", "small_cell", "rare_value", "overlap"]
BUCKET_BITS = 6
BUCKETS = 2**BUCKET_BITS
MAX_PAIRED = 20  # Past this many covariates, each is only looked at alone.


def reason_for(cause: Cause, least: int) -> str:
    return {
        "no_patients": "undefined: there are no such patients",
        "few_patients": f"withheld: fewer than {least} patients",
        "few_in_class": f"withheld: fewer than {least} positive or negative patients",
        "small_cell": f"withheld: a cell has fewer than {least} patients",
        "rare_value": f"withheld: fewer than {least} patients differ from the rest",
        "overlap": f"withheld: with other figures, it would set apart fewer than {least} patients",
    }[cause]


class Sizes:
    """The counts that decide it: the patients, the cells of some crossings, and how many differ in each covariate."""

    def __init__(self, crossings: Sequence[Sequence[Factor]], covariates: Sequence[str] = ()) -> None:
        self._crossings = crossings
        self._covariates = covariates
        self._pairs = list(combinations(covariates, 2)) if len(covariates) <= MAX_PAIRED else []
        self._shapes = [(), *(tuple(factor.size for factor in factors) for factors in crossings)]
        self._shapes += [(len(covariates), BUCKETS), (len(covariates),), (len(self._pairs), 2)]

    @property
    def length(self) -> int:
        return sum(map(math.prod, self._shapes))

    def count(self, rows: Rows) -> Counts:
        """One site's part."""
        parts = [
            [len(rows)],
            *(rows.counts(factors) for factors in self._crossings),
            [_by_value(rows[name]) for name in self._covariates],
            [_unusual(rows[name]) for name in self._covariates],
            [(_unusual(rows[a] - rows[b]), _unusual(rows[a] + rows[b])) for a, b in self._pairs],
        ]
        return np.concatenate([np.ravel(np.array(part, np.int64)) for part in parts])

    def tables(self, counts: Counts) -> list[Counts]:
        """One for each crossing."""
        return split_into(counts, self._shapes)[1:-3]

    def rare_covariates(self, counts: Counts, least: int) -> list[str]:
        """Those in which only a few patients differ: from all others, from their own site, or from an earlier one."""
        by_value, within_sites, paired = split_into(counts, self._shapes)[-3:]
        overall = by_value.sum(axis=1) - by_value.max(axis=1)
        few = is_small(overall, least) | is_small(within_sites, least)
        rare = [name for name, is_rare in zip(self._covariates, few, strict=True) if is_rare]
        for (first, second), differing in zip(self._pairs, paired, strict=True):
            if first not in rare and second not in rare and is_small(differing, least).any():
                rare.append(second)
        return rare

    def shortfall(self, counts: Counts, least: int) -> Cause | None:
        if counts[0] < least:
            return "few_patients" if counts[0] else "no_patients"
        for table in self.tables(counts):
            if is_small(table, least).any():
                return "few_in_class" if table.shape == (2,) else "small_cell"
        return "rare_value" if self.rare_covariates(counts, least) else None


def scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(multiplier)
    return numbers ^ (numbers >> np.uint64(31))


def _by_value(values: Floats) -> Counts:
    """Equal values share a bucket at every site, so the fullest holds at least those with the commonest value."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding makes -0 into 0.
    return np.bincount((scrambled(bits) >> np.uint64(64 - BUCKET_BITS)).astype(np.int64), minlength=BUCKETS)


def _unusual(values: Floats) -> int:
    """The patients who lack the site's commonest value."""
    return len(values) - int(np.unique(values.astype(np.float32), return_counts=True)[1].max(initial=0))
