"""The settings that the EPE and SVI tasks share. Reading them does not import torch."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from common.clinical.patient import Label, LabelSource
from common.imaging.grid import PUBLISHED_SPACING_MM_ZYX, Grid, OrganName
from common.protocol.plugin import Conversation, Plugin, Run
from common.protocol.questions import Needs, Question
from common.settings import Count, Frozen

Positive = Annotated[float, Field(gt=0)]
Millimetres = Annotated[float, Field(ge=0.5, le=10)]


class OrganTask(Plugin):
    label: ClassVar[Label]
    organ: ClassVar[OrganName]

    label_source: LabelSource = "best"
    spacing_mm_zyx: tuple[Millimetres, Millimetres, Millimetres] = PUBLISHED_SPACING_MM_ZYX
    margin_mm: Annotated[float, Field(ge=0, le=30)] = 5.0

    norm: Literal["batch", "group"] = "batch"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    start_from: str | None = None

    rounds: Count = 30
    local_epochs: Count = 1
    batch_size: Annotated[Count, Field(ge=2)] = 4  # A batch of one breaks the last batch norm.
    stratified_batches: bool = True
    learning_rate: Positive = 1e-4
    weight_decay: Annotated[float, Field(ge=0)] = 1e-3
    plateau_epochs: Count = 5
    augment_probability: Annotated[float, Field(ge=0, le=1)] = 0.5
    # For each stage, the negatives per positive that oversampling aims at.
    balance_stages: tuple[Positive, ...] = ()

    strategy: Literal["fedavg", "fedprox", "fedadam"] = "fedavg"
    proximal_mu: Positive = 0.01
    server_learning_rate: Positive = 1e-3

    threshold: Literal["half", "validation"] = "half"

    @property
    def grid(self) -> Grid:
        return Grid(self.organ, self.spacing_mm_zyx, self.margin_mm)

    def needs(self) -> Needs:
        return Needs(label=self.label, label_source=self.label_source, grid=self.grid)

    def questions(self) -> Sequence[type[Question]]:
        from common.tasks.organ_questions import QUESTIONS

        return QUESTIONS

    def run(self, run: Run) -> Conversation[Frozen]:
        from common.tasks.organ_study import train_and_score

        return train_and_score(self, run)
