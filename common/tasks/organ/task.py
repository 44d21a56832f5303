"""The settings that the EPE and SVI tasks share. Reading them does not import torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field, StrictBool, StrictInt

from common.clinical.patient import Label, LabelSource
from common.imaging.grid import PUBLISHED_SPACING_MM_ZYX, Grid, OrganName
from common.imaging.recipes import OrganCutout
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Needs, Question
from common.protocol.readiness import Readiness
from common.settings import Count, Frozen
from common.stats.target import Threshold
from common.tasks.network_task import NetworkTask, Stages
from common.tasks.schedule import balance_in

if TYPE_CHECKING:
    from common.tasks.scorer import Scorer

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

    local_epochs: Count = 2
    norm: Literal["batch", "group"] = "batch"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    augment_probability: Annotated[float, Field(ge=0, le=1)] = 0.5
    stratified_batches: bool = True
    balance_stages: Stages = ()
    threshold: Threshold = "validation"

    explain: StrictBool = True
    explain_layer: Annotated[StrictInt, Field(ge=1, le=8)] | None = None

    @property
    def grid(self) -> Grid:
        return Grid(self.organ, self.spacing_mm_zyx, self.margin_mm)

    @property
    def predicts(self) -> bool:
        return True

    @property
    def has_baselines(self) -> bool:
        return self.learns

    def needs(self) -> Needs:
        needs = Needs(self.label, self.label_source, OrganCutout(self.grid))
        return replace(needs, variables=(needs.label_variable,))

    def balance(self, round_number: int) -> float | None:
        return balance_in(round_number, self.rounds, self.balance_stages)

    def questions(self) -> Sequence[type[Question]]:
        from common.tasks.organ.explaining import EXPLAINING_QUESTIONS
        from common.tasks.organ.questions import QUESTIONS, TRAINING_QUESTIONS

        return [
            *(TRAINING_QUESTIONS if self.rounds else ()),
            *QUESTIONS,
            *(EXPLAINING_QUESTIONS if self.explain else ()),
        ]

    def readiness(self, run: Run) -> Conversation[Readiness]:
        from common.tasks.organ.readiness import assess

        return assess(self, run)

    def run(self, run: Run) -> Conversation[Frozen]:
        from common.tasks.organ.study import train_and_score

        return train_and_score(self, run)

    @classmethod
    def scorer(cls, folder: Path) -> "Scorer":
        from common.tasks.organ.model import OrganModel

        return OrganModel.read(folder)
