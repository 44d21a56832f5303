"""How results report a number."""

from common.settings import Frozen


class Interval(Frozen):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Unavailable(Frozen):
    value: None = None
    reason: str


Estimate = Interval | Unavailable
