"""The coordinator's half of the EPE and SVI tasks: landmarks, training, threshold and one scoring."""

import numpy as np
import torch
from scipy.special import expit

from common.errors import UserError
from common.imaging.separable import Floats
from common.models.organ_net import OrganNet
from common.models.weights import flatten, state_tensors
from common.protocol.plugin import Answers, Conversation, Run, Total, together
from common.tasks import organ_questions as questions
from common.tasks.classifier_results import ClassifierResult, pooled_results, site_results
from common.tasks.organ_model import ModelInfo, read_model, write_model
from common.tasks.organ_task import OrganTask
from common.tasks.rounds import train_rounds


def train_and_score(task: OrganTask, run: Run) -> Conversation[ClassifierResult]:
    study = run.study
    start, weights = _starting_model(task, run)
    devices, classes, summed = yield from together(
        run.collect(questions.DescribeDevice(), study.sites),
        run.collect(questions.CountClasses(), study.train_sites),
        run.sum(questions.SumLandmarks(), study.train_sites),
    )
    _check_training_patients(task, run, classes, summed)
    patients = sum(summed.patients.values())
    landmarks = start.landmarks if start else tuple((summed.value.statistics / patients).tolist())

    train = questions.Train(landmarks=landmarks, round=0, learning_rate=0, all_patients=patients)
    validate = questions.SumValidationLoss(landmarks=landmarks)
    trained = yield from train_rounds(task, run, weights, train, validate, list(summed.patients))
    for site, reason in trained.validation.withheld.items():
        run.note(f"{site} gave no validation loss ({reason}).")
    if not trained.validation.patients:
        run.note("With no validation loss, the model is that of the last round.")

    threshold_logit = 0.0
    if task.threshold == "validation":
        total = yield from run.sum(
            questions.SumValidationLogits(landmarks=landmarks), study.train_sites, trained.weights
        )
        threshold_logit = _midpoint(run, total)
    # Validation patients choose the model, so their sites are not held out from it either.
    sites = (*(start.training_sites if start else ()), *summed.patients, *trained.validation.patients)
    info = ModelInfo(
        kind=task.kind,
        grid=task.grid,
        landmarks=landmarks,
        norm=task.norm,
        threshold=expit(threshold_logit),
        training_sites=tuple(dict.fromkeys(sites)),
        synthetic=run.synthetic or (start is not None and start.synthetic),
    )
    write_model(run.folder / "models" / task.key, info, trained.weights)

    score = questions.Score(landmarks=landmarks, threshold_logit=threshold_logit)
    results = site_results(study, (yield from run.collect(score, study.sites, trained.weights)))
    return ClassifierResult(
        chosen_round=trained.round,
        threshold=info.threshold,
        training_patients=summed.patients,
        validation_patients=trained.validation.patients,
        devices={site: f"{d.device.upper()}, {d.precision}" for site, d in devices.released.items()},
        sites=results,
        pooled=pooled_results(results),
        history=tuple(trained.history),
        notes=tuple(run.notes),
    )


def _starting_model(task: OrganTask, run: Run) -> tuple[ModelInfo | None, Floats]:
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


def _check_training_patients(task: OrganTask, run: Run, classes: Answers[questions.Classes], summed: Total) -> None:
    if not summed.patients:
        reasons = "; ".join(f"{site}: {reason}" for site, reason in summed.withheld.items())
        raise UserError(f"No site has enough training patients for {task.key} ({reasons}). Add patients or sites.")
    only = {
        site: "positive" if found.positives else "negative"
        for site, found in classes.released.items()
        if not (found.positives and found.negatives)
    }
    if only.keys() == summed.patients.keys() and len(kinds := set(only.values())) == 1:
        raise UserError(
            f"Every training patient at {', '.join(only)} is {kinds.pop()} for {task.label}, so there is nothing "
            "to learn. Check the label column, or add a site that has both classes."
        )
    for site, kind in only.items():
        run.note(f"Every training patient at {site} is {kind}. It still trains; check its label column.")
    for site, reason in summed.withheld.items():
        run.note(f"{site} did not train ({reason}).")


def _midpoint(run: Run, total: Total) -> float:
    """Halfway between the classes' mean logits: Youden's best threshold if they are normal and equally wide."""
    for site, reason in total.withheld.items():
        run.note(f"{site} had no part in the threshold ({reason}).")
    counts, sums = (total.value.statistics if total.value else np.zeros(4)).reshape(2, 2).T
    if not counts.all():
        run.note("The released validation patients lack a class, so the threshold stays at 0.5.")
        return 0.0
    return float((sums / counts).mean())
