"""All that is reported of a score against a label: at each site, and pooled over test sites and over held-out ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from common.protocol.plugin import Answers, Conversation, Run, nothing, together
from common.protocol.questions import Done, Question
from common.protocol.rows import GROUPS, Who
from common.settings import Frozen
from common.stats.calibration import Calibration, SumRiskBands, calibration
from common.stats.calls import Calls, SumCalls, pooled_calls
from common.stats.census import ProposeMerges, Tally
from common.stats.classification import METRICS, ONE_CLASS, Performance, ScoreSite
from common.stats.estimate import Estimate, Unavailable, attempt
from common.stats.heterogeneity import Heterogeneity, heterogeneity
from common.stats.moments import SumMoments
from common.stats.pairs import Ordering, SumRankedPairs, ordering
from common.stats.roc import Ranking, Roc, pooled_ranking, ranking
from common.stats.site_counts import HELD_BACK, collect_shielded
from common.stats.tables import CrossTable
from common.stats.target import Target

QUESTIONS: Sequence[type[Question]] = (
    *(ScoreSite, Tally, ProposeMerges, SumMoments, CrossTable),
    *(SumRankedPairs, SumCalls, SumRiskBands),
)
NO_CALLS = Unavailable(reason="undefined: the score has no threshold")


class Outputs(Frozen):
    """The variables that hold a classifier's answers."""

    score: str
    call: str | None = None
    probability: str | None = None

    @property
    def variables(self) -> list[str]:
        return [name for name in (self.score, self.call, self.probability) if name]

    @classmethod
    def of(cls, model: str) -> "Outputs":
        return cls(score=f"{model}_score", call=f"{model}_call", probability=f"{model}_probability")


class Figures(Frozen):
    positives: int | None = None
    negatives: int | None = None
    auc: Estimate
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    f1: Estimate
    roc: Roc | None = None


class SiteResult(Figures):
    group: str


class PooledResult(Figures):
    auc_error_bound: float = 0.0
    auc_within_sites: Estimate  # of the pairs that share a site
    average_precision: Estimate
    ppv: Estimate
    npv: Estimate
    calibration: Calibration | Unavailable | None
    heterogeneity: Heterogeneity | Unavailable


class Evaluation(Frozen):
    sites: Mapping[str, SiteResult]
    pooled: Mapping[str, PooledResult]


def evaluate_classifier(
    run: Run, label: str, outputs: Outputs, groups: Mapping[str, Who] = GROUPS
) -> Conversation[Evaluation]:
    """The groups must share no patient: the difference between two histograms would be that of a few sites."""
    present = {name: who for name, who in groups.items() if run.sites_for(who)}
    known = (label, *outputs.variables)
    found = yield from together(
        *(_group(run, name, who.knowing(*known), label, outputs) for name, who in present.items())
    )
    sites = {site: result for by_site, _ in found for site, result in by_site.items()}
    return Evaluation(sites=sites, pooled=dict(zip(present, (pooled for _, pooled in found), strict=True)))


def evaluate_kept(run: Run, label: str, scored: Answers[Done]) -> Conversation[Evaluation]:
    """Of the outputs that a task has just had the sites keep. A quorum may have gone on without some."""
    found = yield from evaluate_classifier(run.at(list(scored.released)), label, Outputs.of(run.key))
    missed = {
        site: _unavailable("test" if site in run.study.train_sites else "held_out", reason)
        for site, reason in scored.withheld.items()
    }
    return Evaluation(sites={site: (missed | dict(found.sites))[site] for site in run.sites}, pooled=found.pooled)


def _unavailable(group: str, reason: str | None) -> SiteResult:
    return SiteResult.model_validate({"group": group, **{name: {"reason": reason} for name in METRICS}})


def _group(
    run: Run, name: str, who: Who, label: str, outputs: Outputs
) -> Conversation[tuple[dict[str, SiteResult], PooledResult]]:
    own = _at_sites(run, name, ScoreSite(who=who, label=label, score=outputs.score, call=outputs.call))
    target, alone = Target(label=label), len(run.sites_for(who)) == 1
    sites, within, ranked, calls, calibrated = yield from together(
        own,
        attempt(ordering(run, SumRankedPairs(who=who, scores=(outputs.score,), target=target))),
        attempt(pooled_ranking(run, who, label, outputs.score)) if not alone else nothing(),
        attempt(pooled_calls(run, who, label, outputs.call)) if outputs.call else nothing(NO_CALLS),
        attempt(calibration(run, who, target, outputs.probability)) if outputs.probability else nothing(),
    )
    fields: dict[str, Any] = dict(calls) if isinstance(calls, Calls) else dict.fromkeys((*METRICS, "ppv", "npv"), calls)
    if alone:  # The site's own figures are exact, and its own curve is cut where it suits its patients.
        (only,) = sites.values()
        fields |= {key: value for key, value in only if key != "group"}
    else:
        fields |= dict(ranked) if isinstance(ranked, Ranking) else {"auc": ranked, "average_precision": ranked}
    if alone or (fields.get("roc") and fields["roc"].coarsened):
        fields["average_precision"] = Unavailable(reason="withheld: it needs a fine table, and so three sites")
    if fields.get("roc") and len(fields["roc"].precision) < 3:  # One step is the diagonal whatever the scores.
        fields["roc"] = None
    fields["auc_within_sites"] = within.estimate(outputs.score) if isinstance(within, Ordering) else within
    spread = heterogeneity(site.auc for site in sites.values())
    return sites, PooledResult.model_validate({**fields, "calibration": calibrated, "heterogeneity": spread})


def _at_sites(run: Run, group: str, question: ScoreSite) -> Conversation[dict[str, SiteResult]]:
    sites = run.sites_for(question.who)
    answers = yield from collect_shielded(run, question, sites)
    held_back = [site for site, reason in answers.withheld.items() if reason == HELD_BACK]
    vague = yield from run.collect(question.model_copy(update={"vague": True}), held_back)
    released = {**answers.released, **vague.released}
    return {site: _site_result(group, released.get(site), answers.withheld.get(site), question) for site in sites}


def _site_result(group: str, found: Performance | None, reason: str | None, question: ScoreSite) -> SiteResult:
    if found is None:
        return _unavailable(group, reason)
    fields = {
        name: getattr(found, name) or (ONE_CLASS if question.call or name == "auc" else NO_CALLS) for name in METRICS
    }
    counts = {"positives": found.positives, "negatives": found.negatives}
    # One step is the diagonal whatever the scores, and would read as a useless model.
    if not found.auc or len(found.roc_steps) < 2:
        return SiteResult.model_validate({"group": group, **fields, **counts})
    positives, negatives = np.array(found.roc_steps).T
    curve = ranking(positives, negatives, False, coarsened=len(positives) < (positives + negatives).sum()).roc
    return SiteResult.model_validate({"group": group, **fields, **counts, "roc": curve})
