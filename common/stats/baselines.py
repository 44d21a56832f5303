"""Whether federating pays: the joint model against the baselines' kept scores, on the same patients.

"own" is at each training site the model that it trained alone, and "left_out" the one that all the others trained.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from common.clinical.patient import Split
from common.protocol.central import POOLED
from common.protocol.plugin import Conversation, Run, together
from common.protocol.questions import Done, Keep, Question, Visit
from common.protocol.rows import EVERYONE, GROUPS, UNSEEN, Who
from common.settings import Frozen
from common.stats.classification import ONE_CLASS, BootstrapAucDifference, ScoreSite
from common.stats.estimate import Difference, Estimate, Interval, Unavailable, attempt, by_site
from common.stats.pairs import SumRankedPairs, ordering
from common.stats.target import Target

FEDERATED, MEAN_ALONE = "federated", "mean_alone"


class KeepMean(Keep):
    sends = "Nothing: if the study has baselines, the site averages their probabilities, and keeps the means"
    splits: tuple[Split, ...] = UNSEEN.splits

    model: str
    models: tuple[str, ...]

    def answer(self, visit: Visit) -> Done:
        # On the logit scale, where near-certain probabilities would tie.
        scores = visit.rows.matrix([f"{model}_score" for model in self.models])
        odds = [np.logaddexp.reduce(-np.logaddexp(0, sign * scores)) for sign in (-1, 1)]
        visit.keep(self.model, {"score": odds[0] - odds[1]})
        return Done()


QUESTIONS: Sequence[type[Question]] = (KeepMean, BootstrapAucDifference)


class Against(Frozen):
    auc: Interval
    gain: Difference | None  # the federated model's AUC less this one's


class Baselines(Frozen):
    pooled: Mapping[str, Mapping[str, Against] | Unavailable]  # by group and model, on pairs that share a site
    sites: Mapping[str, Mapping[str, Estimate]]  # AUC by model and site
    site_gains: Mapping[str, Mapping[str, Estimate]]  # over "own" and "left_out", by each site's paired bootstrap
    left_out: Mapping[str, Estimate]  # on all of the site's patients
    chosen_rounds: Mapping[str, int] = Field(default_factory=dict)


def compare_with_baselines(run: Run, label: str, alone: Sequence[str]) -> Conversation[Baselines]:
    wanted, singles = run.study.baselines, [f"alone-{site}" for site in alone]
    shared = [FEDERATED, *[POOLED] * (POOLED in wanted), *["ensemble"] * bool(alone), *singles]
    local = [*["own"] * bool(alone), *["left_out"] * ("leave_one_out" in wanted)]
    scores = {name: f"{run.key}_score" if name == FEDERATED else f"{run.key}.{name}_score" for name in shared + local}
    groups = {name: who.knowing(label) for name, who in GROUPS.items() if run.sites_for(who)}
    test, training = GROUPS["test"].knowing(label), run.study.train_sites

    def pooled(who: Who, models: Sequence[str]) -> Conversation[dict[str, Against]]:
        names = tuple(scores[model] for model in models)
        found = yield from ordering(
            run, SumRankedPairs(who=who.knowing(*names), scores=names, target=Target(label=label))
        )
        weights: dict[str, Any] = dict(zip(models, np.eye(len(models)), strict=True))
        if {*singles} & {*models}:
            weights[MEAN_ALONE] = np.mean([weights[name] for name in singles], axis=0)
        return {
            name: Against(
                auc=found.mean(own), gain=found.contrast(weights[FEDERATED] - own) if name != FEDERATED else None
            )
            for name, own in weights.items()
        }

    def group(name: str) -> Conversation[dict[str, Against]]:
        """A site may lack a model of its own, so those are compared one at a time."""
        own = (attempt(pooled(test, [FEDERATED, model])) for model in local if name == "test")
        found, *others = yield from together(pooled(groups[name], shared), *own)
        return {**found, **{m: each[m] for m, each in zip(local, others, strict=False) if isinstance(each, dict)}}

    def at_sites(who: Who, model: str, sites: Sequence[str]) -> Conversation[dict[str, Estimate]]:
        question = ScoreSite(who=who.knowing(label, scores[model]), label=label, score=scores[model])
        return by_site(sites, (yield from run.collect(question, sites)), lambda said: said.auc, ONE_CLASS)

    def gains(model: str) -> Conversation[dict[str, Estimate]]:
        pair = {"first": scores[model], "second": scores[FEDERATED]}
        answers = yield from run.collect(
            BootstrapAucDifference(who=test.knowing(*pair.values()), label=label, **pair), training
        )
        return by_site(training, answers, lambda said: said.difference, ONE_CLASS)

    by_group, matrix, by_model, whole = yield from together(
        together(*(attempt(group(name)) for name in groups)),
        together(*(at_sites(UNSEEN, model, run.sites if model in shared else training) for model in scores)),
        together(*map(gains, local)),
        together(*(at_sites(EVERYONE, model, training) for model in local if model == "left_out")),
    )
    return Baselines(
        pooled=dict(zip(groups, by_group, strict=True)),
        sites=dict(zip(scores, matrix, strict=True)),
        site_gains=dict(zip(local, by_model, strict=True)),
        left_out=whole[0] if whole else {},
    )
