"""All that is reported of a score against recurrence: C-index, at each site and pooled, and AUC over time."""

from collections.abc import Mapping, Sequence

from common.clinical.variables import OUTCOME
from common.protocol.plugin import Conversation, Run, together
from common.protocol.questions import Answer, CollectQuestion, Question, RowQuestion, Visit
from common.protocol.rows import GROUPS, Factor, Who
from common.settings import Frozen
from common.stats.calibration import Calibration, SumRiskBands, calibration
from common.stats.concordance import BootstrapConcordance, SumConcordantPairs
from common.stats.estimate import Estimate, Interval, Unavailable, attempt, by_site
from common.stats.heterogeneity import Heterogeneity, heterogeneity
from common.stats.moments import SumMoments
from common.stats.pairs import Ordering, SumPairs, SumRankedPairs, ordering, ordering_from
from common.stats.target import Target

YEARS = (1.0, 3.0, 5.0)
NO_PAIRS = Unavailable(reason="undefined: no pair of its patients can be compared")


class OwnAuc(Answer):
    auc: Interval | None


class AucByTime(RowQuestion, CollectQuestion[OwnAuc]):
    sends = "The site's own AUC for recurrence by a time, with its limits"
    answer_type = OwnAuc

    score: str
    target: Target

    def groups(self) -> Sequence[Sequence[Factor]]:
        return list(zip(self.target.factors))

    def answer(self, visit: Visit) -> OwnAuc:
        question = SumRankedPairs(who=self.who, scores=(self.score,), target=self.target)
        found = ordering_from(question.scores, question.answer(visit).statistics, len(visit.rows))
        return OwnAuc(auc=found and found.estimate(self.score))


QUESTIONS: Sequence[type[Question]] = (
    SumConcordantPairs,
    SumRankedPairs,
    BootstrapConcordance,
    AucByTime,
    SumMoments,
    SumRiskBands,
)


class Discrimination(Frozen):
    c_index: Estimate
    auc_by_year: Mapping[str, Estimate]


class PooledDiscrimination(Discrimination):
    patients: int | None
    heterogeneity: Heterogeneity | Unavailable
    sites: Mapping[str, Discrimination]
    calibration: Calibration | Unavailable | None = None


class RiskEvaluation(Frozen):
    sites: Mapping[str, Discrimination]
    pooled: Mapping[str, PooledDiscrimination]


def discrimination(
    run: Run, who: Who, score: str, years: Sequence[float] = YEARS, each_site: bool = True
) -> Conversation[PooledDiscrimination]:
    who, targets = who.knowing(score, *OUTCOME), [Target(years=year) for year in years]
    sites = run.sites_for(who) if each_site else []
    pooled: list[SumPairs] = [SumConcordantPairs(who=who, scores=(score,))]
    pooled += [SumRankedPairs(who=who, scores=(score,), target=target) for target in targets]
    found, own, own_aucs = yield from together(
        together(*(attempt(ordering(run, question)) for question in pooled)),
        run.collect(BootstrapConcordance(who=who, scores=(score,)), sites),
        together(*(run.collect(AucByTime(who=who, score=score, target=target), sites) for target in targets)),
    )

    def figures(c_index: Estimate, *aucs: Estimate) -> Discrimination:
        return Discrimination(c_index=c_index, auc_by_year={f"{y:g}": auc for y, auc in zip(years, aucs, strict=True)})

    columns = [by_site(sites, own, lambda said: said.c_index[0], NO_PAIRS)]
    columns += [by_site(sites, answers, lambda said: said.auc, NO_PAIRS) for answers in own_aucs]
    at_sites = {site: figures(*(column[site] for column in columns)) for site in sites}
    return PooledDiscrimination(
        **dict(figures(*(each.estimate(score) if isinstance(each, Ordering) else each for each in found))),
        patients=getattr(found[0], "patients", None),
        heterogeneity=heterogeneity(site.c_index for site in at_sites.values()),
        sites=at_sites,
    )


def evaluate_risk_model(run: Run, model: str, years: float) -> Conversation[RiskEvaluation]:
    """Of the outputs that it kept, whose probabilities are of recurrence by `years`."""
    probability = f"{model}_probability"

    def group(who: Who) -> Conversation[PooledDiscrimination]:
        found, calibrated = yield from together(
            discrimination(run, who, f"{model}_score"),
            attempt(calibration(run, who.knowing(probability, *OUTCOME), Target(years=years), probability)),
        )
        return PooledDiscrimination(**{**dict(found), "calibration": calibrated})

    groups = {name: who for name, who in GROUPS.items() if run.sites_for(who)}
    pooled = dict(zip(groups, (yield from together(*map(group, groups.values()))), strict=True))
    return RiskEvaluation(sites={s: own for found in pooled.values() for s, own in found.sites.items()}, pooled=pooled)
