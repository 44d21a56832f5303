"""The counts from which a register decides: how far new sets of patients are from old ones, and how they overlap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from common.disclosure.patterns import Overlap, Patterns
from common.imaging.separable import Floats
from common.protocol.questions import Question
from common.protocol.rows import Counts, Mask, split_into
from common.protocol.selection import Partition, Selection
from common.settings import Count

SHARES = 2.0 ** -(np.arange(68, 0, -1) / 4)  # those by which a set may be thinned


class Patients(Protocol):
    """All of one site's patients, in a fixed order."""

    everyone: int

    def cells(self, partition: Partition) -> Counts:
        """0 for a patient who is not in it, and otherwise the number of the patient's cell, from 1."""

    def lots(self, selection: Selection) -> Floats:
        """Between 0 and 1. Thinning the selection sets aside those who drew under its share."""


def outlines(partition: Partition) -> Mask:
    """The sets that it describes, as (set, cell): a selection itself, or a variable's groups and all below or above
    each cut. A finer table's cells are only compared with tables of the same variables."""
    size = partition.size
    if not partition.factors:
        return np.ones((1, 1), bool)
    if partition.factors[1:] or partition.selection.conditions:
        return np.zeros((0, size), bool)
    below = np.tri(size, dtype=bool)[:-1]
    return np.vstack([np.eye(size, dtype=bool), below[1:], ~below[:-1]])


@dataclass(frozen=True)
class Findings:
    distances: Counts  # from each outline of the candidates to each of all. One under `least` is exact.
    sizes: Counts  # of each partition
    thinned: Counts  # how many patients each share would set aside, by candidate
    patterns: Sequence[Patterns | None]  # by overlap


class Survey(Question):
    sends = (
        "Masked counts of how the sets of patients behind different figures overlap. The coordinator uses them only "
        "to decide what must be rounded or set aside, and keeps none"
    )

    least: Count
    earlier: tuple[Partition, ...] = ()
    candidates: tuple[Partition, ...] = ()
    overlaps: tuple[Overlap, ...] = ()

    @property
    def partitions(self) -> list[Partition]:
        return [*self.earlier, *self.candidates]

    @property
    def length(self) -> int:
        return sum(map(math.prod, self._shapes))

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        old, new = (sum(len(outlines(each)) for each in some) for some in (self.earlier, self.candidates))
        selections = sum(not candidate.factors for candidate in self.candidates)
        overlaps = [overlap.shape(self.partitions) for overlap in self.overlaps]
        return [(new, old + new), (len(self.partitions),), (selections, len(SHARES)), *overlaps]

    def count(self, patients: Patients) -> Counts:
        """One site's part. A distance stops at `least`, so a total says nothing of sets that are far apart."""
        cells = [patients.cells(partition) for partition in self.partitions]
        sets = [
            np.pad(outlines(partition), ((0, 0), (1, 0)))[:, own]
            for partition, own in zip(self.partitions, cells, strict=True)
        ]
        every = np.vstack([np.zeros((0, patients.everyone), bool), *sets]).astype(np.float32)
        new = every[sum(map(len, sets[: len(self.earlier)])) :]
        distances = new.sum(axis=1)[:, None] + every.sum(axis=1) - 2 * new @ every.T
        thinned = [
            np.sort(patients.lots(candidate.selection)[own > 0]).searchsorted(SHARES)
            for candidate, own in zip(self.candidates, cells[len(self.earlier) :], strict=True)
            if not candidate.factors
        ]
        parts = [np.minimum(distances, self.least), [np.count_nonzero(own) for own in cells], thinned]
        parts += [overlap.count(self.partitions, cells) for overlap in self.overlaps]
        return np.concatenate([np.ravel(np.array(part, np.int64)) for part in parts])

    def findings(self, counts: Counts) -> Findings:
        distances, sizes, thinned, *tables = split_into(counts, self._shapes)
        patterns = [each.read(self.partitions, table) for each, table in zip(self.overlaps, tables, strict=True)]
        return Findings(distances, sizes, thinned, patterns)
