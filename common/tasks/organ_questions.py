"""What a site answers for the EPE and SVI tasks. Questions about a model carry its weights as attachment."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from scipy.special import expit

from common.clinical.patient import Split
from common.imaging.augmentation import augment, draw
from common.imaging.nyul import PERCENTILES, on_standard_scale
from common.imaging.organ import Organ
from common.imaging.separable import Floats
from common.models.organ_net import OrganNet
from common.models.weights import flatten, parameter_count, state_tensors
from common.protocol.encoding import OutOfRange, Summand
from common.protocol.privacy import Steps
from common.protocol.questions import (
    Answer,
    Case,
    CollectQuestion,
    Done,
    Keep,
    Question,
    SumQuestion,
    TrainQuestion,
    Visit,
)
from common.protocol.rows import EVERYONE
from common.stats import classifier_evaluation
from common.tasks.counting import CountClasses, CountPatients
from common.tasks.exclusions import CountExclusions
from common.tasks.organ_model import network_with
from common.tasks.organ_task import OrganTask
from common.tasks.rounds import Loss
from common.tasks.schedule import balance_in, epoch_batches
from common.tasks.step import Trainer, score

TRAIN: tuple[Literal["train"]] = ("train",)
VALIDATION: tuple[Literal["validation"]] = ("validation",)


class Device(Answer):
    device: Literal["cpu", "cuda"]
    precision: Literal["float32", "bfloat16", "float16"]

    def __str__(self) -> str:
        return f"{self.device.upper()}, {self.precision}"


class DescribeDevice(CollectQuestion[Device]):
    sends = "Whether the site computes on a CPU or a GPU, and at what precision"
    answer_type = Device
    splits: tuple[()] = ()

    def answer(self, visit: Visit) -> Device:
        hardware = visit.hardware()
        return Device.model_validate({"device": hardware.device.type, "precision": hardware.precision_name})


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
        organs = [_organ(visit.cases[i], PERCENTILES) for i in batch[: OrganTask.scoring_batch]]

        def seconds(work: Callable[[], Any]) -> float:
            for _ in range(2):  # The first warms the kernels up.
                began = time.perf_counter()
                work()
                next(network.parameters()).sum().item()  # Waits for a GPU.
            return time.perf_counter() - began

        stepping = seconds(lambda: step(batch))
        scoring = seconds(lambda: score(network, [organs], visit.hardware())) / len(organs)
        return Pace(step_seconds=float(f"{stepping:.2g}"), scoring_seconds=float(f"{scoring:.2g}"))


class SumLandmarks(SumQuestion):
    sends = "Eleven intensity percentiles of the scans, summed over the training patients"
    splits: tuple[Literal["train"]] = TRAIN

    @property
    def lengths(self) -> tuple[int, int]:
        return len(PERCENTILES), 0

    def answer(self, visit: Visit) -> Summand:
        return Summand(np.sum([on_standard_scale(case.scan.landmarks) for case in visit.cases if case.scan], axis=0))


class Train(TrainQuestion):
    """The statistics are the mean loss and the running statistics, times the site's patients. DP-SGD has none."""

    sends = (
        "Each round, the change that the training patients made to the model; without differential privacy, "
        "also their mean loss and the model's running statistics"
    )
    splits: tuple[Literal["train"]] = TRAIN

    landmarks: tuple[float, ...]
    learning_rate: float
    statistics: int
    parameters: int

    @property
    def lengths(self) -> tuple[int, int]:
        return self.statistics, self.parameters

    def answer(self, visit: Visit) -> Summand:
        task: OrganTask = visit.plugin
        labels = visit.labels
        if visit.private_steps:
            from common.tasks.private_step import poisson_batches

            # Nothing may follow from the study's seed, which the coordinator knows.
            random, batches = np.random.default_rng(), poisson_batches(len(labels), visit.private_steps)
        else:
            random, balance = (
                visit.random("train", self.round),
                balance_in(self.round, task.rounds, task.balance_stages),
            )
            batches = [
                batch
                for _ in range(task.local_epochs)
                for batch in epoch_batches(labels, balance, task.batch_size, task.stratified_batches, random)
            ]
        network = network_with(visit.attachment, task.grid, task.norm, task.dropout)
        trainer, step = _stepper(visit, network, self.landmarks, self.learning_rate, random)
        visit.memory.clear()
        torch.manual_seed(int(random.integers(2**63)))
        losses = [step(batch) for batch in visit.each("steps", batches)]
        visit.memory.update(trainer.memory())

        weights, count = flatten(state_tensors(network)), parameter_count(network)
        update = weights[:count] - visit.attachment[:count]
        if visit.private_steps:
            return Summand(np.zeros(0), update)
        return Summand(np.concatenate([[torch.stack(losses).mean().item()], weights[count:]]) * len(labels), update)


