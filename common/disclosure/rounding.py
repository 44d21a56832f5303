"""Counts and figures that are too rough to be subtracted from one another. `least` is `min_patients`."""

from typing import Any

import numpy as np

from common.protocol.rows import Counts

LARGE_SITE = 1000  # patients, from which a site's own figures get a third digit


def is_small(counts: Any, least: int) -> Any:
    return (counts > 0) & (counts < least)


def rounded(counts: Any, least: int) -> Any:
    """To the nearest multiple of `least`, but 0 stands for any count under `least`."""
    return np.where(counts < least, 0, (counts + least // 2) // least * least)


def rounded_table(counts: Counts, least: int) -> Counts:
    """In a row of two, a small cell is first counted with the other. The row's total would otherwise narrow it down."""
    if counts.shape[-1:] == (2,):
        others = counts[..., ::-1]
        counts = counts + np.where((others < least) & (counts >= least), others, 0)
    return np.asarray(rounded(counts, least))


def limits_of(table: Counts, least: int) -> tuple[Counts, Counts]:
    """The fewest and the most patients that each cell of a `rounded_table` can hold."""
    low, high = np.maximum(table - least // 2, least), table + (least - 1) // 2
    if table.shape[-1:] == (2,):
        low = np.where(table[..., ::-1] == 0, np.maximum(low - (least - 1), least), low)
    return np.where(table == 0, 0, low), np.where(table == 0, least - 1, high)


def significant(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def blurred(fields: Any, patients: int, least: int) -> Any:
    """A site's own answer, as JSON, with each whole number rounded as a count and each other one to few digits."""
    if least == 1 or isinstance(fields, bool):
        return fields
    if isinstance(fields, int):
        return int(rounded(fields, least))
    if isinstance(fields, float):
        return significant(fields, 3 if patients >= LARGE_SITE else 2)
    if isinstance(fields, dict):
        return {name: blurred(value, patients, least) for name, value in fields.items()}
    if isinstance(fields, list):
        return [blurred(value, patients, least) for value in fields]
    return fields
