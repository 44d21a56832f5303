"""The coordinator's half of the `lesion_cspca` task: a network for each margin and fold. One margin's are kept."""

from typing import Any

import numpy as np
import torch

from common.disclosure.tables import cross_table
from common.imaging.separable import Floats
from common.models.weights import flatten, state_tensors
from common.protocol.plugin import Answers, Conversation, Run, Undefined, together
from common.protocol.questions import Done
from common.protocol.rows import EVERYONE, THIRD, UNSEEN, Factor
from common.stats import classifier_evaluation, recalibration
from common.stats.classifier_evaluation import evaluate_kept
from common.stats.estimate import attempt
from common.stats.icc import SumRetests, test_retest
from common.stats.pairs import SumRankedPairs, ordering
from common.stats.target import Target
from common.tasks.landmarks import SumLandmarks, learn_landmarks
from common.tasks.lesion_cspca import LesionCspca
from common.tasks.lesions.explaining import WriteLesionPage
from common.tasks.lesions.model import LesionInfo, LesionModel
from common.tasks.lesions.questions import KeepRetests, TrainLesions, ValidateLesions
from common.tasks.model_files import provenance
from common.tasks.rounds import Training, train_rounds
from common.tasks.scan_study import Found, Method

CSPCA = Target(label="cspca")


def fit(task: LesionCspca, run: Run) -> Conversation[tuple[LesionModel, Found]]:
    who = task.training_patients
    (landmarks, typical), counted = yield from together(
        learn_landmarks(run), cross_table(run, who, Factor.binary(CSPCA.label))
    )
    classes = counted.counts
    if not classes.all():
        raise Undefined("undefined: all training patients, or all but a few, are of one class")
    shape = task.model_dump(include={"backbone", "side", "width"})
    info = LesionInfo(**provenance(run, ()), **shape, margin_mm=0, landmarks=landmarks, typical=typical)
    margins, seen, best = [], list[str](), None
    for number, margin in enumerate(task.margins_mm):
        info, score = info.model_copy(update={"margin_mm": margin}), f"{task.key}.margin{number}_score"
        weights, folds = yield from _cross_fit(task, run, info, number, tuple(classes.sum() / (2 * classes)))
        ranked = yield from ordering(run, SumRankedPairs(who=who.knowing(score), scores=(score,), target=CSPCA))
        margins.append({"margin_mm": margin, "auc": ranked.estimate(score)})
        seen += [site for fold in folds for site in fold.sites_seen]
        if not best or ranked.values[0] > best[0]:
            best = ranked.values[0], margin, score, weights, folds
    assert best is not None
    _, margin, score, weights, folds = best
    predictor = yield from recalibration.as_probability(run, who.knowing(score), score, CSPCA.label)
    predictor = yield from recalibration.with_threshold(run, who, CSPCA, predictor, task.threshold)
    chosen = {"margin_mm": margin, "members": THIRD.size, "predictor": predictor, **provenance(run, seen)}
    model = LesionModel.of(info.model_copy(update=chosen), weights)
    return model, {"patients": int(classes.sum()), "margins": margins, "folds": folds}


def _cross_fit(
    task: LesionCspca, run: Run, info: LesionInfo, number: int, class_weights: Any
) -> Conversation[tuple[Floats, list[Training]]]:
    """Each network stops by the validation patients, and then scores the fold that it never saw."""
    members, folds, who = [], [], task.training_patients
    for index, fold in enumerate(THIRD.subgroups()):
        part = run.training(f"margin{number}-fold{index}", (number * THIRD.size + index) * task.rounds)
        torch.manual_seed(run.study.seed + index)
        model, fields = LesionModel(info, LesionModel.build(info)), {"info": info, "class_weights": class_weights}
        train = TrainLesions(who=who.without(fold), **fields, **TrainLesions.sized_for(model.network, run))
        first = flatten(state_tensors(model.network))
        weights, training = yield from train_rounds(task, part, first, train, ValidateLesions(**fields))
        yield from LesionModel.of(info, weights).keep(run, who.inside(fold), f"{task.key}.margin{number}")
        members.append(weights)
        folds.append(training)
    return np.concatenate(members), folds


def evaluate(task: LesionCspca, run: Run, model: LesionModel, scored: Answers[Done]) -> Conversation[Found]:
    info, weights, sites = model.info, model.weights, list(scored.released)
    found, retested, _ = yield from together(
        evaluate_kept(run, CSPCA.label, scored),
        run.collect(KeepRetests(info=info), sites, weights),
        run.collect(WriteLesionPage(who=UNSEEN, info=info), sites, weights),
    )
    scores = f"{task.key}_probability", f"{task.key}.repeat_probability"
    retest = yield from attempt(test_retest(run.at(list(retested.released)), EVERYONE, *scores))
    assert info.predictor is not None
    return {**dict(found), "threshold": info.predictor.cut, "margin_mm": info.margin_mm, "retest": retest}


METHOD = Method(
    LesionModel,
    fit,
    (
        SumLandmarks,
        TrainLesions,
        ValidateLesions,
        *recalibration.PROBABILITY_QUESTIONS,
        *recalibration.THRESHOLD_QUESTIONS,
    ),
    evaluate,
    (KeepRetests, SumRetests, WriteLesionPage, *classifier_evaluation.QUESTIONS),
)
