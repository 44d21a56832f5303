"""The settings that the EPE and SVI tasks share. Reading them does not import torch."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from common.clinical.patient import Label, LabelSource
from common.imaging.grid import PUBLISHED_SPACING_MM_ZYX, Grid, OrganName
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Needs, Question
from common.protocol.readiness import Readiness
from common.settings import Frozen
from common.tasks.network_task import NetworkTask

Millimetres = Annotated[float, Field(ge=0.5, le=10)]


class OrganTask(NetworkTask):
    label: ClassVar[Label]
    organ: ClassVar[OrganName]
    scoring_batch: ClassVar[int] = 4
    # Batch norm couples patients; the others make sampling or the learning rate depend on the data.
    private_settings = MappingProxyType(
        {"norm": "group", "stratified_batches": False, "balance_stages": (), "plateau_epochs": None}
    )

    label_source: LabelSource = "best"
    spacing_mm_zyx: tuple[Millimetres, Millimetres, Millimetres] = PUBLISHED_SPACING_MM_ZYX
    margin_mm: Annotated[float, Field(ge=0, le=30)] = 5.0

    norm: Literal["batch", "group"] = "batch"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    augment_probability: Annotated[float, Field(ge=0, le=1)] = 0.5
    threshold: Literal["half", "validation"] = "half"

    @property
    def grid(self) -> Grid:
        return Grid(self.organ, self.spacing_mm_zyx, self.margin_mm)

    @property
    def predicts(self) -> bool:
        return True

    def needs(self) -> Needs:
        needs = Needs(label=self.label, label_source=self.label_source, grid=self.grid)
        return needs.model_copy(update={"variables": (needs.label_variable,)})

    def questions(self) -> Sequence[type[Question]]:
        from common.tasks.organ_questions import QUESTIONS, TRAINING_QUESTIONS

        return [*TRAINING_QUESTIONS, *QUESTIONS] if self.rounds else QUESTIONS

    def readiness(self, run: Run) -> Conversation[Readiness]:
        from common.tasks.organ_readiness import assess

        return assess(self, run)

    def run(self, run: Run) -> Conversation[Frozen]:
        from common.tasks.organ_study import train_and_score

        return train_and_score(self, run)
