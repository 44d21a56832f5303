"""What a site answers for the EPE and SVI tasks. Questions about a model carry its weights as attachment."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch

from common.console import progress_bar
from common.imaging.augmentation import augment, draw
from common.imaging.nyul import on_standard_scale
from common.imaging.organ import Organ
from common.imaging.separable import Floats
from common.models.weights import flatten, parameter_count, state_tensors
from common.protocol.encoding import OutOfRange, Summand
from common.protocol.questions import Answer, Case, CollectQuestion, SumQuestion, Visit
from common.stats.classification import Performance, performance
from common.tasks.organ_model import network_with
from common.tasks.organ_task import OrganTask
from common.tasks.schedule import balance_in, epoch_batches
from common.tasks.step import Trainer, score

TRAIN: tuple[Literal["train"]] = ("train",)
VALIDATION: tuple[Literal["validation"]] = ("validation",)


class Device(Answer):
    device: Literal["cpu", "cuda"]
    precision: Literal["float32", "bfloat16", "float16"]


class DescribeDevice(CollectQuestion[Device]):
    answer_type = Device
    splits: tuple[()] = ()

    def answer(self, visit: Visit) -> Device:
        hardware = visit.hardware()
        return Device.model_validate({"device": hardware.device.type, "precision": hardware.precision_name})


class Classes(Answer):
    positives: int
    negatives: int

    def cells(self) -> list[list[int]]:
        return [[self.positives, self.negatives]]


class CountClasses(CollectQuestion[Classes]):
    answer_type = Classes
    by_class = True
    splits: tuple[Literal["train"]] = TRAIN

    def answer(self, visit: Visit) -> Classes:
        return Classes(positives=int(visit.labels.sum()), negatives=int((~visit.labels).sum()))


class SumLandmarks(SumQuestion):
    splits: tuple[Literal["train"]] = TRAIN

    def answer(self, visit: Visit) -> Summand:
        return Summand(np.sum([on_standard_scale(case.scan.landmarks) for case in visit.cases if case.scan], axis=0))


class Train(SumQuestion):
    """One round. The statistics are the mean loss and the running statistics, times the site's patients."""

    trains = True
    splits: tuple[Literal["train"]] = TRAIN

    landmarks: tuple[float, ...]
    round: int
    learning_rate: float
    all_patients: int

    def answer(self, visit: Visit) -> Summand:
        task: OrganTask = visit.plugin
        hardware, random, labels = visit.hardware(), visit.random("train", self.round), visit.labels
        network = network_with(visit.attachment, task.grid, task.norm, task.dropout)
        proximal = task.proximal_mu if task.strategy == "fedprox" else 0
        trainer = Trainer(network, hardware, self.learning_rate, task.weight_decay, proximal, visit.memory)
        visit.memory.clear()

        balance = balance_in(self.round, task.rounds, task.balance_stages)
        epochs = [
            epoch_batches(labels, balance, task.batch_size, task.stratified_batches, random)
            for _ in range(task.local_epochs)
        ]
        batches, losses = np.concatenate(epochs), []
        torch.manual_seed(int(random.integers(2**63)))
        with progress_bar(f"{visit.site}: {task.key} steps", len(batches)) as advance:
            for batch in batches:
                organs = [_organ(visit.cases[i], self.landmarks).to(hardware.device) for i in batch]
                organs = [augment(o, task.grid, draw(random, task.grid, task.augment_probability)) for o in organs]
                losses.append(trainer.step(organs, torch.from_numpy(labels[batch]).float()))
                advance()

        visit.memory.update(trainer.memory())
        weights, count = flatten(state_tensors(network)), parameter_count(network)
        statistics = np.concatenate([[torch.stack(losses).mean().item()], weights[count:]]) * len(labels)
        return Summand(statistics, weights[:count] - visit.attachment[:count], len(labels) / self.all_patients)


class SumValidationLoss(SumQuestion):
    splits: tuple[Literal["validation"]] = VALIDATION

    landmarks: tuple[float, ...]

    def answer(self, visit: Visit) -> Summand:
        logits = _logits(visit, self.landmarks)
        return Summand(np.logaddexp(0, np.where(visit.labels, -logits, logits)).sum(keepdims=True))


class SumValidationLogits(SumQuestion):
    """The count and the sum of the positives' logits, then those of the negatives."""

    by_class = True
    splits: tuple[Literal["validation"]] = VALIDATION

    landmarks: tuple[float, ...]

    def answer(self, visit: Visit) -> Summand:
        logits, labels = _logits(visit, self.landmarks), visit.labels
        return Summand(np.array([labels.sum(), logits[labels].sum(), (~labels).sum(), logits[~labels].sum()]))


class Score(CollectQuestion[Performance]):
    answer_type = Performance
    by_class = True
    # A site has patients in only one of the two.
    splits: tuple[Literal["test"], Literal["held_out"]] = ("test", "held_out")

    landmarks: tuple[float, ...]
    threshold_logit: float

    def answer(self, visit: Visit) -> Performance:
        logits = _logits(visit, self.landmarks)
        return performance(logits, visit.labels, self.threshold_logit, visit.min_patients, visit.random("bootstrap"))


QUESTIONS = (DescribeDevice, CountClasses, SumLandmarks, Train, SumValidationLoss, SumValidationLogits, Score)


def _organ(case: Case, landmarks: Sequence[float]) -> Organ:
    assert case.scan is not None
    voxels, box = case.scan.network_input(np.array(landmarks))
    return Organ(torch.from_numpy(voxels), box)


def _logits(visit: Visit, landmarks: Sequence[float]) -> Floats:
    task: OrganTask = visit.plugin

    def batches() -> Iterator[list[Organ]]:
        for first in range(0, len(visit.cases), task.batch_size):
            yield [_organ(case, landmarks) for case in visit.cases[first : first + task.batch_size]]

    logits = score(network_with(visit.attachment, task.grid, task.norm), batches(), visit.hardware())
    if not logits.isfinite().all():
        raise OutOfRange
    return logits.double().numpy()
