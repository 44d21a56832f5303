"""`kind = "roc"`: how well scores tell a label, and how each compares with the first."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from common.analyses.analysis import Analysis, Binary, Names
from common.clinical.variables import variable
from common.protocol.plugin import Conversation, Run, nothing, together
from common.protocol.questions import Question
from common.protocol.rows import EVERYONE, GROUPS, Who
from common.settings import Frozen
from common.stats import classifier_evaluation
from common.stats.calls import McNemar, mcnemar
from common.stats.classification import ONE_CLASS, BootstrapAucDifference
from common.stats.classifier_evaluation import Outputs, evaluate_classifier
from common.stats.estimate import Difference, Estimate, Unavailable, attempt, by_site
from common.stats.improvement import Improvement, SumShifts, improvement
from common.stats.pairs import Ordering, SumRankedPairs, ordering
from common.stats.target import Target


class Comparison(Frozen):
    """On the patients who have both scores. Differences are the second less the first."""

    group: str
    first: str
    second: str
    auc: Difference | Unavailable  # DeLong's test, within sites
    sites: Mapping[str, Estimate]  # each one's own difference in AUC, by its paired bootstrap
    mcnemar: McNemar | Unavailable | None
    improvement: Improvement | Unavailable | None


def outputs_of(score: str) -> Outputs:
    """A model's score brings its call and its probability. A yes or no is its own call."""
    if score.endswith("_score"):
        return Outputs.of(score.removesuffix("_score"))
    return Outputs(
        score=score,
        call=score if len(variable(score).levels) == 2 else None,
        probability=score if score.endswith("_probability") else None,
    )


class Roc(Analysis):
    purpose = "Measures how well scores or readings tell a yes-or-no outcome, and compares them."

    outcome: Binary
    scores: Annotated[Names, Field(min_length=1, max_length=20)]

    @property
    def required(self) -> Sequence[str]:
        return (self.outcome, *self.scores)

    @property
    def optional(self) -> Sequence[str]:
        return [name for score in self.scores for name in outputs_of(score).variables]

    @property
    def predictors(self) -> Sequence[str]:
        return self.scores

    def own_questions(self) -> Sequence[type[Question]]:
        return [*classifier_evaluation.QUESTIONS, SumShifts, BootstrapAucDifference]

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        groups = GROUPS if self.uses_models(run.study) else {"everyone": EVERYONE}
        first, *others = outputs = [resolved(run, score) for score in self.scores]
        evaluations, comparisons = yield from together(
            together(*(evaluate_classifier(run, self.outcome, each, groups) for each in outputs)),
            together(
                *(
                    self._compare(run, name, who, first, other)
                    for name, who in groups.items()
                    if run.sites_for(who)
                    for other in others
                )
            ),
        )
        return {"scores": dict(zip(self.scores, evaluations, strict=True)), "comparisons": comparisons}

    def _compare(self, run: Run, group: str, who: Who, first: Outputs, second: Outputs) -> Conversation[Comparison]:
        label, pair = self.outcome, (first.score, second.score)
        who, target = who.knowing(label, *first.variables, *second.variables), Target(label=label)
        sites = run.sites_for(who)
        own, pairs, calls, gain = yield from together(
            run.collect(BootstrapAucDifference(who=who, label=label, first=first.score, second=second.score), sites),
            attempt(ordering(run, SumRankedPairs(who=who, scores=pair, target=target))),
            attempt(mcnemar(run, who, label, first.call, second.call)) if first.call and second.call else nothing(),
            attempt(improvement(run, who, target, first.probability, second.probability))
            if first.probability and second.probability
            else nothing(),
        )
        auc = pairs.difference(*pair) if isinstance(pairs, Ordering) else pairs
        return Comparison(
            group=group,
            first=pair[0],
            second=pair[1],
            auc=auc,
            sites=by_site(sites, own, lambda found: found.difference, ONE_CLASS),
            mcnemar=calls,
            improvement=gain,
        )


def resolved(run: Run, score: str) -> Outputs:
    """A column of the sites' own that is called a score has no call beside it."""
    return Outputs(score=score) if score.endswith("_score") and not run.study.owner_of(score) else outputs_of(score)
