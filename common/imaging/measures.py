"""A few numbers that tell whether a scan is like those that a model was trained on."""

from collections.abc import Iterator

import numpy as np

from common.imaging.nyul import PERCENTILES, on_standard_scale
from common.imaging.separable import Floats
from common.settings import Frozen

NAMES = ("its in-plane spacing", "its slice spacing", "the organ's volume", "its median intensity")
UNITS = (" mm", " mm", " mL", " on a scale from its 1st to its 99th percentile, of 1 to 99")
# Of their logarithms. Sites that all have one protocol would otherwise make every other one unusual.
LEAST_SPREAD = np.array([0.12, 0.1, 0.2, 0.12])
UNUSUAL_SPREADS = 3


def measures(spacing_mm_zyx: Floats, landmarks: Floats, organ_mm3: float) -> Floats:
    """As logarithms."""
    median = on_standard_scale(landmarks)[PERCENTILES.index(50)]
    return np.log([spacing_mm_zyx[1:].mean(), spacing_mm_zyx[0], organ_mm3 / 1000, median])


class Typical(Frozen):
    """Of the training patients' measures."""

    mean: tuple[float, ...]
    sd: tuple[float, ...]

    @classmethod
    def from_sums(cls, patients: int, sums: Floats) -> "Typical":
        """`sums` has those of the measures, and then those of their squares."""
        mean, square = sums.reshape(2, -1) / patients
        return cls(mean=tuple(mean), sd=tuple(np.sqrt(np.maximum(square - mean**2, 0))))

    def warnings(self, found: Floats) -> Iterator[str]:
        reaches = UNUSUAL_SPREADS * np.maximum(self.sd, LEAST_SPREAD)
        for name, unit, value, mean, reach in zip(NAMES, UNITS, found, self.mean, reaches, strict=True):
            if abs(value - mean) > reach:
                usual = f"{np.exp(mean - reach):.3g} to {np.exp(mean + reach):.3g}"
                yield f"{name} is {np.exp(value):.3g}{unit}, unlike the training scans' {usual}"
