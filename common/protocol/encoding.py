"""Fixed-point integers, so that a sum over sites is exact and the same in any order."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from common.imaging.separable import Floats

MAX_SITES = 1000
# A statistic is two 64-bit integers: its whole part, and its fraction in units of 2^-52.
STATISTIC_LIMIT = 2.0**52
FRACTION_SCALE = 2.0**52
# A model update is one 32-bit integer a weight, in units of 2^-24. Sites scale theirs by shares that
# add up to one, so the total is within the limit that each site checks. The type holds twice that.
UPDATE_LIMIT = 64.0
UPDATE_SCALE = 2.0**24


class OutOfRange(ValueError):
    """A value is not finite, or is too large to add exactly."""


@dataclass(frozen=True)
class Summand:
    """One site's term of a sum. `update` counts with weight `share`."""

    statistics: Floats
    update: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    share: float = 1.0


@dataclass(frozen=True)
class Encoded:
    statistics: NDArray[np.int64]  # (2, value)
    update: NDArray[np.int32]

    def __add__(self, other: "Encoded") -> "Encoded":
        return Encoded(self.statistics + other.statistics, self.update + other.update)


def encode(summand: Summand) -> Encoded:
    statistics, update = np.asarray(summand.statistics, np.float64), summand.update
    for values, limit in ((statistics, STATISTIC_LIMIT), (update, UPDATE_LIMIT)):
        if not -limit <= values.min(initial=0) <= values.max(initial=0) <= limit:
            raise OutOfRange
    if not 0 <= summand.share <= 1:
        raise OutOfRange
    whole = np.rint(statistics)
    scaled = update * np.float32(summand.share * UPDATE_SCALE)
    return Encoded(
        np.stack([whole, np.rint((statistics - whole) * FRACTION_SCALE)]).astype(np.int64),
        np.rint(scaled, out=scaled).astype(np.int32),
    )


def decode(total: Encoded) -> Summand:
    whole, fraction = total.statistics
    return Summand(whole + fraction / FRACTION_SCALE, np.multiply(total.update, 1 / UPDATE_SCALE, dtype=np.float32))
