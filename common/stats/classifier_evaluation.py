"""All that is reported of a score against a label: at each site, and pooled over test sites and over held-out ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from common.disclosure.tables import Table, cross_table
from common.protocol.plugin import Answers, Conversation, Run, nothing, together
from common.protocol.questions import Done, Question
from common.protocol.rows import GROUPS, Factor, Who
from common.settings import Frozen
from common.stats.calibration import Calibration, SumRiskBands, calibration
from common.stats.calls import SHARES, Calls, calls_from, class_sizes, pooled_calls
from common.stats.classification import ONE_CLASS, Performance, ScoreSite
from common.stats.estimate import Estimate, Unavailable, attempt
from common.stats.heterogeneity import Heterogeneity, heterogeneity
from common.stats.label_sources import LabelSources, by_label_source
from common.stats.moments import SumMoments
from common.stats.pairs import SumRankedPairs, auc_within_sites
from common.stats.roc import Ranking, Roc, SumRanks, pooled_ranking
from common.stats.target import Target

QUESTIONS: Sequence[type[Question]] = (ScoreSite, SumMoments, SumRankedPairs, SumRanks, SumRiskBands)
METRICS = ("auc", "accuracy", "sensitivity", "specificity", "f1")
NO_CALLS = Unavailable(reason="undefined: the score has no threshold")
FEWEST_FOR_PRECISION = 5  # steps of the curve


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
    rounded: bool = False  # whether those two are
    auc: Estimate
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    f1: Estimate
    roc: Roc | None = None


class SiteResult(Figures):
    group: str


class PooledResult(Figures):
    """`auc` also compares patients of different sites, so it rewards a score for telling the sites apart."""

    auc_within_sites: Estimate  # of the pairs that share a site
    auc_error_bound: float = 0.0
    average_precision: Estimate
    ppv: Estimate
    npv: Estimate
    calibration: Calibration | Unavailable | None
    heterogeneity: Heterogeneity | Unavailable
    label_sources: LabelSources | None  # None if no label is a reading of the MRI


class Evaluation(Frozen):
    sites: Mapping[str, SiteResult]
    pooled: Mapping[str, PooledResult]


def evaluate_classifier(
    run: Run, label: str, outputs: Outputs, groups: Mapping[str, Who] = GROUPS
) -> Conversation[Evaluation]:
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


def _unavailable(group: str, reason: str) -> SiteResult:
    return SiteResult.model_validate({"group": group, **{name: {"reason": reason} for name in METRICS}})


def _group(
    run: Run, name: str, who: Who, label: str, outputs: Outputs
) -> Conversation[tuple[dict[str, SiteResult], PooledResult]]:
    call, probability = outputs.call, outputs.probability
    sites, within, ranked, calls, calibrated, sources = yield from together(
        _at_sites(run, name, ScoreSite(who=who, label=label, score=outputs.score, call=call)),
        attempt(auc_within_sites(run, who, label, outputs.score)),
        # A probability has the order of its score, and the curves then share their bands with the calibration.
        attempt(pooled_ranking(run, who, label, probability or outputs.score, call)),
        _calls(run, who, label, call),
        attempt(calibration(run, who, Target(label=label), probability, call)) if probability else nothing(),
        by_label_source(run, who, label, outputs.score),
    )
    fields = calls | _ranking_fields(ranked)
    if len(sites) == 1:  # Every pair is then within the site, and the pooled figures are its own, unrounded.
        ((site, own),) = sites.items()
        fields |= {"auc": own.auc if isinstance(within, Unavailable) else within, "auc_error_bound": 0}
        if not isinstance(within, Unavailable):
            sites[site] = SiteResult(group=name, **{key: fields[key] for key in Figures.model_fields if key in fields})
    spread = heterogeneity(site.auc for site in sites.values())
    return sites, PooledResult(
        **fields, auc_within_sites=within, calibration=calibrated, heterogeneity=spread, label_sources=sources
    )


def _calls(run: Run, who: Who, label: str, call: str | None) -> Conversation[dict[str, Any]]:
    if call:
        calls = yield from attempt(pooled_calls(run, who, label, call))
        return dict(calls) if isinstance(calls, Calls) else dict.fromkeys(SHARES, calls)
    classes = yield from attempt(cross_table(run, who, Factor.binary(label)))
    return dict.fromkeys(SHARES, NO_CALLS) | (class_sizes(classes) if isinstance(classes, Table) else {})


def _ranking_fields(ranked: Ranking | Unavailable) -> dict[str, Any]:
    if isinstance(ranked, Unavailable):
        return {"auc": ranked, "average_precision": ranked}
    if ranked.roc.coarsened and len(ranked.roc.precision) <= FEWEST_FOR_PRECISION:
        return dict(ranked) | {"average_precision": Unavailable(reason="withheld: its curve has too few steps")}
    return dict(ranked)


def _at_sites(run: Run, group: str, question: ScoreSite) -> Conversation[dict[str, SiteResult]]:
    sites = run.sites_for(question.who)
    answers = yield from run.collect(question, sites)
    return {
        site: _site_result(group, answers.released[site], run.min_patients(site))
        if site in answers.released
        else _unavailable(group, answers.withheld[site])
        for site in sites
    }


def _site_result(group: str, found: Performance, least: int) -> SiteResult:
    """A site answers only if each class has enough patients or nobody, so a class of 0 is truly empty."""
    sizes = np.array([found.negatives, found.positives])
    calls: dict[str, Any] = dict.fromkeys(METRICS, NO_CALLS)
    if found.calls:
        calls = dict(calls_from(Table.of(sizes), Table.of(np.array(found.calls), least)))
    counts = {"negatives": found.negatives, "positives": found.positives, "rounded": least > 1}
    figures = {name: calls.get(name) for name in METRICS} | {"auc": found.auc or ONE_CLASS}
    return SiteResult.model_validate({"group": group, **counts, **figures})
