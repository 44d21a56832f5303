"""Write a finished model with its card, and give each of the study's sites a copy."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from common.clinical.patient import Split
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Done, Keep, Visit
from common.protocol.rows import IN_SAMPLE, Who
from common.settings import Frozen
from common.storage import replacing, write_arrays, write_json, write_text
from common.tasks.lineage import Generation, Lineage, model_digest
from common.tasks.model_card import model_card
from common.tasks.model_files import CARD, INFO, WEIGHTS, ModelInfo
from common.tasks.training_record import write_record


class KeepModel(Keep):
    """The attachment is the file of weights, padded to whole words."""

    sends = "Nothing: the site is given the finished model, and keeps it"
    splits: tuple[Split, ...] = IN_SAMPLE.splits

    info: dict[str, Any]
    card: Annotated[str, Field(max_length=1_000_000)]
    size: Annotated[int, Field(ge=0)]
    lineage: Lineage
    learnt_from: Mapping[str, Who]  # in this run, by site

    def answer(self, visit: Visit) -> Done:
        folder = visit.folder / "models" / visit.plugin.key
        if self.size:
            with replacing(folder / WEIGHTS) as partial:
                visit.attachment.view(np.uint8)[: self.size].tofile(partial)
        write_text(folder / CARD, self.card)
        self.lineage.write(folder)
        write_json(folder / INFO, self.info)
        if visit.site in self.learnt_from:
            write_record(visit.folder, model_digest(folder), _patients_among(self.learnt_from[visit.site], visit))
        return Done()


def _patients_among(who: Who, visit: Visit) -> list[str]:
    cases = zip(visit.cases, who.admits(visit.rows), strict=True)
    return [case.patient.id for case, admitted in cases if admitted and case.split in who.splits]


def publish(
    run: Run,
    info: ModelInfo,
    arrays: Mapping[str, Any],
    result: Frozen | Mapping[str, Any],
    learnt_from: Mapping[str, Who],
    start_from: str | None = None,
) -> Conversation[None]:
    """`learnt_from` has, by site, the patients that trained or chose the model in this run. Each site records its own.

    `start_from` is the study's path to the model that the run trained further, or only scored.
    """
    folder, content = run.folder / "models" / run.key, b""
    generations = Lineage.read(run.study_folder / start_from).generations if start_from is not None else ()
    if arrays:
        write_arrays(folder / WEIGHTS, {name: np.asarray(values) for name, values in arrays.items()})
        content = (folder / WEIGHTS).read_bytes()
    write_text(folder / CARD, card := model_card(run, info, dict(result)))
    write_json(folder / INFO, fields := info.model_dump(mode="json"))
    if learnt_from:
        generations += (Generation(model=model_digest(folder), sites=tuple(learnt_from)),)
    lineage = Lineage(generations=generations)
    lineage.write(folder)
    question = KeepModel(info=fields, card=card, size=len(content), lineage=lineage, learnt_from=learnt_from)
    words: Any = np.frombuffer(content + bytes(-len(content) % 4), np.int32)
    yield from run.collect(question, run.sites, words if content else None)
