"""`kind = "logistic"`: logistic regression on the pooled patients of all sites."""

from collections.abc import Sequence

from common.analyses.analysis import Binary
from common.analyses.regression import Fit, Regression
from common.protocol.plugin import Conversation, Run, nothing
from common.protocol.questions import Question
from common.protocol.rows import Who
from common.stats import classifier_evaluation
from common.stats.classifier_evaluation import Evaluation, Outputs, evaluate_classifier
from common.stats.design import Design, Linear
from common.stats.estimate import Estimate, attempt
from common.stats.logistic import LogisticLikelihood
from common.stats.pairs import Ordering, SumRankedPairs, ordering
from common.stats.predictions import Predictor
from common.stats.target import Target


class LogisticFit(Fit):
    auc_within_sites: Estimate  # on the patients that it was fitted to


class Logistic(Regression):
    purpose = "Fits a logistic regression of a yes-or-no outcome on clinical values."
    intercepts = 1

    outcome: Binary

    @property
    def outcomes(self) -> Sequence[str]:
        return (self.outcome,)

    def own_questions(self) -> Sequence[type[Question]]:
        scoring = classifier_evaluation.QUESTIONS if self.predict else ()
        return [*super().own_questions(), LogisticLikelihood, SumRankedPairs, *scoring]

    def likelihood(self, who: Who, design: Design) -> LogisticLikelihood:
        return LogisticLikelihood(who=who, design=design, outcome=self.outcome)

    def appraise(self, run: Run, who: Who, fit: Fit, full: Linear, base: Linear | None) -> Conversation[Fit]:
        found = yield from attempt(
            ordering(run, SumRankedPairs(who=who, scores=(full,), target=Target(label=self.outcome)))
        )
        return LogisticFit(**dict(fit), auc_within_sites=found.estimate(full) if isinstance(found, Ordering) else found)

    def predictor(self, run: Run, who: Who, linear: Linear) -> Conversation[Predictor]:
        return nothing(Predictor(linear=linear))

    def evaluation(self, run: Run) -> Conversation[Evaluation]:
        return evaluate_classifier(run, self.outcome, Outputs.of(self.key))
