"""The site's half of a round, for any network. A question about a model carries its weights as attachment."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch

from common.models.weights import flatten, parameter_count, state_tensors
from common.protocol.encoding import OutOfRange, Summand
from common.protocol.plugin import Run
from common.protocol.questions import Answer, CollectQuestion, TrainQuestion, Visit
from common.settings import Count
from common.tasks.network_task import NetworkTask
from common.tasks.step import Trainer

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


class TrainNetwork(TrainQuestion):
    """The statistics are the mean loss and the running statistics, times the site's patients. DP-SGD has none."""

    sends = (
        "Each round, the change that the training patients made to the model; without differential privacy, "
        "also their mean loss and the model's running statistics"
    )
    splits: tuple[Literal["train"]] = TRAIN

    learning_rate: float
    statistics: int
    parameters: int

    @staticmethod
    def sized_for(network: torch.nn.Module, run: Run) -> dict[str, Any]:
        """Its own fields, of which each round fills in the first two."""
        parameters = parameter_count(network)
        statistics = (
            0 if run.study.privacy else 1 + sum(tensor.numel() for tensor in state_tensors(network)) - parameters
        )
        return {"round": 1, "learning_rate": 0, "statistics": statistics, "parameters": parameters}

    @property
    def lengths(self) -> tuple[int, int]:
        return self.statistics, self.parameters

    def train(
        self,
        visit: Visit,
        network: torch.nn.Module,
        batches: Sequence[Any],
        loss: Callable[[Any], torch.Tensor],
        random: np.random.Generator,
        **options: Any,
    ) -> Summand:
        trainer = trainer_for(visit, network, self.learning_rate, **options)
        return self.take_steps(visit, trainer, batches, lambda batch: trainer.descend(lambda: loss(batch)), random)

    def take_steps(
        self,
        visit: Visit,
        trainer: Trainer,
        batches: Sequence[Any],
        step: Callable[[Any], Any],
        random: np.random.Generator,
    ) -> Summand:
        visit.memory.clear()
        torch.manual_seed(int(random.integers(2**63)))
        losses = [step(batch) for batch in visit.each("steps", batches)]
        visit.memory.update(trainer.memory())
        weights = flatten(state_tensors(trainer.network))
        update = weights[: self.parameters] - visit.attachment[: self.parameters]
        if visit.private_steps:
            return Summand(np.zeros(0), update)
        statistics = np.concatenate([[torch.stack(losses).mean().item()], weights[self.parameters :]])
        return Summand(statistics * len(visit.cases), update)


def trainer_for(visit: Visit, network: torch.nn.Module, learning_rate: float, **options: Any) -> Trainer:
    task: NetworkTask = visit.plugin
    proximal = task.proximal_mu if task.strategy == "fedprox" else 0
    hardware = options.pop("hardware", None) or visit.hardware()
    return Trainer(network, hardware, learning_rate, task.weight_decay, proximal, visit.memory, **options)


class Loss(Answer):
    patients: Count
    total: float

    @classmethod
    def of(cls, patients: int, total: float) -> "Loss":
        if not np.isfinite(total):
            raise OutOfRange
        return cls(patients=patients, total=total)


class ValidateNetwork(CollectQuestion[Loss]):
    """In the clear, so that two models can be compared on the sites that validated both."""

    sends = "Each round, the number of validation patients and their summed loss"
    answer_type = Loss
    is_exact = True
    journalled = False
    splits: tuple[Literal["validation"]] = VALIDATION
