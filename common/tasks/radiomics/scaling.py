"""Standardise radiomic features by summed moments. A least or greatest value would be one patient's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.imaging.radiomics.names import FEATURES
from common.imaging.recipes import RADIOMICS
from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import PooledQuestion
from common.protocol.rows import THIRD, Factor, Rows, Who
from common.settings import Frozen

NAMES = tuple(f"{sequence}_{name}" for sequence in ("t2", "adc") for name in FEATURES)
LEAST_VARIATION = 0.01  # a feature's standard deviation, as a share of its mean size
FURTHEST = 5  # standard deviations


class Scaling(Frozen):
    features: tuple[int, ...]  # places in `NAMES`
    mean: tuple[float, ...]
    sd: tuple[float, ...]

    def exact(self, values: Floats) -> Floats:
        return (values[..., list(self.features)] - self.mean) / self.sd

    def inputs(self, values: Floats) -> Floats:
        """For a model. Some features have very long tails."""
        return self.exact(values).clip(-FURTHEST, FURTHEST)

    def only(self, places: Any) -> "Scaling":
        return Scaling.model_validate({name: np.array(values)[places].tolist() for name, values in self})


def own_features(rows: Rows) -> Floats:
    """As (patient, feature), from the masks that the site drew."""
    return rows[RADIOMICS][:, 0]


class FeatureQuestion(PooledQuestion):
    """A sum without a fold, taken from another, leaves a fold's own. So each fold must have enough of each class."""

    label: str

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(THIRD, Factor.binary(self.label))]


class SumFeatures(FeatureQuestion):
    sends = "For each radiomic feature, the sums of its size, its value and its square"

    count: int
    # Powers of two to divide by. Without them, only sizes are summed: a square could be too large to add exactly.
    units: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        return 1 + self.count * (2 if self.units else 1)

    def terms(self, rows: Rows) -> Sequence[Any]:
        values = np.ldexp(own_features(rows), -np.array(self.units or 0))
        parts = (values, values**2) if self.units else (np.abs(values),)
        return rows[self.label].sum(), *(part.sum(axis=0) for part in parts)


@dataclass(frozen=True)
class Sample:
    """The patients of one fit, and the features that vary among them."""

    who: Who
    label: str
    patients: int
    positives: int
    scaling: Scaling

    @property
    def fields(self) -> dict[str, Any]:
        return {"who": self.who, "label": self.label}


def standardise(run: Run, who: Who, label: str, count: int) -> Conversation[Sample]:
    pool = yield from run.pool(SumFeatures(who=who, label=label, count=count))
    sizes = pool.statistics[1:] / pool.patients
    units = np.frexp(sizes)[1]
    pool = yield from run.pool(SumFeatures(who=who, label=label, count=count, units=tuple(units.tolist())))
    (positives,), sums, squares = pool.parts(1, count, count)
    if not 0 < positives < pool.patients:
        raise Undefined(f"undefined: {'every' if positives else 'no'} patient of a fit has {label}")
    mean = sums / pool.patients
    mean, sd = np.ldexp([mean, np.sqrt(np.maximum(squares - sums * mean, 0) / (pool.patients - 1))], units)
    everything = Scaling(features=tuple(range(count)), mean=tuple(mean), sd=tuple(sd))
    return Sample(who, label, pool.patients, round(positives), everything.only(sd > LEAST_VARIATION * sizes))
