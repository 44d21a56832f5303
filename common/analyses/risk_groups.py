"""`kind = "risk_groups"`: how well risk scores predict recurrence, and whether one improves on another."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from common.analyses.analysis import Names, Years
from common.analyses.parts import PartedAnalysis
from common.clinical.variables import OUTCOME, VARIABLES, variable
from common.protocol.plugin import Conversation, Run, Undefined, nothing, together
from common.protocol.questions import Question
from common.protocol.rows import IN_SAMPLE, UNSEEN, Who
from common.settings import Frozen, Variable
from common.stats import imaging_weight, risk_evaluation
from common.stats.calibration import Calibration, calibration
from common.stats.concordance import BootstrapConcordance, SumConcordantPairs, SumSwaps, permutation_test
from common.stats.estimate import Difference, Estimate, Test, Unavailable, attempt, by_site
from common.stats.flow import gaps
from common.stats.improvement import Improvement, SumShifts, improvement
from common.stats.pairs import Ordering, SumRankedPairs, ordering
from common.stats.predictions import KeepPredictions
from common.stats.recalibration import RISK_QUESTIONS, as_risk
from common.stats.reclassification import Reclassification, reclassification
from common.stats.risk_evaluation import NO_PAIRS, YEARS, PooledDiscrimination, discrimination
from common.stats.site_counts import Headcount
from common.stats.target import Target

WITH_IMAGING = {"nccn_imaging": "nccn", "capra_imaging": "capra"}


class Comparison(Frozen):
    """On the patients who have both scores. Differences are the second less the first."""

    first: str
    second: str
    c_index: Difference | Unavailable
    permutation: Test | Unavailable
    auc_by_year: Mapping[str, Difference | Unavailable]
    sites: Mapping[str, Estimate]  # each one's own difference in C, by its paired bootstrap
    reclassification: Reclassification | Unavailable | None
    group_nri: Improvement | Unavailable | None


class Scores(Frozen):
    scores: Mapping[str, PooledDiscrimination]
    comparisons: Sequence[Comparison]
    lacking: Mapping[str, Mapping[str, Headcount]]  # by site and variable


class AbsoluteRisk(Frozen):
    """Each score is made a risk by a Cox fit to training and validation patients, and judged on the others."""

    first: str
    second: str
    calibration: Mapping[str, Calibration | Unavailable]
    improvement: Improvement | Unavailable


class RiskGroups(PartedAnalysis):
    purpose = "Measures how well clinical risk scores, with and without imaging, predict recurrence."

    scores: Names = ("grade_group", "damico", "eau", "nccn", "capra", "capra_s")
    compare: Annotated[tuple[tuple[Variable, Variable], ...], Field(max_length=20)] = ()
    years: Annotated[tuple[Years, ...], Field(max_length=10)] = YEARS
    risk_years: Years = 5.0
    imaging: Literal["fitted", "points"] = "fitted"

    @property
    def predicts(self) -> bool:
        return bool(self.compare or self._weighed)

    @property
    def required(self) -> Sequence[str]:
        return OUTCOME

    @property
    def optional(self) -> Sequence[str]:
        return (*self.subgroups, *self._all_scores)

    @property
    def _all_scores(self) -> list[str]:
        paired = [name for pair in self.compare for name in pair]
        return list(dict.fromkeys([*(name for name in self.scores if name not in paired), *paired]))

    @property
    def predictors(self) -> Sequence[str]:
        return self._all_scores

    @property
    def _weighed(self) -> list[str]:
        """The scores whose imaging is to count for what the training patients show."""
        return [name for name in self._all_scores if name in WITH_IMAGING and self.imaging == "fitted"]

    def _values(self, name: str) -> str:
        """The variable that holds a score."""
        return f"{self.key}.{WITH_IMAGING[name]}_score" if name in self._weighed else name

    def _groups(self, name: str) -> str:
        if name in self._weighed:
            return f"{self.key}.{WITH_IMAGING[name]}_group"
        return f"{name}_group" if f"{name}_group" in VARIABLES else name

    def own_questions(self) -> Sequence[type[Question]]:
        paired: list[type[Question]] = [SumSwaps, SumShifts, *RISK_QUESTIONS, KeepPredictions]
        return [
            *risk_evaluation.QUESTIONS,
            *(paired if self.compare else ()),
            *(imaging_weight.QUESTIONS if self._weighed else ()),
        ]

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        try:
            points = yield from together(*(imaging_weight.weigh_imaging(run, WITH_IMAGING[n]) for n in self._weighed))
        except Undefined as why:
            run.note(f"Imaging could not be weighed on training patients ({why}), so each positive call is one point.")
            return (yield from self.model_copy(update={"imaging": "points"}).analyse(run))
        risks = (attempt(self._absolute_risk(run, number, *pair)) for number, pair in enumerate(self.compare))
        found, *absolute = yield from together(super().analyse(run), *risks)
        return {**found, "absolute_risk": absolute, "imaging_points": dict(zip(self._weighed, points, strict=True))}

    def part(self, run: Run, who: Who) -> Conversation[Scores]:
        each_site = who != IN_SAMPLE and not who.within
        missing, scores, comparisons = yield from together(
            gaps(run, who, [*OUTCOME, *self._all_scores]),
            together(
                *(discrimination(run, who, self._values(score), self.years, each_site) for score in self._all_scores)
            ),
            together(*(self._compare(run, who, each_site, *pair) for pair in self.compare)),
        )
        return Scores(
            scores=dict(zip(self._all_scores, scores, strict=True)), comparisons=comparisons, lacking=missing.lacking
        )

    def _compare(self, run: Run, who: Who, each_site: bool, first: str, second: str) -> Conversation[Comparison]:
        pair = self._values(first), self._values(second)
        who, sites = who.knowing(*OUTCOME, *pair), run.sites_for(who) if each_site else []
        questions = [
            SumConcordantPairs(who=who, scores=pair),
            *(SumRankedPairs(who=who, scores=pair, target=Target(years=year)) for year in self.years),
        ]
        old, new = self._groups(first), self._groups(second)
        grouped = variable(old).levels and variable(old).levels == variable(new).levels
        orderings, permutation, own, moves, nri = yield from together(
            together(*(attempt(ordering(run, question)) for question in questions)),
            attempt(permutation_test(run, SumSwaps(who=who, first=pair[0], second=pair[1]))),
            run.collect(BootstrapConcordance(who=who, scores=pair, pairs=((0, 1),)), sites),
            attempt(reclassification(run, who, old, new)) if grouped else nothing(),
            attempt(improvement(run, who, Target(years=self.risk_years), old, new)) if grouped else nothing(),
        )
        c_index, *aucs = (found.difference(*pair) if isinstance(found, Ordering) else found for found in orderings)
        return Comparison(
            first=first,
            second=second,
            c_index=c_index,
            permutation=permutation,
            auc_by_year={f"{year:g}": auc for year, auc in zip(self.years, aucs, strict=True)},
            sites=by_site(sites, own, lambda found: found.differences[0], NO_PAIRS),
            reclassification=moves,
            group_nri=nri,
        )

    def _absolute_risk(self, run: Run, number: int, first: str, second: str) -> Conversation[AbsoluteRisk]:
        models = {name: f"{self.key}.{number}-{name}" for name in (first, second)}
        fitted = IN_SAMPLE.knowing(*OUTCOME, self._values(first), self._values(second))
        yield from together(
            *(self._keep_risk(run, fitted, self._values(name), model) for name, model in models.items())
        )
        risks, target = [f"{model}_probability" for model in models.values()], Target(years=self.risk_years)
        who = UNSEEN.knowing(*OUTCOME, *risks)
        gain, *curves = yield from together(
            attempt(improvement(run, who, target, risks[0], risks[-1])),
            *(attempt(calibration(run, who, target, risk)) for risk in risks),
        )
        return AbsoluteRisk(
            first=first, second=second, calibration=dict(zip(models, curves, strict=True)), improvement=gain
        )

    def _keep_risk(self, run: Run, who: Who, score: str, model: str) -> Conversation[None]:
        predictor = yield from as_risk(run, who, score, self.risk_years)
        yield from run.collect(KeepPredictions(model=model, predictor=predictor), run.sites)
