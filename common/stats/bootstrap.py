"""A site's bootstrap of its own figures. A draw is a count for each patient, and only the limits leave."""

from collections.abc import Iterator

import numpy as np

from common.imaging.separable import Floats
from common.stats.estimate import Interval, wilson

DRAWS = 1000
MAX_CELLS = 2**23  # counts that are held at once


def draw_counts(patients: int, random: np.random.Generator) -> Iterator[Floats]:
    """In blocks of rows: the sample itself, and then how often each draw holds each patient."""
    at_once = max(MAX_CELLS // patients, 1)
    for done in range(0, DRAWS, at_once):
        counts = np.ones((min(at_once, DRAWS - done) + (not done), patients), np.float32)
        for row in counts[not done :]:
            row[:] = np.bincount(random.integers(patients, size=patients), minlength=patients)
        yield counts


def percentile_interval(values: Floats, patients: int = 0) -> Interval | None:
    """From the sample's value and then the draws'. A draw for which it is undefined is passed over.

    Every draw of a perfect score is perfect, so a figure of 0 or 1 is taken as a share of `patients`.
    """
    if np.isnan(values[0]):
        return None
    if patients and values[0] in (0, 1):
        return wilson(values[0] * patients, patients)
    low, high = np.nanpercentile(values[1:], (2.5, 97.5))
    return Interval(value=values[0], low=low, high=high)
