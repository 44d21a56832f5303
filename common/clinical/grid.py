"""A table's cells, before its header is found."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Merge(NamedTuple):
    """A block of cells that shows one value. Rows and columns count from 1, and both ends belong to it."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Grid:
    """One sheet of a workbook, or a CSV file under one delimiter."""

    rows: Iterable[tuple[int, list[str]]]  # those that are not empty, numbered as a spreadsheet does
    name: str | None = None
    hidden: bool = False
    merges: Sequence[Merge] = ()
    hidden_rows: frozenset[int] = frozenset()
