"""`kind = "cox"`: Cox regression of recurrence, stratified by site."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from common.analyses.analysis import Groupings, Years
from common.analyses.regression import Fit, Regression
from common.clinical.variables import OUTCOME
from common.protocol.plugin import Conversation, Run, together
from common.protocol.questions import Question
from common.protocol.rows import Who
from common.settings import Frozen
from common.stats import risk_evaluation
from common.stats.concordance import SumConcordantPairs
from common.stats.cox import CoxLikelihood, SumBaselineHazard, SumTimeTrends, proportional_hazards
from common.stats.design import Design, Linear
from common.stats.estimate import Estimate, Interval, Test, attempt
from common.stats.pairs import Ordering, ordering
from common.stats.predictions import Predictor
from common.stats.recalibration import cox_predictor


class CoxFit(Fit):
    proportional_hazards: Test
    proportional_hazards_by_term: Mapping[str, Test]
    # On the patients that it was fitted to: of the model, of `adjust` alone, and their difference.
    c_index: Estimate
    c_index_without: Interval | None = None
    c_index_gain: Interval | None = None


class Cox(Regression):
    purpose = "Fits a Cox regression of recurrence. Patients are only ever compared with others of their own site."

    strata: Annotated[Groupings, Field(max_length=2)] = ()
    years: Years = 5.0

    @property
    def outcomes(self) -> Sequence[str]:
        return OUTCOME

    @property
    def optional(self) -> Sequence[str]:
        return (*super().optional, *self.strata)

    def own_questions(self) -> Sequence[type[Question]]:
        scoring: list[type[Question]] = [SumBaselineHazard, *risk_evaluation.QUESTIONS] if self.predict else []
        return [*super().own_questions(), CoxLikelihood, SumTimeTrends, SumConcordantPairs, *scoring]

    def likelihood(self, who: Who, design: Design) -> CoxLikelihood:
        return CoxLikelihood(who=who, design=design, strata=self.strata)

    def appraise(self, run: Run, who: Who, fit: Fit, full: Linear, base: Linear | None) -> Conversation[Fit]:
        trends = SumTimeTrends(who=who, design=full.design, strata=self.strata, coefficients=full.coefficients)
        (overall, each), pairs = yield from together(
            proportional_hazards(run, trends, fit.penalty * fit.patients),
            attempt(ordering(run, SumConcordantPairs(who=who, scores=(full, base) if base else (full,)))),
        )
        compared = base and isinstance(pairs, Ordering)
        return CoxFit(
            **dict(fit),
            proportional_hazards=overall,
            proportional_hazards_by_term={term.name: test for term, test in zip(full.design.terms, each, strict=True)},
            c_index=pairs.estimate(full) if isinstance(pairs, Ordering) else pairs,
            c_index_without=pairs.estimate(base) if compared else None,
            c_index_gain=pairs.difference(base, full).difference if compared else None,
        )

    def predictor(self, run: Run, who: Who, linear: Linear) -> Conversation[Predictor]:
        return cox_predictor(run, who, linear, self.years)

    def evaluation(self, run: Run) -> Conversation[Frozen]:
        return risk_evaluation.evaluate_risk_model(run, self.key, self.years)
