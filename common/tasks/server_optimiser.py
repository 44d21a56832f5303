"""How the coordinator applies the sites' averaged update."""

import numpy as np
import torch

from common.imaging.separable import Floats
from common.models.weights import optimiser_arrays, restore_optimiser

# Reddi et al. 2021, "Adaptive federated optimization".
ADAM_BETAS = (0.9, 0.99)
ADAM_EPSILON = 1e-3


def apply_update(
    parameters: Floats, update: Floats, state: dict[str, Floats], adam_rate: float | None
) -> tuple[Floats, dict[str, Floats]]:
    """The new parameters and optimiser state. With no `adam_rate` the update is simply added."""
    if adam_rate is None:
        return np.add(parameters, update), state
    # All in numpy's memory. glibc fails to reuse torch's aligned blocks, and a run would grow by a model a round.
    tensor = torch.from_numpy(parameters.copy())
    tensor.grad = torch.from_numpy(-update)
    optimiser = torch.optim.Adam([tensor], adam_rate, ADAM_BETAS, ADAM_EPSILON, fused=True)
    restore_optimiser(optimiser, state)
    optimiser.step()
    return tensor.numpy(), optimiser_arrays(optimiser)
