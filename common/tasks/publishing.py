"""Write a finished model with its card, and give each of the study's sites a copy."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Done, Keep, Visit
from common.settings import Frozen
from common.storage import replacing, write_arrays, write_json, write_text
from common.tasks.model_card import model_card
from common.tasks.model_files import CARD, INFO, WEIGHTS, ModelInfo


class KeepModel(Keep):
    """The attachment is the file of weights, padded to whole words."""

    sends = "Nothing: the site is given the finished model, and keeps it"
    splits: tuple[()] = ()

    info: dict[str, Any]
    card: Annotated[str, Field(max_length=1_000_000)]
    size: Annotated[int, Field(ge=0)]

    def answer(self, visit: Visit) -> Done:
        folder = visit.folder / "models" / visit.plugin.key
        if self.size:
            with replacing(folder / WEIGHTS) as partial:
                visit.attachment.view(np.uint8)[: self.size].tofile(partial)
        write_text(folder / CARD, self.card)
        write_json(folder / INFO, self.info)
        return Done()


def publish(
    run: Run, info: ModelInfo, arrays: Mapping[str, Any], result: Frozen | Mapping[str, Any]
) -> Conversation[None]:
    folder, content = run.folder / "models" / run.key, b""
    if arrays:
        write_arrays(folder / WEIGHTS, {name: np.asarray(values) for name, values in arrays.items()})
        content = (folder / WEIGHTS).read_bytes()
    write_text(folder / CARD, card := model_card(run, info, dict(result)))
    write_json(folder / INFO, fields := info.model_dump(mode="json"))
    words: Any = np.frombuffer(content + bytes(-len(content) % 4), np.int32)
    yield from run.collect(KeepModel(info=fields, card=card, size=len(content)), run.sites, words if content else None)
