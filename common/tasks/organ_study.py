"""The coordinator's half of the EPE and SVI tasks: landmarks, training, threshold and one scoring."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import expit

from common.errors import UserError
from common.imaging.nyul import PERCENTILES
from common.imaging.separable import Floats
from common.models.organ_net import OrganNet
from common.models.weights import flatten, parameter_count, state_tensors
from common.protocol.plugin import Conversation, Run, Total, together
from common.tasks import organ_questions as questions
from common.tasks.classifier_results import ClassifierResult, pooled_results, site_results
from common.tasks.counting import CountClasses
from common.tasks.exclusions import count_exclusions
from common.tasks.organ_model import ModelInfo, network_with, read_model, write_model
from common.tasks.organ_task import OrganTask
from common.tasks.rounds import train_rounds


def train_and_score(task: OrganTask, run: Run) -> Conversation[ClassifierResult]:
    study = run.study
    start, weights = starting_model(task, run)
    excluded, devices, classes, landmarks = yield from together(
        count_exclusions(run),
        run.collect(questions.DescribeDevice(), study.sites),
        run.collect(CountClasses(), study.train_sites),
        _landmarks(run, start),
    )
    for site, found in classes.released.items():
        if found.only_class:
            run.note(
                f"Every training patient at {site} is {found.only_class}. It still trains; check its label column."
            )

    parameters = parameter_count(network_with(None, task.grid, task.norm))
    statistics = 0 if study.privacy else 1 + len(weights) - parameters
    train = questions.Train(landmarks=landmarks, round=1, learning_rate=0, statistics=statistics, parameters=parameters)
    weights, trained = yield from train_rounds(task, run, weights, train, questions.ValidationLoss(landmarks=landmarks))
    if not trained.training_patients:
        raise UserError(f"No round of {task.key} had an update ({_reasons(trained.withheld)}). Use a new --out.")
    for site in study.train_sites:
        if site not in trained.training_patients:
            run.note(f"{site} did not train ({trained.withheld[site]}).")
        if site not in trained.validation_patients:
            run.note(f"{site} gave no validation loss ({trained.unvalidated[site]}).")
    if not trained.validation_patients:
        run.note("With no validation loss, the model is that of the last round.")

    threshold_logit = 0.0
    if task.threshold == "validation":
        total = yield from run.sum(questions.SumValidationLogits(landmarks=landmarks), study.train_sites, weights)
        threshold_logit = _midpoint(run, total)
    # Validation patients choose the model, so their sites are not held out from it either.
    sites = (*(start.training_sites if start else ()), *trained.training_patients, *trained.validation_patients)
    info = ModelInfo(
        kind=task.kind,
        grid=task.grid,
        landmarks=landmarks,
        norm=task.norm,
        threshold=expit(threshold_logit),
        training_sites=tuple(dict.fromkeys(sites)),
        synthetic=run.is_synthetic() or (start is not None and start.synthetic),
    )
    write_model(run.folder / "models" / task.key, info, weights)

    score = questions.Score(landmarks=landmarks, threshold_logit=threshold_logit)
    results = site_results(study, (yield from run.collect(score, study.sites, weights)))
    return ClassifierResult(
        chosen_round=trained.best_round,
        threshold=info.threshold,
        training_patients=trained.training_patients,
        validation_patients=trained.validation_patients,
        devices={site: str(device) for site, device in devices.released.items()},
        ineligible=excluded,
        sites=results,
        pooled=pooled_results(results),
        history=trained.history,
        notes=tuple(run.notes),
    )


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
        raise UserError(f"Too few sites can train {run.key} ({_reasons(total.withheld)}).")
    return tuple((total.statistics / sum(total.patients.values())).tolist())


def _reasons(by_site: Mapping[str, str]) -> str:
    return "; ".join(f"{site}: {reason}" for site, reason in by_site.items())


def _midpoint(run: Run, total: Total) -> float:
    """Halfway between the classes' mean logits: Youden's best threshold if they are normal and equally wide."""
    for site, reason in total.withheld.items():
        run.note(f"{site} had no part in the threshold ({reason}).")
    counts, sums = (total.statistics if total.patients else np.zeros(4)).reshape(2, 2).T
    if not counts.all():
        run.note("The released validation patients lack a class, so the threshold stays at 0.5.")
        return 0.0
    return float((sums / counts).mean())
