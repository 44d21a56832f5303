"""A model's folder: `model.json`, its arrays if it has any, and its card."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from common.errors import UserError
from common.protocol.plugin import Run
from common.settings import Frozen
from common.storage import read_arrays, read_json

INFO, WEIGHTS, CARD = "model.json", "model.safetensors", "README.md"


class ModelInfo(Frozen):
    """`model.json`: with the weights, all that inference needs."""

    kind: str
    name: str  # of its task or analysis, and so of its outputs
    training_sites: tuple[str, ...]  # those of the model that it started from included
    synthetic: bool
    uses: tuple[str, ...]  # the variables that it was made from
    uses_images: bool


Info = TypeVar("Info", bound=ModelInfo)


def provenance(run: Run, sites: Iterable[str], start: ModelInfo | None = None) -> dict[str, Any]:
    """The fields of `ModelInfo`."""
    plugin = run.study.plugins[run.key]
    return {
        "kind": plugin.kind,
        "uses": plugin.needs().variables,
        "uses_images": plugin.needs().recipe is not None,
        "name": run.key,
        "training_sites": tuple(dict.fromkeys([*(start.training_sites if start else ()), *sites])),
        "synthetic": run.is_synthetic() or (start is not None and start.synthetic),
    }


def require_unseen(run: Run, path: str, info: ModelInfo) -> None:
    if seen := [site for site in run.study.held_out_sites if site in info.training_sites]:
        raise UserError(
            f"{path} was trained at {', '.join(seen)}, which therefore cannot be held out; move it to train_sites."
        )


def read_info(folder: Path, info_type: type[Info]) -> Info:
    if not (folder / INFO).is_file():
        raise UserError(f"{folder} is not a model's folder: it needs {INFO}.")
    try:
        return info_type.model_validate(read_json(folder / INFO))
    except ValidationError as error:
        raise UserError(f"{folder / INFO} is damaged, or is that of another kind of model.") from error


def read_model(folder: Path, info_type: type[Info], build: Callable[[Info], Any]) -> tuple[Info, Any]:
    """With the network that `build` makes, holding the saved weights."""
    import torch

    info = read_info(folder, info_type)
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"{folder} is not a model's folder: it needs {WEIGHTS}.")
    network = build(info)
    try:
        network.load_state_dict({name: torch.from_numpy(a) for name, a in read_arrays(folder / WEIGHTS)[0].items()})
    except RuntimeError as error:
        raise UserError(f"The files in {folder} are damaged, or are not those of one model.") from error
    return info, network
