"""The coordinator's half of the EPE and SVI tasks: landmarks, training, threshold and one scoring."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field
from scipy.special import expit, logit

from common.errors import UserError
from common.explain.grad_cam import finest_needed
from common.models.weights import flatten, state_tensors
from common.protocol.plugin import Conversation, Run, nothing, together
from common.stats.baselines import Baselines
from common.stats.classifier_evaluation import Evaluation, evaluate_kept
from common.stats.estimate import Test, Unavailable
from common.stats.thresholds import choose_threshold
from common.tasks.counting import CountClasses
from common.tasks.local_training import DescribeDevice
from common.tasks.mask_origins import count_masks
from common.tasks.model_files import provenance, require_unseen
from common.tasks.organ import questions
from common.tasks.organ.baselines import train_baselines
from common.tasks.organ.explaining import explain_at_sites
from common.tasks.organ.model import OrganInfo, OrganModel, network_with
from common.tasks.organ.task import OrganTask
from common.tasks.organ.training import landmarks_for, train_network
from common.tasks.publishing import publish
from common.tasks.rounds import NetworkResult, Training


class ClassifierResult(Evaluation, NetworkResult):
    threshold: float
    masks: Mapping[str, Mapping[str, int] | str] = Field(default_factory=dict)  # by site and origin, or why not
    clusters: Mapping[str, Test | Unavailable] = Field(default_factory=dict)  # by site, against the label
    baselines: Baselines | None = None


def train_and_score(task: OrganTask, run: Run) -> Conversation[ClassifierResult]:
    start = starting_model(task, run)
    masks, devices, (model, training) = yield from together(
        count_masks(run),
        run.collect(DescribeDevice(), run.study.sites),
        _train(task, run, start) if task.rounds else nothing((start, Training())),
    )
    info = model.info.model_copy(
        update={"explain_layer": task.explain_layer or finest_needed(model.network, task.grid)}
    )
    weights, label = flatten(state_tensors(model.network)), task.needs().label_variable
    keep = questions.KeepScores(landmarks=info.landmarks, threshold_logit=logit(info.threshold))
    scored = yield from run.collect(keep, run.study.sites, weights)
    if task.rounds and task.threshold == "validation":
        cut = yield from choose_threshold(run.at(list(scored.released)), label, half=0)
        info = info.model_copy(update={"threshold": float(expit(np.clip(cut, -30, 30)))})
    evaluation, clusters = yield from together(
        evaluate_kept(run, label, scored),
        explain_at_sites(run.at(list(scored.released)), info, label, weights) if task.explain else nothing({}),
    )
    compared = task.has_baselines and run.study.baselines
    baselines = (yield from train_baselines(task, run, start, info.landmarks)) if compared else None
    result = ClassifierResult(
        **dict(evaluation),
        **dict(training),
        threshold=info.threshold,
        devices={site: str(device) for site, device in devices.released.items()},
        masks=masks,
        clusters=clusters,
        baselines=baselines,
        notes=tuple(run.notes),
    )
    yield from publish(run, info, model.network.state_dict(), result, training.learnt_from, task.start_from)
    return result


def _train(task: OrganTask, run: Run, start: OrganModel | None) -> Conversation[tuple[OrganModel, Training]]:
    study = run.study
    classes, (landmarks, typical) = yield from together(
        run.collect(CountClasses(), study.train_sites), landmarks_for(run, start)
    )
    for site, found in classes.released.items():
        if found.only_class:
            run.note(
                f"Every training patient at {site} is {found.only_class}. It still trains; check its label column."
            )

    weights, training = yield from train_network(task, run, start, landmarks)
    info = OrganInfo(
        **provenance(run, training.sites_seen, start.info if start else None),
        grid=task.grid,
        landmarks=landmarks,
        norm=task.norm,
        threshold=0.5,
        typical=typical,
    )
    return OrganModel(info, network_with(weights, task.grid, task.norm)), training


def starting_model(task: OrganTask, run: Run) -> OrganModel | None:
    if task.start_from is None:
        return None
    model = OrganModel.read(run.study_folder / task.start_from)
    info = model.info
    if (info.kind, info.grid, info.norm) != (task.kind, task.grid, task.norm):
        raise UserError(
            f'To start from {task.start_from}, the task needs that model\'s settings: kind = "{info.kind}", '
            f"spacing_mm_zyx = {list(info.grid.spacing_mm_zyx)}, margin_mm = {info.grid.margin_mm}, "
            f'norm = "{info.norm}".'
        )
    require_unseen(run, task.start_from, info)
    return model
