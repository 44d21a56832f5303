"""Train what the joint model is to be compared with: each site alone, all but one, and all patients in one place."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from common.protocol.central import POOLED, centrally
from common.protocol.masking import MIN_ROSTER
from common.protocol.plugin import Conversation, Run, together
from common.protocol.rows import EVERYONE, TRAINING, UNSEEN
from common.stats.baselines import Baselines, KeepMean, compare_with_baselines
from common.stats.site_counts import CountLevels
from common.tasks.organ.model import OrganModel
from common.tasks.organ.questions import KeepScores
from common.tasks.organ.task import OrganTask
from common.tasks.organ.training import Landmarks, landmarks_for, train_network
from common.tasks.rounds import Training

# Sites that train alone can do so at the same time, but the coordinator holds a model for each.
AT_ONCE = 4


def networks_in_turn(run: Run) -> int:
    """How many the study's baselines add, counting those that train at once as one."""
    sites, wanted = len(run.study.train_sites), run.study.baselines
    return ("alone" in wanted) * -(-sites // AT_ONCE) + ("leave_one_out" in wanted) * sites + (POOLED in wanted)


def train_baselines(
    task: OrganTask, run: Run, start: OrganModel | None, landmarks: Landmarks
) -> Conversation[Baselines]:
    """Each has the task's settings and first weights. One that a single site trains needs no server optimiser."""
    key, sites, wanted = task.key, run.study.train_sites, run.study.baselines
    counted = yield from run.collect(CountLevels(who=TRAINING), sites)
    able, trained, turn = [site for site in sites if site in counted.released], dict[str, Training](), 1

    def train(name: str, among: Sequence[str], scorers: Sequence[str], kept: str, splits: Any) -> Conversation[None]:
        own = replace(run.training(name, turn * task.rounds), among=tuple(among))
        settings = task.model_copy(update={"strategy": "fedavg"}) if len(among) == 1 else task
        standard = landmarks if name == POOLED else (yield from landmarks_for(own, start))[0]
        weights, trained[name] = yield from train_network(
            settings, centrally(own) if name == POOLED else own, start, standard
        )
        question = KeepScores(splits=splits, landmarks=standard, threshold_logit=0, baseline=kept)
        yield from run.collect(question, scorers, weights)

    alone = able if "alone" in wanted else []
    for first in range(0, len(alone), AT_ONCE):
        names = {site: f"alone-{site}" for site in alone[first : first + AT_ONCE]}
        yield from together(*(train(name, [site], run.sites, name, UNSEEN.splits) for site, name in names.items()))
        turn += 1
    for site in sites if "leave_one_out" in wanted else ():
        others = [other for other in sites if other != site]
        if len({*others} & {*able}) >= (MIN_ROSTER if len(others) >= MIN_ROSTER else 1):
            yield from train(f"without-{site}", others, [site], "left_out", EVERYONE.splits)
        else:
            run.note(f"Without {site}, too few sites can train a baseline.")
        turn += 1
    if POOLED in wanted:
        yield from train(POOLED, [POOLED], run.sites, POOLED, UNSEEN.splits)
    means = [(KeepMean(model=f"{key}.own", models=(f"{key}.alone-{site}",)), [site]) for site in alone]
    means += [(KeepMean(model=f"{key}.ensemble", models=[f"{key}.alone-{site}" for site in alone]), list(run.sites))]
    yield from together(*(run.collect(question, where) for question, where in means if alone))
    found = yield from compare_with_baselines(run, task.needs().label_variable, alone)
    return found.model_copy(update={"chosen_rounds": {name: trained[name].chosen_round for name in sorted(trained)}})
