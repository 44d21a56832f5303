"""Counts how many patients have each pattern of belonging to some sets, in one sum that can be masked.

Of all possible patterns only a few occur, and nobody knows which. So each is added to a few buckets that its hash
picks, and is read back from a bucket that holds it alone: an invertible Bloom lookup table (Goodrich and Mitzenmacher
2011).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from common.disclosure.sizes import scrambled
from common.protocol.rows import Counts
from common.protocol.selection import Partition
from common.settings import Count, Frozen

HASHES = 4
WORD_BITS = 16


@dataclass(frozen=True)
class Patterns:
    patients: Counts  # how many have each pattern
    cells: dict[Partition, Counts]  # the cell that each pattern is in, from 1, or 0 for none


class Overlap(Frozen):
    """It can be read if there are up to about three patterns to a bucket."""

    places: tuple[int, ...]  # of its partitions in a survey
    buckets: Count

    def shape(self, partitions: Sequence[Partition]) -> tuple[int, ...]:
        """A bucket holds its patients, the sum of their check words, and that of each word of their patterns."""
        return HASHES * self.buckets, 2 + -(-sum(self._widths(partitions)) // WORD_BITS)

    def count(self, partitions: Sequence[Partition], cells: Sequence[Counts]) -> Counts:
        widths = zip(self.places, self._widths(partitions), strict=True)
        bits = np.array([cells[place] >> bit & 1 for place, width in widths for bit in range(width)], np.uint8)
        padded = np.pad(bits, ((0, -len(bits) % WORD_BITS), (0, 0)))
        words = np.ascontiguousarray(np.packbits(padded, axis=0).T).view("<u2").astype(np.int64)
        table = np.zeros(self.shape(partitions), np.int64)
        self._add(table, words, np.ones(len(words), np.int64))
        return table

    def read(self, partitions: Sequence[Partition], table: Counts) -> Patterns | None:
        """None if the buckets were too few."""
        table = table.copy()
        found, patients = np.zeros((0, table.shape[1] - 2), np.int64), np.zeros(0, np.int64)
        while table.any():
            filled = table[table[:, 0] > 0]
            means = filled // filled[:, :1]
            is_alone = (means * filled[:, :1] == filled).all(axis=1) & (means[:, 1] == self._hashes(means[:, 2:])[0])
            words, first = np.unique(means[is_alone, 2:], axis=0, return_index=True)
            if not len(words):
                return None
            counts = filled[is_alone, 0][first]
            self._add(table, words, -counts)
            found, patients = np.vstack([found, words]), np.append(patients, counts)
        order = np.lexsort(found.T)
        bits = np.unpackbits(found[order].astype("<u2").view(np.uint8), axis=1).astype(np.int64)
        digits = np.split(bits, np.cumsum(self._widths(partitions)), axis=1)[:-1]
        cells = (each @ (1 << np.arange(each.shape[1])) for each in digits)
        return Patterns(patients[order], dict(zip((partitions[place] for place in self.places), cells, strict=True)))

    def _widths(self, partitions: Sequence[Partition]) -> list[int]:
        return [partitions[place].size.bit_length() for place in self.places]

    def _hashes(self, words: Counts) -> tuple[Counts, Counts]:
        """Each pattern's check word, and its buckets."""
        weights = scrambled(np.arange(1, words.shape[1] + 1, dtype=np.uint64))
        keys = scrambled(words.astype(np.uint64) ^ weights).sum(axis=1)
        hashes = (scrambled(keys[:, None] + np.arange(HASHES + 1, dtype=np.uint64)) >> np.uint64(40)).astype(np.int64)
        return hashes[:, 0], hashes[:, 1:] % self.buckets + self.buckets * np.arange(HASHES)

    def _add(self, table: Counts, words: Counts, patients: Counts) -> None:
        checks, buckets = self._hashes(words)
        entries = np.column_stack([np.ones_like(checks), checks, words]) * patients[:, None]
        np.add.at(table, buckets, entries[:, None, :])
