"""Patient-level differential privacy: a study's `[privacy]` table, and its accounting with Opacus."""

import functools
import math
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from common.errors import UserError
from common.settings import Frozen, Settings

Delta = Annotated[float, Field(gt=0, le=1e-3)]
NOISE_RANGE = (0.3, 10_000.0)
NOISE_PRECISION = 1.002


class Privacy(Settings):
    """What each site spends on the whole study. Its tasks share it, since they share patients."""

    epsilon: Annotated[float, Field(ge=0.2, le=100)]
    delta: Delta = 1e-5
    max_grad_norm: Annotated[float, Field(gt=0)] = 1.0


class Steps(Frozen):
    """Steps of DP-SGD, in each of which a patient is drawn with probability `sample_rate`."""

    count: int
    sample_rate: float
    noise_multiplier: float = 0.0


def epsilon(history: Iterable[Steps], delta: float) -> float:
    """By Renyi accounting, over all of these steps."""
    from opacus.accountants import RDPAccountant

    counts: Counter[tuple[float, float]] = Counter()
    for steps in history:
        counts[steps.noise_multiplier, steps.sample_rate] += steps.count
    accountant = RDPAccountant()
    accountant.history = [(*setting, count) for setting, count in counts.items() if count]
    with warnings.catch_warnings(action="ignore"):  # That other orders might give a smaller bound.
        return float(accountant.get_epsilon(delta))


@functools.cache
def least_noise(plan: tuple[Steps, ...], privacy: Privacy) -> float:
    """The noise multiplier with which all of `plan` together spends the study's epsilon, or a little less."""

    def suffices(noise: float) -> bool:
        noisy = [steps.model_copy(update={"noise_multiplier": noise}) for steps in plan]
        return epsilon(noisy, privacy.delta) <= privacy.epsilon

    low, high = NOISE_RANGE
    if not suffices(high):
        raise UserError(f"No amount of noise reaches epsilon {privacy.epsilon} at delta {privacy.delta}.")
    while high / low > NOISE_PRECISION:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high
