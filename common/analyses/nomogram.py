"""`kind = "nomogram"`: a shrunken logistic model that is drawn as a chart, after Hiremath et al. (2021)."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import model_validator

from common.analyses.logistic import Logistic, LogisticFit
from common.analyses.regression import Fit, Penalty
from common.clinical.variables import VARIABLES, variable
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Question
from common.protocol.rows import Who
from common.stats import recalibration
from common.stats.design import Linear, Term
from common.stats.predictions import Predictor
from common.stats.target import Target

REACH = 2.5  # standard deviations either way. A least or greatest value would be one patient's.


class NomogramFit(LogisticFit):
    ranges: Mapping[str, tuple[float, float]]  # of each term's axis


class Nomogram(Logistic):
    purpose = "Fits and tests a logistic model of a yes-or-no outcome, which the report draws as a chart of points."

    predict: Literal[True] = True
    shrinkage: Penalty = 20.0
    threshold: recalibration.Rule = "accuracy"  # type: ignore[assignment]

    @model_validator(mode="after")
    def _all_linear(self) -> Self:
        if by_level := [n for n in (*self.covariates, *self.adjust) if n in self.categorical or variable(n).nominal]:
            raise ValueError(f"a nomogram's terms are numbers or ordered levels, and {by_level[0]} is neither")
        return self

    @property
    def fixed_ridge(self) -> float:
        return self.shrinkage

    def own_questions(self) -> Sequence[type[Question]]:
        return [*super().own_questions(), *recalibration.THRESHOLD_QUESTIONS]

    def appraise(self, run: Run, who: Who, fit: Fit, full: Linear, base: Linear | None) -> Conversation[Fit]:
        fit = yield from super().appraise(run, who, fit, full, base)
        return NomogramFit(**dict(fit), ranges={term.name: _range(term) for term in full.design.terms})

    def predictor(self, run: Run, who: Who, linear: Linear) -> Conversation[Predictor]:
        target = Target(label=self.outcome)
        return recalibration.with_threshold(run, who, target, Predictor(linear=linear), self.threshold)


def _range(term: Term) -> tuple[float, float]:
    name, about = term.variable, variable(term.variable)
    if about.levels or name.endswith("_probability"):
        return float(name == "pirads"), max(len(about.levels) - 1, 1)
    low, high = term.mean - REACH * term.scale, term.mean + REACH * term.scale
    has_sign = name == "log_psa" or name not in VARIABLES
    return low if has_sign else max(low, 0), high
