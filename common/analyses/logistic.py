"""`kind = "logistic"`: logistic regression on the pooled patients of all sites."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import model_validator

from common.analyses.analysis import Binary
from common.analyses.regression import Fit, Regression
from common.protocol.plugin import Conversation, Run, nothing
from common.protocol.questions import Question
from common.protocol.rows import Who
from common.stats import classifier_evaluation, thresholds
from common.stats.classifier_evaluation import Evaluation, Outputs, evaluate_classifier
from common.stats.design import Design, Linear
from common.stats.estimate import Estimate, attempt
from common.stats.logistic import LogisticLikelihood, ProfileLikelihood
from common.stats.newton import Likelihood
from common.stats.pairs import SumRankedPairs, auc_within_sites
from common.stats.predictions import Predictor
from common.stats.target import Threshold


class LogisticFit(Fit):
    auc_within_sites: Estimate  # on the patients that it was fitted to


class Logistic(Regression):
    purpose = "Fits a logistic regression of a yes-or-no outcome on clinical values."

    outcome: Binary
    # Sites differ in how common the outcome is. With one intercept, whatever else they differ in gets the credit.
    intercept: Literal["site", "shared"] | None = None
    threshold: Threshold = "validation"

    @model_validator(mode="after")
    def _predicts_anywhere(self) -> Self:
        if self.predict and self.intercept == "site":
            raise ValueError("a fit that predicts needs one intercept for all sites, since a new site has none")
        return self

    @property
    def intercepts(self) -> int:
        return int(self.predict or self.intercept == "shared")

    @property
    def outcomes(self) -> Sequence[str]:
        return (self.outcome,)

    def own_questions(self) -> Sequence[type[Question]]:
        scoring = [*classifier_evaluation.QUESTIONS, *thresholds.QUESTIONS] if self.predict else []
        likelihood = LogisticLikelihood if self.intercepts else ProfileLikelihood
        return [*super().own_questions(), likelihood, SumRankedPairs, *scoring]

    def likelihood(self, who: Who, design: Design) -> Likelihood:
        kind = LogisticLikelihood if self.intercepts else ProfileLikelihood
        return kind(who=who, design=design, outcome=self.outcome)

    def appraise(self, run: Run, who: Who, fit: Fit, full: Linear, base: Linear | None) -> Conversation[Fit]:
        auc = yield from attempt(auc_within_sites(run, who, self.outcome, full))
        return LogisticFit(**dict(fit), auc_within_sites=auc)

    def with_threshold(self, run: Run, predictor: Predictor) -> Conversation[Predictor]:
        if self.threshold != "validation":
            return predictor
        cut = yield from thresholds.choose_threshold(run, self.outcome, half=0)
        return predictor.model_copy(update={"threshold": cut})

    def predictor(self, run: Run, who: Who, linear: Linear) -> Conversation[Predictor]:
        return nothing(Predictor(linear=linear))

    def evaluation(self, run: Run) -> Conversation[Evaluation]:
        return evaluate_classifier(run, self.outcome, Outputs.of(self.key))
