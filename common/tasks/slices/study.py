"""The coordinator's half of the `epe_slices` task: the selector first, and then the classifier on what it picks."""

import torch

from common.imaging.recipes import OUTLINED
from common.imaging.separable import Floats
from common.models.slice_net import SliceNet
from common.models.weights import filled, flatten, state_tensors
from common.protocol.plugin import Answers, Conversation, Run, together
from common.protocol.questions import Done
from common.protocol.rows import TRAINING, UNSEEN, VALIDATION
from common.stats import classifier_evaluation, thresholds
from common.stats.classifier_evaluation import evaluate_kept
from common.stats.means import pooled_mean
from common.stats.moments import SumMoments
from common.tasks.epe_slices import EpeSlices
from common.tasks.model_files import provenance
from common.tasks.rounds import Training, train_rounds
from common.tasks.scan_study import Found, Method
from common.tasks.slices.model import SliceInfo, SliceModel
from common.tasks.slices.questions import SELECTOR, KeepSelection, TrainSlices, ValidateSlices

FIGURES = ("sensitivity", "specificity")


def fit(task: EpeSlices, run: Run) -> Conversation[tuple[SliceModel, Found]]:
    first = task.model_copy(update={"rounds": task.selector_rounds, "learning_rate": task.selector_learning_rate})
    selector, selecting = yield from _train(first, run.training(SELECTOR, 0), OUTLINED)
    yield from run.collect(KeepSelection(), run.sites, selector)
    (classifier, training), *figures = yield from together(
        _train(task, run.training("classifier", first.rounds), f"{task.key}.selected_score"),
        *(pooled_mean(run, UNSEEN, f"{task.key}.{name}_score", 1) for name in FIGURES),
    )
    model = SliceModel.of(SliceInfo(**provenance(run, [*selecting.sites_seen, *training.sites_seen]), side=task.side))
    filled(model.network[SELECTOR], selector)
    filled(model.network["classifier"], classifier)
    return model, {**dict(training), SELECTOR: {**dict(selecting), **dict(zip(FIGURES, figures, strict=True))}}


def _train(task: EpeSlices, run: Run, known: str) -> Conversation[tuple[Floats, Training]]:
    torch.manual_seed(run.study.seed)
    network = SliceNet(task.side)
    train = TrainSlices(who=TRAINING.knowing(known), **TrainSlices.sized_for(network, run))
    validate = ValidateSlices(who=VALIDATION.knowing(known), network=run.network)
    return train_rounds(task, run, flatten(state_tensors(network)), train, validate)


def evaluate(task: EpeSlices, run: Run, model: SliceModel, scored: Answers[Done]) -> Conversation[Found]:
    found = yield from evaluate_kept(run, task.needs().label_variable, scored)
    return {**dict(found), "threshold": model.info.threshold}


METHOD = Method(
    SliceModel,
    fit,
    (TrainSlices, ValidateSlices, KeepSelection, SumMoments, *thresholds.QUESTIONS),
    evaluate,
    classifier_evaluation.QUESTIONS,
)
