"""The coordinator's half of the EPE and SVI tasks: landmarks, training, threshold and one scoring."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import expit, logit

from common.errors import UserError
from common.imaging.nyul import PERCENTILES
from common.imaging.separable import Floats
from common.models.organ_net import OrganNet
from common.models.weights import flatten, parameter_count, state_tensors
from common.protocol.plugin import Conversation, Run, Total, nothing, together
from common.stats.classifier_evaluation import Evaluation, evaluate_kept
from common.stats.site_counts import collect_shielded
from common.tasks import organ_questions as questions
from common.tasks.counting import CountClasses
from common.tasks.exclusions import Excluded, count_exclusions
from common.tasks.organ_model import ModelInfo, network_with, read_model, write_model
from common.tasks.organ_task import OrganTask
from common.tasks.rounds import Training, reasons_in_words, train_rounds


class ClassifierResult(Evaluation, Training):
    threshold: float
    devices: Mapping[str, str]
    ineligible: Mapping[str, Excluded | str]
    notes: tuple[str, ...]


def train_and_score(task: OrganTask, run: Run) -> Conversation[ClassifierResult]:
    start, weights = starting_model(task, run)
    excluded, devices, (info, weights, training) = yield from together(
        count_exclusions(run),
        run.collect(questions.DescribeDevice(), run.study.sites),
        _train(task, run, start, weights) if task.rounds else nothing((start, weights, Training())),
    )
    write_model(run.folder / "models" / task.key, info, weights)
    keep = questions.KeepScores(landmarks=info.landmarks, threshold_logit=logit(info.threshold))
    scored = yield from run.collect(keep, run.study.sites, weights)
    evaluation = yield from evaluate_kept(run, task.needs().label_variable, scored)
    return ClassifierResult(
        **dict(evaluation),
        **dict(training),
        threshold=info.threshold,
        devices={site: str(device) for site, device in devices.released.items()},
        ineligible=excluded,
        notes=tuple(run.notes),
    )


def _train(
    task: OrganTask, run: Run, start: ModelInfo | None, weights: Floats
) -> Conversation[tuple[ModelInfo, Floats, Training]]:
    study = run.study
    classes, landmarks = yield from together(
        collect_shielded(run, CountClasses(), study.train_sites), _landmarks(run, start)
    )
    for site, found in classes.released.items():
        if found.only_class:
            run.note(
                f"Every training patient at {site} is {found.only_class}. It still trains; check its label column."
            )

    parameters = parameter_count(network_with(None, task.grid, task.norm))
    statistics = 0 if study.privacy else 1 + len(weights) - parameters
    train = questions.Train(landmarks=landmarks, round=1, learning_rate=0, statistics=statistics, parameters=parameters)
    weights, training = yield from train_rounds(
        task, run, weights, train, questions.ValidationLoss(landmarks=landmarks)
    )

    threshold_logit = 0.0
    if task.threshold == "validation":
        total = yield from run.sum(questions.SumValidationLogits(landmarks=landmarks), study.train_sites, weights)
        threshold_logit = _midpoint(run, total)
    info = ModelInfo(
        kind=task.kind,
        grid=task.grid,
        landmarks=landmarks,
        norm=task.norm,
        threshold=expit(np.clip(threshold_logit, -30, 30)),
        training_sites=tuple(dict.fromkeys((*(start.training_sites if start else ()), *training.sites_seen))),
        synthetic=run.is_synthetic() or (start is not None and start.synthetic),
    )
    return info, weights, training


def starting_model(task: OrganTask, run: Run) -> tuple[ModelInfo | None, Floats]:
    if task.start_from is None:
        torch.manual_seed(run.study.seed)
        return None, flatten(state_tensors(OrganNet(task.grid.shape, task.norm)))
    info, weights = read_model(run.study_folder / task.start_from)
    if (info.kind, info.grid, info.norm) != (task.kind, task.grid, task.norm):
        raise UserError(
            f'To start from {task.start_from}, the task needs that model\'s settings: kind = "{info.kind}", '
            f"spacing_mm_zyx = {list(info.grid.spacing_mm_zyx)}, margin_mm = {info.grid.margin_mm}, "
            f'norm = "{info.norm}".'
        )
    if seen := [site for site in run.study.held_out_sites if site in info.training_sites]:
        raise UserError(
            f"{task.start_from} was trained at {', '.join(seen)}, which therefore cannot be held out; "
            "move it to train_sites."
        )
    return info, weights


def _landmarks(run: Run, start: ModelInfo | None) -> Conversation[tuple[float, ...]]:
    if start:
        return start.landmarks
    if run.study.privacy:
        # Learnt landmarks would put patients into the model with no noise. These equalise the histogram.
        return tuple(map(float, PERCENTILES))
    total = yield from run.sum(questions.SumLandmarks(), run.study.train_sites)
    if not total.patients:
        raise UserError(f"Too few sites can train {run.key} ({reasons_in_words(total.withheld)}).")
    return tuple((total.statistics / sum(total.patients.values())).tolist())


def _midpoint(run: Run, total: Total) -> float:
    """Halfway between the classes' mean logits: Youden's best threshold if they are normal and equally wide."""
    for site, reason in total.withheld.items():
        run.note(f"{site} had no part in the threshold ({reason}).")
    counts, sums = (total.statistics if total.patients else np.zeros(4)).reshape(2, 2).T
    if not counts.all():
        run.note("The released validation patients lack a class, so the threshold stays at 0.5.")
        return 0.0
    return float((sums / counts).mean())
