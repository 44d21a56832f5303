"""`kind = "comparison"`: several models and readers in one table, on the same unseen patients."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from common.analyses.analysis import Analysis, Binary, Names
from common.analyses.roc import outputs_of, resolved
from common.disclosure.tables import cross_table
from common.protocol.plugin import Conversation, Run, Undefined, nothing, together
from common.protocol.questions import Question
from common.protocol.rows import EVERYONE, UNSEEN, Who
from common.settings import Frozen
from common.stats.calibration import Calibration, SumRiskBands, calibration
from common.stats.calls import Calls, McNemar, call_table, exact, mcnemar, pooled_calls
from common.stats.classifier_evaluation import Outputs
from common.stats.estimate import Difference, Estimate, Unavailable, attempt
from common.stats.flow import gaps, headcount
from common.stats.moments import SumMoments
from common.stats.pairs import Ordering, SumRankedPairs, ordering
from common.stats.target import Target


class Entry(Frozen):
    """Differences are this one less the first. What a score has no call or probability for is None."""

    auc: Estimate
    difference: Difference | None
    calls: Calls | Unavailable | None
    mcnemar: McNemar | Unavailable | None
    calibration: Calibration | Unavailable | None


class Comparison(Analysis):
    purpose = "Compares models and readers on the same patients, by how well each tells a yes-or-no outcome."

    outcome: Binary
    scores: Annotated[Names, Field(min_length=2, max_length=20)]

    @property
    def required(self) -> Sequence[str]:
        return (self.outcome,)

    @property
    def optional(self) -> Sequence[str]:
        return [name for score in self.scores for name in outputs_of(score).variables]

    @property
    def predictors(self) -> Sequence[str]:
        return self.scores

    def own_questions(self) -> Sequence[type[Question]]:
        return SumMoments, SumRankedPairs, SumRiskBands

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        sample, everyone = ("unseen", UNSEEN) if self.uses_models(run.study) else ("everyone", EVERYONE)
        labelled, outputs = everyone.knowing(self.outcome), [resolved(run, score) for score in self.scores]
        counts = yield from together(*(headcount(run, labelled.knowing(*each.variables)) for each in outputs))
        having = [count.patients for count in counts]
        outputs = [each for each, have in zip(outputs, having, strict=True) if have and 2 * have >= max(having)]
        scores = tuple(each.score for each in outputs)
        if lacking := [score for score in self.scores if score not in scores]:
            run.note(f"Left out, since most patients lack them: {', '.join(lacking)}.")
        if not scores:
            raise Undefined("undefined: no patient, or only a few, has the outcome and any of the scores")
        who = labelled.knowing(*(name for each in outputs for name in each.variables))
        missing, patients, unranked = yield from together(
            gaps(run, everyone, who.known), cross_table(run, who), self._unranked(run, who, outputs)
        )
        rankable = tuple(score for score in scores if score not in unranked)
        question = SumRankedPairs(who=who, scores=rankable, target=Target(label=self.outcome))
        ranked = yield from ordering(run, question) if rankable else nothing()
        entries = yield from together(*(self._entry(run, who, ranked, unranked, outputs[0], each) for each in outputs))
        found = {"sample": sample, "patients": patients.counts.item(), **dict(missing)}
        return {**found, "scores": dict(zip(scores, entries, strict=True))}

    def _unranked(self, run: Run, who: Who, outputs: Sequence[Outputs]) -> Conversation[dict[str, Unavailable]]:
        """The calls whose AUC would give away a table that cannot be given exactly."""
        calls = [each.score for each in outputs if each.score == each.call]
        tables = yield from together(*(attempt(exact(call_table(run, who, self.outcome, call))) for call in calls))
        return {call: table for call, table in zip(calls, tables, strict=True) if isinstance(table, Unavailable)}

    def _entry(
        self, run: Run, who: Who, ranked: Ordering, unranked: Mapping[str, Unavailable], first: Outputs, own: Outputs
    ) -> Conversation[Entry]:
        label, other = self.outcome, own != first
        calls, paired, calibrated = yield from together(
            attempt(pooled_calls(run, who, label, own.call)) if own.call else nothing(),
            attempt(mcnemar(run, who, label, first.call, own.call)) if other and first.call and own.call else nothing(),
            attempt(calibration(run, who, Target(label=label), own.probability, own.call))
            if own.probability
            else nothing(),
        )
        paired_aucs = first.score not in unranked and own.score not in unranked
        return Entry(
            auc=unranked.get(own.score) or ranked.estimate(own.score),
            difference=ranked.difference(first.score, own.score) if other and paired_aucs else None,
            calls=calls,
            mcnemar=paired,
            calibration=calibrated,
        )