class ValidationLoss(CollectQuestion[Loss]):
    """In the clear, so that two models can be compared on the sites that validated both."""

    sends = "Each round, the number of validation patients and their summed loss"
    answer_type = Loss
    journalled = False
    splits: tuple[Literal["validation"]] = VALIDATION

    landmarks: tuple[float, ...]

    def answer(self, visit: Visit) -> Loss:
        logits = _logits(visit, self.landmarks)
        return Loss(patients=len(logits), total=np.logaddexp(0, np.where(visit.labels, -logits, logits)).sum())


class SumValidationLogits(SumQuestion):
    """The count and the sum of the positives' logits, then those of the negatives."""

    sends = (
        "If the study sets its threshold so, the summed scores of the positive and of the negative validation patients"
    )
    by_class = True
    splits: tuple[Literal["validation"]] = VALIDATION

    landmarks: tuple[float, ...]

    @property
    def lengths(self) -> tuple[int, int]:
        return 4, 0

    def answer(self, visit: Visit) -> Summand:
        logits, labels = _logits(visit, self.landmarks), visit.labels
        return Summand(np.array([labels.sum(), logits[labels].sum(), (~labels).sum(), logits[~labels].sum()]))


class KeepScores(Keep):
    sends = "Nothing: the site scores its patients with the chosen model, once, and keeps the scores"
    splits: tuple[Split, ...] = EVERYONE.splits

    landmarks: tuple[float, ...]
    threshold_logit: float

    def answer(self, visit: Visit) -> Done:
        logits = _logits(visit, self.landmarks)
        calls = (logits >= self.threshold_logit).astype(float)
        visit.keep(visit.plugin.key, {"score": logits, "probability": expit(logits), "call": calls})
        return Done()


TRAINING_QUESTIONS: Sequence[type[Question]] = (TimeStep, SumLandmarks, Train, ValidationLoss, SumValidationLogits)
QUESTIONS: Sequence[type[Question]] = (
    DescribeDevice,
    CountExclusions,
    CountPatients,
    CountClasses,
    KeepScores,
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
    proximal = task.proximal_mu if task.strategy == "fedprox" else 0
    trainer = Trainer(network, hardware, learning_rate, task.weight_decay, proximal, visit.memory)
    learn: Callable[[Sequence[Organ], torch.Tensor], Any] = trainer.step
    if visit.privacy:
        from common.tasks.private_step import PrivateSteps

        assert visit.private_steps is not None
        learn = PrivateSteps(trainer, visit.private_steps, visit.privacy.max_grad_norm, len(labels)).step

    def step(batch: Any) -> Any:
        organs = [_organ(visit.cases[i], landmarks).to(hardware.device) for i in batch]
        organs = [augment(o, task.grid, draw(random, task.grid, task.augment_probability)) for o in organs]
        return learn(organs, torch.from_numpy(labels[batch]).float())

    return trainer, step


def _organ(case: Case, landmarks: Sequence[float]) -> Organ:
    assert case.scan is not None
    voxels, box = case.scan.network_input(np.array(landmarks, float))
    return Organ(torch.from_numpy(voxels), box)


def _logits(visit: Visit, landmarks: Sequence[float]) -> Floats:
    task: OrganTask = visit.plugin
    groups = [visit.cases[i : i + task.scoring_batch] for i in range(0, len(visit.cases), task.scoring_batch)]
    batches = ([_organ(case, landmarks) for case in group] for group in visit.each("scoring", groups))
    logits = score(network_with(visit.attachment, task.grid, task.norm), batches, visit.hardware())
    if not logits.isfinite().all():
        raise OutOfRange
    return logits.double().numpy()
