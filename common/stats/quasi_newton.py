"""Minimise smooth convex losses by L-BFGS (Nocedal 1980), from summed gradients. Several fits share each round.

It is for models with more coefficients than patients, whose second derivatives would span the patients' rows.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence

import numpy as np

from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, together
from common.protocol.questions import PooledQuestion

MEMORY, MAX_STEPS = 20, 300
ROUNDING = 1e-15  # of a loss. No step that gains less can be told from none.
Points = tuple[tuple[float, ...], ...]


def minimise(
    run: Run, question: Callable[[Points], PooledQuestion], ridges: Sequence[Floats], tolerance: float
) -> Conversation[list[Floats]]:
    """The question sums the loss and then its gradient, at each point. A fit adds half its ridges times the squared
    coefficients, and ends when a step is expected to gain under `tolerance` of its loss."""
    fits = together(*(_descend(ridge, tolerance) for ridge in ridges))
    try:
        points = next(fits)
        while True:
            pool = yield from run.pool(question(tuple(tuple(point.tolist()) for point in points)))
            points = fits.send(list(pool.statistics.reshape(len(points), -1)))
    except StopIteration as end:
        found: list[tuple[Floats, bool]] = end.value
    if not all(converged for _, converged in found):
        run.note("A fit by L-BFGS stopped before it had converged; its last coefficients were used.")
    return [point for point, _ in found]


def _descend(ridge: Floats, tolerance: float) -> Generator[list[Floats], list[Floats], tuple[Floats, bool]]:
    """The coefficients, and whether they converged."""
    point, gradient, step, best = 0 * ridge, 0 * ridge, 0 * ridge, np.inf
    history: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    for _ in range(MAX_STEPS):
        (at,) = yield [trial := point + step]
        value, slope = at[0] + ridge @ trial**2 / 2, at[1:] + ridge * trial
        if value > best + 1e-4 * gradient @ step:
            step = step / 3
        else:
            if step @ (slope - gradient) > 0:
                history.append((step, slope - gradient))
            point, gradient, best = trial, slope, value
            step = -_inverse_hessian_times(gradient, history)
            # Only a full step says what is left to gain: one that was cut back may be tiny far from the end.
            if -gradient @ step <= tolerance * best:
                return point, True
        if -gradient @ step <= ROUNDING * best:
            return point, False
    return point, False


def _inverse_hessian_times(gradient: Floats, history: Sequence[tuple[Floats, Floats]]) -> Floats:
    if not history:
        return gradient / (np.linalg.norm(gradient) or 1)
    shares = []
    for step, change in reversed(history):
        shares.append(step @ gradient / (step @ change))
        gradient = gradient - shares[-1] * change
    step, change = history[-1]
    gradient = gradient * (step @ change) / (change @ change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        gradient = gradient + step * (share - change @ gradient / (step @ change))
    return gradient
