"""A step of patient-level DP-SGD (Abadi et al. 2016), with Opacus's clipping and the operating system's randomness."""

import math
import os
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from opacus.optimizers import DPOptimizer

from common.imaging.organ import Organ
from common.protocol.privacy import Steps
from common.tasks.step import Trainer


def system_uniform(count: int) -> NDArray[np.float64]:
    """Strictly between 0 and 1, with 52 random bits each. Fewer would cut off the normal's tails."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) * 2.0**-52


def system_normal(like: torch.Tensor) -> torch.Tensor:
    uniform = torch.from_numpy(system_uniform(like.numel())).to(like.device)
    return uniform.mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2)).view(like.shape).to(like.dtype)


def poisson_batches(patients: int, steps: Steps) -> list[NDArray[np.int64]]:
    """Each patient is in each batch by a draw of its own, whatever its label. A batch may be empty."""
    return [np.flatnonzero(system_uniform(patients) < steps.sample_rate) for _ in range(steps.count)]


class PrivateSteps:
    """Takes `trainer`'s steps with each patient's gradient clipped, and noise added to their sum."""

    def __init__(self, trainer: Trainer, steps: Steps, max_grad_norm: float, patients: int) -> None:
        self._trainer = trainer
        self._expected_batch = steps.sample_rate * patients
        self._clipper = DPOptimizer(
            trainer.optimiser,
            noise_multiplier=steps.noise_multiplier,
            max_grad_norm=max_grad_norm,
            expected_batch_size=None,
            loss_reduction="sum",
        )

    def step(self, organs: Sequence[Organ], labels: torch.Tensor) -> None:
        clipper = self._clipper
        for parameter in clipper.params:
            parameter.summed_grad = torch.zeros_like(parameter)
        # One patient at a time keeps the fast path. Opacus's hooks would unfold the whole grid 27 times over.
        for organ, label in zip(organs, labels[:, None], strict=True):
            gradients = torch.autograd.grad(self._trainer.loss([organ], label), clipper.params)
            for parameter, gradient in zip(clipper.params, gradients, strict=True):
                parameter.grad_sample = gradient[None]
            clipper.clip_and_accumulate()
        deviation = clipper.noise_multiplier * clipper.max_grad_norm
        for parameter in clipper.params:
            noisy = parameter.summed_grad.add_(system_normal(parameter), alpha=deviation)
            parameter.grad = noisy.div_(self._expected_batch)
        self._trainer.pull_back()
        self._trainer.optimiser.step()
