"""A trained EPE or SVI model, and its folder."""

from pathlib import Path
from typing import Literal

import torch
from pydantic import ValidationError

from common.errors import UserError
from common.imaging.grid import Grid
from common.imaging.separable import Floats
from common.models.organ_net import Norm, OrganNet
from common.models.weights import flatten, state_tensors, unflatten
from common.settings import Frozen
from common.storage import read_arrays, read_json, write_arrays, write_json


class ModelInfo(Frozen):
    """`model.json`: with the weights, all that inference needs."""

    kind: str
    grid: Grid
    orientation: Literal["LAS"] = "LAS"
    landmarks: tuple[float, ...]
    norm: Norm
    threshold: float  # a call is positive at or above this probability
    training_sites: tuple[str, ...]  # those of the model that it started from included
    synthetic: bool


def network_with(weights: Floats | None, grid: Grid, norm: Norm, dropout: float = 0.0) -> OrganNet:
    """The network, without the cost of drawing initial weights. With no `weights` it holds zeros."""
    with torch.device("meta"):
        network = OrganNet(grid.shape, norm, dropout)
    for tensor in network.to_empty(device="cpu").state_dict().values():
        if weights is None or not tensor.is_floating_point():
            tensor.zero_()
    if weights is not None:
        unflatten(weights, state_tensors(network))
    return network


def write_model(folder: Path, info: ModelInfo, weights: Floats) -> None:
    state = network_with(weights, info.grid, info.norm).state_dict()
    write_arrays(folder / "model.safetensors", {name: tensor.numpy() for name, tensor in state.items()})
    write_json(folder / "model.json", info.model_dump(mode="json"))


def read_model(folder: Path) -> tuple[ModelInfo, Floats]:
    if not ((folder / "model.json").is_file() and (folder / "model.safetensors").is_file()):
        raise UserError(f"{folder} is not a model's folder: it needs model.json and model.safetensors.")
    try:
        info = ModelInfo.model_validate(read_json(folder / "model.json"))
        network = network_with(None, info.grid, info.norm)
        arrays, _ = read_arrays(folder / "model.safetensors")
        network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except (ValidationError, RuntimeError) as error:
        raise UserError(f"The files in {folder} are damaged, or are not those of one EPE or SVI model.") from error
    return info, flatten(state_tensors(network))
