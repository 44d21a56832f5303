"""Maximum likelihood by Newton's method, from summed derivatives. Several fits share each round."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, together
from common.protocol.rows import Rows
from common.stats.design import CannotFit, DesignQuestion

MAX_STEPS = 50
# The step that is then left is still taken, so coefficients are good to about this figure itself.
CONVERGED_DECREMENT = 1e-15
# A likelihood this flat, with steps that do not shrink, has its maximum at infinity.
FLAT_DECREMENT, RUNAWAY_STEP = 1e-3, 0.05
SINGULAR = 1e-9


@dataclass(frozen=True)
class Derivatives:
    log_likelihood: float
    gradient: Floats
    information: Floats


class Likelihood(DesignQuestion):
    """The log-likelihood and its derivatives at each of `points`."""

    points: tuple[tuple[float, ...], ...] = ()

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.design.terms]

    @property
    def penalised(self) -> NDArray[np.bool_]:
        return np.ones(len(self.names), bool)

    @property
    def length(self) -> int:
        return len(self.points) * (1 + len(self.names) + len(self.names) ** 2)

    @abstractmethod
    def derivatives(self, rows: Rows) -> Sequence[Derivatives]: ...

    def terms(self, rows: Rows) -> Sequence[Any]:
        return [part for at in self.derivatives(rows) for part in vars(at).values()]


@dataclass(frozen=True)
class Problem:
    start: Floats
    free: NDArray[np.bool_]  # The other coefficients stay at their start.
    ridge: float = 0.0  # The penalty is half this times the squares of the standardised coefficients.


@dataclass(frozen=True)
class Maximum:
    coefficients: Floats
    covariance: Floats
    log_likelihood: float  # less the penalty


def evaluate(run: Run, likelihood: Likelihood, points: Sequence[Floats]) -> Conversation[list[Derivatives]]:
    pool = yield from run.pool(likelihood.model_copy(update={"points": tuple(tuple(p.tolist()) for p in points)}))
    size = len(likelihood.names)
    rows = pool.statistics.reshape(len(points), -1)
    return [Derivatives(row[0], row[1 : 1 + size], row[1 + size :].reshape(size, size)) for row in rows]


def maximise(run: Run, likelihood: Likelihood, problems: Sequence[Problem]) -> Conversation[list[Maximum]]:
    fits = together(*(_newton(problem, likelihood.names, likelihood.penalised) for problem in problems))
    try:
        points = next(fits)
        while True:
            points = fits.send((yield from evaluate(run, likelihood, points)))
    except StopIteration as end:
        return list(end.value)


def _newton(
    problem: Problem, names: Sequence[str], penalised: NDArray[np.bool_]
) -> Generator[list[Floats], list[Derivatives], Maximum]:
    free, ridge = np.flatnonzero(problem.free), problem.ridge * penalised
    point, step = problem.start, np.zeros(len(names))
    best = -np.inf
    for number in range(MAX_STEPS):
        (at,) = yield [trial := point + step]
        value = at.log_likelihood - float(ridge @ trial**2) / 2
        if value < best - 1e-10 * (1 + abs(best)):
            step = step / 2
            continue
        point, best, before = trial, value, np.abs(step).max(initial=0)
        gradient, information = (
            (at.gradient - ridge * point)[free],
            (at.information + np.diag(ridge))[np.ix_(free, free)],
        )
        if not number:
            _require_identifiable(information, [names[i] for i in free.tolist()])
        covariance, step = np.zeros((len(names), len(names))), np.zeros(len(names))
        covariance[np.ix_(free, free)] = np.linalg.pinv(information, hermitian=True, rcond=1e-14)
        step[free] = covariance[np.ix_(free, free)] @ gradient
        decrement, unabated = step[free] @ gradient, np.abs(step).max(initial=0) > max(RUNAWAY_STEP, 0.7 * before)
        if number and unabated and decrement < FLAT_DECREMENT and not problem.ridge:
            break
        if decrement < CONVERGED_DECREMENT:
            return Maximum(point + step, covariance, best)
    moving = np.abs(step) * penalised
    runaways = " and ".join(name for name, size in zip(names, moving, strict=True) if size >= 0.3 * moving.max())
    raise CannotFit(
        f"undefined: {runaways} separates the outcomes, so no coefficient is best; drop it or set a penalty"
    )


def _require_identifiable(information: Floats, names: Sequence[str]) -> None:
    spread = np.diag(information)
    if constant := [
        name for name, value in zip(names, spread, strict=True) if value <= SINGULAR * spread.max(initial=1)
    ]:
        raise CannotFit(
            f"undefined: {' and '.join(constant)} is constant among the patients that are compared (those of one "
            "site, and in a Cox model of one stratum); drop it"
        )
    values, vectors = np.linalg.eigh(information / np.sqrt(np.outer(spread, spread)))
    if (weights := np.abs(vectors[:, values < SINGULAR]).max(axis=1, initial=0)).any():
        collinear = " and ".join(name for name, weight in zip(names, weights, strict=True) if weight > 1e-4)
        raise CannotFit(f"undefined: {collinear} are collinear; drop one, or set a penalty")
