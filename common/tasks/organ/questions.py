"""What a site answers for the EPE and SVI tasks. Questions about a model carry its weights as attachment."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from scipy.special import expit

from common.clinical.patient import Split
from common.imaging.augmentation import augment, draw
from common.imaging.grid import Grid
from common.imaging.nyul import PERCENTILES
from common.imaging.organ import Organ
from common.imaging.separable import Floats
from common.models.organ_net import OrganNet
from common.protocol.encoding import OutOfRange, Summand
from common.protocol.privacy import Steps
from common.protocol.questions import (
    Answer,
    Case,
    CollectQuestion,
    Done,
    Keep,
    Question,
    Visit,
)
from common.protocol.rows import EVERYONE
from common.stats import baselines, classifier_evaluation, thresholds
from common.tasks.counting import CountClasses
from common.tasks.landmarks import SumLandmarks
from common.tasks.local_training import (
    TRAIN,
    DescribeDevice,
    Loss,
    TrainNetwork,
    ValidateNetwork,
    trainer_for,
)
from common.tasks.mask_origins import CountMaskOrigins
from common.tasks.organ.model import as_organ, network_arrays, network_with
from common.tasks.organ.task import OrganTask
from common.tasks.publishing import KeepModel
from common.tasks.schedule import epoch_batches
from common.tasks.step import Trainer, score


class Pace(Answer):
    step_seconds: float
    scoring_seconds: float  # for one patient


class TimeStep(CollectQuestion[Pace]):
    sends = "The seconds that a training step and a scoring take, to two digits"
    answer_type = Pace
    splits: tuple[Literal["train"]] = TRAIN

    def answer(self, visit: Visit) -> Pace:
        """On a network that is then thrown away."""
        task: OrganTask = visit.plugin
        batch = np.resize(np.arange(len(visit.cases)), task.batch_size)
        network = OrganNet(task.grid.shape, task.norm, task.dropout)
        timed = (
            replace(visit, private_steps=Steps(count=1, sample_rate=1, noise_multiplier=1)) if visit.privacy else visit
        )
        _, step = _stepper(timed, network, PERCENTILES, 0, np.random.default_rng(0))
        organs = [organ_of(visit.cases[i], task.grid, PERCENTILES) for i in batch[: OrganTask.scoring_batch]]

        def seconds(work: Callable[[], Any]) -> float:
            for _ in range(2):  # The first warms the kernels up.
                began = time.perf_counter()
                work()
                next(network.parameters()).sum().item()  # Waits for a GPU.
            return time.perf_counter() - began

        stepping = seconds(lambda: step(batch))
        scoring = seconds(lambda: score(network, [organs], visit.hardware())) / len(organs)
        return Pace(step_seconds=float(f"{stepping:.2g}"), scoring_seconds=float(f"{scoring:.2g}"))


class Train(TrainNetwork):
    landmarks: tuple[float, ...]

    def answer(self, visit: Visit) -> Summand:
        if len(self.among) == 1:  # There is no joint model to be pulled back to.
            visit = replace(visit, plugin=visit.plugin.model_copy(update={"strategy": "fedavg"}))
        task: OrganTask = visit.plugin
        labels = visit.labels
        if visit.private_steps:
            from common.tasks.private_step import poisson_batches

            # Nothing may follow from the study's seed, which the coordinator knows.
            random, batches = np.random.default_rng(), poisson_batches(len(labels), visit.private_steps)
        else:
            random, balance = visit.random("train", self.round), task.balance(self.round)
            batches = [
                batch
                for _ in range(task.local_epochs)
                for batch in epoch_batches(labels, balance, task.batch_size, task.stratified_batches, random)
            ]
        network = network_with(visit.attachment, task.grid, task.norm, task.dropout)
        trainer, step = _stepper(visit, network, self.landmarks, self.learning_rate, random)
        return self.take_steps(visit, trainer, batches, step, random)


class ValidationLoss(ValidateNetwork):
    landmarks: tuple[float, ...]

    def answer(self, visit: Visit) -> Loss:
        with visit.hardware().autocast():  # It only chooses a round.
            logits = logits_of(visit, self.landmarks)
        return Loss(patients=len(logits), total=np.logaddexp(0, np.where(visit.labels, -logits, logits)).sum())


class KeepScores(Keep):
    sends = "Nothing: the site scores its patients with the chosen model, once, and keeps the scores"
    splits: tuple[Split, ...] = EVERYONE.splits

    landmarks: tuple[float, ...]
    threshold_logit: float
    baseline: str = ""

    def answer(self, visit: Visit) -> Done:
        if not visit.cases:
            return Done()
        logits = logits_of(visit, self.landmarks, cached=not self.baseline)
        model = f"{visit.plugin.key}.{self.baseline}".removesuffix(".")
        calls = (logits >= self.threshold_logit).astype(float)
        visit.keep(model, {"score": logits, "probability": expit(logits), "call": calls})
        return Done()


TRAINING_QUESTIONS: Sequence[type[Question]] = (
    TimeStep,
    SumLandmarks,
    Train,
    ValidationLoss,
    *thresholds.QUESTIONS,
    *baselines.QUESTIONS,
)
QUESTIONS: Sequence[type[Question]] = (
    DescribeDevice,
    CountClasses,
    KeepScores,
    KeepModel,
    CountMaskOrigins,
    *classifier_evaluation.QUESTIONS,
)


def _stepper(
    visit: Visit, network: OrganNet, landmarks: Sequence[float], learning_rate: float, random: np.random.Generator
) -> tuple[Trainer, Callable[[Any], Any]]:
    """The trainer, and the function that augments a batch of patients, given by index, and learns from it."""
    task: OrganTask = visit.plugin
    hardware, labels = visit.hardware(), visit.labels
    if visit.privacy and hardware.precision == torch.float16:
        hardware = replace(hardware, precision=torch.float32)  # Loss scaling skips steps, depending on the data.
    trainer = trainer_for(visit, network, learning_rate, hardware=hardware)
    learn: Callable[[Sequence[Organ], torch.Tensor], Any] = trainer.step
    if visit.privacy:
        from common.tasks.private_step import PrivateSteps

        assert visit.private_steps is not None
        learn = PrivateSteps(trainer, visit.private_steps, visit.privacy.max_grad_norm, len(labels)).step

    def step(batch: Any) -> Any:
        organs = [organ_of(visit.cases[i], task.grid, landmarks).to(hardware.device) for i in batch]
        organs = [augment(o, task.grid, draw(random, task.grid, task.augment_probability)) for o in organs]
        return learn(organs, torch.from_numpy(labels[batch]).float())

    return trainer, step


def organ_of(case: Case, grid: Grid, landmarks: Sequence[float], cached: bool = True) -> Organ:
    compute = partial(network_arrays, landmarks=np.array(landmarks, float), grid=grid)
    return as_organ(case.derived(compute, np.array(landmarks, float)) if cached else compute(case.arrays()))


def logits_of(visit: Visit, landmarks: Sequence[float], cached: bool = True) -> Floats:
    task: OrganTask = visit.plugin
    groups = [visit.cases[i : i + task.scoring_batch] for i in range(0, len(visit.cases), task.scoring_batch)]
    batches = (
        [organ_of(case, task.grid, landmarks, cached) for case in group] for group in visit.each("scoring", groups)
    )
    logits = score(network_with(visit.attachment, task.grid, task.norm), batches, visit.hardware())
    if not logits.isfinite().all():
        raise OutOfRange
    return logits.double().numpy()
